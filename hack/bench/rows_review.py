"""The rows for a pull request's job: `check` and `diff --base` of a real repository, against helm alone."""

import hashlib
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from lab import Lab, fresh_lab
from options import Options
from process import PATH, TRUEUP, Failure
from report import Report, duration

CLUSTERS = ("integration", "staging", "production")
OWN_ADDRESS = "https://github.com/alphagov/govuk-helm-charts"
EDITED_APP, ROUNDS = "frontend", 3
# Keeps each render's chart, values and arguments, and then runs the real helm.
RECORDER = """#!/bin/bash
[[ $1 == template ]] || exec {helm} "$@"
kept=$(mktemp -d -p {folder})
cp -r "${{@: -1}}" "$kept/chart"
printf '%s\\n' "${{@:1:$#-1}}" >"$kept/arguments"
tee "$kept/values" | {helm} "$@"
"""


def review(_: Options, report: Report) -> None:
    if not (data := os.environ.get("TRUEUP_DATA")):
        report.skip("review", "TRUEUP_DATA does not name the folder of repositories")
        return
    # The repository names real hosts, and the lab has no route to them.
    with report.attempt("review"), fresh_lab() as lab:
        repo = _imported(lab, Path(data) / "repos/govuk")
        renders = _record_renders(lab, repo)
        rounds = [_round(lab, repo, renders, number) for number in range(ROUNDS)]
        helm, cold, check, diff = (median(times) for times in zip(*rounds, strict=True))
        figure = f"{cold / helm:.2f} × helm's {duration(helm)} for {len(renders)} renders: {duration(cold)}"
        report.add("review", "`check` with an empty cache", figure, "at most 1.2 ×", cold <= 1.2 * helm)
        for command, seconds in ("check", check), ("diff --base", diff):
            figure = f"{helm / seconds:.1f} × as fast as helm: {duration(seconds)}"
            measure = f"`{command}` after one app's values change"
            report.add("review", measure, figure, "at least 10 ×", helm >= 10 * seconds)


def _imported(lab: Lab, source: Path) -> Path:
    repo = lab.scratch / "repo"
    shutil.copytree(source, repo, copy_function=shutil.copyfile)
    for cluster in CLUSTERS:
        values = f"govukEnvironment={cluster},awsAccountId=100,awsRegion=eu-west-1"
        boot = lab.run("helm", "template", "boot", repo / "charts/argo-bootstrap", "--set-string", values)
        (repo / f"{cluster}.yaml").write_text(boot.stdout)
    entries = [f"{cluster}.yaml" for cluster in CLUSTERS]
    lab.run("env", "-C", repo, TRUEUP, "import", *entries, "--self", OWN_ADDRESS, check=False)
    git = ("git", "-C", repo, "-c", "user.name=bench", "-c", "user.email=bench@example.test")
    for words in ("init", "-q"), ("add", "."), ("commit", "-qm", "Import"):
        lab.run(*git, *words)
    return repo


def _record_renders(lab: Lab, repo: Path) -> list[Path]:
    """Each distinct render that `check` needs."""
    folder, shim = lab.scratch / "renders", lab.scratch / "bin/helm"
    for made in folder, shim.parent:
        made.mkdir()
    shim.write_text(RECORDER.format(helm=shutil.which("helm", path=PATH), folder=folder))
    shim.chmod(0o755)
    lab.run("env", f"PATH={shim.parent}:{PATH}", TRUEUP, "check", repo, "--path", "trueup", check=False)

    def identity(render: Path) -> str:
        files = sorted(file for file in render.rglob("*") if file.is_file())
        return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()

    if not (renders := list({identity(render): render for render in folder.iterdir()}.values())):
        raise Failure("`check` ran no helm")
    return renders


def _helm_alone(lab: Lab, renders: list[Path]) -> float:
    def template(render: Path) -> None:
        command = ["helm", *(render / "arguments").read_text().splitlines(), str(render / "chart")]
        values = (render / "values").read_bytes()
        subprocess.run(command, input=values, env=lab.env(), capture_output=True, check=False)

    start = time.perf_counter()
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(template, renders))
    return time.perf_counter() - start


def _round(lab: Lab, repo: Path, renders: list[Path], number: int) -> tuple[float, float, float, float]:
    """The seconds of helm alone, of a cold `check`, and of a `check` and a `diff` that each meet a new value."""
    lab.empty_cache()
    helm, cold = _helm_alone(lab, renders), lab.run(TRUEUP, "check", repo, "--path", "trueup", check=False)
    _edit(lab, repo, f"check-{number}")
    check = lab.run(TRUEUP, "check", repo, "--path", "trueup", check=False)
    _edit(lab, repo, f"diff-{number}")
    diff = lab.run(TRUEUP, "diff", repo, "--path", "trueup", "--base", "HEAD", check=False)
    _edit(lab, repo, None)
    if "checked" not in cold.stdout or check.stdout != cold.stdout or f"diff-{number}" not in diff.stdout:
        raise Failure(f"the answers are wrong\n{check.stdout[-500:]}\n{diff.stdout[-500:]}")
    return helm, cold.seconds, check.seconds, diff.seconds


def _edit(lab: Lab, repo: Path, tag: str | None) -> None:
    lab.run("git", "-C", repo, "checkout", ".")
    spec = repo / f"trueup/apps/{EDITED_APP}.yaml"
    if tag:
        spec.write_text(spec.read_text().replace("alb.ingress.kubernetes.io/scheme: internet-facing", f"scheme: {tag}"))
