"""Puts a sentence's spans into its translation, each exactly once, whatever the model wrote."""

import bisect
import math
from collections import defaultdict, deque
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import regex

from t2tflow._config.text import UNSEGMENTED_SCRIPTS
from t2tflow._inference.translation.casing import SentenceCase, apply_case, capitalize
from t2tflow._inference.translation.spans import (
    MARKERS,
    SLOT,
    Found,
    Masked,
    Span,
    find_spans,
    pair_tags,
)
from t2tflow._records.text_profile import SpanKind

_ANY_MARKER = regex.compile(f"[{MARKERS}{SLOT}]")
# This stands for a part of the output that is to be removed. It is a marker, because no text has
# one of its own once the spans are found.
_SURPLUS = MARKERS[0]
_QUOTED_SURPLUS = regex.compile(rf"""[»«„“"'(]{_SURPLUS}[«»“”"')]""")
_SURPLUS_BEFORE_PUNCTUATION = regex.compile(
    f"(?<![ {_SURPLUS}]) *+{_SURPLUS}[ {_SURPLUS}]*(?=[.,;:!?)])"
)
# A model may write "2" for "two", but a span of these kinds that its input lacks is always wrong.
_NEVER_INVENTED = ("placeholder", "tag", "boundary", "address", "emoji")
# A term that the model writes out may have one of these endings, as "Hundes" and "rojas" do.
_INFLECTION = r"(?:e[mnrs]?|[ao]s?|[insx])?"
_UNSEGMENTED = regex.compile(f"[{UNSEGMENTED_SCRIPTS}\u3000-\u303f\uff00-\uff65]")
_WORD = regex.compile(rf"[{UNSEGMENTED_SCRIPTS}]|[^\s{SLOT}{UNSEGMENTED_SCRIPTS}]*\w")
_ADDED_STOP = regex.compile(rf"(?<!\.)[.。](?=[ {MARKERS}]*\Z)")
_ENDS_AN_ADDRESS = regex.compile(r"""[.,;:!?'")\]”“»«]*+(?:\s|\Z)|[\u3000-\u303f\uff00-\uff65]""")


class Sentence(NamedTuple):
    """A sentence as it goes to the model, with all that its translation has to get back."""

    source: Masked
    stand_ins: Mapping[Span, str]
    """What the model sees in the place of each span: a marker, a text, or nothing."""
    kinds: Collection[SpanKind] = ()
    """The kinds of span that are protected, and that the model therefore may not make up."""
    case: SentenceCase | None = None
    is_capitalized: bool = False
    """Whether a term at the start of the sentence, or of its translation, gets a capital."""
    drops_stop: bool = False
    """Whether a full stop that the model adds at the end is removed."""

    @property
    def model_input(self) -> str:
        """The text that the model translates."""
        return self.source.for_model(self.stand_ins) if self.source.spans else self.source.text


class Restored(NamedTuple):
    """A finished translation of a sentence."""

    text: str
    placed_by_rule: Sequence[Span] = ()
    """The spans that the model lost, or that could not stay where it put them."""
    had_inventions: bool = False
    """Whether a span that the model made up or repeated was removed."""


def restore(sentence: Sentence, output: str, reserved: str = "") -> Restored:
    """Return the model's `output` with the sentence's spans and case.

    Protected spans that the model made up are removed. So are the `reserved` characters, such as a
    lone % in a format string.
    """
    source, kinds = sentence.source, sentence.kinds
    if sentence.drops_stop:
        output = _ADDED_STOP.sub("", output)
    if not (source.spans or reserved or _ANY_MARKER.search(output) or find_spans(output, kinds)):
        return Restored(apply_case(output, sentence.case))

    carried, capitalized_terms = _find_carried_spans(sentence, output)
    marked = _mark_inventions(carried, source, kinds, reserved)
    target = _remove_surplus(marked)
    missing = [span for span in source.spans if span not in target.spans]
    word_starts = [match.start() for match in _WORD.finditer(source.text)] if missing else []
    offsets = source.offsets()
    for span in missing:
        position = bisect.bisect(word_starts, offsets[span]) / max(1, len(word_starts))
        target = _insert(target, span, position, source.text[: offsets[span]].rstrip()[-1:])
    target, moved = _repair_order(target, source)
    target = _apply_case(_fix_spacing(target, source), sentence, capitalized_terms)
    by_rule = [span for span in (*missing, *moved) if span.text.strip()]
    return Restored(target.unmasked(), list(dict.fromkeys(by_rule)), _SURPLUS in marked.text)


def _find_carried_spans(sentence: Sentence, output: str) -> tuple[Masked, list[Span]]:
    """Return the output with a slot for each span that it has, and `_SURPLUS` for other markers.

    Also return the spans that the model wrote out with a capital.
    """
    waiting: defaultdict[str, deque[Span]] = defaultdict(deque)
    patterns = {}
    for span in sentence.source.spans:
        stand_in = sentence.stand_ins[span]
        if _ANY_MARKER.fullmatch(stand_in):
            waiting[stand_in].append(span)
        elif stand_in:
            waiting[span.text.casefold()].append(span)
            patterns[span.text] = _literal_pattern(span.text, has_case=not output.islower())

    longest_first = (patterns[text] for text in sorted(patterns, key=len, reverse=True))
    pattern = regex.compile(
        "|".join([*longest_first, _ANY_MARKER.pattern]), regex.IGNORECASE | regex.FULLCASE
    )
    spans, capitalized = [], []

    def take(match: regex.Match[str]) -> str:
        if queue := waiting.get(match[0].casefold()):
            spans.append(queue.popleft())
            if match[0][0].isupper():
                capitalized.append(spans[-1])
            return SLOT
        return _SURPLUS if _ANY_MARKER.match(match[0]) else match[0]

    return Masked(pattern.sub(take, output), spans), capitalized


def _literal_pattern(text: str, *, has_case: bool) -> str:
    """Return a pattern for a span that the model writes out as whole words.

    In an output that `has_case`, a capital counts: the noun "Essen" is not the verb "essen".
    """
    pattern = regex.escape(text)
    if has_case and text[0].isupper() and not text.isupper():
        pattern = rf"(?-i:(?!\p{{Ll}})){pattern}"
    if text[0].isalnum() and not _UNSEGMENTED.match(text):
        pattern = rf"(?<![^\W_{UNSEGMENTED_SCRIPTS}]|\d[.,]){pattern}"
    if text[-1].isdigit():
        return rf"{pattern}(?![.,]?\d)"
    if text[0].isalpha() and text[-1].isalpha() and not _UNSEGMENTED.match(text[-1]):
        return rf"{pattern}(?={_INFLECTION}(?![^\W\d_{UNSEGMENTED_SCRIPTS}]))"
    return pattern


def _mark_inventions(
    target: Masked, source: Masked, kinds: Collection[SpanKind], reserved: str
) -> Masked:
    """Put `_SURPLUS` in the place of made-up or repeated spans, and of the reserved characters."""
    protected = {span.text for span in source.spans}

    def mark(part: str) -> str:
        invented = [
            Found(start, end, Span(_SURPLUS, span.kind))
            for start, end, span in find_spans(part, kinds)
            if span.kind in _NEVER_INVENTED or span.text in protected
            if span.text not in source.text
        ]
        part = Masked(part).with_spans(invented).unmasked()
        return part.translate(dict.fromkeys(map(ord, reserved), _SURPLUS))

    return target._replace(text=SLOT.join(map(mark, target.text.split(SLOT))))


def _remove_surplus(target: Masked) -> Masked:
    """Remove each `_SURPLUS`, with the quotation marks and the spaces that it would leave over."""
    text = _SURPLUS_BEFORE_PUNCTUATION.sub("", _QUOTED_SURPLUS.sub(_SURPLUS, target.text))
    # What is left must not grow together into a new span.
    return target._replace(text=regex.sub(" {2,}", " ", text.replace(_SURPLUS, " ")).strip())


def _insert(target: Masked, span: Span, position: float, preceding: str) -> Masked:
    """Insert a span between two words, after the share `position` of all the words.

    `preceding` is the last character before the span in the input. If that is a punctuation mark,
    the span stays behind it.
    """
    text = target.text
    words = [match.span() for match in _WORD.finditer(text)] or [(len(text), len(text))]
    # Tags are rounded outwards, so that they enclose a word.
    rounding = math.floor if span.opens else math.ceil if span.closes else round
    count = int(rounding(position * len(words)))
    follows_word = count == len(words) or (span.closes and count > 0)
    offset = words[count - 1][1] if follows_word else words[count][0]
    if follows_word and preceding != SLOT and text.startswith(preceding, offset):
        offset += len(preceding)
    while follows_word and text.startswith(f" {SLOT}", offset):
        offset += 2

    before, after = text[:offset], text[offset:]
    spans = list(target.spans)
    spans.insert(before.count(SLOT), span)
    if follows_word:
        return Masked(f"{before} {SLOT}{after}".strip(), spans)
    gap = " " if before.endswith(SLOT) else ""
    return Masked(f"{before}{gap}{SLOT} {after}".strip(), spans)


def _repair_order(target: Masked, source: Masked) -> tuple[Masked, list[Span]]:
    """Put tags and unnamed placeholders into the input's order, if theirs would change the meaning.

    Also return the spans that had to move.
    """
    spans = list(target.spans)
    pairs = pair_tags(source.spans)
    tags = [span for span in source.spans if span.opens or span.closes]
    may_swap = 2 * len(pairs) == len(tags) and pair_tags(spans) == pairs
    arguments = [span for span in source.spans if span.takes_next_argument]
    groups = [[] if may_swap else tags, arguments]
    if not set(tags).isdisjoint(arguments):
        groups = [[span for span in source.spans if span in tags or span in arguments]]
    moved = []
    for group in groups:
        slots = [index for index, span in enumerate(spans) if span in group]
        for index, span in zip(slots, group, strict=True):
            if spans[index] is not span:
                moved.append(span)
            spans[index] = span
    return target._replace(spans=spans), moved


def _fix_spacing(target: Masked, source: Masked) -> Masked:
    """Make each span touch what it did in the input, and set it off from other words."""
    was = _neighbours(source, "")
    now = _neighbours(target, " ")
    parts = target.text.split(SLOT)
    for index, span in enumerate(target.spans):
        before, after = parts[index : index + 2]
        if _touches(span, was[span][0], now[span][0], is_inside=bool(span.closes)):
            before = before.rstrip(" ")
        elif before[-1:].isalnum() or before.endswith(("%", "$")):
            before = f"{before} "
        if _touches(span, was[span][1], now[span][1], is_inside=bool(span.opens)):
            after = after.lstrip(" ")
        elif span.kind == "address" and not _ENDS_AN_ADDRESS.match(after):
            after = f" {after}"
        parts[index : index + 2] = before, after
    return target._replace(text=SLOT.join(parts))


def _neighbours(text: Masked, ignored: str) -> dict[Span, tuple[str | Span, str | Span]]:
    """Return the character or span on each side of each span, looking past `ignored` characters."""
    parts = [part.strip(ignored) for part in text.text.split(SLOT)]
    spans: list[str | Span] = ["", *text.spans, ""]
    return {
        span: (parts[index][-1:] or spans[index], parts[index + 1][:1] or spans[index + 2])
        for index, span in enumerate(text.spans)
    }


def _touches(span: Span, was: str | Span, now: str | Span, *, is_inside: bool) -> bool:
    """Return True if no space belongs between a span and what is `now` on one side of it.

    `was` stood there in the input. `is_inside` says that this is the inner side of a tag.
    """
    if span.kind == "line break" or (isinstance(now, str) and _UNSEGMENTED.match(now)):
        return True
    if isinstance(was, str) and not was.strip():
        return False
    if is_inside or was == now:
        return True
    # The "s" of "<b>dog</b>s" is translated away, and the next word must not take its place.
    if span.opens or span.closes:
        return False
    is_word = [isinstance(side, str) and side.isalnum() for side in (was, now)]
    return all(is_word) and not _UNSEGMENTED.match(str(was))


def _apply_case(target: Masked, sentence: Sentence, capitalized: Collection[Span]) -> Masked:
    """Give the translation's words, and a glossary's terms among them, the input's case."""
    parts = apply_case(target.text, sentence.case).split(SLOT)
    spans = list(target.spans)
    is_emphasized = False
    for index, span in enumerate(spans):
        if span.kind == "emphasis":
            is_emphasized = bool(span.opens)
        elif span.kind == "term":
            text = apply_case(span.text, sentence.case)
            starts_sentence = index == 0 and not any(map(str.isalnum, parts[0]))
            if span in capitalized or (starts_sentence and sentence.is_capitalized):
                text = capitalize(text)
            spans[index] = Span(text, "term")
        if is_emphasized:
            parts[index + 1] = parts[index + 1].upper()
    return Masked(SLOT.join(parts), spans)
