"""The report of a sweep, and its leaderboard as CSV."""

import csv
import io
import json
from collections.abc import Mapping
from itertools import chain, repeat
from urllib.parse import quote

from t2tflow._diagnostics.spreadsheet import as_text
from t2tflow._records.groups import TRIALS, SweepState, Trial
from t2tflow._records.run_dir import RunDir
from t2tflow._records.training import Curve
from t2tflow._reports.charts import COLOURS, PALE, Line, bar_chart, line_chart
from t2tflow._reports.data_summary import in_words
from t2tflow._reports.pages import render
from t2tflow._reports.run_page import (
    answers_link,
    classes_of,
    config_of,
    loss_points,
    rate_points,
    stage_seconds,
)
from t2tflow._storage import Location, in_parallel, locate, name_under
from t2tflow.results import SweepResult

_MOST_CURVES = 40


def _differing(trials: Mapping[str, Trial]) -> dict[str, dict[str, object]]:
    """For each hparam that is not the same in all trials, each trial's value."""
    names = sorted({name for trial in trials.values() for name in trial.resolved})
    columns: dict[str, dict[str, object]] = {
        name: {key: trial.resolved.get(name, "") for key, trial in trials.items()} for name in names
    }
    return {
        name: column for name, column in columns.items() if len(set(map(repr, column.values()))) > 1
    }


def _cell(value: object) -> object:
    text = json.dumps(value) if isinstance(value, list | dict) else value
    return as_text(text) if isinstance(text, str) else text


def leaderboard_csv(result: SweepResult, trials: Mapping[str, Trial]) -> str:
    differing, text = _differing(trials), io.StringIO()
    rows: list[list[object]] = [
        ["rank", "trial", "status", "hparams_set", "step", result.rank_by, *differing, "error"]
    ]
    for rank, trial in enumerate(result.trials, start=1):
        own = [column[trial.name] for column in differing.values()]
        facts = [trial.status, trial.hparams_set, trial.global_step, trial.score]
        rows.append([None if trial.error else rank, trial.name, *facts, *own, trial.error])
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def sweep_page(
    directory: RunDir,
    result: SweepResult,
    trials: Mapping[str, Trial],
    command: str,
    page: Location,
) -> str:
    names = [trial.name for trial in result.trials]
    colours = dict(zip(names, chain(COLOURS, repeat(PALE)), strict=False))
    shown = names[:_MOST_CURVES]
    homes = {name: RunDir(directory.path / TRIALS / name) for name in shown}
    read = in_parallel(lambda name: homes[name].read(Curve) or Curve(), shown)
    curves = dict(zip(shown, read, strict=True))
    scores = [Line(sorted(trials[name].scores.items()), colours[name]) for name in shown]
    losses = [Line(loss_points(curves[name]), colours[name]) for name in shown]
    rates = [Line(rate_points(curves[name]), colours[name]) for name in shown]
    history = {name: homes[name].history() for name in shown}
    seconds = stage_seconds(chain(*history.values()))
    charts = (
        line_chart(f"Evaluation: {result.rank_by}", scores),
        line_chart("Training loss", losses),
        line_chart("Steps a second", rates, from_zero=True),
        bar_chart("Seconds in each stage, over all trials", seconds),
    )
    up = "" if page.parent == directory.path else "../"
    state, best = directory.read(SweepState), result.best
    return render(
        "sweep.html",
        name=directory.path.name,
        result=result,
        colours=colours,
        links={
            trial.name: up + quote(inner)
            for trial in result.trials
            if trial.report and (inner := name_under(locate(trial.report), directory.path))
        },
        restarts={
            name: sum(replica.restarts for past in pasts for replica in past.result.replicas)
            for name, pasts in history.items()
        },
        charts=list(filter(None, charts)),
        classes=best and classes_of(homes[best.name], best),
        answers=best and answers_link(homes[best.name], best, directory, page),
        data=best and best.data and in_words(best.data),
        differing=_differing(trials),
        steps=sum(trial.global_step or 0 for trial in result.trials),
        all_steps=len(names) * int(str(state.terms["train_steps"])) if state else None,
        lineage=next((pasts[-1] for pasts in history.values() if pasts), None),
        config=next(filter(None, map(config_of, homes.values())), None),
        command=command,
    )
