"""The train stage: reuse it, or run the cluster and check what it left.

The checkpoint to evaluate and export: the last, the best, or an average.
"""

from t2tflow._config.requests import Average, Nothing
from t2tflow._records.checkpoints import CheckpointFiles, list_checkpoints
from t2tflow._records.run_dir import TrainDone
from t2tflow._records.training import CheckpointScores
from t2tflow._run.datasets import check_examples, use_existing
from t2tflow._run.execution import execute
from t2tflow._run.jobs import roles_at, single_job, train_job
from t2tflow._run.lifecycle import opened
from t2tflow._run.parent import check_parents, keep_parent
from t2tflow._run.planning.checks import check_has_trained
from t2tflow._run.planning.cluster import Shape, gpus_wanted
from t2tflow._run.planning.plan import Plan
from t2tflow._run.reporter import Reporter
from t2tflow._run.run import OpenRun
from t2tflow._run.settings import claim_directory
from t2tflow._storage import locate
from t2tflow._storage.digests import all_match, value_digest
from t2tflow._storage.files import publish
from t2tflow.errors import InputError, RunFailedError
from t2tflow.results import Checkpoint, RunResult


def require_trained(run: OpenRun) -> None:
    if run.params.restart and not run.claimed:
        raise InputError("restart asks for a new model.", "Call `train` first, or leave it out.")
    check_has_trained(run.directory)


def checkpoint_for(run: OpenRun, given: Checkpoint | None) -> CheckpointFiles:
    """`given`, which has to be one of this run's, or else the one that the recipe asks for."""
    if given:
        chosen = CheckpointFiles.at(locate(given.path))
        is_own = run.directory.path in (chosen.directory, chosen.directory.parent.parent)
        if not is_own or not chosen.index.is_file():
            raise InputError(
                f"{given.path} is not a checkpoint of the run in {run.directory.path}.",
                "Give each run the checkpoint that `train` returned for it.",
            )
        if given.step != chosen.step or given.digest not in (None, chosen.digest()):
            raise InputError(
                f"{given.path} holds other weights than that checkpoint had.",
                "Use the one that `train` returned last.",
            )
    else:
        choose = {"last": latest_checkpoint, "best": _best, "average": _average}
        chosen = choose[run.recipe.export_checkpoint](run)
    run.result.global_step = latest_checkpoint(run).step
    run.turn_to(str(chosen.prefix))
    return chosen


def latest_checkpoint(run: OpenRun) -> CheckpointFiles:
    latest = run.directory.latest_checkpoint()
    assert latest is not None, "each task has made sure of one"
    return latest


def as_result(files: CheckpointFiles) -> Checkpoint:
    return Checkpoint(step=files.step, path=str(files.prefix), digest=files.digest())


def _best(run: OpenRun) -> CheckpointFiles:
    metric, directory = run.recipe.best_metric_name, run.directory
    kept = {checkpoint.step for checkpoint in list_checkpoints(directory.path)}
    scores = CheckpointScores.current(directory, run.scored_as())
    step = scores.best_step(run.recipe.best_metric, among=kept)
    if step is None or max(kept) not in scores.by_step:
        raise InputError(
            f"The best checkpoint is unknown: the last one has no score for {metric} "
            "on this evaluation data.",
            "Run `t2tflow train` with --evaluator, or give --export-checkpoint last.",
        )
    run.say(f"The checkpoint at step {step} has the best {metric}.")
    return CheckpointFiles(step, directory.path)


def _average(run: OpenRun) -> CheckpointFiles:
    wanted, directory = run.recipe.average_last, run.directory
    parts = [found for found in list_checkpoints(directory.path) if found.step][-wanted:]
    run.say(
        f"Averaging {len(parts)} checkpoints, of the {wanted} asked for: "
        f"steps {', '.join(str(part.step) for part in parts)}.",
        warning=len(parts) < wanted,
    )
    name = value_digest([part.digest() for part in parts])[:12]
    averaged = CheckpointFiles(parts[-1].step, directory.path / "averaged" / name)
    if not averaged.index.is_file():
        staged = CheckpointFiles(averaged.step, directory.staging / "average")
        request = Average(checkpoints=[part.prefix for part in parts], target=staged.prefix)
        execute(run, single_job("average", request, run.recipe.speed), Nothing)
        publish(staged.directory, averaged.directory)
    return averaged


def train_stage(run: OpenRun) -> None:
    check_parents(run)
    claim_directory(run)
    keep_parent(run)
    with run.stage("train") as stage:
        done = _finished(run)
        if done is None:
            if not run.has_job:
                run.directory.forget(TrainDone)
            _run_training_job(run)
            done = _finished(run)
            if done is None:
                raise RunFailedError(
                    f"Training ended without a checkpoint at step {run.recipe.train_steps}.",
                    f"The logs are in {run.directory.logs}",
                )
            if any(replica.steps for replica in run.result.replicas):
                stage.status = "ran"
                _warn_of_idle_trainers(run)
        elif done.step > run.recipe.train_steps:
            text = f"train: the run is already at step {done.step}, past --train-steps"
            run.say(text, warning=run.params.train_steps is not None)
        run.result.global_step, run.result.steps_per_second = done.step, done.steps_per_second
        run.turn_to(str(latest_checkpoint(run).prefix))


def train_as_member(plan: Plan) -> RunResult:
    """As one member of a cluster that someone else starts. Only the leader keeps records."""
    with opened(plan, Reporter()) as run, run.task("train"):
        use_existing(run, for_training=True)
        check_examples(run, "train")
        if plan.owns_directory:
            train_stage(run)
        else:
            with run.stage("train") as stage:
                _run_training_job(run)
                stage.status = "ran"
            _warn_of_idle_trainers(run)
    return run.result


def _run_training_job(run: OpenRun) -> None:
    params, role, backend = run.params, run.plan.role, run.plan.backend
    shape = Shape.of(params)
    if shape.parameter_servers > params.num_ps:
        run.say("train: adding a parameter server, since the workers need one")
    with backend.reserve_ports(shape.ports) as ports:
        roles = [role] if role else roles_at(params, ports)
        gpus = backend.take_gpus(gpus_wanted(params, role))
        model = run.model_request(training=True)
        execute(run, train_job(params, model, roles, gpus, run.scored_as()), Nothing)


def _finished(run: OpenRun) -> TrainDone | None:
    """The record of training that has gone far enough, if its checkpoint is still the latest."""
    done, latest = run.directory.read(TrainDone), run.directory.latest_checkpoint()
    if not done or not latest or done.step != latest.step:
        return None
    may_stop_early = run.params.early_stopping_patience and done.target == run.recipe.train_steps
    if done.step < run.recipe.train_steps and not (done.stopped_early and may_stop_early):
        return None
    if run.params.evaluator and run.plan.role is None:
        scores = CheckpointScores.current(run.directory, run.scored_as())
        if run.recipe.best_metric_name not in scores.by_step.get(done.step, ()):
            return None
    return done if all_match(run.directory.path, done.files) else None


def _warn_of_idle_trainers(run: OpenRun) -> None:
    for replica in run.result.replicas:
        if replica.role in ("master", "worker") and not replica.steps:
            run.say(
                f"{replica.role}-{replica.index} joined too late to train: it computed no batch.",
                warning=True,
            )
