"""Has a problem generate its data, and records what it was made from.

The tasks of a problem with `multiprocess_generate`. Each is a piece, with a seed of its own.
"""

import os
import shutil
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensor2tensor.utils import registry

from t2tflow._config.recipe import Recipe
from t2tflow._config.requests import PREPARED, Generate, Nothing
from t2tflow._config.statistics import DatasetStatistics, Sources
from t2tflow._records.sources import first_change, listing_digest, portable_name, variable_digest
from t2tflow._runtime import registries
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.datagen.pieces import (
    Kept,
    Pieces,
    seed_data,
    take_parents_vocabulary,
    with_fragmentation,
)
from t2tflow._runtime.datagen.statistics import dataset_statistics
from t2tflow._runtime.datagen.user_data import from_own_files
from t2tflow._runtime.surroundings import in_place_of, real_path
from t2tflow._runtime.tracing import Trace, tracing
from t2tflow._storage import on_disk
from t2tflow._storage.digests import Stamp, value_digest
from t2tflow._storage.removal import remove
from t2tflow._storage.staging import original_of

# Does some work, and gives what that has read.
Traced = Callable[[Callable[[], object]], Sources]


def generate_tasks(
    problem: Any, directory: Path, recipe: Recipe, pieces: Pieces, traced: Traced, loading: Sources
) -> list[Sources]:
    """Afterwards the leader's `directory` holds all their files."""
    places, count = (str(directory), str(recipe.tmp_dir)), problem.num_generate_tasks

    def prepare() -> Sources:
        seed_data()
        return traced(lambda: problem.prepare_to_generate(*places))

    if pieces.leads and not pieces.has(PREPARED):
        of_preparing = prepare()
        prepared = pieces.keep_files(directory, sorted(_files_in(directory)))
        # Pieces from before stand only beside the same vocabulary and sources.
        kind = "tasks-" + value_digest(prepared, _content(loading), _content(of_preparing))[:16]
        _discard_if_stale(pieces, kind, count, recipe)
        pieces.keep(PREPARED, (kind, prepared, of_preparing.model_dump_json(), _disk_of(recipe)))
    else:
        kind, prepared, read, disk = pieces.await_leader(PREPARED)
        pieces.fetch_files(directory, prepared)
        of_preparing = Sources.model_validate_json(read)
        # On the same disk, it would write files again that others are reading.
        if disk != _disk_of(recipe):
            prepare()

    def run(task: int) -> tuple[Kept, str]:
        before = _files_in(directory)
        seed_data(1 + task)
        sources = traced(lambda: problem.generate_data(*places, task))
        written = (name for name, at in _files_in(directory).items() if before.get(name) != at)
        return pieces.keep_files(directory, written), sources.model_dump_json()

    pieces.share_out(kind, count, run, "generating")
    found = [of_preparing]
    for kept, sources in pieces.results(kind, count) if pieces.leads else ():
        pieces.fetch_files(directory, kept)
        found.append(Sources.model_validate_json(sources))
    return found


def _content(sources: Sources) -> object:
    files = {name: stamp.sha256 for name, stamp in sources.files.items()}
    return files, sources.listings, sources.environment


def _discard_if_stale(pieces: Pieces, kind: str, count: int, recipe: Recipe) -> None:
    """All of them, since a task may use what an earlier one has read."""
    kept = filter(pieces.has, (f"{kind}/{task}" for task in range(count)))
    sources = (Sources.model_validate_json(pieces.get(name)[1]) for name in kept)
    if any(first_change(read, recipe, os.environ) for read in sources):
        remove(pieces.place, [pieces.place / kind / str(task) for task in range(count)])


def _disk_of(recipe: Recipe) -> tuple[str, str]:
    """Each pod has its own copy of a `tmp_dir` in a bucket. Any other is shared."""
    is_copy = original_of(recipe.tmp_dir) != recipe.tmp_dir
    return str(recipe.tmp_dir), socket.gethostname() if is_copy else ""


def _files_in(directory: Path) -> dict[str, int]:
    """With the time of each one's last change. A link leads to a file of the user's."""
    files = (file for file in directory.rglob("*") if file.is_file() and not file.is_symlink())
    return {str(file.relative_to(directory)): file.stat().st_mtime_ns for file in files}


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
