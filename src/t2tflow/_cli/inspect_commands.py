"""The commands that run no flow: `status`, `cancel`, `logs`, `rollback`, `list` and `preview`."""

import argparse
import itertools
import json
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from t2tflow._backends.local.one_off import run_request
from t2tflow._cli.flow_commands import parse_params
from t2tflow._cli.printing import print_line, print_result, printable
from t2tflow._config.outputs import split_labels
from t2tflow._config.params.serving import TrackingParams
from t2tflow._config.recipe import UserData
from t2tflow._config.requests import ListNames, Names
from t2tflow._diagnostics.explanations import unknown_name_error
from t2tflow._records import lease
from t2tflow._records.groups import current_result, latest_status_dir
from t2tflow._records.run_dir import MembershipRecord, RunDir, Status
from t2tflow._records.serving_dir import Decision, ServingDir
from t2tflow._records.verdicts import record_rollback
from t2tflow._reports.tracking.following import move_alias, warn_of_stale_alias
from t2tflow._reports.tracking.sender import require_client
from t2tflow._run.planning.recipe import check_usr_dir
from t2tflow._run.planning.user_data import describe_task, resolve_user_data
from t2tflow._storage import BucketPath, Location, parse_location
from t2tflow._storage.digests import size_and_change_token
from t2tflow._storage.files import write_atomically
from t2tflow._storage.staging import restore_bucket_addresses, stage_file
from t2tflow.errors import InputError, RunFailedError
from t2tflow.results import RunResult, SweepResult

if TYPE_CHECKING:
    from t2tflow._data.readers.reading import Example

_LOG_NAME = re.compile(r"(?P<stage>[a-z]+)-(?P<replica>(?P<role>[a-z]+)-\d+)\.log")
_POLL_SECONDS = 0.3
_BUCKET_POLL_SECONDS = 2.0
_CANCEL_TIMEOUT_SECONDS = 150
_LIST_TIMEOUT_SECONDS = 300
# `rollback --json` prints these fields of a decision. The others are private.
_PUBLIC_DECISION_FIELDS = {"made", "kind", "source", "gate", "restores"}
# JSON allows these characters unescaped, but a terminal obeys them or they look like line breaks.
_UNSAFE_CHARACTERS = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def _read_latest_result(arguments: argparse.Namespace) -> tuple[RunDir, RunResult | SweepResult]:
    """Return the directory and the result of the run or sweep that the arguments name.

    For a retraining history, these are the latest run's. Raises `InputError` if there is no run.
    """
    directory = latest_status_dir(RunDir(parse_location(arguments.output_dir)))
    result = current_result(directory)
    if result is None:
        # If the bucket does not exist, this raises an error that says so.
        directory.path.is_dir()
        raise InputError(
            f"t2tflow has no stored run in {directory.path}.",
            "Give a run's --output-dir. `t2tflow evaluate` adopts one that plain T2T wrote.",
        )
    return directory, result


def status(arguments: argparse.Namespace) -> int:
    """Print the status of a run, and what its job is waiting for, if anything."""
    directory, result = _read_latest_result(arguments)
    print_result(result, as_json=arguments.json)
    membership_record = directory.read(MembershipRecord) if result.status == "running" else None
    if membership_record and membership_record.waiting:
        print_line(f"The job is {membership_record.waiting}.")
    return 0


def cancel(arguments: argparse.Namespace) -> int:
    """Ask a run to save a checkpoint and stop, wait until it has stopped, and print its result."""
    directory = RunDir(parse_location(arguments.output_dir))
    if not directory.has_live_flow():
        directory, result = _read_latest_result(arguments)
        # A sweep that was killed may have left its trials' jobs running.
        trials = result.trials if isinstance(result, SweepResult) else []
        for trial in trials:
            if RunDir(parse_location(str(trial.output_dir))).is_in_use():
                cancel(argparse.Namespace(output_dir=trial.output_dir))

    job_lease = lease.read(directory.job_lease)
    if not job_lease and not directory.is_in_use():
        print_line(f"Nothing is running in {directory.path}.")
        return 0

    write_atomically(directory.cancel_request, "")
    print_line("Asked the run to stop. It saves a checkpoint first.")
    deadline = time.monotonic() + _CANCEL_TIMEOUT_SECONDS
    # A run that starts in the meantime removes the request, and is not the one that was meant.
    while directory.is_in_use() and directory.cancel_request.exists():
        if time.monotonic() > deadline:
            raise RunFailedError(
                f"The run has not stopped after {_CANCEL_TIMEOUT_SECONDS} s.",
                "If its process is suspended, resume it or kill it.",
            )
        time.sleep(_poll_interval(directory))

    if (
        job_lease
        and _read_latest_result(arguments)[1].status != "cancelled"
        and directory.cancel_request.exists()
    ):
        _cancel_orphaned_job(directory, job_lease)
    if outcome := current_result(latest_status_dir(directory)):
        print_result(outcome, as_json=False)
    return 0


def _cancel_orphaned_job(directory: RunDir, job_lease: lease.Lease) -> None:
    """Cancel a Kubernetes job whose flow has died, and record the run as cancelled."""
    from t2tflow._backends.kubernetes.backend import cancel_unwatched_job

    with directory.locked():
        cancel_unwatched_job(directory, job_lease)
        if status := directory.read(Status):
            status.result._mark_ended("cancelled", "The run was stopped by `t2tflow cancel`.")
            if latest := directory.latest_checkpoint():
                status.result.global_step = latest.step
                status.result.checkpoint = str(latest.prefix)
            directory.write(status)


def _poll_interval(directory: RunDir) -> float:
    """Return the seconds to wait between checks of a directory, which are more for a bucket."""
    return _BUCKET_POLL_SECONDS if isinstance(directory.path, BucketPath) else _POLL_SECONDS


def logs(arguments: argparse.Namespace) -> int:
    """Print a run's log files, and with `--follow` keep printing until the run ends."""
    directory, result = _read_latest_result(arguments)
    if isinstance(result, SweepResult):
        raise InputError(
            f"{directory.path} holds a sweep, and each trial has its own logs.",
            f"Give a trial's directory, such as {result.trials[0].output_dir}",
        )

    offsets: dict[Location, int] = {}
    while True:
        # This is checked before reading, so that the last lines are not missed.
        keep_following = arguments.follow and directory.is_in_use()
        for path in _select_logs(directory, arguments):
            offsets[path] = _print_log_from(
                stage_file(path), offsets.get(path, 0), complete_lines=keep_following
            )
        if not keep_following:
            break
        time.sleep(_poll_interval(directory))

    if not offsets and (arguments.replica or arguments.stage):
        names = sorted(path.stem for path in directory.logs.glob("*.log"))
        wanted = "-".join(filter(None, (arguments.stage, arguments.replica)))
        raise unknown_name_error("log", wanted, [], f"This run has {', '.join(names)}.")
    if not offsets:
        print(f"{directory.path} has no logs.", file=sys.stderr)
    return 0


def _select_logs(directory: RunDir, arguments: argparse.Namespace) -> list[Location]:
    """Return the log files that match `--replica` and `--stage`, least recently changed first."""
    chosen = [
        path
        for path in directory.logs.glob("*.log")
        if (name := _LOG_NAME.fullmatch(path.name))
        and arguments.replica in (None, name["replica"], name["role"])
        and arguments.stage in (None, name["stage"])
    ]
    return sorted(chosen, key=lambda path: size_and_change_token(path)[1])


def _print_log_from(path: Path, offset: int, *, complete_lines: bool) -> int:
    """Print a log from a byte offset, and return the offset at which to continue.

    With `complete_lines`, an unfinished last line is left for the next call. A file that has shrunk
    below the offset is printed from its start.
    """
    with path.open("rb") as log:
        log.seek(offset if offset <= path.stat().st_size else 0)
        offset = log.tell()
        for line in log:
            if complete_lines and not line.endswith(b"\n"):
                break
            offset += len(line)
            print(f"{path.stem} | {printable(line.decode(errors='replace').rstrip())}", flush=True)

    return offset


def rollback(arguments: argparse.Namespace) -> int:
    """Serve an earlier model again, or with `--list` print the promotion decisions so far.

    With `--mlflow`, the registered model's alias is also moved to the served version.
    """
    serving = ServingDir(parse_location(arguments.serving_dir))
    if mlflow := TrackingParams(mlflow=arguments.mlflow).mlflow:
        require_client()

    if arguments.list:
        attempts = serving.attempts()
    else:
        rollback = serving.roll_back(arguments.to)
        record_rollback(serving, rollback)
        attempts = [(rollback, True)]
    if not attempts:
        raise InputError(f"No decision is stored in {serving.path}.", "Give a --serving-dir.")

    versions = serving.versions()
    for decision, is_done in attempts:
        record = _public_decision(serving, decision, is_done=is_done)
        outcome = record["kind"].replace("_", " ")
        if version := record["gate"].get("version"):
            outcome += f" as version {version}"
            if version not in versions:
                outcome += ", which is not there"
        source = record["source"]
        if record.get("source_is_gone"):
            source = f"an export that is gone from {source}"
        reason = record["gate"]["reason"]
        line = f"{decision.made:%Y-%m-%d %H:%M:%S} UTC  {outcome}: {source}. {reason}"
        print(json.dumps(record) if arguments.json else printable(line))

    if mlflow:
        is_moved = move_alias(mlflow, serving, print_line)
        # With --list, moving the alias is all that the command has to do.
        return 1 if arguments.list and not is_moved else 0
    if not arguments.list:
        warn_of_stale_alias(serving, print_line)
    return 0


def _public_decision(serving: ServingDir, decision: Decision, *, is_done: bool) -> dict[str, Any]:
    """Return a decision as `rollback --json` prints it."""
    record = decision.model_dump(mode="json", include=_PUBLIC_DECISION_FIELDS, exclude_none=True)
    current_export = serving.find_judged_export(decision)
    record |= {"source": str(current_export)} if current_export else {"source_is_gone": True}
    if not is_done:
        action = "rollback" if decision.kind == "rolled_back" else "promotion"
        record["kind"] = "failed"
        record["gate"]["reason"] = (
            f"The {action} did not finish copying version {record['gate'].pop('version')}, unless "
            "it is still running. The served model stayed the same."
        )
    return record


def registered_names(
    kind: Literal["models", "problems", "hparams-sets"], usr_dir: str | None
) -> list[str]:
    """Return the names in a T2T registry, including any that the code in `usr_dir` registers."""
    package = parse_location(usr_dir) if usr_dir else None
    check_usr_dir(package)
    result = run_request(ListNames(kind=kind, usr_dir=package), _LIST_TIMEOUT_SECONDS)
    return Names.model_validate(result).names


def list_names(arguments: argparse.Namespace) -> int:
    """Print the registered models, problems or hparams sets, one to a line."""
    print("\n".join(registered_names(arguments.kind, arguments.t2t_usr_dir)))
    return 0


def _format_example(example: "Example", user_data: UserData) -> str:
    """Return an example as one line of JSON that is safe to print to a terminal."""
    inputs = restore_bucket_addresses(example.inputs) if example.image else example.inputs
    record: dict[str, object] = {"inputs": inputs} if inputs else {}
    if user_data.gives == "labels":
        record["labels"] = split_labels(example.targets)
    else:
        record["label" if user_data.has_labels else "targets"] = example.targets
    is_utf_8 = sys.stdout.encoding.lower() == "utf-8"
    line = json.dumps(record, ensure_ascii=not is_utf_8)
    return _UNSAFE_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", line)


def preview(arguments: argparse.Namespace) -> int:
    """Print the examples that the user data yields as JSON Lines, followed by any warnings."""
    from t2tflow._data.readers.detection import errors_with_bucket_urls
    from t2tflow._data.readers.reading import ExampleReader

    if arguments.limit < 0:
        raise InputError("--limit is negative.", "Give 0 for all examples.")

    user_data = resolve_user_data(parse_params(arguments), None, offline=False)
    if user_data is None:
        raise InputError("`preview` shows your own data.", "Give --train-data.")
    if arguments.split == "eval" and not user_data.eval_data:
        raise InputError("--split eval shows --eval-data.", "Give that too.")

    print_line(describe_task(user_data))
    reading = ExampleReader(user_data, training=arguments.split == "train")
    with errors_with_bucket_urls():
        for example in itertools.islice(reading, arguments.limit or None):
            print(_format_example(example, user_data))

    sys.stdout.flush()
    for layout in reading.tally.layouts:
        print_line(layout)

    for warning in reading.tally.warnings():
        print_line(restore_bucket_addresses(warning), warning=True)

    if reading.tally.kept == arguments.limit:
        print_line(f"Those are the first {arguments.limit:,}. --limit 0 reads and checks them all.")
    return 0
