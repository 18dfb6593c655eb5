"""What a run is doing, as records of one logger. The command line draws them."""

import logging
import time
from dataclasses import dataclass
from datetime import timedelta

from t2tflow._config.job import Heartbeat
from t2tflow._diagnostics.redaction import without_examples

_LINE_SECONDS = 10.0

# A record with `progress` is for a bar, and one with `repeats_bar` for where there is none.
PROGRESS_LOG = logging.getLogger("t2tflow.progress")
PROGRESS_LOG.propagate = False
PROGRESS_LOG.setLevel(logging.INFO)
PROGRESS_LOG.addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Progress:
    stage: str
    heartbeat: Heartbeat
    last_step: int

    def figures(self) -> str:
        """The loss, the rate and the time left, as far as they are known."""
        heartbeat, parts = self.heartbeat, []
        if heartbeat.loss is not None:
            parts.append(f"loss {heartbeat.loss:.4g}")
        if heartbeat.steps_per_second and heartbeat.step is not None:
            left = timedelta(
                seconds=round((self.last_step - heartbeat.step) / heartbeat.steps_per_second)
            )
            parts += [f"{heartbeat.steps_per_second:.3g} steps/s", f"{left} left"]
        return ", ".join(parts)

    def line(self) -> str:
        return f"step {self.heartbeat.step}/{self.last_step}, {self.figures()}".removesuffix(", ")


class Reporter:
    def __init__(self, name: str | None = None, *, share_examples: bool = False) -> None:
        """A run that shares a terminal gives its `name`. Its lines begin so, and it has no bar."""
        self._prefix = f"{name}: " if name else ""
        self.share_examples = share_examples
        self._next_line = 0.0
        self._reported_step: int | None = None

    def line(self, text: str, *, warning: bool = False) -> None:
        level = logging.WARNING if warning else logging.INFO
        self._log(level, self.shareable(text) if warning else text)
        PROGRESS_LOG.log(level, self._prefix + text)

    def shareable(self, message: str) -> str:
        """Return a warning or an error as an orchestrator may store it."""
        return message if self.share_examples else without_examples(message)

    def progress(self, progress: Progress) -> None:
        if not self._prefix:
            PROGRESS_LOG.info("", extra={"progress": progress})
        step = progress.heartbeat.step
        if step is None or progress.heartbeat.loss is None or step == self._reported_step:
            return
        if time.monotonic() < self._next_line and step < progress.last_step:
            return
        self._next_line, self._reported_step = time.monotonic() + _LINE_SECONDS, step
        text = f"{progress.stage}: {progress.line()}"
        self._log(logging.INFO, text)
        PROGRESS_LOG.info(self._prefix + text, extra={"repeats_bar": not self._prefix})
        self._note_percent(100 * step / progress.last_step)

    def _log(self, level: int, text: str) -> None:
        """For an orchestrator's own log."""

    def _note_percent(self, percent: float) -> None:
        """For an orchestrator's own bar."""
