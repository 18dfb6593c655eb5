"""The tasks of a problem with `multiprocess_generate`. Each is a piece, with a seed of its own."""

import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from t2tflow._records.sources import first_change
from t2tflow._runtime.datagen.pieces import Kept, Pieces
from t2tflow._runtime.datagen.steps import seed_data
from t2tflow._spec.recipe import Recipe
from t2tflow._spec.requests import PREPARED
from t2tflow._spec.statistics import Sources
from t2tflow._storage.digests import value_digest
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
