"""The HTML report of a sweep, and its leaderboard as CSV."""

import csv
import io
import json
from collections.abc import Mapping
from itertools import chain
from urllib.parse import quote

from t2tflow._config.metrics import sweep_baseline
from t2tflow._diagnostics.spreadsheet import escape_cell
from t2tflow._records.groups import TRIALS, SweepState, Trial
from t2tflow._records.run_dir import RunDir
from t2tflow._records.training import LossCurve
from t2tflow._reports.charts import Line, bar_chart, line_chart, line_colour
from t2tflow._reports.data_summary import describe_dataset
from t2tflow._reports.pages import render
from t2tflow._reports.run_page import (
    loss_points,
    predictions_link,
    read_classification_report,
    read_config,
    stage_seconds,
    throughput_points,
)
from t2tflow._storage import Location, parallel_map, parse_location, relative_name
from t2tflow.results import SweepResult

_MAX_CURVES = 40


def _differing_hparams(trials: Mapping[str, Trial]) -> dict[str, dict[str, object]]:
    """Return each trial's value of each setting that is not the same in all trials."""
    values = {key: {**trial.resolved, **trial.params} for key, trial in trials.items()}
    names = sorted({name for settings in values.values() for name in settings})
    columns: dict[str, dict[str, object]] = {
        name: {key: settings.get(name, "") for key, settings in values.items()} for name in names
    }
    return {
        name: column for name, column in columns.items() if len(set(map(repr, column.values()))) > 1
    }


def _csv_cell(value: object) -> object:
    """Return a value for a CSV cell: lists and dicts as JSON, and text safe for a spreadsheet."""
    text = json.dumps(value) if isinstance(value, list | dict) else value
    return escape_cell(text) if isinstance(text, str) else text


def leaderboard_csv(result: SweepResult, trials: Mapping[str, Trial]) -> str:
    """Return the ranked trials as CSV, with a column for each hparam that differs."""
    differing = _differing_hparams(trials)
    baseline = sweep_baseline(result)
    text = io.StringIO()
    rows: list[list[object]] = [
        [
            "rank",
            "trial",
            "status",
            "hparams_set",
            "step",
            result.rank_by,
            *differing,
            "error",
            "baseline",
            "behind_best",
            "tied_with_best",
        ]
    ]
    for rank, trial in enumerate(result.trials, start=1):
        hparams = [column[trial.name] for column in differing.values()]
        summary = [trial.status, trial.hparams_set, trial.scored_step, trial.score]
        rows.append(
            [
                None if trial.error else rank,
                trial.name,
                *summary,
                *hparams,
                trial.error,
                baseline and baseline.score,
                trial.behind_best,
                trial.tied_with_best,
            ]
        )
    csv.writer(text).writerows(map(_csv_cell, row) for row in rows)
    return text.getvalue()


def render_sweep_page(
    directory: RunDir,
    result: SweepResult,
    trials: Mapping[str, Trial],
    command: str,
    page: Location,
) -> str:
    """Return a sweep's report as HTML.

    `command` reproduces the sweep. Links are relative to `page`, where the report will be written.
    """
    names = [trial.name for trial in result.trials]
    colours = {name: line_colour(index) for index, name in enumerate(names)}
    shown = names[:_MAX_CURVES]
    trial_dirs = {name: RunDir(directory.path / TRIALS / name) for name in shown}
    loaded = parallel_map(lambda name: trial_dirs[name].read(LossCurve) or LossCurve(), shown)
    curves = dict(zip(shown, loaded, strict=True))
    scores = [Line(sorted(trials[name].scores.items()), colours[name]) for name in shown]
    losses = [Line(loss_points(curves[name]), colours[name]) for name in shown]
    rates = [Line(throughput_points(curves[name]), colours[name]) for name in shown]
    history = {name: trial_dirs[name].history() for name in shown}
    seconds = stage_seconds(chain(*history.values()))
    charts = (
        line_chart(f"Evaluation: {result.rank_by}", scores),
        line_chart("Training loss", losses),
    )
    speed_charts = (
        line_chart("Steps per second", rates, from_zero=True),
        bar_chart("Seconds in each stage, over all trials", seconds),
    )
    link_prefix = "" if page.parent == directory.path else "../"
    state = directory.read(SweepState)
    best = result.best
    return render(
        "sweep.html",
        name=directory.path.name,
        result=result,
        colours=colours,
        rungs=sorted({step for trial in result.trials for step in trial.scores or ()}),
        links={
            trial.name: link_prefix + quote(relative_path)
            for trial in result.trials
            if trial.report
            and (relative_path := relative_name(parse_location(trial.report), directory.path))
        },
        restarts={
            name: sum(
                replica.restarts
                for invocation in invocations
                for replica in invocation.result.replicas
            )
            for name, invocations in history.items()
        },
        charts=list(filter(None, charts)),
        speed_charts=list(filter(None, speed_charts)),
        classes=best and read_classification_report(trial_dirs[best.name], best),
        predictions_url=best and predictions_link(trial_dirs[best.name], best, directory, page),
        data=best and best.data and describe_dataset(best.data),
        differing=_differing_hparams(trials),
        steps=sum(trial.global_step or 0 for trial in result.trials),
        all_steps=len(names) * int(str(state.terms["train_steps"])) if state else None,
        lineage=next((invocations[-1] for invocations in history.values() if invocations), None),
        config=next(filter(None, map(read_config, trial_dirs.values())), None),
        command=command,
    )
