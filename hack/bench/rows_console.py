"""The rows for the console: its first screen among many apps and few, and what an open tab costs."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from statistics import median

from daemon import HOST, PAGE_PORT, Daemon
from report import Report

ROUNDS, TABS, WATCHED_SECONDS = 21, 20, 40


def _get(headers: dict[str, str]) -> tuple[float, int, str]:
    """The seconds, the size and the tag."""
    start = time.perf_counter()
    with closing(HTTPConnection(HOST, PAGE_PORT, timeout=60)) as connection:
        connection.request("GET", "/", headers=headers)
        response = connection.getresponse()
        size = len(response.read())
    return time.perf_counter() - start, size, response.headers["ETag"]


def first_screen() -> str:
    rounds = [_get({}) for _ in range(ROUNDS)]
    return f"{median(seconds for seconds, _, _ in rounds) * 1000:.1f} ms and {rounds[0][1] / 1024:.0f} KiB"


def open_tabs(report: Report, daemon: Daemon, apps: int) -> None:
    def watch(_: int) -> None:
        tag = _get({})[2]
        while time.monotonic() < start + WATCHED_SECONDS:
            tag = _get({"Prefer": "wait", "If-None-Match": tag})[2]

    start, before = time.monotonic(), daemon.usage.cpu_seconds()
    with ThreadPoolExecutor(TABS) as pool:
        list(pool.map(watch, range(TABS)))
    percent = 100 * (daemon.usage.cpu_seconds() - before) / (time.monotonic() - start) / TABS
    report.add("scale", f"An open tab on {apps:,} apps that do not change", f"{percent:.3f}% of a core")
