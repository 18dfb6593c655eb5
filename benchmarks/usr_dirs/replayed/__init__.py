"""Multi30k as a problem whose training batches are drawn once, and then come from a file."""

import gzip
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators.text_problems import Text2TextProblem
from tensor2tensor.utils import registry

_SIDES = ("inputs", "targets")
_BATCH_COUNT = 100


class Replayed(Text2TextProblem):  # type: ignore[misc]
    """Reads the corpus from the directory $CORPUS, and keeps its batches in the file $BATCHES."""

    is_generate_per_split = False
    approx_vocab_size = 8192

    def generate_samples(self, _data: str, _tmp: str, _split: str) -> Iterator[dict[str, str]]:
        stem = Path(os.environ["CORPUS"], "train")
        with (
            gzip.open(f"{stem}.en.gz", "rt") as english,
            gzip.open(f"{stem}.de.gz", "rt") as german,
        ):
            for pair in zip(english, german, strict=True):
                yield dict(zip(_SIDES, map(str.strip, pair), strict=True))

    def input_fn(self, mode: str, hparams: Any, **options: Any) -> Any:
        """Store the first batches if the file is missing, and replay the stored ones."""
        if not (file := Path(os.environ["BATCHES"])).exists():
            with tf.Graph().as_default(), tf.Session() as session:
                batches = tf.data.make_initializable_iterator(
                    super().input_fn(mode, hparams, **options)
                )
                session.run(batches.initializer)
                features = batches.get_next()[0]
                drawn = [session.run(features) for _ in range(_BATCH_COUNT)]
            arrays = [batch[side][:, :, 0, 0] for batch in drawn for side in _SIDES]
            np.savez(file, *arrays, np.array(hparams.problem_hparams.vocab_size["targets"]))
        *arrays, _ = np.load(file).values()

        def replay() -> Iterator[Any]:
            for pair in zip(arrays[::2], arrays[1::2], strict=True):
                features = {
                    side: ids[:, :, None, None] for side, ids in zip(_SIDES, pair, strict=True)
                }
                yield features, features["targets"]

        ids = tf.TensorSpec([None, None, 1, 1], tf.int32)
        signature = dict.fromkeys(_SIDES, ids), ids
        return tf.data.Dataset.from_generator(replay, output_signature=signature).repeat()


registry.register_problem(Replayed)
