"""T2T's subword encoding, without T2T.

Text is split into runs of letters and numbers, and runs of anything else. Each run is escaped,
closed with `_`, and spelt with the longest subwords that fit, from the left.
"""

import functools
import itertools
import re
import sys
from collections.abc import Iterator, Sequence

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
