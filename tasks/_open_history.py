"""`open_history`, for a flow that retrains only if the data or the settings have changed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from t2tflow._prefect.groups import hold_group
from t2tflow._records.serving_dir import ServingDir
from t2tflow._run.groups import (
    RunGroup,
    find_warm_start_parent,
    needs_new_vocabulary,
    plan_retraining_datagen,
    plan_retraining_run,
    select_member_directory,
)
from t2tflow._run.planning.flows import plan_history
from t2tflow._run.planning.groups import GroupPlan
from t2tflow._storage import parse_location
from t2tflow.errors import InputError
from t2tflow.params import RetrainParams
from t2tflow.results import Dataset, Export, IndexResult, RunResult
from t2tflow.tasks._datagen import datagen
from t2tflow.tasks._index import index
from t2tflow.tasks._open_run import Run, open_planned_run, planned, require_params_class


class History:
    """A handle to an open retraining history, which `open_history` yields."""

    def __init__(self, _plan: GroupPlan[RetrainParams], _group: RunGroup) -> None:
        self._plan = _plan
        self._group = _group
        self._data_run: Run | None = None
        self._result: RunResult | None = None

    def datagen(self) -> Dataset:
        """Call the task `datagen`, whose result decides whether anything has changed."""
        self._data_run, dataset = self._generate_data()
        opened = self._data_run._opened
        if needs_new_vocabulary(self._plan, opened, opened.recipe.hparams_set):
            self._plan = self._plan.with_default_vocabulary_rule()
            self._data_run, dataset = self._generate_data()
        return dataset

    def _generate_data(self) -> tuple[Run, Dataset]:
        """Generate the data of the current plan, and return it with the run that did so."""
        with self._group.preparing(), _open_data_run(self._plan, self._group) as data_run:
            dataset = datagen(data_run)
        return data_run, dataset

    @contextmanager
    def open_run(self) -> Iterator[Run]:
        """Open the run for the current data and settings, as `open_run` does.

        That is an earlier run if it had the same ones, and otherwise a run in a new directory.
        """
        if self._data_run is None:
            raise InputError("A history's run is chosen by its data.", "Call its datagen() first.")
        data = self._data_run._opened
        directory = select_member_directory(self._plan, "retrain", data, data.recipe.hparams_set)
        plan = plan_retraining_run(self._plan, directory, data.recipe.parent)
        with open_planned_run(plan, self._group) as run:
            self._result = run.result
            run.result.stages |= data.result.stages
            run.result.warnings += data.result.warnings
            yield run
            if (stage := run.result.stages.get("train")) and stage.status == "reused":
                run._opened.log("Nothing was trained.")

    def refresh_index(self, run: Run, export: Export | None) -> IndexResult | None:
        """Call the task `index` on `collection` and `index_dir`, if the parameters have those.

        The model is the one that is being served, if any, or without `serving_dir` it is `export`.
        """
        params = self._plan.params
        if not (params.index_dir and params.collection):
            return None
        if params.serving_dir and not ServingDir(parse_location(params.serving_dir)).versions():
            run._opened.log("Nothing is indexed, since no model is being served.", warning=True)
            return None
        return index(
            run,
            params.serving_dir or export,
            params.collection,
            params.index_dir,
            input_column=params.collection_column,
            may_shrink=False,
            trust_code=params.trust_code,
        )


@contextmanager
def open_history(params: RetrainParams) -> Iterator[History]:
    """Validate `params`, and lock the retraining history in their output directory.

    If the block succeeds, old runs beyond `keep_runs` are removed.

    Args:
        params: The parameters of the retraining.

    Yields:
        The history, whose methods generate its data and open its run.

    Raises:
        InputError: The parameters cannot be used, or another run has locked the directory.

    Example:
        with open_history(params) as history:
            dataset = history.datagen()
            with history.open_run() as run:
                train_and_export(run, dataset)
    """
    require_params_class(params, RetrainParams, "open_history")
    with (
        planned(params, GroupPlan, lambda: plan_history(params)) as plan,
        hold_group(plan) as group,
    ):
        history = History(plan, group)
        yield history
    if history._result:
        history._result.warnings += group.closing_warnings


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
                    open_planned_run(plan_retraining_datagen(plan, parent), history)
                )
            except InputError as error:
                warning = f"This run cannot start from {parent}, and starts anew. {error.cause}"
        if data_run is None:
            initial_plan = plan_retraining_datagen(plan, plan.params.init_from)
            data_run = stack.enter_context(open_planned_run(initial_plan, history))
        if warning:
            data_run._opened.log(warning, warning=True)
        yield data_run
