"""Opens and closes a run.

Opening takes the lock on the output directory and checks the settings. Closing writes the
lineage, which records where the model came from, then the HTML report and the final status.
"""

import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime
from importlib import metadata

from t2tflow._backends.local import process
from t2tflow._config.params.base import non_default_values
from t2tflow._config.resolved import resolve_config
from t2tflow._diagnostics.explanations import translate_os_errors
from t2tflow._records.run_dir import REPORT, Lineage, Status
from t2tflow._records.verdicts import clear_pending_verdict
from t2tflow._reports.repeat import format_reproduction_command, load_run_reproduction
from t2tflow._reports.tracking.following import sync_to_mlflow
from t2tflow._run.advice import give_advice
from t2tflow._run.groups import RunGroup
from t2tflow._run.parent import report_parent
from t2tflow._run.planning.plan import Plan
from t2tflow._run.reporter import Reporter
from t2tflow._run.run import OpenRun, status_for_error
from t2tflow._run.settings import claim_directory, describe_and_check_recipe
from t2tflow._run.stopping import CTRL_C, interrupt_as_cancellation
from t2tflow._storage import parse_location
from t2tflow._storage.digests import code_digest
from t2tflow._storage.files import write_atomically
from t2tflow._storage.removal import removing_scratch_afterwards
from t2tflow.errors import InputError, T2TFlowError, _ContactLostError, _full_message
from t2tflow.results import RunResult

# A new evaluation replaces these fields of a result, even with nothing.
_EVALUATION_FIELDS = ("metrics", "samples", "signatures", "partial", "baselines", "left_out")
# The lineage records the version of each of these packages.
_RECORDED_PACKAGES = (
    "t2tflow",
    "tensor2tensor",
    "tensorflow",
    "tensorflow-estimator",
    "tf-keras",
    "numpy",
    "prefect",
    "sacrebleu",
)
# This completes the message "The run was stopped by ...".
_ERROR_IN_FLOW = "an error elsewhere in its flow"


@contextmanager
def open_plan(plan: Plan, reporter: Reporter, group: RunGroup | None = None) -> Iterator[OpenRun]:
    """Lock the output directory, check the settings, and yield the open run for `plan`.

    However the block ends, the outcome is then stored. Whatever stops the run's `group`, if it has
    one, stops the run too.
    """
    outer = group.stop_controller if group else None
    with ExitStack() as stack:
        with translate_os_errors():
            run = OpenRun(plan, reporter, outer)
            previous_status = None
            if plan.owns_directory:
                if group and group.directory == plan.directory:
                    lock_lost = group.lock_lost
                else:
                    lock_lost = stack.enter_context(plan.directory.locked())
                process.wait_for_last_checkpoint(plan.directory, reporter.log)
                has_running_job = plan.directory.has_running_job(str(plan.backend.token))
                plan.directory.remove_unfinished_export()
                if not has_running_job:
                    stack.enter_context(removing_scratch_afterwards(plan.directory.staging))

                current_plan = plan.replan_if_changed(has_running_job=has_running_job)
                run = OpenRun(
                    current_plan, reporter, outer, lock_lost, has_running_job=has_running_job
                )
                previous_status = plan.directory.read(Status)
                run.save_status()
                if plan.needs_model and not (group and group.tracks_runs):
                    stack.enter_context(_mlflow_tracking(run))

        try:
            with interrupt_as_cancellation():
                with translate_os_errors():
                    # A group shows the back end's warnings once, and not for each run inside it.
                    is_inner = group and plan.owns_directory and plan.directory != group.directory
                    _check_run(run, log_backend_warnings=not is_inner)
                yield run
        except BaseException as error:
            # A task's own error is more informative than what the flow turned it into.
            cause = next((e for e in run.failures.values() if isinstance(e, Exception)), error)
            is_cancelled = status_for_error(error) == "cancelled"
            run.stop_controller.request_stop(CTRL_C if is_cancelled else _ERROR_IN_FLOW)
            run.close()
            _store_outcome(run, previous_status, cause)
            if isinstance(error, T2TFlowError) and error.result is None:
                error.result = run.result
            raise
        run.close()
        _store_outcome(run, previous_status, next(iter(run.failures.values()), None))


def _mlflow_tracking(run: OpenRun) -> AbstractContextManager[None]:
    """Return a context that mirrors the run to MLflow, if its parameters ask for that."""
    return sync_to_mlflow(
        run.params,
        run.directory,
        run.reporter.log,
        run.result.warnings,
        lambda: run.written_settings,
    )


def _check_run(run: OpenRun, *, log_backend_warnings: bool) -> None:
    """Check the back end and the recipe, and tell the user which parent and model were chosen."""
    warnings = run.plan.backend.check(run.plan.stages)
    if log_backend_warnings:
        for text in warnings:
            run.log(text, warning=True)

    if not run.recipe.problem:
        # A run that only predicts with another's model has nothing for T2T to check.
        return
    run.described = describe_and_check_recipe(run)
    report_parent(run)
    recipe = run.recipe
    is_inferred = {"model", "hparams_set"} & set(recipe.inferred)
    if is_inferred and "train" in run.plan.stages and not run.plan.trial:
        run.log(f"The model is {recipe.model}, and the hparams set is {recipe.hparams_set}.")


@translate_os_errors()
def _store_outcome(run: OpenRun, previous: Status | None, error: BaseException | None) -> None:
    """Finalize the run's result, and write its lineage, report and status.

    `previous` is the status that the output directory had before this invocation.
    """
    if error:
        run.result._mark_ended(status_for_error(error), _failure_message(error, run))
    else:
        run.result.status = "succeeded"

    # The error may belong to another run of the same flow, and then this run can still write.
    has_lost_contact = isinstance(error, _ContactLostError) and error.result in (None, run.result)
    if not run.plan.owns_directory or has_lost_contact:
        return
    run.check_lock()

    left_model_unchanged = not error and (not run.dataset or run.directory.has_trained())
    was_refused = isinstance(error, InputError)
    if previous and not run.written_settings and (left_model_unchanged or was_refused):
        run.directory.write(previous)
        if error:
            # `clean` would mistake such a use for that of a run which has been moved away.
            run.plan.data.remove_uses(run.new_dataset_uses)
        return

    if error:
        _store_failure(run)
    else:
        _finish_successful_run(run)
    result = _merge_earlier_stages(run.result, previous)
    if not error:
        run.result.advice = result.advice = give_advice(run, result)
    _record_lineage(run)
    if run.written_settings and run.result.stages.keys() - {"datagen"}:
        _write_report(run, result, previous.result if previous else None)
    run.directory.write(Status(result=result))
    if run.clock:
        run.clock.save(at_once=True)


def _store_failure(run: OpenRun) -> None:
    """Store the status of a run that failed or was cancelled, with its latest checkpoint."""
    if run.written_settings and (latest := run.directory.latest_checkpoint()):
        run.result.global_step = latest.step
        if run.result.checkpoint is None or "train" in run.failures:
            run.set_checkpoint(str(latest.prefix))
    run.save_status()


def _finish_successful_run(run: OpenRun) -> None:
    """Store the settings of a run that has only data, and release an export that had no gate."""
    if run.clock and (text := run.clock.describe_overrun()):
        run.log(text, warning=True)
    if run.dataset and not run.written_settings and not run.directory.has_trained():
        # With the settings stored, a later stage needs no option but the output directory.
        claim_directory(run)
    if "export" in run.result.stages and run.result.export_dir:
        clear_pending_verdict(run.directory, parse_location(run.result.export_dir))


def _failure_message(error: BaseException, run: OpenRun) -> str:
    """Return the text that the run's result gives as its error."""
    source = error.result if isinstance(error, T2TFlowError) else None
    if source is not None and source is not run.result and status_for_error(error) == "failed":
        return f"Its flow stopped because the run in {source.output_dir} failed."
    return _full_message(error) or f"It was interrupted, as by a timeout in Prefect: {error!r}."


def _merge_earlier_stages(result: RunResult, previous: Status | None) -> RunResult:
    """Return `result`, extended with what earlier invocations found about the same checkpoint.

    For example, the metrics from `t2tflow evaluate` are still valid after `t2tflow export`.
    """
    if not previous or {previous.result.status, result.status} != {"succeeded"}:
        return result
    if previous.result.checkpoint != result.checkpoint or "train" in result.stages:
        return result

    updates = {
        name: value for name, value in result if value or value is False or name == "warnings"
    }
    if "evaluate" not in result.stages:
        updates.pop("parent", None)
    if (result.metrics or result.left_out) and "evaluate" in result.stages:
        updates |= {name: getattr(result, name) for name in _EVALUATION_FIELDS}
    updates["stages"] = previous.result.stages | result.stages
    return previous.result.model_copy(update=updates)


def _record_lineage(run: OpenRun) -> None:
    """Add this invocation to the run's history, if it got as far as having a dataset."""
    if run.dataset is None:
        return
    versions = {name: metadata.version(name) for name in _RECORDED_PACKAGES}
    first_stage, *later_stages = run.plan.stages
    is_single_stage_flow = later_stages in ([], ["gate"])
    run.directory.add_lineage(
        Lineage(
            flow=first_stage if is_single_stage_flow else "pipeline",
            started=run.started,
            seconds=round((datetime.now(UTC) - run.started).total_seconds(), 2),
            parameters=non_default_values(run.params),
            recipe=run.recipe,
            hparams=resolve_config(run.recipe, run.description.hparams).hparams,
            data=run.dataset.model_dump(mode="json", include={"id", "location", "survey"}),
            usr_dir_digest=code_digest(run.recipe.usr_dir),
            versions={"python": platform.python_version(), **versions},
            result=run.result,
        )
    )


def _write_report(run: OpenRun, result: RunResult, previous: RunResult | None) -> None:
    """Write the run's HTML report unless it is up to date. A failure is only a warning.

    `result` covers the whole output directory, including stages from earlier invocations.
    """
    path = run.directory.page_path(REPORT)
    has_new_work = any(stage.status != "reused" for stage in run.result.stages.values())
    has_same_outcome = previous is not None and (
        previous.status == result.status and previous.promoted == result.promoted
    )
    try:
        if has_new_work or not has_same_outcome or not path.is_file():
            # Imported here, since the plotting library takes half a second to load.
            from t2tflow._reports.run_page import render_run_page

            if run.plan.trial:
                command = run.plan.trial.command
            else:
                command = format_reproduction_command(
                    load_run_reproduction(run.directory), run.directory
                )
            page = render_run_page(run.directory, result, command, run.evaluation_digest())
            write_atomically(path, page)
    except _ContactLostError:
        raise
    except Exception as error:
        run.log(f"The report was not written: {error!r}", warning=True)
    else:
        run.result.report = result.report = str(path)
