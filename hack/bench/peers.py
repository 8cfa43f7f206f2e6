"""What trueup is compared with. Each function starts a fresh cluster and gives seconds."""

import json
from dataclasses import dataclass
from statistics import median

from api import ADDRESS, collection_of, path_of
from lab import Lab, fresh_lab
from process import Failure
from repository import Repository
from workload import NAMESPACE, Apps, Object, app_name, deployment, objects_of, record, to_yaml, web_app

APPLY = ("kubectl", "apply", "--server-side")
DRY_RUN = "&dryRun=All"
AT_ONCE = 32


@dataclass(frozen=True)
class OneApply:
    call: float
    until_changed: float


@dataclass(frozen=True)
class Transfer:
    method: str
    path: str
    content_type: str
    body: Object


def _applies(objects: list[Object], query: str) -> list[Transfer]:
    kind = "application/apply-patch+yaml"
    return [Transfer("PATCH", f"{path_of(item)}?fieldManager=curl{query}", kind, item) for item in objects]


def _curl(lab: Lab, transfers: list[Transfer], user: str) -> float:
    def config_of(transfer: Transfer) -> str:
        options = {
            "url": f"https://{ADDRESS}{transfer.path}",
            "request": transfer.method,
            "header": f"Content-Type: {transfer.content_type}",
            "data": json.dumps(transfer.body),
            "cacert": f"{lab.dir}/ca.crt",
            "cert": f"{lab.dir}/{user}.crt",
            "key": f"{lab.dir}/{user}.key",
            "output": "/dev/null",
            "write-out": "%{http_code}\n",
        }
        return "".join(f"{name} = {json.dumps(value)}\n" for name, value in options.items())

    config = lab.scratch / "curl.conf"
    config.write_text("next\n".join(map(config_of, transfers)))
    parallel = "--parallel", "--parallel-max", str(AT_ONCE)
    done = lab.run("curl", "--no-progress-meter", *parallel, "--config", config, user=user)
    codes = done.stdout.split()
    if len(codes) != len(transfers) or not set(codes) <= {"200", "201"}:
        raise Failure(f"curl had {len(codes)} answers to {len(transfers)} requests, with codes {sorted(set(codes))}")
    return done.seconds


def curl_apply(lab: Lab, objects: list[Object], user: str) -> None:
    _curl(lab, _applies(objects, ""), user)
    lab.api.require(objects)


def _install_by_curl(apps: Apps, transfers: list[Transfer]) -> float:
    with fresh_lab() as lab:
        seconds = _curl(lab, transfers, "tool")
        lab.api.require(objects_of(apps))
        if (sent := len(lab.audit.since(0))) != len(transfers):
            raise Failure(f"the audit log has {sent} of curl's {len(transfers)} requests")
        return seconds


def floor(apps: Apps) -> float:
    """One dry run and one apply per object, and nothing else."""
    objects = objects_of(apps)
    return _install_by_curl(apps, _applies(objects, DRY_RUN) + _applies(objects, ""))


def floor_with_records(apps: Apps) -> float:
    """The same, app by app, and a Secret for each that is written before its objects and again after them."""
    names, transfers = list(apps), []
    for start in range(0, len(names), AT_ONCE):
        group = names[start : start + AT_ONCE]
        objects = objects_of({name: apps[name] for name in group})
        before, after = [record(name) for name in group], [record(name) for name in group]
        transfers += _applies(objects, DRY_RUN)
        transfers += [Transfer("POST", collection_of(item), "application/json", item) for item in before]
        transfers += _applies(objects, "")
        transfers += [Transfer("PUT", path_of(item), "application/json", item) for item in after]
    return _install_by_curl(apps, transfers)


def kubectl(apps: Apps, again: bool) -> float:
    """A first install or, with `again`, the same command after one."""
    with fresh_lab() as lab:
        repo = Repository(lab)
        repo.commit_manifests(apps)
        command = (*APPLY, "--recursive", "-f", str(repo.dir / "apps"))
        install = lab.run(*command).seconds
        lab.api.require(objects_of(apps))
        if not again:
            return install
        lab.api.await_controllers()
        return lab.run(*command).seconds


def kubectl_one_object(rounds: int) -> OneApply:
    """kubectl at its best: a warm discovery cache, and a cluster that holds one app."""
    name = app_name(0)
    with fresh_lab() as lab:
        file = lab.scratch / "object.yaml"
        file.write_text(to_yaml(web_app(name)))
        lab.run(*APPLY, "-f", file)
        calls: list[float] = []
        changes = []

        def apply() -> None:
            calls.append(lab.run(*APPLY, "-f", file).seconds)

        for index in range(rounds):
            lab.api.await_controllers()
            image = f"example.test/app:kubectl-{index}"
            file.write_text(to_yaml([deployment(name, image)]))
            changes.append(lab.api.time_images(name, [image], apply))
        return OneApply(median(calls), median(changes))


def helmfile(apps: Apps) -> float:
    with fresh_lab() as lab:
        repo = Repository(lab)
        repo.commit_charts(apps)
        releases = [{"name": name, "namespace": NAMESPACE, "chart": f"./charts/{name}"} for name in apps]
        repo.write("helmfile.yaml", to_yaml([{"releases": releases}]))
        # The charts have no dependencies, so looking for them would only handicap helmfile.
        seconds = lab.run("helmfile", "--file", repo.dir / "helmfile.yaml", "sync", "--skip-deps").seconds
        lab.api.require(objects_of(apps))
        return seconds
