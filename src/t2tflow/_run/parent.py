"""A run's parent: read once, checked before any job, copied into the run, and scored beside it.

Brings a pretrained encoder's files to where datagen finds them.

Refuses to start from weights that belong to another vocabulary.

T2T matches variables by name. An embedding of another size is passed over, and one of the same size
gives each token the meaning of another.
"""

import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import Future, wait
from pathlib import Path

from t2tflow._config.no_code_tasks.classifier import LABELS_FILE
from t2tflow._config.pretrained import WEIGHTS, folder_of
from t2tflow._config.recipe import Parent, Recipe
from t2tflow._config.requests import ParentSource, ReadParent
from t2tflow._config.statistics import DatasetStatistics
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.data_dir import DataDir
from t2tflow._records.exports import ASSETS, MANIFEST, Manifest
from t2tflow._records.parent import (
    ComparisonDone,
    Comparisons,
    ParentDir,
    ParentFound,
    PretrainedVocabulary,
    read_plain_run,
)
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._run.execution import ask_t2t, execute
from t2tflow._run.jobs import compare_job
from t2tflow._run.planning.parent import find_parent, index_of
from t2tflow._run.run import OpenRun
from t2tflow._storage import Location, files_under, locate
from t2tflow._storage.digests import code_digest, file_digest, value_digest
from t2tflow._storage.files import copy_tree
from t2tflow._storage.removal import remove, remove_scratch
from t2tflow._storage.transfer import copy_file
from t2tflow.errors import InputError, RunFailedError, _ContactLostError
from t2tflow.results import ParentResult

_SECONDS_BETWEEN_LOOKS = 0.2


def encoder_for_job(run: OpenRun) -> Location | None:
    own = run.recipe.own_data
    if run.recipe.parent or not (source := own and own.pretrained):
        return None
    # Imported here, since no other run has a use for these libraries.
    from t2tflow._data.pretrained.folder import check_folder

    folder = folder_of(source) or _downloaded(run, source)
    check_folder(folder, source)
    run.say(f"datagen: the pretrained encoder is {source}")
    return run.upload.encoder_for_job(folder, run.recipe)


def check_is_parents(source: str, parent: ParentDir) -> None:
    """A child has its parent's encoder, so the option may only name that again."""
    file = parent.vocabulary / str(parent.encoders().features["inputs"].file)
    kept, folder = PretrainedVocabulary.read(file), folder_of(source)
    assert kept
    if not folder:
        is_same = source == kept.origin
    else:
        weights = folder / WEIGHTS
        is_same = not weights.is_file() or file_digest(weights) == kept.weights_sha256
    if not is_same:
        raise InputError(
            f"The parent's encoder is {kept.origin or 'from a folder'}, and not {source}.",
            "Give either --pretrained or --init-from.",
        )


def _downloaded(run: OpenRun, source: str) -> Path:
    """In a thread, so that a cancellation and --timeout need not wait for it."""
    from t2tflow._data.pretrained import hub

    if not hub.is_cached(source):
        run.say(f"datagen: downloading {source}")
    outcome: Future[Path] = Future()

    def download() -> None:
        try:
            outcome.set_result(hub.download(source))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=download, daemon=True).start()
    while not wait([outcome], _SECONDS_BETWEEN_LOOKS).done:
        run.stopping.raise_if_stopped(f"datagen: downloading {source}")
    return outcome.result()


def with_parent_read(run: OpenRun, recipe: Recipe) -> Recipe:
    """`recipe`, with what only T2T can say of its parent."""
    if not (parent := recipe.parent):
        return recipe
    if not parent.key:
        parent = _read(run, recipe, parent)
    hparams = parent.hparams if recipe.hparams_set == parent.hparams_set else {}
    return recipe.model_copy(update={"parent": parent, "adopted_hparams": hparams})


def _read(run: OpenRun, recipe: Recipe, planned: Parent) -> Parent:
    source = find_parent(planned.checkpoint)
    if source.parent.digest != planned.digest:
        raise _changed(planned)
    is_gated = bool(run.params.serving_dir)
    key = value_digest(_terms(source, recipe), is_gated)[:16]
    kept = ParentDir(run.plan.data.parent(key))
    if not (found := kept.found()):
        staging = kept.path.with_name(f"new-{uuid.uuid4().hex[:8]}")
        try:
            request = ReadParent(source=source, child=recipe, directory=staging, is_gated=is_gated)
            found = ask_t2t(run, request, ParentFound)
            # Runs that read it side by side write the same bytes.
            copy_tree(staging, kept.path)
        finally:
            remove_scratch(staging)
        found.parent = found.parent.model_copy(update={"key": key})
        found.write(kept.path / ParentFound.file_name)
    if not run.plan.trial and not run.result.parent:
        for text in found.notes:
            run.say(text)
        for text in found.warnings:
            run.say(text, warning=True)
    return found.parent.model_copy(update={"given": planned.given})


def _terms(source: ParentSource, child: Recipe) -> list[object]:
    """All that the reading depends on. Only plain T2T leaves it open which vocabulary it had."""
    places = [] if source.train_digest or source.export else [*source.data_dirs, child.data_dir]
    files = (file for place in places for file in place.glob("*vocab*") if file.is_file())
    return [
        source.model_dump(mode="json", exclude={"parent": {"given"}}),
        sorted(map(file_digest, files if source.parent.problem != child.problem else ())),
        code_digest(child.usr_dir or source.usr_dir),
        [child.model, child.hparams_set] if source.parent.hparams_set is None else None,
        child.task_defaults.hparams_sets if child.task_defaults else None,
    ]


def _changed(parent: Parent) -> InputError:
    return InputError(
        f"The parent's weights, {parent.checkpoint}, have changed or gone since this run began.",
        "Run the command again, with --restart if it has a checkpoint.",
    )


def parent_dir(run: OpenRun, parent: Parent) -> Location:
    """The run's own copy, or before it has one, that in the data directory."""
    own = ParentDir(run.directory.parent).found()
    is_own = own and own.parent.key == parent.key
    return run.directory.parent if is_own else run.plan.data.parent(parent.key)


def parent_to_check(run: OpenRun, recipe: Recipe, parent: Parent) -> tuple[Location, Location]:
    """Return the parent's directory and its checkpoint, for T2T to check that they fit `recipe`."""
    kept = ParentDir(parent_dir(run, parent))
    checkpoint = kept.weights.prefix if kept.weights.index.is_file() else parent.checkpoint
    if not index_of(checkpoint).is_file():
        raise _changed(parent)
    if recipe.own_data and recipe.own_data.pretrained:
        check_is_parents(recipe.own_data.pretrained, kept)
    return kept.path, checkpoint


def announce_parent(run: OpenRun) -> None:
    if parent := run.recipe.parent:
        path = parent.place
        run.result.parent = ParentResult(path=str(path), step=parent.step, digest=parent.digest)
        if "train" in run.plan.stages and not run.plan.trial:
            run.say(f"The parent is {path}, a {parent.model} at step {parent.step:,}.")


def keep_parent(run: OpenRun) -> None:
    """From here on the run needs neither the parent, nor this machine's way to it."""
    parent, own = run.recipe.parent, ParentDir(run.directory.parent)
    if not parent or (read := parent_dir(run, parent)) == own.path or run.directory.has_trained():
        return
    remove(run.directory.records, own.files())
    prefix, record = parent.checkpoint, read / ParentFound.file_name
    endings = (".data-?????-of-?????", ".index")
    files = [file for ending in endings for file in prefix.parent.glob(prefix.name + ending)]
    for file in files:
        ending = file.name.removeprefix(prefix.name)
        copy_file(file, own.weights.directory / f"{own.weights.prefix.name}{ending}")
    if not own.weights.index.is_file() or own.weights.digest() != parent.digest:
        raise _changed(parent)
    copy_tree(read, own.path, [file for file in files_under(read) if file != record])
    copy_file(record, own.path / record.name)


def seen_by_ancestors(run: OpenRun) -> Location | None:
    parent = run.recipe.parent
    seen = ParentDir(parent_dir(run, parent)).seen if parent else None
    return seen if seen and seen.is_file() else None


def compare_with_parent(run: OpenRun, checkpoint: CheckpointFiles, evaluated_as: str) -> bool:
    """Whether a job had to run. The model is no worse for a comparison that fails."""
    result, done = run.result.parent, run.directory.read(ComparisonDone)
    if not result or not run.recipe.decodes:
        return False
    if is_new := not done or done.fingerprint != evaluated_as:
        try:
            job = compare_job(run.model_request(training=True), checkpoint)
            done = ComparisonDone(fingerprint=evaluated_as, scores=execute(run, job, Comparisons))
        except (InputError, RunFailedError) as error:
            if isinstance(error, _ContactLostError) or run.stopping.reason("evaluate"):
                raise
            run.say(f"The parent could not be scored. {error.cause}", warning=True)
            return False
        run.directory.write(done)
    assert done
    result.new_data, result.parent_data = done.scores.new_data, done.scores.parent_data
    return is_new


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
