"""Reads a problem's shards through, to prove them complete and to fingerprint them.

Counts what a problem's examples are like, as its shards are read through.
"""

import hashlib
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import text_encoder

from t2tflow._config.statistics import DatasetStatistics, Profile
from t2tflow._runtime import registries
from t2tflow._runtime.features import LABEL_FEATURE, PICTURE_FEATURE
from t2tflow._runtime.problems.corpus import corpus_of
from t2tflow._runtime.shards import REGENERATE, read_records, shard_files, vocabulary_files
from t2tflow._storage.digests import stamp_files, value_digest
from t2tflow.errors import InputError

_INPUTS = ("inputs", PICTURE_FEATURE, "targets")


class Profiler:
    def __init__(self, encoders: dict[str, Any]) -> None:
        labels = encoders.get("targets")
        self._labels = labels if isinstance(labels, text_encoder.ClassLabelEncoder) else None
        self._texts = ("inputs",) if self._labels else ("inputs", "targets")
        self._lengths: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._growth: dict[int, int] = {}
        self._classes, self.corpora = Counter[int](), Counter[int]()
        # Eight bytes of each hash, where a set would take a hundred.
        self._examples, self._inputs, self._held_out = (array("Q") for _ in range(3))

    def add(self, split: str, features: Any, digest: bytes, corpus: int | None = None) -> None:
        name = next((name for name in _INPUTS if name in features), None)
        question = hashlib.sha256(features[name].SerializeToString()).digest() if name else digest
        if split == "eval":
            self._held_out.frombytes(question[:8])
        if split != "train":
            return
        self.corpora.update([] if corpus is None else [corpus])
        self._inputs.frombytes(question[:8])
        self._examples.frombytes(digest[:8])
        self._add_lengths({n: features[n].int64_list.value for n in self._texts if n in features})
        if self._labels:
            name = LABEL_FEATURE if LABEL_FEATURE in features else "targets"
            self._classes.update(features[name].int64_list.value[:1])

    def _add_lengths(self, texts: dict[str, Sequence[int]]) -> None:
        lengths = {name: len(ids) for name, ids in texts.items() if ids}
        if longer := max(lengths.values(), default=0):
            for name, length in (lengths | {"longer": longer}).items():
                self._lengths[name][length] += 1
        if "targets" in lengths and texts["targets"][-1] == text_encoder.EOS_ID:
            growth = lengths["targets"] - lengths.get("inputs", 0)
            self._growth[longer] = max(growth, self._growth.get(longer, 0))

    def as_values(self) -> Any:
        """Of the training examples, as plain values."""
        lengths = {name: dict(counts) for name, counts in self._lengths.items()}
        counts = dict(self._classes), dict(self.corpora)
        return lengths, self._growth, *counts, self._examples.tobytes(), self._inputs.tobytes()

    def merge(self, values: Any) -> None:
        lengths, growth, classes, corpora, examples, inputs = values
        for name, counts in lengths.items():
            self._lengths[name].update(counts)
        for length, most in growth.items():
            self._growth[length] = max(most, self._growth.get(length, 0))
        self._classes.update(classes)
        self.corpora.update(corpora)
        self._examples.frombytes(examples)
        self._inputs.frombytes(inputs)

    def profile(self) -> Profile:
        # On millions of hashes, sorting takes a hundredth of the time of `unique` and `isin`.
        examples, inputs, held_out = (
            np.sort(np.array(hashes, np.uint64))
            for hashes in (self._examples, self._inputs, self._held_out)
        )
        overlapping = inputs.searchsorted(held_out, "right") > inputs.searchsorted(held_out)
        names = list(map(str, self._labels._class_labels)) if self._labels else []
        return Profile(
            lengths={name: dict(sorted(counts.items())) for name, counts in self._lengths.items()},
            growth=dict(sorted(self._growth.items())),
            classes={name: self._classes[n] for n, name in enumerate(names) if self._classes},
            corpora=[count for _, count in sorted(self.corpora.items())],
            duplicates=int((examples[1:] == examples[:-1]).sum()),
            overlap=int(overlapping.sum()),
        )


_SHARD_NUMBERS = re.compile(r"-\d{5}-of-(\d{5})$")


class SplitTally:
    """The number, the digest and the profile of the examples in some shards."""

    def __init__(self, problem: Any, directory: Path) -> None:
        splits = registries.shard_patterns(problem)
        self.counts, self.digests = dict.fromkeys(splits, 0), dict.fromkeys(splits, 0)
        self.profiler = Profiler(problem.feature_encoders(str(directory)))

    def add(self, shards: list[Path], split: str) -> None:
        for shard in shards:
            corpus = corpus_of(shard)
            # In a mixture it also matters which corpus has an example.
            factor = 1 if corpus is None else corpus + 2
            for record in read_records([shard]):
                example = tf.train.Example.FromString(record)
                # Protocol buffers write a map's entries in any order unless told otherwise.
                digest = hashlib.sha256(example.SerializeToString(deterministic=True)).digest()
                self.counts[split] += 1
                self.digests[split] += factor * int.from_bytes(digest)
                self.profiler.add(split, example.features.feature, digest, corpus)

    def as_values(self) -> Any:
        return self.counts, self.digests, self.profiler.as_values()

    def merge(self, values: Any) -> None:
        counts, digests, profile = values
        for split in counts:
            self.counts[split] += counts[split]
            self.digests[split] += digests[split]
        self.profiler.merge(profile)


def dataset_statistics(problem: Any, directory: Path) -> DatasetStatistics:
    # It names a vocabulary that is missing.
    vocabulary_files(problem, directory)
    tally = SplitTally(problem, directory)
    for split in tally.counts:
        _check_complete(shards := shard_files(problem, directory, split))
        tally.add(shards, split)
    return statistics_of(problem, directory, tally)


def statistics_of(problem: Any, directory: Path, tally: SplitTally) -> DatasetStatistics:
    vocabulary, digests = (
        stamp_files(directory, vocabulary_files(problem, directory)),
        tally.digests,
    )
    if not any(tally.counts.values()):
        raise InputError(
            f"The problem {problem.name} has no examples in {directory}.",
            "Check that its source files are where it looks, and are not empty.",
        )
    return DatasetStatistics(
        train_digest=value_digest(digests["train"], [v.sha256 for v in vocabulary.values()]),
        eval_digest=value_digest(digests["eval"], digests["test"]),
        examples=tally.counts,
        vocabulary=vocabulary,
        profile=tally.profiler.profile(),
    )


def _check_complete(shards: list[Path]) -> None:
    for shard in shards:
        numbers = _SHARD_NUMBERS.search(shard.name)
        if shard.suffix == ".incomplete" or (numbers and int(numbers[1]) > len(shards)):
            raise InputError(f"{shard} is one of an unfinished set of shards.", REGENERATE)
