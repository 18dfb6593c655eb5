"""What a pod is told, and how it answers. `t2tflow._pod` is the other side.

The names by which a job's objects are found again.
"""

import functools
from importlib import metadata, resources
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from t2tflow._config.recipe import Speed
from t2tflow._config.requests import Request
from t2tflow._storage import Location
from t2tflow._storage.digests import file_digest, value_digest
from t2tflow.results import RoleName

# A pod has one stream, so events are marked off from the runtime's log. The mark and the form of
# a failure must never change: they are how one version tells another that they differ.
EVENT_MARK = "t2tflow-event "
# A cluster copies its pods' logs elsewhere. So an outcome that may hold the user's examples goes
# to a file beside the run's logs, and the pod's log has only this mark and the file's name.
STORED_EVENT_MARK = "t2tflow-event-in "
# The exit status of a pod that no replacement would improve on.
FINAL_STATUS = 3
_NOT_IN_PODS = ("flows", "tasks", "deployments")


class PodRequest(BaseModel):
    """The same for all pods of one role. Each finds its index in `TF_CONFIG`."""

    stage: str
    role: RoleName
    request: Annotated[Request, Field(discriminator="action")]
    speed: Speed
    cores: float | None = None
    stagger: float = 0
    directory: Location
    """The run's, for its logs, its lease and a request to stop."""
    token: str | None = None
    """That of the job's lease. None for a datagen that has no output directory."""


@functools.cache
def build_id() -> str:
    """The version, and a digest of the code: a checkout changes without a new version."""
    root = Path(str(resources.files("t2tflow")))
    names = (file.relative_to(root) for file in root.rglob("*.py"))
    digests = {str(n): file_digest(root / n) for n in names if n.parts[0] not in _NOT_IN_PODS}
    return f"{metadata.version('t2tflow')}+{value_digest(digests)[:8]}"


CONTAINER, PORT_NAME = "tensorflow", "tfjob-port"
RUN_LABEL, JOB_LABEL, ROLE_LABEL = "t2tflow/run", "t2tflow/job", "t2tflow/role"
TICKET_LABEL = "t2tflow/ticket"
INDEX_LABELS = ("t2tflow/index", "training.kubeflow.org/replica-index")
SPEC_ANNOTATION, STAGE_ANNOTATION = "t2tflow/spec", "t2tflow/stage"
# Kubeflow's namespaces add a proxy to each pod, which would keep it from ending.
NO_PROXY = {"sidecar.istio.io/inject": "false"}
KUEUE = "kueue.x-k8s.io"
QUEUE_LABEL, QUEUE_GATE, MANAGED_LABEL = (
    f"{KUEUE}/{name}" for name in ("queue-name", "admission", "managed")
)
