"""The checks that a plan must pass before anything starts. Each one raises InputError."""

from t2tflow._backends.base import Backend
from t2tflow._config.params.ignored import find_ignored_decode_hparams, reject_ignored_settings
from t2tflow._config.params.kubernetes import parse_template_option
from t2tflow._config.params.t2t_flags import find_ignored_flags
from t2tflow._config.recipe import Recipe
from t2tflow._records.exports import CONVERTIBLE_MODEL
from t2tflow._records.groups import RetrainingHistory, SweepState
from t2tflow._records.run_dir import RunDir, Settings, TrainDone
from t2tflow._records.serving_dir import ServingDir
from t2tflow._reports.tracking.sender import require_client
from t2tflow._run.planning.built_in_names import check_built_in_names
from t2tflow._run.planning.cluster import ClusterShape
from t2tflow._run.planning.recipe import check_directory
from t2tflow._run.planning.user_data import check_outputs_outside_data
from t2tflow._storage import BucketPath, Location, is_accessible, parse_location
from t2tflow.errors import InputError
from t2tflow.params import Params
from t2tflow.role import Role

# For each kind of output directory: its description, and the command that uses it.
_DIRECTORY_KINDS = {
    "run": ("a single run", "run"),
    "sweep": ("a sweep", "sweep"),
    "sweep history": ("a history of sweeps", "sweep --periodic"),
    "retrain history": ("a retraining history", "retrain"),
}


def check_directory_kind(directory: RunDir, expected: str) -> None:
    """Raise InputError if `directory` is already used for something other than `expected`.

    The kinds are "run", "sweep", "sweep history" and "retrain history". A directory keeps the kind
    that it was first used for.
    """
    records = {file.name for file in directory.records.glob("*.json")}
    history = directory.read(RetrainingHistory) if RetrainingHistory.file_name in records else None
    if history:
        kind = f"{history.flow} history"
    elif SweepState.file_name in records:
        kind = "sweep"
    elif expected != "run" and (Settings.file_name in records or directory.has_trained()):
        kind = "run"
    else:
        return

    if kind != expected:
        description, command = _DIRECTORY_KINDS[kind]
        alternative = "" if kind == "run" else ", name one of the runs inside it"
        raise InputError(
            f"{directory.path} holds {description}.",
            f"Use `t2tflow {command}`{alternative}, or choose another --output-dir.",
        )


def check_has_trained(directory: RunDir) -> None:
    """Raise InputError unless `directory` has a checkpoint past step 0."""
    if not directory.has_trained():
        raise InputError(
            f"There is no trained checkpoint in {directory.path}.",
            "Run `t2tflow train` first, or `t2tflow run`.",
        )


def check_best_checkpoint_has_scores(params: Params, recipe: Recipe, directory: RunDir) -> None:
    """Raise InputError if the best checkpoint is wanted, but training would run without scores."""
    if recipe.export_checkpoint == "best" and not (params.evaluator or recipe.validates):
        done = directory.read(TrainDone)
        if params.restart or not done or done.step < recipe.train_steps:
            raise InputError(
                "--export-checkpoint best needs a score for each checkpoint.",
                "Add --evaluator, or give --export-checkpoint last.",
            )


def check_recipe(params: Params, recipe: Recipe, backend: Backend, *, offline: bool) -> None:
    """Raise InputError if a name, an option or a directory does not suit the recipe or back end."""
    check_built_in_names(recipe)
    if params.mlflow and not offline:
        require_client()
    backend.check_files()
    _check_pod_template_targets(params)
    if params.quantize == "int8" and recipe.model not in (None, CONVERTIBLE_MODEL):
        raise InputError(
            f"--quantize applies to the fast engine, which {recipe.model} does not have.",
            f"Leave it out, or use --model {CONVERTIBLE_MODEL}.",
        )

    outputs = {"--data-dir": recipe.data_dir, "--output-dir": backend.directory}
    if params.serving_dir:
        outputs["--serving-dir"] = parse_location(params.serving_dir)
    for option, path in (outputs | {"--tmp-dir": recipe.tmp_dir}).items():
        backend.require_reach(option, path, to_write=True)
    if origin := recipe.flags.get("warm_start_from"):
        backend.require_reach("warm_start_from", parse_location(origin), to_write=False)
    if serving_dir := outputs.get("--serving-dir"):
        _check_serving_dir(serving_dir, RunDir(backend.directory), offline)
    if recipe.own_data:
        check_outputs_outside_data(recipe.own_data, outputs)


def _check_pod_template_targets(params: Params) -> None:
    """Raise InputError if a `--pod-template` is for a kind of pod that the run does not have."""
    counts = {
        "master": params.num_masters,
        "worker": params.num_workers,
        "ps": ClusterShape.from_params(params).parameter_servers,
        "evaluator": params.evaluator,
        "gpu": params.worker_gpu or params.ps_gpu,
    }
    for target, file in map(parse_template_option, params.pod_template or ()):
        if target in counts and not counts[target]:
            raise InputError(
                f"--pod-template {target}={file} applies to no pod of this run.",
                "The first trainer is the master. train= names all pods in training, and gpu= "
                "those with --worker-gpu or --ps-gpu.",
            )


def _check_serving_dir(path: Location, output: RunDir, offline: bool) -> None:
    """Raise InputError if the serving directory is unusable, or would get exports with no gate."""
    check_directory("--serving-dir", path)
    if path in (output.path, output.path.parent, output.exports):
        raise InputError(
            f"--serving-dir {path} is where runs and their exports go, gate or no gate.",
            "Give it a directory of its own.",
        )
    if is_accessible(path, offline=offline):
        # This raises if the served version cannot be read.
        ServingDir(path).served()


def check_no_ignored_settings(
    params: Params, recipe: Recipe, stored: Settings | None, *, trains: bool
) -> None:
    """Raise InputError for a decode hparam or trainer flag that would have no effect.

    One that the `stored` settings already have is accepted. The runtime checks again, when it
    knows the problem, the model and the user's code.
    """
    ignored = [] if recipe.usr_dir else find_ignored_decode_hparams(recipe.decode_hparams)
    if trains:
        ignored += find_ignored_flags(recipe.flags, params.worker_gpu, xla=params.xla)
    reject_ignored_settings(ignored, stored.recipe if stored else None)


def check_deterministic(params: Params, recipe: Recipe, role: Role | None) -> None:
    """Raise InputError if the recipe asks for deterministic training, which an option rules out."""
    obstacle = _obstacle_to_determinism(params, recipe, role)
    if recipe.deterministic and obstacle:
        if params.deterministic:
            remedy = "Leave one of them out."
        else:
            remedy = "The run has it stored. Give --deterministic=false to continue without it."
        raise InputError(f"--deterministic cannot be guaranteed {obstacle}.", remedy)


def _obstacle_to_determinism(params: Params, recipe: Recipe, role: Role | None) -> str | None:
    """Return a phrase for the first setting that makes training nondeterministic, or None."""
    shape = ClusterShape.from_params(params)
    joins_cluster = role and (len(role.trainers) > 1 or role.parameter_servers)
    if joins_cluster or shape.trainers > 1 or shape.parameter_servers or params.servers:
        return "with several trainers or a parameter server, whose updates arrive in any order"
    if params.backend != "local":
        return f"with --backend {params.backend}, whose pods land on any machine"
    if params.early_stopping_patience:
        return "with --early-stopping-patience, which stops when a score happens to arrive"
    if recipe.time_budget:
        return "with --time-budget, which fits the steps to the machine's speed"
    saves_by_time = recipe.flags.get("save_checkpoints_secs", "0") != "0"
    if (
        saves_by_time
        and recipe.export_checkpoint != "last"
        and "export_checkpoint" in recipe.sources
    ):
        return "where save_checkpoints_secs decides which checkpoints there are to choose from"
    return None


def check_buckets(*paths: Location) -> None:
    """Raise an error if one of `paths` is in a bucket that is missing or cannot be read.

    This names the bucket before anything is written.
    """
    for path in dict.fromkeys(paths):
        if isinstance(path, BucketPath):
            path.is_dir()
