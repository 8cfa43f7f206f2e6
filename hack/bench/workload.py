"""The objects that contenders install."""

import json
import os
from base64 import b64encode
from itertools import cycle
from typing import Any

Object = dict[str, Any]
# The objects of each app, by its name.
Apps = dict[str, list[Object]]

NAMESPACE = "default"
FIRST_IMAGE = "example.test/app:0"
RECORD_BYTES = 1400


def app_name(index: int) -> str:
    return f"app-{index:05}"


def _object(api_version: str, kind: str, name: str, **fields: Any) -> Object:
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": NAMESPACE}, **fields}


def deployment(name: str, image: str = FIRST_IMAGE) -> Object:
    container = {"name": "app", "image": image, "ports": [{"name": "http", "containerPort": 8080}]}
    template = {"metadata": {"labels": {"app": name}}, "spec": {"serviceAccountName": name, "containers": [container]}}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": name}}, "template": template}
    return _object("apps/v1", "Deployment", name, spec=spec)


def image_of(live: Object) -> str:
    return str(live["spec"]["template"]["spec"]["containers"][0]["image"])


def web_app(name: str, image: str = FIRST_IMAGE) -> list[Object]:
    """The shape of an app in Flux's own benchmark."""
    service = {"selector": {"app": name}, "ports": [{"name": "http", "port": 80, "targetPort": "http"}]}
    route = {"path": "/", "pathType": "Prefix", "backend": {"service": {"name": name, "port": {"name": "http"}}}}
    ingress = {"rules": [{"host": f"{name}.example.test", "http": {"paths": [route]}}]}
    return [
        _object("v1", "ServiceAccount", name),
        _object("v1", "Service", name, spec=service),
        _object("networking.k8s.io/v1", "Ingress", name, spec=ingress),
        deployment(name, image),
    ]


def web_apps(count: int) -> Apps:
    return {name: web_app(name) for name in map(app_name, range(count))}


def config_apps(count: int) -> Apps:
    return {name: [_object("v1", "ConfigMap", name, data={"app": name})] for name in map(app_name, range(count))}


def record(name: str) -> Object:
    """A Secret of about the size of a web app's record."""
    return _object("v1", "Secret", name, data={"record": b64encode(os.urandom(RECORD_BYTES)).decode()})


def foreign_objects(count: int) -> list[Object]:
    """Pods, Secrets and ConfigMaps in equal parts."""
    payload = {"payload": "x" * 1024}
    # No scheduler has this name, so none spends the machine on pods that have no node.
    pod = {"schedulerName": "none", "containers": [{"name": "app", "image": FIRST_IMAGE}]}
    shapes: dict[str, Object] = {
        "Pod": {"spec": pod},
        "Secret": {"stringData": payload},
        "ConfigMap": {"data": payload},
    }
    return [_object("v1", kind, f"foreign-{i:05}", **shapes[kind]) for i, kind in zip(range(count), cycle(shapes))]


def objects_of(apps: Apps) -> list[Object]:
    return [item for objects in apps.values() for item in objects]


def to_yaml(objects: list[Object]) -> str:
    """Block style, as people write it: JSON could take a parser's fast path."""
    return "---\n".join("\n".join(_lines(item)) + "\n" for item in objects)


def _lines(mapping: Object) -> list[str]:
    lines = []
    for key, value in mapping.items():
        if isinstance(value, dict):
            lines += [f"{key}:", *(f"  {line}" for line in _lines(value))]
        elif isinstance(value, list):
            lines.append(f"{key}:")
            for first, *rest in map(_lines, value):
                lines += [f"- {first}", *(f"  {line}" for line in rest)]
        else:
            lines.append(f"{key}: {json.dumps(value)}")
    return lines
