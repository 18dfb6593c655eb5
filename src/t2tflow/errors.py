"""The errors that t2tflow raises on purpose. Each names a cause and a remedy."""

from t2tflow.results import RunResult, SweepResult

__all__ = ["InputError", "RunCancelledError", "RunFailedError", "T2TFlowError"]


class T2TFlowError(Exception):
    """The base of this package's errors."""

    exit_status = 1
    result: RunResult | SweepResult | None = None
    """How far the run got, as `--json` prints it. None if it never began."""
    _may_quote_data = False
    _redacted: str | None = None
    """What `str` gives while the error is on its way through Prefect, which stores that."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return self._redacted or _message(self)

    def __repr__(self) -> str:
        arguments = [self._redacted] if self._redacted else self.args
        return f"{type(self).__name__}({', '.join(map(repr, arguments))})"


def _message(error: BaseException) -> str:
    """Return an error's whole message, for the user's terminal and the output directory."""
    return (
        f"{error.cause}\n{error.remedy}".strip() if isinstance(error, T2TFlowError) else str(error)
    )


class InputError(T2TFlowError):
    """A parameter, file or directory cannot be used as it was given."""

    exit_status = 2


class RunFailedError(T2TFlowError):
    """A stage started and did not produce its output."""


class RunCancelledError(T2TFlowError):
    """The run was stopped on request."""

    exit_status = 130


class _CancelledFromAfarError(RunCancelledError):
    """The request was for this run, and not for the process that it is in."""


class _ContactLostError(RunFailedError):
    """The flow cannot see its bucket or its cluster. A job that it started is left running."""


class _LockLostError(_ContactLostError):
    """Another run has the output directory now, so nothing more may be written to it."""
