"""Runs a T2T problem's data generation, and records which sources the data was made from.

If the problem sets `multiprocess_generate`, each of its tasks is a work unit with its own seed.
"""

import os
import shutil
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensor2tensor.utils import registry

from t2tflow._config.recipe import Recipe
from t2tflow._config.requests import PREPARED, EmptyResult, Generate
from t2tflow._config.statistics import DatasetStatistics, Sources
from t2tflow._records.sources import (
    find_changed_source,
    listing_digest,
    portable_name,
    variable_digest,
)
from t2tflow._runtime import registries
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.datagen.statistics import compute_statistics
from t2tflow._runtime.datagen.steps import (
    add_fragmentation_warnings,
    inherit_vocabulary,
    set_data_seed,
)
from t2tflow._runtime.datagen.user_data import generate_from_user_data
from t2tflow._runtime.reserved_ids import check_reserved_ids
from t2tflow._runtime.surroundings import real_path, stand_in_data_dir
from t2tflow._runtime.tracing import Trace, tracing
from t2tflow._runtime.work_units import StoredFiles, WorkUnits
from t2tflow._storage import as_local_path
from t2tflow._storage.digests import FileFingerprint, value_digest
from t2tflow._storage.removal import remove_files
from t2tflow._storage.staging import original_location

# Calls a function, and returns the files, directories and environment variables that it read.
TracedCall = Callable[[Callable[[], object]], Sources]


def generate(request: Generate, channel: Channel) -> DatasetStatistics | EmptyResult:
    """Run a datagen job. Only the leader returns the dataset's statistics."""
    recipe = request.recipe
    directory = as_local_path(request.directory)
    if recipe.own_data:
        return generate_from_user_data(request, recipe.own_data, channel)
    if request.statistics_only:
        registries.load_recipe(recipe, generates_data=True)
        channel.heartbeat.activity = "checking shards"
        problem = registry.problem(registries.base_problem_name(recipe))
        return compute_statistics(problem, directory, read_only=True)
    if not recipe.usr_dir:
        return _generate_from_problem(request, directory, channel)
    with stand_in_data_dir(as_local_path(recipe.data_dir), directory) as stand_in:
        return _generate_from_problem(request, stand_in, channel)


def _generate_from_problem(
    request: Generate, directory: Path, channel: Channel
) -> DatasetStatistics | EmptyResult:
    """Have a registered problem generate its data in `directory`, while tracing what it reads."""
    recipe = request.recipe
    units = WorkUnits(request, channel)
    usr_dir = as_local_path(recipe.usr_dir) if recipe.usr_dir else None

    def copy_on_write(path: Path) -> None:
        """Replace a link into the data directory with a copy, so a write spares the original."""
        if path.parent == directory and path.is_symlink():
            original = path.resolve()
            path.unlink()
            shutil.copyfile(original, path)

    def collect_sources(trace: Trace) -> Sources:
        """Return the traced sources, including the Python modules of a user's problem."""
        if registries.is_user_problem(problem):
            trace.add_user_modules()
        return _sources_from_trace(trace, directory, recipe)

    def call_traced(function: Callable[[], object]) -> Sources:
        """Call `function`, and return the sources that it read."""
        with tracing(usr_dir, copy_on_write) as trace:
            function()
        return collect_sources(trace)

    with tracing(usr_dir, copy_on_write) as import_trace:
        registries.load_recipe(recipe, generates_data=True, data_dir=str(directory))
        problem = registry.problem(registries.base_problem_name(recipe))

    channel.heartbeat.activity = "generating data"
    # This is not traced: the dataset's definition covers the parent's vocabulary, wherever it is.
    inherit_vocabulary(problem, directory, request)
    recipe.tmp_dir.mkdir(parents=True, exist_ok=True)
    import_sources = collect_sources(import_trace)
    all_sources = [import_sources]

    if problem.multiprocess_generate:
        all_sources += _run_tasks(problem, directory, recipe, units, call_traced, import_sources)
    elif units.is_leader:
        if request.workers > 1:
            message = f"{problem.name} has no multiprocess_generate, so only one worker can work."
            channel.note(message, warning=True)
        set_data_seed()
        all_sources.append(
            call_traced(lambda: problem.generate_data(str(directory), str(recipe.tmp_dir), None))
        )
    if not units.is_leader:
        return EmptyResult()

    channel.heartbeat.activity = "checking shards"
    statistics = compute_statistics(problem, directory)
    check_reserved_ids(problem, directory)
    add_fragmentation_warnings(statistics, problem, directory, request)
    for sources in all_sources:
        for field_name, entries in sources:
            getattr(statistics.sources, field_name).update(entries)
    return statistics


def _run_tasks(
    problem: Any,
    directory: Path,
    recipe: Recipe,
    units: WorkUnits,
    call_traced: TracedCall,
    import_sources: Sources,
) -> list[Sources]:
    """Run the tasks of a `multiprocess_generate` problem as work units.

    Afterwards, the leader's `directory` holds the files of all tasks. Returns the sources that the
    preparation read, followed on the leader by the sources of each task.
    """
    data_dir = str(directory)
    tmp_dir = str(recipe.tmp_dir)
    num_tasks = problem.num_generate_tasks

    def prepare() -> Sources:
        """Call the problem's `prepare_to_generate`, and return the sources that it read."""
        set_data_seed()
        return call_traced(lambda: problem.prepare_to_generate(data_dir, tmp_dir))

    def run_task(task_id: int) -> tuple[StoredFiles, str]:
        """Run one task. Return the files that it wrote, and its sources as JSON."""
        before = _modification_times(directory)
        set_data_seed(1 + task_id)
        sources = call_traced(lambda: problem.generate_data(data_dir, tmp_dir, task_id))
        after = _modification_times(directory)
        written = [name for name, modified in after.items() if before.get(name) != modified]
        return units.upload_files(directory, written), sources.model_dump_json()

    if units.is_leader and not units.exists(PREPARED):
        prepare_sources = prepare()
        prepared_files = units.upload_files(directory, sorted(_modification_times(directory)))
        # Results of an earlier attempt are valid only with the same vocabulary and sources.
        digest = value_digest(
            prepared_files, _source_contents(import_sources), _source_contents(prepare_sources)
        )
        kind = "tasks-" + digest[:16]
        _discard_stale_results(units, kind, num_tasks, recipe)
        sources_json = prepare_sources.model_dump_json()
        units.save(PREPARED, (kind, prepared_files, sources_json, _tmp_dir_identity(recipe)))
    else:
        kind, prepared_files, sources_json, leader_tmp_dir = units.wait_for_leader(PREPARED)
        units.download_files(directory, prepared_files)
        prepare_sources = Sources.model_validate_json(sources_json)
        # In a shared `tmp_dir`, preparing again would rewrite files that others are reading.
        if leader_tmp_dir != _tmp_dir_identity(recipe):
            prepare()

    units.run_units(kind, num_tasks, run_task, "generating")
    all_sources = [prepare_sources]
    if units.is_leader:
        for task_files, sources_json in units.results(kind, num_tasks):
            units.download_files(directory, task_files)
            all_sources.append(Sources.model_validate_json(sources_json))
    return all_sources


def _source_contents(sources: Sources) -> object:
    """Return only the content digests of `sources`, as an input for `value_digest`."""
    files = {name: stamp.sha256 for name, stamp in sources.files.items()}
    return files, sources.listings, sources.environment


def _discard_stale_results(units: WorkUnits, kind: str, num_tasks: int, recipe: Recipe) -> None:
    """Delete the stored results of all tasks if a source of any one of them has changed.

    All results go, because a task may use data that an earlier task has read.
    """
    finished = filter(units.exists, (f"{kind}/{task_id}" for task_id in range(num_tasks)))
    task_sources = (Sources.model_validate_json(units.load(name)[1]) for name in finished)
    if any(find_changed_source(sources, recipe, os.environ) for sources in task_sources):
        results = [units.directory / kind / str(task_id) for task_id in range(num_tasks)]
        remove_files(units.directory, results)


def _tmp_dir_identity(recipe: Recipe) -> tuple[str, str]:
    """Return a value that is equal for two workers if they see the same `tmp_dir`.

    Each pod has its own copy of a `tmp_dir` that is in a bucket. Any other `tmp_dir` is shared.
    """
    is_copy = original_location(recipe.tmp_dir) != recipe.tmp_dir
    return str(recipe.tmp_dir), socket.gethostname() if is_copy else ""


def _modification_times(directory: Path) -> dict[str, int]:
    """Return the modification time of each file under `directory`, by its relative path.

    Symbolic links are left out, because they lead to the user's files.
    """
    files = (file for file in directory.rglob("*") if file.is_file() and not file.is_symlink())
    return {str(file.relative_to(directory)): file.stat().st_mtime_ns for file in files}


def _sources_from_trace(trace: Trace, staging: Path, recipe: Recipe) -> Sources:
    """Return the digests of the files, directory listings and variables in `trace`."""

    def permanent_path(path: Path) -> Path | None:
        """Return where `path` will be found after the job, or None for the job's own output."""
        if not path.is_relative_to(staging):
            real = real_path(path, staging)
            return real if real.exists() else None
        is_linked = path.exists() and not path.resolve().is_relative_to(staging.resolve())
        return as_local_path(recipe.data_dir) / path.relative_to(staging) if is_linked else None

    environment = {name: variable_digest(name, os.environ) for name in trace.variables}
    sources = Sources(environment=environment)
    for opened in sorted(trace.files):
        if path := permanent_path(opened):
            sources.files[portable_name(path, recipe)] = FileFingerprint.from_path(path)
    for listed in trace.listings:
        if (path := permanent_path(listed)) and path.is_dir():
            sources.listings[portable_name(path, recipe)] = listing_digest(path)
    return sources
