"""The verdict at the end of a run: what limits its model, and the command to run next."""

import math
import shlex
from collections.abc import Iterator
from statistics import fmean

from t2tflow._config.durations import format_duration
from t2tflow._config.metrics import metric_cost
from t2tflow._evaluation.confusion import label_scores
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.progress import TimeBudget, ValidationCurve, ValidationPoint
from t2tflow._records.run_dir import EvaluateDone, ExportDone, TrainDone
from t2tflow._records.training import CheckpointScores, LossCurve
from t2tflow._reports.repeat import unstored_options
from t2tflow._run.planning.defaults import warmup_steps
from t2tflow._run.run import OpenRun
from t2tflow._storage import parse_location
from t2tflow.results import RunResult

# A model is compared with its baseline on the first of these metrics that it has.
_MAIN_METRICS = ("chrf", "mrr", "micro_f1", "macro_f1", "accuracy", "neg_log_perplexity")
# At this score, the validation data has nothing left to show.
_NEARLY_PERFECT = 0.995
# Above this score, a classifier makes about as few mistakes as people do when they label data.
_LABEL_NOISE_SCORE = 0.97
# The last part of a run is this share of its steps.
_LAST_PART = 0.4
# A model is still improving if the last part has lowered its validation loss by this fraction.
_MIN_RELATIVE_GAIN = 0.01
# A model has memorized its data if its training loss is below this share of its validation loss.
_MEMORIZED_LOSS_RATIO = 0.65
# The two must also be this many nats apart, since the ratio of two tiny losses says nothing.
_MIN_MEMORIZED_GAP = 0.05


def give_advice(run: OpenRun, result: RunResult) -> list[str] | None:
    """Return the verdict on a run that has succeeded, or None if it has not trained.

    `result` includes what earlier invocations have found about the same checkpoint.
    """
    done = run.directory.read(TrainDone)
    if not (done and run.dataset and result.checkpoint):
        return None
    faults = list(_find_faults(run, result))
    warmup = warmup_steps(run.recipe, run.fitted_description.hparams)
    if harm := _describe_harm(result):
        limit = harm
    elif missing_labels := _describe_missing_labels(run, result):
        limit = missing_labels
    elif done.step < warmup:
        command = _train_on(run, done, min_steps=2 * warmup)
        limit = f"Training ended inside its warm-up of {warmup:,} steps. To continue: {command}"
    elif len(points := _validation_points(run)) > 1:
        chosen_step = CheckpointFiles.from_prefix(parse_location(result.checkpoint)).step
        # Accuracy alone hides the mistakes on a rare class.
        score = min(points[-1].accuracy, result.metrics.get("macro_f1", 1.0))
        limit = _read_curve(run, done, points, chosen_step, score, is_faulty=bool(faults))
    else:
        limit = _advise_without_curve(run, done)
    return [*faults, limit]


def _validation_points(run: OpenRun) -> list[ValidationPoint]:
    """Return the validation curve, or else what the evaluator has found of the same two metrics."""
    if curve := run.directory.read(ValidationCurve):
        return curve.points
    scores = run.directory.read(CheckpointScores) or CheckpointScores()
    count = max(run.statistics.examples[run.recipe.held_out_split], 1)
    return [
        ValidationPoint(
            step=step, loss=-found["neg_log_perplexity"], accuracy=found["accuracy"], count=count
        )
        for step, found in sorted(scores.by_step.items())
        if {"neg_log_perplexity", "accuracy"} <= found.keys()
    ]


def _find_faults(run: OpenRun, result: RunResult) -> Iterator[str]:
    """Yield a sentence for degenerate predictions, and one if a trivial rule does as well."""
    evaluation = run.directory.read(EvaluateDone)
    if result.metrics and evaluation and evaluation.scores.degenerate:
        yield f"The output is degenerate: {evaluation.scores.degenerate}."

    baselines = result.baselines or {}
    metric = next((name for name in _MAIN_METRICS if name in baselines), None)
    if metric:
        score, baseline = result.metrics[metric], baselines[metric]
        if metric_cost(metric, score) >= metric_cost(metric, baseline.score):
            yield (
                f"The model is no better than the baseline: its {metric} is {score:.4g}, and "
                f"{baseline.description} scores {baseline.score:.4g}."
            )


def _describe_harm(result: RunResult) -> str:
    """Return the advice for a pretrained encoder that was better before training, or else ""."""
    baseline = (result.baselines or {}).get("mrr")
    if not baseline or result.metrics["mrr"] >= (baseline.before_training or 0):
        return ""
    return (
        f"Training has made the encoder worse: its mrr went from {baseline.before_training:.4g} to "
        f"{result.metrics['mrr']:.4g}. To keep it as it was, give --train-steps 1 and a new "
        "--output-dir."
    )


def _describe_missing_labels(run: OpenRun, result: RunResult) -> str:
    """Return the advice for a classifier whose mistakes are mostly on labels it never saw, or "".

    Such labels also inflate the validation loss, which would be mistaken for memorizing.
    """
    evaluation = run.directory.read(EvaluateDone)
    confusion = evaluation.scores.confusion if evaluation and result.metrics else None
    trained_on = run.statistics.profile.classes
    if not (confusion and trained_on and run.recipe.own_data):
        return ""

    scores = label_scores(confusion)
    # A fine-tuned model may know a label from its parent, and then predicts it.
    missing = [score for score in scores if not (trained_on.get(score.label) or score.predicted)]
    unavoidable = sum(score.examples for score in missing)
    mistakes = sum(score.examples - score.right for score in scores)
    if not missing or 2 * unavoidable < mistakes:
        return ""
    return (
        f"The training data lacks {len(missing):,} of the evaluation data's labels, which accounts "
        f"for {unavoidable:,} of the model's {mistakes:,} misses. Add examples of each such label, "
        "or take it out of the evaluation data."
    )


def _advise_without_curve(run: OpenRun, done: TrainDone) -> str:
    """Return the advice for a run whose progress is unknown."""
    command = _train_on(run, done)
    if run.recipe.validates or run.params.evaluator:
        return f"There are too few validation scores to show the progress. To continue: {command}"
    return (
        "It is unknown whether the model is still improving. To find out, train longer and "
        f"score each checkpoint: {command} --evaluator"
    )


def _read_curve(
    run: OpenRun,
    done: TrainDone,
    points: list[ValidationPoint],
    chosen_step: int,
    score: float,
    *,
    is_faulty: bool,
) -> str:
    """Return the limit that a validation curve of several points shows, with its remedy.

    `score` is the final validation accuracy, or the macro F1 if that is lower.
    """
    last = points[-1]
    best = max(points, key=lambda point: point.accuracy)
    if score >= _NEARLY_PERFECT and not is_faulty:
        command = f"t2tflow score {_directory(run)} --eval-data FILE"
        if not run.directory.read(ExportDone):
            command = f"t2tflow export --output-dir {_directory(run)} && {command}"
        return (
            f"The validation data shows no limit: the accuracy on it is {last.accuracy:.1%}. "
            f"Try harder examples: {command}"
        )
    if best.is_clearly_better(last):
        kept = ", whose checkpoint is used" if chosen_step == best.step else ""
        return (
            f"The model has overfitted. Its validation accuracy was {best.accuracy:.1%} at step "
            f"{best.step:,}{kept}, and {last.accuracy:.1%} at the end. {_add_data(run, is_faulty)}"
        )

    wrong_labels = "" if is_faulty or score < _LABEL_NOISE_SCORE else _suspect_labels(run, last)
    training_loss = _final_training_loss(run)
    memorized_below = min(_MEMORIZED_LOSS_RATIO * last.loss, last.loss - _MIN_MEMORIZED_GAP)
    if training_loss is not None and training_loss < memorized_below:
        return wrong_labels or (
            "There is too little data for a much better model. Its loss is about "
            f"{training_loss:.2f} on the training examples, and {last.loss:.2f} on the "
            f"validation set. {_add_data(run, is_faulty)}"
        )

    last_part_start = (1 - _LAST_PART) * last.step
    earlier = [point for point in points if point.step <= last_part_start] or points[:1]
    before = max(earlier, key=lambda point: point.accuracy)
    is_improving = last.is_clearly_better(before)
    # A classifier that makes few mistakes lowers its loss just by growing more confident.
    if not (is_improving or wrong_labels):
        before = min(earlier, key=lambda point: point.loss)
        is_improving = last.loss < (1 - _MIN_RELATIVE_GAIN) * before.loss
    # After a plateau, the gain comes from the learning rate's decay, and not from more steps.
    if is_improving and not done.plateaued:
        return (
            f"The model was still improving. Since step {before.step:,}, its validation loss went "
            f"from {before.loss:.3f} to {last.loss:.3f}, and its accuracy from "
            f"{before.accuracy:.1%} to {last.accuracy:.1%}. To continue: {_train_on(run, done)}"
        )
    return wrong_labels or (
        "There is too little data for a better model. Validation has stopped improving, so more "
        f"steps will not help. {_add_data(run, is_faulty)}"
    )


def _suspect_labels(run: OpenRun, last: ValidationPoint) -> str:
    """Return the advice for a model with few mistakes if it is a classifier, or else ""."""
    task = run.recipe.task
    if not task or task.gives != "label":
        return ""
    return (
        f"Few mistakes are left: the validation accuracy is {last.accuracy:.1%}. Some may be wrong "
        "labels, so read the worst mistakes in the report before you add examples."
    )


def _final_training_loss(run: OpenRun) -> float | None:
    """Return the cross-entropy on the user's training examples at the end, or None if unknown.

    It is unknown for a child that replays, whose loss is mostly that of its parent's examples.
    """
    points = (run.directory.read(LossCurve) or LossCurve()).points
    if not points or run.recipe.replay_share:
        return None
    loss = fmean(point.loss for point in points[-1 - len(points) // 10 :])
    # T2T's smoothed loss is 0 for a perfect model, whose plain cross-entropy is then this much.
    smoothing = run.fitted_description.hparams.get("label_smoothing")
    if isinstance(smoothing, float) and smoothing < 1:
        loss -= math.log(1 - smoothing)
    return loss


def _train_on(run: OpenRun, done: TrainDone, min_steps: int = 0) -> str:
    """Return the command that trains for twice as long, or to `min_steps`."""
    budget = run.recipe.budget_seconds
    if budget and done.stopped_early and not min_steps:
        # A budget alone would replace steps that the user has given.
        steps = f" --train-steps {done.target}" if "train_steps" in run.recipe.sources else ""
        account = run.directory.read(TimeBudget)
        doubled = 2 * max(budget, account.spent if account and account.is_overrun else 0)
        return _command(run, f"--time-budget {format_duration(doubled)}{steps}")
    return _command(run, f"--train-steps {max(2 * done.step, min_steps)}")


def _add_data(run: OpenRun, is_faulty: bool) -> str:
    """Return the remedy for a model that its data limits."""
    data = "more --train-data" if run.recipe.own_data else "more data in the problem"
    remedy = f"Add examples, and run the same command with {data}, in a new --output-dir."
    if run.is_in_group:
        remedy = "Add examples to the training data."
    if is_faulty and run.recipe.own_data:
        return f"Check with t2tflow preview that the inputs and targets belong together. {remedy}"
    return remedy


def _command(run: OpenRun, options: str) -> str:
    """Return the command for this run with `options`, and with those that the run does not store.

    A cluster has too many of those, and a group's runs are not to be changed one by one. Such a
    command is therefore described, and not spelt out.
    """
    if run.is_in_group or run.params.backend != "local" or run.plan.role:
        return f"the same command with {options}"
    words = ["t2tflow run --output-dir", _directory(run), *unstored_options(run.params), options]
    return " ".join(words)


def _directory(run: OpenRun) -> str:
    """Return the output directory as the user gave it, quoted for a shell."""
    return shlex.quote(str(run.params.output_dir))
