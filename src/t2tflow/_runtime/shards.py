"""Finds and reads the files of a dataset: a problem's TFRecord shards and its vocabulary."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf

from t2tflow._diagnostics.explanations import summarize_error
from t2tflow._runtime import registries
from t2tflow._runtime.tracing import tracing
from t2tflow.errors import InputError

REGENERATE_REMEDY = "Generate the data again, into an empty --data-dir."


def shard_files(problem: Any, directory: Path, split: str) -> list[Path]:
    """Return the sorted shards in `directory` for the split "train", "eval" or "test"."""
    return sorted(directory.glob(registries.shard_patterns(problem)[split]))


def read_records(shards: list[Path]) -> Iterator[bytes]:
    """Yield the serialized examples of the shards. Raise `InputError` if a shard is damaged."""
    for shard in shards:
        try:
            yield from tf.io.tf_record_iterator(str(shard))
        except tf.errors.OpError as error:
            raise InputError(
                f"{shard} is damaged. {summarize_error(error)}", REGENERATE_REMEDY
            ) from None


def vocabulary_files(problem: Any, directory: Path) -> list[Path]:
    """Return the files in `directory` that the problem opens to build its encoders.

    Raise `InputError` if the encoders cannot be built.
    """
    with tracing() as trace:
        try:
            problem.feature_encoders(str(directory))
        except (ValueError, OSError, tf.errors.NotFoundError) as error:
            raise InputError(
                f"The problem's vocabulary cannot be loaded. {summarize_error(error)}",
                "Put the vocabulary that the shards were made with beside them.",
            ) from None
    return sorted(path for path in trace.files if path.is_relative_to(directory))
