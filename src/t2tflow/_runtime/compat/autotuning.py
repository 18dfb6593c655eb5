"""Turns off tf.data's autotuning, which can hold up the closing of a session for a minute.

The tuner's thread sleeps between its rounds, for up to 60 s. It can miss the signal to stop, and
the session then waits for it to wake. T2T sets its pipelines' parallelism itself.
"""

import functools
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators.problem import Problem


def install() -> None:
    """Wrap `Problem.dataset`, whose options every pipeline that is built on it inherits."""
    t2t_dataset = Problem.dataset

    @functools.wraps(t2t_dataset)
    def dataset(*args: Any, **kwargs: Any) -> Any:
        options = tf.data.Options()
        options.autotune.enabled = False
        return t2t_dataset(*args, **kwargs).with_options(options)

    Problem.dataset = dataset
