"""Retraining that is safe to leave to a schedule."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from t2tflow._prefect.flow import t2t_flow
from t2tflow._prefect.groups import open_group
from t2tflow._run.groups import (
    RunGroup,
    data_plan,
    needs_new_vocabulary,
    take_member,
    turn_plan,
    warm_parent,
)
from t2tflow._run.planning.groups import GroupPlan
from t2tflow.errors import InputError
from t2tflow.flows.pipeline import _train_and_serve
from t2tflow.params import RetrainParams
from t2tflow.results import RunResult
from t2tflow.tasks import Run, datagen, open_run

__all__ = ["retrain"]


@t2t_flow(RetrainParams)
def retrain(plan: GroupPlan[RetrainParams]) -> RunResult:
    """Run the pipeline in a new directory under output_dir, unless nothing has changed."""
    with open_group(plan) as series:
        with series.preparing(), _open_data(plan, series) as shared:
            dataset = datagen(shared)
        if needs_new_vocabulary(plan, shared._opened, shared._opened.recipe.hparams_set):
            plan = plan.with_default_vocabulary_rule()
            with series.preparing(), _open_data(plan, series) as shared:
                dataset = datagen(shared)
        recipe = shared._opened.recipe
        member = take_member(plan, "retrain", shared._opened, recipe.hparams_set)
        with open_run(turn_plan(plan, member, recipe.parent), _group=series) as run:
            run.result.stages |= shared.result.stages
            run.result.warnings += shared.result.warnings
            _train_and_serve(run, dataset)
            if run.result.stages["train"].status == "reused":
                run._opened.say("Nothing was trained.")
    run.result.warnings += series.last_warnings
    return run.result


@contextmanager
def _open_data(plan: GroupPlan[RetrainParams], series: RunGroup) -> Iterator[Run]:
    """With the turn's parent. One that no longer fits the settings must not stop a schedule."""
    with ExitStack() as stack:
        shared, misfit = None, None
        if parent := warm_parent(plan):
            try:
                shared = stack.enter_context(open_run(data_plan(plan, parent), _group=series))
            except InputError as error:
                misfit = f"This turn cannot start from {parent}, and starts anew. {error.cause}"
        if shared is None:
            first = data_plan(plan, plan.params.init_from)
            shared = stack.enter_context(open_run(first, _group=series))
        if misfit:
            shared._opened.say(misfit, warning=True)
        yield shared
