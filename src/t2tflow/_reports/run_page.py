"""The report of one run, over all its invocations.

The part of a report that shows the evaluation's answers, above all a classifier's.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

from t2tflow._config.resolved import ResolvedConfig
from t2tflow._config.statistics import Calibration, Confusion, Mistake, Scores
from t2tflow._evaluation.confusion import (
    ClassScore,
    ConfusedPair,
    Counts,
    class_scores,
    confused_pairs,
)
from t2tflow._records.parent import LoadedWeights
from t2tflow._records.run_dir import REPORT, EvaluateDone, Lineage, RunDir, Settings
from t2tflow._records.training import CheckpointScores, Curve
from t2tflow._reports.charts import Line, bar_chart, line_chart
from t2tflow._reports.data_summary import in_words
from t2tflow._reports.pages import render
from t2tflow._storage import Location, name_under
from t2tflow.results import DataSummary, RunResult

_MOST_IN_MATRIX, _MOST_PAIRS, _MOST_LISTED = 20, 15, 1000


class MatrixRow(NamedTuple):
    label: str
    place: int
    counts: list[int]
    """For each class of the matrix, and then for all others, if there are any."""


class Classes(NamedTuple):
    examples: int
    held_out: int
    mistakes: int
    total: int
    scores: list[ClassScore]
    """The lowest F1 first."""
    trained: dict[str, int]
    pairs: list[ConfusedPair]
    matrix: list[MatrixRow]
    worst: list[Mistake]

    @property
    def has_others(self) -> bool:
        return len(self.matrix) < self.total


def _matrix(scores: list[ClassScore], counts: Counts) -> list[MatrixRow]:
    """Of many classes, those that are in the most mistakes, as the label or as the answer."""
    ranked = sorted(scores, key=lambda score: 2 * score.right - score.examples - score.answered)
    shown, rows = sorted(ranked[:_MOST_IN_MATRIX]), []
    for place, score in enumerate(shown):
        cells = [counts.get(score.label, {}).get(column.label, 0) for column in shown]
        others = [score.examples - sum(cells)] * (len(shown) < len(scores))
        rows.append(MatrixRow(score.label, place, cells + others))
    return rows


def classes_from(confusion: Confusion, data: DataSummary | None) -> Classes:
    scores = class_scores(confusion.counts)
    return Classes(
        examples=sum(score.examples for score in scores),
        held_out=data.examples["eval"] if data else 0,
        mistakes=sum(score.examples - score.right for score in scores),
        total=len(scores),
        scores=sorted(scores, key=lambda score: (score.f1, -score.examples))[:_MOST_LISTED],
        trained=data.classes if data else {},
        pairs=confused_pairs(confusion.counts)[:_MOST_PAIRS],
        matrix=_matrix(scores, confusion.counts),
        worst=confusion.worst,
    )


def _scores_behind(directory: RunDir, result: RunResult) -> Scores | None:
    """None unless the evaluation on record is the one that gave the result's metrics."""
    done = directory.read(EvaluateDone)
    return done.scores if done and done.scores.metrics == result.metrics else None


def classes_of(directory: RunDir, result: RunResult) -> Classes | None:
    scores = _scores_behind(directory, result)
    return classes_from(scores.confusion, result.data) if scores and scores.confusion else None


def calibration_of(directory: RunDir, result: RunResult) -> tuple[Calibration, float | None] | None:
    """With the temperature, if one was fitted."""
    scores = _scores_behind(directory, result)
    if not (scores and scores.calibration):
        return None
    return scores.calibration, scores.temperatures.served if scores.temperatures else None


def answers_link(directory: RunDir, result: RunResult, home: RunDir, page: Location) -> str | None:
    """From the `page` of `home`, which is `directory` or a sweep around it."""
    file = directory.answers() if _scores_behind(directory, result) else None
    up = "" if page.parent == home.path else "../"
    return up + quote(str(name_under(file, home.path))) if file else None


_LEADING_METRICS = ("bleu", "accuracy", "loss", "neg_log_perplexity")


def loss_points(curve: Curve) -> list[tuple[float, float]]:
    return [(point.step, point.loss) for point in curve.points]


def rate_points(curve: Curve) -> list[tuple[float, float]]:
    return [(p.step, p.steps_per_second) for p in curve.points if p.steps_per_second]


def stage_seconds(history: Iterable[Lineage]) -> dict[str, float]:
    seconds: defaultdict[str, float] = defaultdict(float)
    for past in history:
        for name, stage in past.result.stages.items():
            seconds[name] += stage.seconds
    return seconds


def metric_points(history: list[Lineage], scores: CheckpointScores) -> dict[str, dict[int, float]]:
    """From the evaluator, and from each evaluation of a last checkpoint on today's data."""
    points: defaultdict[str, dict[int, float]] = defaultdict(dict)
    by_step = {
        past.result.global_step: past.result.metrics
        for past in history
        if past.result.metrics and past.result.global_step is not None
        if past.recipe.export_checkpoint == "last" and past.data["id"] == history[-1].data["id"]
    }
    for step, metrics in sorted((by_step | scores.by_step).items()):
        for name, value in metrics.items():
            points[name][step] = value
    return points


def config_of(directory: RunDir) -> ResolvedConfig | None:
    """Return a run's configuration, or None if it has stored none."""
    settings = directory.read(Settings)
    return settings.config if settings else None


def run_page(directory: RunDir, result: RunResult, command: str, scored_as: str) -> str:
    history, curve = directory.history(), directory.read(Curve) or Curve()
    points = metric_points(history, CheckpointScores.current(directory, scored_as))
    restarts, batches = Counter[str](), Counter[str]()
    for past in history:
        for replica in past.result.replicas:
            restarts[f"{replica.role}-{replica.index}"] += replica.restarts
            batches[f"{replica.role}-{replica.index}"] += replica.steps
    charts = [
        line_chart("Training loss", [Line(loss_points(curve))]),
        *(
            line_chart(f"Evaluation: {name}", [Line(list(points[name].items()))])
            for name in dict.fromkeys((*_LEADING_METRICS, history[-1].recipe.best_metric_name))
            if len(points.get(name, ())) > 1
        ),
        line_chart("Steps a second", [Line(rate_points(curve))], from_zero=True),
        bar_chart("Seconds in each stage", stage_seconds(history)),
    ]
    return render(
        "run.html",
        name=directory.path.name,
        result=result,
        charts=list(filter(None, charts)),
        classes=classes_of(directory, result),
        calibration=calibration_of(directory, result),
        answers=answers_link(directory, result, directory, directory.place_for(REPORT)),
        data=result.data and in_words(result.data),
        history=history,
        weights=directory.read(LoadedWeights),
        lineage=history[-1],
        config=config_of(directory),
        batches=batches,
        restarts=restarts,
        warnings=list(dict.fromkeys(text for past in history for text in past.result.warnings)),
        command=command,
    )
