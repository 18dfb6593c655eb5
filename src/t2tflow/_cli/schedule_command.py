"""The `schedule` command, which retrains periodically on this machine.

Runs happen one at a time, and need no Prefect server or worker.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from t2tflow._cli.flow_commands import (
    call_flow,
    dry_run,
    parse_params_as,
    progress_console,
    without_tensorboard,
)
from t2tflow._cli.printing import print_failure, print_line, print_result
from t2tflow._records.groups import LastScheduledRun, record_early_failure
from t2tflow._run.planning.flows import plan_flow
from t2tflow._run.planning.groups import plan_group, require_output_dir
from t2tflow._run.reporter import Reporter
from t2tflow._run.run import OpenRun
from t2tflow._run.settings import describe_recipe
from t2tflow._run.tensorboard import serve_tensorboard
from t2tflow.errors import InputError, RunCancelledError, T2TFlowError, _CancelCommandError
from t2tflow.params import RetrainParams

# Given a time, a timetable returns the time of the first scheduled run after it.
Timetable = Callable[[datetime], datetime]
_CRON_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
# About ten years.
_MAX_INTERVAL_SECONDS = 10 * 366 * 86400


def cron_timetable(expression: str, zone_name: str | None) -> Timetable:
    """Return the timetable of a cron expression, in the named time zone or else the machine's.

    Raises `InputError` if the zone is unknown, or if the expression is invalid or never matches.
    """
    import tzlocal
    from cronsim import CronSim, CronSimError

    expression = _CRON_ALIASES.get(expression.strip(), expression)
    try:
        zone = ZoneInfo(zone_name) if zone_name else tzlocal.get_localzone()
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise InputError(
            f"There is no time zone named {zone_name!r}.", "Give a name such as Europe/Berlin."
        ) from None

    try:
        next(CronSim(expression, datetime.now(zone)))
    except (CronSimError, StopIteration) as error:
        raise InputError(
            f"--cron {expression!r} names no time. {error}".strip(),
            "Write MINUTE HOUR DAY MONTH WEEKDAY in quotes: '0 3 * * *' is 03:00 each day.",
        ) from None

    return lambda moment: next(CronSim(expression, moment.astimezone(zone)))


def interval_timetable(seconds: float, start: datetime) -> Timetable:
    """Return a timetable with a run at each multiple of `seconds` after `start`."""
    if not 1 <= seconds <= _MAX_INTERVAL_SECONDS:
        raise InputError(f"--interval {seconds:g} is out of range.", "Give 1 second or more.")
    step = timedelta(seconds=seconds)
    return lambda moment: start + ((moment - start) // step + 1) * step


def schedule(arguments: argparse.Namespace) -> int:
    """Retrain on a schedule until stopped or `--runs` is reached, and return the last status."""
    params = parse_params_as(arguments, RetrainParams)
    now = datetime.now(UTC)
    if params.restart:
        raise InputError(
            "--restart would train from scratch each time.", "Use `t2tflow retrain` once."
        )
    if arguments.timezone and not arguments.cron:
        raise InputError("--timezone applies to --cron.", "Leave it out.")
    if arguments.runs is not None and arguments.runs < 1:
        raise InputError("--runs is below 1.", "Leave it out to run indefinitely.")

    is_cron = arguments.cron is not None
    next_run_after = (
        cron_timetable(arguments.cron, arguments.timezone)
        if is_cron
        else interval_timetable(arguments.interval, now)
    )
    if arguments.dry_run:
        note = f"first at {next_run_after(now) if is_cron else now:%Y-%m-%d %H:%M:%S %Z}"
        print(dry_run("retrain", params, as_json=arguments.json, notes=[note]))
        return 0

    shared_plan = plan_group(params).shared_data
    if is_cron:
        # A wrong name is refused now, and not in the middle of the night.
        with progress_console():
            describe_recipe(OpenRun(shared_plan, Reporter()), shared_plan.recipe)

    last_run = require_output_dir(params).read(LastScheduledRun)
    if last_run is None:
        last_run = LastScheduledRun(began=now)
        require_output_dir(params).write(last_run)

    # All scheduled runs that were missed since the last one began collapse into a single run.
    due = next_run_after(last_run.began) if is_cron else now
    with serve_tensorboard(params, print_line):
        for _ in range(arguments.runs) if arguments.runs else itertools.count():
            try:
                _sleep_until(due)
            except KeyboardInterrupt:
                # No run was under way, so there is no result to print.
                print_line("t2tflow: Stopped.")
                return RunCancelledError.exit_status
            began = datetime.now(UTC)
            status = _run_scheduled(params, began, as_json=arguments.json)
            due = next_run_after(began)

    return status


def _sleep_until(due: datetime) -> None:
    """Announce the next run if it lies in the future, and sleep until it is due."""
    if time.time() < due.timestamp():
        print_line(f"The next run is at {due:%Y-%m-%d %H:%M:%S %Z}.")
    # Poll the wall clock, because a monotonic clock stops while a laptop is suspended.
    while (remaining := due.timestamp() - time.time()) > 0:
        time.sleep(min(remaining, 5))


def _run_scheduled(params: RetrainParams, began: datetime, *, as_json: bool) -> int:
    """Run the retrain flow once, print its outcome, and return its exit status.

    A failure, or a cancellation from another process, is reported and not raised, so that the
    schedule continues. A local interrupt and a closed output pipe are raised.
    """
    try:
        try:
            result = call_flow("retrain", plan_flow("retrain", without_tensorboard(params)))
        except T2TFlowError as error:
            if isinstance(error, RunCancelledError) and not isinstance(error, _CancelCommandError):
                raise
            print_failure(error, as_json=as_json, one_line=True)
            record_early_failure(require_output_dir(params), error)
            return error.exit_status
        print_result(result, as_json=as_json, one_line=True)
        require_output_dir(params).write(LastScheduledRun(began=began))
    except (RunCancelledError, BrokenPipeError):
        raise
    except Exception as error:
        print_line(f"t2tflow: this run failed unexpectedly: {error!r}")
        return 1

    return 0
