"""A Deployment and a Service that run the server. Nothing here talks to a cluster."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from t2tflow._config.params.kubernetes import Kubernetes
from t2tflow._config.pods import Manifest, PodBase, literal
from t2tflow._inference.server.settings import TOKEN, Settings
from t2tflow._storage import Location, name_under

TOKEN_SECRET = "t2tflow-token"
# A pod that is told to stop still gets requests until the Service has heard of it.
_DRAIN_SECONDS = 5
_LOAD_SECONDS = 600


@dataclass(frozen=True)
class Deployment:
    model: Location
    settings: Settings
    pod: Kubernetes
    replicas: int
    options: Sequence[str]
    """For `t2tflow serve` in the pod."""

    @property
    def name(self) -> str:
        return re.sub(r"[^a-z0-9]+", "-", f"t2tflow-{self.settings.name.lower()}"[:63]).strip("-")

    @property
    def in_bucket(self) -> bool:
        return "://" in str(self.model)

    def can_see_model(self) -> bool:
        mounts = (Path(volume.path) for volume in self.pod.volume or ())
        return self.in_bucket or any(name_under(self.model, path) is not None for path in mounts)

    def manifests(self) -> list[Manifest]:
        labels = {
            "app.kubernetes.io/name": "t2tflow-serve",
            "app.kubernetes.io/instance": self.name,
        }
        metadata = {"name": self.name, "namespace": self.pod.namespace, "labels": labels}
        deployment = {
            "replicas": self.replicas,
            "selector": {"matchLabels": labels},
            "strategy": {"rollingUpdate": {"maxUnavailable": 0}},
            "template": {"metadata": {"labels": labels}, "spec": self._pod()},
        }
        service = {
            "selector": labels,
            "ports": [{"name": "http", "port": 80, "targetPort": "http"}],
        }
        return [
            {
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": metadata,
                "spec": deployment,
            },
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service},
        ]

    def _pod(self) -> Manifest:
        pod = self.pod
        base = PodBase(pod, pod._gcp_secret_for(self.model), writes=False)
        spec = base.spec(self._container(base)) | {
            "terminationGracePeriodSeconds": _DRAIN_SECONDS + math.ceil(2 * self.settings.timeout),
            "automountServiceAccountToken": False,
        }
        if secret := pod._pull_secret_for(pod.image, self.model):
            spec["imagePullSecrets"] = [{"name": secret}]
        return spec | ({"serviceAccountName": pod.service_account} if pod.service_account else {})

    def _container(self, base: PodBase) -> Manifest:
        pod, shared = self.pod, base.container({})
        words = ["serve", str(self.model), "--host=0.0.0.0", *self.options]
        if not self.settings.allow_unauthenticated:
            secret = {"name": TOKEN_SECRET, "key": "token"}
            shared["env"].append({"name": TOKEN, "valueFrom": {"secretKeyRef": secret}})
        memory = {"memory": pod.memory} if pod.memory else {}
        return {
            "name": "server",
            "image": pod.image,
            "command": ["t2tflow"],
            "args": list(map(literal, words)),
            "ports": [{"name": "http", "containerPort": self.settings.port}],
            "resources": {"requests": {"cpu": f"{pod.cpu:.3f}", **memory}, "limits": memory},
            "startupProbe": _probe("/healthz", 2, failureThreshold=_LOAD_SECONDS // 2),
            "livenessProbe": _probe("/healthz", 10),
            "readinessProbe": _probe("/readyz", 5),
            "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(_DRAIN_SECONDS)]}}},
            **shared,
        }


def _probe(path: str, period: int, **more: int) -> Manifest:
    request = {"path": path, "port": "http"}
    return {"httpGet": request, "periodSeconds": period, "timeoutSeconds": 5, **more}
