"""The values of `--backend`. A new back end needs a `Backend` in `_backends/` and an entry here."""

from typing import TYPE_CHECKING, Literal, NamedTuple


class BackendEntry(NamedTuple):
    """What is known about a back end without importing it."""

    path: str
    """The back end's class as MODULE:CLASS. It is imported only when it is used."""
    runs_on: str
    """Where the back end runs jobs, in words for the help text."""
    needs_image: bool = False
    """Whether the back end needs a container image."""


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
