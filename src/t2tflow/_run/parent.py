"""Handles the weights that a run starts from.

They come from one of three sources:

- A parent (`--init-from`) is read once by T2T into the data directory, checked before any job,
  copied into the run, and scored beside the run's own model.
- A pretrained encoder (`--pretrained`) has its files brought to where datagen finds them.
- T2T's own `warm_start_from` is refused if its weights belong to another vocabulary.
"""

import glob
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import wait
from pathlib import Path

from t2tflow._config.cores import call_in_daemon_thread
from t2tflow._config.no_code_tasks.classifier import LABELS_FILE
from t2tflow._config.params.t2t_flags import own_flags
from t2tflow._config.pretrained import EMBEDDING_FILES, WEIGHTS_FILE, encoder_folder
from t2tflow._config.recipe import Parent, Recipe
from t2tflow._config.requests import CheckUnseen, EmptyResult, ParentSource, ReadParent
from t2tflow._config.statistics import DatasetStatistics
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.data_dir import DataDir
from t2tflow._records.exports import ASSETS, MANIFEST, Manifest
from t2tflow._records.parent import (
    ComparisonDone,
    Comparisons,
    ParentDir,
    ParentRecord,
    PretrainedVocabulary,
    read_plain_run,
)
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._run.execution import execute_job, query_t2t
from t2tflow._run.jobs import parent_comparison_job
from t2tflow._run.planning.parent import checkpoint_index_path, find_parent
from t2tflow._run.run import OpenRun
from t2tflow._storage import Location, files_under, parse_location
from t2tflow._storage.digests import code_digest, file_digest, value_digest
from t2tflow._storage.files import copy_tree
from t2tflow._storage.removal import remove_files, remove_scratch
from t2tflow._storage.transfer import copy_file
from t2tflow.errors import InputError, RunFailedError, _ContactLostError
from t2tflow.results import ParentResult

# How often a download checks whether the run has been stopped.
_STOP_POLL_SECONDS = 0.2
# How many paths are tried from a checkpoint's prefix upwards, to find its export or its run. An
# averaged checkpoint, in `averaged/N`, needs the most.
_MAX_SEARCH_LEVELS = 4


def resolve_parent(run: OpenRun, recipe: Recipe) -> Recipe:
    """Return `recipe` with the details of its parent that only T2T can read, such as hparams."""
    if not (parent := recipe.parent):
        return recipe
    if not parent.key:
        parent = _read_parent(run, recipe, parent)
    hparams = parent.hparams if recipe.hparams_set == parent.hparams_set else {}
    return recipe.model_copy(update={"parent": parent, "adopted_hparams": hparams})


def _read_parent(run: OpenRun, recipe: Recipe, planned: Parent) -> Parent:
    """Have T2T read the parent into the data directory unless it is there, and return the result.

    This raises InputError if the parent's weights have changed since the plan was made.
    """
    source = find_parent(planned.checkpoint)
    if source.parent.digest != planned.digest:
        raise _parent_changed_error(planned)

    key = value_digest(_parent_key_inputs(source, recipe))[:16]
    parent_dir = ParentDir(run.plan.data.parent(key))
    if not (record := parent_dir.read_record()):
        staging = parent_dir.path.with_name(f"new-{uuid.uuid4().hex[:8]}")
        try:
            request = ReadParent(source=source, child=recipe, directory=staging)
            record = query_t2t(run, request, ParentRecord)
            # Runs that read the same parent at the same time write the same bytes.
            copy_tree(staging, parent_dir.path)
        finally:
            remove_scratch(staging)
        record.parent = record.parent.model_copy(update={"key": key})
        record.write(parent_dir.path / ParentRecord.file_name)

    if not run.plan.trial and not run.result.parent:
        for text in record.notes:
            run.log(text)
        for text in record.warnings:
            run.log(text, warning=True)
    return record.parent.model_copy(update={"given": planned.given})


def _parent_key_inputs(source: ParentSource, child: Recipe) -> list[object]:
    """Return everything that the result of reading a parent depends on, for its cache key."""
    # Only a run of plain T2T does not record which vocabulary file it used.
    is_plain_run = not (source.train_digest or source.export)
    vocabulary_digests = []
    if is_plain_run and source.parent.problem != child.problem:
        vocabulary_digests = sorted(
            file_digest(file)
            for data_dir in (*source.data_dirs, child.data_dir)
            for file in data_dir.glob("*vocab*")
            if file.is_file()
        )
    inputs: list[object] = [
        source.model_dump(
            mode="json", exclude={"parent": {"given", "has_examples"}, "flags": True}
        ),
        vocabulary_digests,
        code_digest(child.usr_dir or source.usr_dir),
        [child.model, child.hparams_set] if source.parent.hparams_set is None else None,
        child.task_defaults.hparams_sets if child.task_defaults else None,
    ]
    if child.own_data and child.own_data.replay:
        inputs.append("replay")
    # Stored keys of parents without flags depend on there being no entry for those.
    flags = own_flags(child.flags) | source.flags
    return [*inputs, flags] if flags else inputs


def _parent_changed_error(parent: Parent) -> InputError:
    """Return the error for a parent whose weights differ from those in the plan."""
    return InputError(
        f"The parent's weights, {parent.checkpoint}, have changed or gone since this run began.",
        "Run the command again, with --restart if it has a checkpoint.",
    )


def locate_parent_dir(run: OpenRun, parent: Parent) -> Location:
    """Return the directory with what T2T has read of `parent`.

    That is the run's own copy once it has one, and until then the one in the data directory.
    """
    own_copy = ParentDir(run.directory.parent).read_record()
    if own_copy and own_copy.parent.key == parent.key:
        return run.directory.parent
    return run.plan.data.parent(parent.key)


def locate_parent_for_check(
    run: OpenRun, recipe: Recipe, parent: Parent
) -> tuple[Location, Location]:
    """Return the parent's directory and its checkpoint, for T2T to check that they fit `recipe`.

    This raises InputError if the checkpoint is gone, or `--pretrained` names another encoder.
    """
    parent_dir = ParentDir(locate_parent_dir(run, parent))
    has_copied_weights = parent_dir.weights.index.is_file()
    checkpoint = parent_dir.weights.prefix if has_copied_weights else parent.checkpoint
    if not checkpoint_index_path(checkpoint).is_file():
        raise _parent_changed_error(parent)
    if recipe.own_data and recipe.own_data.pretrained:
        _check_encoder_matches_parent(recipe.own_data.pretrained, parent_dir)
    return parent_dir.path, checkpoint


def report_parent(run: OpenRun) -> None:
    """Add the parent, if there is one, to the run's result, and name it before training."""
    if parent := run.recipe.parent:
        path = parent.model_path
        run.result.parent = ParentResult(path=str(path), step=parent.step, digest=parent.digest)
        if "train" in run.plan.stages and not run.plan.trial:
            run.log(f"The parent is {path}, a {parent.model} at step {parent.step:,}.")
            _report_replay(run, parent)


def _report_replay(run: OpenRun, parent: Parent) -> None:
    """Say that the parent's data is mixed in, or warn that it is wanted and not at hand."""
    user_data = run.recipe.own_data
    if not (user_data and user_data.replay):
        return
    if parent.has_examples:
        labels = " and its labels" if user_data.has_labels else ""
        run.log(
            f"So that the model does not forget, {user_data.replay:.0%} of what it trains on is "
            f"the parent's data. --replay 0 leaves that{labels} out."
        )
    else:
        run.log(
            "The parent's training data is not at hand, so the model will forget much of it. "
            "To prevent that, add it to --train-data, with --train-weights.",
            warning=True,
        )


def copy_parent_into_run(run: OpenRun) -> None:
    """Copy the parent's weights, and what T2T has read of it, into the output directory.

    Afterwards the original may be deleted, and jobs need no access to it. This raises InputError
    if the weights have changed since the plan was made.
    """
    parent, target = run.recipe.parent, ParentDir(run.directory.parent)
    if not parent:
        return
    source = locate_parent_dir(run, parent)
    if source == target.path or run.directory.has_trained():
        return
    remove_files(run.directory.records, target.files())

    prefix = parent.checkpoint
    suffixes = (".data-?????-of-?????", ".index")
    name = glob.escape(prefix.name)
    files = [file for suffix in suffixes for file in prefix.parent.glob(name + suffix)]
    for file in files:
        suffix = file.name.removeprefix(prefix.name)
        copy_file(file, target.weights.directory / f"{target.weights.prefix.name}{suffix}")
    if not target.weights.index.is_file() or target.weights.digest() != parent.digest:
        raise _parent_changed_error(parent)

    # The record is copied last, since it marks the copy as complete.
    record = source / ParentRecord.file_name
    copy_tree(source, target.path, [file for file in files_under(source) if file != record])
    copy_file(record, target.path / record.name)


def ancestor_hashes_file(run: OpenRun) -> Location | None:
    """Return the file with the hashes of what the run's ancestors trained on, if there is one."""
    if not (parent := run.recipe.parent):
        return None
    file = ParentDir(locate_parent_dir(run, parent)).seen
    return file if file.is_file() else None


def check_unseen_examples_remain(run: OpenRun) -> None:
    """Raise InputError if the run or its ancestors train on all of the evaluation examples."""
    ancestor_hashes = ancestor_hashes_file(run)
    statistics = run.statistics
    if run.directory.has_trained():
        # The evaluation finds out without a job of its own, unless datagen has said so already.
        ancestor_hashes = None
        if statistics.profile.overlap_hashes is None:
            return
    if ancestor_hashes or 0 < statistics.examples["eval"] == statistics.profile.overlap:
        request = CheckUnseen(**dict(run.model_request()))
        request.ancestor_hashes = ancestor_hashes
        query_t2t(run, request, EmptyResult)


def compare_with_parent(run: OpenRun, checkpoint: CheckpointFiles, fingerprint: str) -> bool:
    """Score `checkpoint` beside the run's parent, and return True if a job had to run for that.

    The scores go into the run's result. Stored ones are reused if they have the evaluation's
    `fingerprint`. A comparison that fails is only a warning, since the model itself is fine.
    """
    result, done = run.result.parent, run.directory.read(ComparisonDone)
    if not result or not run.recipe.decodes:
        return False

    needs_job = not done or done.fingerprint != fingerprint
    if needs_job:
        try:
            job = parent_comparison_job(run.model_request(training=True), checkpoint)
            scores = execute_job(run, job, Comparisons)
            done = ComparisonDone(fingerprint=fingerprint, scores=scores)
        except (InputError, RunFailedError) as error:
            if isinstance(error, _ContactLostError) or run.stop_controller.stop_reason("evaluate"):
                raise
            run.log(f"The parent could not be scored. {error.cause}", warning=True)
            return False
        run.directory.write(done)

    assert done
    result.new_data = done.scores.new_data
    result.parent_data = done.scores.parent_data
    return needs_job


def prepare_pretrained_encoder(run: OpenRun) -> Location | None:
    """Download, check and upload the pretrained encoder, and return its folder for datagen.

    Return None if the run has no such encoder, or gets it from its parent.
    """
    source = run.recipe.own_data.pretrained if run.recipe.own_data else None
    if run.recipe.parent or not source:
        return None
    # Imported here, since only runs with a pretrained encoder need these libraries.
    from t2tflow._data.pretrained.embedding import read_embedding_settings
    from t2tflow._data.pretrained.folder import check_folder

    embeds = run.recipe.embeds
    optional_files = EMBEDDING_FILES if embeds else ()
    folder = encoder_folder(source) or _download_encoder(run, source, optional_files)
    check_folder(folder, source)
    settings = f", with {read_embedding_settings(folder, source).describe()}" if embeds else ""
    run.log(f"datagen: the pretrained encoder is {source}{settings}")
    return run.uploader.encoder_for_job(folder, run.recipe, optional_files)


def _download_encoder(run: OpenRun, source: str, optional_files: Sequence[str]) -> Path:
    """Download a pretrained encoder from the hub, and return its local folder.

    The download runs in a thread, so that a cancellation or `--timeout` need not wait for it.
    """
    from t2tflow._data.pretrained import hub

    if not hub.is_cached(source):
        run.log(f"datagen: downloading {source}")
    future = call_in_daemon_thread(lambda: hub.download(source, optional_files))
    while not wait([future], _STOP_POLL_SECONDS).done:
        run.stop_controller.raise_if_stopped(f"datagen: downloading {source}")
    return future.result()


def _check_encoder_matches_parent(source: str, parent: ParentDir) -> None:
    """Raise InputError unless `source` names the parent's encoder, which a child always keeps."""
    file = parent.vocabulary / str(parent.encoders().features["inputs"].file)
    parent_encoder = PretrainedVocabulary.read(file)
    assert parent_encoder
    if folder := encoder_folder(source):
        weights = folder / WEIGHTS_FILE
        is_same = not weights.is_file() or file_digest(weights) == parent_encoder.weights_sha256
    else:
        is_same = source == parent_encoder.origin
    if not is_same:
        origin = parent_encoder.origin or "from a folder"
        raise InputError(
            f"The parent's encoder is {origin}, and not {source}.",
            "Give either --pretrained or --init-from.",
        )


def check_warm_start_vocabulary(run: OpenRun) -> None:
    """Raise InputError if `warm_start_from` names weights that belong to another vocabulary.

    T2T matches variables by name. It skips an embedding of another size, and one of the same size
    gives each token the meaning of another. New labels or an unknown vocabulary only get a warning.
    """
    vocabulary = run.statistics.vocabulary
    if not vocabulary or (run.directory.has_trained() and not run.params.restart):
        return
    for option, origin in _warm_start_sources(run):
        origin_digests = _find_vocabulary_digests(parse_location(origin), run)
        if origin_digests is None:
            run.log(
                f"The vocabulary that {origin} was trained with is unknown. Unless it is this "
                f"data's, {option} scrambles the embeddings or leaves them out.",
                warning=True,
            )
            continue

        new_files = [
            name for name, stamp in vocabulary.items() if stamp.sha256 not in origin_digests
        ]
        if LABELS_FILE in new_files:
            new_files.remove(LABELS_FILE)
            run.log(
                f"{origin} did not have these labels, so the last layer has to learn them anew.",
                warning=True,
            )

        # A run may add a vocabulary, as long as it also keeps all of the earlier model's.
        if new_files and origin_digests - {stamp.sha256 for stamp in vocabulary.values()}:
            if run.recipe.own_data:
                remedy = "Give the --train-data and --vocab-size that it had"
            else:
                remedy = "Put its vocabulary into an empty --data-dir and give that"
            raise InputError(
                f"{origin} was trained with another vocabulary than this data's {new_files[0]}, so "
                f"{option} would scramble its embeddings or leave them out.",
                f"{remedy}, or leave {option} out.",
            )


def _warm_start_sources(run: OpenRun) -> Iterator[tuple[str, str]]:
    """Yield the name and the path of each T2T warm-start option that a flag or an hparam sets."""
    for option in ("warm_start_from", "warm_start_from_second"):
        if origin := run.recipe.flags.get(option) or run.description.hparams.get(option):
            yield option, str(origin)


def _find_vocabulary_digests(path: Location, run: OpenRun) -> set[str] | None:
    """Return the digests of the vocabulary files of the model at `path`, or None if unknown."""
    for _ in range(_MAX_SEARCH_LEVELS):
        if settings := RunDir(path).read(Settings):
            return _run_vocabulary_digests(RunDir(path), settings, run)
        if manifest := Manifest.read(path / MANIFEST):
            return _export_vocabulary_digests(path, manifest)
        if data_dir := read_plain_run(path).flags.get("data_dir"):
            return _data_dir_vocabulary_digests(parse_location(data_dir), run)
        path = path.parent
    return None


def _run_vocabulary_digests(origin: RunDir, settings: Settings, run: OpenRun) -> set[str] | None:
    """Return the digests of the vocabulary files of the t2tflow run in `origin`, or None.

    They are read from that run's history where possible, which outlasts its data directory.
    """
    if settings.train_digest == run.statistics.train_digest:
        return {stamp.sha256 for stamp in run.statistics.vocabulary.values()}
    for past in reversed(origin.history()):
        statistics = DatasetStatistics.model_validate(past.data["survey"])
        if statistics.train_digest == settings.train_digest:
            return {stamp.sha256 for stamp in statistics.vocabulary.values()}

    # A run that is still in its first invocation has no history yet.
    data = DataDir(settings.recipe.data_dir)
    for dataset in data.datasets(settings.description.base_problem):
        if dataset.id == settings.dataset:
            return {stamp.sha256 for stamp in dataset.statistics.vocabulary.values()}
    return None


def _export_vocabulary_digests(export: Location, manifest: Manifest) -> set[str] | None:
    """Return the digests of an export's vocabulary files, or None unless all are of subwords.

    Only a list of subwords is stored in an export exactly as it is in a dataset.
    """
    specs = manifest.encoders.values()
    if any(spec.kind != "subwords" for spec in specs):
        return None
    return {file_digest(export / ASSETS / str(spec.file)) for spec in specs}


def _data_dir_vocabulary_digests(data_dir: Location, run: OpenRun) -> set[str] | None:
    """Return the digests of the vocabulary files in a data directory of plain T2T, or None.

    Plain T2T does not record which files a run used. This takes those with the same names as the
    vocabulary files of `run`, and if there are none, all whose names start with "vocab".
    """
    same_name = [data_dir / name for name in run.statistics.vocabulary]
    files = [file for file in same_name if file.is_file()] or [*data_dir.glob("vocab*")]
    return {file_digest(file) for file in files if file.is_file()} or None
