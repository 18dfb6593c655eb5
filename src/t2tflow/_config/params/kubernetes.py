"""The parameters of the Kubernetes back ends. The TFJob schema checks none of these itself."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field, field_validator, model_validator

from t2tflow._config.params.base import Group, HoldsPath, OneOrMore, Pairs, path_from
from t2tflow._storage import Location
from t2tflow.results import RoleName

SCRATCH = "/scratch"
SECRET_MOUNT = "/secret/gcp-credentials"
_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_SUBDOMAIN = rf"(?=[^/]{{1,253}}(/|$)){_LABEL}(\.{_LABEL})*"
_VALUE = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_KEY = rf"({_SUBDOMAIN}/)?{_VALUE}"
_SOUNDS_SECRET = re.compile(
    r"(?i)(^|_)(token|password|passwd|secret|(api|access|private)_?key)($|_)"
)
TICKET_VARIABLE = "T2TFLOW_TICKET"
OWN_VARIABLES = ("TF_CONFIG", "CUDA_VISIBLE_DEVICES", "T2TFLOW_CACHE", TICKET_VARIABLE)
TEMPLATE_ROLES: tuple[RoleName, ...] = get_args(RoleName)
_TEMPLATE_TARGETS = (
    *TEMPLATE_ROLES,
    *("datagen", "train", "average", "evaluate", "export", "gate"),
    "gpu",
)
_GOOGLE_REGISTRY = re.compile(r"([\w.-]+\.)?(gcr\.io|pkg\.dev)/")


def looks_secret(name: str, value: str) -> bool:
    is_a_place = name.upper().endswith(("_FILE", "_PATH")) and value.startswith("/")
    has_password = re.search(r"://[^/@\s]*:[^/@\s]+@", value)
    return bool(has_password or (_SOUNDS_SECRET.search(name) and not is_a_place))


def split_template(given: str) -> tuple[str | None, str]:
    """The pods that a template is for, and its file."""
    found = re.fullmatch(r"(?:([A-Za-z]+(?:-\d+)?)=)?(.+)", given)
    if not found or found[2].endswith("=") or not given.isprintable():
        raise ValueError("write FILE, or ROLE=FILE")
    if (target := found[1] and found[1].lower()) not in (None, *_TEMPLATE_TARGETS):
        raise ValueError(f"{found[1]} is none of {', '.join(_TEMPLATE_TARGETS)}")
    return target, found[2]


def _anchor_template(folder: Location, given: str) -> str:
    target = re.match(r"([A-Za-z]+(-\d+)?=)?", given)
    assert target
    return target[0] + path_from(folder, given[target.end() :])


def _like(pattern: str, advice: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(advice)
        return value

    return AfterValidator(check)


_NAME_ADVICE = "use up to 63 lower-case letters, digits and hyphens, with no hyphen at either end"
_Name = Annotated[str, _like(_SUBDOMAIN, _NAME_ADVICE)]
_NameOrEmpty = Annotated[str, _like(f"({_SUBDOMAIN})?", _NAME_ADVICE)]
Image = Annotated[
    str,
    _like(r"[a-zA-Z0-9][\w.:/-]*(@sha256:[0-9a-f]{64})?(?<!:)", "write REGISTRY/REPOSITORY:TAG"),
]


class Toleration(Group):
    """Lets pods run on nodes with a taint. As text: KEY[=VALUE][:EFFECT]."""

    key: Annotated[str, _like(_KEY, "write KEY[=VALUE][:EFFECT]")]
    value: Annotated[str, _like(f"({_VALUE})?", "a taint cannot have that value")] | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        taint, _, effect = given.partition(":")
        key, equals, value = taint.partition("=")
        return {"key": key, "value": value if equals else None, "effect": effect or None}

    def __str__(self) -> str:
        value = "" if self.value is None else f"={self.value}"
        return self.key + value + (f":{self.effect}" if self.effect else "")


class Volume(Group):
    """Mounted in every pod. As text: [secret:|config-map:]NAME:/PATH[:ro]."""

    kind: Literal["claim", "secret", "config-map"] = "claim"
    name: _Name
    path: str
    read_only: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        found = re.fullmatch(r"(?:(claim|secret|config-map):)?([^:]+):(/[^:]*)(:ro)?", given)
        if not found:
            raise ValueError("write CLAIM:/PATH, with :ro after it for a read-only one")
        kind, name, path, read_only = found.groups()
        return {"kind": kind or "claim", "name": name, "path": path, "read_only": bool(read_only)}

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}:{self.path}" + ":ro" * self.read_only

    @field_validator("path")
    @classmethod
    def _is_free(cls, path: str) -> str:
        place = PurePosixPath(path)
        taken = any(PurePosixPath(own).is_relative_to(place) for own in (SCRATCH, SECRET_MOUNT))
        taken |= place.is_relative_to(SCRATCH)
        if not place.is_absolute() or ".." in place.parts or taken:
            raise ValueError(f"give an absolute path other than {SCRATCH} and {SECRET_MOUNT}")
        return str(place)


class Kubernetes(Group):
    image: Image | None = None
    """The image for pods without GPUs. `t2tflow image` builds it."""
    image_gpu: Image | None = None
    """The image for pods with GPUs."""
    namespace: Annotated[str, _like(_LABEL, _NAME_ADVICE)] = "t2tflow"
    """The namespace of the jobs."""
    name: Annotated[
        str, _like(r"[a-z]([-a-z0-9]{0,22}[a-z0-9])?", "use a letter, then up to 23 of a-z, 0-9, -")
    ] = "t2t"
    """The start of each job's name. The stage and a hash of output_dir follow it."""
    kube_context: str | None = None
    """The kubeconfig's context. By default the current one, or a pod's own account."""
    pull_secret: _NameOrEmpty = "gcp-registry-credentials"
    """The secret for pulling the image. Empty for none. The default is for Google Cloud only."""
    gcp_secret: _NameOrEmpty = "gcp-credentials"
    """The secret with the key.json for gs:// addresses. Empty for Workload Identity."""
    service_account: _Name | None = None
    """The pods' service account. By default the namespace's own."""
    run_as_user: int = Field(default=1000, ge=1, lt=2**31)
    """The pods' user id. On a shared volume, make it the owner of the directories."""
    grpc_port: int = Field(default=2222, ge=1024, lt=2**16)
    """The port on which replicas reach each other."""
    cpu: float | None = Field(default=None, ge=0.001, le=4096)
    """The cores to request for each pod."""
    memory: (
        Annotated[str, _like(r"\d+(\.\d+)?[MGT]i?", "write a size such as 8Gi or 512Mi")] | None
    ) = None
    """The memory to request for each pod, such as 8Gi. It is the pod's limit too."""
    node_selector: Pairs | None = None
    """Labels that a pod's node must have, each as NAME=VALUE."""
    toleration: Annotated[list[Toleration], OneOrMore] | None = None
    """Taints that pods tolerate, each as KEY[=VALUE][:EFFECT]."""
    label: Pairs | None = None
    """Labels for all that a job consists of, each as NAME=VALUE."""
    env: Pairs | None = None
    """Variables for the pods, each as NAME=VALUE. Secrets belong in env_secret."""
    env_secret: Annotated[list[_Name], OneOrMore] | None = None
    """Secrets whose entries become the pods' variables."""
    volume: Annotated[list[Volume], OneOrMore] | None = None
    """Volumes to mount, each as CLAIM:/PATH[:ro], secret:NAME:/PATH or config-map:NAME:/PATH."""
    pod_template: Annotated[list[str], OneOrMore, HoldsPath(_anchor_template)] | None = None
    """YAML to merge into all pods, as FILE, or into those of a role or stage, as ROLE=FILE."""
    queue: Annotated[str, _like(rf"(?=.{{1,63}}$){_SUBDOMAIN}", _NAME_ADVICE)] | None = None
    """The Kueue LocalQueue in which jobs wait for their turn."""

    def _gcp_secret_for(self, *places: object) -> str:
        """A secret that is missing stops a pod, so the default one is mounted only for GCS."""
        is_named = self.gcp_secret != Kubernetes.model_fields["gcp_secret"].default
        return self.gcp_secret if is_named or "gs://" in str((places, self.env)) else ""

    def _pull_secret_for(self, image: str | None, *places: object) -> str:
        is_named = self.pull_secret != Kubernetes.model_fields["pull_secret"].default
        on_google = _GOOGLE_REGISTRY.match(image or "") or "gs://" in str(places)
        return self.pull_secret if is_named or on_google else ""

    @field_validator("pod_template")
    @classmethod
    def _name_pods(cls, templates: list[str] | None) -> list[str] | None:
        for given in templates or ():
            split_template(given)
        return templates

    @field_validator("node_selector", "label")
    @classmethod
    def _are_labels(cls, labels: dict[str, str] | None) -> dict[str, str] | None:
        for key, value in (labels or {}).items():
            if not re.fullmatch(f"{_KEY}=({_VALUE})?", f"{key}={value}", re.ASCII):
                raise ValueError(f"{key}={value} is no label: use letters, digits, - _ and .")
            if key.startswith(("t2tflow/", "training.kubeflow.org/")):
                raise ValueError(f"{key} is set by t2tflow or the operator")
        return labels

    @field_validator("env")
    @classmethod
    def _are_plain_variables(cls, variables: dict[str, str] | None) -> dict[str, str] | None:
        for name, value in (variables or {}).items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in OWN_VARIABLES:
                raise ValueError(f"{name} cannot be set")
            if looks_secret(name, value):
                raise ValueError(
                    f"{name} looks like a secret, and would be stored in manifests and in "
                    "Prefect. Put it in a Kubernetes secret, and give --env-secret"
                )
        return variables

    @field_validator("volume")
    @classmethod
    def _are_apart(cls, volumes: list[Volume] | None) -> list[Volume] | None:
        if len({volume.path for volume in volumes or ()}) < len(volumes or ()):
            raise ValueError("two volumes have the same path")
        return volumes
