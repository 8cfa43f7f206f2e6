"""The git repository that contenders install from."""

from functools import cached_property

from git_server import serving
from lab import Lab
from workload import FIRST_IMAGE, Apps, Object, to_yaml, web_app


class Repository:
    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self.dir = lab.scratch / "repo"
        self.head = ""
        self.dir.mkdir()
        self._git("init", "-q", "-b", "main")
        self._git("config", "user.name", "bench")
        self._git("config", "user.email", "bench@example.test")
        # Housekeeping in the background would compete with what is being timed.
        self._git("config", "gc.auto", "0")
        self._git("config", "maintenance.auto", "false")

    @cached_property
    def url(self) -> str:
        return self._lab.servers.enter_context(serving(self.dir, self._lab.env("admin")))

    def write(self, path: str, text: str) -> None:
        file = self.dir / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def commit(self, path: str = ".") -> None:
        self._git("add", path)
        self._git("commit", "-q", "-m", "Change")
        self.head = self._git("rev-parse", "HEAD")

    def pack(self) -> None:
        """As a forge keeps it. Serving a commit reads every folder, which takes long while each is a file."""
        self._git("repack", "-a", "-d", "-q")

    def commit_manifests(self, apps: Apps) -> None:
        for name, objects in apps.items():
            self._write_app(name, objects)
        self.commit()

    def commit_charts(self, apps: Apps) -> None:
        """A chart of its own for each web app, so that no render can stand in for another."""
        template = to_yaml(web_app("{{ .Release.Name }}", "{{ .Values.image }}"))
        for name in apps:
            self.write(f"charts/{name}/Chart.yaml", f"apiVersion: v2\nname: {name}\nversion: 1.0.0\n")
            self.write(f"charts/{name}/values.yaml", f"image: {FIRST_IMAGE}\n")
            self.write(f"charts/{name}/templates/app.yaml", template)
            self.write(f"apps/{name}.yaml", f"sources: [{{chart: charts/{name}}}]\n")
        self.commit()

    def commit_image(self, name: str, image: str) -> None:
        self._write_app(name, web_app(name, image))
        self.commit(f"apps/{name}")

    def _write_app(self, name: str, objects: list[Object]) -> None:
        self.write(f"apps/{name}/app.yaml", to_yaml(objects))

    def _git(self, *words: str) -> str:
        return self._lab.run("git", "-C", self.dir, *words, user="admin").stdout.strip()
