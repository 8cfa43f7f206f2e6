"""The rows that time `trueup sync`: install, unchanged and charts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import median

import peers
import trueup
from audit import summary
from lab import Lab, fresh_lab
from options import Options
from report import Report, duration
from repository import Repository
from workload import Apps, web_apps

INSTALL_ROUNDS = 5
UNCHANGED_ROUNDS = 5


@contextmanager
def _committed(apps: Apps, commit: Callable[[Repository, Apps], object]) -> Iterator[tuple[Lab, Repository]]:
    with fresh_lab() as lab:
        repo = Repository(lab)
        commit(repo, apps)
        yield lab, repo


def install(options: Options, report: Report) -> None:
    with report.attempt("install"):
        _install(report, web_apps(options.few_apps), judged=False)
        _install(report, web_apps(options.apps), judged=True)


def _install(report: Report, apps: Apps, judged: bool) -> None:
    ours: list[trueup.Synced] = []
    floors: list[float] = []
    with_records: list[float] = []
    # A shared machine's speed drifts by more than the target's margin, so the two take turns.
    for _ in range(INSTALL_ROUNDS):
        with _committed(apps, Repository.commit_manifests) as (lab, repo):
            ours.append(trueup.sync(lab, repo, apps))
        floors.append(peers.floor(apps))
        with_records += [peers.floor_with_records(apps)] if judged else []
        report.progress(f"{len(apps):,} apps: trueup {duration(ours[-1].seconds)}, the floor {duration(floors[-1])}")
    report.progress(f"trueup's requests: {summary(ours[-1].requests)}")
    kubectl = peers.kubectl(apps, again=False)
    ratios = [synced.seconds / floor for synced, floor in zip(ours, floors, strict=True)]
    figure = (
        f"{duration(median(synced.seconds for synced in ours))} beside the floor's {duration(median(floors))} "
        f"and kubectl's {duration(kubectl)}; {_times_the_floor(ratios)}; {len(ours[-1].requests):,} requests"
    )
    target, met = ("at most 1.1 × the floor", median(ratios) <= 1.1) if judged else ("", None)
    report.add("install", f"First install of {len(apps):,} apps, until all are Healthy", figure, target, met)
    if with_records:
        ratios = [seconds / floor for seconds, floor in zip(with_records, floors, strict=True)]
        figure = f"{duration(median(with_records))}; {_times_the_floor(ratios)}"
        report.add("install", "The floor's requests, and two writes of a Secret for each app, by curl", figure)


def _times_the_floor(ratios: list[float]) -> str:
    return f"{median(ratios):.2f} × the floor ({min(ratios):.2f} to {max(ratios):.2f} in {len(ratios)} pairs)"


def unchanged(options: Options, report: Report) -> None:
    apps = web_apps(options.apps)
    with report.attempt("unchanged"):
        with _committed(apps, Repository.commit_manifests) as (lab, repo):
            trueup.sync(lab, repo, apps)
            repeats = _sync_again(report, lab, repo, apps)
        _report_unchanged(report, len(apps), repeats, peers.kubectl(apps, again=True))


def _sync_again(report: Report, lab: Lab, repo: Repository, apps: Apps) -> list[trueup.Synced]:
    repeats = [trueup.sync(lab, repo, apps) for _ in range(UNCHANGED_ROUNDS)]
    times = ", ".join(duration(repeat.seconds) for repeat in repeats)
    report.progress(f"with nothing changed it took {times}: {summary(repeats[-1].requests)}")
    return repeats


def _report_unchanged(report: Report, count: int, repeats: list[trueup.Synced], kubectl: float) -> None:
    measure = f"`sync` of {count:,} apps with nothing changed"
    seconds = median(repeat.seconds for repeat in repeats)
    figure = f"{duration(seconds)}, {kubectl / seconds:.1f} × as fast as kubectl's {duration(kubectl)}"
    report.add("unchanged", measure, figure, "at least 10 × as fast", kubectl / seconds >= 10)
    most = max(len(repeat.requests) for repeat in repeats)
    report.add("unchanged", f"{measure}: requests", f"{most:,}", "at most 60", most <= 60)
    writes = [r for repeat in repeats for r in repeat.requests if r.is_write and not r.is_upkeep]
    report.add("unchanged", f"{measure}: writes but the Lease", summary(writes), "none", not writes)


def charts(options: Options, report: Report) -> None:
    apps = web_apps(options.few_apps)
    with report.attempt("charts"):
        with _committed(apps, Repository.commit_charts) as (lab, repo):
            ours = trueup.sync(lab, repo, apps)
        report.progress(f"trueup installed {len(apps):,} charts in {duration(ours.seconds)}: {summary(ours.requests)}")
        theirs = peers.helmfile(apps)
        ratio = theirs / ours.seconds
        figure = f"{duration(ours.seconds)}, {ratio:.1f} × as fast as helmfile's {duration(theirs)}"
        report.add("charts", f"First install of {len(apps):,} Helm charts", figure, "at least 4 × as fast", ratio >= 4)
