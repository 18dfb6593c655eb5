"""The report of one run, over all its invocations."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from t2tflow._records.curve import Curve
from t2tflow._records.parent import LoadedWeights
from t2tflow._records.run_dir import REPORT, Lineage, RunDir, Settings
from t2tflow._records.scores import CheckpointScores
from t2tflow._report.charts import Line, bar_chart, line_chart
from t2tflow._report.classes import answers_link, calibration_of, classes_of
from t2tflow._report.data_summary import in_words
from t2tflow._report.pages import render
from t2tflow._spec.resolved import ResolvedConfig
from t2tflow.results import RunResult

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
