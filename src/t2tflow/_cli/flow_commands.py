"""`run`, `sweep`, `retrain`, and the commands for one stage.

The commands or manifests that a flow would run if it could reuse nothing.

Shortens a command's start: TensorFlow is imported on another core while Prefect starts.
"""

import argparse
import gc
import json
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from t2tflow._backends.local import forking
from t2tflow._cli.printing import print_line, print_result
from t2tflow._config.params.serving import TENSORBOARD_OPTIONS
from t2tflow._config.params.settings_files import over_files
from t2tflow._config.recipe import Recipe
from t2tflow._records.groups import TRIALS
from t2tflow._records.run_dir import Status
from t2tflow._run.jobs import jobs_of
from t2tflow._run.planning.groups import (
    MODELS,
    STAGES_OF,
    FlowPlan,
    GroupPlan,
    directory_of,
    example_plan,
    list_trials,
    plan_flow,
    plan_group,
    plan_run,
    trial_params,
)
from t2tflow._run.planning.plan import Plan, make_plan
from t2tflow._run.planning.user_data import describe_task
from t2tflow._run.sweep.halving import rungs_for
from t2tflow._run.tensorboard import tensorboard_beside
from t2tflow.errors import RunFailedError
from t2tflow.params import Params, RetrainParams, SweepParams
from t2tflow.results import RunResult, SweepResult


def dry_run(flow: str, params: Params, *, as_json: bool = False, notes: Sequence[str] = ()) -> str:
    if flow in STAGES_OF:
        first = plan_run(params, STAGES_OF[flow], offline=True)
    else:
        group = plan_group(cast(RetrainParams, params), offline=True)
        first = example_plan(params, offline=True, defaults=group.defaults)
    notes = [*notes, *_notes(first.recipe)]
    plans: dict[str | None, Plan] = {None: first}
    if isinstance(params, SweepParams):
        # Drawing from a range takes T2T's registries, which a dry run does not load.
        trials = list_trials(params, str(first.recipe.hparams_set), [])
        count = 1 if params.no_halving else len(trials) * (params.samples or 1)
        rungs = rungs_for(count, first.recipe.train_steps)
        notes.append(f"trials are scored at steps {', '.join(map(str, rungs))}")
        if params.samples:
            notes.append(f"each with {params.samples} draws from {params.hparams_range}")
        home = directory_of(params).path / TRIALS
        plans = {
            trial.name: make_plan(trial_params(params, trial, home / trial.name), offline=True)
            for trial in trials
        }
    if as_json:
        jobs = [
            {"stage": job.stage} | ({"trial": trial} if trial else {}) | plan.backend.describe(job)
            for trial, plan in plans.items()
            for job in jobs_of(plan)
        ]
        return json.dumps({"status": "dry_run", "notes": notes, "jobs": jobs})
    lines = [f"# {note}" for note in notes]
    for trial, plan in plans.items():
        lines += [f"# trial {trial}"] * bool(trial) + [*map(plan.backend.render, jobs_of(plan))]
    return "\n".join(lines)


def _notes(recipe: Recipe) -> Iterator[str]:
    if recipe.own_data:
        yield describe_task(recipe.own_data)
    if recipe.fits_steps_to_data:
        yield f"{recipe.train_steps} steps stand in for a length that datagen settles."


def prewarm(plan: Plan) -> None:
    # Prefect's imports make a million objects that all stay alive, so collecting often is waste.
    gc.set_threshold(200_000)
    if plan.recipe.speed.tuned and not _seems_done(plan):
        forking.warm_up()


def _seems_done(plan: Plan) -> bool:
    """Only a guess. If it is wrong, the first job waits for the imports."""
    if plan.found.settings is None or plan.found.settings.recipe != plan.recipe:
        return False
    status = plan.directory.read(Status)
    if status is None or status.result.status != "succeeded":
        return False
    return status.result.stages.keys() >= set(plan.stages)


Model = TypeVar("Model", bound=Params)


def options_from(
    arguments: argparse.Namespace, model: type[Model], defaults: dict[str, Any] | None = None
) -> Model:
    given = {name: value for name, value in vars(arguments).items() if name in model.model_fields}
    return over_files(model, given, defaults)


def params_from(arguments: argparse.Namespace, defaults: dict[str, Any] | None = None) -> Params:
    return options_from(arguments, Params, defaults)


@contextmanager
def showing_progress() -> Iterator[None]:
    from t2tflow._cli.display import displaying

    # Prefect's console would repeat the display's lines, and add a traceback to every error.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    logging.lastResort = logging.NullHandler()
    with displaying():
        yield


def run_flow(arguments: argparse.Namespace) -> int:
    flow = "pipeline" if arguments.verb == "run" else arguments.verb
    params = options_from(arguments, MODELS[flow])
    if arguments.dry_run:
        print(dry_run(flow, params, as_json=arguments.json))
        return 0
    plan = plan_flow(flow, without_tensorboard(params))
    prewarm(plan.shared_data if isinstance(plan, GroupPlan) else plan)
    # Out here, the result is printed before TensorBoard lingers.
    with tensorboard_beside(params, print_line):
        print_result(call_flow(flow, plan), as_json=arguments.json)
    return 0


def without_tensorboard(params: Model) -> Model:
    defaults = {name: Params.model_fields[name].default for name in TENSORBOARD_OPTIONS}
    return params.model_copy(update=defaults) if params.tensorboard else params


def call_flow(flow: str, plan: FlowPlan) -> RunResult | SweepResult:
    with showing_progress():
        from t2tflow import flows

        check_server()
        shown = plan.params.model_dump(mode="json", exclude_defaults=True)
        result: RunResult | SweepResult = getattr(flows, flow).carry_out(plan, shown)
    return result


def check_server() -> None:
    from prefect.client.orchestration import get_client
    from prefect.settings import get_current_settings

    if get_current_settings().api.url:
        with get_client(sync_client=True) as client:
            if error := client.api_healthcheck():
                raise RunFailedError(
                    f"The Prefect server in PREFECT_API_URL does not answer: {error}",
                    "Start it, or unset PREFECT_API_URL to run without one.",
                )
