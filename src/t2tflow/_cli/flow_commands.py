"""The commands that run a flow: `run`, one for each stage, and those that make several runs."""

import argparse
import gc
import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from t2tflow._backends.base import Backend
from t2tflow._backends.local import forking
from t2tflow._cli.printing import print_line, print_result
from t2tflow._config.job import Job
from t2tflow._config.params.serving import TENSORBOARD_OPTIONS
from t2tflow._config.params.settings_files import load_params
from t2tflow._config.recipe import Description
from t2tflow._config.requests import Describe
from t2tflow._records.groups import TRIALS
from t2tflow._records.run_dir import Status
from t2tflow._run.execution import query_t2t_outside_a_run
from t2tflow._run.jobs import dry_run_index_job, dry_run_jobs
from t2tflow._run.planning.chains import plan_chain
from t2tflow._run.planning.flows import PARAMS_CLASS_BY_FLOW, STAGES_BY_FLOW, FlowPlan, plan_flow
from t2tflow._run.planning.groups import (
    GroupPlan,
    plan_example_run,
    plan_group,
    plan_run,
    trial_params,
)
from t2tflow._run.planning.plan import Plan, make_plan
from t2tflow._run.planning.recipe import can_describe_offline
from t2tflow._run.planning.user_data import describe_task
from t2tflow._run.sweep.checks import check_sweep_for_dry_run
from t2tflow._run.sweep.halving import rung_steps
from t2tflow._run.tensorboard import serve_tensorboard
from t2tflow._storage import parse_location
from t2tflow.errors import RunFailedError
from t2tflow.params import BackTranslateParams, DistillParams, Params, RetrainParams, SweepParams
from t2tflow.results import RunResult, SweepResult

Model = TypeVar("Model", bound=Params)

_SYNTHETIC_DATA_NOTES = {
    "back_translate": "These are the final run's jobs. A reverse model's come first, with predict.",
    "distill": "These are the student's jobs. The teacher's predict comes first, and compare last.",
}


def dry_run(flow: str, params: Params, *, as_json: bool = False, notes: Sequence[str] = ()) -> str:
    """Return the commands or manifests that a flow would run if it could reuse nothing."""
    if flow in STAGES_BY_FLOW:
        first_plan = plan_run(params, STAGES_BY_FLOW[flow], offline=True)
    elif isinstance(params, BackTranslateParams | DistillParams):
        first_plan = plan_chain(params, offline=True).final
        notes = [*notes, _SYNTHETIC_DATA_NOTES[flow]]
    else:
        group = plan_group(cast(Any, params), offline=True)
        first_plan = plan_example_run(params, offline=True, defaults=group.defaults)

    notes = [*notes, *_dry_run_notes(first_plan)]
    plans: dict[str | None, Plan] = {None: first_plan}
    if isinstance(params, SweepParams):
        plans = _plan_sweep_trials(group, notes)
    else:
        _check_names_with_t2t(first_plan)
    jobs = {trial: dry_run_jobs(plan) for trial, plan in plans.items()}
    if isinstance(params, RetrainParams) and params.index_dir:
        served = parse_location(params.serving_dir) if params.serving_dir else None
        jobs[None].append(dry_run_index_job(first_plan, served or first_plan.directory.exports))
    return format_jobs(first_plan.backend, jobs, notes, as_json=as_json)


def _check_names_with_t2t(plan: Plan) -> None:
    """Have T2T check the hparams, and any names from the user's code, which planning cannot."""
    recipe, stored = plan.recipe, plan.existing.settings
    if (recipe.usr_dir or recipe.hparams) and can_describe_offline(recipe):
        request = Describe(recipe=recipe, stored_recipe=stored.recipe if stored else None)
        query_t2t_outside_a_run(request, Description)


def _plan_sweep_trials(sweep: GroupPlan[SweepParams], notes: list[str]) -> dict[str | None, Plan]:
    """Check a sweep, add what a dry run says of it to `notes`, and return its trials' plans."""
    params, space = sweep.params, check_sweep_for_dry_run(sweep)
    count = 1 if params.no_halving else space.max_trials
    rungs = ", ".join(map(str, rung_steps(count, sweep.shared_data.recipe.train_steps)))
    notes.append(f"trials are scored by {params.rank_by} at steps {rungs}, once past their warm-up")
    if space.ranges.names:
        notes.append(f"these trials stand for up to {space.max_samples:,} draws between them")
    return {
        trial.name: make_plan(
            trial_params(params, trial, sweep.directory.path / TRIALS / trial.name), offline=True
        )
        for trial in space.example_trials()
    }


def format_jobs(
    backend: Backend, jobs: dict[str | None, list[Job]], notes: Sequence[str], *, as_json: bool
) -> str:
    """Return a dry run's notes and jobs as text or JSON. The jobs' key is their trial, or None."""
    if as_json:
        described = [
            {"stage": job.stage} | ({"trial": trial} if trial else {}) | backend.describe(job)
            for trial, trial_jobs in jobs.items()
            for job in trial_jobs
        ]
        return json.dumps({"status": "dry_run", "notes": notes, "jobs": described})

    lines = [f"# {note}" for note in notes]
    for trial, trial_jobs in jobs.items():
        if trial:
            lines.append(f"# trial {trial}")
        lines.extend(map(backend.render, trial_jobs))

    return "\n".join(lines)


def _dry_run_notes(plan: Plan) -> Iterator[str]:
    """Yield the comments that a dry run prints before the jobs."""
    recipe, params = plan.recipe, plan.params
    if recipe.own_data:
        yield describe_task(recipe.own_data)
    if recipe.fits_steps_to_data:
        yield f"{recipe.train_steps} steps stand in for the number that is chosen after datagen."
    if not can_describe_offline(recipe):
        yield "The code or the parent is in a bucket, so the hparams and names are not checked."
    has_requests = (params.cpu and params.memory) or params.pod_template
    if params.backend != "local" and not has_requests:
        yield "Without both --cpu and --memory, a busy node may starve or evict these pods."
    uses_s3 = any(str(path).startswith("s3://") for path in (params.data_dir, params.output_dir))
    may_have_keys = params.env_secret or params.service_account or params.pod_template
    if params.backend != "local" and uses_s3 and not may_have_keys:
        yield "Pods do not inherit your S3 keys. Unless the cluster has a role, give --env-secret."


def prewarm(plan: Plan) -> None:
    """Start importing TensorFlow on another core while Prefect starts, if a job will need it."""
    # Prefect's imports make a million objects that all stay alive, so collecting often is waste.
    gc.set_threshold(200_000)
    if plan.recipe.speed.tuned and not _is_probably_complete(plan):
        forking.prewarm_fork_server()


def _is_probably_complete(plan: Plan) -> bool:
    """Return True if an earlier invocation seems to have completed all of the plan's stages.

    This is only a guess. If it is wrong, the first job waits for the imports.
    """
    stored = plan.existing.settings
    if stored is None or not stored.recipe.has_same_values(plan.recipe):
        return False
    status = plan.directory.read(Status)
    if status is None or status.result.status != "succeeded":
        return False
    return status.result.stages.keys() >= set(plan.stages)


def parse_params_as(
    arguments: argparse.Namespace, model: type[Model], defaults: dict[str, Any] | None = None
) -> Model:
    """Return an instance of `model` from the command-line options, applied over settings files."""
    given = {name: value for name, value in vars(arguments).items() if name in model.model_fields}
    return load_params(model, given, defaults)


def parse_params(arguments: argparse.Namespace, defaults: dict[str, Any] | None = None) -> Params:
    """Return a single run's `Params` from the command-line options and settings files."""
    return parse_params_as(arguments, Params, defaults)


@contextmanager
def progress_console() -> Iterator[None]:
    """Show a flow's progress during the block, and turn off Prefect's own console logging."""
    from t2tflow._cli.display import display_progress

    # Prefect's console would repeat the display's lines, and add a traceback to every error.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    logging.lastResort = logging.NullHandler()
    with display_progress():
        yield


def flow_for_command(verb: str) -> str:
    """Return the name of the flow that a command runs."""
    return "pipeline" if verb == "run" else verb.replace("-", "_")


def run_flow(arguments: argparse.Namespace) -> int:
    """Plan and run the flow that the command names, print its result, and return 0."""
    flow = flow_for_command(arguments.verb)
    params = parse_params_as(arguments, PARAMS_CLASS_BY_FLOW[flow])
    if arguments.dry_run:
        print(dry_run(flow, params, as_json=arguments.json))
        return 0
    plan = plan_flow(flow, without_tensorboard(params))
    prewarm(plan if isinstance(plan, Plan) else plan.first_plan)
    # TensorBoard starts outside the flow, so that the result is printed before it lingers.
    with serve_tensorboard(params, print_line):
        print_result(call_flow(flow, plan), as_json=arguments.json)
    return 0


def without_tensorboard(params: Model) -> Model:
    """Return `params` with TensorBoard turned off, for a caller that starts it outside the flow."""
    defaults = {name: Params.model_fields[name].default for name in TENSORBOARD_OPTIONS}
    return params.model_copy(update=defaults) if params.tensorboard else params


def call_flow(flow: str, plan: FlowPlan) -> RunResult | SweepResult:
    """Run the named Prefect flow with a prepared plan, show its progress, and return its result."""
    with progress_console():
        from t2tflow import flows

        check_prefect_server()
        shown_parameters = plan.params.model_dump(mode="json", exclude_defaults=True)
        result: RunResult | SweepResult = getattr(flows, flow).run_plan(plan, shown_parameters)
    return result


def check_prefect_server() -> None:
    """Raise `RunFailedError` if a Prefect server is configured and fails its health check."""
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings

    if get_current_settings().api.url:
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise RunFailedError(
                    f"The Prefect server in PREFECT_API_URL does not answer: {error}",
                    "Start it, or unset PREFECT_API_URL to run without one.",
                )
