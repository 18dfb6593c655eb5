"""The pod of one replica."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from t2tflow._backends.kubernetes.labels import CONTAINER, NO_PROXY, PORT_NAME, ROLE_LABEL
from t2tflow._backends.kubernetes.pod_request import PodRequest, build_id
from t2tflow._backends.kubernetes.pod_template import PodTemplate, merged
from t2tflow._params.kubernetes import SCRATCH, TICKET_VARIABLE
from t2tflow._params.pod_base import Manifest, PodBase, literal
from t2tflow._spec.environment import POD_IP_VARIABLE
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
