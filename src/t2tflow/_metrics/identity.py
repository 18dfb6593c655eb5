"""How an example is known again in other data, and what a language model is asked of one."""

import hashlib
import re
import unicodedata

import numpy as np

from t2tflow._metrics.scripts import UNSPACED

_PART = re.compile(f"[{UNSPACED}]|[^ {UNSPACED}]+")
# Spaces and punctuation. Other scripts' vowel signs are no word characters, so \W would not do.
_DECORATION = re.compile(r"[\s!-/:-@\[-`{-~¡«»¿\u2010-\u2027\u3001-\u3011]+")


def identity_of(text: str) -> bytes:
    return " ".join(text.split()).encode()


def identity_of_picture(digest: str) -> bytes:
    """From the digest of its file."""
    return digest[:16].encode()


def _hash(identity: bytes) -> int:
    """Stored, so a change here or to an identity needs a new version in `_records.evidence`."""
    return int.from_bytes(hashlib.blake2b(identity, digest_size=8).digest())


def _bare(text: str) -> str:
    return _DECORATION.sub("", unicodedata.normalize("NFKC", text).casefold())


def hashes(identity: bytes, question: str | bytes, reference: str) -> tuple[int, int]:
    """The second finds a copy that was tokenized or lower-cased.

    It needs the answer to match too, since to some tasks "1+2" and "1-2" are not alike.
    """
    exact = _hash(identity)
    bare = _bare(question) if isinstance(question, str) else ""
    return exact, _hash(f"\0{bare}\0{_bare(reference)}".encode()) if bare else exact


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
