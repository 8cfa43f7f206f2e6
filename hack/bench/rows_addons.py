"""The row that weighs the daemon with real add-ons, from the folder that TRUEUP_DATA names."""

import csv
import json
import os
import shutil
from pathlib import Path

import trueup
from daemon import Daemon, running_daemon
from lab import Lab, fresh_lab
from options import Options
from process import TRUEUP, Failure, await_steady, await_that
from report import Report
from repository import Repository

# Its CRD has a version that Kubernetes no longer serves.
OBSOLETE = "addons/application/manifests"
# The other charts and overlays repeat an add-on, claim its objects, or need Talos.
CHARTS = ("addons/grafana/chart", "addons/hcloud-ccm/chart", "addons/podinfo/chart")
# With no kubelet, pods are made and never start, so most apps settle as Degraded.
IDLE_NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "idle", "labels": {"kubernetes.io/os": "linux"}}}


def addons(_: Options, report: Report) -> None:
    if not (data := os.environ.get("TRUEUP_DATA")):
        report.skip("addons", "TRUEUP_DATA does not name the folder of add-ons")
        return
    with report.attempt("addons"), fresh_lab() as lab:
        repo = Repository(lab)
        apps = _commit_addons(repo, Path(data))
        lab.api.create("/api/v1/nodes", IDLE_NODE)
        with running_daemon(lab, repo) as daemon:
            _await_settled(daemon, apps)
            settled, peak = daemon.usage.resident_mib(), daemon.usage.peak_mib()
        measure = f"The daemon with {len(apps)} real add-ons of {_count_live(lab, repo):,} objects, settled"
        report.add("addons", measure, f"{settled:.1f} MiB", "at most 60 MiB", settled <= 60)
        report.add("addons", "Its peak while it installs them", f"{peak:.1f} MiB", "at most 60 MiB", peak <= 60)


def _commit_addons(repo: Repository, data: Path) -> list[str]:
    with (data / "INVENTORY.tsv").open() as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    apps = []
    for path in [row["path"] for row in rows if row["source"] == "manifests" or row["path"] in CHARTS]:
        if path == OBSOLETE:
            continue
        app = "-".join(part for part in path.split("/") if part not in ("addons", "manifests"))
        namespace = app if path in CHARTS else "argocd" if app == "argo-cd" else "default"
        shutil.copytree(data / path, repo.dir / path, copy_function=shutil.copyfile)
        repo.write(f"apps/{app}.yaml", f"namespace: {namespace}\nsources: [{{path: {path}}}]\n")
        apps.append(app)
    # Pods that cannot start keep their app Progressing for this long.
    repo.write("trueup.yaml", "defaults: {timeout: 60s}\n")
    repo.commit()
    return apps


def _await_settled(daemon: Daemon, apps: list[str]) -> None:
    unsettled: dict[str, str | None] = {}

    def judged() -> bool:
        daemon.require_running()
        states = trueup.status(daemon.lab, daemon.repo)
        unsettled.clear()
        unsettled.update({app: states.get(app) for app in apps if states.get(app) not in ("Healthy", "Degraded")})
        return not unsettled

    try:
        await_that("every add-on is Healthy or Degraded", judged, within=300, every=5)
    except Failure as error:
        raise Failure(f"{error}: {unsettled}") from None
    # Not silence: the daemon may go on looking into the apps that are Degraded.
    await_steady("the daemon's memory is steady", lambda: daemon.usage.resident_mib(), span=15, slack=0.5, within=300)


def _count_live(lab: Lab, repo: Repository) -> int:
    """Fails unless every object that the add-ons render exists."""
    version = lab.api.get("/version")["gitVersion"].removeprefix("v")
    rendered = lab.run(TRUEUP, "render", repo.url, "-o", "json", "--kube-version", version, user="admin").stdout
    objects = [json.loads(line) for line in rendered.splitlines()]
    file = lab.scratch / "rendered.json"
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    lab.run("kubectl", "get", "-o", "name", "-f", file, user="admin")
    return len(objects)
