"""What a back end offers. `_config/backends.py` lists them."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, cast

from t2tflow._config.backends import BACKENDS
from t2tflow._config.job import Event, Job, Limits, Replica
from t2tflow._config.params.serving import TENSORBOARD_OPTIONS
from t2tflow._storage import Location
from t2tflow._storage.digests import value_digest
from t2tflow.errors import InputError
from t2tflow.params import Params

_OF_THE_FLOW_ALONE = {"restart", "kube_context", "mlflow", "share_examples", *TENSORBOARD_OPTIONS}


@dataclass(frozen=True)
class Fault:
    what: str
    remedy: str = ""
    retryable: bool = True
    """Whether a new process might do better."""
    is_disruption: bool = False
    """The cluster took the replica away. `what` is empty if that was for another's sake."""


@dataclass(frozen=True)
class Delay:
    """A wait that is not counted against a replica's start."""

    what: str
    longest_seconds: float


@dataclass(frozen=True)
class Observation:
    exit_status: int | None
    """None while the replica lives. Negative if a signal ended it."""
    events: list[Event] = field(default_factory=list)
    """Those that are new since the last look."""
    pid: int | None = None
    is_pending: bool = False
    """It has no process yet."""
    trouble: Fault | None = None
    """Why it is pending or has ended, where the back end knows."""
    delay: Delay | None = None
    is_out_of_sight: bool = False
    """The back end cannot be reached, so silence means nothing."""


class RunningJob(Protocol):
    def start(self, replica: Replica) -> None: ...

    def observe(self, replica: Replica) -> Observation: ...

    def ask_to_stop(self, replica: Replica, *, for_good: bool) -> None:
        """A leader that stops for good tells the rest of its cluster to end too."""

    def kill(self, replica: Replica) -> None:
        """End it at once, so that it can be started again."""

    def log_of(self, replica: Replica) -> Location: ...


@dataclass(frozen=True)
class Share:
    """The part of a machine that one run may use."""

    cores: int
    gpus: list[str]


@dataclass(frozen=True)
class Backend(ABC):
    """The defaults suit a scheduler that gives each replica a machine of its own."""

    directory: Location
    """The run's."""
    params: Params = field(default_factory=Params)
    share: Share | None = None

    outlives_flow: ClassVar[bool] = True
    """Whether a job goes on when the flow that started it has died."""
    shares_downloads: ClassVar[bool] = False
    """Whether a job finds in its cache what the flow has fetched from a bucket."""
    out_of_reach: ClassVar[str] = "The jobs cannot reach {}."
    reach_remedy: ClassVar[str] = "Give a gs:// or s3:// address."
    provisioning_seconds: ClassVar[float] = 0
    """How much later than the others a replica may start, while a machine is made ready."""

    @abstractmethod
    def open(self, job: Job) -> AbstractContextManager[RunningJob]:
        """Nothing of the job outlives the context, unless contact with it was lost."""

    @abstractmethod
    def describe(self, job: Job) -> dict[str, Any]:
        """What running the job would do, as JSON for a dry run."""

    @abstractmethod
    def render(self, job: Job) -> str:
        """The same as text."""

    @abstractmethod
    def reaches(self, location: Location, *, to_write: bool = False) -> bool: ...

    def require_reach(self, what: str, location: Location, *, to_write: bool) -> None:
        if not self.reaches(location, to_write=to_write):
            raise InputError(self.out_of_reach.format(f"{what} {location}"), self.reach_remedy)

    def check_files(self) -> None:  # noqa: B027
        """Raise if a file among its own parameters is faulty. This is part of planning."""

    def check(self) -> list[str]:
        """Raise if no job could run, and return any warnings."""
        return []

    @property
    def environment(self) -> Mapping[str, str]:
        """The variables that a job will see."""
        return self.params.env or {}

    def place(self, job: Job) -> Job:
        """Any replica may be slow to start or lose its node, so all get the limits of training."""
        return replace(job, limits=limits_of(self.params))

    def take_gpus(self, count: int) -> list[str]:
        """As `CUDA_VISIBLE_DEVICES` names them. Raises if there are too few."""
        return [str(number) for number in range(count)]

    def reserve_ports(self, count: int) -> AbstractContextManager[Sequence[int]]:
        return nullcontext(range(self.params.grpc_port, self.params.grpc_port + count))

    def divide(self, runs: int, gpus_each: int) -> Sequence[Share | None]:
        """A share for each run that can go at the same time, of at most `runs`."""
        return [None] * runs

    @property
    def token(self) -> str | None:
        """The same for a command and its retry, which may attach to each other's jobs."""
        given = self.params.model_dump(mode="json", exclude=_OF_THE_FLOW_ALONE)
        return value_digest(given)[:16] if self.params.output_dir else None


def backend_class(name: str) -> type[Backend]:
    return cast(type[Backend], pkgutil.resolve_name(BACKENDS[name].path))


def limits_of(params: Params) -> Limits:
    # On servers that are not ours, a restart might meet whatever the failure left there.
    restarts = 0 if params.servers else params.max_restarts
    return Limits(params.startup_timeout, params.freeze_timeout, restarts)
