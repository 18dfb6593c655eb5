"""A sweep: many trials on one set of data, of which the better ones train on."""

import functools
from contextlib import ExitStack

from t2tflow._config.recipe import Defaults
from t2tflow._prefect.flow import run_as_subflow, t2t_flow
from t2tflow._prefect.groups import open_group
from t2tflow._prefect.reporting import leave_summary
from t2tflow._run.groups import RunGroup, holding, needs_new_vocabulary, take_member
from t2tflow._run.planning.groups import GroupPlan
from t2tflow._run.planning.plan import TrialTerms, make_plan
from t2tflow._run.sweep.rounds import check_trials, run_rounds
from t2tflow._run.sweep.state import Sweep
from t2tflow.flows.pipeline import _train_and_serve
from t2tflow.params import Params, SweepParams
from t2tflow.results import Dataset, RunResult, SweepResult
from t2tflow.tasks import datagen, open_run

__all__ = ["sweep"]


@t2t_flow(SweepParams)
def sweep(plan: GroupPlan[SweepParams]) -> SweepResult:
    """Compare hparams sets by successive halving, and export the winner."""
    params = plan.params
    with open_group(plan) as outer, ExitStack() as stack:
        group = outer
        with group.preparing(), open_run(plan.shared_data, _group=group) as shared:
            trials = check_trials(params, shared._opened)
            dataset = datagen(shared)
        if params.periodic and needs_new_vocabulary(plan, shared._opened, params.rank_by):
            plan = plan.with_default_vocabulary_rule()
            with group.preparing(), open_run(plan.shared_data, _group=group) as shared:
                dataset = datagen(shared)
        if params.periodic:
            member = take_member(plan, "sweep", shared._opened, params.rank_by)
            group = stack.enter_context(holding(member, None, group.stopping))
        state = Sweep(params, group.directory, shared._opened, trials)
        run_trial = functools.partial(_run_trial, group, dataset, plan.defaults)
        run_rounds(state, group.stopping, run_trial)
        leave_summary(state.result, state.reporter)
    state.result.warnings += outer.last_warnings
    return state.result


def _run_trial(
    group: RunGroup,
    dataset: Dataset,
    defaults: Defaults,
    title: str,
    params: Params,
    terms: TrialTerms,
) -> RunResult:
    def trial() -> RunResult:
        plan = make_plan(params, trial=terms, defaults=defaults)
        with open_run(plan, _group=group) as run:
            _train_and_serve(run, dataset)
        return run.result

    return run_as_subflow(title, params, trial)
