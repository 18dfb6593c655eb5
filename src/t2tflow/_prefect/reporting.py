"""A run's lines and progress, in Prefect's UI.

The summary that a run leaves in Prefect.
"""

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

from t2tflow._config.metrics import part_in_words
from t2tflow._prefect.cancelling import await_server
from t2tflow._prefect.internals import BLOCKING
from t2tflow._records.sharing import shareable_result
from t2tflow._reports.data_summary import in_words
from t2tflow._run.reporter import Reporter
from t2tflow.results import RunResult, SweepResult

_LAST_SECONDS = 5


class PrefectReporter(Reporter):
    _artifact: UUID | None = None
    _sender: threading.Thread | None = None

    def _log(self, level: int, text: str) -> None:
        try:
            get_run_logger().log(level, text)
        except MissingContextError:
            logging.getLogger("t2tflow").log(level, text)

    def _note_percent(self, percent: float) -> None:
        """In a thread, since a server that is away would hold up the supervisor, and so a stop."""
        if not flow_run.id:
            return
        is_last, earlier = percent >= 100, self._sender
        if earlier and earlier.is_alive() and not is_last:
            return
        self._sender = threading.Thread(
            target=contextvars.copy_context().run, args=(self._send, percent, earlier), daemon=True
        )
        self._sender.start()
        if is_last:
            self._sender.join(_LAST_SECONDS)

    def _send(self, percent: float, earlier: threading.Thread | None) -> None:
        if earlier:
            earlier.join(_LAST_SECONDS)
        try:
            if self._artifact is None:
                made = create_progress_artifact(percent, description="Training", **BLOCKING)
                self._artifact = cast(UUID, made)
            else:
                update_progress_artifact(self._artifact, percent, **BLOCKING)
        except Exception as error:
            self._log(logging.DEBUG, f"The progress artifact was not updated: {error!r}")


def _text(value: object) -> str:
    """`value` as Markdown that shows exactly its text, and never a link, an image or a tag."""
    plain = " ".join(str(value).split())
    return "".join(
        f"&#{ord(c)};" if c in string.punctuation and c not in ".,-" else c for c in plain
    )


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = ["| " + " | ".join(map(_text, row)) + " |" for row in rows]
    rule = "|" + " --- |" * len(header)
    return "\n".join(["| " + " | ".join(header) + " |", rule, *lines]) if lines else ""


def leave_summary(result: RunResult | SweepResult, reporter: Reporter) -> None:
    if not reporter.share_examples:
        result = shareable_result(result)
    text = sweep_markdown(result) if isinstance(result, SweepResult) else summary_markdown(result)
    await_server(reporter)
    try:
        if flow_run.id:
            create_markdown_artifact(
                text, description=_text(result.output_dir or "t2tflow"), **BLOCKING
            )
    except Exception as error:
        reporter.line(f"The summary was not stored in Prefect: {error!r}", warning=True)


def final_state(result: RunResult | SweepResult) -> object:
    """What a flow is to return."""
    judged = result.best if isinstance(result, SweepResult) else result
    if judged and judged.gate and not judged.promoted:
        return Completed(name="NotPromoted", message=judged.gate.reason, data=result)
    return result


def sweep_markdown(result: SweepResult) -> str:
    rows = (
        (
            t.name,
            t.status,
            t.global_step or "",
            "" if t.score is None else f"{t.score:.4g}",
            t.error or "",
        )
        for t in result.trials
    )
    parts = (
        _table(("trial", "status", "step", _text(result.rank_by), "cause"), rows),
        _table(("report",), [(result.report,)] if result.report else []),
        f"### The winner\n\n{summary_markdown(result.best)}" if result.best else "",
    )
    return "\n\n".join(filter(None, parts))


def summary_markdown(result: RunResult) -> str:
    facts = {
        "promoted": result.gate and f"{'yes' if result.promoted else 'NO'}. {result.gate.reason}",
        "step": result.global_step,
        "steps a second": result.steps_per_second,
        "checkpoint": result.checkpoint,
        "export": result.export_dir,
        "report": result.report,
    }
    parts = (
        _table(("run", result.status), ((k, v) for k, v in facts.items() if v is not None)),
        _table(
            ("stage", "status", "seconds"),
            ((name, stage.status, stage.seconds) for name, stage in result.stages.items()),
        ),
        _table(
            ("replica", "batches", "restarts"),
            ((f"{r.role}-{r.index}", r.steps, r.restarts) for r in result.replicas),
        ),
        _table(("data", "statistics"), in_words(result.data).items() if result.data else ()),
        _table(
            ("metric", "value"),
            (
                (k, f"{v:.4g} {part_in_words(result.partial, k)}".strip())
                for k, v in result.metrics.items()
            ),
        ),
        _table(("metric", "signature"), (result.signatures or {}).items()),
        _table(
            ("input", "answer", "reference"),
            ((sample.inputs, sample.answer, sample.reference) for sample in result.samples),
        ),
        _table(("warning",), ((warning,) for warning in result.warnings)),
    )
    return "\n\n".join(filter(None, parts))
