"""What a plan is refused for."""

from t2tflow._backends.base import Backend
from t2tflow._config.params.ignored import idle_for_any_model, refuse_new
from t2tflow._config.params.kubernetes import split_template
from t2tflow._config.params.t2t_flags import idle_in_training
from t2tflow._config.recipe import Recipe
from t2tflow._records.groups import Series, SweepState
from t2tflow._records.run_dir import RunDir, Settings, TrainDone
from t2tflow._records.serving_dir import ServingDir
from t2tflow._reports.tracking.sender import require_client
from t2tflow._run.planning.built_in_names import check_built_in_names
from t2tflow._run.planning.cluster import Shape
from t2tflow._run.planning.recipe import check_directory
from t2tflow._run.planning.user_data import check_outside_the_data
from t2tflow._storage import BucketPath, Location, locate
from t2tflow.errors import InputError
from t2tflow.params import Params
from t2tflow.role import Role


def check_holds(directory: RunDir, wanted: str) -> None:
    """A directory holds a run, a sweep or a series, and stays what it is."""
    records = {file.name for file in directory.records.glob("*.json")}
    series = directory.read(Series) if Series.file_name in records else None
    found = f"series of {series.flow}" if series else "sweep" * (SweepState.file_name in records)
    if not found and wanted != "run" and (Settings.file_name in records or directory.has_trained()):
        found = "run"
    if found not in ("", wanted):
        what, command = {
            "run": ("a single run", "run"),
            "sweep": ("a sweep", "sweep"),
            "series of sweep": ("a series of sweeps", "sweep --periodic"),
            "series of retrain": ("a series of runs", "retrain"),
        }[found]
        inner = "" if found == "run" else ", name one of the runs inside it"
        raise InputError(
            f"{directory.path} holds {what}.",
            f"Use `t2tflow {command}`{inner}, or choose another --output-dir.",
        )


def check_has_trained(directory: RunDir) -> None:
    if not directory.has_trained():
        raise InputError(
            f"There is no trained checkpoint in {directory.path}.",
            "Run `t2tflow train` first, or `t2tflow run`.",
        )


def check_best_can_be_known(params: Params, recipe: Recipe, directory: RunDir) -> None:
    if recipe.export_checkpoint == "best" and not params.evaluator:
        done = directory.read(TrainDone)
        if params.restart or not done or done.step < recipe.train_steps:
            raise InputError(
                "--export-checkpoint best needs a score for each checkpoint.",
                "Add --evaluator, or give --export-checkpoint last.",
            )


def _check_template_targets(params: Params) -> None:
    counts = {
        "master": params.num_masters,
        "worker": params.num_workers,
        "ps": Shape.of(params).parameter_servers,
        "evaluator": params.evaluator,
        "gpu": params.worker_gpu or params.ps_gpu,
    }
    for target, file in map(split_template, params.pod_template or ()):
        if target in counts and not counts[target]:
            raise InputError(
                f"--pod-template {target}={file} applies to no pod of this run.",
                "The first trainer is the master. train= names all pods in training, and gpu= "
                "those with --worker-gpu or --ps-gpu.",
            )


def check_recipe(params: Params, recipe: Recipe, backend: Backend, *, offline: bool) -> None:
    check_built_in_names(recipe)
    if params.mlflow and not offline:
        require_client()
    backend.check_files()
    _check_template_targets(params)
    if params.quantize == "int8" and recipe.model not in (None, "transformer"):
        raise InputError(
            f"--quantize applies to the fast engine, which {recipe.model} does not have.",
            "Leave it out, or use --model transformer.",
        )
    written = {"--data-dir": recipe.data_dir, "--output-dir": backend.directory}
    written |= {"--serving-dir": locate(params.serving_dir)} if params.serving_dir else {}
    for option, place in (written | {"--tmp-dir": recipe.tmp_dir}).items():
        backend.require_reach(option, place, to_write=True)
    if origin := recipe.flags.get("warm_start_from"):
        backend.require_reach("warm_start_from", locate(origin), to_write=False)
    if serving := written.get("--serving-dir"):
        _check_serving_dir(serving, RunDir(backend.directory), offline)
    if recipe.own_data:
        check_outside_the_data(recipe.own_data, written)


def check_takes_effect(
    params: Params, recipe: Recipe, on_record: Settings | None, *, trains: bool
) -> None:
    """The runtime checks again, when it knows the problem, the model and the user's code."""
    idle = [] if recipe.usr_dir else idle_for_any_model(recipe.decode_hparams)
    if trains:
        idle += idle_in_training(recipe.flags, params.worker_gpu, xla=params.xla)
    refuse_new(idle, on_record.recipe if on_record else None)


def check_deterministic(params: Params, recipe: Recipe, role: Role | None) -> None:
    """For a plan that trains."""
    shape = Shape.of(params)
    in_cluster = role and (len(role.trainers) > 1 or role.parameter_servers)
    keeps_by_clock = recipe.flags.get("save_checkpoints_secs", "0") != "0"
    obstacles = {
        "with several trainers or a parameter server, whose updates arrive in any order": (
            in_cluster or shape.trainers > 1 or shape.parameter_servers or params.servers
        ),
        f"with --backend {params.backend}, whose pods land on any machine": (
            params.backend != "local"
        ),
        "with --early-stopping-patience, which stops when a score happens to arrive": (
            params.early_stopping_patience
        ),
        "where save_checkpoints_secs decides which checkpoints there are to choose from": (
            keeps_by_clock and recipe.export_checkpoint != "last"
        ),
    }
    if recipe.deterministic and (found := [text for text, holds in obstacles.items() if holds]):
        remedy = "Leave one of them out."
        if not params.deterministic:
            remedy = "The run has it on record. Give --deterministic=false to go on without."
        raise InputError(f"--deterministic cannot hold {found[0]}.", remedy)


def _check_serving_dir(path: Location, output: RunDir, offline: bool) -> None:
    check_directory("--serving-dir", path)
    if path in (output.path, output.path.parent, output.exports):
        raise InputError(
            f"--serving-dir {path} is where runs and their exports go, gate or no gate.",
            "Give it a directory of its own.",
        )
    if not (offline and isinstance(path, BucketPath)):
        ServingDir(path).served()


def check_buckets(*places: Location) -> None:
    """Name a bucket that is missing, or that cannot be read, before anything is written."""
    for place in dict.fromkeys(places):
        if isinstance(place, BucketPath):
            place.is_dir()
