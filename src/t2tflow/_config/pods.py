"""What the pods of jobs, of the server and of the worker have in common."""

from dataclasses import dataclass
from typing import Any

from t2tflow._config.params.kubernetes import SCRATCH, SECRET_MOUNT, Kubernetes, Volume

Manifest = dict[str, Any]

_SOURCES = {
    "claim": ("persistentVolumeClaim", "claimName"),
    "secret": ("secret", "secretName"),
    "config-map": ("configMap", "name"),
}


def literal(text: str) -> str:
    """Kubernetes would otherwise put variables' values in the place of `$(NAME)`."""
    return text.replace("$", "$$")


@dataclass(frozen=True)
class PodBase:
    params: Kubernetes
    gcp_secret: str | None
    writes: bool = True
    """Whether it may write to its volumes."""

    def volumes(self) -> dict[str, Volume]:
        volumes = {f"volume-{n}": volume for n, volume in enumerate(self.params.volume or ())}
        if self.gcp_secret:
            volumes["gcp-credentials"] = Volume.model_construct(
                kind="secret", name=self.gcp_secret, path=SECRET_MOUNT, read_only=True
            )
        return volumes

    def tolerations(self) -> list[Manifest]:
        return [
            {"operator": "Exists" if toleration.value is None else "Equal"}
            | toleration.model_dump(exclude_none=True)
            for toleration in self.params.toleration or ()
        ]

    def spec(self, container: Manifest) -> Manifest:
        volumes: list[Manifest] = [{"name": "scratch", "emptyDir": {}}]
        for name, volume in self.volumes().items():
            source, key = _SOURCES[volume.kind]
            # Otherwise fsGroup would change the files, even under a read-only mount.
            is_locked = volume.kind == "claim" and (volume.read_only or not self.writes)
            locked = {"readOnly": True} if is_locked else {}
            volumes.append({"name": name, source: {key: volume.name, **locked}})
        user = self.params.run_as_user
        # A new volume belongs to root.
        group = {"fsGroup": user, "fsGroupChangePolicy": "OnRootMismatch"} if self.writes else {}
        return {
            "containers": [container],
            "volumes": volumes,
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": user,
                "runAsGroup": user,
                **group,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            # A service named prefect-server would set PREFECT_SERVER_PORT, among others.
            "enableServiceLinks": False,
        }

    def container(self, variables: dict[str, str]) -> Manifest:
        """`--env` overrules the variables."""
        own = {"HOME": SCRATCH, "TMPDIR": SCRATCH, "T2TFLOW_CACHE": f"{SCRATCH}/cache"}
        if self.gcp_secret:
            own["GOOGLE_APPLICATION_CREDENTIALS"] = f"{SECRET_MOUNT}/key.json"
        variables = own | variables | (self.params.env or {})
        return {
            "env": [{"name": name, "value": literal(text)} for name, text in variables.items()],
            "envFrom": [{"secretRef": {"name": name}} for name in self.params.env_secret or ()],
            "volumeMounts": [{"name": "scratch", "mountPath": SCRATCH}]
            + [
                {"name": name, "mountPath": v.path, "readOnly": v.read_only or not self.writes}
                for name, v in self.volumes().items()
            ],
            "securityContext": {
                "allowPrivilegeEscalation": False,
                "readOnlyRootFilesystem": True,
                "capabilities": {"drop": ["ALL"]},
            },
        }
