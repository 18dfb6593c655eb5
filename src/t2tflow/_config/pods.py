"""The parts of a pod manifest that jobs, the model server and the Prefect worker share."""

from dataclasses import dataclass
from typing import Any

from t2tflow._config.params.kubernetes import SCRATCH, SECRET_MOUNT, KubernetesParams, Volume

Manifest = dict[str, Any]

# Maps each kind of volume to its key in a pod spec, and to the key there that holds its name.
_VOLUME_SOURCES = {
    "claim": ("persistentVolumeClaim", "claimName"),
    "secret": ("secret", "secretName"),
    "config-map": ("configMap", "name"),
}


def escape_variables(text: str) -> str:
    """Escape `text` so that Kubernetes does not expand `$(NAME)` in it as a variable."""
    return text.replace("$", "$$")


@dataclass(frozen=True)
class PodBase:
    """Builds the volumes, environment and security settings of a pod from the parameters."""

    params: KubernetesParams
    gcp_secret: str | None
    writes: bool = True
    """Whether the pod may write to its volumes."""

    def volumes(self) -> dict[str, Volume]:
        """Return the user's volumes and the one for GCP credentials, by their names in the pod."""
        volumes = {f"volume-{n}": volume for n, volume in enumerate(self.params.volume or ())}
        if self.gcp_secret:
            volumes["gcp-credentials"] = Volume.model_construct(
                kind="secret", name=self.gcp_secret, path=SECRET_MOUNT, read_only=True
            )
        return volumes

    def tolerations(self) -> list[Manifest]:
        """Return the entries of the pod spec's `tolerations`."""
        return [
            {"operator": "Exists" if toleration.value is None else "Equal"}
            | toleration.model_dump(exclude_none=True)
            for toleration in self.params.toleration or ()
        ]

    def spec(self, container: Manifest) -> Manifest:
        """Return the spec of a pod that runs `container` as a non-root user."""
        volumes: list[Manifest] = [{"name": "scratch", "emptyDir": {}}]
        for name, volume in self.volumes().items():
            source_key, name_key = _VOLUME_SOURCES[volume.kind]
            source: Manifest = {name_key: volume.name}
            if volume.kind == "claim" and (volume.read_only or not self.writes):
                # Otherwise fsGroup would change the files, even under a read-only mount.
                source["readOnly"] = True
            volumes.append({"name": name, source_key: source})

        user = self.params.run_as_user
        # A new volume belongs to root, so a pod that writes has it assigned to its own group.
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
        """Return a container's environment, volume mounts and security context.

        The user's --env overrides `variables`.
        """
        defaults = {"HOME": SCRATCH, "TMPDIR": SCRATCH, "T2TFLOW_CACHE": f"{SCRATCH}/cache"}
        if self.gcp_secret:
            defaults["GOOGLE_APPLICATION_CREDENTIALS"] = f"{SECRET_MOUNT}/key.json"
        variables = defaults | variables | (self.params.env or {})
        return {
            "env": [
                {"name": name, "value": escape_variables(text)} for name, text in variables.items()
            ],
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
