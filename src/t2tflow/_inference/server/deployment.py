"""Builds the Kubernetes manifests that run the server. Nothing here talks to a cluster."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from t2tflow._config.params.kubernetes import KubernetesParams
from t2tflow._config.pods import Manifest, PodBase, escape_variables
from t2tflow._inference.server.settings import TOKEN_VARIABLE, ServerSettings
from t2tflow._storage import Location, relative_name

TOKEN_SECRET = "t2tflow-token"
# A pod that is told to stop still gets requests until the Service has heard of it.
_DRAIN_SECONDS = 5
# How long the startup probe lets the model load.
_LOAD_SECONDS = 600


@dataclass(frozen=True)
class Deployment:
    """A Kubernetes Deployment and Service that serve the model at `model`."""

    model: Location
    settings: ServerSettings
    pod: KubernetesParams
    replicas: int
    options: Sequence[str]
    """Further command-line options for `t2tflow serve` in the pod."""

    @property
    def name(self) -> str:
        """The name of both Kubernetes objects: `t2tflow-` and the model's name, as a DNS label."""
        return re.sub(r"[^a-z0-9]+", "-", f"t2tflow-{self.settings.name.lower()}"[:63]).strip("-")

    def pods_can_read(self, location: Location) -> bool:
        """Return True if `location` is in a bucket, or on a volume that the pods mount."""
        mounts = (Path(volume.path) for volume in self.pod.volume or ())
        is_mounted = any(relative_name(location, path) is not None for path in mounts)
        return is_mounted or not isinstance(location, Path)

    def manifests(self) -> list[Manifest]:
        """Return the manifests of the Deployment and of the Service."""
        labels = {
            "app.kubernetes.io/name": "t2tflow-serve",
            "app.kubernetes.io/instance": self.name,
        }
        metadata = {"name": self.name, "namespace": self.pod.namespace, "labels": labels}
        deployment = {
            "replicas": self.replicas,
            "selector": {"matchLabels": labels},
            "strategy": {"rollingUpdate": {"maxUnavailable": 0}},
            "template": {"metadata": {"labels": labels}, "spec": self._pod_spec()},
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

    def _pod_spec(self) -> Manifest:
        """Return the spec of the server's pods."""
        pod = self.pod
        base = PodBase(pod, pod._gcp_secret_for(self.model), writes=False)
        spec = base.spec(self._container_spec(base)) | {
            "terminationGracePeriodSeconds": _DRAIN_SECONDS + math.ceil(2 * self.settings.timeout),
            "automountServiceAccountToken": False,
        }
        if secret := pod._pull_secret_for(pod.image, self.model):
            spec["imagePullSecrets"] = [{"name": secret}]
        if pod.service_account:
            spec["serviceAccountName"] = pod.service_account
        return spec

    def _container_spec(self, base: PodBase) -> Manifest:
        """Return the spec of the container that runs `t2tflow serve`, with its probes."""
        pod = self.pod
        shared = base.container({})
        arguments = ["serve", str(self.model), "--host=0.0.0.0", *self.options]
        if not self.settings.allow_unauthenticated:
            secret = {"name": TOKEN_SECRET, "key": "token"}
            shared["env"].append({"name": TOKEN_VARIABLE, "valueFrom": {"secretKeyRef": secret}})
        memory = {"memory": pod.memory} if pod.memory else {}
        return {
            "name": "server",
            "image": pod.image,
            "command": ["t2tflow"],
            "args": list(map(escape_variables, arguments)),
            "ports": [{"name": "http", "containerPort": self.settings.port}],
            "resources": {"requests": {"cpu": f"{pod.cpu:.3f}", **memory}, "limits": memory},
            "startupProbe": _http_probe("/healthz", 2, failureThreshold=_LOAD_SECONDS // 2),
            "livenessProbe": _http_probe("/healthz", 10),
            "readinessProbe": _http_probe("/readyz", 5),
            "lifecycle": {"preStop": {"exec": {"command": ["sleep", str(_DRAIN_SECONDS)]}}},
            **shared,
        }


def _http_probe(path: str, period_seconds: int, **extra_fields: int) -> Manifest:
    """Return a Kubernetes probe that sends a GET request for `path` every `period_seconds`."""
    request = {"path": path, "port": "http"}
    return {
        "httpGet": request,
        "periodSeconds": period_seconds,
        "timeoutSeconds": 5,
        **extra_fields,
    }
