"""Shows a run's log, training progress and final summary in Prefect's UI."""

import contextvars
import logging
import string
import threading
from collections.abc import Iterable, Sequence
from typing import cast
from uuid import UUID

from prefect.artifacts import (
    create_markdown_artifact,
    create_progress_artifact,
    update_progress_artifact,
)
from prefect.exceptions import MissingContextError
from prefect.logging import get_run_logger
from prefect.runtime import flow_run
from prefect.states import Completed

from t2tflow._config.metrics import (
    describe_baseline,
    describe_comparison,
    describe_coverage,
    describe_effects,
    describe_gap,
    describe_index,
    describe_sweep_baseline,
    describe_ties,
)
from t2tflow._prefect.cancelling import wait_for_server
from t2tflow._prefect.internals import BLOCKING
from t2tflow._records.model_scores import headline_scores
from t2tflow._records.sharing import shareable_result
from t2tflow._reports.data_summary import describe_dataset
from t2tflow._run.reporter import Reporter
from t2tflow.errors import T2TFlowError
from t2tflow.results import RunResult, SweepResult

_SEND_WAIT_SECONDS = 5


class PrefectReporter(Reporter):
    """A reporter that writes to the flow run's log and updates a progress artifact."""

    _artifact: UUID | None = None
    _sender: threading.Thread | None = None

    def _log_to_orchestrator(self, level: int, text: str) -> None:
        """Write to the Prefect run's logger, or to t2tflow's own logger outside a run."""
        try:
            get_run_logger().log(level, text)
        except MissingContextError:
            logging.getLogger("t2tflow").log(level, text)

    def _report_percent(self, percent: float) -> None:
        """Send the training progress to Prefect from a background thread.

        An unreachable server would otherwise block the supervisor, and so delay a stop. An update
        is dropped while the previous one is in flight, unless it is the last.
        """
        if not flow_run.id:
            return
        is_last = percent >= 100
        previous_sender = self._sender
        if previous_sender and previous_sender.is_alive() and not is_last:
            return
        self._sender = threading.Thread(
            target=contextvars.copy_context().run,
            args=(self._send_progress, percent, previous_sender),
            daemon=True,
        )
        self._sender.start()
        if is_last:
            self._sender.join(_SEND_WAIT_SECONDS)

    def _send_progress(self, percent: float, previous_sender: threading.Thread | None) -> None:
        """Create or update the progress artifact after the previous update. Errors are logged."""
        if previous_sender:
            previous_sender.join(_SEND_WAIT_SECONDS)
        try:
            if self._artifact is None:
                artifact_id = create_progress_artifact(percent, description="Training", **BLOCKING)
                self._artifact = cast(UUID, artifact_id)
            else:
                update_progress_artifact(self._artifact, percent, **BLOCKING)
        except Exception as error:
            self._log_to_orchestrator(
                logging.DEBUG, f"The progress artifact was not updated: {error!r}"
            )


def _is_not_explained_error(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], T2TFlowError))


def hide_tracebacks_of_explained_errors() -> None:
    """Keep Prefect from logging tracebacks of t2tflow's errors, which have a cause and a remedy."""
    for name in ("prefect.flow_runs", "prefect.task_runs"):
        logging.getLogger(name).addFilter(_is_not_explained_error)


def _escape_markdown(value: object) -> str:
    """Return `value` as one line of literal Markdown, which cannot be a link, an image or a tag."""
    plain = " ".join(str(value).split())
    return "".join(
        f"&#{ord(char)};" if char in string.punctuation and char not in ".,-" else char
        for char in plain
    )


def _markdown_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table with escaped cells, or an empty string if there are no rows."""
    lines = ["| " + " | ".join(map(_escape_markdown, row)) + " |" for row in rows]
    rule = "|" + " --- |" * len(header)
    return "\n".join(["| " + " | ".join(header) + " |", rule, *lines]) if lines else ""


def publish_summary(result: RunResult | SweepResult, reporter: Reporter) -> None:
    """Store a summary of `result` as a Markdown artifact of the current flow run.

    User data is left out unless the reporter shares examples. A failure to store the artifact is
    only a warning.
    """
    if not reporter.share_examples:
        result = shareable_result(result)
    text = sweep_markdown(result) if isinstance(result, SweepResult) else summary_markdown(result)
    wait_for_server(reporter)
    try:
        if flow_run.id:
            create_markdown_artifact(
                text, description=_escape_markdown(result.output_dir or "t2tflow"), **BLOCKING
            )
    except Exception as error:
        reporter.log(f"The summary was not stored in Prefect: {error!r}", warning=True)


def final_state(result: RunResult | SweepResult) -> object:
    """Return a flow's return value: `result`, or a NotPromoted state if the gate rejected it."""
    gated_run = result.best if isinstance(result, SweepResult) else result
    if gated_run and gated_run.gate and not gated_run.promoted:
        return Completed(name="NotPromoted", message=gated_run.gate.reason, data=result)
    return result


def sweep_markdown(result: SweepResult) -> str:
    """Return a sweep's summary as Markdown: the winner's verdict, the trials, and its details."""
    rows = (
        (
            trial.name,
            trial.status,
            trial.scored_step or "",
            "" if trial.score is None else f"{trial.score:.4g}",
            describe_gap(trial),
            trial.error or "",
        )
        for trial in result.trials
    )
    header = ("trial", "status", "step", _escape_markdown(result.rank_by), "behind the winner")
    notes = {
        "baseline": describe_sweep_baseline(result),
        "ties": describe_ties(result),
        "what mattered": describe_effects(result),
    }
    best = result.best
    parts = (
        _verdict_markdown(best) if best else "",
        f"The winner is {_escape_markdown(best.name)}." if best else "",
        _markdown_table((*header, "cause"), rows),
        *(_markdown_table((title,), [(text,)]) for title, text in notes.items() if text),
        _markdown_table(("report",), [(result.report,)] if result.report else []),
        f"### The winner\n\n{_details_markdown(best)}" if best else "",
    )
    return "\n\n".join(filter(None, parts))


def _verdict_markdown(result: RunResult) -> str:
    """Return what a reader wants first of a run: how it ended, its main scores, and the advice."""
    outcome = result.status.replace("_", " ").capitalize()
    if result.gate:
        version = result.gate.version
        outcome = f"Promoted as version {version}" if result.promoted else "Not promoted"
    scores = headline_scores(result)
    figures = ", ".join(f"{score.metric} {score.value:.4g}" for score in scores)
    sentences = [result.error, result.gate and result.gate.reason, *(result.advice or ())]
    if scores and (baseline := scores[0].baseline):
        sentences.insert(0, f"The baseline is {baseline.score:.4g}, by {baseline.description}.")
    heading = f"### {outcome}: {figures}" if figures else f"### {outcome}"
    return "\n\n".join([heading, *map(_escape_markdown, filter(None, sentences))])


def summary_markdown(result: RunResult) -> str:
    """Return a run's summary as Markdown: the verdict, and then the details."""
    return f"{_verdict_markdown(result)}\n\n{_details_markdown(result)}"


def _details_markdown(result: RunResult) -> str:
    """Return a run's warnings, metrics, paths and timings as tables, without the empty ones."""
    facts = {
        "report": result.report,
        "export": result.export_dir,
        "index": describe_index(result.index) or None,
        "checkpoint": result.checkpoint,
        "step": result.global_step,
        "steps per second": result.steps_per_second,
        "trained-on examples left out": result.left_out,
        **describe_comparison(result.comparison),
    }
    parts = (
        _markdown_table(("warning",), ((warning,) for warning in result.warnings)),
        _markdown_table(
            ("metric", "value", "baseline"),
            (
                (
                    name,
                    f"{value:.4g} {describe_coverage(result.partial, name)}".strip(),
                    describe_baseline(result.baselines, name),
                )
                for name, value in result.metrics.items()
            ),
        ),
        _markdown_table(
            ("input", "prediction", "reference"),
            ((sample.inputs, sample.answer, sample.reference) for sample in result.samples),
        ),
        _markdown_table(
            ("run", result.status),
            ((name, value) for name, value in facts.items() if value is not None),
        ),
        _markdown_table(
            ("data", "statistics"), describe_dataset(result.data).items() if result.data else ()
        ),
        _markdown_table(
            ("stage", "status", "seconds"),
            ((name, stage.status, stage.seconds) for name, stage in result.stages.items()),
        ),
        _markdown_table(
            ("replica", "batches", "restarts"),
            (
                (f"{replica.role}-{replica.index}", replica.steps, replica.restarts)
                for replica in result.replicas
            ),
        ),
        _markdown_table(("metric", "signature"), (result.signatures or {}).items()),
    )
    return "\n\n".join(filter(None, parts))
