"""Computes dataset statistics by reading all of a problem's shards.

The same pass checks that the shards are complete, computes the digests that identify the dataset,
and profiles the examples: their lengths, classes and duplicates.
"""

import hashlib
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import text_encoder

from t2tflow._config.statistics import DatasetStatistics, Profile, overlap_file_name
from t2tflow._data.examples import is_among, trained_on_mask
from t2tflow._runtime import registries
from t2tflow._runtime.example_hashes import ExampleHasher
from t2tflow._runtime.features import LABEL_FEATURE, REFERENCE_FEATURE
from t2tflow._runtime.problems.corpus import corpus_index_of_shard
from t2tflow._runtime.shards import REGENERATE_REMEDY, read_records, shard_files, vocabulary_files
from t2tflow._storage.digests import fingerprint_files, value_digest
from t2tflow.errors import InputError

# Captures the total number of shards from a shard's file name.
_SHARD_SUFFIX = re.compile(r"-\d{5}-of-(\d{5})$")


class Profiler:
    """Accumulates the lengths, class counts and hashes from which a `Profile` is built."""

    def __init__(self, encoders: dict[str, Any], hasher: ExampleHasher) -> None:
        self._hasher = hasher
        targets = encoders.get("targets")
        has_labels = isinstance(targets, text_encoder.ClassLabelEncoder)
        self._label_encoder = targets if has_labels else None
        self._text_features = ("inputs",) if self._label_encoder else ("inputs", "targets")
        self._lengths: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._growth: dict[int, int] = {}
        """For each example length, the most tokens by which a target exceeds its input."""
        self._class_counts = Counter[int]()
        self.corpus_counts = Counter[int]()
        """The number of training examples in each corpus of a weighted mixture."""
        # An array takes eight bytes for each hash, where a set would take a hundred.
        self._train_example_hashes = array("Q")
        self._hash_pairs = {split: array("Q") for split in ("train", "eval", "test")}
        """For each split, the exact and the loose hash of one example after the other."""

    def add_example(
        self, split: str, features: Any, digest: bytes, corpus_index: int | None = None
    ) -> None:
        """Count one example. `digest` is the hash of the whole serialized example.

        Only training examples are profiled. Evaluation examples count toward the overlap with the
        training data.
        """
        self._hash_pairs[split].extend(self._hasher.hash(features))
        if split != "train":
            return

        if corpus_index is not None:
            self.corpus_counts[corpus_index] += 1
        self._train_example_hashes.frombytes(digest[:8])
        text_names = [name for name in self._text_features if name in features]
        self._add_lengths({name: features[name].int64_list.value for name in text_names})
        if self._label_encoder:
            label_name = LABEL_FEATURE if LABEL_FEATURE in features else "targets"
            ids = features[label_name].int64_list.value
            # A set of labels comes with its text. Of any other ids, only the first is the label.
            self._class_counts.update(ids if REFERENCE_FEATURE in features else ids[:1])

    def _add_lengths(self, token_ids: dict[str, Sequence[int]]) -> None:
        """Count the lengths of one example, given the token ids of each text feature."""
        lengths = {name: len(ids) for name, ids in token_ids.items() if ids}
        longer = max(lengths.values(), default=0)
        if longer:
            for name, length in (lengths | {"longer": longer}).items():
                self._lengths[name][length] += 1
        if "targets" in lengths and token_ids["targets"][-1] == text_encoder.EOS_ID:
            growth = lengths["targets"] - lengths.get("inputs", 0)
            self._growth[longer] = max(growth, self._growth.get(longer, 0))

    def state(self) -> Any:
        """Return the training examples' lengths, classes and hashes as plain data for `merge`."""
        return (
            {name: dict(counts) for name, counts in self._lengths.items()},
            self._growth,
            dict(self._class_counts),
            dict(self.corpus_counts),
            self._train_example_hashes.tobytes(),
            self._hash_pairs["train"].tobytes(),
        )

    def merge(self, state: Any) -> None:
        """Add the counts that another profiler's `state` method returned."""
        lengths, growth, class_counts, corpus_counts, example_hashes, hash_pairs = state
        for name, counts in lengths.items():
            self._lengths[name].update(counts)
        for length, extra_tokens in growth.items():
            self._growth[length] = max(extra_tokens, self._growth.get(length, 0))
        self._class_counts.update(class_counts)
        self.corpus_counts.update(corpus_counts)
        self._train_example_hashes.frombytes(example_hashes)
        self._hash_pairs["train"].frombytes(hash_pairs)

    @cached_property
    def shared_hashes(self) -> np.ndarray:
        """The sorted hashes that a held-out example shares with a training example."""
        training = np.sort(np.array(self._hash_pairs["train"], np.uint64))
        held_out = np.array(self._hash_pairs["eval"] + self._hash_pairs["test"], np.uint64)
        return np.unique(held_out[is_among(held_out, training)])

    def build_profile(self) -> Profile:
        """Return the profile of all examples that were added or merged."""
        # On millions of hashes, sorting takes a hundredth of the time of `unique` and `isin`.
        examples = np.sort(np.array(self._train_example_hashes, np.uint64))
        eval_pairs = np.array(self._hash_pairs["eval"], np.uint64).reshape(-1, 2)

        classes = {}
        if self._label_encoder and self._class_counts:
            labels = map(str, self._label_encoder._class_labels)
            classes = {label: self._class_counts[index] for index, label in enumerate(labels)}
        return Profile(
            lengths={name: dict(sorted(counts.items())) for name, counts in self._lengths.items()},
            growth=dict(sorted(self._growth.items())),
            classes=classes,
            corpora=[count for _, count in sorted(self.corpus_counts.items())],
            duplicates=int((examples[1:] == examples[:-1]).sum()),
            overlap=int(trained_on_mask(eval_pairs, self.shared_hashes).sum()),
            overlap_hashes=len(self.shared_hashes),
        )


class ShardStatistics:
    """Accumulates each split's example count and digest, and the profile, over some shards."""

    def __init__(self, problem: Any, directory: Path) -> None:
        splits = registries.shard_patterns(problem)
        self.counts = dict.fromkeys(splits, 0)
        self.digests = dict.fromkeys(splits, 0)
        """The sum of each split's example hashes, which does not depend on their order."""
        self.profiler = Profiler(
            problem.feature_encoders(str(directory)), ExampleHasher(problem, directory)
        )

    def add_shards(self, shards: list[Path], split: str) -> None:
        """Read every example in `shards`, and count it toward `split`."""
        for shard in shards:
            corpus_index = corpus_index_of_shard(shard)
            # In a mixture, the digest must also depend on which corpus an example is in.
            factor = 1 if corpus_index is None else corpus_index + 2
            for record in read_records([shard]):
                example = tf.train.Example.FromString(record)
                # Protocol buffers write a map's entries in any order unless told otherwise.
                digest = hashlib.sha256(example.SerializeToString(deterministic=True)).digest()
                self.counts[split] += 1
                self.digests[split] += factor * int.from_bytes(digest)
                self.profiler.add_example(split, example.features.feature, digest, corpus_index)

    def state(self) -> Any:
        """Return the accumulated values as built-in types, for `merge`."""
        return self.counts, self.digests, self.profiler.state()

    def merge(self, state: Any) -> None:
        """Add the values that another instance's `state` method returned."""
        counts, digests, profiler_state = state
        for split in counts:
            self.counts[split] += counts[split]
            self.digests[split] += digests[split]
        self.profiler.merge(profiler_state)


def compute_statistics(
    problem: Any, directory: Path, *, read_only: bool = False
) -> DatasetStatistics:
    """Read all of the problem's shards in `directory`, and return their statistics.

    Raises `InputError` if the shards are incomplete or hold no examples.
    """
    # This is called first for its error, which names a missing vocabulary file.
    vocabulary_files(problem, directory)

    totals = ShardStatistics(problem, directory)
    for split in totals.counts:
        shards = shard_files(problem, directory, split)
        _check_shards_complete(shards)
        totals.add_shards(shards, split)
    return finalize_statistics(problem, directory, totals, read_only=read_only)


def finalize_statistics(
    problem: Any, directory: Path, totals: ShardStatistics, *, read_only: bool = False
) -> DatasetStatistics:
    """Combine the totals of all shards with the vocabulary's digests into dataset statistics.

    Unless the directory is `read_only`, the hashes of any overlap are stored beside the shards, so
    that an evaluation need not read the training data.

    Raises `InputError` if there are no examples.
    """
    vocabulary = fingerprint_files(directory, vocabulary_files(problem, directory))
    if not any(totals.counts.values()):
        raise InputError(
            f"The problem {problem.name} has no examples in {directory}.",
            "Check that its source files are where it looks, and are not empty.",
        )

    if totals.profiler.shared_hashes.size and not read_only:
        np.save(directory / overlap_file_name(problem.name), totals.profiler.shared_hashes)

    vocabulary_digests = [stamp.sha256 for stamp in vocabulary.values()]
    return DatasetStatistics(
        train_digest=value_digest(totals.digests["train"], vocabulary_digests),
        eval_digest=value_digest(totals.digests["eval"], totals.digests["test"]),
        examples=totals.counts,
        vocabulary=vocabulary,
        profile=totals.profiler.build_profile(),
    )


def _check_shards_complete(shards: list[Path]) -> None:
    """Raise `InputError` if the file names show that a shard is unfinished or missing."""
    for shard in shards:
        suffix = _SHARD_SUFFIX.search(shard.name)
        if shard.suffix == ".incomplete" or (suffix and int(suffix[1]) > len(shards)):
            raise InputError(f"{shard} is one of an unfinished set of shards.", REGENERATE_REMEDY)
