"""The sweep flow, which trains many trials on one dataset and continues only the better ones."""

import functools
from contextlib import ExitStack
from typing import cast

from t2tflow._config.recipe import GroupDefaults
from t2tflow._prefect.flow import prepared_plan, run_as_subflow, t2t_flow
from t2tflow._prefect.groups import hold_group
from t2tflow._prefect.reporting import publish_summary
from t2tflow._run.groups import RunGroup, lock_group, needs_new_vocabulary, select_member_directory
from t2tflow._run.planning.groups import GroupPlan
from t2tflow._run.planning.plan import TrialContext, make_plan
from t2tflow._run.sweep.rounds import list_and_check_trials, run_rounds
from t2tflow._run.sweep.state import Sweep
from t2tflow.params import Params, SweepParams
from t2tflow.results import Dataset, RunResult, SweepResult
from t2tflow.tasks import datagen, train_and_export
from t2tflow.tasks._open_run import open_planned_run

__all__ = ["sweep"]


@t2t_flow(SweepParams)
def sweep(params: SweepParams) -> SweepResult:
    """Compare hparams sets by successive halving, and export the winner.

    The dataset is generated once, and each trial is a subflow with a directory of its own.

    Takes the fields of `SweepParams` as keyword arguments, and returns a `SweepResult`. Raises
    `InputError` for bad parameters or data, `RunFailedError` if the sweep fails, and
    `RunCancelledError` if it is stopped.

    ```python
    result = sweep(
        train_data="pairs.tsv",
        data_dir="data",
        output_dir="sweep",
        hparams_sets=["transformer_tiny", "transformer_small"],
    )
    print(result.leaderboard)
    ```
    """
    plan = cast(GroupPlan[SweepParams], prepared_plan(params))
    with hold_group(plan) as top_group, ExitStack() as stack:
        group = top_group
        with group.preparing(), open_planned_run(plan.shared_data, group) as data_run:
            trials = list_and_check_trials(params, data_run._opened)
            dataset = datagen(data_run)
        if params.periodic and needs_new_vocabulary(plan, data_run._opened, params.rank_by):
            plan = plan.with_default_vocabulary_rule()
            with group.preparing(), open_planned_run(plan.shared_data, group) as data_run:
                dataset = datagen(data_run)

        if params.periodic:
            # A periodic sweep is one entry of a retraining history, and runs in a subdirectory.
            directory = select_member_directory(plan, "sweep", data_run._opened, params.rank_by)
            group = stack.enter_context(lock_group(directory, None, group.stop_controller))

        state = Sweep(params, group.directory, data_run._opened, trials)
        run_trial = functools.partial(_run_trial, group, dataset, plan.defaults)
        run_rounds(state, group.stop_controller, run_trial)
        publish_summary(state.result, state.reporter)

    state.result.warnings += top_group.closing_warnings
    return state.result


def _run_trial(
    group: RunGroup,
    dataset: Dataset,
    defaults: GroupDefaults,
    title: str,
    params: Params,
    terms: TrialContext,
) -> RunResult:
    """Run one trial for one round of the sweep, as a subflow named `title`."""

    def trial() -> RunResult:
        plan = make_plan(params, trial=terms, defaults=defaults, automatic=terms.automatic)
        with open_planned_run(plan, group) as run:
            train_and_export(run, dataset)
        return run.result

    return run_as_subflow(title, params, trial)
