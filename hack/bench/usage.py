"""What a process uses, from /proc."""

import os
import time
from contextlib import suppress
from pathlib import Path


def kibibytes(file: Path, key: str) -> int:
    fields = dict(line.split(":", 1) for line in file.read_text().splitlines())
    return int(fields[key].split()[0])


def folder_mib(folder: Path) -> float:
    blocks = 0
    for parent, _, files in os.walk(folder):
        for name in files:
            with suppress(FileNotFoundError):
                blocks += os.lstat(os.path.join(parent, name)).st_blocks
    return blocks * 512 / 2**20


class Usage:
    def __init__(self, pid: int) -> None:
        self._proc = Path(f"/proc/{pid}")

    def resident_mib(self) -> float:
        return kibibytes(self._proc / "status", "VmRSS") / 1024

    def peak_mib(self) -> float:
        return kibibytes(self._proc / "status", "VmHWM") / 1024

    def descriptors(self) -> int:
        return len(os.listdir(self._proc / "fd"))

    def cpu_seconds(self) -> float:
        """Finished children count, so that work done by git is not free."""
        after_name = (self._proc / "stat").read_text().rpartition(")")[2].split()
        # This is the id of the process's own clock, which counts nanoseconds where /proc counts hundredths.
        own = time.clock_gettime(~int(self._proc.name) << 3 | 2)
        return own + sum(map(int, after_name[13:15])) / os.sysconf("SC_CLK_TCK")
