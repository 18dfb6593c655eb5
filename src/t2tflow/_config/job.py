"""Jobs, which are plain data that any back end can run, and the events that they report.

A back end starts each replica of a job as a runtime process. The process reports back with events,
as JSON Lines on its standard output.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue, TypeAdapter

from t2tflow._config.cores import quota_environment
from t2tflow._config.recipe import Speed
from t2tflow._config.requests import NO_TUNING_VARIABLE, Request, runtime_command
from t2tflow.results import RoleName


@dataclass(frozen=True)
class Replica:
    """One process of a job."""

    role: RoleName
    index: int
    request: Request
    environment: Mapping[str, str] = field(default_factory=dict)
    """The variables for a local process. A pod determines its own."""
    delay: float = 0.0
    """The seconds between the start of the job and the start of this replica."""
    gpus: int = 0

    @property
    def name(self) -> str:
        return f"{self.role}-{self.index}"

    @property
    def command(self) -> tuple[str, ...]:
        return runtime_command(self.request)


@dataclass(frozen=True)
class Limits:
    """The timeouts and the restart limit under which a job's replicas are supervised."""

    startup_timeout: float = 600.0
    """The seconds that a replica may take to start working, and to finish one batch."""
    freeze_timeout: float = 600.0
    """The seconds that a replica may be silent before it counts as frozen."""
    max_restarts: int = 0
    """How many times each replica may be restarted."""


@dataclass(frozen=True)
class Job:
    """The processes that carry out one stage."""

    stage: str
    replicas: tuple[Replica, ...]
    """The first replica is the leader, whose result is the job's result."""
    limits: Limits = Limits()
    speed: Speed = field(default_factory=Speed)
    deadline: float | None = None
    """The Unix time at which the run exceeds its timeout."""

    def log_name(self, replica: Replica) -> str:
        """Return the name of the file that a replica of this job logs to."""
        return f"{self.stage}-{replica.name}.log"


# Kubernetes sets this variable in a job's pods, so that they know their address without DNS.
POD_IP_VARIABLE = "T2TFLOW_POD_IP"
_BASE_ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    # A problem that iterates over a set must generate the same data each time.
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
}
_MALLOC_TUNABLES = (
    # By default glibc hands each large tensor back to the kernel, and faults it in at every step.
    "glibc.malloc.mmap_max=0",
    "glibc.malloc.trim_threshold=2147483647",
    "glibc.malloc.arena_max=1",
    # Huge pages avoid most TLB misses, which are especially slow in a virtual machine.
    "glibc.malloc.hugetlb=1",
)


def runtime_environment(speed: Speed) -> dict[str, str]:
    """Return the environment variables that every runtime process is started with."""
    variables = _BASE_ENVIRONMENT | quota_environment()
    if not speed.tuned:
        return variables | {NO_TUNING_VARIABLE: "1"}
    # The user's own tunables come last, so that they take precedence.
    tunables = ":".join(filter(None, (*_MALLOC_TUNABLES, os.environ.get("GLIBC_TUNABLES"))))
    return variables | {"GLIBC_TUNABLES": tunables}


# The activities that a heartbeat reports.
STARTING = "starting"
TRAINING = "training"
SAVING = "saving a checkpoint"
EVALUATING = "evaluating"
DECODING = "decoding"
# A replica that stays in one of these activities without finishing a batch is stuck.
WORKING_ACTIVITIES = (TRAINING, SAVING, EVALUATING, DECODING)


class Heartbeat(BaseModel):
    """A progress report, which a replica sends at regular intervals for as long as it lives."""

    event: Literal["heartbeat"] = "heartbeat"
    activity: str = STARTING
    step: int | None = None
    last_step: int | None = None
    """The step at which training is now expected to end, if that can change."""
    loss: float | None = None
    steps_per_second: float | None = None
    batches: int = 0
    scored_batches: int = 0


class Notice(BaseModel):
    """A message or warning for the user."""

    event: Literal["notice"] = "notice"
    text: str
    warning: bool = False


class Done(BaseModel):
    """The result of a request that succeeded."""

    event: Literal["done"] = "done"
    result: JsonValue


class Failure(BaseModel):
    """The error that ended a request."""

    event: Literal["failure"] = "failure"
    cause: str
    remedy: str = ""
    bad_input: bool = False
    """Whether the user's settings or data caused the error."""


Event = Heartbeat | Notice | Done | Failure
EVENT_ADAPTER: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])
