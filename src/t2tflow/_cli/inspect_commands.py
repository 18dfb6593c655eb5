"""The commands that look at a run, or stop it, from another terminal.

`rollback`.

The commands that need the runtime and no flow.

`preview`: the examples that the data options yield.
"""

import argparse
import itertools
import json
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from t2tflow._backends.local.one_off import ask_once
from t2tflow._cli.flow_commands import params_from
from t2tflow._cli.printing import print_line, print_result, printable
from t2tflow._config.params.serving import Tracking
from t2tflow._config.recipe import OwnData
from t2tflow._config.requests import ListNames, Names
from t2tflow._diagnostics.explanations import unknown_name
from t2tflow._records import lease
from t2tflow._records.groups import latest_of, outcome_of
from t2tflow._records.run_dir import Roster, RunDir, Status
from t2tflow._records.serving_dir import ServingDir
from t2tflow._records.verdicts import note_rollback
from t2tflow._reports.tracking.following import move_alias, warn_of_alias
from t2tflow._reports.tracking.sender import require_client
from t2tflow._run.planning.recipe import check_usr_dir
from t2tflow._run.planning.user_data import describe_task, own_data_of
from t2tflow._storage import BucketPath, Location, locate
from t2tflow._storage.digests import size_and_change
from t2tflow._storage.files import write_atomically
from t2tflow._storage.staging import stage_file, with_addresses
from t2tflow.errors import InputError, RunFailedError
from t2tflow.results import RunResult, SweepResult

_LOG_NAME = re.compile(r"(?P<stage>[a-z]+)-(?P<replica>(?P<role>[a-z]+)-\d+)\.log")
_POLL_SECONDS, _BUCKET_POLL_SECONDS = 0.3, 2.0
_CANCEL_SECONDS = 150


def _open(arguments: argparse.Namespace) -> tuple[RunDir, RunResult | SweepResult]:
    """Of a series, the latest member."""
    directory = latest_of(RunDir(locate(arguments.output_dir)))
    result = outcome_of(directory)
    if result is None:
        # This names a bucket that is missing.
        directory.path.is_dir()
        raise InputError(
            f"t2tflow has no run on record in {directory.path}.",
            "Give a run's --output-dir. `t2tflow evaluate` adopts one that plain T2T wrote.",
        )
    return directory, result


def status(arguments: argparse.Namespace) -> int:
    directory, result = _open(arguments)
    print_result(result, as_json=arguments.json)
    roster = directory.read(Roster) if result.status == "running" else None
    if roster and roster.waiting:
        print_line(f"The job is {roster.waiting}.")
    return 0


def cancel(arguments: argparse.Namespace) -> int:
    directory = RunDir(locate(arguments.output_dir))
    if not directory.has_live_flow():
        directory, result = _open(arguments)
        # A sweep that was killed may have left its trials' jobs running.
        for trial in result.trials if isinstance(result, SweepResult) else ():
            if RunDir(locate(str(trial.output_dir))).is_in_use():
                cancel(argparse.Namespace(output_dir=trial.output_dir))
    job = lease.read(directory.job_lease)
    if not job and not directory.is_in_use():
        print_line(f"Nothing is running in {directory.path}.")
        return 0
    write_atomically(directory.cancel_request, "")
    print_line("Asked the run to stop. It saves a checkpoint first.")
    deadline = time.monotonic() + _CANCEL_SECONDS
    # A run that starts in the meantime removes the request, and is not the one that was meant.
    while directory.is_in_use() and directory.cancel_request.exists():
        if time.monotonic() > deadline:
            raise RunFailedError(
                f"The run has not stopped after {_CANCEL_SECONDS} s.",
                "If its process is suspended, resume it or kill it.",
            )
        time.sleep(_pause(directory))
    if job and _open(arguments)[1].status != "cancelled" and directory.cancel_request.exists():
        _clear_job_away(directory, job)
    if outcome := outcome_of(latest_of(directory)):
        print_result(outcome, as_json=False)
    return 0


def _clear_job_away(directory: RunDir, job: lease.Lease) -> None:
    """Do what the job's flow would have done, had it lived."""
    from t2tflow._backends.kubernetes.backend import cancel_unwatched_job

    with directory.locked():
        cancel_unwatched_job(directory, job)
        if status := directory.read(Status):
            status.result._close("cancelled", "The run was stopped by `t2tflow cancel`.")
            if latest := directory.latest_checkpoint():
                status.result.global_step = latest.step
                status.result.checkpoint = str(latest.prefix)
            directory.write(status)


def _pause(directory: RunDir) -> float:
    return _BUCKET_POLL_SECONDS if isinstance(directory.path, BucketPath) else _POLL_SECONDS


def logs(arguments: argparse.Namespace) -> int:
    directory, result = _open(arguments)
    if isinstance(result, SweepResult):
        raise InputError(
            f"{directory.path} holds a sweep, and each trial has its own logs.",
            f"Give a trial's directory, such as {result.trials[0].output_dir}",
        )
    printed: dict[Location, int] = {}
    while True:
        # Asked before reading, so that the last lines are not missed.
        goes_on = arguments.follow and directory.is_in_use()
        for path in _chosen_logs(directory, arguments):
            printed[path] = _print_from(
                stage_file(path), printed.get(path, 0), complete_lines=goes_on
            )
        if not goes_on:
            break
        time.sleep(_pause(directory))
    if not printed and (arguments.replica or arguments.stage):
        names = sorted(path.stem for path in directory.logs.glob("*.log"))
        wanted = "-".join(filter(None, (arguments.stage, arguments.replica)))
        raise unknown_name("log", wanted, [], f"This run has {', '.join(names)}.")
    return 0


def _chosen_logs(directory: RunDir, arguments: argparse.Namespace) -> list[Location]:
    chosen = [
        path
        for path in directory.logs.glob("*.log")
        if (name := _LOG_NAME.fullmatch(path.name))
        and arguments.replica in (None, name["replica"], name["role"])
        and arguments.stage in (None, name["stage"])
    ]
    return sorted(chosen, key=lambda path: size_and_change(path)[1])


def _print_from(path: Path, offset: int, *, complete_lines: bool) -> int:
    with path.open("rb") as log:
        log.seek(offset if offset <= path.stat().st_size else 0)
        offset = log.tell()
        for line in log:
            if complete_lines and not line.endswith(b"\n"):
                break
            offset += len(line)
            print(f"{path.stem} | {printable(line.decode(errors='replace').rstrip())}", flush=True)
    return offset


# The other fields of the record are private.
_PRINTED = {"made", "kind", "source", "gate", "restores"}


def rollback(arguments: argparse.Namespace) -> int:
    serving = ServingDir(locate(arguments.serving_dir))
    if mlflow := Tracking(mlflow=arguments.mlflow).mlflow:
        require_client()
    decisions = serving.decisions() if arguments.list else [serving.roll_back(arguments.to)]
    if not arguments.list:
        note_rollback(serving, decisions[0])
    if not decisions:
        raise InputError(f"No decision is on record in {serving.path}.", "Give a --serving-dir.")
    versions = serving.versions()
    for decision in decisions:
        gate = decision.gate
        outcome = decision.kind.replace("_", " ")
        outcome += f" as version {gate.version}" if gate.version else ""
        outcome += ", which is not there" * bool(gate.version and gate.version not in versions)
        now = serving.export_now(decision)
        source = now or f"an export that is gone from {decision.source}"
        line = f"{decision.made:%Y-%m-%d %H:%M:%S} UTC  {outcome}: {source}. {gate.reason}"
        printed = decision.model_dump(mode="json", include=_PRINTED, exclude_none=True)
        printed |= {"source": str(now)} if now else {"source_is_gone": True}
        print(json.dumps(printed) if arguments.json else printable(line))
    if mlflow:
        move_alias(mlflow, serving, print_line)
    elif not arguments.list:
        warn_of_alias(serving, print_line)
    return 0


_LIST_SECONDS = 300


def registered_names(
    kind: Literal["models", "problems", "hparams-sets"], usr_dir: str | None
) -> list[str]:
    package = locate(usr_dir) if usr_dir else None
    check_usr_dir(package)
    result = ask_once(ListNames(kind=kind, usr_dir=package), _LIST_SECONDS)
    return Names.model_validate(result).names


def list_names(arguments: argparse.Namespace) -> int:
    print("\n".join(registered_names(arguments.kind, arguments.t2t_usr_dir)))
    return 0


if TYPE_CHECKING:
    from t2tflow._data.readers.reading import Example

# JSON may hold these as they are, but a terminal obeys them, or they look like a line's end.
_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def _as_line(example: "Example", own: OwnData) -> str:
    inputs = with_addresses(example.inputs) if example.picture else example.inputs
    record = {"inputs": inputs} if inputs else {}
    record["label" if own.has_labels else "targets"] = example.targets
    is_utf_8 = sys.stdout.encoding.lower() == "utf-8"
    line = json.dumps(record, ensure_ascii=not is_utf_8)
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", line)


def preview(arguments: argparse.Namespace) -> int:
    from t2tflow._data.readers.detection import naming_addresses
    from t2tflow._data.readers.reading import Reading

    if arguments.limit < 0:
        raise InputError("--limit is negative.", "Give 0 for all examples.")
    own = own_data_of(params_from(arguments), None, offline=False)
    if own is None:
        raise InputError("`preview` shows your own data.", "Give --train-data.")
    if arguments.split == "eval" and not own.eval_data:
        raise InputError("--split eval shows --eval-data.", "Give that too.")
    print_line(describe_task(own))
    reading = Reading(own, training=arguments.split == "train")
    with naming_addresses():
        for example in itertools.islice(reading, arguments.limit or None):
            print(_as_line(example, own))
    sys.stdout.flush()
    for layout in reading.tally.layouts:
        print_line(layout)
    for warning in reading.tally.warnings():
        print_line(with_addresses(warning), warning=True)
    if reading.tally.kept == arguments.limit:
        print_line(f"Those are the first {arguments.limit:,}. --limit 0 reads and checks them all.")
    return 0
