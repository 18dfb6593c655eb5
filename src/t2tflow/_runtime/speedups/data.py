"""Faster versions of T2T's input pipeline for text, and of its conversion to `tf.Example`.

A text example is a few dozen numbers, so passing it between threads costs more than the work.
"""

from collections.abc import Mapping
from typing import Any
from unittest.mock import patch

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import generator_utils
from tensor2tensor.data_generators.problem import Problem
from tensor2tensor.utils import data_reader

t2t_preprocess = Problem.preprocess
t2t_input_fn = Problem.input_fn
t2t_to_example = generator_utils.to_example
_Example = tf.train.Example


@tf.autograph.experimental.do_not_convert
def preprocess(self: Any, dataset: Any, mode: str, hparams: Any, interleave: bool = True) -> Any:
    """Preprocess text examples with a plain `map`, if each example gives exactly one.

    T2T wraps every example in a dataset, because a few problems make several examples out of one.
    """
    if self.batch_size_means_tokens:
        mapped = dataset.map(lambda example: self.preprocess_example(example, mode, hparams))
        if not isinstance(mapped.element_spec, tf.data.DatasetSpec):
            return mapped
    return t2t_preprocess(self, dataset, mode, hparams, interleave)


def input_fn(self: Any, mode: str, hparams: Any, *args: Any, **kwargs: Any) -> Any:
    """Return T2T's input pipeline, restricted to one thread for training on text."""
    # These two hparams run datasets inside functions, so such a pipeline keeps its threads.
    has_nested_datasets = hparams.get("pack_dataset") or hparams.get("split_targets_chunk_length")
    if (
        has_nested_datasets
        or not self.batch_size_means_tokens
        or mode != tf.estimator.ModeKeys.TRAIN
    ):
        return t2t_input_fn(self, mode, hparams, *args, **kwargs)

    with patch.object(data_reader, "cpu_count", lambda: None):
        batches = t2t_input_fn(self, mode, hparams, *args, **kwargs)

    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.map_parallelization = False
    options.threading.private_threadpool_size = options.threading.max_intra_op_parallelism = 1
    return batches.with_options(options)


def install_input_pipeline(*, one_thread: bool) -> None:
    """Replace `Problem.preprocess`, and with `one_thread` also `Problem.input_fn`."""
    Problem.preprocess = preprocess
    if one_thread:
        Problem.input_fn = input_fn


def to_example(dictionary: Mapping[str, Any]) -> Any:
    """Write lists of integers straight into a `tf.Example`, and leave other features to T2T.

    T2T copies each list through four protobuf messages.
    """
    example = _Example()
    features = example.features.feature
    for name, values in dictionary.items():
        if type(values) is not list or not values or type(values[0]) is not int:
            return t2t_to_example(dictionary)
        features[name].int64_list.value.extend(values)
    return example if dictionary else t2t_to_example(dictionary)


def install_to_example() -> None:
    """Replace T2T's `generator_utils.to_example`."""
    generator_utils.to_example = to_example
