"""The benchmark's own talk with the API server: as `admin`, whom the audit log leaves out."""

import json
import ssl
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPResponse, HTTPSConnection
from pathlib import Path

from process import Failure, await_that
from workload import NAMESPACE, Object, deployment, image_of

ADDRESS = "127.0.0.1:6443"
METADATA_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
WATCH_SECONDS = 30


def collection_of(item: Object) -> str:
    prefix = "api" if item["apiVersion"] == "v1" else "apis"
    plural = item["kind"].lower() + ("es" if item["kind"].endswith("s") else "s")
    return f"/{prefix}/{item['apiVersion']}/namespaces/{NAMESPACE}/{plural}"


def path_of(item: Object) -> str:
    return f"{collection_of(item)}/{item['metadata']['name']}"


DEPLOYMENTS = collection_of(deployment("any"))


class Api:
    def __init__(self, lab: Path) -> None:
        self._tls = ssl.create_default_context(cafile=lab / "ca.crt")
        self._tls.load_cert_chain(lab / "admin.crt", lab / "admin.key")
        # From Python 3.13 the default wants extensions that the lab's CA does not have.
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT

    @contextmanager
    def _open(self, method: str, path: str, body: Object | None, headers: dict[str, str]) -> Iterator[HTTPResponse]:
        with closing(HTTPSConnection(ADDRESS, context=self._tls, timeout=120)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            if response.status >= 300:
                raise Failure(f"{method} {path}: {response.status} {response.read().decode()}")
            yield response

    def get(self, path: str, accept: str = "application/json") -> Object:
        with self._open("GET", path, None, {"Accept": accept}) as response:
            return dict(json.load(response))

    def create(self, collection: str, item: Object) -> None:
        with self._open("POST", collection, item, {"Content-Type": "application/json"}) as response:
            response.read()

    def edit_image(self, name: str, image: str) -> None:
        """Sends what `kubectl set image` sends, without the time that kubectl takes to start."""
        patch = {"spec": {"template": {"spec": {"containers": [{"name": "app", "image": image}]}}}}
        self.edit(f"{DEPLOYMENTS}/{name}", patch)

    def edit(self, path: str, patch: Object) -> None:
        headers = {"Content-Type": "application/strategic-merge-patch+json"}
        with self._open("PATCH", f"{path}?fieldManager=kubectl-set", patch, headers) as response:
            response.read()

    def require(self, objects: list[Object]) -> None:
        """Fails unless every object exists."""
        live = set()
        for collection in {collection_of(item) for item in objects}:
            items = self.get(collection, METADATA_ONLY)["items"] or []
            live |= {f"{collection}/{item['metadata']['name']}" for item in items}
        if missing := sorted({path_of(item) for item in objects} - live):
            raise Failure(f"{len(missing)} of {len(objects)} objects were not created, such as {missing[0]}")

    def await_controllers(self) -> None:
        """Lets the backlog of an install drain, so that it does not slow what is timed next."""

        def current(item: Object) -> bool:
            return bool(item["status"].get("observedGeneration") == item["metadata"]["generation"])

        await_that(
            "every Deployment has a current status",
            lambda: all(map(current, self.get(DEPLOYMENTS)["items"])),
            within=600,
            every=1,
        )

    def time_images(self, name: str, images: list[str], action: Callable[[], object]) -> float:
        """Seconds from the start of `action` until an open watch has seen a Deployment take each image in turn."""
        # Without a version, a watch fails while the server's cache trails an etcd that reports no progress.
        query = f"fieldSelector=metadata.name%3D{name}&watch=true&resourceVersion=0&timeoutSeconds={WATCH_SECONDS}"
        with self._open("GET", f"{DEPLOYMENTS}?{query}", None, {}) as stream, ThreadPoolExecutor(1) as reader:
            # The first event is the present state, and proves that the watch is open.
            _event(stream.readline())
            seen = reader.submit(_await_images, stream, name, images)
            start = time.perf_counter()
            action()
            return seen.result() - start


def _event(line: bytes) -> Object:
    event: Object = json.loads(line)
    if event["type"] == "ERROR":
        raise Failure(f"the watch failed: {event['object']['message']}")
    return event


def _await_images(stream: HTTPResponse, name: str, images: list[str]) -> float:
    events = map(_event, stream)
    for image in images:
        if not any(event["type"] == "MODIFIED" and image_of(event["object"]) == image for event in events):
            raise Failure(f"Deployment {name} did not change to {image} within {WATCH_SECONDS} s")
    return time.perf_counter()
