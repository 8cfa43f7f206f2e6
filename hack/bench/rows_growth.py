"""The rows that check that a change costs what the change is, however large the repository or the app."""

import time
from statistics import median

import rows_latency
import trueup
from api import collection_of
from daemon import Daemon, running_daemon
from lab import fresh_lab
from options import Options
from process import PATH, Failure, await_that
from report import Report, duration
from repository import Repository
from rows_daemon import installed_by_daemon
from workload import Apps, config_apps, objects_of, web_apps

REPAIRS = 20
# The daemon puts off saving a record for ten seconds, and that is part of the cost.
UNTIL_SAVED = 12


def one_commit(options: Options, report: Report) -> None:
    with report.attempt("commit"):
        few, many = options.few_apps, 10 * options.apps
        *costs, fetches = zip(*(_commit_cost(web_apps(count)) for count in (few, many)), strict=True)
        measure = f"A one-app commit among {many:,} apps against {few:,}"
        for what, (small, large) in zip(("time", "processor"), costs, strict=True):
            _compare(report, "commit", f"{measure}: {what}", small, large, 2)
        report.add("commit", f"{measure}: `git fetch` alone", f"{duration(fetches[1])} against {duration(fetches[0])}")


def _commit_cost(apps: Apps) -> tuple[float, float, float]:
    with installed_by_daemon(apps) as daemon:
        daemon.repo.pack()
        daemon.lab.api.await_controllers()
        daemon.await_quiet(seconds=UNTIL_SAVED)
        before = daemon.usage.cpu_seconds()
        seconds = rows_latency.deliveries(daemon, apps).seconds
        processor = (daemon.usage.cpu_seconds() - before) / len(seconds)
        return median(seconds), processor, _fetch_alone(daemon, next(iter(apps)))


def _fetch_alone(daemon: Daemon, app: str) -> float:
    """What git itself takes to bring such a commit into a shallow copy, as the daemon keeps."""
    lab, repo, copy = daemon.lab, daemon.repo, daemon.lab.scratch / "copy"
    lab.run("git", "clone", "-q", "--bare", "--depth=1", repo.url, copy, user="admin")
    seconds = []
    for number in range(rows_latency.ROUNDS):
        repo.commit_image(app, f"example.test/app:fetch-{number}")
        fetch = "git", "-C", copy, "fetch", "-q", "--depth=1", "--no-auto-gc", "origin", "+main:main"
        seconds.append(lab.run(*fetch, user="admin").seconds)
    return median(seconds)


def large_app(options: Options, report: Report) -> None:
    with report.attempt("large"):
        few, many = options.apps // 2, options.apps * 5
        costs = [_large_app_cost(count) for count in (few, many)]
        works = ("install one app", 11), ("repair one object of an app", 2)
        for (work, most), (small, large) in zip(works, zip(*costs, strict=True), strict=True):
            _compare(report, "large", f"Processor time to {work} of {many:,} objects against {few:,}", small, large, most)


def _large_app_cost(count: int) -> tuple[float, float]:
    objects = objects_of(config_apps(count))
    with installed_by_daemon({"large": objects}) as daemon:
        daemon.await_quiet(seconds=UNTIL_SAVED)
        install = daemon.usage.cpu_seconds()
        for item in objects[:: max(1, count // REPAIRS)][:REPAIRS]:
            _repair(daemon, f"{collection_of(item)}/{item['metadata']['name']}")
        daemon.await_quiet(seconds=UNTIL_SAVED)
        return install, (daemon.usage.cpu_seconds() - install) / REPAIRS


def _repair(daemon: Daemon, path: str) -> None:
    api = daemon.lab.api
    api.edit(path, {"data": {"app": "by hand"}})
    await_that("the edit is undone", lambda: api.get(path)["data"]["app"] != "by hand", every=0.05)
    # Repairs that follow each other closely would share their cost.
    time.sleep(0.3)


def _compare(report: Report, row: str, measure: str, small: float, large: float, most: int) -> None:
    figure = f"{large / small:.1f} ×: {duration(large)} against {duration(small)}"
    report.add(row, measure, figure, f"at most {most} ×", large <= most * small)


def restart(options: Options, report: Report) -> None:
    apps = web_apps(options.few_apps)
    with report.attempt("restart"), fresh_lab() as lab:
        repo = Repository(lab)
        repo.commit_charts(apps)
        trueup.sync(lab, repo, apps)
        lab.empty_cache()
        runs, shim = lab.scratch / "runs", lab.scratch / "bin/helm"
        shim.parent.mkdir()
        shim.write_text(f"#!/bin/sh\necho >>{runs}\nexit 1\n")
        shim.chmod(0o755)
        mark = lab.audit.mark()
        with running_daemon(lab, repo, {"PATH": f"{shim.parent}:{PATH}"}) as daemon:
            daemon.await_healthy(apps)
            daemon.await_quiet(seconds=UNTIL_SAVED)
            if f"fetched {repo.head[:7]}" not in daemon.log() or "driving" not in daemon.log():
                raise Failure("the daemon did not take over")
        writes = [request for request in lab.audit.since(mark) if request.is_write and not request.is_upkeep]
        helm = len(runs.read_text()) if runs.exists() else 0
        measure = f"A daemon restarts on {len(apps):,} charts with an empty cache"
        report.add("restart", measure, f"{helm} helm processes, {len(writes)} writes", "none", not helm and not writes)
