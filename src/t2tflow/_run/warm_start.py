"""Refuses to start from weights that belong to another vocabulary.

T2T matches variables by name. An embedding of another size is passed over, and one of the same size
gives each token the meaning of another.
"""

from collections.abc import Iterator

from t2tflow._records.data_dir import DataDir
from t2tflow._records.manifest import ASSETS, MANIFEST, Manifest
from t2tflow._records.plain_t2t import read_plain_run
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._run.run import OpenRun
from t2tflow._spec.no_code_tasks.classifier import LABELS_FILE
from t2tflow._spec.statistics import DatasetStatistics
from t2tflow._storage import Location, locate
from t2tflow._storage.digests import file_digest
from t2tflow.errors import InputError

# From a checkpoint's prefix up to its run, through `averaged/N`, or to its export.
_LEVELS = 4


def check_parents(run: OpenRun) -> None:
    ours = run.statistics.vocabulary
    if not ours or (run.directory.has_trained() and not run.params.restart):
        return
    for option, origin in _origins(run):
        theirs = _vocabulary_at(locate(origin), run)
        if theirs is None:
            run.say(
                f"The vocabulary that {origin} was trained with is unknown. Unless it is this "
                f"data's, {option} scrambles the embeddings or leaves them out.",
                warning=True,
            )
            continue
        new = [name for name, stamp in ours.items() if stamp.sha256 not in theirs]
        if LABELS_FILE in new:
            new.remove(LABELS_FILE)
            run.say(
                f"{origin} did not have these labels, so the last layer has to learn them anew.",
                warning=True,
            )
        # One that only adds a vocabulary keeps the parent's.
        if new and theirs - {stamp.sha256 for stamp in ours.values()}:
            remedy = (
                "Give the --train-data and --vocab-size that it had"
                if run.recipe.own_data
                else "Put its vocabulary into an empty --data-dir and give that"
            )
            raise InputError(
                f"{origin} was trained with another vocabulary than this data's {new[0]}, so "
                f"{option} would scramble its embeddings or leave them out.",
                f"{remedy}, or leave {option} out.",
            )


def _origins(run: OpenRun) -> Iterator[tuple[str, str]]:
    for option in ("warm_start_from", "warm_start_from_second"):
        if origin := run.recipe.flags.get(option) or run.description.hparams.get(option):
            yield option, str(origin)


def _vocabulary_at(place: Location, run: OpenRun) -> set[str] | None:
    """The digests of its files, or None if nothing says."""
    for _ in range(_LEVELS):
        if settings := RunDir(place).read(Settings):
            return _of_run(RunDir(place), settings, run)
        if manifest := Manifest.read(place / MANIFEST):
            return _of_export(place, manifest)
        if data_dir := read_plain_run(place).flags.get("data_dir"):
            return _of_data_dir(locate(data_dir), run)
        place = place.parent
    return None


def _of_run(parent: RunDir, settings: Settings, run: OpenRun) -> set[str] | None:
    """From its history, which outlasts its data directory."""
    if settings.train_digest == run.statistics.train_digest:
        return {stamp.sha256 for stamp in run.statistics.vocabulary.values()}
    for past in reversed(parent.history()):
        statistics = DatasetStatistics.model_validate(past.data["survey"])
        if statistics.train_digest == settings.train_digest:
            return {stamp.sha256 for stamp in statistics.vocabulary.values()}
    # One that is still in its first invocation has no history yet.
    data = DataDir(settings.recipe.data_dir)
    for dataset in data.datasets(settings.description.base_problem):
        if dataset.id == settings.dataset:
            return {stamp.sha256 for stamp in dataset.statistics.vocabulary.values()}
    return None


def _of_export(export: Location, manifest: Manifest) -> set[str] | None:
    """Only a list of subwords is stored there just as in a data set."""
    specs = manifest.encoders.values()
    if any(spec.kind != "subwords" for spec in specs):
        return None
    return {file_digest(export / ASSETS / str(spec.file)) for spec in specs}


def _of_data_dir(data_dir: Location, run: OpenRun) -> set[str] | None:
    """Plain T2T does not note which of the files there a run used."""
    same_name = [data_dir / name for name in run.statistics.vocabulary]
    files = [file for file in same_name if file.is_file()] or [*data_dir.glob("vocab*")]
    return {file_digest(file) for file in files if file.is_file()} or None
