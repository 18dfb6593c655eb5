"""Reads a parent of any kind into one layout: its vocabulary, and what is at hand of its data."""

import heapq
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import JsonValue
from tensor2tensor.utils import registry

from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._config.recipe import Recipe
from t2tflow._config.requests import ModelRequest, ParentSource, ReadParent
from t2tflow._data.examples import StoredExamples
from t2tflow._records.data_dir import DataDir
from t2tflow._records.parent import Encoders, ParentDir, ParentFound
from t2tflow._runtime import registries
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.evaluation.gate_test_set import hashes_of_training
from t2tflow._runtime.experiment import Experiment, make_experiment
from t2tflow._runtime.export.held_out import parse_example, records_of
from t2tflow._runtime.export.interface import find_interface
from t2tflow._runtime.parent import encoders as sources
from t2tflow._runtime.parent.weights import shapes_at
from t2tflow._runtime.problems.base import NoCodeProblem
from t2tflow._storage import Location, on_disk
from t2tflow._storage.digests import size_and_change
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.staging import stage_directory, stage_file
from t2tflow.errors import InputError

COMPARED_EXAMPLES = 1000
# About a minute's worth.
_MOST_BYTES_TO_HASH = 64 << 20
# The second would load another model's weights over the parent's.
_NOT_INHERITED = ("modality", "warm_start_from_second")


def read_parent(request: ReadParent, channel: Channel) -> ParentFound:
    source, child, kept = request.source, request.child, ParentDir(on_disk(request.directory))
    channel.heartbeat.activity = "reading the parent"
    usr_dir = child.usr_dir or source.usr_dir
    registries.load_usr_dir(usr_dir := usr_dir and stage_directory(usr_dir))
    recipe = _recipe_of(source, child, usr_dir)
    found = ParentFound(parent=source.parent)
    on_disk(kept.vocabulary).mkdir()
    with scratch_directory() as scratch:
        experiment, shards = _experiment_of(source, child, recipe, scratch)
        encoders = _encoders(request, experiment, found)
        if shards and not source.train_digest:
            found.notes.append(f"The parent's vocabulary is that in {shards}.")
        encoders.write(kept.vocabulary / Encoders.file_name)
        seen = [np.load(stage_file(file)) for file in source.seen]
        if source.test and (test := StoredExamples.read(source.test)):
            test.examples = test.examples[:COMPARED_EXAMPLES]
            test.write(kept.test)
        if experiment and shards:
            channel.heartbeat.activity = "reading the parent's data"
            seen += _read_data(experiment, shards, kept, whole=request.is_gated)
    if seen:
        np.save(on_disk(kept.seen), np.unique(np.concatenate(seen)))
    settled = {
        "model": recipe.model,
        "hparams_set": recipe.hparams_set,
        "hparams": recipe.adopted_hparams,
        "vocabulary": sources.digest_of(encoders, on_disk(kept.vocabulary)),
    }
    found.parent = source.parent.model_copy(update=settled)
    return found


def _recipe_of(source: ParentSource, child: Recipe, usr_dir: Location | None) -> Recipe:
    """The options stand in for names that the parent lacks, or that are not registered."""
    parent, registered = source.parent, registry.Registries
    model = parent.model if parent.model in registered.models else child.model
    name = parent.hparams_set if parent.hparams_set in registered.hparams else child.hparams_set
    registries.require("models", str(model))
    registries.require("hparams-sets", str(name))
    # The parent's hparams are stored as changes to the set that the child builds on.
    NoCodeProblem.defaults = child.task_defaults
    usual = registries.plain_values(registry.hparams(name))
    return Recipe(
        problem=parent.problem or child.problem,
        own_data=source.own_data,
        task_defaults=child.task_defaults,
        model=model,
        hparams_set=name,
        adopted_hparams={k: v for k, v in source.hparams.items() if _is_a_change(k, v, usual)},
        usr_dir=usr_dir,
        data_dir=child.data_dir,
        tmp_dir=child.tmp_dir,
    )


def _is_a_change(name: str, value: JsonValue, usual: dict[str, JsonValue]) -> bool:
    """Functions are stored by their names or not at all, and infinity as text."""
    if name not in usual or name in _NOT_INHERITED or isinstance(usual[name], dict):
        return False
    is_function = str(usual[name]).startswith("<") or str(value).startswith("<")
    return not is_function and value != usual[name] and str(value) != usual[name]


def _experiment_of(
    source: ParentSource, child: Recipe, recipe: Recipe, scratch: Path
) -> tuple[Experiment | None, Location | None]:
    """With the parent's own problem, if that is registered and its vocabulary is at hand."""
    base = registries.base_problem(recipe)
    is_known = base in registry.Registries.problems
    if not is_known or (base in NO_CODE_PROBLEMS and not source.own_data):
        return None, None
    for shards, files in _data_sets(source, child, base):
        local = stage_directory(shards, files)
        try:
            request = ModelRequest(recipe=recipe, shards=local, output_dir=scratch)
            return make_experiment(request), shards
        except sources.NO_VOCABULARY:
            continue
    return None, None


def _data_sets(source: ParentSource, child: Recipe, base: str) -> list[tuple[Location, list[str]]]:
    """Where the parent's shards may be, each with patterns for its vocabulary."""
    if source.train_digest:
        return [
            (data.shards_of(dataset), [*dataset.statistics.vocabulary])
            for data in map(DataDir, dict.fromkeys([*source.data_dirs, child.data_dir]))
            for dataset in data.datasets(base)
            if dataset.statistics.train_digest == source.train_digest
        ]
    places = [] if source.export else [*source.data_dirs, child.data_dir]
    return [(place, [sources.VOCABULARY_FILES]) for place in places]


def _encoders(request: ReadParent, experiment: Experiment | None, found: ParentFound) -> Encoders:
    source, directory = request.source, on_disk(ParentDir(request.directory).vocabulary)
    if experiment:
        return sources.of_experiment(experiment, directory)
    if source.export:
        return sources.of_export(source.export, directory)
    if source.train_digest:
        raise InputError(
            f"The vocabulary of the run in {source.home} is gone: it has no export, and its data "
            f"set is not in {source.data_dirs[0]}.",
            "Run `t2tflow datagen` for that run, or give its data directory as --data-dir.",
        )
    places = [source.home, *source.data_dirs, request.child.data_dir]
    encoders, file = sources.by_size(shapes_at(source.parent.checkpoint), places, directory)
    found.warnings.append(
        f"The parent's problem is not at hand, so {file} is taken for its vocabulary, since it has "
        "the size of the embeddings. --t2t-usr-dir gives the problem's code."
    )
    return encoders


def _read_data(
    experiment: Experiment, shards: Location, kept: ParentDir, *, whole: bool
) -> list[Any]:
    """Keep some evaluation examples, and return the hashes of the training ones."""
    interface, patterns = find_interface(experiment), registries.shard_patterns(experiment.problem)
    if interface is None:
        return []
    stage_directory(shards, [patterns["eval"]])
    items = (
        parse_example(experiment, interface, record) for record in records_of(experiment, "eval")
    )
    examples = heapq.nsmallest(COMPARED_EXAMPLES, items, key=lambda e: e.exact_hash)
    if examples:
        StoredExamples.of(examples, has_labels=interface.gives_labels).write(kept.test)
    size = sum(size_and_change(shard)[0] for shard in shards.glob(patterns["train"]))
    if not size or (size > _MOST_BYTES_TO_HASH and not whole):
        return []
    stage_directory(shards, [patterns["train"]])
    return [hashes_of_training(experiment, interface)]
