"""The parameters of the Kubernetes back ends.

They are validated here because the TFJob schema checks none of them.
"""

import re
from pathlib import PurePosixPath
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field, field_validator, model_validator

from t2tflow._config.params.base import (
    HoldsPath,
    OneOrMore,
    Pairs,
    ParamGroup,
    resolve_relative_path,
)
from t2tflow._storage import Location
from t2tflow.results import RoleName

SCRATCH = "/scratch"
SECRET_MOUNT = "/secret/gcp-credentials"
# Kubernetes' syntax for names and labels.
_DNS_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_DNS_SUBDOMAIN = rf"(?=[^/]{{1,253}}(/|$)){_DNS_LABEL}(\.{_DNS_LABEL})*"
_LABEL_VALUE = r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY = rf"({_DNS_SUBDOMAIN}/)?{_LABEL_VALUE}"
_SECRET_NAME = re.compile(r"(?i)(^|_)(token|password|passwd|secret|(api|access|private)_?key)($|_)")
# Holds a pod's fencing token. See `_records/fencing.py`.
FENCING_TOKEN_VARIABLE = "T2TFLOW_TICKET"
# t2tflow or the operator sets these variables, so --env may not.
RESERVED_VARIABLES = ("TF_CONFIG", "CUDA_VISIBLE_DEVICES", "T2TFLOW_CACHE", FENCING_TOKEN_VARIABLE)
TEMPLATE_ROLES: tuple[RoleName, ...] = get_args(RoleName)
_TEMPLATE_TARGETS = (
    *TEMPLATE_ROLES,
    *("datagen", "train", "average", "evaluate", "export", "gate", "predict", "compare"),
    "gpu",
)
_GOOGLE_REGISTRY = re.compile(r"([\w.-]+\.)?(gcr\.io|pkg\.dev)/")


def looks_secret(name: str, value: str) -> bool:
    """Return True if an environment variable seems to hold a secret, and not a path to one."""
    is_path = name.upper().endswith(("_FILE", "_PATH")) and value.startswith("/")
    has_password = re.search(r"://[^/@\s]*:[^/@\s]+@", value)
    return bool(has_password or (_SECRET_NAME.search(name) and not is_path))


def parse_template_option(given: str) -> tuple[str | None, str]:
    """Split a --pod-template value into its target, which is None for all pods, and its file.

    Raises:
        ValueError: If the value is malformed, or the target is no role, stage or "gpu".
    """
    match = re.fullmatch(r"(?:([A-Za-z]+(?:-\d+)?)=)?(.+)", given)
    if not match or match[2].endswith("=") or not given.isprintable():
        raise ValueError("write FILE, or ROLE=FILE")
    target = match[1].lower() if match[1] else None
    if target not in (None, *_TEMPLATE_TARGETS):
        raise ValueError(f"{match[1]} is none of {', '.join(_TEMPLATE_TARGETS)}")
    return target, match[2]


def _resolve_template_path(folder: Location, given: str) -> str:
    """Return a --pod-template value, FILE or ROLE=FILE, with FILE resolved against `folder`."""
    target = re.match(r"([A-Za-z]+(-\d+)?=)?", given)
    assert target
    return target[0] + resolve_relative_path(folder, given[target.end() :])


def _pattern_validator(pattern: str, advice: str) -> AfterValidator:
    """Return a validator that raises ValueError(`advice`) unless a value matches `pattern`."""

    def check(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(advice)
        return value

    return AfterValidator(check)


_NAME_ADVICE = "use up to 63 lower-case letters, digits and hyphens, with no hyphen at either end"
_Name = Annotated[str, _pattern_validator(_DNS_SUBDOMAIN, _NAME_ADVICE)]
_NameOrEmpty = Annotated[str, _pattern_validator(f"({_DNS_SUBDOMAIN})?", _NAME_ADVICE)]
Image = Annotated[
    str,
    _pattern_validator(
        r"[a-zA-Z0-9][\w.:/-]*(@sha256:[0-9a-f]{64})?(?<!:)", "write REGISTRY/REPOSITORY:TAG"
    ),
]


class Toleration(ParamGroup):
    """Allows pods to run on nodes with a taint. As text: KEY[=VALUE][:EFFECT]."""

    key: Annotated[str, _pattern_validator(_LABEL_KEY, "write KEY[=VALUE][:EFFECT]")]
    value: (
        Annotated[str, _pattern_validator(f"({_LABEL_VALUE})?", "a taint cannot have that value")]
        | None
    ) = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: object) -> object:
        """Parse KEY[=VALUE][:EFFECT] into the fields, and leave any other value unchanged."""
        if not isinstance(given, str):
            return given
        taint, _, effect = given.partition(":")
        key, equals, value = taint.partition("=")
        return {"key": key, "value": value if equals else None, "effect": effect or None}

    def __str__(self) -> str:
        value = "" if self.value is None else f"={self.value}"
        return self.key + value + (f":{self.effect}" if self.effect else "")


class Volume(ParamGroup):
    """A volume that is mounted in every pod. As text: [secret:|config-map:]NAME:/PATH[:ro]."""

    kind: Literal["claim", "secret", "config-map"] = "claim"
    name: _Name
    path: str
    read_only: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: object) -> object:
        """Parse [KIND:]NAME:/PATH[:ro] into the fields, and leave any other value unchanged."""
        if not isinstance(given, str):
            return given
        match = re.fullmatch(r"(?:(claim|secret|config-map):)?([^:]+):(/[^:]*)(:ro)?", given)
        if not match:
            raise ValueError("write CLAIM:/PATH, with :ro after it for a read-only one")
        kind, name, path, read_only = match.groups()
        return {"kind": kind or "claim", "name": name, "path": path, "read_only": bool(read_only)}

    def __str__(self) -> str:
        suffix = ":ro" if self.read_only else ""
        return f"{self.kind}:{self.name}:{self.path}{suffix}"

    @field_validator("path")
    @classmethod
    def _validate_mount_path(cls, path: str) -> str:
        """Require an absolute path that does not clash with the mounts that t2tflow adds."""
        mount = PurePosixPath(path)
        hides_ours = any(
            PurePosixPath(own).is_relative_to(mount) for own in (SCRATCH, SECRET_MOUNT)
        )
        is_reserved = hides_ours or mount.is_relative_to(SCRATCH)
        if not mount.is_absolute() or ".." in mount.parts or is_reserved:
            raise ValueError(f"give an absolute path other than {SCRATCH} and {SECRET_MOUNT}")
        return str(mount)


class KubernetesParams(ParamGroup):
    """The images, resources and credentials of the pods that run jobs."""

    image: Image | None = None
    """The image for pods without GPUs. `t2tflow image` builds it."""
    image_gpu: Image | None = None
    """The image for pods with GPUs."""
    namespace: Annotated[str, _pattern_validator(_DNS_LABEL, _NAME_ADVICE)] = "t2tflow"
    """The namespace of the jobs."""
    name: Annotated[
        str,
        _pattern_validator(
            r"[a-z]([-a-z0-9]{0,22}[a-z0-9])?", "use a letter, then up to 23 of a-z, 0-9, -"
        ),
    ] = "t2t"
    """The prefix of each job's name. The stage and a hash of output_dir follow it."""
    kube_context: str | None = None
    """The kubeconfig context. By default the current one, or in a pod its service account."""
    pull_secret: _NameOrEmpty = "gcp-registry-credentials"
    """The secret for pulling the image, or empty. Only Google Cloud gets the default one."""
    gcp_secret: _NameOrEmpty = "gcp-credentials"
    """The secret with the key.json for gs:// addresses. Empty for Workload Identity."""
    service_account: _Name | None = None
    """The pods' service account. By default the namespace's default account."""
    run_as_user: int = Field(default=1000, ge=1, lt=2**31)
    """The pods' user id. On a shared volume, make it the owner of the directories."""
    grpc_port: int = Field(default=2222, ge=1024, lt=2**16)
    """The port on which replicas reach each other."""
    cpu: float | None = Field(default=None, ge=0.001, le=4096)
    """The number of CPU cores to request for each pod."""
    memory: (
        Annotated[
            str, _pattern_validator(r"\d+(\.\d+)?[MGT]i?", "write a size such as 8Gi or 512Mi")
        ]
        | None
    ) = None
    """The memory to request for each pod, such as 8Gi. It is the pod's limit too."""
    node_selector: Pairs | None = None
    """Labels that a pod's node must have, each as NAME=VALUE."""
    toleration: Annotated[list[Toleration], OneOrMore] | None = None
    """Taints that pods tolerate, each as KEY[=VALUE][:EFFECT]."""
    label: Pairs | None = None
    """Labels for all Kubernetes objects of a job, each as NAME=VALUE."""
    env: Pairs | None = None
    """Environment variables for the pods, each as NAME=VALUE. Secrets belong in env_secret."""
    env_secret: Annotated[list[_Name], OneOrMore] | None = None
    """Kubernetes secrets whose entries become the pods' environment variables."""
    volume: Annotated[list[Volume], OneOrMore] | None = None
    """Volumes to mount, each as CLAIM:/PATH[:ro], secret:NAME:/PATH or config-map:NAME:/PATH."""
    pod_template: Annotated[list[str], OneOrMore, HoldsPath(_resolve_template_path)] | None = None
    """YAML to merge into all pods, as FILE, or into those of a role or stage, as ROLE=FILE."""
    queue: (
        Annotated[str, _pattern_validator(rf"(?=.{{1,63}}$){_DNS_SUBDOMAIN}", _NAME_ADVICE)] | None
    ) = None
    """The Kueue LocalQueue in which jobs wait to be admitted."""

    def _gcp_secret_for(self, *paths: object) -> str:
        """Return the GCP secret to mount in a pod that uses `paths`, or "" for none.

        A missing secret keeps a pod from starting, so the default one is mounted only if GCS is
        used.
        """
        is_custom = self.gcp_secret != KubernetesParams.model_fields["gcp_secret"].default
        return self.gcp_secret if is_custom or "gs://" in str((paths, self.env)) else ""

    def _pull_secret_for(self, image: str | None, *paths: object) -> str:
        """Return the secret for pulling `image`, or "" for none.

        The default secret is used only if the image or one of `paths` is on Google Cloud.
        """
        is_custom = self.pull_secret != KubernetesParams.model_fields["pull_secret"].default
        on_google = _GOOGLE_REGISTRY.match(image or "") or "gs://" in str(paths)
        return self.pull_secret if is_custom or on_google else ""

    @field_validator("pod_template")
    @classmethod
    def _validate_pod_templates(cls, templates: list[str] | None) -> list[str] | None:
        """Check that each pod template is written as FILE or ROLE=FILE."""
        for given in templates or ():
            parse_template_option(given)
        return templates

    @field_validator("node_selector", "label")
    @classmethod
    def _validate_labels(cls, labels: dict[str, str] | None) -> dict[str, str] | None:
        """Reject labels that are invalid in Kubernetes, or that t2tflow or the operator sets."""
        for key, value in (labels or {}).items():
            if not re.fullmatch(f"{_LABEL_KEY}=({_LABEL_VALUE})?", f"{key}={value}", re.ASCII):
                raise ValueError(
                    f"{key}={value} is not a valid label: use letters, digits, - _ and ."
                )
            if key.startswith(("t2tflow/", "training.kubeflow.org/")):
                raise ValueError(f"{key} is set by t2tflow or the operator")
        return labels

    @field_validator("env")
    @classmethod
    def _validate_env(cls, variables: dict[str, str] | None) -> dict[str, str] | None:
        """Reject environment variables that are invalid, are reserved, or look like secrets."""
        for name, value in (variables or {}).items():
            if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in RESERVED_VARIABLES:
                raise ValueError(f"{name} cannot be set")
            if looks_secret(name, value):
                raise ValueError(
                    f"{name} looks like a secret, and would be stored in manifests and in "
                    "Prefect. Put it in a Kubernetes secret, and give --env-secret"
                )
        return variables

    @field_validator("volume")
    @classmethod
    def _validate_volumes(cls, volumes: list[Volume] | None) -> list[Volume] | None:
        """Reject two volumes with the same mount path."""
        if len({volume.path for volume in volumes or ()}) < len(volumes or ()):
            raise ValueError("two volumes have the same path")
        return volumes
