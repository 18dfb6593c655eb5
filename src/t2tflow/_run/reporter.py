"""Reports a run's messages and progress as records of one logger, which the command line draws."""

import logging
import time
from dataclasses import dataclass
from datetime import timedelta

from t2tflow._config.job import Heartbeat
from t2tflow._diagnostics.redaction import redact_examples

# The minimum time between two lines of text about training progress.
_PROGRESS_LINE_SECONDS = 10.0

# A record with the attribute `progress` updates the progress bar. A record with `repeats_bar` set
# has the same information as text, and is shown only where there is no bar.
PROGRESS_LOG = logging.getLogger("t2tflow.progress")
PROGRESS_LOG.propagate = False
PROGRESS_LOG.setLevel(logging.INFO)
PROGRESS_LOG.addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Progress:
    """How far a stage has come, according to its leader's latest heartbeat."""

    stage: str
    heartbeat: Heartbeat
    last_step: int
    """The step at which training ends."""

    def summary(self) -> str:
        """Return one line with the step and, where known, the loss, the rate and the time left."""
        heartbeat = self.heartbeat
        parts = [f"step {heartbeat.step}/{self.last_step}"]
        if heartbeat.loss is not None:
            parts.append(f"loss {heartbeat.loss:.4g}")
        if heartbeat.steps_per_second and heartbeat.step is not None:
            seconds_left = round((self.last_step - heartbeat.step) / heartbeat.steps_per_second)
            parts.append(f"{heartbeat.steps_per_second:.3g} steps/s")
            parts.append(f"{timedelta(seconds=seconds_left)} left")
        return ", ".join(parts)


class Reporter:
    """Sends a run's messages and progress to the terminal. A subclass also informs an orchestrator.

    Args:
        name: The name of a run that shares the terminal with others. Its lines start with this
            name, and it has no progress bar.
        share_examples: Whether warnings that go to the orchestrator may quote the user's data.
    """

    def __init__(self, name: str | None = None, *, share_examples: bool = False) -> None:
        self._prefix = f"{name}: " if name else ""
        self.share_examples = share_examples
        self._next_line_time = 0.0
        self._reported_step: int | None = None

    def log(self, text: str, *, warning: bool = False) -> None:
        """Send a message to the orchestrator's log and to the terminal."""
        level = logging.WARNING if warning else logging.INFO
        self._log_to_orchestrator(level, self.redact(text) if warning else text)
        PROGRESS_LOG.log(level, self._prefix + text)

    def redact(self, message: str) -> str:
        """Return a warning or an error without the user's data, unless `share_examples` is set."""
        return message if self.share_examples else redact_examples(message)

    def report_progress(self, progress: Progress) -> None:
        """Update the progress bar, and log a line about training at intervals and at its end."""
        if not self._prefix:
            PROGRESS_LOG.info("", extra={"progress": progress})

        step = progress.heartbeat.step
        if step is None or progress.heartbeat.loss is None or step == self._reported_step:
            return
        if time.monotonic() < self._next_line_time and step < progress.last_step:
            return
        self._next_line_time = time.monotonic() + _PROGRESS_LINE_SECONDS
        self._reported_step = step

        text = f"{progress.stage}: {progress.summary()}"
        self._log_to_orchestrator(logging.INFO, text)
        PROGRESS_LOG.info(self._prefix + text, extra={"repeats_bar": not self._prefix})
        self._report_percent(100 * step / progress.last_step)

    def _log_to_orchestrator(self, level: int, text: str) -> None:
        """Write a message to the orchestrator's log. The base class has no orchestrator."""

    def _report_percent(self, percent: float) -> None:
        """Update the orchestrator's progress bar. The base class has no orchestrator."""
