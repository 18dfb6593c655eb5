"""The table of `t2tflow runs`, with each run's status, scores and distinguishing settings.

A run whose records cannot be read gets the status `damaged`, and does not stop the listing.
"""

import csv
import io
import json
import math
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from pydantic import BaseModel, Field, JsonValue

from t2tflow._config.metrics import check_direction, describe_coverage, metric_cost, metric_name
from t2tflow._diagnostics.explanations import unknown_name_error
from t2tflow._diagnostics.spreadsheet import escape_cell
from t2tflow._records.checkpoints import list_checkpoints
from t2tflow._records.exports import MANIFEST
from t2tflow._records.groups import TRIALS, RetrainingHistory, current_result
from t2tflow._records.run_dir import Lineage, RunDir, Settings, Status
from t2tflow._records.search import SearchResult, is_set_aside, search_directories
from t2tflow._records.training import LossCurve
from t2tflow._storage import Location, parallel_map, parse_location, relative_name
from t2tflow.errors import InputError
from t2tflow.results import BaselineScore, Coverage, RunResult, SweepResult, TrialResult

# The directories only say where a run was made, and each hparam has a column of its own.
_NOT_COMPARED = ("data_dir", "tmp_dir", "hparams")
# A sweep chooses these in order to score its trials, and they say nothing about the model.
_COMPARED_ONLY_IF_GIVEN = ("eval_steps", "no_bleu")
_TRAIN_DATA_SETTINGS = (
    "problem",
    "task",
    "train_data",
    "train_targets",
    "synthetic_data",
    "synthetic_targets",
    "reverse",
    "vocab_size",
    "image_size",
)
_EVAL_DATA_SETTINGS = (*_TRAIN_DATA_SETTINGS, "eval_data", "eval_targets")
# Each digest is shown only if the settings that determine it do not explain the difference.
_SETTINGS_BY_DIGEST = {
    "train_digest": _TRAIN_DATA_SETTINGS,
    "eval_digest": _EVAL_DATA_SETTINGS,
    "code_digest": ("t2t_usr_dir",),
    "parent_digest": ("init_from",),
}
_DIGEST_LENGTH = 8
_MAIN_METRICS = ("bleu", "chrf", "accuracy", "micro_f1", "macro_f1", "mrr", "recall_at_10", "loss")
_NON_METRIC_SORT_KEYS = ("step", "started")

DAMAGED = "damaged"
# The status of a directory that plain T2T wrote.
NOT_ADOPTED = "not_adopted"

T = TypeVar("T")


class RunSettings(BaseModel):
    """The settings of a run that the table compares, with short digests of its data and code."""

    values: dict[str, JsonValue]
    hparams: dict[str, JsonValue]
    """All hparams, with their resolved values."""
    changed_hparams: list[str]
    """The names of the hparams that override the hparams set."""
    digests: dict[str, str]


def comparable_settings(settings: Settings, last: Lineage | None) -> RunSettings:
    """Return what the table compares of a run, given its settings and its last invocation."""
    config = settings.config
    values: dict[str, JsonValue] = {}
    for name, value in config.parameters.items():
        is_incidental = name in _COMPARED_ONLY_IF_GIVEN and config.sources[name] == "automatic"
        if name not in _NOT_COMPARED and not is_incidental:
            values |= _flatten_setting(name, value)

    digests = {"train_digest": settings.train_digest}
    if settings.recipe.parent:
        digests["parent_digest"] = settings.recipe.parent.digest
    if last and isinstance(statistics := last.data.get("survey"), dict):
        digests |= {
            "eval_digest": str(statistics["eval_digest"]),
            "code_digest": last.usr_dir_digest,
        }

    return RunSettings(
        values=values,
        hparams=config.hparams,
        changed_hparams=list(config.changed_hparams("user", "parent", "adopted")),
        digests={name: digest[:_DIGEST_LENGTH] for name, digest in digests.items() if digest},
    )


def _flatten_setting(name: str, value: JsonValue) -> dict[str, JsonValue]:
    """Flatten a setting to dotted names, dropping empty values and unwrapping one-item lists."""
    if isinstance(value, dict):
        inner = (_flatten_setting(f"{name}.{key}", item) for key, item in value.items())
        return {key: item for part in inner for key, item in part.items()}
    if value in (None, "", []):
        return {}
    return {name: value[0] if isinstance(value, list) and len(value) == 1 else value}


def _count_distinct(values: Sequence[object]) -> int:
    """Return the number of distinct values, compared as JSON."""
    return len({json.dumps(value, sort_keys=True) for value in values})


def differing_settings(runs: Sequence[RunSettings]) -> list[dict[str, JsonValue]]:
    """Return, for each run, the settings that are not the same in all runs."""
    changed = sorted({name for run in runs for name in run.changed_hparams})
    rows = [run.values | {f"hparams.{n}": run.hparams.get(n) for n in changed} for run in runs]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name) for row in rows] for name in names}
    for name, sources in _SETTINGS_BY_DIGEST.items():
        known = [run for run in runs if name in run.digests]
        keys = [[run.values.get(source) for source in sources] for run in known]
        pairs = [[key, run.digests[name]] for key, run in zip(keys, known, strict=True)]
        if _count_distinct(pairs) > _count_distinct(keys):
            columns[name] = [run.digests.get(name) for run in runs]

    columns = {name: column for name, column in columns.items() if _count_distinct(column) > 1}
    return [{name: column[n] for name, column in columns.items()} for n in range(len(runs))]


class RunRow(BaseModel):
    """One row of the table of runs. The fields that are not excluded are its JSON output."""

    output_dir: str
    status: str
    error: str | None = None
    global_step: int | None = None
    steps_per_second: float | None = None
    started: datetime | None = None
    """When the run's last invocation started."""
    metrics: dict[str, float] = {}
    signatures: dict[str, str] = {}
    baselines: dict[str, BaselineScore] = {}
    partial: dict[str, Coverage] = {}
    settings: dict[str, JsonValue] = {}
    """The settings that are not the same in all rows."""
    export_dir: str | None = None
    group: str | None = None
    """The directory of the sweep or the retraining history that the run belongs to."""
    name: str = Field(default="", exclude=True)
    all_settings: RunSettings | None = Field(default=None, exclude=True)
    curve: LossCurve = Field(default=LossCurve(), exclude=True)


def set_differing_settings(rows: Sequence[RunRow]) -> None:
    """Give each row the settings that are not the same in all of `rows`."""
    known = [(row, row.all_settings) for row in rows if row.all_settings]
    for (row, _), settings in zip(known, differing_settings([s for _, s in known]), strict=True):
        row.settings = settings


class _ReadErrors(list[str]):
    """The messages of the errors that occurred while reading a run's records."""

    def try_read(self, read: Callable[[], T | None]) -> T | None:
        """Return the result of `read`, or record its error and return None."""
        try:
            return read()
        except InputError as error:
            self.append(error.cause)
        except OSError as error:
            self.append(f"{error.filename} cannot be read: {error.strerror}.")
        return None


def build_rows(found: SearchResult) -> list[RunRow]:
    """Return a row for each run, trial and plain T2T directory that a search found."""
    runs_by_path = {run.path: run for run in found.runs}
    rows = dict(zip(runs_by_path, parallel_map(_read_run_row, found.runs), strict=True))
    for group in found.groups:
        _add_group_rows(group, rows)

    for path in found.plain_runs:
        latest = max(list_checkpoints(path), default=None)
        rows[path] = RunRow(
            output_dir=str(path),
            status=NOT_ADOPTED,
            error="Plain T2T wrote it. `t2tflow evaluate` adopts and scores it.",
            global_step=latest.step if latest else None,
        )

    return list(rows.values())


def _last_invocation(run: RunDir) -> Lineage | None:
    """Return the lineage record of a run's latest finished invocation, or None."""
    files: list[Location] = sorted(run.records.glob(Lineage.file_name), key=str)
    return Lineage.read(files[-1]) if files else None


def _read_run_row(run: RunDir) -> RunRow:
    """Return a run's row, with the status `damaged` if its files are unreadable or missing."""
    errors = _ReadErrors()
    result = errors.try_read(run.current_status)
    last = errors.try_read(lambda: _last_invocation(run))
    settings = errors.try_read(lambda: run.read(Settings))
    if run.path.parent.name == "previous" and last:
        # The status file of a run that --restart moved aside describes the run that replaced it.
        result = last.result
    if result is None and not errors:
        errors.append(f"{run.records / Status.file_name} is missing.")

    result = result or (last.result if last else RunResult(status="failed"))
    row = RunRow(
        output_dir=str(run.path),
        status=result.status,
        error=result.error,
        global_step=result.global_step,
        steps_per_second=result.steps_per_second,
        started=last.started if last else None,
        metrics=result.metrics,
        signatures=result.signatures or {},
        baselines=result.baselines or {},
        partial=result.partial or {},
        all_settings=comparable_settings(settings, last) if settings else None,
        curve=errors.try_read(lambda: run.read(LossCurve)) or LossCurve(),
    )
    if result.export_dir:
        # The run may have been moved since.
        row.export_dir = str(run.exports / parse_location(result.export_dir).name)
    if not errors and result.status == "succeeded":
        missing = errors.try_read(lambda: _describe_missing_file(run, row))
        if missing:
            errors.append(missing)
    if errors:
        row.status = DAMAGED
        row.error = " ".join(errors)
    return row


def _describe_missing_file(run: RunDir, row: RunRow) -> str | None:
    """Return a message if a successful run lacks its settings, checkpoint or export, or None."""
    if row.all_settings is None and row.global_step:
        return f"{run.records / Settings.file_name} is missing."
    if row.global_step and row.global_step not in {c.step for c in list_checkpoints(run.path)}:
        return f"Its checkpoint of step {row.global_step} is gone."
    if row.export_dir and not (parse_location(row.export_dir) / MANIFEST).is_file():
        return f"Its export {row.export_dir} is gone."
    return None


def _add_group_rows(group: RunDir, rows: dict[Location, RunRow]) -> None:
    """Add the trials of a sweep to `rows`, and link each run of a group to that group.

    A group is a sweep or a retraining history. It gets a row of its own only if no run's row would
    show its state.
    """
    errors = _ReadErrors()
    outcome = errors.try_read(lambda: current_result(group))
    retraining = errors.try_read(lambda: group.read(RetrainingHistory))
    trials = outcome.trials if isinstance(outcome, SweepResult) else []
    paths = [group.path / member.name for member in retraining.members] if retraining else []
    for trial in trials:
        paths.append(path := group.path / TRIALS / trial.name)
        rows[path] = _trial_row(rows.get(path), trial, path)

    for path in rows.keys() & paths:
        rows[path].group = str(group.path)

    if errors:
        rows[group.path] = RunRow(output_dir=str(group.path), status=DAMAGED, error=errors[0])
    elif outcome and (not trials or outcome.error):
        row = RunRow(output_dir=str(group.path), status=outcome.status, error=outcome.error)
        rows[group.path] = row


def _trial_row(row: RunRow | None, trial: TrialResult, path: Location) -> RunRow:
    """Return a trial's row, with the status that its sweep recorded for it.

    The trial's own status is not enough, because to the trial each round is a run that succeeded.
    """
    if row is None and trial.global_step:
        return RunRow(output_dir=str(path), status=DAMAGED, error="Its directory is gone.")
    row = row or RunRow(output_dir=str(path), status="succeeded")
    if row.status == "succeeded":
        row.status = trial.status
        row.error = trial.error
    return row


@dataclass(frozen=True)
class RunsTable:
    """The sorted rows of `t2tflow runs`, with the warnings to show beside them."""

    rows: list[RunRow]
    base_dir: str
    """The directory that the rows' names are relative to."""
    sort: str | None
    notes: list[str]

    @property
    def all_metrics(self) -> list[str]:
        """The metrics of any row: the sort metric, then the main metrics, then the others."""
        present = {name for row in self.rows for name in row.metrics}
        first = (metric_name(self.sort or ""), *_MAIN_METRICS, *sorted(present))
        return [name for name in dict.fromkeys(first) if name in present]

    @property
    def metrics(self) -> list[str]:
        """The metrics that fit on a screen: the sort metric and the main metrics."""
        wanted = (metric_name(self.sort or ""), *_MAIN_METRICS)
        return [name for name in self.all_metrics if name in wanted]

    @property
    def settings(self) -> list[str]:
        """The names of the settings that differ between rows."""
        return list(dict.fromkeys(name for row in self.rows for name in row.settings))

    def format_setting(self, value: JsonValue) -> str:
        """Return a setting's value as text, with paths shortened to be relative to `base_dir`."""
        if isinstance(value, list):
            return ",".join(map(self.format_setting, value))
        if isinstance(value, str):
            parent_dir = self.base_dir.rpartition("/")[0]
            for prefix, replacement in ((self.base_dir, ""), (parent_dir, "../")):
                if prefix and value.startswith(f"{prefix}/"):
                    return replacement + value.removeprefix(f"{prefix}/")
            return value
        return "" if value is None else json.dumps(value)

    def as_csv(self) -> str:
        """Return the table as CSV, with all metrics."""
        first_columns = ("output_dir", "status", "global_step", "steps_per_second", "started")
        last_columns = ("export_dir", "group", "error")
        metrics = self.all_metrics
        settings = self.settings
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(
            map(_csv_cell, (*first_columns, *metrics, "partial", *settings, *last_columns))
        )
        for row in self.rows:
            cells = [
                *(getattr(row, name) for name in first_columns),
                *map(row.metrics.get, metrics),
                "; ".join(f"{name} {describe_coverage(row.partial, name)}" for name in row.partial),
                *map(row.settings.get, settings),
                *(getattr(row, name) for name in last_columns),
            ]
            writer.writerow(map(_csv_cell, cells))

        return text.getvalue()


def _csv_cell(value: object) -> object:
    """Return a value for a CSV cell: lists and dicts as JSON, and text safe for a spreadsheet."""
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
    return escape_cell(text) if isinstance(text, str) else text


def build_runs_table(roots: Sequence[Location], sort: str | None) -> RunsTable:
    """Find the runs in or below `roots`, and return their table, sorted by `sort` or by path.

    Runs that `--restart` moved aside are left out, unless a root names their `previous` directory.
    """
    found = search_directories(roots)
    notes = [f"{path} cannot be read: {cause}." for path, cause in found.unreadable.items()]
    moved_aside = [run for run in found.runs + found.groups if is_set_aside(run, roots)]
    found.runs = [run for run in found.runs if run not in moved_aside]
    found.groups = [run for run in found.groups if run not in moved_aside]
    if moved_aside:
        notes.append(
            f"Left out {len(moved_aside):,} that --restart moved aside, "
            f"such as {moved_aside[0].path}. "
            "To list them, give their `previous` directory."
        )

    rows = sorted(build_rows(found), key=lambda row: natural_sort_key(row.output_dir))
    set_differing_settings(rows)
    base_dir = _common_base_dir(roots, rows)
    for row in rows:
        row.name = row.output_dir.removeprefix(f"{base_dir}/") if base_dir else row.output_dir

    if any(row.partial.keys() & {*_MAIN_METRICS, metric_name(sort or "")} for row in rows):
        notes.append(
            "A score with * or in `partial` is from a part of its evaluation data. "
            "`t2tflow score` takes all of a test set."
        )
    if sort and rows:
        rows = _sort_rows(rows, sort)
        notes += comparability_warnings(rows, metric_name(sort))
    return RunsTable(rows, base_dir, sort, notes)


def natural_sort_key(text: str) -> list[object]:
    """Return a sort key that compares digits as numbers, so that run-2 comes before run-10."""
    parts = re.split(r"([0-9]{1,30})", text)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _common_base_dir(roots: Sequence[Location], rows: Sequence[RunRow]) -> str:
    """Return the deepest directory that contains all roots and is not a row, or an empty string."""
    base_dir = roots[0]
    row_dirs = {row.output_dir for row in rows}
    while str(base_dir) in row_dirs or any(relative_name(root, base_dir) is None for root in roots):
        if base_dir == base_dir.parent:
            return ""
        base_dir = base_dir.parent
    return str(base_dir).rstrip(os.sep)


def _sort_rows(rows: list[RunRow], sort: str) -> list[RunRow]:
    """Sort the rows by best score, highest step or latest start, with missing values last."""
    name, present = metric_name(sort), sorted({name for row in rows for name in row.metrics})
    if sort == "step":
        return sorted(rows, key=lambda row: -(row.global_step or 0))
    if sort == "started":
        return sorted(rows, key=lambda row: -row.started.timestamp() if row.started else 0)
    if name not in present:
        choices = [*present, *_NON_METRIC_SORT_KEYS]
        raise unknown_name_error(
            "metric", name, choices, f"These runs sort by {', '.join(choices)}."
        )

    check_direction(sort)
    return sorted(
        rows,
        key=lambda row: metric_cost(sort, row.metrics[name]) if name in row.metrics else math.inf,
    )


def comparability_warnings(rows: Sequence[RunRow], metric: str) -> list[str]:
    """Return a warning if the rows' values of `metric` differ in signature or in test data."""
    scored = [row for row in rows if metric in row.metrics]
    tokenizers = {re.sub(r"\|version:.*", "", row.signatures.get(metric, "")) for row in scored}
    if len(tokenizers - {""}) > 1:
        return [f"These runs' {metric} has several signatures, so it does not compare."]

    eval_digests = {
        row.all_settings.digests.get("eval_digest") for row in scored if row.all_settings
    }
    if len(eval_digests - {None}) > 1:
        return [
            f"These runs' {metric} comes from different examples or vocabularies. "
            "To compare models on one test set, use t2tflow score."
        ]
    return []
