"""A job: plain data that any back end can run.

The variables that the runtime is started with.

What the runtime says back: JSON Lines on its standard output.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import BaseModel, Field, JsonValue, TypeAdapter

from t2tflow._config.recipe import Speed
from t2tflow._config.requests import UNTUNED, Request, runtime_command
from t2tflow.results import RoleName


@dataclass(frozen=True)
class Replica:
    role: RoleName
    index: int
    request: Request
    environment: Mapping[str, str] = field(default_factory=dict)
    """For a process on this machine. A pod works out its own."""
    delay: float = 0.0
    """Seconds from the job's start to this replica's."""
    gpus: int = 0

    @property
    def name(self) -> str:
        return f"{self.role}-{self.index}"

    @property
    def command(self) -> tuple[str, ...]:
        return runtime_command(self.request)


@dataclass(frozen=True)
class Limits:
    startup_timeout: float = 600.0
    """For a replica to get to work, and to finish one batch."""
    freeze_timeout: float = 600.0
    """How long a replica may be silent before it counts as frozen."""
    max_restarts: int = 0
    """For each replica."""


@dataclass(frozen=True)
class Job:
    stage: str
    replicas: tuple[Replica, ...]
    """The first one leads: its result is the job's."""
    limits: Limits = Limits()
    speed: Speed = field(default_factory=Speed)
    deadline: float | None = None
    """When the run passes its timeout, in seconds since 1970."""

    def log_name(self, replica: Replica) -> str:
        return f"{self.stage}-{replica.name}.log"


# Kubernetes sets it in a pod of ours, which then need not wait for DNS to learn its own address.
POD_IP_VARIABLE = "T2TFLOW_POD_IP"
_ALWAYS = {
    "CUDA_VISIBLE_DEVICES": "",
    # A problem that iterates over a set must generate the same data each time.
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
}
_MALLOC = (
    # By default glibc hands each large tensor back to the kernel, and faults it in at every step.
    "glibc.malloc.mmap_max=0",
    "glibc.malloc.trim_threshold=2147483647",
    "glibc.malloc.arena_max=1",
    # Huge pages spare most misses of the TLB, which cost the most in a virtual machine.
    "glibc.malloc.hugetlb=1",
)


def runtime_environment(speed: Speed) -> dict[str, str]:
    # The user's own come last, and win.
    tunables = ":".join(filter(None, (*_MALLOC, os.environ.get("GLIBC_TUNABLES"))))
    return _ALWAYS | ({"GLIBC_TUNABLES": tunables} if speed.tuned else {UNTUNED: "1"})


STARTING = "starting"
TRAINING = "training"
SAVING = "saving a checkpoint"
EVALUATING = "evaluating"
DECODING = "decoding"
# A replica that stays in one of these without finishing a batch is stuck.
WORKING = (TRAINING, SAVING, EVALUATING, DECODING)


class Heartbeat(BaseModel):
    """Sent at a steady pace for as long as the process lives."""

    event: Literal["heartbeat"] = "heartbeat"
    activity: str = STARTING
    step: int | None = None
    loss: float | None = None
    steps_per_second: float | None = None
    batches: int = 0
    scored_batches: int = 0


class Notice(BaseModel):
    event: Literal["notice"] = "notice"
    text: str
    warning: bool = False


class Done(BaseModel):
    event: Literal["done"] = "done"
    result: JsonValue


class Failure(BaseModel):
    event: Literal["failure"] = "failure"
    cause: str
    remedy: str = ""
    bad_input: bool = False


Event = Heartbeat | Notice | Done | Failure
EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="event")])
