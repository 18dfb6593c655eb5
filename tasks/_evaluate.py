"""The evaluate task."""

from t2tflow._config.metrics import parts_in_words
from t2tflow._config.statistics import Scores
from t2tflow._records.run_dir import EvaluateDone
from t2tflow._records.training import keep_temperatures, temperatures_of
from t2tflow._run.datasets import check_examples, use_existing
from t2tflow._run.execution import execute
from t2tflow._run.jobs import evaluate_job, staged_answers
from t2tflow._run.parent import compare_with_parent
from t2tflow._run.planning.cluster import gpus_for_evaluation
from t2tflow._run.settings import claim_directory
from t2tflow._run.training import as_result, checkpoint_for, require_trained
from t2tflow._storage.digests import code_digest, value_digest
from t2tflow.results import Checkpoint, Evaluation
from t2tflow.tasks._open_run import Run
from t2tflow.tasks._stage_task import stage_task


@stage_task
def evaluate(run: Run, checkpoint: Checkpoint | None = None) -> Evaluation:
    """Score a checkpoint on the evaluation data: by default the one that `train` would return."""
    with run._opened.task("evaluate") as opened:
        require_trained(opened)
        use_existing(opened, for_scores=True)
        check_examples(opened, opened.recipe.held_out_split)
        # A look at the model under other options must not change how it is trained or exported.
        claim_directory(opened, keeps_recipe=True)
        with opened.stage("evaluate") as stage:
            recipe, files = opened.recipe, checkpoint_for(opened, checkpoint)
            fingerprint = value_digest(
                files.digest(),
                opened.scored_as(),
                code_digest(recipe.usr_dir),
                recipe.decodes and recipe.decode_hparams,
                recipe.speed.tuned,
            )
            done = opened.directory.read(EvaluateDone)
            if done is None or done.fingerprint != fingerprint:
                if run.params.servers and run.params.worker_gpu:
                    opened.say("evaluate: this runs on the CPU, since the GPUs are the servers'.")
                gpus = opened.plan.backend.take_gpus(gpus_for_evaluation(run.params))
                fitted = temperatures_of(opened.directory, files)
                job = evaluate_job(opened.model_request(), files, gpus, fitted)
                scores = execute(opened, job, Scores)
                keep_temperatures(opened.directory, files, scores.temperatures)
                done = EvaluateDone(fingerprint=fingerprint, scores=scores)
                opened.directory.forget(EvaluateDone)
                opened.directory.take_answers(staged_answers(opened.directory))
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
        if partial:
            opened.say(f"evaluate: {parts_in_words(partial)}")
        for text in done.scores.warnings:
            opened.say(text, warning=True)
        return Evaluation(
            checkpoint=as_result(files),
            metrics=metrics,
            samples=samples,
            signatures=signatures,
            partial=partial,
        )
