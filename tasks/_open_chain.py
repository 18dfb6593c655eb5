"""`open_chain`, for a flow in which other models first make a part of a run's training data."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from t2tflow._diagnostics.redaction import redact_errors
from t2tflow._prefect.groups import hold_directory
from t2tflow._records.progress import TimeBudget
from t2tflow._records.run_dir import RunDir, Status
from t2tflow._run.groups import RunGroup
from t2tflow._run.planning.chains import ChainPlan, plan_chain, plan_final_run, plan_helper_run
from t2tflow._run.planning.plan import STAGES
from t2tflow._run.run import status_for_error
from t2tflow._run.stopping import interrupt_as_cancellation
from t2tflow.errors import InputError, T2TFlowError, _ContactLostError, _full_message
from t2tflow.params import Params
from t2tflow.results import RunResult
from t2tflow.tasks._open_run import Run, open_planned_run, planned

# A run keeps its own files in these subdirectories.
_TAKEN_NAMES = ("averaged", "eval", "export", "logs", "predictions", "previous", "t2tflow")


class Chain:
    """A handle to an open chain, which `open_chain` yields."""

    def __init__(self, _plan: ChainPlan, _group: RunGroup) -> None:
        self._plan = _plan
        self._group = _group
        self._started = _plan.final.started
        self._previous_status = _group.directory.read(Status)
        self._warnings: list[str] = []
        self._has_own_status = False

    @contextmanager
    def open_helper_run(
        self, name: str, *, stages: Collection[str] = STAGES, **changes: Any
    ) -> Iterator[Run]:
        """Open a run in the subdirectory `name`, as `open_run` does.

        It has the chain's parameters, but no parent and no serving directory, and 30% of a time
        budget. Once it has been trained, a longer `train_steps` or `time_budget` leaves it alone.

        Args:
            name: The name of the run's directory inside the chain's.
            stages: The stages that the flow will use in this run.
            **changes: Parameters that differ from the chain's.
        """
        if not re.fullmatch(r"\w[\w-]*", name) or name in _TAKEN_NAMES:
            raise InputError(f"A helper run cannot be called {name!r}.", "Give it another name.")
        final, params = self._group.directory, self._plan.params
        directory = RunDir(final.path / name)
        with redact_errors(share_examples=params.share_examples):
            plan = plan_helper_run(self._plan, directory, stages, changes)
        if not (params.restart or final.read(TimeBudget)) and (spent := directory.read(TimeBudget)):
            # What an earlier invocation has spent on this run counts towards the chain's budget.
            self._started -= spent.spent

        self._show_status(RunResult(status="running"))
        with open_planned_run(plan, self._group) as run:
            yield run
            if (bleu := run.result.metrics.get("bleu")) is not None:
                run._opened.log(f"this model scores {bleu:.1f} BLEU")
        self._warnings += (f"{name}: {text}" for text in run.result.warnings)

    @contextmanager
    def open_run(self, **changes: Any) -> Iterator[Run]:
        """Open the final run, in the chain's own directory. It gets the rest of a time budget.

        Args:
            **changes: Parameters that differ from the chain's, such as `synthetic_data`.
        """
        with redact_errors(share_examples=self._plan.params.share_examples):
            plan = replace(plan_final_run(self._plan, changes), started=self._started)
        self._restore_status()
        with open_planned_run(plan, self._group) as run:
            run.result.warnings += self._warnings
            yield run

    def _show_status(self, result: RunResult) -> None:
        """Store a status for `t2tflow status` to show while the final run is not open."""
        result.output_dir = str(self._group.directory.path)
        self._group.directory.write(Status(result=result))
        self._has_own_status = True

    def _restore_status(self) -> None:
        """Put back the status that the directory had before the helper runs."""
        if self._has_own_status and self._previous_status:
            self._group.directory.write(self._previous_status)
        elif self._has_own_status:
            self._group.directory.remove_record(Status)
        self._has_own_status = False

    def _store_failure(self, error: Exception) -> None:
        """Store the status of a chain that has ended before its final run."""
        if isinstance(error, InputError) and self._previous_status:
            # A refused command has not changed the final model.
            self._restore_status()
        elif self._has_own_status:
            result = RunResult(status="running")
            result._mark_ended(status_for_error(error), _full_message(error))
            self._show_status(result)


@contextmanager
def open_chain(params: Params) -> Iterator[Chain]:
    """Validate `params`, and lock their output directory for a final run and its helper runs.

    `t2tflow status`, `t2tflow cancel`, `timeout` and `time_budget` apply to the whole block.

    Args:
        params: The parameters of the final run, which may be `BackTranslateParams` or
            `DistillParams`.

    Yields:
        The chain, whose methods open its runs.

    Raises:
        InputError: The parameters cannot be used, or another run has locked the directory.

    Example:
        with open_chain(params) as chain:
            with chain.open_helper_run("first") as first:
                labels = predict(first, train_and_export(first, datagen(first)), "more.en")
            with chain.open_run(
                synthetic_data=labels.inputs_path, synthetic_targets=labels.path
            ) as run:
                train_and_export(run, datagen(run))
    """
    with (
        planned(params, ChainPlan, lambda: plan_chain(params)) as plan,
        hold_directory(params, plan.final.directory) as group,
    ):
        chain = Chain(plan, replace(group, tracks_runs=False))
        try:
            with interrupt_as_cancellation():
                yield chain
        except _ContactLostError:
            raise
        except Exception as error:
            with suppress(T2TFlowError):
                chain._store_failure(error)
            raise
        chain._restore_status()
