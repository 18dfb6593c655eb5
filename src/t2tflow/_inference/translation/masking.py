"""Decides which parts of an input one model must not translate, and what it sees instead."""

import bisect
import itertools
import string
from collections.abc import Iterator, Sequence
from dataclasses import replace

import regex

from t2tflow._config.text import UNSEGMENTED_SCRIPTS, normalize_text
from t2tflow._inference.encoders import SubwordEncoder
from t2tflow._inference.translation.glossary import Glossary
from t2tflow._inference.translation.sentences import find_wrapped_lines
from t2tflow._inference.translation.spans import (
    MARKERS,
    SLOT,
    SYNTAX_KINDS,
    Found,
    Masked,
    Span,
    assign_markers,
    find_spans,
    join_adjacent,
)
from t2tflow._records.text_profile import ParallelText

_WORD_OR_GRAPHEME = regex.compile(rf"[^\W_{UNSEGMENTED_SCRIPTS}]++|\S\p{{M}}*+")
_ODD_SPACES = regex.compile(r"\s{2,}|[^\S ]")
# An apostrophe within a word, or a plural's, is no symbol to carry, however it is written.
_APOSTROPHE = regex.compile(
    r"(?<=\w)(?:’|&\#39;|&\#x27;|&apos;|&rsquo;)(?=\w)|’(?<=s’)(?= \w)(?<!‘.{0,200})"  # noqa: RUF001
)
_QUOTES = ('""', "''", "()")
_AFTER_PUNCTUATION = regex.compile(r"(?<=^|[,:;] )", regex.MULTILINE)
_HYPHEN_BEFORE_WORD = regex.compile(r"-\p{L}")


def has_markers(subwords: Sequence[str]) -> bool:
    """Return True if a vocabulary has a token for each marker, which its model was trained on."""
    return {f"{marker}_" for marker in MARKERS}.issubset(subwords)


class Masker:
    """Masks the inputs of a model that was trained on translations.

    `vocabulary` is None unless the model has a vocabulary of subwords.
    """

    def __init__(self, data: ParallelText, vocabulary: SubwordEncoder | None) -> None:
        self._data = data
        self._has_markers = vocabulary is not None and has_markers(vocabulary.subwords)
        self._known: set[str] | None = None
        """The letters and digits of the vocabulary, and the symbols of the training inputs."""
        if vocabulary:
            symbols = set(data.symbols) - {SLOT}
            known = {each for each in vocabulary.alphabet if each.isalnum() or each in symbols}
            self._known = (known - set(MARKERS)) | set(string.whitespace)

    def mask(self, text: str, glossary: Glossary | None) -> Masked:
        """Return the text with its protected spans, terms and unknown characters masked."""
        found = [
            each
            for each in find_spans(text, self._data.protected)
            if not _APOSTROPHE.match(text, each.start)
        ]
        if glossary:
            found = _add_terms(found, list(glossary.find_terms(text)))
        if self._data.unit != "text":
            found = add_where_free(found, find_wrapped_lines(text))
        if self._known and not self._known.issuperset(text):
            found = sorted([*found, *self._find_unknown(text, found)], key=lambda each: each.start)
        found = add_where_free(found, find_slots(text))
        if not found:
            return Masked(text)
        found = [_as_bracket(text, each) for each in join_adjacent(text, found)]
        if not self._has_markers:
            found = list(self._with_punctuation(text, found))
        return Masked(text).with_spans(found)

    def _find_unknown(self, text: str, found: Sequence[Found]) -> Iterator[Found]:
        """Yield, between the spans, each unknown symbol and each word with an unknown letter."""
        apostrophes = (range(*match.span()) for match in _APOSTROPHE.finditer(text))
        in_apostrophe = set(itertools.chain.from_iterable(apostrophes))
        starts = [0, *(each.end for each in found)]
        for start, end in zip(starts, [*(each.start for each in found), len(text)], strict=True):
            for match in _WORD_OR_GRAPHEME.finditer(text, start, end):
                if not (self._is_known(match[0]) or match.start() in in_apostrophe):
                    yield Found(*match.span(), Span(match[0], "unknown"))

    def _is_known(self, text: str) -> bool:
        """Return True if the model knows each character of `text`, at least in lower case."""
        known = self._known
        if known is None or known.issuperset(text):
            return True
        return all(
            each in known or each.lower() in known for each in normalize_text(text, "normal")
        )

    def _with_punctuation(self, text: str, found: Sequence[Found]) -> Iterator[Found]:
        """Yield the spans. Those that the model will not see take in their own punctuation.

        That is the quotation marks of `"%s"`, the hyphen of `5-year`, or the colon of `%s: failed`.
        """
        free_from = 0
        for index, (start, end, span) in enumerate(found, 1):
            next_start = found[index].start if index < len(found) else len(text)
            if end < next_start and not (self._is_shown(span) or span.opens or span.closes):
                is_own_clause = text[end] in ",:;" and _AFTER_PUNCTUATION.match(text, start)
                if start > free_from and text[start - 1] + text[end] in _QUOTES:
                    start, end = start - 1, end + 1
                elif is_own_clause or _HYPHEN_BEFORE_WORD.match(text, end):
                    end += 1
                span = replace(span, text=text[start:end])
            free_from = end
            yield Found(start, end, span)

    def _is_shown(self, span: Span) -> bool:
        """Return True if a model without markers has learnt to copy such a span."""
        return span.kind == "term" or (
            span.kind in self._data.frequent and self._is_known(span.text)
        )

    def normalize(self, text: str) -> str:
        """Return the words between spans with spaces and apostrophes as the model knows them."""
        text = _ODD_SPACES.sub(" ", normalize_text(text, "normal"))
        return _APOSTROPHE.sub(self._known_apostrophe, text)

    def _known_apostrophe(self, match: regex.Match[str]) -> str:
        """Return an apostrophe as it is if the training inputs have it so, or else a plain one."""
        if len(match[0]) == 1:
            return match[0] if match[0] in self._data.symbols else "'"
        return "'" if "entity" in self._data.protected else match[0]

    def lower_unknown_capitals(self, text: str) -> str:
        """Return the text with each capital that the vocabulary lacks in lower case."""
        if self._known is None or self._known.issuperset(text):
            return text
        return "".join(each if each in self._known else each.lower() for each in text)

    def stand_ins(self, spans: Sequence[Span]) -> dict[Span, str]:
        """Return what the model sees in the place of each span: a marker, its text or nothing."""
        hidden = dict.fromkeys(spans, "")
        if self._has_markers:
            return hidden | assign_markers([span for span in spans if span.kind != "line break"])
        return hidden | {span: span.text for span in spans if self._is_shown(span)}


def find_slots(text: str) -> list[Found]:
    """Return a span for each `SLOT` that an input has of its own."""
    matches = regex.finditer(SLOT, text) if SLOT in text else ()
    return [Found(*match.span(), Span(SLOT, "unknown")) for match in matches]


def _as_bracket(text: str, found: Found) -> Found:
    """Make an unknown symbol on one side of a word, such as a quotation mark, act like a tag."""
    start, end, span = found
    if span.kind != "unknown" or any(map(str.isalnum, span.text)):
        return found
    before, after = text[start - 1 : start] if start else "", text[end : end + 1]
    if after.isalnum() and not before.isalnum():
        return found._replace(span=replace(span, opens="symbol"))
    if before.strip() and not after.isalnum():
        return found._replace(span=replace(span, closes="symbol"))
    return found


def _overlapping(found: Sequence[Found], other: Found) -> Sequence[Found]:
    """Return those of the ordered spans that share a character with `other`."""
    first = bisect.bisect_right(found, other.start, key=lambda each: each.end)
    return found[first : bisect.bisect_left(found, other.end, key=lambda each: each.start)]


def add_where_free(found: list[Found], more: Sequence[Found]) -> list[Found]:
    """Return `found` and those of `more` that overlap none of them, in the order of the text."""
    free = [each for each in more if not _overlapping(found, each)]
    return sorted([*found, *free], key=lambda each: each.start) if free else found


def _add_terms(found: Sequence[Found], terms: Sequence[Found]) -> list[Found]:
    """Return the spans and the terms. A term such as "Windows 11" takes in a number or a name."""

    def takes_in(term: Found, inner: Found) -> bool:
        is_within = term.start <= inner.start and inner.end <= term.end
        return is_within and inner.span.kind not in SYNTAX_KINDS

    usable = [t for t in terms if all(takes_in(t, inner) for inner in _overlapping(found, t))]
    return add_where_free(usable, found)
