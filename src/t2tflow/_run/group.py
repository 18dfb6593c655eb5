"""A directory of runs, held by the flow that makes them: a sweep, or a series."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from t2tflow._diagnostics.os_errors import explaining_os_errors
from t2tflow._records.run_dir import RunDir, Status
from t2tflow._records.sweep import SweepStatus
from t2tflow._run.run import status_after
from t2tflow._run.stopping import Stopping, naming_stops
from t2tflow.errors import InputError, T2TFlowError, _ContactLostError, _message
from t2tflow.results import RunResult


@dataclass(frozen=True)
class RunGroup:
    directory: RunDir
    stopping: Stopping
    """What stops it stops each of its runs."""
    last_warnings: list[str] = field(default_factory=list)
    """Those that come up as it is closed."""

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """For what comes before its first run. Until then, `status` shows this."""
        self.directory.write(Status(result=RunResult(status="running")))
        try:
            with naming_stops():
                yield
        except _ContactLostError:
            raise
        except Exception as error:
            known = error.result if isinstance(error, T2TFlowError) else None
            result = known if isinstance(known, RunResult) else RunResult(status="running")
            result._close(status_after(error), _message(error))
            if isinstance(error, InputError) and self.directory.read(SweepStatus):
                # A refused command has changed nothing, so the sweep's status stands.
                self.directory.forget(Status)
            else:
                self.directory.write(Status(result=result))
            raise
        self.directory.forget(Status)


@contextmanager
def holding(
    directory: RunDir, timeout: float | None, outer: Stopping | None = None
) -> Iterator[RunGroup]:
    with explaining_os_errors(), directory.locked() as lock_lost, naming_stops():
        yield RunGroup(directory, Stopping(timeout, directory.cancel_request, lock_lost, outer))
