"""Runs a job's replicas as processes on this machine.

What this machine has to offer: cores, GPUs and ports.
"""

import os
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from t2tflow._backends.base import Backend, Observation, Share
from t2tflow._backends.local import process as last_checkpoint
from t2tflow._backends.local.forking import start_process
from t2tflow._backends.local.process import EventFile
from t2tflow._config.cores import core_count, threads
from t2tflow._config.job import Heartbeat, Job, Replica
from t2tflow._config.params.base import option_for
from t2tflow._config.params.kubernetes import Kubernetes
from t2tflow._records.run_dir import RunDir
from t2tflow._storage import Location
from t2tflow._storage.mirror import mirrored
from t2tflow.errors import InputError


def divide_machine(runs: int, gpus_each: int) -> list[Share]:
    """Equal shares: `runs` of them, or as many as there are GPUs for."""
    gpus = _visible_gpus() if gpus_each else []
    runs = max(1, min(runs, len(gpus) // gpus_each)) if gpus_each else runs
    cores = max(1, core_count() // runs)
    return [Share(cores, gpus[n * gpus_each : (n + 1) * gpus_each]) for n in range(runs)]


def take_gpus(count: int) -> list[str]:
    """`count` of this machine's GPUs, as `CUDA_VISIBLE_DEVICES` names them."""
    found = _visible_gpus() if count else []
    if count > len(found):
        raise InputError(
            f"--worker-gpu and --ps-gpu ask for {count} GPUs in all, "
            f"and this machine has {len(found)}.",
            "Ask for fewer, or leave them out to use the CPU.",
        )
    return found[:count]


def _visible_gpus() -> list[str]:
    try:
        listing = subprocess.check_output(["nvidia-smi", "--list-gpus"], text=True, timeout=30)
    except (OSError, subprocess.SubprocessError):
        return []
    present = [str(n) for n in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if allowed is None:
        return present
    names = (name.strip() for name in allowed.split(","))
    return [name for name in names if name in present or name.startswith(("GPU-", "MIG-"))]


@contextmanager
def reserved_ports(count: int) -> Iterator[list[int]]:
    """Free ports on loopback.

    On Linux they stay bound, though not listened on. That lets a replica take its port, and keeps
    the system from handing it to anyone else while the replica is being restarted.
    """
    with ExitStack() as stack:
        holders = [stack.enter_context(socket.socket()) for _ in range(count)]
        for holder in holders:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
        ports = [holder.getsockname()[1] for holder in holders]
        if sys.platform != "linux":
            stack.close()
        yield ports


class LocalBackend(Backend):
    outlives_flow, shares_downloads = False, True

    def describe(self, job: Job) -> dict[str, Any]:
        names = ("role", "index", "command", "environment")
        return {"replicas": [{name: getattr(r, name) for name in names} for r in job.replicas]}

    def render(self, job: Job) -> str:
        lines = []
        for replica in job.replicas:
            variables = (
                f"{key}={shlex.quote(value)}" for key, value in replica.environment.items()
            )
            lines.append(f"# {job.stage}: {replica.name}")
            lines.append(f"{' '.join(variables)} {shlex.join(replica.command)}")
        return "\n".join(lines)

    def reaches(self, location: Location, *, to_write: bool = False) -> bool:
        return True

    def check(self) -> list[str]:
        fields = Kubernetes.model_fields.items()
        unused = [option_for(k) for k, field in fields if getattr(self.params, k) != field.default]
        text = f"This runs on this machine, so it ignores {', '.join(unused)}."
        return [f"{text} For Kubernetes, add --backend tfjob or --backend job."] if unused else []

    @property
    def environment(self) -> Mapping[str, str]:
        return os.environ

    def place(self, job: Job) -> Job:
        """Keep it to its share. Parameter servers are mostly idle, and count for nothing."""
        # The number of threads decides the order of a sum, and so its last bits.
        is_pinned = self.params.deterministic and job.stage == "train"
        if not self.share or self.share.cores >= core_count() or is_pinned:
            return job
        each = threads(max(1, self.share.cores // sum(r.role != "ps" for r in job.replicas)))
        replicas = (replace(r, environment={**r.environment, **each}) for r in job.replicas)
        return replace(job, replicas=tuple(replicas))

    def take_gpus(self, count: int) -> list[str]:
        return self.share.gpus[:count] if self.share else take_gpus(count)

    def reserve_ports(self, count: int) -> AbstractContextManager[Sequence[int]]:
        return reserved_ports(count)

    def divide(self, runs: int, gpus_each: int) -> Sequence[Share]:
        return divide_machine(runs, gpus_each)

    @contextmanager
    def open(self, job: Job) -> Iterator["_LocalJob"]:
        logs = RunDir(self.directory).logs
        with mirrored(logs, list(map(job.log_name, job.replicas))) as written:
            running = _LocalJob(job, RunDir(self.directory), written)
            try:
                yield running
            finally:
                running.close()


class _LocalReplica:
    def __init__(self, replica: Replica, log: Path) -> None:
        self._events = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._reader = EventFile(self._events)
        with log.open("ab") as stderr:
            self.process = start_process(
                replica.command, replica.environment, stdout=self._events, stderr=stderr
            )

    def observe(self) -> Observation:
        # The status comes first, so that a replica's last words are never missed.
        status = self.process.poll()
        if status is None and self.process.pid is None:
            # The fork server is still importing, which counts as the replica's start-up.
            return Observation(None, [Heartbeat()])
        pid = self.process.pid if status is None else None
        return Observation(status, self._reader.read_new(), pid)

    def close(self) -> None:
        self.process.kill()
        self._events.close()


class _LocalJob:
    def __init__(self, job: Job, directory: RunDir, written: Path) -> None:
        self._job, self._directory, self._written = job, directory, written
        self._is_saving = False
        self._replicas: dict[str, _LocalReplica] = {}

    def start(self, replica: Replica) -> None:
        log = self._written / self._job.log_name(replica)
        self._replicas[replica.name] = _LocalReplica(replica, log)

    def observe(self, replica: Replica) -> Observation:
        return self._replicas[replica.name].observe()

    def ask_to_stop(self, replica: Replica, *, for_good: bool) -> None:
        process = self._replicas[replica.name].process
        process.send_signal(signal.SIGINT if for_good else signal.SIGTERM)
        if process.pid is not None:
            # Whatever stops the flow may kill it before the checkpoint is written.
            for each in self._replicas.values():
                each.process.spare_for(process.pid, last_checkpoint.SECONDS)
            self._is_saving = True
            last_checkpoint.announce(self._directory, process.pid)

    def kill(self, replica: Replica) -> None:
        self._replicas.pop(replica.name).close()

    def log_of(self, replica: Replica) -> Location:
        return self._directory.logs / self._job.log_name(replica)

    def close(self) -> None:
        for replica in self._replicas.values():
            replica.close()
        if self._is_saving:
            last_checkpoint.withdraw(self._directory)
