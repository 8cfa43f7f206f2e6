"""The rows for a pass over images that have not changed, against a real registry."""

import hashlib
import json
import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from options import Options
from process import PATH, TRUEUP, Failure, await_that, run, started
from report import Report, duration

MANIFEST = json.dumps({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": []})
REQUESTS = ("GET /v2/{}/tags/", "HEAD /v2/{}/manifests/", "GET /v2/{}/manifests/")


def updates(options: Options, report: Report) -> None:
    images, tags = options.apps // 2, options.apps * 50
    with report.attempt("updates"), tempfile.TemporaryDirectory() as name, _registry(Path(name)) as host:
        top, names = Path(name), [f"web{number}" for number in range(images)]
        for image in names:
            _store(top, image, ["1.0.0", "1.1.0", "stable"])
        ranges, followed = names[::2], names[1::2]
        entries = dict.fromkeys(ranges, "version: 1.x") | dict.fromkeys(followed, "tag: stable")
        seconds, counts = _second_pass(top, host, entries, "1.1.0")
        figure = f"{duration(seconds)}: {counts[0]} tag lists, {counts[1]} HEADs, {counts[2]} manifest pulls"
        measure = f"A pass over {images} unchanged images, half of them in a range and half by a tag"
        report.add("updates", measure, figure, "one request each", counts == [len(ranges), len(followed), 0])

        _store(top, "many", [f"1.{number}.0" for number in range(tags)])
        seconds, counts = _second_pass(top, host, {"many": "version: 1.x"}, f"1.{tags - 1}.0")
        report.add("updates", f"A pass over one image of {tags:,} tags", f"{duration(seconds)}, {counts[0]} pages")


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _store(top: Path, image: str, tags: list[str]) -> None:
    """Writes the registry's own files, as pushing this many tags would take most of an hour."""
    root, digest = top / "docker/registry/v2", hashlib.sha256(MANIFEST.encode()).hexdigest()
    _write(root / f"blobs/sha256/{digest[:2]}/{digest}/data", MANIFEST)
    for folder in [f"revisions/sha256/{digest}", *(f"tags/{tag}/current" for tag in tags)]:
        _write(root / f"repositories/{image}/_manifests/{folder}/link", f"sha256:{digest}")


@contextmanager
def _registry(top: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host = f"127.0.0.1:{probe.getsockname()[1]}"
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(top)}}, "http": {"addr": host}}
    _write(top / "registry.yml", json.dumps(config, indent=1))
    command = ["docker-registry", "serve", str(top / "registry.yml")]
    with (top / "log").open("w") as log, started(command, stdout=log, stderr=subprocess.STDOUT):
        await_that("the registry listens", lambda: "listening on" in (top / "log").read_text())
        yield host


def _second_pass(top: Path, host: str, entries: dict[str, str], newest: str) -> tuple[float, list[int]]:
    """Gives its time, and how many of each of `REQUESTS` it made."""
    repo = Path(tempfile.mkdtemp(dir=top))
    for image, selector in entries.items():
        pod = {"containers": [{"name": "main", "image": f"{host}/{image}"}]}
        _write(repo / f"apps/{image}.yaml", f"images: [{{name: '{host}/{image}', {selector}, update: auto}}]")
        body = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": image}, "spec": pod}
        _write(repo / f"apps/{image}/pod.json", json.dumps(body))
    env = os.environ | {"PATH": PATH, "XDG_CACHE_HOME": str(top / "cache")}
    run([TRUEUP, "lock", repo], env)
    lock, mark = (repo / "trueup.lock").read_text(), len((top / "log").read_text())
    seconds = run([TRUEUP, "update", repo, "--auto"], env).seconds
    if newest not in lock or (repo / "trueup.lock").read_text() != lock:
        raise Failure(f"the lock does not stay at {newest}")
    log = (top / "log").read_text()[mark:]
    return seconds, [sum(log.count(f'] "{request.format(image)}') for image in entries) for request in REQUESTS]
