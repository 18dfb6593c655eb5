"""Finds a glossary's terms in a text."""

import unicodedata
from collections.abc import Iterable, Iterator

import regex

from t2tflow._config.text import UNSEGMENTED_SCRIPTS
from t2tflow._inference.translation.spans import Found, Span

# In a script without spaces, a term may begin at any character. The term "can" is not in "can't".
_TOKEN = regex.compile(rf"[^\W{UNSEGMENTED_SCRIPTS}]++(?:['’][tT]\b)?|\S")  # noqa: RUF001


def _key(token: str) -> str:
    """Return what is equal for all spellings of a token."""
    return unicodedata.normalize("NFC", token).casefold().replace("’", "'")  # noqa: RUF001


class Glossary:
    """Terms, each with the translation that it must get.

    A term matches whole words, and the longest one wins. A term in lower case matches in any case.
    One with a capital matches only as it is written, or all in capitals.
    """

    def __init__(self, entries: Iterable[tuple[str, str]]) -> None:
        self._entries: dict[tuple[str, ...], list[tuple[str, str]]] = {}
        self._lengths: dict[str, set[int]] = {}
        """For each first token of a term, the numbers of tokens that such terms have."""
        for source, target in entries:
            tokens = tuple(map(_key, _TOKEN.findall(source)))
            self._entries.setdefault(tokens, []).append((source, target))
            self._lengths.setdefault(tokens[0], set()).add(len(tokens))

    def find_terms(self, text: str) -> Iterator[Found]:
        """Yield the terms in `text`, in their order."""
        tokens = list(_TOKEN.finditer(text))
        keys = [_key(token[0]) for token in tokens]
        end = 0
        for index, token in enumerate(tokens):
            if token.start() < end:
                continue
            for length in sorted(self._lengths.get(keys[index], ()), reverse=True):
                stop = tokens[min(index + length, len(tokens)) - 1].end()
                entries = self._entries.get(tuple(keys[index : index + length]), ())
                if span := _choose_entry(entries, text[token.start() : stop]):
                    yield Found(token.start(), stop, span)
                    end = stop
                    break


def _choose_entry(entries: Iterable[tuple[str, str]], written: str) -> Span | None:
    """Return the span for the entry that suits a term as it is `written`, or None."""
    if "\n" in written or "\t" in written:
        return None

    def capitals_of(text: str) -> list[bool]:
        return [character.isupper() for character in text if character.isalpha()]

    for source, target in sorted(entries, key=lambda entry: entry[0].islower()):
        if capitals_of(source) == capitals_of(written):
            return Span(target, "term", source=source)
        if written.isupper() and len(written) > 1:
            return Span(target.upper(), "term", source=source)
        if source.islower():
            return Span(target, "term", source=source, has_capital=written[0].isupper())
    return None
