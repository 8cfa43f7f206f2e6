"""Writes hot-functions.ld, from what a daemon runs under valgrind. Needs root, and takes a few minutes.

    CARGO_PROFILE_RELEASE_STRIP=false cargo build --release
    python3 hack/bench/hot_functions.py

A list that is out of date costs only memory, so run this when the benchmark's `memory` row has crept up.
"""

import os
import re
import subprocess
import sys
import tempfile
from bisect import bisect_left
from itertools import accumulate
from pathlib import Path

from process import TRUEUP

BENCH = Path(__file__).resolve().parent
# A pattern may take in this many bytes of other functions, which keeps the list short.
SLACK = 4096
HEAD = """/* Written by hack/bench/hot_functions.py. build.rs says why. */
SECTIONS {
  .text.hot : {
"""
TAIL = """  }
} INSERT BEFORE .text;
"""


def functions_run() -> set[str]:
    with tempfile.TemporaryDirectory() as folder:
        wrapper = Path(folder) / "trueup"
        valgrind = f"valgrind -q --tool=callgrind --demangle=no --compress-strings=no --callgrind-out-file={folder}/out.%p"
        wrapper.write_text(f'#!/bin/sh\n[ "$1" = run ] && exec {valgrind} {TRUEUP} "$@"\nexec {TRUEUP} "$@"\n')
        wrapper.chmod(0o755)
        rows = [sys.executable, str(BENCH), "edit", "memory", "--apps", "10"]
        subprocess.run(rows, env=os.environ | {"TRUEUP": str(wrapper)}, check=True)
        traces = (trace.read_text() for trace in Path(folder).glob("out.*"))
        return {name for trace in traces for name in re.findall(r"^fn=([^'\n]+)", trace, re.MULTILINE)}


def function_sizes() -> dict[str, int]:
    rows = (line.split() for line in subprocess.check_output(["nm", "-S", TRUEUP], text=True).splitlines())
    return {row[3]: int(row[1], 16) for row in rows if len(row) == 4 and row[2] in "tT"}


def prefixes(sizes: dict[str, int], hot: set[str]) -> list[str]:
    """The shortest that cover `hot` and little else. None reaches into a name's hash, which changes between builds."""
    names = sorted(sizes)
    cold_before = [0, *accumulate(0 if name in hot else sizes[name] for name in names)]

    def is_narrow(prefix: str) -> bool:
        return cold_before[bisect_left(names, prefix + "~")] - cold_before[bisect_left(names, prefix)] <= SLACK

    stems = {re.sub(r"17h[0-9a-f]{16}E.*|\.\d+$", "", name) for name in hot & sizes.keys()}
    return sorted({next(filter(is_narrow, (stem[:end] for end in range(6, len(stem)))), stem) for stem in stems})


if __name__ == "__main__":
    lines = (f"    *(.text.{prefix}*)\n" for prefix in prefixes(function_sizes(), functions_run()))
    (BENCH.parents[1] / "hot-functions.ld").write_text(HEAD + "".join(lines) + TAIL)
