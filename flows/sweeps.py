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
from t2tflow._run.sweep.checks import check_sweep
from t2tflow._run.sweep.running import run_sweep
from t2tflow._run.sweep.state import Sweep
from t2tflow.params import Params, SweepParams
from t2tflow.results import Dataset, RunResult, SweepResult
from t2tflow.tasks import datagen, train_and_export
from t2tflow.tasks._open_run import open_planned_run

__all__ = ["sweep"]


@t2t_flow(SweepParams)
def sweep(params: SweepParams) -> SweepResult:
    """Search for the best settings, with TPE and successive halving, and export the winner.

    The dataset is generated once, and each trial is a subflow with a directory of its own.

    Takes the fields of `SweepParams` as keyword arguments, and returns a `SweepResult`. Raises
    `InputError` for bad parameters or data, `RunFailedError` if the sweep fails, and
    `RunCancelledError` if it is stopped.

    ```python
    result = sweep(
        train_data="pairs.tsv",
        data_dir="data",
        output_dir="sweep",
        search=["learning_rate_constant=0.4:1.6:log"],
        time_budget="30m",
    )
    print(result.leaderboard)
    ```
    """
    plan = cast(GroupPlan[SweepParams], prepared_plan(params))
    own_settings = [params.rank_by, *filter(None, [params.time_budget])]
    with hold_group(plan) as top_group, ExitStack() as stack:
        group = top_group
        with group.preparing(), open_planned_run(plan.shared_data, group) as data_run:
            space = check_sweep(params, data_run._opened)
            dataset = datagen(data_run)
        if params.periodic and needs_new_vocabulary(plan, data_run._opened, *own_settings):
            plan = plan.with_default_vocabulary_rule()
            with group.preparing(), open_planned_run(plan.shared_data, group) as data_run:
                dataset = datagen(data_run)

        if params.periodic:
            # A periodic sweep is one entry of a retraining history, and runs in a subdirectory.
            directory = select_member_directory(plan, "sweep", data_run._opened, *own_settings)
            group = stack.enter_context(lock_group(directory, None, group.stop_controller))

        state = Sweep(params, group.directory, data_run._opened, space, plan.shared_data.started)
        shared_dataset = None if space.varied_data_parameters else dataset
        run_sweep(state, group, functools.partial(_run_trial, shared_dataset, plan.defaults))
        publish_summary(state.result, state.reporter)

    state.result.warnings += top_group.closing_warnings
    return state.result


def _run_trial(
    dataset: Dataset | None,
    defaults: GroupDefaults,
    group: RunGroup,
    title: str,
    params: Params,
    terms: TrialContext,
) -> RunResult:
    """Run one trial up to its next rung, as a subflow. Without a `dataset`, it makes its own."""

    def trial() -> RunResult:
        plan = make_plan(params, trial=terms, defaults=defaults, automatic=terms.automatic)
        with open_planned_run(plan, group) as run:
            train_and_export(run, dataset or datagen(run))
        return run.result

    return run_as_subflow(title, params, trial)
