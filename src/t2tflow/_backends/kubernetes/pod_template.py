"""Reads and validates the user's `--pod-template` files, and merges them into pods.

A template is rejected if it sets something that the job depends on.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

from t2tflow._backends.kubernetes.pod_protocol import (
    CONTAINER,
    KUEUE,
    NO_SIDECAR_ANNOTATIONS,
    PORT_NAME,
)
from t2tflow._config.params.kubernetes import (
    RESERVED_VARIABLES,
    SCRATCH,
    SECRET_MOUNT,
    KubernetesParams,
    looks_secret,
    parse_template_option,
)
from t2tflow._config.pods import Manifest
from t2tflow._storage import parse_location
from t2tflow.errors import InputError

# In these lists, a template's item overrides the item that has the same value in the given field.
# Other lists are replaced whole.
_LIST_MERGE_KEYS = {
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
_CONTAINER_LISTS = ("containers", "initContainers")
_MAPPING_FIELDS = ("metadata", "spec", "labels", "annotations", "resources", "requests", "limits")
_RESERVED_REMEDY = "The job needs its own value there."
# The fields of a pod's spec that a template may not set, each with a remedy.
_RESERVED_POD_FIELDS = {
    "restartPolicy": "Use --max-restarts.",
    "activeDeadlineSeconds": "Use --timeout.",
    "hostname": _RESERVED_REMEDY,
    "subdomain": _RESERVED_REMEDY,
    "readinessGates": _RESERVED_REMEDY,
    "dnsPolicy": "The replicas find each other by the cluster's names. dnsConfig may add to those.",
    "terminationGracePeriodSeconds": "The last checkpoint needs that time.",
    "hostNetwork": "The NetworkPolicy would no longer shield TensorFlow's servers.",
    "schedulingGates": "Use --queue.",
}
_RESERVED_CONTAINER_FIELDS = ("command", "args", "workingDir")
_RESERVED_KEY_PREFIXES = (
    "t2tflow/",
    "training.kubeflow.org/",
    f"{KUEUE}/queue-name",
    f"{KUEUE}/pod-group",
)


class _TemplateError(Exception):
    """A pod template is invalid. The arguments are the cause and the remedy."""


@dataclass(frozen=True)
class PodTemplate:
    """One validated `--pod-template` file."""

    target: str | None
    """The stage, the role or "gpu" that selects the pods to apply it to. None selects all."""
    file: str
    content: Manifest


def read_templates(params: KubernetesParams) -> list[PodTemplate]:
    """Read every `--pod-template`, and raise InputError for the first invalid one."""
    templates = []
    for target, file in map(parse_template_option, params.pod_template or ()):
        try:
            content = _load_template(file)
            _check_structure(content)
            _check_pod(content, params)
        except _TemplateError as error:
            raise InputError(f"--pod-template {file} {error.args[0]}", error.args[1]) from None
        templates.append(PodTemplate(target, file, _convert_to_native_sidecars(content)))
    return templates


def merge_manifests(original: Any, patch: Any, field: str = "") -> Any:
    """Return `original` with `patch` applied, much as `kubectl patch` does it.

    A null removes a field. `field` is the key that holds the two values, which decides how lists
    are merged.
    """
    if isinstance(patch, dict):
        base = original if isinstance(original, dict) else {}
        combined = base | {
            name: merge_manifests(base.get(name), part, name) for name, part in patch.items()
        }
        return {name: part for name, part in combined.items() if part is not None}
    if field not in _LIST_MERGE_KEYS or not original or not isinstance(patch, list):
        return patch

    key = _LIST_MERGE_KEYS[field]
    items = list(original)
    positions = {item[key]: position for position, item in enumerate(original) if key in item}
    for item in patch:
        position = positions.pop(item.get(key), None)
        if position is None:
            items.append(item)
        elif field in _CONTAINER_LISTS:
            items[position] = merge_manifests(items[position], item)
        else:
            items[position] = item
    return items


def _load_template(file: str) -> Manifest:
    """Parse a YAML file with one pod, and return its `metadata` and `spec`."""
    import yaml

    class Loader(yaml.SafeLoader):
        """A safe YAML loader that rejects duplicate keys."""

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            names = [key.value for key, _ in node.value]
            for position, (key, _) in enumerate(node.value):
                if key.value in names[:position]:
                    cause = f"has {key.value} a second time, on line {key.start_mark.line + 1}."
                    raise _TemplateError(cause, "Join the two.")
            return super().construct_mapping(node, deep)

    if not parse_location(file).is_file():
        raise _TemplateError("is not a file.", "Check the path.")
    try:
        documents = list(filter(None, yaml.load_all(parse_location(file).read_bytes(), Loader)))
        # YAML has dates, and Kubernetes takes them as text.
        documents = json.loads(json.dumps(documents, default=str))
    except (ValueError, TypeError, RecursionError):
        cause = "has an invalid date, or an anchor inside itself."
        raise _TemplateError(cause, "Put dates in quotes, and write the anchor out.") from None
    except yaml.YAMLError as error:
        # The parser's own message would quote the file, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        if mark is None:
            raise _TemplateError("is not text in UTF-8.", "Save it as that.") from None
        cause = f"is not YAML, at line {mark.line + 1}: {getattr(error, 'problem', '')}."
        raise _TemplateError(cause, "Correct it, and indent with spaces.") from None

    content = documents[0] if len(documents) == 1 and isinstance(documents[0], dict) else {}
    if not content or content.keys() - {"apiVersion", "kind", "metadata", "spec"}:
        raise _TemplateError(
            "is not a pod template.", "Write one document, with metadata and spec at its top."
        )
    if content.get("kind", "Pod") != "Pod":
        raise _TemplateError(f"is a {content['kind']}.", "Give just its pod's metadata and spec.")
    return {name: content[name] for name in ("metadata", "spec") if name in content}


def _check_structure(part: Manifest) -> None:
    """Raise `_TemplateError` unless the fields that get merged are proper mappings and lists."""
    for name, value in part.items():
        if name in _MAPPING_FIELDS:
            if not isinstance(value, dict):
                raise _TemplateError(f"has no mapping under {name}.", "Write NAME: VALUE there.")
            if name in ("metadata", "spec", "resources"):
                _check_structure(value)
        elif name in _LIST_MERGE_KEYS:
            key = _LIST_MERGE_KEYS[name]
            if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
                raise _TemplateError(f"has no list under {name}.", "Begin each item with a dash.")
            for item in value:
                needs_key = key and (name != "tolerations" or key in item)
                if needs_key and not isinstance(item.get(key), str | int):
                    raise _TemplateError(f"has an item of {name} with no {key}.", "Give it one.")
                if name in _CONTAINER_LISTS:
                    _check_structure(item)


def _check_pod(content: Manifest, params: KubernetesParams) -> None:
    """Raise `_TemplateError` if the template sets metadata, fields or volumes that are reserved."""
    metadata = content.get("metadata", {})
    spec = content.get("spec", {})
    for name in metadata.keys() - {"labels", "annotations"}:
        raise _TemplateError(f"sets metadata.{name}.", "Keep to labels and annotations there.")
    for key, value in (
        *metadata.get("labels", {}).items(),
        *metadata.get("annotations", {}).items(),
    ):
        if key.startswith(_RESERVED_KEY_PREFIXES) or value != NO_SIDECAR_ANNOTATIONS.get(
            key, value
        ):
            raise _TemplateError(
                f"sets {key}.", "Use --queue." if KUEUE in key else _RESERVED_REMEDY
            )
        if not isinstance(value, str | None):
            raise _TemplateError(f"gives {key} a value that is not text.", "Put it in quotes.")

    for name in spec.keys() & _RESERVED_POD_FIELDS.keys():
        raise _TemplateError(f"sets {name}.", _RESERVED_POD_FIELDS[name])
    for volume in spec.get("volumes", ()):
        if re.fullmatch(r"volume-\d+|gcp-credentials", str(volume["name"])):
            raise _TemplateError(f"names a volume {volume['name']}.", "Choose another name.")
        if volume["name"] == "scratch" and not volume.keys() & {"emptyDir", "ephemeral"}:
            raise _TemplateError(
                "replaces scratch, the pod's own disk.", "Make it an emptyDir or ephemeral."
            )
    for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
        _check_container(container)
        if container["name"] == CONTAINER:
            _check_main_container(container, params)


def _check_container(container: Manifest) -> None:
    """Raise `_TemplateError` if a container lacks an image, asks for GPUs or contains a secret."""
    if container["name"] != CONTAINER and not container.get("image"):
        raise _TemplateError(
            f"gives the container {container['name']} no image.",
            f"The main container is named {CONTAINER}. Any other needs an image.",
        )
    resources = container.get("resources", {})
    if "nvidia.com/gpu" in resources.get("limits", {}) | resources.get("requests", {}):
        raise _TemplateError("sets nvidia.com/gpu.", "Use --worker-gpu or --ps-gpu.")
    for variable in container.get("env", ()):
        if variable.get("value") and looks_secret(str(variable["name"]), str(variable["value"])):
            raise _TemplateError(
                f"spells out {variable['name']}, which looks like a secret.",
                "Put it in a Kubernetes secret, and use valueFrom or --env-secret.",
            )


def _check_main_container(container: Manifest, params: KubernetesParams) -> None:
    """Raise `_TemplateError` if the template overrides what t2tflow sets on the main container."""
    if "image" in container:
        raise _TemplateError(f"sets the image of {CONTAINER}.", "Use --image or --image-gpu.")
    mounts = {SCRATCH, SECRET_MOUNT, *(volume.path for volume in params.volume or ())}
    conflicts = [
        *(name for name in _RESERVED_CONTAINER_FIELDS if name in container),
        *(v["name"] for v in container.get("env", ()) if v["name"] in RESERVED_VARIABLES),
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
    if conflicts:
        raise _TemplateError(
            f"sets {conflicts[0]} for the container {CONTAINER}.", _RESERVED_REMEDY
        )


def _convert_to_native_sidecars(content: Manifest) -> Manifest:
    """Return the template with its extra containers turned into native sidecars.

    Kubernetes ends a native sidecar together with the main container. An ordinary extra container
    would keep the pod alive.
    """
    spec = content.get("spec", {})
    sidecars = [c for c in spec.get("containers", ()) if c["name"] != CONTAINER]
    if not sidecars:
        return content
    main = [c for c in spec["containers"] if c["name"] == CONTAINER]
    init_containers = [
        *spec.get("initContainers", ()),
        *(c | {"restartPolicy": "Always"} for c in sidecars),
    ]
    return content | {"spec": spec | {"containers": main, "initContainers": init_containers}}
