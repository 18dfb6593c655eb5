"""The replica that scores checkpoints as they appear. It is no member of the gRPC cluster."""

import time

from t2tflow._config.metrics import part_in_words
from t2tflow._config.params.sweep import DECODED_METRICS
from t2tflow._config.requests import Nothing, ScoreCheckpoints
from t2tflow._diagnostics.explanations import unknown_name
from t2tflow._records.checkpoints import CheckpointFiles, list_checkpoints
from t2tflow._records.run_dir import RunDir
from t2tflow._records.training import CheckpointScores
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.checkpoint_files import DamagedCheckpointError
from t2tflow._runtime.evaluation.evaluate import evaluate_checkpoint
from t2tflow._runtime.experiment import Experiment, make_experiment
from t2tflow._storage import BucketPath
from t2tflow.errors import RunFailedError

# An evaluator that falls further behind than this skips the oldest checkpoints.
_BACKLOG = 5
_POLL_SECONDS, _BUCKET_POLL_SECONDS = 0.3, 2.0


def score_checkpoints(request: ScoreCheckpoints, channel: Channel) -> Nothing:
    experiment, directory = make_experiment(request), RunDir(request.output_dir)
    scores = CheckpointScores.current(directory, request.scored_as)
    last_sign_of_life = time.monotonic()
    while True:
        channel.heartbeat.activity = "waiting for a checkpoint"
        # Read before the listing, so that the last checkpoint cannot slip in between.
        ended = directory.training_ended(request.recipe.train_steps)
        recent = [found for found in list_checkpoints(directory.path) if found.step][-_BACKLOG:]
        unscored = [
            checkpoint
            for checkpoint in recent
            if request.recipe.best_metric_name not in scores.by_step.get(checkpoint.step, ())
            if checkpoint.step > scores.last_step() or checkpoint == recent[-1]
        ]
        if unscored:
            try:
                metrics = _score(request, experiment, unscored[0], channel)
            except DamagedCheckpointError:
                # The leader is about to move it aside, unless it is the one that it ended on.
                if ended:
                    raise
            else:
                scores.by_step[unscored[0].step] = metrics
                directory.write(scores)
                last_sign_of_life = time.monotonic()
                continue
        elif ended:
            return Nothing()
        if directory.is_in_use():
            last_sign_of_life = time.monotonic()
        elif time.monotonic() - last_sign_of_life > request.patience:
            raise RunFailedError(
                f"No leader has trained in {directory.path} for {request.patience:g} s.",
                "Give the evaluator the same --output-dir and --train-steps as the leader.",
            )
        time.sleep(
            _BUCKET_POLL_SECONDS if isinstance(directory.path, BucketPath) else _POLL_SECONDS
        )


def _score(
    request: ScoreCheckpoints, experiment: Experiment, checkpoint: CheckpointFiles, channel: Channel
) -> dict[str, float]:
    metric = request.recipe.best_metric_name
    with checkpoint.on_this_disk() as prefix:
        decodes, calibrates = metric in DECODED_METRICS, request.recipe.calibrates
        scores = evaluate_checkpoint(
            experiment, prefix, channel, decodes=decodes, calibrates=calibrates
        )
    metrics, part = scores.metrics, part_in_words(scores.partial, metric)
    if metric not in metrics:
        raise unknown_name("metric", metric, metrics, f"This problem has {', '.join(metrics)}.")
    channel.note(
        f"evaluator: step {checkpoint.step} has {metric} {metrics[metric]:.4g} {part}".strip()
    )
    return metrics
