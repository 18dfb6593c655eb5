"""The verdict at the end of a run: what limits its model, and the command to run next."""

import shlex
from collections.abc import Iterator

from t2tflow._config.durations import format_duration
from t2tflow._config.metrics import metric_cost
from t2tflow._config.no_code_tasks.base import WARMUP_STEPS
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.progress import ValidationCurve, ValidationPoint
from t2tflow._records.run_dir import EvaluateDone, TrainDone
from t2tflow._run.run import OpenRun
from t2tflow._storage import parse_location
from t2tflow.results import RunResult

# A model is compared with its baseline on the first of these metrics that it has.
_MAIN_METRICS = ("chrf", "macro_f1", "accuracy", "neg_log_perplexity")
# At this accuracy, the validation data has nothing left to show.
_NEARLY_PERFECT = 0.995
# The last part of a run is this share of its steps.
_LAST_PART = 0.4
# A model is still improving if the last part has lowered its validation loss by this fraction.
_MIN_RELATIVE_GAIN = 0.01


def give_advice(run: OpenRun, result: RunResult) -> list[str] | None:
    """Return the verdict on a run that has succeeded, or None if it has not trained.

    `result` includes what earlier invocations have found about the same checkpoint.
    """
    done = run.directory.read(TrainDone)
    if not (done and run.dataset and result.checkpoint):
        return None
    curve = ValidationCurve.resumed_at(run.directory, run.evaluation_digest(), done.step)
    faults = list(_find_faults(run, result))
    chosen_step = CheckpointFiles.from_prefix(parse_location(result.checkpoint)).step
    return [*faults, _find_limit(run, done, curve.points, chosen_step, is_faulty=bool(faults))]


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


def _find_limit(
    run: OpenRun,
    done: TrainDone,
    points: list[ValidationPoint],
    chosen_step: int,
    *,
    is_faulty: bool,
) -> str:
    """Return what keeps the model from being better, with the command that addresses it."""
    warmup_steps = _warmup_steps(run)
    if done.step < warmup_steps:
        command = _train_on(run, done, min_steps=2 * warmup_steps)
        return f"Training ended inside its warm-up of {warmup_steps:,} steps. Train on: {command}"
    if len(points) < 2:
        command = _train_on(run, done)
        if run.recipe.validates:
            return f"Training was too short to show its progress. Train on: {command}"
        return (
            "It is unknown whether the model is still improving. To find out, train on and "
            f"score each checkpoint: {command} --evaluator"
        )

    last = points[-1]
    earlier = [point for point in points if point.step <= (1 - _LAST_PART) * last.step]
    best_earlier_loss = min(point.loss for point in earlier or points[:1])
    best = max(points, key=lambda point: point.accuracy)
    examples = run.statistics.examples["train"]

    if last.accuracy >= _NEARLY_PERFECT and not is_faulty:
        return (
            f"The validation data shows no limit: the accuracy on it is {last.accuracy:.1%}. "
            f"Try harder examples: t2tflow score {_directory(run)} --eval-data FILE"
        )
    if best.is_clearly_better(last):
        kept = ", whose checkpoint is used" if chosen_step == best.step else ""
        return (
            f"The model has overfitted. Its validation accuracy was {best.accuracy:.1%} at step "
            f"{best.step:,}{kept}, and {last.accuracy:.1%} at the end. More data would help most: "
            f"{_add_data(run)}"
        )
    if last.loss < (1 - _MIN_RELATIVE_GAIN) * best_earlier_loss:
        return (
            f"The model was still improving. Its validation loss fell from {best_earlier_loss:.3f} "
            f"to {last.loss:.3f} in the last {_LAST_PART:.0%} of the steps. Train on: "
            f"{_train_on(run, done)}"
        )
    if is_faulty:
        return (
            "More steps will not help, since validation has stopped improving. Check that the "
            "inputs and targets belong together, with t2tflow preview and the same data options."
        )
    return (
        f"There is too little data for a better model. Validation has stopped improving on these "
        f"{examples:,} examples, so more steps will not help. Add examples: {_add_data(run)}"
    )


def _warmup_steps(run: OpenRun) -> int:
    """Return the length of the learning rate's warm-up, or 0 if it is fitted to the run."""
    recipe = run.recipe
    hparams = run.fitted_description.hparams
    schedule = str(hparams.get("learning_rate_schedule"))
    is_fitted = recipe.parent or (recipe.task and recipe.time_budget and "linear_decay" in schedule)
    steps = hparams.get(WARMUP_STEPS)
    has_warmup = "linear_warmup" in schedule or schedule == "legacy"
    return steps if has_warmup and isinstance(steps, int) and not is_fitted else 0


def _train_on(run: OpenRun, done: TrainDone, min_steps: int = 0) -> str:
    """Return the command that trains for twice as long, or to `min_steps`."""
    budget = run.recipe.budget_seconds
    if budget and done.stopped_early and not min_steps:
        return _command(run, f"--time-budget {format_duration(2 * budget)}")
    return _command(run, f"--train-steps {max(2 * done.step, min_steps)}")


def _add_data(run: OpenRun) -> str:
    """Return the command that trains a new model on more of the user's data."""
    return _command(run, "--train-data LARGER_FILE" + ("" if run.is_in_group else " --restart"))


def _command(run: OpenRun, options: str) -> str:
    """Return the command for this run with `options`.

    A cluster's options are not stored, and a group's runs are not to be changed one by one. Such a
    command is therefore described, and not spelt out.
    """
    params = run.params
    if run.is_in_group or params.backend != "local" or params.num_workers or params.worker_gpu:
        return f"the same command with {options}"
    return f"t2tflow run --output-dir {_directory(run)} {options}"


def _directory(run: OpenRun) -> str:
    """Return the output directory as the user gave it, quoted for a shell."""
    return shlex.quote(str(run.params.output_dir))
