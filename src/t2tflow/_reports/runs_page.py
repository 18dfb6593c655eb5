"""The HTML page of `t2tflow runs`, with the table of runs and their overlaid curves."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, repeat

from t2tflow._records.run_dir import RunDir
from t2tflow._records.training import CheckpointScores
from t2tflow._reports.charts import COLOURS, FALLBACK_COLOUR, Line, Points, line_chart
from t2tflow._reports.pages import render
from t2tflow._reports.run_page import loss_points, metric_points, throughput_points
from t2tflow._reports.runs_table import RunRow, RunsTable
from t2tflow._storage import Location, parallel_map, parse_location
from t2tflow._storage.files import write_atomically
from t2tflow.errors import InputError

# This identifies a page that t2tflow wrote, and may therefore overwrite.
_SIGNATURE = b" t2tflow table of runs</title>"


def check_can_overwrite(file: Location) -> None:
    """Raise `InputError` if `file` exists and is not an earlier page of `t2tflow runs`."""
    if file.exists() and not (file.is_file() and _SIGNATURE in file.read_bytes()[:5000]):
        raise InputError(
            f"{file} exists, and is not a page of `t2tflow runs`.", "Give another path."
        )


def _read_metric_history(row: RunRow) -> Mapping[str, Mapping[int, float]]:
    """Return a run's values of each metric by step, or nothing if its records are unreadable."""
    run = RunDir(parse_location(row.output_dir))
    # The row of a damaged run already reports the error.
    with suppress(InputError, OSError):
        return metric_points(run.history(), run.read(CheckpointScores) or CheckpointScores())
    return {}


def write_page(table: RunsTable, file: Location, command: str) -> None:
    """Write the table of runs and their charts to `file`. `command` regenerates the page."""
    rows = table.rows
    scores = parallel_map(_read_metric_history, table.rows)
    colours = [
        colour for colour, _ in zip(chain(COLOURS, repeat(FALLBACK_COLOUR)), rows, strict=False)
    ]
    curves: dict[str, list[Points]] = {
        "Training loss": [loss_points(row.curve) for row in rows],
        **{
            f"Evaluation: {name}": [sorted(points.get(name, {}).items()) for points in scores]
            for name in table.metrics
            if any(len(points.get(name, ())) > 1 for points in scores)
        },
        "Steps per second": [throughput_points(row.curve) for row in rows],
    }
    charts = (
        line_chart(
            title,
            [
                Line(points, colours[n], f"chart-{chart_index}-run-{n}")
                for n, points in enumerate(per_run)
            ],
            from_zero=title == "Steps per second",
        )
        for chart_index, (title, per_run) in enumerate(curves.items())
    )
    page = render(
        "runs.html",
        name=table.base_dir.rpartition("/")[2] or "runs",
        table=table,
        colours=colours,
        charts=list(filter(None, charts)),
        command=command,
    )
    write_atomically(file, page)
