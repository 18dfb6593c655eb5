"""The encoders that an export's manifest describes. Each equals T2T's class of that kind.

T2T's subword encoding, without T2T.

Text is split into runs of letters and numbers, and runs of anything else. Each run is escaped,
closed with `_`, and spelt with the longest subwords that fit, from the left.

A publisher's tokenizer, as a T2T encoder.
"""

import functools
import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from t2tflow._records.exports import EncoderSpec
from t2tflow._records.parent import PretrainedVocabulary

# A lone space between two words is dropped, since decoding can put it back.
_WORD = re.compile(r"[^\W_]+|(?! [^\W_])[\W_]+|\A ")
_ESCAPE = re.compile(r"\\(u|\\|[0-9]+;)")
# What escapes are written with belongs to every alphabet.
_ESCAPE_CHARACTERS = "\\_u;0123456789"
NO_SUCH_CHARACTER = "\u3013"
# A server sees ever new words, so what it remembers of them is bounded.
_REMEMBERED_WORDS, _LONGEST_REMEMBERED = 1 << 14, 32


class SubwordEncoder:
    def __init__(self, subwords: Sequence[str]) -> None:
        self.subwords = list(subwords)
        self.ids = {subword: number for number, subword in enumerate(subwords) if subword}
        self.alphabet = set("".join([*subwords, _ESCAPE_CHARACTERS])) - {"\n"}
        self._longest = max(map(len, subwords))
        self._spell_again = functools.lru_cache(_REMEMBERED_WORDS)(
            lambda word: [*self._spell(word)]
        )

    def encode(self, text: str, max_ids: int | None = None) -> list[int]:
        """Return the ids of `text`. With `max_ids`, no more than that many are worked out."""
        words = (
            self._spell(word) if len(word) > _LONGEST_REMEMBERED else self._spell_again(word)
            for word in _WORD.findall(text)
        )
        return list(itertools.islice(itertools.chain.from_iterable(words), max_ids))

    def decode(self, ids: Sequence[int]) -> str:
        known = range(len(self.subwords))
        spelt = "".join([self.subwords[number] for number in ids if number in known])
        parts, after_word = [], False
        for escaped in filter(None, spelt.split("_")):
            run = _ESCAPE.sub(_unescaped, escaped) if "\\" in escaped else escaped
            is_word = run[0].isalnum()
            parts.append(f" {run}" if is_word and after_word else run)
            after_word = is_word
        return "".join(parts)

    def _spell(self, word: str) -> Iterator[int]:
        escaped = "".join(map(self._escaped, word)) + "_"
        start = 0
        while start < len(escaped):
            piece = escaped[start : start + self._longest]
            while piece and piece not in self.ids:
                piece = piece[:-1]
            if not piece:
                raise ValueError(f"it has no subword for {escaped[start]!r}")
            yield self.ids[piece]
            start += len(piece)

    def _escaped(self, character: str) -> str:
        if character in "\\_":
            return "\\u" if character == "_" else "\\\\"
        return character if character in self.alphabet else f"\\{ord(character)};"


def _unescaped(escape: re.Match[str]) -> str:
    if not escape[1].endswith(";"):
        return "_" if escape[1] == "u" else "\\"
    # Eight digits are enough to be out of range.
    code = int(escape[1][:-1].lstrip("0")[:8] or 0)
    return chr(code) if code <= sys.maxunicode else NO_SUCH_CHARACTER


if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer

# T2T keeps 0 for padding and 1 for the end of a text, so the tokenizer's ids move up.
RESERVED_IDS = 2


class PretrainedEncoder:
    """The tokens that enclose a text are left to the model, so that a cut text has them too."""

    def __init__(self, file: Path) -> None:
        if (vocabulary := PretrainedVocabulary.read(file)) is None:
            raise FileNotFoundError(file)
        self.vocabulary = vocabulary
        self.vocab_size = vocabulary.architecture.tokens + RESERVED_IDS

    @functools.cached_property
    def _tokenizer(self) -> "CompiledTokenizer":
        # The small install lacks it, and a trainer has no use for it.
        from tokenizers import Tokenizer

        return Tokenizer.from_str(self.vocabulary.tokenizer).compile()

    def encode(self, text: str) -> list[int]:
        found = self._tokenizer.encode(
            # Half of a surrogate pair is no Unicode, and the library takes nothing else.
            text.encode(errors="replace").decode(),
            add_special_tokens=False,
            # A text that spells out [SEP] does not end there.
            encode_special_tokens=True,
            padding=None,
            truncation=None,
        )
        return [number + RESERVED_IDS for number in found.ids]

    def decode(self, ids: list[int]) -> str:
        """It may lack the text's case, accents, spacing and rare characters."""
        return self._tokenizer.decode([int(n) - RESERVED_IDS for n in ids if n >= RESERVED_IDS])


EOS_ID = 1
_RESERVED = ("<pad>", "<EOS>")


class Encoder(Protocol):
    def encode(self, text: str, /) -> list[int]:
        """Raises `KeyError` or `ValueError` for text that the vocabulary cannot spell."""

    def decode(self, ids: list[int], /) -> str: ...


class TokenEncoder:
    def __init__(self, tokens: Sequence[str], unknown: str | None, *, reverse: bool) -> None:
        self.tokens, self.unknown, self.reverse = list(tokens), unknown, reverse
        self.ids = {token: number for number, token in enumerate(tokens)}

    def encode(self, text: str) -> list[int]:
        words = (
            word if word in self.ids or self.unknown is None else self.unknown
            for word in text.split()
        )
        ids = [self.ids[word] for word in words]
        return ids[::-1] if self.reverse else ids

    def decode(self, ids: list[int]) -> str:
        known = range(len(self.tokens))
        ordered = ids[::-1] if self.reverse else ids
        return " ".join(self.tokens[n] if n in known else f"ID_{n}" for n in ordered)


@dataclass(frozen=True)
class ByteEncoder:
    reserved_ids: int

    @property
    def pieces(self) -> list[bytes]:
        return [*map(str.encode, reserved_names(self.reserved_ids)), *map(int.to_bytes, range(256))]

    def encode(self, text: str) -> list[int]:
        return [byte + self.reserved_ids for byte in text.encode()]

    def decode(self, ids: list[int]) -> str:
        pieces = self.pieces
        return b"".join(pieces[n] for n in ids if n < len(pieces)).decode(errors="replace")


@dataclass(frozen=True)
class NumberEncoder:
    reserved_ids: int

    def encode(self, text: str) -> list[int]:
        return [int(word) + self.reserved_ids for word in text.split()]

    def decode(self, ids: list[int]) -> str:
        names = reserved_names(self.reserved_ids)
        return " ".join(names[n] if n < len(names) else str(n - len(names)) for n in ids)


@dataclass(frozen=True)
class LabelEncoder:
    labels: list[str]

    def encode(self, text: str) -> list[int]:
        return [self.labels.index(text)]

    def decode(self, ids: list[int]) -> str:
        return self.labels[ids[0]]


def reserved_names(count: int) -> list[str]:
    return [*_RESERVED, *[""] * count][:count]


def load_encoder(spec: EncoderSpec, assets: Path) -> Encoder:
    match spec.kind:
        case "subwords":
            return SubwordEncoder([_unquoted(line) for line in _lines(assets / str(spec.file))])
        case "pretrained":
            return PretrainedEncoder(assets / str(spec.file))
        case "tokens":
            tokens = [line.strip() for line in _lines(assets / str(spec.file))]
            return TokenEncoder(tokens, spec.replace_oov, reverse=spec.reverse)
        case "bytes":
            return ByteEncoder(spec.reserved_ids)
        case "numbers":
            return NumberEncoder(spec.reserved_ids)
        case "labels":
            return LabelEncoder(spec.labels)
    raise ValueError(f"an encoder of the kind {spec.kind} does not spell text")


def _lines(file: Path) -> list[str]:
    """As TensorFlow reads them, which is without any carriage return."""
    *lines, rest = file.read_bytes().decode().replace("\r", "").split("\n")
    if rest or not lines:
        raise ValueError(f"{file.name} is cut short")
    return lines


def _unquoted(line: str) -> str:
    line = line.rstrip()
    return line[1:-1] if line[:1] in "'\"" and line[:1] == line[-1:] else line
