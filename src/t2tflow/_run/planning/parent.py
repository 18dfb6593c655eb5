"""Finds the model that `--init-from` names, and works out what a run inherits from it.

A parent may be a run, a checkpoint, an export, a serving directory, a sweep, a retraining history
or an output directory of plain T2T. Only its records are read here, without T2T.
"""

import re
from pathlib import Path
from typing import Any

from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._config.params.t2t_flags import own_flags
from t2tflow._config.recipe import Parent, Recipe
from t2tflow._config.requests import ParentSource
from t2tflow._config.user_flags import flags_taken_by
from t2tflow._records.checkpoints import CheckpointFiles, list_checkpoints
from t2tflow._records.evidence import find_evidence
from t2tflow._records.exports import MANIFEST, CodeFlags, Manifest, find_export, numbered_versions
from t2tflow._records.groups import RetrainingHistory
from t2tflow._records.parent import ParentDir, read_plain_run
from t2tflow._records.resolver import iter_run_dirs, rejection_reason, resolve_model
from t2tflow._records.run_dir import RunDir, Settings, Status
from t2tflow._records.serving_dir import ServingDir, model_id
from t2tflow._run.planning.built_in_names import list_built_in_names
from t2tflow._storage import BucketPath, Location, is_accessible, parse_location, relative_name
from t2tflow._storage.digests import file_digest
from t2tflow.errors import InputError
from t2tflow.params import Params

# Matches a checkpoint's prefix or one of its files. The prefix in an export is "variables".
_CHECKPOINT_NAME = re.compile(r"(model\.ckpt-\d+|variables)(\.(index|meta|data-\d+-of-\d+))?")
_INIT_FROM_REMEDY = (
    "Give a run, an export, a serving directory, or an output directory of t2t-trainer's."
)
# The recipe values that come from a parent, and are dropped when the parent is read again.
_PARENT_FIELDS = ("model", "hparams_set", "adopted_hparams", "parent")


def inherit_from_parent(
    params: Params, inherited: dict[str, Any], *, has_checkpoint: bool, offline: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the `inherited` recipe values with the parent's added, and defaults for user data.

    The defaults are the parent's task, vocabulary size and image size. Once the run has a
    checkpoint of its own, its stored parent is not read again. With `offline`, a parent in a bucket
    is not read. This raises InputError if the parent does not fit the parameters.
    """
    inherited = dict(inherited)
    flags_by_parent = inherited.pop("flags_by_parent", None) or {}
    stored = Parent.model_validate(inherited["parent"]) if "parent" in inherited else None
    if params.init_from:
        given = parse_location(params.init_from)
    elif stored:
        given = stored.given
    else:
        return inherited, {}
    if stored and has_checkpoint and given in (stored.given, stored.checkpoint, stored.model_path):
        return inherited, {}
    if not is_accessible(given, offline=offline):
        return inherited | {"parent": Parent(given=given, checkpoint=given, digest="", step=0)}, {}

    source = find_parent(given)
    if stored and has_checkpoint and stored.digest == source.parent.digest:
        return inherited, {}
    _check_outputs_outside_parent(source.home, params)

    if stored:
        inherited = {name: value for name, value in inherited.items() if name not in _PARENT_FIELDS}
    values = _add_parent_values(inherited, source, params)
    usr_dir = parse_location(params.t2t_usr_dir) if params.t2t_usr_dir else values.get("usr_dir")
    if is_accessible(usr_dir, offline=offline):
        # A group's new runs inherit no more flags than its earlier ones, or they could not compare.
        in_group = flags_by_parent.get(source.parent.digest, source.flags)
        flags = {name: value for name, value in source.flags.items() if name in in_group}
        values["flags"] = flags_taken_by(usr_dir, flags) | values.get("flags", {})
    _check_model_matches_parent(source.parent, params, given)
    _check_model_is_known(values, params, given)
    defaults = _user_data_defaults(source)
    _check_data_options_match_parent(params, defaults, given)
    return values, defaults


def _add_parent_values(
    inherited: dict[str, Any], source: ParentSource, params: Params
) -> dict[str, Any]:
    """Return `inherited` with the parent, its model and hparams set, and what else is needed.

    The parent's problem is added if the run has no data, and its user code if the run needs that.
    """
    parent = source.parent
    taken = {name: value for name in ("model", "hparams_set") if (value := getattr(parent, name))}
    has_data = params.train_data or "own_data" in inherited or "problem" in inherited
    if parent.problem and parent.problem not in NO_CODE_PROBLEMS and not has_data:
        taken["problem"] = parent.problem
    sources = inherited.get("sources", {}) | dict.fromkeys(taken, "parent")
    values = inherited | taken | {"parent": parent, "sources": sources}

    needs_code = _needs_user_code(parent) or values.get("problem") == parent.problem
    if source.usr_dir and needs_code and "usr_dir" not in values:
        values["usr_dir"] = source.usr_dir
        sources["t2t_usr_dir"] = "parent"
    return values


def _user_data_defaults(source: ParentSource) -> dict[str, Any]:
    """Return the parent's task, vocabulary size and image size, as far as it has them."""
    task = NO_CODE_PROBLEMS.get(str(source.parent.problem))
    defaults: dict[str, Any] = {"task": task.name} if task else {}
    if source.own_data:
        defaults["vocab_size"] = source.own_data.vocab_size
    if task and task.takes == "picture" and source.picture_side:
        defaults["image_size"] = source.picture_side
    return defaults


def _needs_user_code(parent: Parent) -> bool:
    """Return True if the parent's model or hparams set is not built in."""
    names = {"models": parent.model, "hparams-sets": parent.hparams_set}
    return any(name and name not in list_built_in_names(kind) for kind, name in names.items())


def _check_model_matches_parent(parent: Parent, params: Params, given: Location) -> None:
    """Raise InputError if `--pretrained` or `--model` asks for another model than the parent's."""
    task = NO_CODE_PROBLEMS.get(str(parent.problem))
    if params.pretrained and not (task and task.is_pretrained):
        raise InputError(
            f"{given} has no pretrained encoder, and a child keeps its parent's model.",
            "Give either --pretrained or --init-from.",
        )
    if params.model and parent.model not in (None, params.model) and not params.hparams_set:
        raise InputError(
            f"{given} is a {parent.model}, and its hparams set may not suit {params.model}.",
            "Leave out --model or --init-from. A model of your own also needs --hparams-set.",
        )


def _check_model_is_known(values: dict[str, Any], params: Params, given: Location) -> None:
    """Raise InputError if the parent's model or hparams set is not recorded, or lacks its code."""
    has_user_code = values.get("usr_dir") or params.t2t_usr_dir
    for name, kind in (("model", "models"), ("hparams_set", "hparams-sets")):
        if getattr(params, name):
            continue
        if not values.get(name):
            raise InputError(
                f"{given} has no flags_t2t.txt to say which model it is.",
                "Give the --model and --hparams-set that it was trained with.",
            )
        if values[name] not in list_built_in_names(kind) and not has_user_code:
            raise InputError(
                f"{given} was trained with {values[name]}, which is not one of T2T's {kind}.",
                "Give the --t2t-usr-dir that registers it.",
            )


def _check_data_options_match_parent(
    params: Params, defaults: dict[str, Any], given: Location
) -> None:
    """Raise InputError if `--task` or `--vocab-size` differs from the parent's in `defaults`."""
    for name, option in (("task", "--task"), ("vocab_size", "--vocab-size")):
        requested = getattr(params, name)
        if requested is not None and requested != defaults.get(name, requested):
            setting = f"{option} {defaults[name]}" if defaults[name] else f"an automatic {option}"
            raise InputError(
                f"{given} was trained with {setting}, which a child keeps.",
                f"Leave out {option}, or --init-from.",
            )


def _check_outputs_outside_parent(parent_directory: Location, params: Params) -> None:
    """Raise InputError if a directory that the run writes to is inside the parent's directory."""
    outputs = {
        "--output-dir": params.output_dir,
        "--data-dir": params.data_dir,
        "--tmp-dir": params.tmp_dir,
    }
    for option, path in outputs.items():
        if path and relative_name(parse_location(path), parent_directory) is not None:
            raise InputError(
                f"{option} {path} is in the parent, {parent_directory}, which is never written to.",
                f"Choose another {option}. To train a run further, leave out --init-from.",
            )


def check_initial_weights(recipe: Recipe) -> None:
    """Raise InputError if the recipe has two sources of weights, or freezes random weights."""
    if recipe.parent and recipe.flags.get("warm_start_from"):
        raise InputError(
            "--init-from and warm_start_from both name weights to start from.", "Give one of them."
        )
    if recipe.own_data and recipe.own_data.replay and not recipe.parent:
        raise InputError("--replay mixes in the data of a parent.", "Give --init-from too.")
    if recipe.freeze and not recipe.starts_from_weights:
        raise InputError(
            "--freeze would leave weights at their random start.",
            "Give --init-from or --pretrained too.",
        )


def find_parent(given: Location) -> ParentSource:
    """Return the model that the path `given` names, with what is recorded about it.

    This raises InputError if there is no trained model at that path.
    """
    if match := _CHECKPOINT_NAME.fullmatch(given.name):
        prefix = given.parent / match[1]
        if checkpoint_index_path(prefix).is_file():
            if match[1] == "variables":
                return _source_from_export(given, given.parent.parent)
            return _source_from_checkpoint(given, prefix)
    if not given.is_dir():
        problem = "is not a checkpoint or a directory" if given.exists() else "does not exist"
        raise InputError(f"--init-from {given} {problem}.", _INIT_FROM_REMEDY)

    directory = _resolve_retraining_history(given) or _resolve_sweep(given)
    checkpoint = _chosen_checkpoint(RunDir(directory))
    if checkpoint and not _was_rejected(RunDir(directory), checkpoint):
        return _source_from_checkpoint(given, checkpoint)
    if numbered_versions(directory) or any(directory.glob("saved_model.pb*")):
        return _source_from_export(given, resolve_model(given))
    raise InputError(f"--init-from {given} holds no trained model.", _INIT_FROM_REMEDY)


def checkpoint_index_path(prefix: Location) -> Location:
    """Return the path of the `.index` file of the checkpoint with this prefix."""
    return prefix.parent / f"{prefix.name}.index"


def latest_successful_run(directory: RunDir) -> RunDir | None:
    """Return the latest run of a retraining history that succeeded, or None.

    A run whose model was refused by the gate, or rolled back, does not count.
    """
    history = directory.read(RetrainingHistory) or RetrainingHistory(flow="retrain")
    for member in reversed(history.members):
        run = RunDir(directory.path / member.name)
        status = run.read(Status)
        if not status or status.result.status != "succeeded" or status.result.promoted is False:
            continue
        if run.has_trained() and not any(map(rejection_reason, numbered_versions(run.exports))):
            return run
    return None


def exported_model_digests(run: RunDir) -> set[str]:
    """Return the digests that identify the models of all of the run's exports."""
    return {model_id(file.parent.parent) for file in run.exports.glob(f"[0-9]*/{MANIFEST}")}


def _resolve_retraining_history(path: Location) -> Location | None:
    """Return the latest successful run if `path` is a retraining history, and otherwise None.

    This raises InputError if the history has no such run.
    """
    history = RunDir(path).read(RetrainingHistory)
    if history is None or history.flow != "retrain":
        return None
    if run := latest_successful_run(RunDir(path)):
        return run.path
    raise InputError(
        f"No run in {path} has succeeded without being refused or rolled back.",
        "Name one of the runs inside it.",
    )


def _resolve_sweep(path: Location) -> Location:
    """Return the run that a sweep or a history of sweeps stands for, or else `path` itself.

    That is the latest run with an export, if there is one.
    """
    runs = list(iter_run_dirs(path))
    return next((run for run in runs if numbered_versions(run)), runs[0])


def _was_rejected(run: RunDir, checkpoint: Location) -> bool:
    """Return True if the newest export of this checkpoint has been rejected."""
    exports = numbered_versions(run.exports)
    step = CheckpointFiles.from_prefix(checkpoint).step
    for export in exports:
        manifest = Manifest.read(export / MANIFEST)
        if manifest and manifest.global_step == step:
            return bool(rejection_reason(export))
    return False


def _chosen_checkpoint(run: RunDir) -> Location | None:
    """Return the prefix of the checkpoint that the run chose, or None if it has not trained.

    The choice may be the best checkpoint or an average. Without a choice, this takes the latest.
    """
    if (status := run.read(Status)) and status.result.status == "succeeded":
        recorded = parse_location(status.result.checkpoint or "none")
        # Only the end of the recorded path is used, since the directory may have been moved.
        if recorded.parent.parent.name == "averaged":
            chosen = run.path / f"averaged/{recorded.parent.name}/{recorded.name}"
        else:
            chosen = run.path / recorded.name
        if checkpoint_index_path(chosen).is_file():
            return chosen
    trained = [checkpoint for checkpoint in list_checkpoints(run.path) if checkpoint.step]
    return trained[-1].prefix if trained else None


def _source_from_parent_copy(given: Location, parent_copy: ParentDir) -> ParentSource | None:
    """Return the source for the copy that a run keeps of its parent, or None if this is not one.

    T2T has already read such a parent.
    """
    if parent_copy.path.name != "parent" or not (record := parent_copy.read_record()):
        return None
    changes = {"given": given, "checkpoint": parent_copy.weights.prefix}
    parent = record.parent.model_copy(update=changes)
    source = ParentSource(parent=parent, home=parent_copy.path, hparams={})
    child = RunDir(parent_copy.path.parent.parent)
    if settings := child.read(Settings):
        _add_code_and_user_data(source, child, settings.recipe)
    return source


def _source_from_checkpoint(given: Location, prefix: Location) -> ParentSource:
    """Return the source for a parent that is a checkpoint of a t2tflow run or of plain T2T."""
    if source := _source_from_parent_copy(given, ParentDir(prefix.parent.parent)):
        return source
    is_averaged = prefix.parent.parent.name == "averaged"
    directory = prefix.parent.parent.parent if is_averaged else prefix.parent
    parent = Parent(
        given=given,
        checkpoint=prefix,
        digest=file_digest(checkpoint_index_path(prefix)),
        step=CheckpointFiles.from_prefix(prefix).step,
    )

    if settings := RunDir(directory).read(Settings):
        source = ParentSource(parent=parent, home=directory, hparams=settings.config.hparams)
        _add_model_names(source, settings.recipe, settings.recipe.ancestor_steps)
        _add_run_details(source, RunDir(directory), settings)
        # An export has the vocabulary too, in case the data directory is gone.
        exports = numbered_versions(directory)
        source.export = next((path for path in exports if (path / MANIFEST).is_file()), None)
        return source

    plain_run = read_plain_run(directory)
    names = {name: plain_run.flags.get(name) for name in ("problem", "model", "hparams_set")}
    parent = parent.model_copy(update=names)
    source = ParentSource(parent=parent, home=directory, hparams=plain_run.hparams)
    data_dirs = _candidate_data_dirs(plain_run.flags.get("data_dir"), directory)
    source.data_dirs = [*data_dirs, directory]
    return source


def _candidate_data_dirs(recorded: str | None, output_dir: Location) -> list[Location]:
    """Return the existing directories that a run's `recorded` data_dir may mean, likeliest first.

    Plain T2T records a path as it was typed, most often relative to the output directory's parent.
    """
    if not recorded:
        return []
    path = parse_location(recorded)
    if isinstance(path, BucketPath) and not isinstance(output_dir, BucketPath):
        # A published checkpoint names the bucket of whoever trained it.
        return []
    candidates = [path, output_dir.parent / path.name]
    is_relative = not recorded.startswith(("/", "~")) and "://" not in recorded
    if is_relative:
        candidates.insert(0, parse_location(f"{output_dir.parent}/{recorded}"))
    return [candidate for candidate in dict.fromkeys(candidates) if candidate.is_dir()]


def _source_from_export(given: Location, export: Location) -> ParentSource:
    """Return the source for a parent that is an export, with details from its run where known."""
    manifest = find_export(export)[1]
    prefix = export / "variables" / "variables"
    index = checkpoint_index_path(prefix)
    if not index.is_file():
        raise InputError(f"{index} is missing.", "Copy the whole export again.")
    parent = Parent(
        given=given, checkpoint=prefix, digest=file_digest(index), step=manifest.global_step
    )
    source = ParentSource(parent=parent, home=export, export=export, hparams=manifest.hparams)
    _add_model_names(source, manifest, manifest.ancestor_steps)
    if stored := CodeFlags.read(export / CodeFlags.file_name):
        source.flags = stored.flags
    source.picture_side = manifest.interface.picture_side if manifest.interface else None

    # The export may be in its run's output directory, in a serving directory, or on its own.
    run = RunDir(export.parent.parent)
    serving = ServingDir(export.parent)
    model = model_id(export)
    if export.parent == run.exports and (settings := run.read(Settings)):
        source.home = run.path
        _add_run_details(source, run, settings)
    elif any(decision.model == model for decision in serving.decisions()):
        evidence = find_evidence(serving, model)
        source.home = serving.path
        source.test = evidence.test
        source.seen = [evidence.seen] if evidence.seen else []
        _add_details_from_promoting_run(source, serving, model)
    return source


def _add_details_from_promoting_run(source: ParentSource, serving: ServingDir, model: str) -> None:
    """Set the user code and user data of `source` from the run that promoted the served `model`.

    An export lacks the user's code, and that run's settings say where it is.
    """
    for decision in serving.decisions():
        promoted_this_model = decision.kind == "promoted" and decision.model == model
        run = RunDir(parse_location(decision.source).parent.parent)
        if promoted_this_model and (settings := run.read(Settings)):
            _add_code_and_user_data(source, run, settings.recipe)


def _add_model_names(source: ParentSource, record: Recipe | Manifest, ancestor_steps: int) -> None:
    """Set the problem, model and hparams set of `source.parent`, and its ancestors' steps."""
    names = {"problem": record.problem, "model": record.model, "hparams_set": record.hparams_set}
    source.parent = source.parent.model_copy(update=names | {"ancestor_steps": ancestor_steps})


def _was_trained_here(run: RunDir) -> bool:
    """Return True if a run is on this machine, at the very path where it was last opened.

    Any other run may come from a stranger, so its code runs only if the user names that code with
    `--t2t-usr-dir`.
    """
    status = run.read(Status)
    # Below /proc, a path can lead to the current directory of whoever reads it.
    is_fixed = isinstance(run.path, Path) and run.path.parts[1:2] not in (("proc",), ("dev",))
    return bool(is_fixed and status and status.result.output_dir == str(run.path))


def _add_code_and_user_data(source: ParentSource, run: RunDir, recipe: Recipe) -> None:
    """Set the user data and flags of `source`, and its user code if `run` was trained here."""
    if recipe.usr_dir and _was_trained_here(run) and (recipe.usr_dir / "__init__.py").is_file():
        source.usr_dir = recipe.usr_dir
    source.flags = own_flags(recipe.flags)
    source.own_data = recipe.own_data
    source.picture_side = recipe.own_data.image_size if recipe.own_data else None


def _add_run_details(source: ParentSource, run: RunDir, settings: Settings) -> None:
    """Fill in `source` from the parent's run: its code, its dataset and its ancestors' hashes."""
    _add_code_and_user_data(source, run, settings.recipe)
    data_dir = settings.recipe.data_dir
    source.data_dirs = [data_dir, *_candidate_data_dirs(str(data_dir), run.path)]
    source.train_digest = settings.train_digest
    ancestor_hashes = ParentDir(run.parent).seen
    source.seen = [ancestor_hashes] if ancestor_hashes.is_file() else []
