"""What surrounds a run's tasks: the lock, the first checks, the status and the lineage.

The record of where a run's model came from.

Writes the report of a run. One that fails is a warning, and fails nothing.
"""

import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from datetime import UTC, datetime
from importlib import metadata

from t2tflow._backends.local import process
from t2tflow._config.params.base import given_in
from t2tflow._config.resolved import resolve_config
from t2tflow._diagnostics.explanations import explaining_os_errors
from t2tflow._records.run_dir import REPORT, Lineage, Status
from t2tflow._records.verdicts import release_from_gate
from t2tflow._reports.repeat import command_of, repeat_of_run
from t2tflow._reports.tracking.following import following
from t2tflow._run.parent import announce_parent
from t2tflow._run.planning.plan import Plan
from t2tflow._run.reporter import Reporter
from t2tflow._run.run import OpenRun, status_after
from t2tflow._run.settings import checked_description, claim_directory
from t2tflow._run.stopping import CTRL_C, Stopping, naming_stops
from t2tflow._storage import locate
from t2tflow._storage.digests import code_digest
from t2tflow._storage.files import write_atomically
from t2tflow._storage.removal import using_scratch
from t2tflow.errors import InputError, T2TFlowError, _ContactLostError, _message
from t2tflow.results import RunResult

_PACKAGES = (
    "t2tflow",
    "tensor2tensor",
    "tensorflow",
    "tensorflow-estimator",
    "tf-keras",
    "numpy",
    "prefect",
    "sacrebleu",
)


def record_lineage(run: OpenRun) -> None:
    """Add this invocation to the history, if it got as far as having data."""
    if run.dataset is None:
        return
    versions = {name: metadata.version(name) for name in _PACKAGES}
    stages = run.plan.stages
    run.directory.add_lineage(
        Lineage(
            flow=stages[0] if stages[1:] in ((), ("gate",)) else "pipeline",
            started=run.started,
            seconds=round((datetime.now(UTC) - run.started).total_seconds(), 2),
            parameters=given_in(run.params),
            recipe=run.recipe,
            hparams=resolve_config(run.recipe, run.description.hparams).hparams,
            data=run.dataset.model_dump(mode="json", include={"id", "location", "survey"}),
            usr_dir_digest=code_digest(run.recipe.usr_dir),
            versions={"python": platform.python_version(), **versions},
            result=run.result,
        )
    )


def report_run(run: OpenRun, result: RunResult, before: RunResult | None) -> None:
    """`result` is the directory's, which after one stage says more than the invocation's."""
    place = run.directory.place_for(REPORT)
    is_news = any(stage.status != "reused" for stage in run.result.stages.values())
    is_same = before and (before.status, before.promoted) == (result.status, result.promoted)
    try:
        if is_news or not is_same or not place.is_file():
            # Imported here, since the plotting library takes half a second.
            from t2tflow._reports.run_page import run_page

            trial, here = run.plan.trial, run.directory
            command = trial.command if trial else command_of(repeat_of_run(here), here)
            write_atomically(place, run_page(run.directory, result, command, run.scored_as()))
    except _ContactLostError:
        raise
    except Exception as error:
        run.say(f"The report was not written: {error!r}", warning=True)
    else:
        run.result.report = result.report = str(place)


_BY_AN_ERROR = "an error elsewhere in its flow"


@contextmanager
def opened(plan: Plan, reporter: Reporter, group: Stopping | None = None) -> Iterator[OpenRun]:
    with ExitStack() as stack:
        with explaining_os_errors():
            run, before = OpenRun(plan, reporter, group), None
            if plan.owns_directory:
                lock_lost = stack.enter_context(plan.directory.locked())
                process.await_end(plan.directory, reporter.line)
                has_job = plan.directory.has_job_of(str(plan.backend.token))
                plan.directory.remove_unfinished_export()
                if not has_job:
                    stack.enter_context(using_scratch(plan.directory.staging))
                current = plan.under_lock(has_job=has_job)
                run = OpenRun(current, reporter, group, lock_lost, has_job=has_job)
                before = plan.directory.read(Status)
                run.save_status()
                if plan.needs_model and not group:
                    stack.enter_context(_tracking(run))
        try:
            with naming_stops():
                with explaining_os_errors():
                    _check(run, warns=not (group and plan.owns_directory))
                yield run
        except BaseException as error:
            # Its own failure says more than what the flow made of that.
            cause = next((e for e in run.failures.values() if isinstance(e, Exception)), error)
            run.stopping.request(CTRL_C if status_after(error) == "cancelled" else _BY_AN_ERROR)
            run.close()
            _record_end(run, before, cause)
            if isinstance(error, T2TFlowError) and error.result is None:
                error.result = run.result
            raise
        run.close()
        _record_end(run, before, next(iter(run.failures.values()), None))


def _tracking(run: OpenRun) -> AbstractContextManager[None]:
    """A group tracks its own runs."""
    say, warnings = run.reporter.line, run.result.warnings
    return following(run.params, run.directory, say, warnings, lambda: run.claimed)


def _check(run: OpenRun, *, warns: bool) -> None:
    """A group has given the warnings for all its runs."""
    warnings = run.plan.backend.check()
    for text in warnings if warns else ():
        run.say(text, warning=True)
    run.described = checked_description(run)
    announce_parent(run)
    recipe = run.recipe
    if {"model", "hparams_set"} & set(recipe.inferred) and "train" in run.plan.stages:
        run.say(f"The model is {recipe.model}, with {recipe.hparams_set}.")


@explaining_os_errors()
def _record_end(run: OpenRun, before: Status | None, error: BaseException | None) -> None:
    if error:
        run.result._close(status_after(error), _cause_of(error, run))
    else:
        run.result.status = "succeeded"
    # The error may be that of another run of the same flow.
    is_cut_off = isinstance(error, _ContactLostError) and error.result in (None, run.result)
    if not run.plan.owns_directory or is_cut_off:
        return
    run.check_lock()
    is_idle = not error and (not run.dataset or run.directory.has_trained())
    if before and not run.claimed and (is_idle or isinstance(error, InputError)):
        # What was refused, or did not touch the model, leaves the directory's status as it was.
        run.directory.write(before)
        if error:
            # `clean` would take such a use for that of a run which has been moved away.
            run.plan.data.forget_uses(run.new_uses)
        return
    if error and run.claimed and (latest := run.directory.latest_checkpoint()):
        run.result.global_step = latest.step
        if run.result.checkpoint is None or "train" in run.failures:
            run.turn_to(str(latest.prefix))
    if error:
        run.save_status()
    elif run.dataset and not run.claimed and not run.directory.has_trained():
        # So that a later stage needs no more than the output directory.
        claim_directory(run)
    if not error and "export" in run.result.stages and run.result.export_dir:
        release_from_gate(run.directory, locate(run.result.export_dir))
    record_lineage(run)
    result = _with_earlier_stages(run.result, before)
    if run.claimed and run.result.stages.keys() - {"datagen"}:
        report_run(run, result, before.result if before else None)
    run.directory.write(Status(result=result))


def _cause_of(error: BaseException, run: OpenRun) -> str:
    other = error.result if isinstance(error, T2TFlowError) else None
    if other is not None and other is not run.result and status_after(error) == "failed":
        return f"Its flow broke off when the run in {other.output_dir} failed."
    return _message(error) or f"It was interrupted, as by a timeout in Prefect: {error!r}."


def _with_earlier_stages(result: RunResult, before: Status | None) -> RunResult:
    """What other stages said of the same checkpoint still holds after one stage on its own."""
    if not before or {before.result.status, result.status} != {"succeeded"}:
        return result
    if before.result.checkpoint != result.checkpoint or "train" in result.stages:
        return result
    news = {name: value for name, value in result if value or value is False or name == "warnings"}
    if "evaluate" not in result.stages:
        news.pop("parent", None)
    if result.metrics and "evaluate" in result.stages:
        news["partial"] = result.partial
    return before.result.model_copy(update=news | {"stages": before.result.stages | result.stages})
