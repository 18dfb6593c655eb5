"""The `replica` and `server` commands, for a training cluster that is launched externally.

Each runs one process of the cluster.
"""

import argparse
import math
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from t2tflow._backends.base import job_limits
from t2tflow._backends.local.backend import LocalBackend, take_gpus
from t2tflow._backends.supervisor import ReplicaState, Watcher, run_job
from t2tflow._cli.flow_commands import parse_params, progress_console
from t2tflow._cli.printing import print_line, print_result
from t2tflow._config.job import Job, Notice
from t2tflow._config.params.base import option_for
from t2tflow._config.recipe import Speed
from t2tflow._config.requests import Membership, Serve
from t2tflow._records.run_dir import RunDir
from t2tflow._run.jobs import cluster_membership, cluster_replica
from t2tflow._run.planning.groups import plan_run
from t2tflow._run.training import train_as_cluster_member
from t2tflow._storage import Location, parse_location
from t2tflow.errors import InputError, RunFailedError
from t2tflow.params import Params
from t2tflow.results import ReplicaResult, RunResult
from t2tflow.role import Role, find_role

_WHOLE_RUN_PARAMETERS = (
    "datagen_workers",
    "num_masters",
    "num_workers",
    "num_ps",
    "stagger",
    "servers",
    "restart",
    "backend",
)

USE_SERVE_HINT = "To serve a model over HTTP, use `t2tflow serve`."


def _role_from_arguments(arguments: argparse.Namespace, *, evaluator: bool = False) -> Role:
    """Return this process's role in the cluster, from the options or from the environment."""
    return find_role(
        job_name=arguments.job_name,
        task_index=arguments.task_index,
        ps_hosts=arguments.ps_hosts,
        worker_hosts=arguments.worker_hosts,
        evaluator=evaluator,
    )


def replica(arguments: argparse.Namespace) -> int:
    """Run one trainer or parameter server of a cluster, and print its result."""
    params = parse_params(arguments)
    if given := [name for name in _WHOLE_RUN_PARAMETERS if name in params.model_fields_set]:
        raise InputError(
            f"{option_for(given[0])} applies to a whole run, and not to one replica.",
            "Leave it out, or use `t2tflow train`.",
        )

    role = _role_from_arguments(arguments, evaluator=params.evaluator)
    result = (
        _run_parameter_server(role, params) if role.name == "ps" else _run_trainer(role, params)
    )
    print_result(result, as_json=arguments.json)
    return 0


def _run_trainer(role: Role, params: Params) -> RunResult:
    """Run the train stage in the given role, which is any but a parameter server."""
    plan = plan_run(params, ["train"], role=role)
    with progress_console():
        return train_as_cluster_member(plan)


def _run_parameter_server(role: Role, params: Params) -> RunResult:
    """Run a parameter server until it ends. It needs no options for data or for a model."""
    output_dir = parse_location(params.output_dir) if params.output_dir else None
    request = Serve(
        membership=cluster_membership(params),
        output_dir=output_dir,
        train_steps=params.train_steps,
    )
    gpus = {"CUDA_VISIBLE_DEVICES": ",".join(take_gpus(params.ps_gpu))}
    job = Job("train", (cluster_replica(role, request, gpus, Speed()),), job_limits(params))
    restarts = _run_server_job(job, output_dir, params.timeout)
    replica_result = ReplicaResult(role="ps", index=role.index, restarts=restarts)
    return RunResult(status="succeeded", replicas=[replica_result])


def server(arguments: argparse.Namespace) -> int:
    """Run a standalone TensorFlow gRPC server, for training with `--servers`."""
    role = _role_from_arguments(arguments)
    if role.address is None:
        raise InputError(
            "A server has to be a worker or a parameter server of a cluster.",
            f"Give --job-name, --task-index, --worker-hosts and --ps-hosts. {USE_SERVE_HINT}",
        )

    request = Serve(
        membership=Membership(allow_open_ports=arguments.allow_open_ports), forever=True
    )
    server_replica = cluster_replica(role, request, {}, Speed())
    # A bare server offers whichever GPUs its own environment shows.
    environment = {
        k: v for k, v in server_replica.environment.items() if k != "CUDA_VISIBLE_DEVICES"
    }
    _run_server_job(Job("server", (replace(server_replica, environment=environment),)), None)
    return 0


@dataclass
class _ServerWatcher(Watcher):
    """Prints a server's notices, counts its restarts, and stops it at the deadline.

    A server has nothing to save, so Ctrl-C needs no special handling.
    """

    deadline: float = math.inf
    restarts: int = 0

    def notice(self, notice: Notice) -> None:
        print_line(notice.text, warning=notice.warning)

    def progress(self, states: list[ReplicaState]) -> None:
        self.restarts = states[0].restarts

    def reason_to_stop(self) -> RunFailedError | None:
        is_late = time.monotonic() > self.deadline
        return RunFailedError("The server passed its --timeout.") if is_late else None


def _run_server_job(job: Job, directory: Location | None, timeout: float | None = None) -> int:
    """Run a server until it ends, and return how often it was restarted."""
    watcher = _ServerWatcher(time.monotonic() + (timeout or math.inf))
    directory = directory or Path(tempfile.mkdtemp(prefix="t2tflow-"))
    print_line(f"The log is {RunDir(directory).logs / job.log_name(job.replicas[0])}")
    run_job(job, LocalBackend(directory), watcher)
    return watcher.restarts
