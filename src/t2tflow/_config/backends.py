"""What `--backend` can be. A new one is a `Backend` in `_backends/`, and a line here."""

from typing import TYPE_CHECKING, Literal, NamedTuple


class BackendEntry(NamedTuple):
    path: str
    """Its class, which is imported only when it is used."""
    place: str
    needs_image: bool = False


_KUBERNETES = "t2tflow._backends.kubernetes.backend:KubernetesBackend"
BACKENDS = {
    "local": BackendEntry("t2tflow._backends.local.backend:LocalBackend", "this machine"),
    "tfjob": BackendEntry(_KUBERNETES, "Kubeflow", needs_image=True),
    "job": BackendEntry(_KUBERNETES, "any Kubernetes cluster", needs_image=True),
}

if TYPE_CHECKING:
    BackendName = str
else:
    BackendName = Literal[tuple(BACKENDS)]
