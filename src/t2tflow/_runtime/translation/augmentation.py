"""Rewrites training pairs with markers, which teaches a model to carry protected spans.

The placeholders, tags and numbers that a pair really has become markers, as they do in serving.
Most data has too few of them, so some pairs also get made-up ones, at words that translate each
other. Everything random is seeded by the pair, so that a dataset is always the same.
"""

import random
from collections import defaultdict, deque
from collections.abc import Collection, Sequence

from t2tflow._inference.translation.spans import (
    MARKERS,
    SLOT,
    Found,
    Masked,
    Span,
    assign_markers,
    find_spans,
    join_adjacent,
)
from t2tflow._records.text_profile import SpanKind
from t2tflow._runtime.translation.lexicon import Lexicon, Link, align

# This share of the pairs stays as it is, for `--raw` and for TF Serving, which have no markers.
_LITERAL_SHARE = 0.1
_AUGMENTED_SHARE = 0.3
# An augmented pair gets one made-up span or pair of tags, and then further ones with this chance.
_CHANCE_OF_ANOTHER = 0.55
# A pair of tags has a placeholder or another pair inside with this chance.
_CHANCE_OF_NESTING = 0.25
# The most aligned words that each kind of change covers.
_MAX_LINKS = {"insert": 1, "replace": 2, "enclose": 3}
# A shorter word is probably an article or a preposition, which no placeholder stands for.
_MIN_REPLACED_LENGTH = 3


def mark_pair(
    source: str, target: str, kinds: Collection[SpanKind], lexicon: Lexicon, *, augments: bool
) -> tuple[str, str]:
    """Return a pair with markers for the spans that both sides have, and perhaps made-up ones."""
    rng = random.Random(f"{source}\0{target}".encode(errors="replace"))
    draw = rng.random() if augments else 1
    if draw < _LITERAL_SHARE or not {SLOT, *MARKERS}.isdisjoint(source + target):
        return source, target

    masked_source, masked_target = _mask_shared_spans(source, target, kinds)
    if draw < _LITERAL_SHARE + _AUGMENTED_SHARE:
        in_source, in_target = _invent_spans(masked_source.text, masked_target.text, lexicon, rng)
        masked_source = masked_source.with_spans(in_source)
        masked_target = masked_target.with_spans(in_target)
    if not masked_source.spans:
        return source, target
    markers = assign_markers(masked_source.spans)
    return masked_source.for_model(markers), masked_target.for_model(markers)


def _mask_shared_spans(
    source: str, target: str, kinds: Collection[SpanKind]
) -> tuple[Masked, Masked]:
    """Return both texts with the spans masked that they share. Equal ones pair up in order."""
    waiting: defaultdict[str, deque[Found]] = defaultdict(deque)
    for found in join_adjacent(source, find_spans(source, kinds)):
        waiting[found.span.text].append(found)
    in_source, in_target = [], []
    for found in join_adjacent(target, find_spans(target, kinds)) if waiting else ():
        if queue := waiting[found.span.text]:
            in_source.append(queue.popleft())
            in_target.append(found._replace(span=in_source[-1].span))
    return Masked(source).with_spans(in_source), Masked(target).with_spans(in_target)


def _invent_spans(
    source: str, target: str, lexicon: Lexicon, rng: random.Random
) -> tuple[list[Found], list[Found]]:
    """Return made-up spans for both texts. Only nested ones share a word."""
    links = align(source, target, lexicon)
    free = set(range(len(links)))
    in_source: list[Found] = []
    in_target: list[Found] = []
    while free and (not in_source or rng.random() < _CHANCE_OF_ANOTHER):
        first = rng.choice(sorted(free))
        action = rng.choice(list(_MAX_LINKS))
        chosen = range(first, first + rng.randint(1, _MAX_LINKS[action]))
        if not (free.issuperset(chosen) and _is_phrase(links, chosen)):
            chosen = chosen[:1]
        free.difference_update(chosen)
        extent = _extent([links[index] for index in chosen])
        words = source[slice(*extent.source)] + target[slice(*extent.target)]
        if action == "replace" and SLOT in words:
            # A real span between the words would be lost with them.
            action = "insert"
        edit = _make_edit(action, extent, rng)
        if action == "enclose" and rng.random() < _CHANCE_OF_NESTING:
            inner = _make_edit(rng.choice(("replace", "enclose")), links[rng.choice(chosen)], rng)
            edit = [[start, *more, end] for (start, end), more in zip(edit, inner, strict=True)]
        in_source += edit[0]
        in_target += edit[1]
    return in_source, in_target


def _extent(links: Sequence[Link]) -> Link:
    """Return the smallest parts of the two texts that hold all the linked words."""
    sources, targets = zip(*links, strict=True)
    return Link((min(sources)[0], max(sources)[1]), (min(targets)[0], max(targets)[1]))


def _is_phrase(links: Sequence[Link], chosen: range) -> bool:
    """Return True if no other word's translation lies between those of the chosen words."""
    start, end = _extent([links[index] for index in chosen]).target
    return sum(start <= link.target[0] < end for link in links) == len(chosen)


def _make_edit(action: str, places: Link, rng: random.Random) -> list[list[Found]]:
    """Return, for each of the two texts, the spans that replace, join or enclose its words."""
    if action == "enclose":
        opening, closing = Span("", "tag", opens="g"), Span("", "tag", closes="g")
        return [[Found(start, start, opening), Found(end, end, closing)] for start, end in places]
    value = Span("", "placeholder")
    if action == "replace" and places.source[1] - places.source[0] >= _MIN_REPLACED_LENGTH:
        return [[Found(start, end, value)] for start, end in places]
    side = rng.randrange(2)
    return [[Found(place[side], place[side], value)] for place in places]
