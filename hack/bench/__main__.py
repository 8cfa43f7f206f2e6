"""Measures trueup against its peers and its targets. See `python3 hack/bench --help`."""

import os
import shlex
import shutil
import signal
import sys

import machine
import rows_addons
import rows_daemon
import rows_growth
import rows_index
import rows_review
import rows_scale
import rows_sync
import rows_updates
from options import Options, parse
from process import PATH, TRUEUP
from report import Report

# Rows in one group share their clusters.
GROUPS = [
    (("install",), rows_sync.install),
    (("unchanged",), rows_sync.unchanged),
    (("charts",), rows_sync.charts),
    (rows_daemon.SHARED, rows_daemon.shared),
    (("addons",), rows_addons.addons),
    (("scale",), rows_scale.scale),
    (("commit",), rows_growth.one_commit),
    (("large",), rows_growth.large_app),
    (("restart",), rows_growth.restart),
    (("review",), rows_review.review),
    (("index",), rows_index.index),
    (("updates",), rows_updates.updates),
]


def missing_requirement(options: Options) -> str | None:
    if sys.platform != "linux" or os.geteuid() != 0:
        return "the local cluster needs Linux and root"
    if not os.access(TRUEUP, os.X_OK):
        return f"there is no program {TRUEUP}. Run `cargo build --release`, or set TRUEUP"
    programs = ["kube-apiserver", "kubectl", "curl", "git", *(["helm", "helmfile"] if options.wants("charts") else [])]
    if absent := [program for program in programs if not shutil.which(program, path=PATH)]:
        return f"cannot find {', '.join(absent)}. Run `hack/setup bench`"
    return None


def main() -> int:
    options = parse()
    if problem := missing_requirement(options):
        print(f"bench: {problem}", file=sys.stderr)
        return 2
    # Unwind as for Ctrl-C, which takes clusters and daemons down.
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, signal.default_int_handler)
    report = Report(options)
    try:
        for rows, measure in GROUPS:
            if options.wants(*rows):
                measure(options, report)
    except KeyboardInterrupt:
        report.progress("interrupted")
        return 130
    finally:
        print(f"\n{report.markdown()}\n")
        print(f"- Command: `{shlex.join(['python3', 'hack/bench', *sys.argv[1:]])}`")
        print(f"- Hardware: {machine.hardware()}")
        print(f"- Versions: {machine.versions()}")
    return int(report.failed)


if __name__ == "__main__":
    sys.exit(main())
