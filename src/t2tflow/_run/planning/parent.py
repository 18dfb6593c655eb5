"""What a run's recipe takes from its parent, and which parents it cannot have.

Finds the model that `--init-from` names, and what is on record about it.
"""

import re
from pathlib import Path
from typing import Any

from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._config.no_code_tasks.classify_pretrained import PRETRAINED
from t2tflow._config.recipe import Parent, Recipe
from t2tflow._config.requests import ParentSource
from t2tflow._records.checkpoints import CheckpointFiles, list_checkpoints
from t2tflow._records.evidence import find_evidence
from t2tflow._records.exports import MANIFEST, Manifest, find_export, numbered_versions
from t2tflow._records.groups import Series
from t2tflow._records.parent import ParentDir, read_plain_run
from t2tflow._records.resolver import resolve_model, runs_in, why_rejected
from t2tflow._records.run_dir import RunDir, Settings, Status
from t2tflow._records.serving_dir import ServingDir, model_of
from t2tflow._run.planning.built_in_names import built_in
from t2tflow._storage import BucketPath, Location, locate, name_under
from t2tflow._storage.digests import file_digest
from t2tflow.errors import InputError
from t2tflow.params import Params

_OF_A_CHECKPOINT = re.compile(r"(model\.ckpt-\d+|variables)(\.(index|meta|data-\d+-of-\d+))?")
_WHAT_TO_GIVE = (
    "Give a run, an export, a serving directory, or an output directory of t2t-trainer's."
)


def find_parent(given: Location) -> ParentSource:
    """Return the model that `given` names, with what is recorded about it."""
    if found := _OF_A_CHECKPOINT.fullmatch(given.name):
        prefix = given.parent / found[1]
        if index_of(prefix).is_file():
            is_export = found[1] == "variables"
            return _export(given, given.parent.parent) if is_export else _checkpoint(given, prefix)
    if not given.is_dir():
        fault = "is no checkpoint or directory" if given.exists() else "does not exist"
        raise InputError(f"--init-from {given} {fault}.", _WHAT_TO_GIVE)
    holder = _last_good_run(given) or _latest_with_exports(given)
    chosen = _checkpoint_of(RunDir(holder))
    if chosen and not _was_rejected(RunDir(holder), chosen):
        return _checkpoint(given, chosen)
    if numbered_versions(holder) or any(holder.glob("saved_model.pb*")):
        return _export(given, resolve_model(given))
    raise InputError(f"--init-from {given} holds no trained model.", _WHAT_TO_GIVE)


def index_of(prefix: Location) -> Location:
    return prefix.parent / f"{prefix.name}.index"


def _latest_with_exports(given: Location) -> Location:
    """Return the run that a sweep, or a history of sweeps, stands for. Else return `given`."""
    runs = list(runs_in(given))
    return next((run for run in runs if numbered_versions(run)), runs[0])


def _was_rejected(run: RunDir, checkpoint: Location) -> bool:
    """Return True if the newest export of this checkpoint has been rejected."""
    manifests = ((v, Manifest.read(v / MANIFEST)) for v in numbered_versions(run.exports))
    step = CheckpointFiles.at(checkpoint).step
    export = next((v for v, found in manifests if found and found.global_step == step), None)
    return bool(export and why_rejected(export))


def _last_good_run(series: Location) -> Location | None:
    record = RunDir(series).read(Series)
    if record is None or record.flow != "retrain":
        return None
    if run := last_good_run(RunDir(series)):
        return run.path
    raise InputError(
        f"No run in {series} has succeeded without being refused or rolled back.",
        "Name one of the runs inside it.",
    )


def last_good_run(directory: RunDir) -> RunDir | None:
    """Of a series: the latest that succeeded, and whose model no gate or person has turned down."""
    series = directory.read(Series) or Series(flow="retrain")
    for member in reversed(series.members):
        run = RunDir(directory.path / member.name)
        status = run.read(Status)
        if not status or status.result.status != "succeeded" or status.result.promoted is False:
            continue
        if run.has_trained() and not any(map(why_rejected, numbered_versions(run.exports))):
            return run
    return None


def models_of(run: RunDir) -> set[str]:
    return {model_of(file.parent.parent) for file in run.exports.glob(f"[0-9]*/{MANIFEST}")}


def _checkpoint_of(run: RunDir) -> Location | None:
    """The one that the run chose for its export, which may be the best or an average."""
    if (status := run.read(Status)) and status.result.status == "succeeded":
        last = locate(status.result.checkpoint or "none")
        # By its name, since the directory may have been moved.
        inner = f"averaged/{last.parent.name}/" * (last.parent.parent.name == "averaged")
        if index_of(chosen := run.path / f"{inner}{last.name}").is_file():
            return chosen
    trained = [found for found in list_checkpoints(run.path) if found.step]
    return trained[-1].prefix if trained else None


def _kept(given: Location, kept: ParentDir) -> ParentSource | None:
    """The copy that a child keeps, which has been read already."""
    if kept.path.name != "parent" or not (found := kept.found()):
        return None
    parent = found.parent.model_copy(update={"given": given, "checkpoint": kept.weights.prefix})
    source = ParentSource(parent=parent, home=kept.path, hparams={})
    if settings := (run := RunDir(kept.path.parent.parent)).read(Settings):
        _add_settings(source, run, settings.recipe)
    return source


def _checkpoint(given: Location, prefix: Location) -> ParentSource:
    if kept := _kept(given, ParentDir(prefix.parent.parent)):
        return kept
    home = prefix.parent.parent.parent if prefix.parent.parent.name == "averaged" else prefix.parent
    parent = Parent(
        given=given,
        checkpoint=prefix,
        digest=file_digest(index_of(prefix)),
        step=CheckpointFiles.at(prefix).step,
    )
    if settings := RunDir(home).read(Settings):
        source = ParentSource(parent=parent, home=home, hparams=settings.config.hparams)
        _name(source, settings.recipe, settings.recipe.ancestor_steps)
        _add_run(source, RunDir(home), settings)
        # Its vocabulary is there too, should the data directory be gone.
        complete = (v for v in numbered_versions(home) if (v / MANIFEST).is_file())
        source.export = next(complete, None)
        return source
    plain = read_plain_run(home)
    names = {name: plain.flags.get(name) for name in ("problem", "model", "hparams_set")}
    source = ParentSource(parent=parent.model_copy(update=names), home=home, hparams=plain.hparams)
    source.data_dirs = [*_places(plain.flags.get("data_dir"), home), home]
    return source


def _places(recorded: str | None, home: Location) -> list[Location]:
    """Plain T2T notes paths as they were typed, most often from beside the output directory."""
    if not recorded:
        return []
    place = locate(recorded)
    if isinstance(place, BucketPath) and not isinstance(home, BucketPath):
        # Published checkpoints name their makers' buckets.
        return []
    beside = [home.parent / place.name]
    if not recorded.startswith(("/", "~")) and "://" not in recorded:
        beside.insert(0, locate(f"{home.parent}/{recorded}"))
    return [place for place in dict.fromkeys([*beside[:-1], place, beside[-1]]) if place.is_dir()]


def _export(given: Location, export: Location) -> ParentSource:
    manifest, prefix = find_export(export)[1], export / "variables" / "variables"
    if not index_of(prefix).is_file():
        raise InputError(f"{index_of(prefix)} is missing.", "Copy the whole export again.")
    parent = Parent(
        given=given,
        checkpoint=prefix,
        digest=file_digest(index_of(prefix)),
        step=manifest.global_step,
    )
    source = ParentSource(parent=parent, home=export, export=export, hparams=manifest.hparams)
    _name(source, manifest, manifest.ancestor_steps)
    source.picture_side = manifest.interface.picture_side if manifest.interface else None
    run, serving, model = RunDir(export.parent.parent), ServingDir(export.parent), model_of(export)
    if export.parent == run.exports and (settings := run.read(Settings)):
        source.home = run.path
        _add_run(source, run, settings)
    elif any(decision.model == model for decision in serving.decisions()):
        evidence = find_evidence(serving, model)
        source.home, source.test = serving.path, evidence.test
        source.seen = [evidence.seen] if evidence.seen else []
        _add_settings_of_origin(source, serving, model)
    return source


def _add_settings_of_origin(source: ParentSource, serving: ServingDir, model: str) -> None:
    """An export lacks the user's code. The run that it was promoted from says where that is."""
    for decision in serving.decisions():
        is_its = decision.kind == "promoted" and decision.model == model
        run = RunDir(locate(decision.source).parent.parent)
        if is_its and (settings := run.read(Settings)):
            _add_settings(source, run, settings.recipe)


def _name(source: ParentSource, of: Recipe | Manifest, ancestor_steps: int) -> None:
    names = {"problem": of.problem, "model": of.model, "hparams_set": of.hparams_set}
    source.parent = source.parent.model_copy(update=names | {"ancestor_steps": ancestor_steps})


def _was_trained_here(run: RunDir) -> bool:
    """Return True if a run lies on this machine, at the very path where it was last opened.

    Any other may be a stranger's. Its code runs only if the user names it, with --t2t-usr-dir.
    """
    status = run.read(Status)
    # Below /proc, a path can lead to the current directory of whoever reads it.
    is_fixed = isinstance(run.path, Path) and run.path.parts[1:2] not in (("proc",), ("dev",))
    return bool(is_fixed and status and status.result.output_dir == str(run.path))


def _add_settings(source: ParentSource, run: RunDir, recipe: Recipe) -> None:
    if recipe.usr_dir and _was_trained_here(run) and (recipe.usr_dir / "__init__.py").is_file():
        source.usr_dir = recipe.usr_dir
    source.own_data = recipe.own_data
    source.picture_side = recipe.own_data.image_size if recipe.own_data else None


def _add_run(source: ParentSource, run: RunDir, settings: Settings) -> None:
    _add_settings(source, run, settings.recipe)
    source.data_dirs = [settings.recipe.data_dir, *_places(str(settings.recipe.data_dir), run.path)]
    source.train_digest = settings.train_digest
    source.seen = [seen] if (seen := ParentDir(run.parent).seen).is_file() else []


_FROM_THE_PARENT = ("model", "hparams_set", "adopted_hparams", "parent")


def with_parent(
    params: Params, inherited: dict[str, Any], *, has_begun: bool, offline: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """`inherited` with what the parent adds, and the defaults that it sets for a user's files.

    Once a run `has_begun`, with a checkpoint of its own, its parent is not looked at again.
    """
    recorded = Parent.model_validate(inherited["parent"]) if "parent" in inherited else None
    given = locate(params.init_from) if params.init_from else recorded and recorded.given
    if not given or (
        recorded and has_begun and given in (recorded.given, recorded.checkpoint, recorded.place)
    ):
        return inherited, {}
    if offline and isinstance(given, BucketPath):
        return inherited | {"parent": Parent(given=given, checkpoint=given, digest="", step=0)}, {}
    source = find_parent(given)
    parent = source.parent
    if recorded and has_begun and recorded.digest == parent.digest:
        return inherited, {}
    _check_not_written_to(source.home, params)
    task = NO_CODE_PROBLEMS.get(str(parent.problem))
    values = {k: v for k, v in inherited.items() if not recorded or k not in _FROM_THE_PARENT}
    taken = {name: value for name in ("model", "hparams_set") if (value := getattr(parent, name))}
    has_data = params.train_data or "own_data" in values or "problem" in values
    if parent.problem and not task and not has_data:
        taken["problem"] = parent.problem
    sources = values.get("sources", {}) | dict.fromkeys(taken, "parent")
    values |= taken | {"parent": parent, "sources": sources}
    needs_code = _has_code_of_its_own(parent) or values.get("problem") == parent.problem
    if source.usr_dir and needs_code and "usr_dir" not in values:
        values["usr_dir"], sources["t2t_usr_dir"] = source.usr_dir, "parent"
    if params.pretrained and task is not PRETRAINED:
        raise InputError(
            f"{given} has no pretrained encoder, and a child keeps its parent's model.",
            "Give either --pretrained or --init-from.",
        )
    if params.model and parent.model not in (None, params.model) and not params.hparams_set:
        raise InputError(
            f"{given} is a {parent.model}, and its hparams set may not suit {params.model}.",
            "Leave out --model or --init-from. A model of your own also needs --hparams-set.",
        )
    _check_names(values, params, given)
    defaults: dict[str, Any] = {"task": task.name} if task else {}
    if source.own_data:
        defaults["vocab_size"] = source.own_data.vocab_size
    if task and task.takes == "picture" and source.picture_side:
        defaults["image_size"] = source.picture_side
    _check_options(params, defaults, given)
    return values, defaults


def _has_code_of_its_own(parent: Parent) -> bool:
    names = {"models": parent.model, "hparams-sets": parent.hparams_set}
    return any(name and name not in built_in(kind) for kind, name in names.items())


def _check_names(values: dict[str, Any], params: Params, given: Location) -> None:
    for name, kind in (("model", "models"), ("hparams_set", "hparams-sets")):
        if getattr(params, name):
            continue
        if not values.get(name):
            raise InputError(
                f"{given} has no flags_t2t.txt to say which model it is.",
                "Give the --model and --hparams-set that it was trained with.",
            )
        if values[name] not in built_in(kind) and not (values.get("usr_dir") or params.t2t_usr_dir):
            raise InputError(
                f"{given} was trained with {values[name]}, which is not one of T2T's {kind}.",
                "Give the --t2t-usr-dir that registers it.",
            )


def _check_options(params: Params, defaults: dict[str, Any], given: Location) -> None:
    for name, option in (("task", "--task"), ("vocab_size", "--vocab-size")):
        asked = getattr(params, name)
        if asked is not None and asked != defaults.get(name, asked):
            raise InputError(
                f"{given} was trained with {option} {defaults[name]}, which a child keeps.",
                f"Leave out {option}, or --init-from.",
            )


def _check_not_written_to(home: Location, params: Params) -> None:
    written = {"--output-dir": params.output_dir, "--data-dir": params.data_dir}
    for option, place in (written | {"--tmp-dir": params.tmp_dir}).items():
        if place and name_under(locate(place), home) is not None:
            raise InputError(
                f"{option} {place} is in the parent, {home}, which is never written to.",
                f"Choose another {option}. To train a run further, leave out --init-from.",
            )


def check_start(recipe: Recipe) -> None:
    if recipe.parent and recipe.flags.get("warm_start_from"):
        raise InputError(
            "--init-from and warm_start_from both name weights to start from.", "Give one of them."
        )
    if recipe.freeze and not recipe.starts_from_weights:
        raise InputError(
            "--freeze would leave weights at their random start.",
            "Give --init-from or --pretrained too.",
        )
