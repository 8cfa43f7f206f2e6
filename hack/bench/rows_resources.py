"""The rows that weigh a running daemon: idle, commits, memory, history and foreign."""

import time
from collections.abc import Callable
from itertools import cycle, islice

from audit import summary
from daemon import Daemon, running_daemon
from peers import curl_apply
from report import Report
from usage import folder_mib
from workload import Apps, app_name, foreign_objects, web_app

SAMPLES = 20
# Few enough that each app's history fills early, so that later growth is a leak.
BUSY_APPS = 10
FOREIGN_PER_APP = 20
REVISIONS_KEPT = 4
# The Lease is renewed every five seconds, and each of a dozen watches at most every ten minutes.
UPKEEP_PER_SECOND, WATCHES = 1 / 5, 12


def idle(report: Report, daemon: Daemon, apps: Apps, seconds: int) -> None:
    # A repair is not over until its record is saved, which the daemon puts off for ten seconds.
    daemon.await_quiet(seconds=12)
    mark, cpu, start = daemon.lab.audit.mark(), daemon.usage.cpu_seconds(), time.monotonic()
    time.sleep(seconds)
    percent = 100 * (daemon.usage.cpu_seconds() - cpu) / (time.monotonic() - start)
    requests = daemon.lab.audit.since(mark)
    report.progress(f"while idle: {summary(requests)}")
    work = [request for request in requests if not request.is_upkeep]
    measure = f"Idle for {seconds} s with {len(apps):,} apps"
    figure = f"{summary(work)} besides {len(requests) - len(work)} for the Lease and watch renewals"
    is_calm = len(requests) <= seconds * UPKEEP_PER_SECOND + WATCHES * (1 + seconds // 600)
    report.add("idle", f"{measure}: requests", figure, "no other request", not work and is_calm)
    report.add("idle", f"{measure}: processor", f"{percent:.2f}% of a core", "under 0.5%", percent < 0.5)


def memory(report: Report, installer: Daemon, apps: Apps) -> None:
    """Ends the daemon, since one that starts on installed apps may need more."""
    first = installer.usage.peak_mib()
    installer.stop()
    with running_daemon(installer.lab, installer.repo) as daemon:
        _await_in_charge(daemon)
        second, resting = daemon.usage.peak_mib(), daemon.usage.resident_mib()
        measure = f"The daemon's peak memory with {len(apps):,} apps"
        figure = f"{first:.1f} MiB through the install and the rows above, {second:.1f} after a restart, {resting:.1f} at rest"
        report.add("memory", measure, figure, "at most 40 MiB", max(first, second) <= 40)


def history(report: Report, installer: Daemon, apps: Apps) -> None:
    installer.stop()
    with running_daemon(installer.lab, installer.repo) as daemon:
        for revision in range(REVISIONS_KEPT):
            changed = {name: web_app(name, f"example.test/app:r{revision}") for name in apps}
            daemon.repo.commit_manifests(changed)
            daemon.send_webhook()
            daemon.await_healthy(changed)
        measure = f"The same after {REVISIONS_KEPT} commits that each change every app"
        figure = f"{daemon.usage.peak_mib():.1f} MiB ({daemon.usage.resident_mib():.1f} MiB at rest)"
        report.add("history", measure, figure, "at most 40 MiB", daemon.usage.peak_mib() <= 40)


def commits(report: Report, daemon: Daemon, apps: Apps, count: int) -> None:
    gauges: dict[str, Callable[[], float]] = {
        "memory in MiB": lambda: daemon.usage.resident_mib(),
        "descriptors": lambda: daemon.usage.descriptors(),
        "cache in MiB": lambda: folder_mib(daemon.lab.cache()),
    }
    series: dict[str, list[float]] = {name: [] for name in gauges}
    samples = min(SAMPLES, count)
    sampled_after = {count * (index + 1) // samples for index in range(samples)}
    for done, app in enumerate(islice(cycle(list(apps)[:BUSY_APPS]), count), start=1):
        # Each commit is awaited, so that the daemon cannot fold several into one.
        daemon.deliver(app)
        if done in sampled_after:
            daemon.await_quiet()
            for name, read in gauges.items():
                series[name].append(read())
            report.progress(f"commit {done:,}: " + ", ".join(f"{name} {v[-1]:.4g}" for name, v in series.items()))
    daemon.await_healthy(apps)
    for name, values in series.items():
        # Peaks, not last values: a cache that is trimmed now and then goes up and down.
        early, late = max(values[: samples // 2]), max(values[samples // 2 :])
        figure = f"up to {early:.4g} in the first half, {late:.4g} in the second"
        slack = 0.02 if name.startswith("memory") else 0.1
        target = f"levels off: at most {slack:.0%} more"
        report.add("commits", f"{count:,} commits in a row: {name}", figure, target, late <= (1 + slack) * early)


def foreign(report: Report, installer: Daemon, apps: Apps) -> None:
    """Compares restarted daemons, since the peak of an install would hide any growth below it."""
    lab, repo = installer.lab, installer.repo
    objects = foreign_objects(FOREIGN_PER_APP * len(apps))
    installer.stop()
    with running_daemon(lab, repo) as daemon:
        _await_in_charge(daemon)
        alone = daemon.usage.peak_mib()
        curl_apply(lab, objects, user="admin")
        daemon.await_quiet()
        watching = daemon.usage.peak_mib()
    with running_daemon(lab, repo) as daemon:
        _await_in_charge(daemon)
        restarted = daemon.usage.peak_mib()
    growth = max(watching, restarted) / alone - 1
    measure = f"Peak memory beside {len(objects):,} Pods, Secrets and ConfigMaps of others"
    figure = f"{growth:+.1%}: {alone:.1f} MiB without, {watching:.1f} as they arrive, {restarted:.1f} after a restart"
    report.add("foreign", measure, figure, "at most 10% more", growth <= 0.1)


def _await_in_charge(daemon: Daemon) -> None:
    # Only a daemon that holds the Lease and has read its records can deliver a commit.
    daemon.await_quiet()
    daemon.deliver(app_name(0))
    daemon.await_quiet()
