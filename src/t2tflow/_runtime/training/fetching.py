"""Has a trainer fetch its own share of a bucket's training shards, and start on the first."""

import fnmatch
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators.problem import Problem
from tensor2tensor.utils import contrib, registry

from t2tflow._runtime.problems.base import NoCodeProblem
from t2tflow._spec.requests import Train
from t2tflow._storage import Location
from t2tflow._storage.digests import size_and_change
from t2tflow._storage.location import in_parallel
from t2tflow._storage.staging import cached_path, stage_directory, stage_file
from t2tflow.errors import T2TFlowError
from t2tflow.role import Role

_FEWEST_IN_A_SHARE, _UNEVEN = 4, 4 / 3


def fetch_shards(request: Train, problem: Any, role: Role) -> None:
    if not (origin := request.unfetched):
        return
    if not _reads_as_t2t_does(problem):
        stage_directory(origin, [request.training_shards])
        return
    place, trainers = role.trainer_index or 0, len(role.trainers) or 1
    if getattr(registry.model(request.recipe.model), "needs_all_shards", False):
        place, trainers = 0, 1
    shards = _Shards(list(origin.glob(request.training_shards)), place, trainers)
    files, records = contrib.slim().parallel_reader, tf.data.TFRecordDataset
    list_files = files.get_data_files

    def read_once_fetched(file: Any, *args: Any, **kwargs: Any) -> Any:
        if tf.is_tensor(file) and file.shape.rank == 0:
            file = tf.reshape(tf.py_func(shards.fetch, [file], tf.string), [])
        elif isinstance(file, tf.data.Dataset):
            return file.flat_map(lambda each: read_once_fetched(each, *args, **kwargs))
        return records(file, *args, **kwargs)

    files.get_data_files = lambda pattern: shards.share_of(pattern) or list_files(pattern)
    tf.data.TFRecordDataset = read_once_fetched


def _reads_as_t2t_does(problem: Any) -> bool:
    """Any other may open the files in a way of its own, and so needs all of them at once."""
    if isinstance(problem, NoCodeProblem):
        return problem.reads_shards_lazily
    ways = ("dataset", "input_fn")
    return all(getattr(type(problem), name) is getattr(Problem, name) for name in ways)


def share(sizes: dict[str, int], place: int, trainers: int) -> list[str]:
    """Every Nth file, or all where some examples would then be drawn far more often than others."""
    files = sorted(sizes)
    totals = [sum(sizes[file] for file in files[n::trainers]) for n in range(trainers)]
    is_even = len(files) >= _FEWEST_IN_A_SHARE * trainers and max(totals) < _UNEVEN * min(totals)
    return files[place::trainers] if is_even else files


class _Shards:
    def __init__(self, shards: list[Location], place: int, trainers: int) -> None:
        self._origins = {str(cached_path(shard)): shard for shard in shards}
        self._place, self._trainers = place, trainers
        sizes = (size for size, _ in in_parallel(size_and_change, shards))
        self._sizes = dict(zip(self._origins, sizes, strict=True))
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
        self._fetched: set[str] = set()

    def share_of(self, pattern: str) -> list[str]:
        matching = fnmatch.filter(self._sizes, str(Path(pattern)))
        if own := share(
            {name: self._sizes[name] for name in matching}, self._place, self._trainers
        ):
            # T2T counts its examples at once.
            self.fetch(own[0].encode())
            threading.Thread(target=self._fetch_ahead, args=(own,), daemon=True).start()
        return own

    def fetch(self, file: bytes) -> bytes:
        with self._locks[name := file.decode()]:
            if name in self._origins and name not in self._fetched:
                stage_file(self._origins[name])
                self._fetched.add(name)
        return file

    def _fetch_ahead(self, names: list[str]) -> None:
        # Training tries again when it comes to that shard, and reports what goes wrong.
        with suppress(T2TFlowError, OSError):
            for name in names:
                self.fetch(name.encode())
