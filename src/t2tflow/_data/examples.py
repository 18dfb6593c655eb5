"""Examples for scoring, and the one definition of "the same example".

Two examples are the same if they have the same input, or if both their inputs and their references
differ only in case, spacing, punctuation and Unicode form. The hold-out split, the count of overlap
and every score go by this. A model has also seen an example whose reference is the target of one of
its synthetic pairs, since the input of that pair is only another model's wording of the same text.

An example holds raw text or image bytes, so that any model of the task can be scored on it.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from t2tflow._config.text import UNSEGMENTED_SCRIPTS
from t2tflow._records.record import Record
from t2tflow._storage import Location

# A word, or one character of a script that has no spaces.
_WORD = re.compile(f"[{UNSEGMENTED_SCRIPTS}]|[^ {UNSEGMENTED_SCRIPTS}]+")
# Spaces and punctuation. Other scripts' vowel signs are not word characters, so \W won't do.
_SPACES_AND_PUNCTUATION = re.compile(r"[\s!-/:-@\[-`{-~¡«»¿\u2010-\u2027\u3001-\u3011]+")
# The type of a row of `EvalExample.hashes` in an array.
HASH_ROW = np.dtype((np.uint64, 3))


def text_identity(text: str) -> bytes:
    """Return the bytes that identify an input text: its words, whatever the spaces between them."""
    return " ".join(text.split()).encode(errors="replace")


def image_identity(digest: str) -> bytes:
    """Return the bytes that identify an input image, given the digest of its file."""
    return digest[:16].encode()


def hash_identity(identity: bytes) -> int:
    """Return a 64-bit hash.

    Hashes are stored, so changing this function or an identity needs a new version in
    `_records.evidence`.
    """
    return int.from_bytes(hashlib.blake2b(identity, digest_size=8).digest())


def normalize_loosely(text: str) -> str:
    """Return the text without differences of case, spacing, punctuation and Unicode form."""
    return _SPACES_AND_PUNCTUATION.sub("", unicodedata.normalize("NFKC", text).casefold())


def hash_reference(reference: str) -> int:
    """Return the hash by which a reference is found among the targets of synthetic pairs."""
    return hash_identity(
        f"\0\0{normalize_loosely(reference) or reference}".encode(errors="replace")
    )


@dataclass(frozen=True, slots=True)
class EvalExample:
    """An input with its reference, in a form that any model of the task can be scored on."""

    input: str | bytes
    """A text, or the file of an image."""
    reference: str
    exact_hash: int
    """Finds the same input in training data."""
    loose_hash: int
    """Finds the same example in training data, whatever its case, spacing and punctuation."""
    display: str = field(default="", compare=False)
    """The input as a report shows it."""
    identity: bytes = field(default=b"", compare=False)

    @property
    def hashes(self) -> tuple[int, int, int]:
        """The exact hash, the loose hash, and the hash of the reference alone."""
        return self.exact_hash, self.loose_hash, hash_reference(self.reference)


def make_example(
    model_input: str | bytes, reference: str, identity: bytes, display: str = ""
) -> EvalExample:
    """Return an example with the hashes by which it is found in a model's training data.

    `identity` stands for the input in any dataset: its normalized text, or its image's digest.
    """
    exact = loose = hash_identity(identity)
    # The references have to match too, since to some tasks "1+2" and "1-2" are not alike.
    if isinstance(model_input, str) and (loose_input := normalize_loosely(model_input)):
        loose = hash_identity(f"\0{loose_input}\0{normalize_loosely(reference)}".encode())
    return EvalExample(model_input, reference, exact, loose, display, identity)


class SeenExamples:
    """The examples that a model was trained on, as a sorted array of their hashes."""

    def __init__(self, hashes: np.ndarray, *, matches_loosely: bool = True) -> None:
        self._hashes = hashes
        self._matches_loosely = matches_loosely

    def __contains__(self, example: object) -> bool:
        assert isinstance(example, EvalExample)
        wanted = example.hashes if self._matches_loosely else [example.exact_hash]
        return any(sorted_contains(self._hashes, value) for value in wanted)


def hash_rows(examples: Iterable[EvalExample]) -> np.ndarray:
    """Return an array with the `hashes` of each example as a row."""
    return np.fromiter((example.hashes for example in examples), HASH_ROW)


def seen_hashes(rows: np.ndarray, *, is_synthetic: bool = False) -> np.ndarray:
    """Return those of the hashes of some training examples that mark a test example as seen."""
    return (rows if is_synthetic else rows[:, :2]).ravel()


def is_among(values: np.ndarray, sorted_values: np.ndarray) -> np.ndarray:
    """Return `np.isin` for an array that is already sorted, which is far quicker on millions."""
    return sorted_values.searchsorted(values, "right") > sorted_values.searchsorted(values)


def trained_on_mask(rows: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """Return which of `hash_rows` are among the sorted hashes of some training examples.

    If one reference of an input was trained on, the input's other references are marked too.
    """
    inputs = rows[:, 0]
    return is_among(inputs, np.sort(inputs[is_among(rows, seen).any(axis=1)]))


def sorted_contains(sorted_values: np.ndarray, value: int) -> bool:
    """Return True if a sorted array of unsigned 64-bit integers contains the value."""
    index = int(np.searchsorted(sorted_values, np.uint64(value)))
    return index < len(sorted_values) and int(sorted_values[index]) == value


def split_in_half(text: str) -> tuple[str, str]:
    """Split a text into a prompt and its continuation, for scoring a language model.

    The split falls between words, or between characters in unsegmented text.
    """
    text = " ".join(text.split())
    starts = [match.start() for match in _WORD.finditer(text)] if " " in text else range(len(text))
    # A combining mark stays with its letter.
    starts = [start for start in starts if unicodedata.category(text[start])[0] != "M"]
    middle = [*starts, len(text)][(len(starts) + 1) // 2]
    return text[:middle].rstrip(), text[middle:]


class _StoredExample(BaseModel):
    """The stored form of an `EvalExample`. Its input is in `text`, or in `picture` for an image."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    text: str = ""
    picture: bytes = b""
    reference: str
    exact: int
    """The hash by which its input is found in training data."""
    loose: int
    """The hash of the whole example, whatever its case, spacing and punctuation."""


class StoredExamples(Record):
    """A stored test set. `wants_labels` says whether its references are class labels."""

    file_name = "tests/*.json"
    wants_labels: bool
    examples: list[_StoredExample]

    @classmethod
    def from_examples(cls, examples: Iterable[EvalExample], *, has_labels: bool) -> Self:
        """Return the record that holds `examples`."""
        stored = [
            _StoredExample(
                text=example.input if isinstance(example.input, str) else "",
                picture=example.input if isinstance(example.input, bytes) else b"",
                reference=example.reference,
                exact=example.exact_hash,
                loose=example.loose_hash,
            )
            for example in examples
        ]
        return cls(wants_labels=has_labels, examples=stored)

    @classmethod
    def load(cls, path: Location) -> list[EvalExample]:
        """Return the examples in the file at `path`, or none if there is no such file."""
        record = cls.read(path)
        if not record:
            return []
        return [
            EvalExample(stored.picture or stored.text, stored.reference, stored.exact, stored.loose)
            for stored in record.examples
        ]
