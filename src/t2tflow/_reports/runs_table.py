"""The table of runs: its rows in order, and its columns.

One run as a row of the table. What cannot be read makes it `damaged`, and stops nothing.

A run's settings under their parameters' names, and which of them tell runs apart.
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

from t2tflow._config.metrics import check_direction, cost, metric_name, part_in_words
from t2tflow._diagnostics.explanations import unknown_name
from t2tflow._diagnostics.spreadsheet import as_text
from t2tflow._records.checkpoints import list_checkpoints
from t2tflow._records.exports import MANIFEST
from t2tflow._records.groups import TRIALS, Series, outcome_of
from t2tflow._records.run_dir import Lineage, RunDir, Settings, Status
from t2tflow._records.search import Found, is_set_aside, search
from t2tflow._records.training import Curve
from t2tflow._storage import Location, in_parallel, locate, name_under
from t2tflow.errors import InputError
from t2tflow.results import Coverage, RunResult, SweepResult, TrialResult

# The directories only say where a run was made, and each hparam has a column of its own.
_NOT_COMPARED = ("data_dir", "tmp_dir", "hparams")
_SOURCES = ("problem", "task", "train_data", "train_targets", "vocab_size", "image_size")
_SOURCES_OF_EVALUATION = (*_SOURCES, "eval_data", "eval_targets")
# Each digest is shown only where the settings that it follows from fail to show the difference.
_DIGESTS = {
    "train_digest": _SOURCES,
    "eval_digest": _SOURCES_OF_EVALUATION,
    "code_digest": ("t2t_usr_dir",),
    "parent_digest": ("init_from",),
}
_DIGEST_LETTERS = 8


class RunSettings(BaseModel):
    values: dict[str, JsonValue]
    hparams: dict[str, JsonValue]
    """All, resolved."""
    changed_hparams: list[str]
    """Those that were given on top of the hparams set."""
    digests: dict[str, str]


def settings_of(settings: Settings, last: Lineage | None) -> RunSettings:
    """Return what the table compares of a run, given its settings and its last invocation."""
    config = settings.config
    values: dict[str, JsonValue] = {}
    for name, value in config.parameters.items():
        if name not in _NOT_COMPARED:
            values |= _flattened(name, value)
    digests = {"train_digest": settings.train_digest}
    if settings.recipe.parent:
        digests["parent_digest"] = settings.recipe.parent.digest
    if last and isinstance(survey := last.data.get("survey"), dict):
        digests |= {"eval_digest": str(survey["eval_digest"]), "code_digest": last.usr_dir_digest}
    return RunSettings(
        values=values,
        hparams=config.hparams,
        changed_hparams=list(config.changed_hparams("user", "parent", "adopted")),
        digests={name: digest[:_DIGEST_LETTERS] for name, digest in digests.items() if digest},
    )


def _flattened(name: str, value: JsonValue) -> dict[str, JsonValue]:
    if isinstance(value, dict):
        inner = (_flattened(f"{name}.{key}", item) for key, item in value.items())
        return {key: item for part in inner for key, item in part.items()}
    if value in (None, "", []):
        return {}
    return {name: value[0] if isinstance(value, list) and len(value) == 1 else value}


def _count(values: Sequence[object]) -> int:
    return len({json.dumps(value, sort_keys=True) for value in values})


def differing(runs: Sequence[RunSettings]) -> list[dict[str, JsonValue]]:
    """For each run, the settings that are not the same in all."""
    changed = sorted({name for run in runs for name in run.changed_hparams})
    rows = [run.values | {f"hparams.{n}": run.hparams.get(n) for n in changed} for run in runs]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [row.get(name) for row in rows] for name in names}
    for name, sources in _DIGESTS.items():
        known = [run for run in runs if name in run.digests]
        keys = [[run.values.get(source) for source in sources] for run in known]
        pairs = [[key, run.digests[name]] for key, run in zip(keys, known, strict=True)]
        if _count(pairs) > _count(keys):
            columns[name] = [run.digests.get(name) for run in runs]
    columns = {name: column for name, column in columns.items() if _count(column) > 1}
    return [{name: column[n] for name, column in columns.items()} for n in range(len(runs))]


DAMAGED, NOT_ADOPTED = "damaged", "not_adopted"
T = TypeVar("T")


class RunRow(BaseModel):
    output_dir: str
    status: str
    error: str | None = None
    global_step: int | None = None
    steps_per_second: float | None = None
    started: datetime | None = None
    """Its last invocation."""
    metrics: dict[str, float] = {}
    signatures: dict[str, str] = {}
    partial: dict[str, Coverage] = {}
    settings: dict[str, JsonValue] = {}
    """Those that are not the same in all rows."""
    export_dir: str | None = None
    group: str | None = None
    """The sweep or the series that it belongs to."""
    name: str = Field(default="", exclude=True)
    all_settings: RunSettings | None = Field(default=None, exclude=True)
    curve: Curve = Field(default=Curve(), exclude=True)


class _Faults(list[str]):
    def of(self, read: Callable[[], T | None]) -> T | None:
        try:
            return read()
        except InputError as error:
            self.append(error.cause)
        except OSError as error:
            self.append(f"{error.filename} cannot be read: {error.strerror}.")
        return None


def rows_of(found: Found) -> list[RunRow]:
    by_place = {run.path: run for run in found.runs}
    rows = dict(zip(by_place, in_parallel(_run_row, found.runs), strict=True))
    for group in found.groups:
        _add_group(group, rows)
    for place in found.plain_runs:
        latest = max(list_checkpoints(place), default=None)
        rows[place] = RunRow(
            output_dir=str(place),
            status=NOT_ADOPTED,
            error="Plain T2T wrote it. `t2tflow evaluate` adopts and scores it.",
            global_step=latest.step if latest else None,
        )
    return list(rows.values())


def _last_invocation(run: RunDir) -> Lineage | None:
    files: list[Location] = sorted(run.records.glob(Lineage.file_name), key=str)
    return Lineage.read(files[-1]) if files else None


def _run_row(run: RunDir) -> RunRow:
    faults = _Faults()
    result, last = faults.of(run.current_status), faults.of(lambda: _last_invocation(run))
    settings = faults.of(lambda: run.read(Settings))
    if run.path.parent.name == "previous" and last:
        # The status that was moved along is that of the run which took its place.
        result = last.result
    if result is None and not faults:
        faults.append(f"{run.records / Status.file_name} is missing.")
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
        partial=result.partial or {},
        all_settings=settings_of(settings, last) if settings else None,
        curve=faults.of(lambda: run.read(Curve)) or Curve(),
    )
    if result.export_dir:
        # The run may have been moved since.
        row.export_dir = str(run.exports / locate(result.export_dir).name)
    if not faults and result.status == "succeeded":
        faults += filter(None, [faults.of(lambda: _what_is_gone(run, row))])
    if faults:
        row.status, row.error = DAMAGED, " ".join(faults)
    return row


def _what_is_gone(run: RunDir, row: RunRow) -> str | None:
    if row.all_settings is None and row.global_step:
        return f"{run.records / Settings.file_name} is missing."
    if row.global_step and row.global_step not in {c.step for c in list_checkpoints(run.path)}:
        return f"Its checkpoint of step {row.global_step} is gone."
    if row.export_dir and not (locate(row.export_dir) / MANIFEST).is_file():
        return f"Its export {row.export_dir} is gone."
    return None


def _add_group(group: RunDir, rows: dict[Location, RunRow]) -> None:
    """A group has a row of its own only where no member's would say what is the matter."""
    faults = _Faults()
    outcome, series = faults.of(lambda: outcome_of(group)), faults.of(lambda: group.read(Series))
    trials = outcome.trials if isinstance(outcome, SweepResult) else []
    places = [group.path / member.name for member in series.members] if series else []
    for trial in trials:
        places.append(place := group.path / TRIALS / trial.name)
        rows[place] = _as_trial(rows.get(place), trial, place)
    for place in rows.keys() & places:
        rows[place].group = str(group.path)
    if faults:
        rows[group.path] = RunRow(output_dir=str(group.path), status=DAMAGED, error=faults[0])
    elif outcome and (not trials or outcome.error):
        row = RunRow(output_dir=str(group.path), status=outcome.status, error=outcome.error)
        rows[group.path] = row


def _as_trial(row: RunRow | None, trial: TrialResult, place: Location) -> RunRow:
    """To the trial itself, each round is a run that succeeded."""
    if row is None and trial.global_step:
        return RunRow(output_dir=str(place), status=DAMAGED, error="Its directory is gone.")
    row = row or RunRow(output_dir=str(place), status="succeeded")
    if row.status == "succeeded":
        row.status, row.error = trial.status, trial.error
    return row


_LEADING_METRICS = ("bleu", "chrf", "accuracy", "macro_f1", "loss")
_OTHER_ORDERS = ("step", "started")


@dataclass(frozen=True)
class RunsTable:
    rows: list[RunRow]
    home: str
    """The directory that the rows' names start from."""
    sort: str | None
    notes: list[str]

    @property
    def all_metrics(self) -> list[str]:
        present = {name for row in self.rows for name in row.metrics}
        first = (metric_name(self.sort or ""), *_LEADING_METRICS, *sorted(present))
        return [name for name in dict.fromkeys(first) if name in present]

    @property
    def metrics(self) -> list[str]:
        """Those that there is room for."""
        wanted = (metric_name(self.sort or ""), *_LEADING_METRICS)
        return [name for name in self.all_metrics if name in wanted]

    @property
    def settings(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.settings))

    def shown(self, value: JsonValue) -> str:
        """A setting, with paths as short as the rows' names."""
        if isinstance(value, list):
            return ",".join(map(self.shown, value))
        if isinstance(value, str):
            above = self.home.rpartition("/")[0]
            for start, lead in ((self.home, ""), (above, "../")):
                if start and value.startswith(f"{start}/"):
                    return lead + value.removeprefix(f"{start}/")
            return value
        return "" if value is None else json.dumps(value)

    def as_csv(self) -> str:
        facts = ("output_dir", "status", "global_step", "steps_per_second", "started")
        last = ("export_dir", "group", "error")
        metrics, settings, text = self.all_metrics, self.settings, io.StringIO()
        writer = csv.writer(text)
        writer.writerow(map(_cell, (*facts, *metrics, "partial", *settings, *last)))
        for row in self.rows:
            cells = [
                *(getattr(row, name) for name in facts),
                *map(row.metrics.get, metrics),
                "; ".join(f"{name} {part_in_words(row.partial, name)}" for name in row.partial),
                *map(row.settings.get, settings),
                *(getattr(row, name) for name in last),
            ]
            writer.writerow(map(_cell, cells))
        return text.getvalue()


def _cell(value: object) -> object:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
    return as_text(text) if isinstance(text, str) else text


def runs_table(roots: Sequence[Location], sort: str | None) -> RunsTable:
    found = search(roots)
    notes = [f"{place} cannot be read: {cause}." for place, cause in found.unreadable.items()]
    aside = [run for run in found.runs + found.groups if is_set_aside(run, roots)]
    found.runs = [run for run in found.runs if run not in aside]
    found.groups = [run for run in found.groups if run not in aside]
    if aside:
        notes.append(
            f"Left out {len(aside):,} that --restart moved aside, such as {aside[0].path}. "
            "To list them, give their `previous` directory."
        )
    rows = sorted(rows_of(found), key=lambda row: _in_natural_order(row.output_dir))
    known = [(row, row.all_settings) for row in rows if row.all_settings]
    for (row, _), settings in zip(known, differing([s for _, s in known]), strict=True):
        row.settings = settings
    home = _home(roots, rows)
    for row in rows:
        row.name = row.output_dir.removeprefix(f"{home}/") if home else row.output_dir
    if any(row.partial.keys() & {*_LEADING_METRICS, metric_name(sort or "")} for row in rows):
        notes.append(
            "A score with * or in `partial` is from a part of its evaluation data. "
            "`t2tflow score` takes all of a test set."
        )
    if sort and rows:
        rows = _sorted(rows, sort)
        notes += _doubts_about_order(rows, metric_name(sort))
    return RunsTable(rows, home, sort, notes)


def _in_natural_order(text: str) -> list[object]:
    """run-2 comes before run-10."""
    parts = re.split(r"([0-9]{1,30})", text)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _home(roots: Sequence[Location], rows: Sequence[RunRow]) -> str:
    home = roots[0]
    places = {row.output_dir for row in rows}
    while str(home) in places or any(name_under(root, home) is None for root in roots):
        if home == home.parent:
            return ""
        home = home.parent
    return str(home).rstrip(os.sep)


def _sorted(rows: list[RunRow], sort: str) -> list[RunRow]:
    """The best, the furthest or the newest first, and last those that have no such value."""
    name, present = metric_name(sort), sorted({name for row in rows for name in row.metrics})
    if sort == "step":
        return sorted(rows, key=lambda row: -(row.global_step or 0))
    if sort == "started":
        return sorted(rows, key=lambda row: -row.started.timestamp() if row.started else 0)
    if name not in present:
        choices = [*present, *_OTHER_ORDERS]
        raise unknown_name("metric", name, choices, f"These runs sort by {', '.join(choices)}.")
    check_direction(sort)
    return sorted(
        rows, key=lambda row: cost(sort, row.metrics[name]) if name in row.metrics else math.inf
    )


def _doubts_about_order(rows: Sequence[RunRow], metric: str) -> list[str]:
    scored = [row for row in rows if metric in row.metrics]
    tokenizers = {re.sub(r"\|version:.*", "", row.signatures.get(metric, "")) for row in scored}
    if len(tokenizers - {""}) > 1:
        return [f"These runs' {metric} has several signatures, so it does not compare."]
    tests = {row.all_settings.digests.get("eval_digest") for row in scored if row.all_settings}
    if len(tests - {None}) > 1:
        return [
            f"These runs' {metric} is not all from the same examples and vocabulary. "
            "`t2tflow score` compares models on one test set."
        ]
    return []
