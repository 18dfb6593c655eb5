"""A trainer's batches.

Has a trainer fetch its own share of a bucket's training shards, and start on the first.
"""

import fnmatch
import threading
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators.problem import Problem
from tensor2tensor.utils import contrib, data_reader, registry

from t2tflow._config.requests import Train
from t2tflow._runtime import speedups
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.problems.base import NoCodeProblem
from t2tflow._storage import Location
from t2tflow._storage.digests import size_and_change
from t2tflow._storage.location import in_parallel
from t2tflow._storage.staging import cached_path, stage_directory, stage_file
from t2tflow.errors import InputError, T2TFlowError
from t2tflow.role import Role

TRAIN = tf.estimator.ModeKeys.TRAIN


def _next_batch(experiment: Experiment) -> Any:
    with tf.device("/cpu:0"):
        batches = experiment.train_spec.input_fn({}, experiment.config)
        if isinstance(batches, tuple):
            return batches
        iterator = tf.data.make_initializable_iterator(batches)
        tf.add_to_collection(tf.GraphKeys.TABLE_INITIALIZERS, iterator.initializer)
        return iterator.get_next()


class _Reader:
    """Reads batches in a graph and a session of its own."""

    def __init__(self, experiment: Experiment) -> None:
        seed = tf.get_default_graph().seed
        with tf.Graph().as_default() as self._graph:
            tf.set_random_seed(seed)
            self._step = tf.train.get_or_create_global_step()
            of_step = set(self._graph.get_operations())
            self.batch = _next_batch(experiment)
            others = set(self._graph.get_operations()) - of_step
            self.follows_step = any(used.op in of_step for op in others for used in op.inputs)
            has_state = tf.global_variables()[1:] or tf.get_collection(tf.GraphKeys.SUMMARIES)
            self.stands_alone = not self.follows_step and not has_state
            self._set_up = tf.global_variables_initializer(), tf.tables_initializer()
        self._first: Future[list[Any]] | None = None

    def start(self) -> None:
        """T2T shuffles hundreds of batches before the first. Meanwhile the model can be built."""
        self._session = tf.Session(
            graph=self._graph, config=tf.ConfigProto(device_count={"GPU": 0})
        )
        for operation in self._set_up:
            self._session.run(operation)
        if not self.follows_step:
            self._first = ThreadPoolExecutor(1).submit(self._next)

    def read(self, step: int) -> list[Any]:
        if self.follows_step:
            self._step.load(step, self._session)
        first, self._first = self._first, None
        return first.result() if first else self._next()

    def _next(self) -> list[Any]:
        return list(self._session.run(tf.nest.flatten(self.batch)))


class Inputs:
    """Batches for a trainer that is on its own."""

    def __init__(self, experiment: Experiment) -> None:
        self._reader = self._choose_reader(experiment)
        self.features_and_labels: tuple[Any, Any]
        if self._reader is None:
            self.features_and_labels = _next_batch(experiment)
            return
        self._reader.start()
        self.features_and_labels = tf.nest.map_structure(
            lambda tensor: tf.placeholder(tensor.dtype, tensor.shape), self._reader.batch
        )
        # The model adds features of its own to the dictionary.
        self._placeholders = tf.nest.flatten(self.features_and_labels)

    def _choose_reader(self, experiment: Experiment) -> _Reader | None:
        """None to read in the default graph, as a pipeline that follows the global step must."""
        if not speedups.is_on() or not experiment.problem.batch_size_means_tokens:
            return None
        reader = _Reader(experiment)
        is_dense = all(isinstance(part, tf.Tensor) for part in tf.nest.flatten(reader.batch))
        return reader if reader.stands_alone and is_dense else None

    def feed(self, step: int, batch: int) -> dict[Any, Any]:
        """A trainer that is on its own has had so many batches before."""
        if self._reader is None:
            return {}
        return dict(zip(self._placeholders, self._reader.read(step), strict=True))


class FedInputs(Inputs):
    """Batches that this process always reads for itself, and feeds to the model.

    A server would read from its own disk, and would start the data over after every recovery.
    """

    def _choose_reader(self, experiment: Experiment) -> _Reader:
        return _Reader(experiment)


def check_some_example_fits(experiment: Experiment) -> None:
    """T2T drops examples that are too long, and waits forever for a batch if that is all."""
    problem, hparams = experiment.problem, experiment.hparams
    if hasattr(problem, "task_list"):
        return
    longest = problem.max_length(hparams)
    with tf.Graph().as_default(), tf.Session() as session:
        tf.train.get_or_create_global_step()
        examples = problem.dataset(TRAIN, hparams.data_dir, hparams=hparams, shuffle_files=False)
        # It batches by length wherever shapes vary, even where those are not tokens.
        shapes = tf.nest.flatten(tf.data.get_output_shapes(examples))
        if not problem.batch_size_means_tokens and all(s.is_fully_defined() for s in shapes):
            return
        fitting = examples.filter(
            lambda example: data_reader.example_valid_size(example, hparams.min_length, longest)
        )
        iterator = tf.data.make_initializable_iterator(fitting)
        session.run([tf.tables_initializer(), tf.global_variables_initializer()])
        session.run(iterator.initializer)
        try:
            session.run(iterator.get_next())
        except tf.errors.OutOfRangeError:
            raise InputError(
                f"No training example has between {hparams.min_length} and {longest} tokens.",
                "Raise max_length and batch_size with --hparams.",
            ) from None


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
