"""The pod of one replica.

How much of its node's disk a pod will fill with what it fetches and writes.
"""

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
    NO_PROXY,
    PORT_NAME,
    ROLE_LABEL,
    PodRequest,
    build_id,
)
from t2tflow._backends.kubernetes.pod_template import PodTemplate, merged
from t2tflow._config import requests
from t2tflow._config.job import POD_IP_VARIABLE, Job
from t2tflow._config.params.kubernetes import SCRATCH, TICKET_VARIABLE
from t2tflow._config.pods import Manifest, PodBase, literal
from t2tflow._config.pretrained import ENCODER_FILES, STORED_WEIGHTS
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._storage import BucketPath, Location, name_under
from t2tflow._storage.listing import expand
from t2tflow.params import Params

GRACE_SECONDS = 120
# By default a pod waits five minutes for a node that has stopped answering.
_NODE_TOLERATIONS = [
    {
        "key": f"node.kubernetes.io/{trouble}",
        "operator": "Exists",
        "effect": "NoExecute",
        "tolerationSeconds": 60,
    }
    for trouble in ("not-ready", "unreachable")
]


@dataclass(frozen=True)
class Pod:
    params: Params
    request: PodRequest
    gpus: int
    disk_gib: int
    ticket: str

    def manifest(
        self, labels: dict[str, str], variables: dict[str, str], templates: Sequence[PodTemplate]
    ) -> Manifest:
        metadata = {"labels": labels | {ROLE_LABEL: self.request.role}, "annotations": NO_PROXY}
        pod: Manifest = {"metadata": metadata, "spec": self._spec(variables)}
        for template in templates:
            if template.target in self._targets:
                pod = merged(pod, template.content)
        container = pod["spec"]["containers"][0]
        request = self.request.model_copy(update={"cores": _cores(container)})
        container["args"] = [build_id(), literal(request.model_dump_json(exclude_none=True))]
        return pod

    @property
    def _targets(self) -> set[str | None]:
        """The one pod of any other stage is a master only in the operator's eyes."""
        stage = self.request.stage
        return {
            None,
            stage,
            self.request.role if stage == "train" else None,
            "gpu" * bool(self.gpus),
        }

    @property
    def _image(self) -> str | None:
        return self.params.image_gpu if self.gpus else self.params.image

    def _spec(self, variables: dict[str, str]) -> Manifest:
        params, request = self.params, self.request.model_dump_json()
        base = PodBase(params, params._gcp_secret_for(request))
        pull_secret = params._pull_secret_for(self._image, request)
        optional = {
            "imagePullSecrets": pull_secret and [{"name": pull_secret}],
            "serviceAccountName": params.service_account,
            "nodeSelector": params.node_selector,
        }
        return {
            **base.spec(self._container(base, variables)),
            "automountServiceAccountToken": False,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "tolerations": merged(_NODE_TOLERATIONS, base.tolerations(), "tolerations"),
            **_given(optional),
        }

    def _container(self, base: PodBase, variables: dict[str, str]) -> Manifest:
        params = self.params
        requests = {
            "cpu": params.cpu and f"{params.cpu:.3f}",
            "memory": params.memory,
            "ephemeral-storage": f"{self.disk_gib}Gi",
        }
        limits = {"memory": params.memory, "nvidia.com/gpu": self.gpus}
        container = {
            "name": CONTAINER,
            "image": self._image,
            "command": ["python", "-P", "-m", "t2tflow._pod"],
            # The operator takes each replica's port from the one of this name.
            "ports": [{"name": PORT_NAME, "containerPort": params.grpc_port}],
            "resources": _given({"requests": _given(requests), "limits": _given(limits)}),
            "workingDir": SCRATCH,
            **base.container(variables | _given({TICKET_VARIABLE: self.ticket})),
        }
        pod_ip = {"name": POD_IP_VARIABLE, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
        container["env"] = [*container["env"], pod_ip]
        return _given(container)


def _cores(container: Manifest) -> float | None:
    """For TensorFlow's threads. The API server refuses what is no number."""
    resources = container["resources"]
    quantity = (resources.get("limits", {}) | resources.get("requests", {})).get("cpu", "")
    with suppress(ValueError):
        return float(re.sub("m$", "e-3", str(quantity)))
    return None


def _given(fields: Manifest) -> Manifest:
    return {name: value for name, value in fields.items() if value}


# For logs, events, and what cannot be known.
_SPARE_GIB, _MARGIN = 1, 1.2
# Shards are written twice, to be shuffled, and the files may be compressed.
_SHARDS_PER_INPUT = 5
# A leader has one that is uploading, one that waits, and the one that it writes.
_CHECKPOINTS = {"train": 3, "score": 1, "evaluate": 1, "export": 3}
# A float, and Adam's two moments.
_BYTES_PER_WEIGHT, _SUBWORDS = 12, 2**15


def disk_gib(job: Job, directory: RunDir) -> dict[str, int]:
    """For each role. What lies on a volume is used where it is."""
    checkpoint, needs = functools.cache(lambda: _checkpoint_bytes(directory)), {}
    for replica in job.replicas:
        if replica.index == 0:
            request = replica.request
            copies = _CHECKPOINTS.get(request.action, 0)
            if isinstance(request, requests.Average):
                copies = len(request.checkpoints) + 1
            elif isinstance(request, requests.Train) and replica is not job.replicas[0]:
                copies = 0
            size = _fetched_bytes(request) + (
                copies and copies * max(checkpoint(), _grown(request))
            )
            needs[str(replica.role)] = _SPARE_GIB + round(_MARGIN * size / 2**30)
    return needs


def _grown(request: requests.Request) -> int:
    """A pretrained encoder's weights, with Adam's moments. No hparam tells their size."""
    if isinstance(request, requests.Train) and request.recipe.own_data:
        return 3 * _bytes_in(request.shards / STORED_WEIGHTS)
    return 0


def _fetched_bytes(request: requests.Request) -> int:
    match request:
        case requests.ModelRequest():
            return _bytes_in(request.shards, request.files)
        case requests.Verify() | requests.ScoreExport():
            return _bytes_in(request.export_dir)
        case requests.Generate(recipe=recipe):
            own = recipe.own_data
            places = [p for group in own.places().values() for p in group] if own else []
            inputs = [found for place in places for found in expand(place)] or [recipe.tmp_dir]
            made = (1 + _SHARDS_PER_INPUT) * sum(map(_bytes_in, inputs))
            made += 2 * _bytes_in(request.encoder, ENCODER_FILES) if request.encoder else 0
            return made + _bytes_in(recipe.data_dir, request.entries)
    return 0


def _bytes_in(place: Location, patterns: Sequence[str] = ("*",)) -> int:
    if not isinstance(place, BucketPath):
        return 0
    if blob := place.blob():
        return blob.size
    return sum(
        blob.size
        for blob in place.blobs_under()
        if (entry := str(name_under(blob.path, place)).partition("/")[0])
        if any(fnmatch.fnmatchcase(entry, pattern) for pattern in patterns)
    )


def _checkpoint_bytes(directory: RunDir) -> int:
    if not isinstance(directory.path, BucketPath):
        return 0
    if latest := directory.latest_checkpoint():
        return sum(map(_bytes_in, latest.files()))
    settings = directory.read(Settings)
    return _BYTES_PER_WEIGHT * estimated_weights(settings.config.hparams if settings else {})


def estimated_weights(hparams: Mapping[str, JsonValue]) -> int:
    """Before there is a checkpoint: those of a Transformer of this shape that shares none."""

    def number(name: str) -> int:
        return math.ceil(value) if isinstance(value := hparams.get(name), int | float) else 0

    width, inner = number("hidden_size"), number("filter_size")
    depth = max(number(f"num_{part}_layers") for part in ("hidden", "encoder", "decoder"))
    return 3 * _SUBWORDS * width + depth * (12 * width**2 + 4 * width * inner)
