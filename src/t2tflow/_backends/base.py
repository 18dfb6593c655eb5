"""The interface that every back end implements. `_config/backends.py` lists the back ends."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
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

# These do not affect a job, so they are left out of the lease token.
_FLOW_ONLY_PARAMS = {"restart", "kube_context", "mlflow", "share_examples", *TENSORBOARD_OPTIONS}


@dataclass(frozen=True)
class Fault:
    """Why a replica has failed or cannot start."""

    description: str
    """The rest of a sentence that begins with the replica's name, such as "lost its pod"."""
    remedy: str = ""
    retryable: bool = True
    """Whether a restart might succeed."""
    is_disruption: bool = False
    """Whether the cluster took the replica away, which does not count as a crash.

    `description` is empty if the replica was removed only because another one was.
    """


@dataclass(frozen=True)
class Delay:
    """An expected wait, such as an image pull, that does not count towards the start-up timeout."""

    description: str
    """What the replica is doing, such as "pulling its image". If empty, it is not reported."""
    max_seconds: float
    """How long the wait is exempt from the timeout."""


@dataclass(frozen=True)
class Observation:
    """A replica's state at one poll of the back end."""

    exit_status: int | None
    """None while the replica is alive, and negative if a signal ended it."""
    events: list[Event] = field(default_factory=list)
    """The events that are new since the last poll."""
    pid: int | None = None
    is_pending: bool = False
    """Whether the replica is still waiting for its process to start."""
    fault: Fault | None = None
    """Why the replica is pending or has ended, if the back end knows."""
    delay: Delay | None = None
    is_unreachable: bool = False
    """Whether the back end cannot be reached, in which case silence is not a freeze."""


class RunningJob(Protocol):
    """The handle through which the supervisor controls the replicas of an open job."""

    def start(self, replica: Replica) -> None:
        """Start the replica, for the first time or after `kill`."""

    def observe(self, replica: Replica) -> Observation:
        """Return the replica's current state, and its events since the last call."""

    def ask_to_stop(self, replica: Replica, *, for_good: bool) -> None:
        """Ask the replica to save a checkpoint and exit.

        With `for_good`, a leader tells the rest of its cluster to end too.
        """

    def kill(self, replica: Replica) -> None:
        """End the replica at once, so that it can be started again."""

    def log_of(self, replica: Replica) -> Location:
        """Return the path of the replica's log file."""


@dataclass(frozen=True)
class Share:
    """The cores and GPUs of a machine that one of several concurrent runs may use."""

    cores: int
    gpus: list[str]


@dataclass(frozen=True)
class Backend(ABC):
    """A way to run jobs for one run.

    The default methods suit a scheduler that gives each replica a machine of its own.
    """

    directory: Location
    """The run's output directory."""
    params: Params = field(default_factory=Params)
    share: Share | None = None

    outlives_flow: ClassVar[bool] = True
    """Whether a job keeps running after the flow that started it has died."""
    shares_downloads: ClassVar[bool] = False
    """Whether a job shares the flow's cache of files that were downloaded from a bucket."""
    unreachable_cause: ClassVar[str] = "The jobs cannot reach {}."
    unreachable_remedy: ClassVar[str] = "Give a gs:// or s3:// address."
    job_start_seconds: ClassVar[float] = 1
    """How long a job usually takes to begin its work, which a time budget has to allow for."""
    provisioning_seconds: ClassVar[float] = 0
    """How much later than the others a replica may start, while a machine is made ready."""

    @abstractmethod
    def open(self, job: Job) -> AbstractContextManager[RunningJob]:
        """Return a context manager that yields a handle to the job, and cleans the job up on exit.

        Nothing of the job outlives the context, unless contact with the job was lost.
        """

    @abstractmethod
    def describe(self, job: Job) -> dict[str, Any]:
        """Return what running the job would do, as JSON for a dry run."""

    @abstractmethod
    def render(self, job: Job) -> str:
        """Return what running the job would do, as text for a dry run."""

    @abstractmethod
    def reaches(self, location: Location, *, to_write: bool = False) -> bool:
        """Return True if a job can read `location`, or with `to_write`, write to it."""

    def require_reach(self, label: str, location: Location, *, to_write: bool) -> None:
        """Raise InputError if a job cannot access `location`, which the message calls `label`."""
        if not self.reaches(location, to_write=to_write):
            raise InputError(
                self.unreachable_cause.format(f"{label} {location}"), self.unreachable_remedy
            )

    def check_files(self) -> None:  # noqa: B027
        """Raise if a file that the back end's parameters name is invalid. Planning calls this."""

    def check(self, stages: Collection[str]) -> list[str]:
        """Raise if the back end cannot run `stages`, and otherwise return any warnings."""
        return []

    @property
    def environment(self) -> Mapping[str, str]:
        """The environment variables that a job will see."""
        return self.params.env or {}

    def place(self, job: Job) -> Job:
        """Return the job adapted to this back end.

        By default every job gets training's timeouts and restarts, since any replica may be slow to
        start or lose its node.
        """
        return replace(job, limits=job_limits(self.params))

    def take_gpus(self, count: int) -> list[str]:
        """Return `count` GPU ids for `CUDA_VISIBLE_DEVICES`, or raise if there are too few."""
        return [str(number) for number in range(count)]

    def reserve_ports(self, count: int) -> AbstractContextManager[Sequence[int]]:
        """Return a context manager that yields `count` ports for the replicas to listen on."""
        return nullcontext(range(self.params.grpc_port, self.params.grpc_port + count))

    def divide(self, runs: int, gpus_each: int) -> Sequence[Share | None]:
        """Return a share for each run that can execute concurrently, up to `runs` of them.

        A share of None puts no limit on its run.
        """
        return [None] * runs

    @property
    def token(self) -> str | None:
        """The token of the job's lease, or None if the run has no output directory.

        It is a digest of the parameters, so a command and its retry can attach to each other's
        jobs.
        """
        given = self.params.model_dump(mode="json", exclude=_FLOW_ONLY_PARAMS)
        return value_digest(given)[:16] if self.params.output_dir else None


def backend_class(name: str) -> type[Backend]:
    """Import and return the class of the back end that `--backend` calls `name`."""
    return cast(type[Backend], pkgutil.resolve_name(BACKENDS[name].path))


def job_limits(params: Params) -> Limits:
    """Return the timeouts and the restart budget that the parameters set for a job."""
    # External servers keep their state, so a restart might run into what the failure left there.
    restarts = 0 if params.servers else params.max_restarts
    return Limits(params.startup_timeout, params.freeze_timeout, restarts)
