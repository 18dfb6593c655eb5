"""The user's own YAML for pods: reading it, refusing what would break a job, and merging it."""

import json
import re
from dataclasses import dataclass
from typing import Any

from t2tflow._backends.kubernetes.pod_protocol import CONTAINER, KUEUE, NO_PROXY, PORT_NAME
from t2tflow._config.params.kubernetes import (
    OWN_VARIABLES,
    SCRATCH,
    SECRET_MOUNT,
    Kubernetes,
    looks_secret,
    split_template,
)
from t2tflow._config.pods import Manifest
from t2tflow._storage import locate
from t2tflow.errors import InputError

# An item of these lists takes the place of ours with the same key. Other lists are replaced whole.
_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "env": "name",
    "envFrom": None,
    "volumes": "name",
    "volumeMounts": "mountPath",
    "ports": "containerPort",
    "imagePullSecrets": "name",
    "tolerations": "key",
}
_MAPPINGS = ("metadata", "spec", "labels", "annotations", "resources", "requests", "limits")
_ITS_OWN = "The job needs its own value there."
_POD_FIELDS = {
    "restartPolicy": "Use --max-restarts.",
    "activeDeadlineSeconds": "Use --timeout.",
    "hostname": _ITS_OWN,
    "subdomain": _ITS_OWN,
    "readinessGates": _ITS_OWN,
    "dnsPolicy": "The replicas find each other by the cluster's names. dnsConfig may add to those.",
    "terminationGracePeriodSeconds": "The last checkpoint needs that time.",
    "hostNetwork": "The NetworkPolicy would no longer shield TensorFlow's servers.",
    "schedulingGates": "Use --queue.",
}
_CONTAINER_FIELDS = ("command", "args", "workingDir")
_OWN_KEYS = ("t2tflow/", "training.kubeflow.org/", f"{KUEUE}/queue-name", f"{KUEUE}/pod-group")


class _RefusedError(Exception):
    """Its arguments are the cause and the remedy."""


@dataclass(frozen=True)
class PodTemplate:
    target: str | None
    file: str
    content: Manifest


def read_templates(params: Kubernetes) -> list[PodTemplate]:
    templates = []
    for target, file in map(split_template, params.pod_template or ()):
        try:
            content = _load(file)
            _check_shapes(content)
            _check_pod(content, params)
        except _RefusedError as error:
            raise InputError(f"--pod-template {file} {error.args[0]}", error.args[1]) from None
        templates.append(PodTemplate(target, file, _with_native_sidecars(content)))
    return templates


def merged(ours: Any, theirs: Any, field: str = "") -> Any:
    """Much as `kubectl patch` does it. A null removes a field."""
    if isinstance(theirs, dict):
        base = ours if isinstance(ours, dict) else {}
        both = base | {name: merged(base.get(name), part, name) for name, part in theirs.items()}
        return {name: part for name, part in both.items() if part is not None}
    if field not in _KEYS or not ours or not isinstance(theirs, list):
        return theirs
    key, items = _KEYS[field], list(ours)
    places = {item[key]: place for place, item in enumerate(ours) if key in item}
    for item in theirs:
        place = places.pop(item.get(key), None)
        if place is None:
            items.append(item)
        else:
            items[place] = merged(items[place], item) if "ontainers" in field else item
    return items


def _load(file: str) -> Manifest:
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            names = [key.value for key, _ in node.value]
            for place, (key, _) in enumerate(node.value):
                if key.value in names[:place]:
                    cause = f"has {key.value} a second time, on line {key.start_mark.line + 1}."
                    raise _RefusedError(cause, "Join the two.")
            return super().construct_mapping(node, deep)

    if not locate(file).is_file():
        raise _RefusedError("is not a file.", "Check the path.")
    try:
        documents = list(filter(None, yaml.load_all(locate(file).read_bytes(), Loader)))
        # YAML has dates, and Kubernetes takes them as text.
        documents = json.loads(json.dumps(documents, default=str))
    except (ValueError, TypeError, RecursionError):
        cause = "has a date that is none, or an anchor inside itself."
        raise _RefusedError(cause, "Put dates in quotes, and write the anchor out.") from None
    except yaml.YAMLError as error:
        # The parser's own message would quote the file, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        if mark is None:
            raise _RefusedError("is not text in UTF-8.", "Save it as that.") from None
        cause = f"is not YAML, at line {mark.line + 1}: {getattr(error, 'problem', '')}."
        raise _RefusedError(cause, "Correct it, and indent with spaces.") from None
    content = documents[0] if len(documents) == 1 and isinstance(documents[0], dict) else {}
    if not content or content.keys() - {"apiVersion", "kind", "metadata", "spec"}:
        raise _RefusedError(
            "is not a pod template.", "Write one document, with metadata and spec at its top."
        )
    if content.get("kind", "Pod") != "Pod":
        raise _RefusedError(f"is a {content['kind']}.", "Give just its pod's metadata and spec.")
    return {name: content[name] for name in ("metadata", "spec") if name in content}


def _check_shapes(part: Manifest) -> None:
    for name, value in part.items():
        if name in _MAPPINGS:
            if not isinstance(value, dict):
                raise _RefusedError(f"has no mapping under {name}.", "Write NAME: VALUE there.")
            if name in ("metadata", "spec", "resources"):
                _check_shapes(value)
        elif name in _KEYS:
            key = _KEYS[name]
            if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
                raise _RefusedError(f"has no list under {name}.", "Begin each item with a dash.")
            for item in value:
                needs_key = key and (name != "tolerations" or key in item)
                if needs_key and not isinstance(item.get(key), str | int):
                    raise _RefusedError(f"has an item of {name} with no {key}.", "Give it one.")
                if "ontainers" in name:
                    _check_shapes(item)


def _check_pod(content: Manifest, params: Kubernetes) -> None:
    metadata, spec = content.get("metadata", {}), content.get("spec", {})
    for name in metadata.keys() - {"labels", "annotations"}:
        raise _RefusedError(f"sets metadata.{name}.", "Keep to labels and annotations there.")
    for key, value in (
        *metadata.get("labels", {}).items(),
        *metadata.get("annotations", {}).items(),
    ):
        if key.startswith(_OWN_KEYS) or value != NO_PROXY.get(key, value):
            raise _RefusedError(f"sets {key}.", "Use --queue." if KUEUE in key else _ITS_OWN)
        if not isinstance(value, str | None):
            raise _RefusedError(f"gives {key} a value that is not text.", "Put it in quotes.")
    for name in spec.keys() & _POD_FIELDS.keys():
        raise _RefusedError(f"sets {name}.", _POD_FIELDS[name])
    for volume in spec.get("volumes", ()):
        if re.fullmatch(r"volume-\d+|gcp-credentials", str(volume["name"])):
            raise _RefusedError(f"names a volume {volume['name']}.", "Choose another name.")
        if volume["name"] == "scratch" and not volume.keys() & {"emptyDir", "ephemeral"}:
            raise _RefusedError(
                "replaces scratch, the pod's own disk.", "Make it an emptyDir or ephemeral."
            )
    for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
        _check_container(container)
        if container["name"] == CONTAINER:
            _check_main_container(container, params)


def _check_container(container: Manifest) -> None:
    if container["name"] != CONTAINER and not container.get("image"):
        raise _RefusedError(
            f"gives the container {container['name']} no image.",
            f"The main container is named {CONTAINER}. Any other needs an image.",
        )
    resources = container.get("resources", {})
    if "nvidia.com/gpu" in resources.get("limits", {}) | resources.get("requests", {}):
        raise _RefusedError("sets nvidia.com/gpu.", "Use --worker-gpu or --ps-gpu.")
    for variable in container.get("env", ()):
        if variable.get("value") and looks_secret(str(variable["name"]), str(variable["value"])):
            raise _RefusedError(
                f"spells out {variable['name']}, which looks like a secret.",
                "Put it in a Kubernetes secret, and use valueFrom or --env-secret.",
            )


def _check_main_container(container: Manifest, params: Kubernetes) -> None:
    if "image" in container:
        raise _RefusedError(f"sets the image of {CONTAINER}.", "Use --image or --image-gpu.")
    mounts = {SCRATCH, SECRET_MOUNT, *(volume.path for volume in params.volume or ())}
    taken = [
        *(name for name in _CONTAINER_FIELDS if name in container),
        *(v["name"] for v in container.get("env", ()) if v["name"] in OWN_VARIABLES),
        *(
            f"a mount at {mount['mountPath']}"
            for mount in container.get("volumeMounts", ())
            if str(mount["mountPath"]).rstrip("/") in mounts
        ),
        *(
            f"the port {port['containerPort']}"
            for port in container.get("ports", ())
            if port.get("name") == PORT_NAME or port["containerPort"] == params.grpc_port
        ),
    ]
    if taken:
        raise _RefusedError(f"sets {taken[0]} for the container {CONTAINER}.", _ITS_OWN)


def _with_native_sidecars(content: Manifest) -> Manifest:
    """Kubernetes ends such a sidecar with the main container. Any other keeps the pod alive."""
    spec = content.get("spec", {})
    sidecars = [c for c in spec.get("containers", ()) if c["name"] != CONTAINER]
    if not sidecars:
        return content
    main = [c for c in spec["containers"] if c["name"] == CONTAINER]
    first = [*spec.get("initContainers", ()), *(c | {"restartPolicy": "Always"} for c in sidecars)]
    return content | {"spec": spec | {"containers": main, "initContainers": first}}
