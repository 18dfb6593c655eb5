"""The train stage, and the choice of the checkpoint that later stages use.

Training is reused if it has already gone far enough. The checkpoint to evaluate and export is the
last one, the best one, or an average of the last few.
"""

from t2tflow._config.durations import format_duration
from t2tflow._config.requests import Average, EmptyResult
from t2tflow._records.checkpoints import CheckpointFiles, list_checkpoints
from t2tflow._records.progress import TimeBudget, ValidationCurve
from t2tflow._records.run_dir import TrainDone
from t2tflow._records.training import CheckpointScores
from t2tflow._run.budget import BudgetClock
from t2tflow._run.datasets import check_splits_have_examples, use_existing_dataset
from t2tflow._run.execution import execute_job
from t2tflow._run.jobs import cluster_roles, single_replica_job, train_job
from t2tflow._run.lifecycle import open_plan
from t2tflow._run.parent import check_warm_start_vocabulary, copy_parent_into_run
from t2tflow._run.planning.checks import check_has_trained
from t2tflow._run.planning.cluster import ClusterShape, training_gpu_count
from t2tflow._run.planning.defaults import steps_per_epoch
from t2tflow._run.planning.plan import Plan
from t2tflow._run.reporter import Reporter
from t2tflow._run.run import OpenRun
from t2tflow._run.settings import claim_directory
from t2tflow._storage import parse_location
from t2tflow._storage.digests import fingerprints_match, value_digest
from t2tflow._storage.files import move_into_place
from t2tflow.errors import InputError, RunFailedError
from t2tflow.results import Checkpoint, RunResult


def run_train_stage(run: OpenRun) -> None:
    """Train to the recipe's number of steps, unless the output directory is already that far.

    This raises RunFailedError if the job ends without the expected checkpoint.
    """
    check_warm_start_vocabulary(run)
    claim_directory(run)
    copy_parent_into_run(run)
    with run.stage("train") as stage:
        done = _find_completed_training(run)
        if done is None:
            if not run.has_running_job:
                run.directory.remove_record(TrainDone)
            _start_budget_clock(run)
            _run_training_job(run)
            done = _find_completed_training(run)
            if done is None:
                raise RunFailedError(
                    f"Training ended without a checkpoint at step {run.recipe.train_steps}.",
                    f"The logs are in {run.directory.logs}",
                )
            if any(replica.steps for replica in run.result.replicas):
                stage.status = "ran"
                _warn_about_idle_trainers(run)
        elif done.step > run.recipe.train_steps:
            text = f"train: the run is already at step {done.step}, past --train-steps"
            run.log(text, warning=run.params.train_steps is not None)
        elif run.params.time_budget and (used := run.directory.read(TimeBudget)):
            run.log(f"train: the run has used {format_duration(used.spent)} of its time budget")

        run.result.global_step = done.step
        run.result.steps_per_second = done.steps_per_second
        run.set_checkpoint(str(latest_checkpoint(run).prefix))


def _start_budget_clock(run: OpenRun) -> None:
    """Store the deadline of a run with a time budget, and forget that of a run without one."""
    if budget := run.recipe.budget_seconds:
        run.clock = BudgetClock(run.plan, budget, attaches=run.has_running_job)
        run.clock.reserve_for_later_stages(run.recipe, run.fitted_description, run.statistics)
    else:
        run.directory.remove_record(TimeBudget)


def train_as_cluster_member(plan: Plan) -> RunResult:
    """Train as one replica of a cluster that something other than t2tflow starts.

    Only the leader writes the run's records.
    """
    with open_plan(plan, Reporter()) as run, run.task("train"):
        use_existing_dataset(run, for_training=True)
        check_splits_have_examples(run, "train")
        if plan.owns_directory:
            run_train_stage(run)
        else:
            with run.stage("train") as stage:
                _run_training_job(run)
                stage.status = "ran"
            _warn_about_idle_trainers(run)
    return run.result


def _run_training_job(run: OpenRun) -> None:
    """Reserve ports and GPUs, and run the training job to its end."""
    params, role, backend = run.params, run.plan.role, run.plan.backend
    shape = ClusterShape.from_params(params)
    if shape.parameter_servers > params.num_ps:
        run.log("train: adding a parameter server, since the workers need one")
    with backend.reserve_ports(shape.num_ports) as ports:
        roles = [role] if role else cluster_roles(params, ports)
        gpus = backend.take_gpus(training_gpu_count(params, role))
        model = run.model_request(training=True)
        job = train_job(
            params,
            model,
            roles,
            gpus,
            scored_as=run.evaluation_digest(),
            validates_on=run.statistics.eval_digest,
            batches_per_epoch=steps_per_epoch(run.fitted_description, run.statistics) or 0,
        )
        execute_job(run, job, EmptyResult)


def _find_completed_training(run: OpenRun) -> TrainDone | None:
    """Return the stored record of finished training, or None if training still has to run.

    The record counts only if training went far enough, its checkpoint is the latest and intact,
    and the evaluator, if there is one, has scored that checkpoint.
    """
    done, latest = run.directory.read(TrainDone), run.directory.latest_checkpoint()
    if not done or not latest or done.step != latest.step:
        return None

    if done.step < run.recipe.train_steps and not _has_stopped_for_good(run, done):
        return None

    if run.params.evaluator and run.plan.role is None:
        scores = CheckpointScores.current(run.directory, run.evaluation_digest())
        if run.recipe.best_metric_name not in scores.by_step.get(done.step, ()):
            return None
    return done if fingerprints_match(run.directory.path, done.files) else None


def _has_stopped_for_good(run: OpenRun, done: TrainDone) -> bool:
    """Return True if training stopped short of its steps for a reason that still holds."""
    recipe = run.recipe
    used = run.directory.read(TimeBudget)
    if recipe.budget_seconds and used and used.spent >= recipe.budget_seconds:
        return True
    if not done.stopped_early or done.target != recipe.train_steps:
        return False
    if recipe.budget_seconds:
        return used is not None and used.seconds >= recipe.budget_seconds
    return bool(run.params.early_stopping_patience or recipe.stops_on_plateau)


def _warn_about_idle_trainers(run: OpenRun) -> None:
    """Warn about each trainer that did not compute a single batch."""
    for replica in run.result.replicas:
        if replica.role in ("master", "worker") and not replica.steps:
            run.log(
                f"{replica.role}-{replica.index} joined too late to train: it computed no batch.",
                warning=True,
            )


def require_trained(run: OpenRun) -> None:
    """Raise InputError if the run has no trained model, or `restart` has yet to replace it."""
    if run.params.restart and not run.written_settings:
        raise InputError("restart asks for a new model.", "Call `train` first, or leave it out.")
    check_has_trained(run.directory)


def select_checkpoint(run: OpenRun, given: Checkpoint | None) -> CheckpointFiles:
    """Return the checkpoint to evaluate or export, and make the run's result describe it.

    That is `given`, which must belong to this run, or else the one that the recipe asks for.
    """
    if given:
        chosen = _verify_given_checkpoint(run, given)
    elif run.recipe.export_checkpoint == "best":
        chosen = _best_checkpoint(run)
    elif run.recipe.export_checkpoint == "average":
        chosen = _average_checkpoints(run)
    else:
        chosen = latest_checkpoint(run)
    run.result.global_step = latest_checkpoint(run).step
    run.set_checkpoint(str(chosen.prefix))
    return chosen


def latest_checkpoint(run: OpenRun) -> CheckpointFiles:
    """Return the newest checkpoint of a run that is known to have one."""
    latest = run.directory.latest_checkpoint()
    assert latest is not None, "each task has checked that there is a checkpoint"
    return latest


def checkpoint_result(files: CheckpointFiles) -> Checkpoint:
    """Return the public `Checkpoint` that a task returns for `files`."""
    return Checkpoint(step=files.step, path=str(files.prefix), digest=files.digest())


def _verify_given_checkpoint(run: OpenRun, given: Checkpoint) -> CheckpointFiles:
    """Return the files of `given`. Raise InputError if they are not this run's, or have changed."""
    files = CheckpointFiles.from_prefix(parse_location(given.path))
    # An averaged checkpoint is two levels below the output directory.
    belongs_to_run = run.directory.path in (files.directory, files.directory.parent.parent)
    if not belongs_to_run or not files.index.is_file():
        raise InputError(
            f"{given.path} is not a checkpoint of the run in {run.directory.path}.",
            "Give each run the checkpoint that `train` returned for it.",
        )
    if given.step != files.step or given.digest not in (None, files.digest()):
        raise InputError(
            f"{given.path} holds other weights than that checkpoint had.",
            "Use the one that `train` returned last.",
        )
    return files


def _best_checkpoint(run: OpenRun) -> CheckpointFiles:
    """Return the checkpoint that the evaluator scored best, or else the one that validation did.

    This raises InputError if the run has neither kind of scores.
    """
    metric, directory = run.recipe.best_metric_name, run.directory
    steps = {checkpoint.step for checkpoint in list_checkpoints(directory.path)}
    scores = CheckpointScores.current(directory, run.evaluation_digest())
    best_step = scores.best_step(run.recipe.best_metric, among=steps)
    if best_step is None or max(steps) not in scores.by_step:
        if run.recipe.validates:
            return _best_validated_checkpoint(run, steps)
        raise InputError(
            f"The best checkpoint is unknown: the last one has no score for {metric} "
            "on this evaluation data.",
            "Run `t2tflow train` with --evaluator, or give --export-checkpoint last.",
        )
    run.log(f"The checkpoint at step {best_step} has the best {metric}.")
    return CheckpointFiles(best_step, directory.path)


def _best_validated_checkpoint(run: OpenRun, steps: set[int]) -> CheckpointFiles:
    """Return the last checkpoint of `steps`, unless validation found a clearly better one."""
    curve = run.directory.read(ValidationCurve) or ValidationCurve()
    is_last_scored = curve.best_step({max(steps)}) is not None
    best_step = curve.best_step(steps) if is_last_scored else None
    if best_step and best_step != max(steps):
        run.log(f"The checkpoint at step {best_step:,} has the best validation accuracy.")
    return CheckpointFiles(best_step or max(steps), run.directory.path)


def _average_checkpoints(run: OpenRun) -> CheckpointFiles:
    """Return the average of the last few checkpoints, and compute it unless it is stored."""
    requested, directory = run.recipe.average_last, run.directory
    trained = [checkpoint for checkpoint in list_checkpoints(directory.path) if checkpoint.step]
    checkpoints = trained[-requested:]
    run.log(
        f"Averaging {len(checkpoints)} checkpoints, of the {requested} asked for: "
        f"steps {', '.join(str(checkpoint.step) for checkpoint in checkpoints)}.",
        warning=len(checkpoints) < requested,
    )

    name = value_digest([checkpoint.digest() for checkpoint in checkpoints])[:12]
    averaged = CheckpointFiles(checkpoints[-1].step, directory.path / "averaged" / name)
    if not averaged.index.is_file():
        staged = CheckpointFiles(averaged.step, directory.staging / "average")
        prefixes = [checkpoint.prefix for checkpoint in checkpoints]
        request = Average(checkpoints=prefixes, target=staged.prefix)
        execute_job(run, single_replica_job("average", request, run.recipe.speed), EmptyResult)
        move_into_place(staged.directory, averaged.directory)
    return averaged
