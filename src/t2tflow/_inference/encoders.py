"""The text encoders that an export's manifest can describe, implemented without T2T.

Each gives the same ids and texts as T2T's encoder class of the same kind. `PretrainedEncoder` wraps
the tokenizer of a pretrained model in the same interface.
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

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer

EOS_ID = 1
# T2T reserves id 0 for padding and id 1 for the end of a text.
RESERVED_IDS = 2
_RESERVED_TOKENS = ("<pad>", "<EOS>")

# A lone space between two words is dropped, since decoding can put it back.
_WORD = re.compile(r"[^\W_]+|(?! [^\W_])[\W_]+|\A ")
_ESCAPE = re.compile(r"\\(u|\\|[0-9]+;)")
# The characters of escape sequences belong to every alphabet.
_ESCAPE_CHARACTERS = "\\_u;0123456789"
# What an escape sequence decodes to if its number is not a Unicode code point.
INVALID_CHARACTER = "\u3013"
# A server keeps seeing new words, so the cache of encoded words is bounded.
_MAX_CACHED_WORDS = 1 << 14
_MAX_CACHED_WORD_LENGTH = 32


class Encoder(Protocol):
    """Converts between text and token ids."""

    def encode(self, text: str, /) -> list[int]:
        """Return the ids of `text`. Raise `KeyError` or `ValueError` if it cannot be encoded."""

    def decode(self, ids: list[int], /) -> str:
        """Return the text that `ids` stand for."""


class SubwordEncoder:
    """T2T's subword encoding.

    Text is split into words, which are runs of letters and digits, or runs of anything else. Each
    word is escaped, closed with `_`, and split from the left into the longest subwords that match.
    """

    def __init__(self, subwords: Sequence[str]) -> None:
        self.subwords = list(subwords)
        self.ids = {subword: number for number, subword in enumerate(subwords) if subword}
        self.alphabet = set("".join([*subwords, _ESCAPE_CHARACTERS])) - {"\n"}
        self._max_subword_length = max(map(len, subwords))
        self._encode_word_cached = functools.lru_cache(_MAX_CACHED_WORDS)(
            lambda word: [*self._encode_word(word)]
        )

    def encode(self, text: str, max_ids: int | None = None) -> list[int]:
        """Return the ids of `text`. With `max_ids`, stop encoding after that many ids."""
        words = (
            self._encode_word(word)
            if len(word) > _MAX_CACHED_WORD_LENGTH
            else self._encode_word_cached(word)
            for word in map(re.Match.group, _WORD.finditer(text))
        )
        return list(itertools.islice(itertools.chain.from_iterable(words), max_ids))

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text that `ids` stand for. Ids outside the vocabulary are skipped."""
        valid_ids = range(len(self.subwords))
        joined = "".join([self.subwords[number] for number in ids if number in valid_ids])
        parts = []
        after_word = False
        for escaped in filter(None, joined.split("_")):
            token = _ESCAPE.sub(_unescape, escaped) if "\\" in escaped else escaped
            is_word = token[0].isalnum()
            parts.append(f" {token}" if is_word and after_word else token)
            after_word = is_word
        return "".join(parts)

    def _encode_word(self, word: str) -> Iterator[int]:
        """Yield the subword ids of one word, greedily. Raise `ValueError` if no subword matches."""
        escaped = "".join(map(self._escape, word)) + "_"
        start = 0
        while start < len(escaped):
            subword = escaped[start : start + self._max_subword_length]
            while subword and subword not in self.ids:
                subword = subword[:-1]
            if not subword:
                raise ValueError(f"it has no subword for {escaped[start]!r}")
            yield self.ids[subword]
            start += len(subword)

    def _escape(self, character: str) -> str:
        """Return `character`, escaped if it is a backslash, `_` or outside the alphabet."""
        if character in "\\_":
            return "\\u" if character == "_" else "\\\\"
        return character if character in self.alphabet else f"\\{ord(character)};"


def _unescape(escape: re.Match[str]) -> str:
    """Return the character that a matched escape sequence stands for."""
    if not escape[1].endswith(";"):
        return "_" if escape[1] == "u" else "\\"
    # Eight digits are enough to be out of range.
    code = int(escape[1][:-1].lstrip("0")[:8] or 0)
    return chr(code) if code <= sys.maxunicode else INVALID_CHARACTER


class PretrainedEncoder:
    """The tokenizer of a pretrained model, with its ids shifted up past T2T's reserved ids.

    The special tokens that enclose a text are added by the model, so that a truncated text has them
    too.
    """

    def __init__(self, file: Path, kind: type[PretrainedVocabulary] = PretrainedVocabulary) -> None:
        if (vocabulary := kind.read(file)) is None:
            raise FileNotFoundError(file)
        self.vocabulary = vocabulary
        self.vocab_size = vocabulary.architecture.tokens + RESERVED_IDS

    @functools.cached_property
    def _tokenizer(self) -> "CompiledTokenizer":
        """The tokenizer, loaded on first use."""
        # The serving-only install lacks this library, and a trainer does not need it.
        from tokenizers import Tokenizer

        return Tokenizer.from_str(self.vocabulary.tokenizer).compile()

    def encode(self, text: str) -> list[int]:
        """Return the ids of `text`, without enclosing special tokens."""
        encoding = self._tokenizer.encode(
            # The library takes only valid Unicode, which half of a surrogate pair is not.
            text.encode(errors="replace").decode(),
            add_special_tokens=False,
            # A text that spells out [SEP] does not end there.
            encode_special_tokens=True,
            padding=None,
            truncation=None,
        )
        return [number + RESERVED_IDS for number in encoding.ids]

    def decode(self, ids: list[int]) -> str:
        """Return the text of `ids`. It may lack case, accents, spacing and rare characters."""
        return self._tokenizer.decode([int(n) - RESERVED_IDS for n in ids if n >= RESERVED_IDS])


class TokenEncoder:
    """Maps whitespace-separated words to ids, like T2T's `TokenTextEncoder`.

    Words outside the vocabulary become the token `unknown`, or raise `KeyError` if that is None.
    With `reverse`, the ids are in reverse order.
    """

    def __init__(self, tokens: Sequence[str], unknown: str | None, *, reverse: bool) -> None:
        self.tokens = list(tokens)
        self.unknown = unknown
        self.reverse = reverse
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
    """Encodes each UTF-8 byte of a text as one id, after the reserved ids."""

    reserved_ids: int

    @property
    def pieces(self) -> list[bytes]:
        """The bytes that each id decodes to, indexed by id."""
        return [
            *map(str.encode, reserved_tokens(self.reserved_ids)),
            *map(int.to_bytes, range(256)),
        ]

    def encode(self, text: str) -> list[int]:
        return [byte + self.reserved_ids for byte in text.encode()]

    def decode(self, ids: list[int]) -> str:
        pieces = self.pieces
        return b"".join(pieces[n] for n in ids if n < len(pieces)).decode(errors="replace")


@dataclass(frozen=True)
class NumberEncoder:
    """Encodes a text of whitespace-separated integers as those integers, after the reserved ids."""

    reserved_ids: int

    def encode(self, text: str) -> list[int]:
        return [int(word) + self.reserved_ids for word in text.split()]

    def decode(self, ids: list[int]) -> str:
        names = reserved_tokens(self.reserved_ids)
        return " ".join(names[n] if n < len(names) else str(n - len(names)) for n in ids)


@dataclass(frozen=True)
class LabelEncoder:
    """Encodes a class label as a single id: its index in `labels`."""

    labels: list[str]

    def encode(self, text: str) -> list[int]:
        return [self.labels.index(text)]

    def decode(self, ids: list[int]) -> str:
        return self.labels[ids[0]]


def reserved_tokens(count: int) -> list[str]:
    """Return the text of each of the first `count` reserved ids. Those after `<EOS>` are empty."""
    return [*_RESERVED_TOKENS, *[""] * count][:count]


def load_encoder(spec: EncoderSpec, assets: Path) -> Encoder:
    """Build the encoder that `spec` describes, reading any vocabulary file from `assets`.

    Raises `ValueError` for a kind of encoder that is not implemented here.
    """
    match spec.kind:
        case "subwords":
            return SubwordEncoder(
                [_strip_quotes(line) for line in _read_lines(assets / str(spec.file))]
            )
        case "pretrained":
            return PretrainedEncoder(assets / str(spec.file))
        case "tokens":
            tokens = [line.strip() for line in _read_lines(assets / str(spec.file))]
            return TokenEncoder(tokens, spec.replace_oov, reverse=spec.reverse)
        case "bytes":
            return ByteEncoder(spec.reserved_ids)
        case "numbers":
            return NumberEncoder(spec.reserved_ids)
        case "labels":
            return LabelEncoder(spec.labels)
    raise ValueError(f"an encoder of the kind {spec.kind} does not encode text")


def _read_lines(file: Path) -> list[str]:
    """Return a vocabulary file's lines as TensorFlow reads them, without any carriage return.

    Raises `ValueError` if the file does not end with a newline, which means that it is truncated.
    """
    *lines, rest = file.read_bytes().decode().replace("\r", "").split("\n")
    if rest or not lines:
        raise ValueError(f"{file.name} is cut short")
    return lines


def _strip_quotes(line: str) -> str:
    """Return a line of a subword vocabulary without the quotes around the subword."""
    line = line.rstrip()
    return line[1:-1] if line[:1] in "'\"" and line[:1] == line[-1:] else line
