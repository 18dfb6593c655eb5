"""A flow's progress on standard error: a bar for a terminal, and plain lines for a pipe."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from rich import progress as bars
from rich.console import Console

from t2tflow._cli.printing import format_log_line, print_line
from t2tflow._run.reporter import PROGRESS_LOG, Progress


class _LineHandler(logging.Handler):
    """A log handler that prints messages as plain lines, and skips progress bar updates."""

    def emit(self, record: logging.LogRecord) -> None:
        if not hasattr(record, "progress"):
            print_line(record.getMessage(), warning=record.levelno >= logging.WARNING)


class _ProgressBarHandler(logging.Handler):
    """A log handler that updates a progress bar, and prints other messages above it."""

    def __init__(self, bar: bars.Progress) -> None:
        super().__init__()
        self._bar = bar
        self._task = bar.add_task("starting", total=None, figures="")
        self._is_counting_steps = False

    def emit(self, record: logging.LogRecord) -> None:
        if hasattr(record, "progress"):
            self._update_bar(record.progress)
        elif not getattr(record, "repeats_bar", False):
            warning = record.levelno >= logging.WARNING
            text = format_log_line(record.getMessage(), warning=warning)
            self._bar.console.print(text, style="yellow" if warning else None, soft_wrap=True)

    def _update_bar(self, progress: Progress) -> None:
        """Show the current stage, with its step count or else its current activity."""
        step = progress.heartbeat.step
        if self._is_counting_steps and step is None:
            # A task's total cannot be unset, so the task is replaced.
            self._bar.remove_task(self._task)
            self._task = self._bar.add_task("", total=None, figures="")

        self._is_counting_steps = step is not None
        self._bar.update(
            self._task,
            description=progress.stage,
            completed=step,
            total=progress.last_step if self._is_counting_steps else None,
            figures=progress.summary() if self._is_counting_steps else progress.heartbeat.activity,
        )


@contextmanager
def display_progress() -> Iterator[None]:
    """Show the progress log on standard error for the duration of the block."""
    with ExitStack() as stack:
        handler: logging.Handler = _LineHandler()
        if sys.stderr.isatty():
            bar = bars.Progress(
                bars.TextColumn("{task.description}"),
                bars.BarColumn(bar_width=16),
                bars.TextColumn("{task.fields[figures]}", markup=False),
                console=Console(stderr=True, markup=False, highlight=False, emoji=False),
                transient=True,
                redirect_stdout=False,
                refresh_per_second=4,
            )
            handler = _ProgressBarHandler(stack.enter_context(bar))
        PROGRESS_LOG.addHandler(handler)
        stack.callback(PROGRESS_LOG.removeHandler, handler)
        yield
