"""A job: plain data that any back end can run."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from t2tflow._spec.recipe import Speed
from t2tflow._spec.requests import Request, runtime_command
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
