"""Several corpora with weights. Each has shards of its own, and training draws among them."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import generator_utils

from t2tflow._runtime.problems.corpus import Corpus
from t2tflow.errors import InputError

_CORPUS = re.compile(r"-train-corpus(\d+)-\d{5}-of-\d{5}$")


def corpus_of(shard: Path | str) -> int | None:
    found = _CORPUS.search(str(shard))
    return int(found[1]) if found else None


def shard_names(basename: str, data_dir: str, shards: Sequence[int]) -> list[str]:
    return [
        name
        for corpus, count in enumerate(shards)
        for name in generator_utils.shard_filepath(
            f"{data_dir}/{basename}-train-corpus{corpus}", count
        )
    ]


def empty_corpus(number: int) -> InputError:
    return InputError(
        f"Corpus {number + 1} of --train-data has no examples to train on.",
        "Add examples to it, or leave it and its weight out.",
    )


@contextmanager
def kept_apart(corpus: Corpus) -> Iterator[None]:
    """For datagen. T2T would deal the examples of all corpora out to all shards."""
    t2t_generate_files = generator_utils.generate_files

    def generate_files(samples: Any, paths: list[str], **options: Any) -> None:
        if corpus_of(paths[0]) is None:
            t2t_generate_files(samples, paths, **options)
            return
        for number, part in itertools.groupby(samples, lambda _: corpus.number):
            t2t_generate_files(part, [path for path in paths if corpus_of(path) == number])
        if empty := [corpus_of(path) for path in paths if not Path(path).exists()]:
            raise empty_corpus(empty[0] or 0)

    with patch.object(generator_utils, "generate_files", generate_files):
        yield


def mixed(problem: Any, read: Callable[[], Any], weights: Sequence[float]) -> Any:
    """An endless data set. `read` gives one pass over the files that `problem` names."""
    filepattern, parts = problem.filepattern, []
    for number in range(len(weights)):

        def own(*args: Any, number: int = number, **kwargs: Any) -> str:
            return str(filepattern(*args, **kwargs)).removesuffix("*") + f"-corpus{number}-*"

        with patch.object(problem, "filepattern", own):
            parts.append(read().repeat())
    return tf.data.Dataset.sample_from_datasets(parts, [w / sum(weights) for w in weights])
