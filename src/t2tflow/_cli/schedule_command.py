"""`schedule`: retraining from this machine, one run at a time, with no server or worker."""

import argparse
import itertools
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from t2tflow._cli.flow_commands import (
    call_flow,
    dry_run,
    options_from,
    showing_progress,
    without_tensorboard,
)
from t2tflow._cli.printing import print_failure, print_line, print_result
from t2tflow._records.groups import LastTurn, note_refusal
from t2tflow._run.planning.groups import directory_of, plan_flow, plan_group
from t2tflow._run.reporter import Reporter
from t2tflow._run.run import OpenRun
from t2tflow._run.settings import describe
from t2tflow._run.tensorboard import tensorboard_beside
from t2tflow.errors import InputError, RunCancelledError, T2TFlowError, _CancelledFromAfarError
from t2tflow.params import RetrainParams

# From one moment to the first turn after it.
Timetable = Callable[[datetime], datetime]
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
_LONGEST_INTERVAL = 10 * 366 * 86400


def by_cron(expression: str, zone_name: str | None) -> Timetable:
    import tzlocal
    from cronsim import CronSim, CronSimError

    expression = _NICKNAMES.get(expression.strip(), expression)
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


def by_interval(seconds: float, start: datetime) -> Timetable:
    if not 1 <= seconds <= _LONGEST_INTERVAL:
        raise InputError(f"--interval {seconds:g} is out of range.", "Give 1 second or more.")
    step = timedelta(seconds=seconds)
    return lambda moment: start + ((moment - start) // step + 1) * step


def schedule(arguments: argparse.Namespace) -> int:
    params, now = options_from(arguments, RetrainParams), datetime.now(UTC)
    if params.restart:
        raise InputError("--restart would train anew each time.", "Use `t2tflow retrain` once.")
    if arguments.timezone and not arguments.cron:
        raise InputError("--timezone applies to --cron.", "Leave it out.")
    if arguments.runs is not None and arguments.runs < 1:
        raise InputError("--runs is below 1.", "Leave it out to go on for ever.")
    is_cron = arguments.cron is not None
    after = (
        by_cron(arguments.cron, arguments.timezone)
        if is_cron
        else by_interval(arguments.interval, now)
    )
    if arguments.dry_run:
        first = f"first at {after(now) if is_cron else now:%Y-%m-%d %H:%M:%S %Z}"
        print(dry_run("retrain", params, as_json=arguments.json, notes=[first]))
        return 0
    shared = plan_group(params).shared_data
    if is_cron:
        # A wrong name is refused now, and not in the middle of the night.
        with showing_progress():
            describe(OpenRun(shared, Reporter()), shared.recipe)
    last = directory_of(params).read(LastTurn)
    if last is None:
        directory_of(params).write(last := LastTurn(began=now))
    # However many turns have passed since the last run began, they make one run.
    due = after(last.began) if is_cron else now
    with tensorboard_beside(params, print_line):
        for _ in range(arguments.runs) if arguments.runs else itertools.count():
            try:
                _sleep_until(due)
            except KeyboardInterrupt:
                # No run was under way, so there is no result to print.
                print_line("t2tflow: Stopped.")
                return RunCancelledError.exit_status
            began = datetime.now(UTC)
            status = _take_turn(params, began, as_json=arguments.json)
            due = after(began)
    return status


def _sleep_until(due: datetime) -> None:
    if time.time() < due.timestamp():
        print_line(f"The next run is at {due:%Y-%m-%d %H:%M:%S %Z}.")
    # By the wall clock, in short naps: a monotonic one stands still while a laptop sleeps.
    while (left := due.timestamp() - time.time()) > 0:
        time.sleep(min(left, 5))


def _take_turn(params: RetrainParams, began: datetime, *, as_json: bool) -> int:
    """A run that fails is reported, and the schedule goes on."""
    try:
        try:
            result = call_flow("retrain", plan_flow("retrain", without_tensorboard(params)))
        except T2TFlowError as error:
            if isinstance(error, RunCancelledError) and not isinstance(
                error, _CancelledFromAfarError
            ):
                raise
            print_failure(error, as_json=as_json, one_line=True)
            note_refusal(directory_of(params), error)
            return error.exit_status
        print_result(result, as_json=as_json, one_line=True)
        directory_of(params).write(LastTurn(began=began))
    except (RunCancelledError, BrokenPipeError):
        raise
    except Exception as error:
        print_line(f"t2tflow: this run broke off: {error!r}")
        return 1
    return 0
