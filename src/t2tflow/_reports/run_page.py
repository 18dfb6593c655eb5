"""The HTML report of a run, which covers all of its invocations.

The sweep report and the page of runs reuse its curves and its classification report.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote

from t2tflow._config.no_code_tasks.base import NoCodeTask
from t2tflow._config.resolved import ResolvedConfig
from t2tflow._config.statistics import Calibration, Confusion, Mistake, Scores
from t2tflow._evaluation.confusion import (
    ClassScore,
    ConfusedPair,
    Counts,
    class_scores,
    confused_pairs,
    label_scores,
)
from t2tflow._records.parent import LoadedWeights
from t2tflow._records.progress import ValidationCurve
from t2tflow._records.run_dir import REPORT, EvaluateDone, Lineage, RunDir, Settings
from t2tflow._records.training import CheckpointScores, LossCurve
from t2tflow._reports.charts import Line, bar_chart, line_chart
from t2tflow._reports.data_summary import describe_dataset
from t2tflow._reports.pages import render
from t2tflow._storage import Location, relative_name
from t2tflow.results import DataSummary, RunResult

_MAX_MATRIX_CLASSES = 20
_MAX_CONFUSED_PAIRS = 15
_MAX_LISTED_CLASSES = 1000
_ACCURACY_TITLES = {
    "text": "Validation accuracy of tokens",
    "labels": "Validation accuracy, uncalibrated",
    "vector": "Validation accuracy within a batch",
}
_CHARTED_METRICS = ("bleu", "micro_f1", "mrr", "accuracy", "loss", "neg_log_perplexity")


class MatrixRow(NamedTuple):
    """The row of a confusion matrix for one true label."""

    label: str
    diagonal_index: int
    """The position in `counts` of the correct predictions."""
    counts: list[int]
    """How often each class of the matrix was predicted, then all other classes together, if any."""


class ClassificationReport(NamedTuple):
    """A classifier's confusion matrix, per-class scores and worst mistakes, for a report."""

    examples: int
    """The number of examples that were scored."""
    held_out: int
    """The number of examples in the whole evaluation set."""
    mistakes: int
    class_count: int
    scores: list[ClassScore]
    """The scores of each class, lowest F1 first."""
    training_counts: dict[str, int]
    pairs: list[ConfusedPair]
    matrix: list[MatrixRow]
    """The confusion matrix. A multi-label classifier has none."""
    worst: list[Mistake]
    """The wrong predictions with the highest probability."""

    @property
    def has_others(self) -> bool:
        """Whether some classes are left out of the confusion matrix."""
        return len(self.matrix) < self.class_count


def _confusion_matrix(scores: list[ClassScore], counts: Counts) -> list[MatrixRow]:
    """Return the confusion matrix, limited to the classes that are in the most mistakes.

    A mistake counts for both the true label and the predicted one.
    """
    ranked = sorted(scores, key=lambda score: 2 * score.right - score.examples - score.predicted)
    shown = sorted(ranked[:_MAX_MATRIX_CLASSES])
    rows = []
    for index, score in enumerate(shown):
        cells = [counts.get(score.label, {}).get(column.label, 0) for column in shown]
        if len(shown) < len(scores):
            cells.append(score.examples - sum(cells))
        rows.append(MatrixRow(score.label, index, cells))

    return rows


def build_classification_report(
    confusion: Confusion, data: DataSummary | None
) -> ClassificationReport:
    """Return the classification report for an evaluation's confusion counts."""
    scores = label_scores(confusion)
    matrix = _confusion_matrix(class_scores(confusion.counts), confusion.counts)
    return ClassificationReport(
        examples=confusion.examples or sum(score.examples for score in scores),
        held_out=data.examples["eval"] if data else 0,
        mistakes=sum(score.examples - score.right for score in scores),
        class_count=len(scores),
        scores=sorted(scores, key=lambda score: (score.f1, -score.examples))[:_MAX_LISTED_CLASSES],
        training_counts=data.classes if data else {},
        pairs=confused_pairs(confusion.counts)[:_MAX_CONFUSED_PAIRS],
        matrix=matrix,
        worst=confusion.worst,
    )


def _read_matching_scores(directory: RunDir, result: RunResult) -> Scores | None:
    """Return the stored evaluation's scores if they produced the result's metrics, or else None."""
    evaluation = directory.read(EvaluateDone)
    return evaluation.scores if evaluation and evaluation.scores.metrics == result.metrics else None


def read_classification_report(directory: RunDir, result: RunResult) -> ClassificationReport | None:
    """Return the classification report behind `result`, or None if there is none."""
    scores = _read_matching_scores(directory, result)
    return (
        build_classification_report(scores.confusion, result.data)
        if scores and scores.confusion
        else None
    )


def read_calibration(
    directory: RunDir, result: RunResult
) -> tuple[Calibration, float | None] | None:
    """Return the calibration behind `result` and any fitted temperature, or None."""
    scores = _read_matching_scores(directory, result)
    if not (scores and scores.calibration):
        return None
    return scores.calibration, scores.temperatures.served if scores.temperatures else None


def predictions_link(
    directory: RunDir, result: RunResult, page_owner: RunDir, page: Location
) -> str | None:
    """Return the relative URL from `page` to the run's file of predictions, or None.

    `page_owner` is the directory that the page reports on: the run itself, or its sweep.
    """
    file = directory.predictions_file() if _read_matching_scores(directory, result) else None
    prefix = "" if page.parent == page_owner.path else "../"
    return prefix + quote(str(relative_name(file, page_owner.path))) if file else None


def accuracy_title(task: NoCodeTask | None) -> str:
    """Return the title of a validation accuracy's chart, which says what the task counts."""
    return _ACCURACY_TITLES.get(task.gives if task else "", "Validation accuracy")


def loss_points(curve: LossCurve) -> list[tuple[float, float]]:
    """Return the training loss as (step, loss) points."""
    return [(point.step, point.loss) for point in curve.points]


def throughput_points(curve: LossCurve) -> list[tuple[float, float]]:
    """Return the training speed as (step, steps per second) points."""
    return [(p.step, p.steps_per_second) for p in curve.points if p.steps_per_second]


def stage_seconds(history: Iterable[Lineage]) -> dict[str, float]:
    """Return the total seconds spent in each stage over the given invocations."""
    seconds: defaultdict[str, float] = defaultdict(float)
    for invocation in history:
        for name, stage in invocation.result.stages.items():
            seconds[name] += stage.seconds
    return seconds


def metric_points(history: list[Lineage], scores: CheckpointScores) -> dict[str, dict[int, float]]:
    """Return each metric's value by step.

    The values come from the evaluator, and from each invocation that evaluated its last checkpoint
    on the current dataset.
    """
    points: defaultdict[str, dict[int, float]] = defaultdict(dict)
    by_step = {
        invocation.result.global_step: invocation.result.metrics
        for invocation in history
        if invocation.result.metrics and invocation.result.global_step is not None
        if invocation.recipe.export_checkpoint != "average"
        and str(invocation.result.checkpoint).endswith(f"-{invocation.result.global_step}")
        and invocation.data["id"] == history[-1].data["id"]
    }
    for step, metrics in sorted((by_step | scores.by_step).items()):
        for name, value in metrics.items():
            points[name][step] = value

    return points


def read_config(directory: RunDir) -> ResolvedConfig | None:
    """Return a run's configuration, or None if it has stored none."""
    settings = directory.read(Settings)
    return settings.config if settings else None


def render_run_page(directory: RunDir, result: RunResult, command: str, scored_as: str) -> str:
    """Return a run's report as HTML.

    `command` reproduces the run. The evaluator's scores are shown only if they were stored under
    the key `scored_as`.
    """
    history = directory.history()
    curve = directory.read(LossCurve) or LossCurve()
    points = metric_points(history, CheckpointScores.current(directory, scored_as))
    restarts = Counter[str]()
    batches = Counter[str]()
    for invocation in history:
        for replica in invocation.result.replicas:
            restarts[f"{replica.role}-{replica.index}"] += replica.restarts
            batches[f"{replica.role}-{replica.index}"] += replica.steps

    validation = (directory.read(ValidationCurve) or ValidationCurve()).points
    charts = [
        line_chart(
            accuracy_title(history[-1].recipe.task),
            [Line([(p.step, p.accuracy) for p in validation])],
        ),
        line_chart("Validation loss", [Line([(p.step, p.loss) for p in validation])]),
        *(
            line_chart(f"Evaluation: {name}", [Line(list(points[name].items()))])
            for name in dict.fromkeys((*_CHARTED_METRICS, history[-1].recipe.best_metric_name))
            if len(points.get(name, ())) > 1
        ),
        line_chart("Training loss", [Line(loss_points(curve))]),
    ]
    speed_charts = [
        line_chart("Steps per second", [Line(throughput_points(curve))], from_zero=True),
        bar_chart("Seconds in each stage", stage_seconds(history)),
    ]
    return render(
        "run.html",
        name=directory.path.name,
        result=result,
        charts=list(filter(None, charts)),
        speed_charts=list(filter(None, speed_charts)),
        classes=read_classification_report(directory, result),
        calibration=read_calibration(directory, result),
        real_text=scores.real_text if (scores := _read_matching_scores(directory, result)) else [],
        predictions_url=predictions_link(directory, result, directory, directory.page_path(REPORT)),
        data=result.data and describe_dataset(result.data),
        history=history,
        weights=directory.read(LoadedWeights),
        lineage=history[-1],
        config=read_config(directory),
        batches=batches,
        restarts=restarts,
        warnings=list(
            dict.fromkeys(text for invocation in history for text in invocation.result.warnings)
        ),
        command=command,
    )
