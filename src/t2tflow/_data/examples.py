"""How an example is known again in other data, and what a language model is asked of one.

The examples that the gate scores on, as text or pictures, so that any model can take them.
"""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from t2tflow._config.text import UNSPACED
from t2tflow._records.record import Record
from t2tflow._storage import Location

_PART = re.compile(f"[{UNSPACED}]|[^ {UNSPACED}]+")
# Spaces and punctuation. Other scripts' vowel signs are no word characters, so \W would not do.
_DECORATION = re.compile(r"[\s!-/:-@\[-`{-~¡«»¿\u2010-\u2027\u3001-\u3011]+")


def identity_of(text: str) -> bytes:
    """Return what makes two texts the same input: their words, whatever the spaces between."""
    return " ".join(text.split()).encode(errors="replace")


def identity_of_picture(digest: str) -> bytes:
    """From the digest of its file."""
    return digest[:16].encode()


def _hash(identity: bytes) -> int:
    """Stored, so a change here or to an identity needs a new version in `_records.evidence`."""
    return int.from_bytes(hashlib.blake2b(identity, digest_size=8).digest())


def _bare(text: str) -> str:
    return _DECORATION.sub("", unicodedata.normalize("NFKC", text).casefold())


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


def make_example(
    model_input: str | bytes, reference: str, identity: bytes, display: str = ""
) -> EvalExample:
    """Return an example with its hashes. `identity` is the same for this input in any data set."""
    exact = loose = _hash(identity)
    # The references have to match too, since to some tasks "1+2" and "1-2" are not alike.
    if isinstance(model_input, str) and (bare := _bare(model_input)):
        loose = _hash(f"\0{bare}\0{_bare(reference)}".encode())
    return EvalExample(model_input, reference, exact, loose, display, identity)


class SeenExamples:
    """The examples that a model was trained on, as a sorted array of their hashes."""

    def __init__(self, hashes: np.ndarray, *, matches_loosely: bool = True) -> None:
        self._hashes, self._matches_loosely = hashes, matches_loosely

    def __contains__(self, example: object) -> bool:
        assert isinstance(example, EvalExample)
        if is_among(self._hashes, example.exact_hash):
            return True
        return self._matches_loosely and is_among(self._hashes, example.loose_hash)


def is_among(ordered: np.ndarray, value: int) -> bool:
    place = int(np.searchsorted(ordered, np.uint64(value)))
    return place < len(ordered) and int(ordered[place]) == value


def halves(text: str) -> tuple[str, str]:
    """Parted between words, or between letters where words are not set apart."""
    text = " ".join(text.split())
    starts = [found.start() for found in _PART.finditer(text)] if " " in text else range(len(text))
    # A mark stays on its letter.
    starts = [start for start in starts if unicodedata.category(text[start])[0] != "M"]
    middle = [*starts, len(text)][(len(starts) + 1) // 2]
    return text[:middle].rstrip(), text[middle:]


class _StoredExample(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")

    text: str = ""
    picture: bytes = b""
    reference: str
    exact: int
    """The hash by which its input is found in training data."""
    loose: int
    """The same for the whole example, whatever its case, spacing and punctuation."""


class StoredExamples(Record):
    file_name = "tests/*.json"
    wants_labels: bool
    examples: list[_StoredExample]

    @classmethod
    def of(cls, examples: Iterable[EvalExample], *, has_labels: bool) -> Self:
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
        return [
            EvalExample(stored.picture or stored.text, stored.reference, stored.exact, stored.loose)
            for stored in (record.examples if record else ())
        ]
