"""The table of runs as one page, with their curves laid over each other."""

from collections.abc import Mapping
from contextlib import suppress
from itertools import chain, repeat

from t2tflow._records.run_dir import RunDir
from t2tflow._records.training import CheckpointScores
from t2tflow._reports.charts import COLOURS, PALE, Line, Points, line_chart
from t2tflow._reports.pages import render
from t2tflow._reports.run_page import loss_points, metric_points, rate_points
from t2tflow._reports.runs_table import RunRow, RunsTable
from t2tflow._storage import Location, in_parallel, locate
from t2tflow._storage.files import write_atomically
from t2tflow.errors import InputError

_SIGNATURE = b" t2tflow table of runs</title>"


def check_place(file: Location) -> None:
    if file.exists() and not (file.is_file() and _SIGNATURE in file.read_bytes()[:5000]):
        raise InputError(f"{file} exists, and is not a page of `t2tflow runs`.", "Name another.")


def _scores_of(row: RunRow) -> Mapping[str, Mapping[int, float]]:
    run = RunDir(locate(row.output_dir))
    # A damaged run has said so in its row.
    with suppress(InputError, OSError):
        return metric_points(run.history(), run.read(CheckpointScores) or CheckpointScores())
    return {}


def write_page(table: RunsTable, file: Location, command: str) -> None:
    rows, scores = table.rows, in_parallel(_scores_of, table.rows)
    colours = [colour for colour, _ in zip(chain(COLOURS, repeat(PALE)), rows, strict=False)]
    curves: dict[str, list[Points]] = {
        "Training loss": [loss_points(row.curve) for row in rows],
        **{
            f"Evaluation: {name}": [sorted(points.get(name, {}).items()) for points in scores]
            for name in table.metrics
            if any(len(points.get(name, ())) > 1 for points in scores)
        },
        "Steps a second": [rate_points(row.curve) for row in rows],
    }
    charts = (
        line_chart(
            title,
            [Line(points, colours[n], f"chart-{place}-run-{n}") for n, points in enumerate(all_)],
            from_zero=title == "Steps a second",
        )
        for place, (title, all_) in enumerate(curves.items())
    )
    page = render(
        "runs.html",
        name=table.home.rpartition("/")[2] or "runs",
        table=table,
        colours=colours,
        charts=list(filter(None, charts)),
        command=command,
    )
    write_atomically(file, page)
