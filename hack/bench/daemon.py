"""A running `trueup run`."""

import hmac
import json
import secrets
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import trueup
from lab import Lab
from process import LONG, TRUEUP, Failure, await_steady, await_that, started
from repository import Repository
from usage import Usage
from workload import Apps, objects_of

# The lab has a loopback of its own, so the port is free.
HOST, PORT, PAGE_PORT = "127.0.0.1", 8484, 8485
LOG = "daemon.log"
# A second of silence in the audit log, during which the daemon did next to nothing.
QUIET_SECONDS, QUIET_CPU_SECONDS = 1, 0.05


class Daemon:
    def __init__(self, lab: Lab, repo: Repository, child: "subprocess.Popen[str]", secret: str) -> None:
        self.lab = lab
        self.repo = repo
        self.started_at = time.time()
        self._child = child
        self._secret = secret

    @property
    def usage(self) -> Usage:
        self.require_running()
        return Usage(self._child.pid)

    def require_running(self) -> None:
        if self._child.poll() is not None:
            raise Failure(f"the daemon exited with {self._child.returncode}")

    def stop(self) -> None:
        """Stops it cleanly, which frees the Lease for the next daemon."""
        self._child.terminate()
        self._child.wait(60)

    def log(self) -> str:
        return (self.lab.scratch / LOG).read_text()

    def show_log(self) -> None:
        lines = self.log().splitlines()
        print("The daemon's log ends:", *lines[-20:], sep="\n  ", file=sys.stderr)

    def is_listening(self) -> bool:
        self.require_running()
        with socket.socket() as probe:
            return probe.connect_ex((HOST, PORT)) == 0

    def await_quiet(self, within: float = 120, seconds: float = QUIET_SECONDS) -> None:
        def activity() -> float:
            return self.lab.audit.work() + self.usage.cpu_seconds()

        await_steady("the daemon is quiet", activity, seconds, QUIET_CPU_SECONDS, within)

    def await_healthy(self, apps: Apps) -> None:
        def healthy() -> bool:
            # `status` reads every object: asking any sooner would slow the daemon.
            self.await_quiet(LONG)
            states = trueup.status(self.lab, self.repo)
            if blocked := [app for app, state in states.items() if state == "Blocked"]:
                raise Failure(f"{len(blocked)} apps are Blocked, such as {blocked[0]}")
            return states == dict.fromkeys(apps, "Healthy")

        await_that("every app is Healthy", healthy, LONG, every=2)
        self.await_quiet()
        self.lab.api.require(objects_of(apps))

    def deliver(self, app: str) -> float:
        """Commits a new image for one app. Gives the seconds from the webhook until its Deployment changed."""
        image = f"example.test/app:{secrets.token_hex(4)}"
        self.repo.commit_image(app, image)
        return self.lab.api.time_images(app, [image], self.send_webhook)

    def send_webhook(self) -> None:
        push = {"ref": "refs/heads/main", "after": self.repo.head, "repository": {"clone_url": self.repo.url}}
        body = json.dumps(push).encode()
        headers = {
            "Content-Type": "application/json",
            "X-GitHub-Event": "push",
            "X-GitHub-Delivery": str(uuid.uuid4()),
            "X-Hub-Signature-256": "sha256=" + hmac.new(self._secret.encode(), body, "sha256").hexdigest(),
        }
        with closing(HTTPConnection(HOST, PORT, timeout=30)) as connection:
            connection.request("POST", "/webhook", body, headers)
            response = connection.getresponse()
            if response.status >= 300:
                raise Failure(f"the webhook answered {response.status}: {response.read().decode()}")


@contextmanager
def running_daemon(lab: Lab, repo: Repository, more_env: dict[str, str] | None = None) -> Iterator[Daemon]:
    secret = secrets.token_hex(16)
    secret_file, config, log = (lab.scratch / name for name in ("webhook-secret", "config.yaml", LOG))
    secret_file.write_text(secret)
    # A poll this long never comes, so only the webhook can deliver a commit.
    source = {"url": repo.url, "ref": "main", "poll": "24h"}
    config.write_text(json.dumps({"repo": source, "listen": f"{HOST}:{PORT}", "webhookSecretFile": str(secret_file)}))
    command = [str(TRUEUP), "run", "--config", str(config), "--page", f"{HOST}:{PAGE_PORT}"]
    env = lab.env() | (more_env or {})
    with log.open("w") as output, started(command, env=env, stdout=output, stderr=output) as child:
        daemon = Daemon(lab, repo, child, secret)
        try:
            await_that("the daemon listens", daemon.is_listening, within=30)
            yield daemon
        except Exception:
            daemon.show_log()
            raise
        daemon.stop()
