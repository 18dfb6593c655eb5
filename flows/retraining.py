"""The retraining flow, which is safe to run unattended on a schedule."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from t2tflow._prefect.flow import t2t_flow
from t2tflow._prefect.groups import open_group
from t2tflow._run.groups import (
    RunGroup,
    find_warm_start_parent,
    needs_new_vocabulary,
    plan_retraining_datagen,
    plan_retraining_run,
    select_member_directory,
)
from t2tflow._run.planning.groups import GroupPlan
from t2tflow.errors import InputError
from t2tflow.flows.pipeline import _train_evaluate_export
from t2tflow.params import RetrainParams
from t2tflow.results import RunResult
from t2tflow.tasks import Run, datagen, open_run

__all__ = ["retrain"]


@t2t_flow(RetrainParams)
def retrain(plan: GroupPlan[RetrainParams]) -> RunResult:
    """Run the pipeline in a new directory under output_dir, unless nothing has changed.

    If the data, the settings and the code are those of an earlier run, that run is reused.

    Takes the fields of `RetrainParams` as keyword arguments, and returns the `RunResult` of the new
    or reused run. Raises `InputError` for bad parameters or data, `RunFailedError` if a stage
    fails, and `RunCancelledError` if the run is stopped.

    ```python
    result = retrain(
        train_data="reviews.csv", data_dir="data", output_dir="runs", serving_dir="serving"
    )
    print(result.promoted)
    ```
    """
    with open_group(plan) as history:
        with history.preparing(), _open_data_run(plan, history) as data_run:
            dataset = datagen(data_run)
        if needs_new_vocabulary(plan, data_run._opened, data_run._opened.recipe.hparams_set):
            plan = plan.with_default_vocabulary_rule()
            with history.preparing(), _open_data_run(plan, history) as data_run:
                dataset = datagen(data_run)

        recipe = data_run._opened.recipe
        directory = select_member_directory(plan, "retrain", data_run._opened, recipe.hparams_set)
        with open_run(plan_retraining_run(plan, directory, recipe.parent), _group=history) as run:
            run.result.stages |= data_run.result.stages
            run.result.warnings += data_run.result.warnings
            _train_evaluate_export(run, dataset)
            if run.result.stages["train"].status == "reused":
                run._opened.log("Nothing was trained.")

    run.result.warnings += history.closing_warnings
    return run.result


@contextmanager
def _open_data_run(plan: GroupPlan[RetrainParams], history: RunGroup) -> Iterator[Run]:
    """Open the run that generates the dataset, with the warm-start parent if there is one.

    A parent that is incompatible with the settings must not stop a schedule, so it is left out with
    a warning.
    """
    with ExitStack() as stack:
        data_run = None
        warning = None
        if parent := find_warm_start_parent(plan):
            try:
                data_run = stack.enter_context(
                    open_run(plan_retraining_datagen(plan, parent), _group=history)
                )
            except InputError as error:
                warning = f"This run cannot start from {parent}, and starts anew. {error.cause}"
        if data_run is None:
            initial_plan = plan_retraining_datagen(plan, plan.params.init_from)
            data_run = stack.enter_context(open_run(initial_plan, _group=history))
        if warning:
            data_run._opened.log(warning, warning=True)
        yield data_run
