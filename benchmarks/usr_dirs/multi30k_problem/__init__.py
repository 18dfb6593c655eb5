"""Multi30k as a problem for the original stack, which runs this file on Python 3.7."""

from __future__ import annotations

import gzip
import os
from collections.abc import Iterator
from pathlib import Path

from tensor2tensor.data_generators.text_problems import Text2TextProblem
from tensor2tensor.utils import registry


class Captions(Text2TextProblem):  # type: ignore[misc]
    """Reads English and German captions from the directory $CORPUS."""

    is_generate_per_split = True
    approx_vocab_size = 8192
    vocab_filename = "vocab.captions"
    dataset_splits = [{"split": "train", "shards": 4}, {"split": "eval", "shards": 1}]

    def generate_samples(self, _data: str, _tmp: str, split: str) -> Iterator[dict[str, str]]:
        stem = Path(os.environ["CORPUS"], "train" if split == "train" else "val")
        with gzip.open(f"{stem}.en.gz") as english, gzip.open(f"{stem}.de.gz") as german:
            for source in english:
                yield {"inputs": source.decode().strip(), "targets": next(german).decode().strip()}


registry.register_problem(Captions)
