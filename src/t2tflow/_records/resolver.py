"""Which export a path stands for. Every command, class and route that takes a model asks here.

An export that is named exactly is taken as it is. A directory stands for its newest export that
has not been rejected: refused by the gate, rolled back, or not yet judged.

The run that an export came from, where it can still be found.
"""

from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path

from t2tflow._records.exports import MANIFEST, Manifest, find_export, numbered_versions
from t2tflow._records.groups import TRIALS, SweepStatus, members_of
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._records.serving_dir import ServingDir, model_of
from t2tflow._records.verdicts import current_state, verdicts_of
from t2tflow._storage import Location
from t2tflow.errors import InputError

_REASONS = {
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
        for export in exports_in(path):
            if not (export / MANIFEST).is_file():
                continue
            if not (reason := why_rejected(export)):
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


def exports_in(path: Location) -> Iterator[Location]:
    """Yield the numbered exports in a directory, complete or not and rejected or not, newest first.

    It may hold a run, a run's exports, a sweep, a retraining history or served versions.
    """
    for home in runs_in(path):
        yield from numbered_versions(home)


def runs_in(path: Location) -> Iterator[Location]:
    """Yield the runs of a retraining history, latest first. A sweep stands for its winner."""
    for member in members_of(RunDir(path)):
        sweep = member.read(SweepStatus)
        best = sweep.result.best if sweep else None
        yield member.path / TRIALS / best.name if best else member.path


def why_rejected(export: Location) -> str | None:
    """Return why a numbered export must not be chosen, as a predicate, or None if it may be."""
    exports = export.parent
    if isinstance(exports, Path) and exports.name != "export":
        exports = exports.resolve()
    if int(export.name) in ServingDir(exports).rolled_back_versions():
        return _REASONS["rolled_back"]
    run = RunDir(exports.parent)
    if exports == run.exports and (verdicts := verdicts_of(run).by_model):
        # A damaged export is refused when it is loaded, with the name of the damaged file.
        with suppress(InputError):
            states = [
                current_state(run, model, verdicts[model]) for model in _judged_as(export, verdicts)
            ]
            if states and "promoted" not in states:
                return _REASONS[states[0]]
    return None


def _judged_as(export: Location, verdicts: Container[str]) -> list[str]:
    """Return the export's own model if it has a verdict, or else those of the same checkpoint.

    Exporting a rejected checkpoint again, with other settings, does not make it a better model.
    """
    if (model := model_of(export)) in verdicts:
        return [model]
    manifests = {v: Manifest.read(v / MANIFEST) for v in numbered_versions(export.parent)}
    steps = {version: found.global_step for version, found in manifests.items() if found}
    twins = (model_of(version) for version, step in steps.items() if step == steps.get(export))
    return [model for model in twins if model in verdicts]


def origin_of(export: Location) -> tuple[RunDir, Settings] | None:
    """A served version leads to its run by the decision that promoted it."""
    # An export needs nothing but itself, so trouble with the records around it is none of its own.
    with suppress(InputError, OSError):
        if found := _run_around(export):
            return found
        serving = ServingDir(export.parent)
        if decisions := serving.decisions():
            model = model_of(export)
            places = (serving.export_now(d) for d in decisions if d.model == model)
            return next(filter(None, map(_run_around, filter(None, places))), None)
    return None


def _run_around(export: Location) -> tuple[RunDir, Settings] | None:
    run = RunDir(export.parent.parent)
    settings = run.read(Settings) if export.parent == run.exports else None
    return (run, settings) if settings else None


def columns_trained_on(export: Location) -> dict[str, str]:
    """The options that name them. A number would say nothing of another file."""
    found = origin_of(export)
    own = found[1].recipe.own_data if found else None
    names = {"input_column": own.input_column, "target_column": own.target_column} if own else {}
    return {option: name for option, name in names.items() if name and not name.isdecimal()}
