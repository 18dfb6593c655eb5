"""Resolves a path to an export, and traces an export back to the run that made it.

Every command, class and route that takes a model uses `resolve_model`. An export that is named
exactly is used as it is. A directory stands for its newest export that has not been rejected, which
means refused by the gate, rolled back, or not yet judged.
"""

from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path

from t2tflow._config.outputs import PairSide
from t2tflow._records.exports import MANIFEST, Manifest, find_export, numbered_versions
from t2tflow._records.groups import TRIALS, SweepStatus, member_dirs
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._records.serving_dir import Decision, ServingDir, model_id
from t2tflow._records.verdicts import current_verdict_state, read_verdicts
from t2tflow._storage import Location
from t2tflow.errors import InputError

_REJECTION_REASONS = {
    "pending": "has not been through its gate",
    "refused": "was refused by the gate",
    "rolled_back": "was rolled back",
}


def resolve_model(path: Location) -> Location:
    """Return the export that `path` stands for.

    Raises:
        InputError: If it holds no export, or only rejected ones.
    """
    try:
        rejections = []
        for export in iter_exports(path):
            if not (export / MANIFEST).is_file():
                continue
            if not (reason := rejection_reason(export)):
                return find_export(export)[0]
            rejections.append(f"{export} {reason}")
        if rejections:
            raise InputError(
                f"{path} holds no model that may be used: {rejections[0]}.",
                "Name the serving directory for the model that is served, or that export's own "
                "path to use it all the same.",
            )
        return find_export(path)[0]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error}.", "Check the path.") from None


def iter_exports(path: Location) -> Iterator[Location]:
    """Yield all numbered exports in a directory, even incomplete or rejected ones, newest first.

    The directory may hold a run, a run's exports, a sweep, a retraining history or served versions.
    """
    for directory in iter_run_dirs(path):
        yield from numbered_versions(directory)


def iter_run_dirs(path: Location) -> Iterator[Location]:
    """Yield the runs of a retraining history, latest first, or else `path` itself.

    A sweep is replaced by the directory of its best trial.
    """
    for member in member_dirs(RunDir(path)):
        sweep = member.read(SweepStatus)
        best = sweep.result.best if sweep else None
        yield member.path / TRIALS / best.name if best else member.path


def rejection_reason(export: Location) -> str | None:
    """Return why a numbered export must not be used, such as "was rolled back", or None."""
    exports = export.parent
    if isinstance(exports, Path) and exports.name != "export":
        exports = exports.resolve()
    if int(export.name) in ServingDir(exports).rolled_back_versions():
        return _REJECTION_REASONS["rolled_back"]
    run = RunDir(exports.parent)
    if exports == run.exports and (verdicts := read_verdicts(run).by_model):
        # A damaged export is refused when it is loaded, with the name of the damaged file.
        with suppress(InputError):
            states = [
                current_verdict_state(run, model, verdicts[model])
                for model in _judged_model_ids(export, verdicts)
            ]
            if states and "promoted" not in states:
                return _REJECTION_REASONS[states[0]]
    return None


def _judged_model_ids(export: Location, verdicts: Container[str]) -> list[str]:
    """Return the ids of the judged models whose verdicts apply to `export`.

    That is the export's own id if it has a verdict, or else those of other exports of the same
    checkpoint. Exporting a rejected checkpoint again, with other settings, does not make it a
    better model.
    """
    if (model := model_id(export)) in verdicts:
        return [model]
    manifests = {v: Manifest.read(v / MANIFEST) for v in numbered_versions(export.parent)}
    steps = {version: manifest.global_step for version, manifest in manifests.items() if manifest}
    same_step = (model_id(version) for version, step in steps.items() if step == steps.get(export))
    return [model for model in same_step if model in verdicts]


def find_origin_run(export: Location) -> tuple[RunDir, Settings] | None:
    """Return the run that made `export` and its settings, or None if it cannot be found."""
    # An export is self-contained, so unreadable records around it are not an error.
    with suppress(InputError, OSError):
        if origin := find_origin_export(export):
            run = RunDir(origin.parent.parent)
            return (run, settings) if (settings := run.read(Settings)) else None
    return None


def find_origin_export(export: Location) -> Location | None:
    """Return the path of `export` inside the run that made it, or None if it cannot be found.

    A served version is traced to its run through the gate's decisions about it.
    """
    if _lies_in_run(export):
        return export
    judged = map(ServingDir(export.parent).find_judged_export, _decisions_about(export))
    return next(filter(_lies_in_run, filter(None, judged)), None)


def find_promotion(export: Location) -> Decision | None:
    """Return the decision that promoted a served version's model, or None if there is none."""
    return next((each for each in _decisions_about(export) if each.kind == "promoted"), None)


def _decisions_about(export: Location) -> list[Decision]:
    """Return the decisions on the model in `export`, if that lies in a serving directory."""
    decisions = ServingDir(export.parent).decisions()
    model = model_id(export) if decisions else None
    return [decision for decision in decisions if decision.model == model]


def _lies_in_run(export: Location) -> bool:
    """Return True if `export` is in the `export` directory of a run that has its settings."""
    run = RunDir(export.parent.parent)
    return export.parent == run.exports and (run.records / Settings.file_name).is_file()


def columns_trained_on(export: Location) -> dict[str, str]:
    """Return the `input_column` and `target_column` that an export's run was trained with.

    A column that was given by its number is left out, since that says nothing about another file.
    """
    origin = find_origin_run(export)
    if origin is None:
        return {}
    _, settings = origin
    data = settings.recipe.own_data
    if data is None:
        return {}
    names = dict(zip(("input_column", "target_column"), data.model_columns, strict=True))
    return {option: name for option, name in names.items() if name and not name.isdecimal()}


def column_trained_on(export: Location, side: PairSide) -> str | None:
    """Return the column that a model's inputs came from, or an embedding model's documents."""
    return columns_trained_on(export).get("input_column" if side == "query" else "target_column")
