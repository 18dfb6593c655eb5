"""The HTML page of `t2tflow runs`, with a table and overlaid curves for each task or problem.

An accuracy or a loss means something else in each task, so no table or chart mixes two.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from markupsafe import Markup
from pydantic import JsonValue

from t2tflow._config.metrics import metric_cost, metric_name
from t2tflow._config.no_code_tasks import NO_CODE_TASKS
from t2tflow._config.outputs import headline_metrics
from t2tflow._records.progress import ValidationCurve
from t2tflow._records.run_dir import RunDir
from t2tflow._records.training import CheckpointScores
from t2tflow._reports.charts import Line, Points, line_chart, line_colour
from t2tflow._reports.pages import render
from t2tflow._reports.run_page import accuracy_title, loss_points, metric_points, throughput_points
from t2tflow._reports.runs_table import (
    RunRow,
    RunsTable,
    comparability_warnings,
    natural_sort_key,
    set_differing_settings,
)
from t2tflow._storage import Location, parallel_map, parse_location
from t2tflow._storage.files import write_atomically
from t2tflow.errors import InputError

# This identifies a page that t2tflow wrote, and may therefore overwrite.
_SIGNATURE = b" t2tflow table of runs</title>"
_UNKNOWN_TASK = "Runs without stored settings"
_SPEED = "Steps per second"


def check_can_overwrite(file: Location) -> None:
    """Raise `InputError` if `file` exists and is not an earlier page of `t2tflow runs`."""
    if file.exists() and not (file.is_file() and _SIGNATURE in file.read_bytes()[:5000]):
        raise InputError(
            f"{file} exists, and is not a page of `t2tflow runs`.", "Give another path."
        )


class _Section(NamedTuple):
    """The runs of one task or problem."""

    title: str
    rows: list[RunRow]
    metrics: list[str]
    usual: dict[str, JsonValue]
    """The settings that most of the rows have, which are listed once and not in each row."""
    ranks: list[list[int]]
    """For each column that can be sorted by, each row's position in that order."""
    charts: list[Markup]
    notes: list[str]


class _Curves(NamedTuple):
    """A run's validation accuracy, and each metric of its evaluations, by step."""

    accuracy: Points = ()
    metrics: Mapping[str, Mapping[int, float]] = {}


def _read_curves(row: RunRow) -> _Curves:
    """Return a run's curves, which are empty if its records are unreadable."""
    run = RunDir(parse_location(row.output_dir))
    # The row of a damaged run already reports the error.
    with suppress(InputError, OSError):
        validation = run.read(ValidationCurve) or ValidationCurve()
        metrics = metric_points(run.history(), run.read(CheckpointScores) or CheckpointScores())
        return _Curves([(point.step, point.accuracy) for point in validation.points], metrics)
    return _Curves()


def _draw_charts(
    section: int, task: str, rows: Sequence[RunRow], metrics: Sequence[str]
) -> list[Markup]:
    """Return the charts of a section, with a line for each of its rows."""
    stored = parallel_map(_read_curves, rows)
    curves: dict[str, list[Points]] = {
        accuracy_title(NO_CODE_TASKS.get(task)): [each.accuracy for each in stored],
        **{
            f"Evaluation: {name}": [sorted(each.metrics.get(name, {}).items()) for each in stored]
            for name in metrics
            if any(len(each.metrics.get(name, ())) > 1 for each in stored)
        },
        "Training loss": [loss_points(row.curve) for row in rows],
        _SPEED: [throughput_points(row.curve) for row in rows],
    }
    charts = []
    for number, (title, points_by_row) in enumerate(curves.items()):
        lines = [
            Line(points, line_colour(index), f"chart-{number}-run-{section}-{index}")
            for index, points in enumerate(points_by_row)
        ]
        charts.append(line_chart(title, lines, from_zero=title == _SPEED))
    return list(filter(None, charts))


def _usual_settings(rows: Sequence[RunRow]) -> dict[str, JsonValue]:
    """Return each setting's value that over half of the rows have, unless that value is None."""
    counts = Counter(json.dumps(setting) for row in rows for setting in row.settings.items())
    usual = dict(json.loads(setting) for setting, count in counts.items() if count > len(rows) / 2)
    return {name: value for name, value in usual.items() if value is not None}


def _ranks(rows: Sequence[RunRow], key: Callable[[RunRow], Any]) -> list[int]:
    """Return the position that each row has when they are sorted by `key`."""
    order = sorted(range(len(rows)), key=lambda index: key(rows[index]))
    return sorted(range(len(rows)), key=order.__getitem__)


def _best_first(metric: str) -> Callable[[RunRow], float]:
    """Return the sort key for a metric, which puts the rows without it last."""
    name = metric_name(metric)
    return lambda row: metric_cost(metric, row.metrics[name]) if name in row.metrics else math.inf


def _build_section(number: int, task: str, rows: list[RunRow], sort: str) -> _Section:
    """Return the section for the rows of one task. `sort` is the option `--sort`, if given."""
    rows = [row.model_copy() for row in rows]
    set_differing_settings(rows)
    # Each name maps to the metric with any direction that the user gave it.
    metrics = {name: name for row in rows for name in headline_metrics(row.metrics)}
    if any(metric_name(sort) in row.metrics for row in rows):
        metrics[metric_name(sort)] = sort
    keys: list[Callable[[RunRow], Any]] = [
        lambda row: natural_sort_key(row.name),
        lambda row: (row.status != "succeeded", row.status),
        lambda row: -(row.global_step or 0),
        *map(_best_first, metrics.values()),
    ]
    return _Section(
        title=task,
        rows=rows,
        metrics=list(metrics),
        usual=_usual_settings(rows),
        ranks=[_ranks(rows, key) for key in keys],
        charts=_draw_charts(number, task, rows, list(metrics)),
        notes=comparability_warnings(rows, next(iter(metrics), "")),
    )


def write_page(table: RunsTable, file: Location, command: str) -> None:
    """Write the table of runs and their charts to `file`. `command` regenerates the page."""
    rows_by_task: defaultdict[str, list[RunRow]] = defaultdict(list)
    for row in table.rows:
        settings = row.all_settings.values if row.all_settings else {}
        task = settings.get("task") or settings.get("problem") or _UNKNOWN_TASK
        rows_by_task[str(task)].append(row)

    sort = table.sort or ""
    # Each section has its own warning about scores that do not compare.
    across_sections = comparability_warnings(table.rows, metric_name(sort))
    page = render(
        "runs.html",
        name=table.base_dir.rpartition("/")[2] or "runs",
        table=table,
        sections=[
            _build_section(number, task, rows, sort)
            for number, (task, rows) in enumerate(rows_by_task.items())
        ],
        notes=[note for note in table.notes if note not in across_sections],
        colour=line_colour,
        command=command,
    )
    write_atomically(file, page)
