"""The evaluate task, which scores a checkpoint on the evaluation data."""

from t2tflow._config.metrics import describe_left_out, describe_partial_scores
from t2tflow._config.statistics import Scores
from t2tflow._records.run_dir import EvaluateDone
from t2tflow._records.training import read_temperatures, store_temperatures
from t2tflow._run.datasets import check_splits_have_examples, use_existing_dataset
from t2tflow._run.execution import execute_job
from t2tflow._run.jobs import evaluate_job, staged_predictions_path
from t2tflow._run.parent import compare_with_parent
from t2tflow._run.planning.cluster import evaluation_gpu_count
from t2tflow._run.settings import claim_directory
from t2tflow._run.training import checkpoint_result, require_trained, select_checkpoint
from t2tflow._storage.digests import code_digest, value_digest
from t2tflow.results import Checkpoint, Evaluation
from t2tflow.tasks._open_run import Run
from t2tflow.tasks._stage_task import stage_task


@stage_task
def evaluate(run: Run, checkpoint: Checkpoint | None = None) -> Evaluation:
    """Score a checkpoint on the evaluation data, unless its stored scores are up to date.

    Args:
        run: The run that `open_run` opened.
        checkpoint: A checkpoint of this run. The default is the one that `train` would return.

    Returns:
        The metrics, a few sample predictions, and the checkpoint that was scored.

    Raises:
        InputError: The run has not been trained, or has no evaluation examples that it was not
            trained on.
        RunFailedError: The stage's job failed.
        RunCancelledError: The run was stopped.

    Example:
        with open_run(Params(output_dir="out")) as run:
            print(evaluate(run).metrics)
    """
    with run._opened.task("evaluate") as opened:
        require_trained(opened)
        use_existing_dataset(opened, for_evaluation=True)
        check_splits_have_examples(opened, opened.recipe.held_out_split)
        # Evaluating with other options must not change how the model is trained or exported.
        claim_directory(opened, keep_stored_recipe=True)

        with opened.stage("evaluate") as stage:
            recipe = opened.recipe
            files = select_checkpoint(opened, checkpoint)
            fingerprint = value_digest(
                files.digest(),
                opened.evaluation_digest(),
                code_digest(recipe.usr_dir),
                recipe.decodes and recipe.decode_hparams,
                recipe.speed.tuned,
            )
            done = opened.directory.read(EvaluateDone)
            # An evaluation that was not checked for trained-on examples stays, as a record of the
            # run, unless it is known to have some or the evaluation is all that was asked for.
            profile, is_only_stage = opened.statistics.profile, opened.plan.stages == ("evaluate",)
            if done and done.scores.left_out is None and (profile.overlap or is_only_stage):
                done = None
            if done is None or done.fingerprint != fingerprint:
                if run.params.servers and run.params.worker_gpu:
                    opened.log("evaluate: this runs on the CPU, since the GPUs are the servers'.")
                gpus = opened.plan.backend.take_gpus(evaluation_gpu_count(run.params))
                temperatures = read_temperatures(opened.directory, files)
                job = evaluate_job(
                    opened.model_request(),
                    files,
                    gpus,
                    temperatures,
                    ranked_by=opened.plan.trial.ranked_by if opened.plan.trial else None,
                    # A run whose dataset predates the check goes on to its export, without scores.
                    needs_scores=is_only_stage or profile.overlap_hashes is not None,
                )
                scores = execute_job(opened, job, Scores)
                store_temperatures(opened.directory, files, scores.temperatures)

                done = EvaluateDone(fingerprint=fingerprint, scores=scores)
                opened.directory.remove_record(EvaluateDone)
                opened.directory.store_predictions(staged_predictions_path(opened.directory))
                opened.directory.write(done)
                stage.status = "ran"
            if compare_with_parent(opened, files, fingerprint):
                stage.status = "ran"

        metrics = run.result.metrics = done.scores.metrics
        samples = run.result.samples = done.scores.samples
        signatures = done.scores.signatures
        run.result.signatures = signatures or None
        partial = dict(done.scores.partial)
        run.result.partial = partial or None
        run.result.baselines = done.scores.baselines or None
        run.result.left_out = done.scores.left_out or None
        if run.result.left_out:
            opened.log(f"evaluate: {describe_left_out(run.result.left_out)}")
        if partial:
            opened.log(f"evaluate: {describe_partial_scores(partial)}")
        for text in done.scores.warnings:
            opened.log(text, warning=True)
        if done.scores.degenerate:
            opened.log(f"The model is not usable: {done.scores.degenerate}.", warning=True)

        return Evaluation(
            checkpoint=checkpoint_result(files),
            metrics=metrics,
            samples=samples,
            signatures=signatures,
            partial=partial,
            baselines=done.scores.baselines,
            left_out=done.scores.left_out or 0,
        )
