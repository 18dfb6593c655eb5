"""Builds the pod template of one replica, and estimates the disk space that the pod needs."""

import fnmatch
import functools
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from pydantic import JsonValue

from t2tflow._backends.kubernetes.pod_protocol import (
    CONTAINER,
    DISK_RESOURCE,
    GPU_RESOURCE,
    NO_SIDECAR_ANNOTATIONS,
    PORT_NAME,
    ROLE_LABEL,
    PodRequest,
    build_id,
)
from t2tflow._backends.kubernetes.pod_template import PodTemplate, merge_manifests
from t2tflow._config import requests
from t2tflow._config.job import POD_IP_VARIABLE, Job
from t2tflow._config.params.kubernetes import FENCING_TOKEN_VARIABLE, SCRATCH
from t2tflow._config.pods import Manifest, PodBase, escape_variables
from t2tflow._config.pretrained import ENCODER_FILES, STORED_WEIGHTS
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._storage import BucketPath, Location, relative_name
from t2tflow._storage.listing import expand_glob
from t2tflow.params import Params

# The termination grace period, in which the leader saves its last checkpoint.
GRACE_SECONDS = 120
# By default a pod waits five minutes for a node that has stopped answering.
_NODE_TOLERATIONS = [
    {
        "key": f"node.kubernetes.io/{taint}",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 60,
    }
    for taint in ("not-ready", "unreachable")
]

_SHARED_MEMORY_PATH = "/dev/shm"
# NCCL maps files there, for which a container's own 64 MiB are too little.
_SHARED_MEMORY = {
    "volumes": [{"name": "shared-memory", "emptyDir": {"medium": "Memory"}}],
    "containers": [
        {
            "name": CONTAINER,
            "volumeMounts": [{"name": "shared-memory", "mountPath": _SHARED_MEMORY_PATH}],
        }
    ],
}

# Disk space for logs, events and whatever cannot be estimated.
_SPARE_GIB = 1
_DISK_MARGIN = 1.2
# Bytes of shards per byte of input. Shards are written twice, to be shuffled, and the input files
# may be compressed.
_SHARDS_PER_INPUT = 5
# The leader of a predict job writes the inputs again, and predictions that may be longer.
_OUTPUT_PER_PREDICTED_INPUT = 3
# The checkpoints on disk at once, by action. A training leader has one that is uploading, one that
# waits, and the one that it is writing.
_CHECKPOINT_COPIES = {"train": 3, "score": 1, "evaluate": 1, "export": 3}
# A float32, and Adam's two moments.
_BYTES_PER_WEIGHT = 12
_ASSUMED_VOCABULARY_SIZE = 2**15


@dataclass(frozen=True)
class Pod:
    """The inputs from which one replica's pod template is built."""

    params: Params
    request: PodRequest
    gpus: int
    disk_gib: int | None
    """The ephemeral storage to request in GiB, or None to request none."""
    fencing_token: str

    def manifest(
        self, labels: dict[str, str], variables: dict[str, str], templates: Sequence[PodTemplate]
    ) -> Manifest:
        """Return the pod's metadata and spec, with the user's matching templates merged in."""
        metadata = {
            "labels": labels | {ROLE_LABEL: self.request.role},
            "annotations": NO_SIDECAR_ANNOTATIONS,
        }
        patches = [item.content for item in templates if item.target in self._template_targets]
        disk_gib = self.disk_gib
        if disk_gib and _has_scratch_volume(patches):
            # The shards and checkpoints are then not on the node's disk.
            disk_gib = _SPARE_GIB
        pod: Manifest = {"metadata": metadata, "spec": self._spec(variables, disk_gib)}
        for patch in patches:
            pod = merge_manifests(pod, patch)
        container = pod["spec"]["containers"][0]
        request = self.request.model_copy(update={"cores": _cpu_cores(container)})
        container["args"] = [
            build_id(),
            escape_variables(request.model_dump_json(exclude_none=True)),
        ]
        return pod

    @property
    def _template_targets(self) -> set[str | None]:
        """The `--pod-template` targets that apply to this pod. None stands for every pod."""
        targets: set[str | None] = {None, self.request.stage}
        # The single pod of any other stage is called a master only for the operator's sake.
        if self.request.stage == "train":
            targets.add(self.request.role)
        if self.gpus:
            targets.add("gpu")
        return targets

    @property
    def _image(self) -> str | None:
        """The GPU image if the pod has GPUs, and otherwise the CPU image."""
        return self.params.image_gpu if self.gpus else self.params.image

    def _spec(self, variables: dict[str, str], disk_gib: int | None) -> Manifest:
        """Return the pod's spec before any template is applied."""
        params = self.params
        request = self.request.model_dump_json()
        base = PodBase(params, params._gcp_secret_for(request))
        pull_secret = params._pull_secret_for(self._image, request)
        optional = {
            "imagePullSecrets": [{"name": pull_secret}] if pull_secret else None,
            "serviceAccountName": params.service_account,
            "nodeSelector": params.node_selector,
        }
        if not self.gpus:
            # An image that is based on NVIDIA's would otherwise see all GPUs of its node.
            variables = variables | {"CUDA_VISIBLE_DEVICES": ""}
        spec = base.spec(self._container(base, variables, disk_gib))
        if self.gpus and all(item.path != _SHARED_MEMORY_PATH for item in params.volume or ()):
            spec = merge_manifests(spec, _SHARED_MEMORY)
        return {
            **spec,
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "tolerations": merge_manifests(_NODE_TOLERATIONS, base.tolerations(), "tolerations"),
            **_drop_empty(optional),
        }

    def _container(
        self, base: PodBase, variables: dict[str, str], disk_gib: int | None
    ) -> Manifest:
        """Return the main container, which runs `t2tflow._pod`, without its arguments."""
        params = self.params
        requests = {
            "cpu": f"{params.cpu:.3f}" if params.cpu else None,
            "memory": params.memory,
            DISK_RESOURCE: f"{disk_gib}Gi" if disk_gib else None,
        }
        limits = {"memory": params.memory, GPU_RESOURCE: self.gpus}
        container = {
            "name": CONTAINER,
            "image": self._image,
            "command": ["python", "-P", "-m", "t2tflow._pod"],
            # The operator takes each replica's port from the one of this name.
            "ports": [{"name": PORT_NAME, "containerPort": params.grpc_port}],
            "resources": _drop_empty(
                {"requests": _drop_empty(requests), "limits": _drop_empty(limits)}
            ),
            "workingDir": SCRATCH,
            **base.container(variables | _drop_empty({FENCING_TOKEN_VARIABLE: self.fencing_token})),
        }
        pod_ip = {"name": POD_IP_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
        container["env"] = [*container["env"], pod_ip]
        return _drop_empty(container)


def _has_scratch_volume(patches: Sequence[Manifest]) -> bool:
    """Return True if the templates make `scratch` an ephemeral volume, which has its own disk."""
    volumes = {
        volume["name"]: volume
        for patch in patches
        for volume in patch.get("spec", {}).get("volumes", ())
    }
    return "ephemeral" in volumes.get("scratch", ())


def _cpu_cores(container: Manifest) -> float | None:
    """Return the container's CPU request, or else its limit, in cores for TensorFlow's threads.

    Returns None if neither is a number. The API server reports an invalid quantity.
    """
    resources = container.get("resources", {})
    quantity = (resources.get("limits", {}) | resources.get("requests", {})).get("cpu", "")
    with suppress(ValueError):
        return float(re.sub("m$", "e-3", str(quantity)))
    return None


def _drop_empty(fields: Manifest) -> Manifest:
    """Return `fields` without the entries whose values are None, zero or empty."""
    return {name: value for name, value in fields.items() if value}


def estimate_disk_gib(job: Job, directory: RunDir) -> dict[str, int]:
    """Return the ephemeral storage that a pod of each role needs, in GiB.

    Only files in buckets count, since files on a volume are used in place.
    """
    checkpoint_bytes = functools.cache(lambda: _checkpoint_bytes(directory))
    gib_by_role = {}
    for replica in job.replicas:
        if replica.index != 0:
            continue
        request = replica.request
        copies = _CHECKPOINT_COPIES.get(request.action, 0)
        if isinstance(request, requests.Average):
            copies = len(request.checkpoints) + 1
        elif isinstance(request, requests.Train) and replica is not job.replicas[0]:
            copies = 0

        size = _data_bytes(request)
        if copies:
            size += copies * max(checkpoint_bytes(), _pretrained_checkpoint_bytes(request))
        gib_by_role[str(replica.role)] = _SPARE_GIB + round(_DISK_MARGIN * size / 2**30)
    return gib_by_role


def _pretrained_checkpoint_bytes(request: requests.Request) -> int:
    """Return the size of a pretrained encoder's weights with Adam's moments, or 0 without one.

    No hparam gives that size, so it is taken from the stored weights.
    """
    if isinstance(request, requests.Train) and request.recipe.own_data:
        return 3 * _bucket_bytes(request.shards / STORED_WEIGHTS)
    return 0


def _data_bytes(request: requests.Request) -> int:
    """Return the bytes that a request downloads or generates on the pod, apart from checkpoints."""
    match request:
        case requests.ModelRequest():
            return _bucket_bytes(request.shards, request.files)
        case requests.Verify() | requests.ScoreExport():
            return _bucket_bytes(request.export_dir)
        case requests.CompareExports():
            return _bucket_bytes(request.export_dir) + _bucket_bytes(request.other_dir)
        case requests.Predict():
            written = _OUTPUT_PER_PREDICTED_INPUT * request.input_bytes if request.directory else 0
            return _bucket_bytes(request.export_dir) + written
        case requests.Generate(recipe=recipe):
            user_data = recipe.own_data
            paths = (
                [path for group in user_data.paths_by_parameter().values() for path in group]
                if user_data
                else []
            )
            inputs = [found for path in paths for found in expand_glob(path)] or [recipe.tmp_dir]
            written = (1 + _SHARDS_PER_INPUT) * sum(map(_bucket_bytes, inputs))
            if request.encoder:
                written += 2 * _bucket_bytes(request.encoder, ENCODER_FILES)
            return written + _bucket_bytes(recipe.data_dir, request.entries)
    return 0


def _bucket_bytes(path: Location, patterns: Sequence[str] = ("*",)) -> int:
    """Return the size of a bucket's object or directory, or 0 for a local path.

    In a directory, only the top-level entries that match one of `patterns` count.
    """
    if not isinstance(path, BucketPath):
        return 0
    if blob := path.blob():
        return blob.size
    return sum(
        blob.size
        for blob in path.blobs_under()
        if (entry := str(relative_name(blob.path, path)).partition("/")[0])
        if any(fnmatch.fnmatchcase(entry, pattern) for pattern in patterns)
    )


def _checkpoint_bytes(directory: RunDir) -> int:
    """Return the size of the run's latest checkpoint, or an estimate if there is none yet.

    Returns 0 unless the run is in a bucket.
    """
    if not isinstance(directory.path, BucketPath):
        return 0
    if latest := directory.latest_checkpoint():
        return sum(map(_bucket_bytes, latest.files()))
    settings = directory.read(Settings)
    return _BYTES_PER_WEIGHT * estimate_weight_count(settings.config.hparams if settings else {})


def estimate_weight_count(hparams: Mapping[str, JsonValue]) -> int:
    """Return about how many weights a Transformer with these hparams has, if it shares none."""

    def number(name: str) -> int:
        """Return the hparam rounded up, or 0 if it is missing or not a number."""
        value = hparams.get(name)
        return math.ceil(value) if isinstance(value, int | float) else 0

    width = number("hidden_size")
    inner = number("filter_size")
    depth = max(number(f"num_{part}_layers") for part in ("hidden", "encoder", "decoder"))
    return 3 * _ASSUMED_VOCABULARY_SIZE * width + depth * (12 * width**2 + 4 * width * inner)
