"""A fresh cluster with no node, and scratch space, for one contender."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from api import Api
from audit import Audit
from process import PATH, ROOT, Command, Finished, run

KUBELAB = ROOT / "hack/kubelab"
CLONE_NEWNET = 0x40000000
# Takes the cluster down when its input closes, so that even a killed benchmark leaves none.
REAPER = 'cat; "$0" down "$1/lab"; rm -rf "$1"'


class Lab:
    def __init__(self, scratch: Path, servers: ExitStack) -> None:
        self.scratch = scratch
        self.servers = servers
        self.dir = scratch / "lab"
        self.api = Api(self.dir)
        self.audit = Audit(self.dir / "audit.log")

    def cache(self, user: str = "tool") -> Path:
        return self.scratch / user / "cache"

    def empty_cache(self) -> None:
        shutil.rmtree(self.cache(), ignore_errors=True)

    def env(self, user: str = "tool") -> dict[str, str]:
        """Contenders are `tool`, whose requests are audited. Checks are `admin`, with caches of their own."""
        home = self.scratch / user
        home.mkdir(exist_ok=True)
        callers = ("GIT_", "HELM", "KUBE", "XDG_", "TRUEUP_STATE_NAMESPACE")
        env = {k: v for k, v in os.environ.items() if not k.startswith(callers) and not k.lower().endswith("_proxy")}
        paths = {"HOME": home, "XDG_CACHE_HOME": self.cache(user), "KUBECONFIG": self.dir / f"{user}.conf"}
        return env | {"PATH": PATH} | {name: str(path) for name, path in paths.items()}

    def run(self, *command: str | Path, user: str = "tool", check: bool = True) -> Finished:
        return run(command, self.env(user), check)


@contextmanager
def fresh_lab() -> Iterator[Lab]:
    scratch = Path(tempfile.mkdtemp(prefix="trueup-bench"))
    reaper: Command = ["sh", "-c", REAPER, KUBELAB, scratch]
    with subprocess.Popen(reaper, stdin=subprocess.PIPE, start_new_session=True):
        run([KUBELAB, "up", scratch / "lab", "--no-node"])
        with _on_network_of(int((scratch / "lab/pid").read_text())), ExitStack() as servers:
            yield Lab(scratch, servers)


@contextmanager
def _on_network_of(pid: int) -> Iterator[None]:
    """Threads and programs started meanwhile follow, so no wrapper adds to their time."""
    with open("/proc/self/ns/net", "rb") as own, open(f"/proc/{pid}/ns/net", "rb") as other:
        _enter(other.fileno())
        try:
            yield
        finally:
            _enter(own.fileno())


def _enter(namespace: int) -> None:
    # os.setns needs Python 3.12.
    if ctypes.CDLL(None, use_errno=True).setns(namespace, CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), "cannot change network namespace")
