"""The row that weighs `lock` on a large chart repository."""

import hashlib
import io
import sys
import tarfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

from lab import fresh_lab
from options import Options
from process import TRUEUP, Failure
from report import Report

INDEX_MIB, CHARTS, WANTED = 26, 140, 6
# Linux counts a parent's size at the fork in its child's peak, so a small process starts the command.
PEAK_OF = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
# The fields that a large public index gives each version.
ENTRY = """  - annotations:
      category: Infrastructure
      images: |
        - name: {name}
          image: example.test/{name}:{version}-r1
        - name: shell
          image: example.test/shell:12-r30
      licenses: Apache-2.0
    apiVersion: v2
    appVersion: {version}
    created: "2026-01-01T00:00:00.000000000Z"
    dependencies:
    - name: common
      repository: oci://example.test/charts
      tags:
      - common
      version: 2.x.x
    description: A chart whose description is about as long as those that are published, and goes on for a while.
    digest: {digest}
    home: https://example.test
    icon: https://example.test/icons/{name}.png
    keywords:
    - {name}
    - database
    - cluster
    maintainers:
    - name: example
      url: https://example.test/charts
    name: {name}
    sources:
    - https://example.test/charts/{name}
    urls:
    - {name}.tgz
    version: {version}
"""


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        pass


def index(_: Options, report: Report) -> None:
    with report.attempt("index"), fresh_lab() as lab:
        served, repo = lab.scratch / "www", lab.scratch / "repo"
        names = _publish(served)[:WANTED]
        with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=served)) as server:
            Thread(target=server.serve_forever, daemon=True).start()
            (repo / "apps").mkdir(parents=True)
            for name in names:
                source = f"{{chart: {name}, repo: 'http://127.0.0.1:{server.server_port}', version: 1.x}}"
                (repo / f"apps/{name}.yaml").write_text(f"sources: [{source}]\n")
            done = lab.run(sys.executable, "-c", PEAK_OF, TRUEUP, "lock", repo)
            server.shutdown()
        if any(name not in (repo / "trueup.lock").read_text() for name in names):
            raise Failure("the charts were not pinned")
        size, peak = (served / "index.yaml").stat().st_size / 2**20, int(done.stdout) / 1024
        measure = f"Peak memory of `lock` for {WANTED} charts from one index of {size:.0f} MiB"
        report.add("index", measure, f"{peak:.1f} MiB", "at most 100 MiB", peak <= 100)


def _publish(folder: Path) -> list[str]:
    folder.mkdir()
    names = [f"chart-{number:03}" for number in range(CHARTS)]
    with (folder / "index.yaml").open("w") as file:
        file.write("apiVersion: v1\nentries:\n")
        for number, name in enumerate(names, start=1):
            about = f"apiVersion: v2\nname: {name}\nversion: 1.0.0\n".encode()
            with tarfile.open(folder / f"{name}.tgz", "w:gz") as archive:
                member = tarfile.TarInfo(f"{name}/Chart.yaml")
                member.size = len(about)
                archive.addfile(member, io.BytesIO(about))
            digest, minor = hashlib.sha256((folder / f"{name}.tgz").read_bytes()).hexdigest(), 0
            file.write(f"  {name}:\n")
            while file.tell() < INDEX_MIB * 2**20 * number / CHARTS:
                file.write(ENTRY.format(name=name, version=f"1.{minor}.0", digest=digest))
                minor += 1
    return names
