"""Reads a parent of any kind into one directory layout, so that later jobs handle only that.

The directory gets the parent's vocabulary. If the parent's data is available, it also gets some of
the evaluation examples and the hashes of the training examples.
"""

import heapq
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import JsonValue
from tensor2tensor.utils import registry

from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._config.no_code_tasks.translate import TRANSLATE
from t2tflow._config.params.t2t_flags import own_flags
from t2tflow._config.recipe import Recipe, UserData
from t2tflow._config.requests import MAX_COMPARED_EXAMPLES, ModelRequest, ParentSource, ReadParent
from t2tflow._config.user_flags import flags_taken_by
from t2tflow._data.examples import EvalExample, StoredExamples, hash_rows, seen_hashes
from t2tflow._records.data_dir import DataDir
from t2tflow._records.exports import ASSETS
from t2tflow._records.parent import Encoders, ParentDir, ParentRecord
from t2tflow._records.text_profile import TextProfile
from t2tflow._runtime import registries
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.experiment import Experiment, make_experiment
from t2tflow._runtime.export.held_out import parse_example, read_split
from t2tflow._runtime.export.interface import find_interface
from t2tflow._runtime.parent.encoders import (
    MISSING_VOCABULARY_ERRORS,
    VOCABULARY_GLOB,
    encoders_from_embedding_size,
    encoders_from_experiment,
    encoders_from_export,
    vocabulary_digest,
)
from t2tflow._runtime.parent.replay import ReplaySampler
from t2tflow._runtime.parent.weights import read_checkpoint_shapes
from t2tflow._runtime.problems.base import NoCodeProblem
from t2tflow._runtime.problems.corpus import corpus_index_of_shard, is_synthetic_shard
from t2tflow._runtime.shards import read_records, shard_files
from t2tflow._storage import Location, as_local_path
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.staging import stage_directory, stage_file
from t2tflow.errors import InputError

# `warm_start_from_second` would load another model's weights over the parent's.
_HPARAMS_NOT_INHERITED = ("modality", "warm_start_from_second")


def read_parent(request: ReadParent, channel: Channel) -> ParentRecord:
    """Fill `request.directory` from the parent, and return the parent's resolved settings."""
    source = request.source
    child = request.child
    parent_dir = ParentDir(as_local_path(request.directory))
    channel.heartbeat.activity = "reading the parent"

    usr_dir = child.usr_dir or source.usr_dir
    if usr_dir:
        usr_dir = stage_directory(usr_dir)
    # The code is imported only once. It needs the parent's flags, and may need new ones too.
    flags = own_flags(child.flags) | flags_taken_by(usr_dir, source.flags)
    with_code = child.model_copy(update={"usr_dir": usr_dir, "flags": flags, "own_data": None})
    registries.load_recipe(with_code)
    recipe = _parent_recipe(source, with_code)
    result = ParentRecord(parent=source.parent)
    as_local_path(parent_dir.vocabulary).mkdir()

    with scratch_directory() as scratch:
        experiment, shards = _make_parent_experiment(source, child, recipe, scratch)
        encoders = _store_encoders(request, experiment, result)
        if shards and not source.train_digest:
            result.notes.append(f"The parent's vocabulary is that in {shards}.")
        encoders.write(parent_dir.vocabulary / Encoders.file_name)

        if source.parent.problem == TRANSLATE.problem:
            _copy_text_profile(source, shards, parent_dir)

        hashes = [np.load(stage_file(file)) for file in source.seen]
        if source.test and (test := StoredExamples.read(source.test)):
            test.examples = test.examples[:MAX_COMPARED_EXAMPLES]
            test.write(parent_dir.test)
        if experiment and shards:
            channel.heartbeat.activity = "reading the parent's data"
            replays = bool(child.own_data and child.own_data.replay)
            hashes += _read_parent_data(
                experiment, shards, source.own_data, parent_dir, replays=replays
            )
    if hashes:
        np.save(as_local_path(parent_dir.seen), np.unique(np.concatenate(hashes)))

    resolved = {
        "model": recipe.model,
        "hparams_set": recipe.hparams_set,
        "hparams": recipe.adopted_hparams,
        "has_examples": parent_dir.replay.is_file(),
        "vocabulary": vocabulary_digest(encoders, as_local_path(parent_dir.vocabulary)),
    }
    result.parent = source.parent.model_copy(update=resolved)
    return result


def _copy_text_profile(source: ParentSource, shards: Location | None, to: ParentDir) -> None:
    """Copy the profile of a parent's data from its export or its dataset, if either has one."""
    folders = filter(None, (source.export and source.export / ASSETS, shards))
    profiles = (TextProfile.read(folder / TextProfile.file_name) for folder in folders)
    if profile := next(filter(None, profiles), None):
        profile.write(to.profile_file)


def _parent_recipe(source: ParentSource, child: Recipe) -> Recipe:
    """Return a recipe that rebuilds the parent's model.

    The child's options stand in for names that the parent lacks, or that are not registered.
    """
    parent = source.parent
    registered = registry.Registries
    model = parent.model if parent.model in registered.models else child.model
    is_set_registered = parent.hparams_set in registered.hparams
    hparams_set = parent.hparams_set if is_set_registered else child.hparams_set
    registries.require_registered("models", str(model))
    registries.require_registered("hparams-sets", str(hparams_set))

    # The parent's hparams are stored as changes to the set that the child builds on.
    NoCodeProblem.defaults = child.task_defaults
    defaults = registries.hparams_to_json(registry.hparams(hparams_set))
    overrides = {
        name: value
        for name, value in source.hparams.items()
        if _is_inherited_override(name, value, defaults)
    }
    return Recipe(
        problem=parent.problem or child.problem,
        own_data=source.own_data,
        task_defaults=child.task_defaults,
        model=model,
        hparams_set=hparams_set,
        adopted_hparams=overrides,
        usr_dir=child.usr_dir,
        flags=child.flags,
        data_dir=child.data_dir,
        tmp_dir=child.tmp_dir,
    )


def _is_inherited_override(name: str, value: JsonValue, defaults: dict[str, JsonValue]) -> bool:
    """Return True if a parent's stored hparam differs from its default and can be inherited."""
    if name not in defaults or name in _HPARAMS_NOT_INHERITED or isinstance(defaults[name], dict):
        return False
    default = defaults[name]
    # A function is stored by its name or not at all, so it cannot be restored.
    if str(default).startswith("<") or str(value).startswith("<"):
        return False
    # Infinity is stored as text.
    return value != default and str(value) != default


def _make_parent_experiment(
    source: ParentSource, child: Recipe, recipe: Recipe, scratch: Path
) -> tuple[Experiment | None, Location | None]:
    """Return an experiment on the parent's own problem, and the directory of its shards.

    Both are None if the problem is not registered or its vocabulary cannot be found.
    """
    problem_name = registries.base_problem_name(recipe)
    is_registered = problem_name in registry.Registries.problems
    if not is_registered or (problem_name in NO_CODE_PROBLEMS and not source.own_data):
        return None, None

    for shards, vocabulary_patterns in _candidate_shard_dirs(source, child, problem_name):
        local = stage_directory(shards, vocabulary_patterns)
        try:
            request = ModelRequest(recipe=recipe, shards=local, output_dir=scratch)
            return make_experiment(request), shards
        except MISSING_VOCABULARY_ERRORS:
            continue
    return None, None


def _candidate_shard_dirs(
    source: ParentSource, child: Recipe, problem_name: str
) -> list[tuple[Location, list[str]]]:
    """Return where the parent's shards may be, each with patterns for its vocabulary files."""
    data_dirs = [*source.data_dirs, child.data_dir]
    if source.train_digest:
        return [
            (data_dir.shards_dir(dataset), [*dataset.statistics.vocabulary])
            for data_dir in map(DataDir, dict.fromkeys(data_dirs))
            for dataset in data_dir.datasets(problem_name)
            if dataset.statistics.train_digest == source.train_digest
        ]
    if source.export:
        return []
    return [(path, [VOCABULARY_GLOB]) for path in data_dirs]


def _store_encoders(
    request: ReadParent, experiment: Experiment | None, result: ParentRecord
) -> Encoders:
    """Store the parent's vocabulary from the best available source, and return its description.

    Adds a warning to `result` if the vocabulary had to be identified by its size. Raises
    `InputError` if it cannot be found.
    """
    source = request.source
    directory = as_local_path(ParentDir(request.directory).vocabulary)
    if experiment:
        return encoders_from_experiment(experiment, directory)
    if source.export:
        return encoders_from_export(source.export, directory)
    if source.train_digest:
        raise InputError(
            f"The vocabulary of the run in {source.home} is gone: it has no export, and its "
            f"dataset is not in {source.data_dirs[0]}.",
            "Run `t2tflow datagen` for that run, or give its data directory as --data-dir.",
        )

    search_dirs = [source.home, *source.data_dirs, request.child.data_dir]
    shapes = read_checkpoint_shapes(source.parent.checkpoint)
    encoders, file = encoders_from_embedding_size(shapes, search_dirs, directory)
    result.warnings.append(
        f"The parent's problem is not available, so {file} is used as its vocabulary, since it has "
        "the size of the embeddings. --t2t-usr-dir gives the problem's code."
    )
    return encoders


def _read_parent_data(
    experiment: Experiment,
    shards: Location,
    user_data: UserData | None,
    parent_dir: ParentDir,
    *,
    replays: bool,
) -> list[Any]:
    """Store a sample of the parent's evaluation examples, and hash its training examples.

    If the child `replays` those, a sample of them is stored too.
    Returns arrays of hashes, or an empty list if the training data is unavailable.
    """
    interface = find_interface(experiment)
    patterns = registries.shard_patterns(experiment.problem)
    if interface is None:
        return []

    stage_directory(shards, [patterns["eval"]])
    records = read_split(experiment, "eval")
    examples = (parse_example(experiment, interface, record) for record in records)
    sample = heapq.nsmallest(MAX_COMPARED_EXAMPLES, examples, key=lambda e: e.exact_hash)
    if sample:
        StoredExamples.from_examples(sample, has_labels=interface.gives_labels).write(
            parent_dir.test
        )

    if not any(shards.glob(patterns["train"])):
        return []
    stage_directory(shards, [patterns["train"]])
    sampler = ReplaySampler(interface)
    files = shard_files(experiment.problem, Path(experiment.hparams.data_dir), "train")
    hashes = []
    for file in files:
        training: Iterator[EvalExample] = (
            parse_example(experiment, interface, r) for r in read_records([file])
        )
        if replays:
            training = sampler.observe(training, corpus_index_of_shard(file) or 0)
        is_synthetic = is_synthetic_shard(file, user_data)
        hashes.append(seen_hashes(hash_rows(training), is_synthetic=is_synthetic))
    num_corpora = len({corpus_index_of_shard(file) for file in files})
    sampler.write(parent_dir, _corpus_weights(user_data, num_corpora))
    return hashes


def _corpus_weights(user_data: UserData | None, num_corpora: int) -> list[float]:
    """Return the weights of the `num_corpora` corpora that the parent was trained on, if any."""
    if not user_data or num_corpora == 1:
        return []
    num_own_corpora = len(user_data.corpus_weights(replays=False)) or 1
    return user_data.corpus_weights(replays=num_corpora > num_own_corpora)
