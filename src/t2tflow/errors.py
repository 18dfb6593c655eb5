"""The exceptions that t2tflow raises. Each has a cause, and usually a remedy.

Example:
    try:
        flows.evaluate(output_dir="out")
    except T2TFlowError as error:
        print(error.cause, error.remedy)
"""

from t2tflow.results import RunResult, SweepResult

__all__ = ["InputError", "RunCancelledError", "RunFailedError", "T2TFlowError"]


class T2TFlowError(Exception):
    """The base class of t2tflow's exceptions.

    Args:
        cause: What went wrong. It is kept as the attribute `cause`.
        remedy: What the user can do about it, if known. It is kept as the attribute `remedy`.
    """

    exit_status: int = 1
    """The status with which the command line exits on this error."""
    result: RunResult | SweepResult | None = None
    """How far the run got, as `--json` prints it. None if the run never began."""
    _may_quote_data = False
    """Whether the message may contain user data, and so needs redaction."""
    _redacted: str | None = None
    """The redacted message, which `str` returns while Prefect handles and stores the error."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return self._redacted or _full_message(self)

    def __repr__(self) -> str:
        arguments = [self._redacted] if self._redacted else self.args
        return f"{type(self).__name__}({', '.join(map(repr, arguments))})"


class InputError(T2TFlowError):
    """A parameter, file or directory cannot be used as it was given. The exit status is 2."""

    exit_status = 2


class RunFailedError(T2TFlowError):
    """A stage started but did not produce its output. The exit status is 1."""


class RunCancelledError(T2TFlowError):
    """The run was stopped on request, such as by Ctrl-C or a cancel. The exit status is 130."""

    exit_status = 130


class _CancelCommandError(RunCancelledError):
    """A cancel, such as `t2tflow cancel`, stopped this run but not the process that it is in."""


class _ContactLostError(RunFailedError):
    """The flow cannot reach its bucket or its cluster. A job that it started keeps running."""


class _LockLostError(_ContactLostError):
    """Another run has taken over the output directory, so nothing more may be written to it."""


def _full_message(error: BaseException) -> str:
    """Return an error's unredacted message, for the user's terminal and the output directory."""
    if isinstance(error, T2TFlowError):
        return f"{error.cause}\n{error.remedy}".strip()
    return str(error)
