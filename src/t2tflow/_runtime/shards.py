"""The files of a data set: a problem's shards with their records, and its vocabulary."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf

from t2tflow._diagnostics.explanations import summarize
from t2tflow._runtime import registries
from t2tflow._runtime.tracing import tracing
from t2tflow.errors import InputError

REGENERATE = "Generate the data again, into an empty --data-dir."


def shard_files(problem: Any, directory: Path, split: str) -> list[Path]:
    return sorted(directory.glob(registries.shard_patterns(problem)[split]))


def read_records(shards: list[Path]) -> Iterator[bytes]:
    for shard in shards:
        try:
            yield from tf.io.tf_record_iterator(str(shard))
        except tf.errors.OpError as error:
            raise InputError(f"{shard} is damaged. {summarize(error)}", REGENERATE) from None


def vocabulary_files(problem: Any, directory: Path) -> list[Path]:
    """The files in `directory` that the problem's encoders are built from."""
    with tracing() as trace:
        try:
            problem.feature_encoders(str(directory))
        except (ValueError, OSError, tf.errors.NotFoundError) as error:
            raise InputError(
                f"The problem's vocabulary cannot be loaded. {summarize(error)}",
                "Put the vocabulary that the shards were made with beside them.",
            ) from None
    return sorted(path for path in trace.files if path.is_relative_to(directory))
