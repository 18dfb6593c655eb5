"""Decides when a run has to stop early: on a signal, a cancellation, a timeout or a lost lock."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from t2tflow._storage import BucketPath, Location
from t2tflow.errors import (
    RunCancelledError,
    RunFailedError,
    T2TFlowError,
    _CancelCommandError,
    _ContactLostError,
    _LockLostError,
)

RESUME_HINT = "Run the same command, without --restart, to resume from the last checkpoint."
# These complete the message "The run was stopped by ...".
CTRL_C = "Ctrl-C"
SIGTERM = "SIGTERM"
# How often a bucket is checked for a cancel request.
_BUCKET_POLL_SECONDS = 2.0


class StopController:
    """Collects the reasons to stop a run or a group of runs. Long-running work polls it.

    Args:
        timeout: How many seconds the run may take, counted from the creation of this object.
        cancel_request: The file that `t2tflow cancel` writes.
        lock_lost: An event that is set when another run takes over the output directory.
        group: The controller of the enclosing sweep or retraining history. Whatever stops the
            group stops this run too.
    """

    def __init__(
        self,
        timeout: float | None,
        cancel_request: Location | None,
        lock_lost: threading.Event | None = None,
        group: "StopController | None" = None,
    ) -> None:
        self._timeout = timeout
        self._start = time.monotonic()
        self._cancel_request = cancel_request
        self._lock_lost = lock_lost
        self._group = group
        self._requesters: list[str] = []
        self._fatal_error: BaseException | None = None
        self._next_poll = 0.0

    def request_stop(self, requester: str) -> None:
        """Ask the run to stop. `requester` completes the message "The run was stopped by ..."."""
        self._requesters.append(requester)

    def deadline(self) -> float | None:
        """Return the Unix time when the run's or its group's timeout expires, or None."""
        own_deadline = None
        if self._timeout:
            own_deadline = time.time() + self._start + self._timeout - time.monotonic()
        group_deadline = self._group.deadline() if self._group else None
        return min(filter(None, (own_deadline, group_deadline)), default=None)

    def abort(self, error: BaseException) -> None:
        """Stop all runs of the group, because one of them raised an error that is fatal to all."""
        self._fatal_error = self._fatal_error or error

    def raise_if_stopped(self, activity: str) -> None:
        """Raise the reason to stop, if there is one. A timeout's message names `activity`."""
        if reason := self._fatal_error or self.stop_reason(activity):
            raise reason

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        """Turn SIGINT and SIGTERM into stop requests in the block, so that a job can end cleanly.

        Outside the main thread this does nothing.
        """
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def handle_signal(number: int, _frame: object) -> None:
            """Register the signal as a request to stop."""
            self._requesters.append(CTRL_C if number == signal.SIGINT else SIGTERM)

        previous_handlers = {
            number: signal.signal(number, handle_signal)
            for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for number, handler in previous_handlers.items():
                signal.signal(number, handler)

    def stop_reason(self, activity: str) -> T2TFlowError | None:
        """Return the error that the run should stop with, or None if it may continue.

        `activity` says what the run is doing, for the message of a timeout.
        """
        self._poll_cancel_request()
        if self._requesters:
            requester = self._requesters[0]
            is_signal = requester in (CTRL_C, SIGTERM)
            error_class = RunCancelledError if is_signal else _CancelCommandError
            return error_class(f"The run was stopped by {requester}.", RESUME_HINT)
        if self._lock_lost and self._lock_lost.is_set():
            return _LockLostError("Another run took the output directory over from this one.")
        if self._timeout and time.monotonic() - self._start > self._timeout:
            return RunFailedError(
                f"The run passed its --timeout of {self._timeout:g} s ({activity}).", RESUME_HINT
            )
        if self._group and (reason := self._group.stop_reason(activity)):
            return reason
        if self._fatal_error:
            return RunCancelledError("The run was stopped with its sweep.")
        return None

    def _poll_cancel_request(self) -> None:
        """Register a stop request if `t2tflow cancel` has written its file."""
        if self._cancel_request and time.monotonic() >= self._next_poll:
            with suppress(_ContactLostError):
                if self._cancel_request.is_file():
                    self._requesters.append("`t2tflow cancel`")
            if isinstance(self._cancel_request, BucketPath):
                self._next_poll = time.monotonic() + _BUCKET_POLL_SECONDS

    def received_sigterm(self) -> bool:
        """Return True if the run or its group has received SIGTERM."""
        return SIGTERM in self._requesters or bool(self._group and self._group.received_sigterm())

    def should_stop_immediately(self) -> bool:
        """Return True if the user pressed Ctrl-C twice, to stop without a last checkpoint."""
        if self._requesters.count(CTRL_C) > 1:
            return True
        return bool(self._group and self._group.should_stop_immediately())


@contextmanager
def interrupt_as_cancellation() -> Iterator[None]:
    """Turn a KeyboardInterrupt in the block into a RunCancelledError that says how to resume."""
    try:
        yield
    except KeyboardInterrupt:
        raise RunCancelledError("The run was stopped.", RESUME_HINT) from None
