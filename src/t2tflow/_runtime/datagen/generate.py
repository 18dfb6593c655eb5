"""Has a problem generate its data, and records what it was made from."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from tensor2tensor.utils import registry

from t2tflow._records.sources import listing_digest, portable_name, variable_digest
from t2tflow._runtime import registries
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.datagen.own_files import from_own_files
from t2tflow._runtime.datagen.pieces import Pieces
from t2tflow._runtime.datagen.statistics import dataset_statistics
from t2tflow._runtime.datagen.steps import seed_data, take_parents_vocabulary, with_fragmentation
from t2tflow._runtime.datagen.tasks import generate_tasks
from t2tflow._runtime.surroundings import in_place_of, real_path
from t2tflow._runtime.tracing import Trace, tracing
from t2tflow._spec.recipe import Recipe
from t2tflow._spec.requests import Generate, Nothing
from t2tflow._spec.statistics import DatasetStatistics, Sources
from t2tflow._storage import on_disk
from t2tflow._storage.digests import Stamp


def generate(request: Generate, channel: Channel) -> DatasetStatistics | Nothing:
    recipe, directory = request.recipe, on_disk(request.directory)
    if recipe.own_data:
        return from_own_files(request, recipe.own_data, channel)
    if request.statistics_only:
        registries.load(recipe)
        channel.heartbeat.activity = "checking shards"
        return dataset_statistics(registry.problem(registries.base_problem(recipe)), directory)
    if not recipe.usr_dir:
        return _from_problem(request, directory, channel)
    with in_place_of(on_disk(recipe.data_dir), directory) as stand_in:
        return _from_problem(request, stand_in, channel)


def _from_problem(
    request: Generate, directory: Path, channel: Channel
) -> DatasetStatistics | Nothing:
    recipe, pieces = request.recipe, Pieces(request, channel)
    usr_dir = on_disk(recipe.usr_dir) if recipe.usr_dir else None

    def spare_the_original(path: Path) -> None:
        """A write must not pass through one of the links into the data directory."""
        if path.parent == directory and path.is_symlink():
            original = path.resolve()
            path.unlink()
            shutil.copyfile(original, path)

    def sources_of(trace: Trace) -> Sources:
        if registries.is_users(problem):
            trace.add_users_modules()
        return _sources(trace, directory, recipe)

    def traced(work: Callable[[], object]) -> Sources:
        with tracing(usr_dir, spare_the_original) as trace:
            work()
        return sources_of(trace)

    with tracing(usr_dir, spare_the_original) as loading:
        registries.load(recipe)
        problem = registry.problem(registries.base_problem(recipe))
    channel.heartbeat.activity = "generating data"
    # The data set's definition covers the parent's vocabulary, wherever that lies.
    take_parents_vocabulary(problem, directory, request)
    recipe.tmp_dir.mkdir(parents=True, exist_ok=True)
    parts = [sources_of(loading)]
    if problem.multiprocess_generate:
        parts += generate_tasks(problem, directory, recipe, pieces, traced, parts[0])
    elif pieces.leads:
        if request.workers > 1:
            text = f"{problem.name} has no multiprocess_generate, so only one worker can work."
            channel.note(text, warning=True)
        seed_data()
        parts += [traced(lambda: problem.generate_data(str(directory), str(recipe.tmp_dir), None))]
    if not pieces.leads:
        return Nothing()
    channel.heartbeat.activity = "checking shards"
    found = with_fragmentation(dataset_statistics(problem, directory), problem, directory, request)
    for part in parts:
        for kind, entries in part:
            getattr(found.sources, kind).update(entries)
    return found


def _sources(trace: Trace, staging: Path, recipe: Recipe) -> Sources:
    def origin(path: Path) -> Path | None:
        """Where `path` will be found later, or None if it is this job's own output."""
        if not path.is_relative_to(staging):
            return real if (real := real_path(path, staging)).exists() else None
        linked = path.exists() and not path.resolve().is_relative_to(staging.resolve())
        return on_disk(recipe.data_dir) / path.relative_to(staging) if linked else None

    sources = Sources(environment={v: variable_digest(v, os.environ) for v in trace.variables})
    for opened in sorted(trace.files):
        if path := origin(opened):
            sources.files[portable_name(path, recipe)] = Stamp.of(path)
    for listed in trace.listings:
        if (path := origin(listed)) and path.is_dir():
            sources.listings[portable_name(path, recipe)] = listing_digest(path)
    return sources
