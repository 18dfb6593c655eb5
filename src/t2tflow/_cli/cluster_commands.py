"""The commands that are one member of a cluster which someone else lays out."""

import argparse
import math
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from t2tflow._backends.base import limits_of
from t2tflow._backends.local.backend import LocalBackend, take_gpus
from t2tflow._backends.supervisor import ReplicaState, Watcher, run_job
from t2tflow._cli.flow_commands import params_from, showing_progress
from t2tflow._cli.printing import print_line, print_result
from t2tflow._config.job import Job, Notice
from t2tflow._config.params.base import option_for
from t2tflow._config.recipe import Speed
from t2tflow._config.requests import Membership, Serve
from t2tflow._records.run_dir import RunDir
from t2tflow._run.jobs import member, membership
from t2tflow._run.planning.groups import plan_run
from t2tflow._run.training import train_as_member
from t2tflow._storage import Location, locate
from t2tflow.errors import InputError, RunFailedError
from t2tflow.params import Params
from t2tflow.results import ReplicaResult, RunResult
from t2tflow.role import Role, find_role

_OF_WHOLE_RUNS = (
    "datagen_workers",
    "num_masters",
    "num_workers",
    "num_ps",
    "stagger",
    "servers",
    "restart",
    "backend",
)

NOT_FOR_MODELS = "To serve a model over HTTP, use `t2tflow serve`."


def _role(arguments: argparse.Namespace, *, evaluator: bool = False) -> Role:
    return find_role(
        job_name=arguments.job_name,
        task_index=arguments.task_index,
        ps_hosts=arguments.ps_hosts,
        worker_hosts=arguments.worker_hosts,
        evaluator=evaluator,
    )


def replica(arguments: argparse.Namespace) -> int:
    params = params_from(arguments)
    if given := [name for name in _OF_WHOLE_RUNS if name in params.model_fields_set]:
        raise InputError(
            f"{option_for(given[0])} applies to a whole run, and not to one replica.",
            "Leave it out, or use `t2tflow train`.",
        )
    role = _role(arguments, evaluator=params.evaluator)
    result = _parameter_server(role, params) if role.name == "ps" else _trainer(role, params)
    print_result(result, as_json=arguments.json)
    return 0


def _trainer(role: Role, params: Params) -> RunResult:
    plan = plan_run(params, ["train"], role=role)
    with showing_progress():
        return train_as_member(plan)


def _parameter_server(role: Role, params: Params) -> RunResult:
    """It needs neither data nor a model, so every other option may be left out."""
    output_dir = locate(params.output_dir) if params.output_dir else None
    request = Serve(
        membership=membership(params),
        output_dir=output_dir,
        train_steps=params.train_steps,
    )
    gpus = {"CUDA_VISIBLE_DEVICES": ",".join(take_gpus(params.ps_gpu))}
    job = Job("train", (member(role, request, gpus, Speed()),), limits_of(params))
    restarts = _serve(job, output_dir, params.timeout)
    served = ReplicaResult(role="ps", index=role.index, restarts=restarts)
    return RunResult(status="succeeded", replicas=[served])


def server(arguments: argparse.Namespace) -> int:
    role = _role(arguments)
    if role.address is None:
        raise InputError(
            "A server has to be a worker or a parameter server of a cluster.",
            f"Give --job-name, --task-index, --worker-hosts and --ps-hosts. {NOT_FOR_MODELS}",
        )
    request = Serve(
        membership=Membership(allow_open_ports=arguments.allow_open_ports), forever=True
    )
    bare = member(role, request, {}, Speed())
    # A bare server offers whichever GPUs its own environment shows.
    environment = {k: v for k, v in bare.environment.items() if k != "CUDA_VISIBLE_DEVICES"}
    _serve(Job("server", (replace(bare, environment=environment),)), None)
    return 0


@dataclass
class _ServerWatcher(Watcher):
    """A server has nothing to save, so Ctrl-C may simply unwind."""

    deadline: float = math.inf
    restarts: int = 0

    def notice(self, notice: Notice) -> None:
        print_line(notice.text, warning=notice.warning)

    def progress(self, states: list[ReplicaState]) -> None:
        self.restarts = states[0].restarts

    def reason_to_stop(self) -> RunFailedError | None:
        is_late = time.monotonic() > self.deadline
        return RunFailedError("The server passed its --timeout.") if is_late else None


def _serve(job: Job, directory: Location | None, timeout: float | None = None) -> int:
    """Run a server until it ends, and return how often it was restarted."""
    watcher = _ServerWatcher(time.monotonic() + (timeout or math.inf))
    directory = directory or Path(tempfile.mkdtemp(prefix="t2tflow-"))
    print_line(f"The log is {RunDir(directory).logs / job.log_name(job.replicas[0])}")
    run_job(job, LocalBackend(directory), watcher)
    return watcher.restarts
