"""Tests of what datagen finds out about text-to-text data, and of the markers that it adds."""

import itertools
import random
from collections import Counter

import dates
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy_language import DICTIONARY, make_pairs

from t2tflow._inference.translation.spans import (
    CLOSING_MARKERS,
    MARKERS,
    OPENING_MARKERS,
    VALUE_MARKERS,
)
from t2tflow._runtime.translation.augmentation import mark_pair
from t2tflow._runtime.translation.lexicon import align, learn_lexicon
from t2tflow._runtime.translation.profiling import inherit_profile, profile_pairs, sample_pairs

PAIRS = make_pairs(900)
LEXICON = learn_lexicon(PAIRS)
ALL_KINDS = ["placeholder", "tag", "entity", "address", "code", "number", "emoji"]


def profile(pairs):
    sample = sample_pairs(pairs)
    return profile_pairs(sample, learn_lexicon(sample))


def grouped(separator=" "):
    """Return texts of one to four sentences, each with the list of their translations."""
    groups = (PAIRS[start : start + 1 + start % 4] for start in range(0, 900, 5))
    return [(separator.join(s for s, _ in group), [t for _, t in group]) for group in groups]


def test_sentences_get_all_the_handling():
    data = profile(PAIRS).parallel
    assert (data.unit, data.usual_case) == ("sentence", "sentence")
    assert (data.protected, data.frequent) == (ALL_KINDS, [])
    assert data.cases == ["capitals", "title", "emphasis"]


def test_the_profile_does_not_depend_on_the_order_of_the_examples():
    assert profile(PAIRS[::-1]) == profile(PAIRS)


@pytest.mark.parametrize(
    "pairs",
    [
        dates.make_pairs(900),
        [(source, targets[0]) for source, targets in grouped()],
        [(source, " ".join(source.split()[-3:])) for source, _ in grouped()],
        [(source, reply) for (source, _), (_, reply) in itertools.pairwise(PAIRS)],
        [(word[::-1], word) for source, _ in PAIRS for word in source.split()],
        [(source, " ".join(source.split()[::2])) for source, _ in PAIRS],
        PAIRS[:10],
    ],
    ids=["dates", "first sentences", "titles", "replies", "single words", "compressed", "too few"],
)
def test_other_tasks_get_none(pairs):
    assert profile(pairs).parallel is None


@pytest.mark.parametrize(("separator", "unit"), [(" ", "line"), ("\n", "text")])
def test_a_model_of_paragraphs_gets_them_whole(separator, unit):
    pairs = [(source, separator.join(targets)) for source, targets in grouped(separator)]
    assert profile(pairs).parallel.unit == unit


@pytest.mark.parametrize(
    ("source_end", "target_end", "changed"),
    [(" 5 km", " fünf km", "number"), (" <b>x</b>", " x", "tag"), ("", " <b>x</b>", "tag")],
)
def test_a_kind_of_span_that_the_task_changes_is_not_protected(source_end, target_end, changed):
    pairs = [(f"{s} {{n}}{source_end}", f"{t} {{n}}{target_end}") for s, t in PAIRS[:100]]
    data = profile(pairs + PAIRS[100:]).parallel
    assert data.protected == [kind for kind in ALL_KINDS if kind != changed]
    assert data.frequent == ["placeholder"]


def test_case_is_left_to_a_model_that_corrects_it_or_has_seen_plenty():
    assert profile([(source.lower(), source) for source, _ in PAIRS]).parallel.cases == []
    shouted = [(source.upper(), target.upper()) for source, target in PAIRS[:90]]
    assert profile(shouted + PAIRS[90:]).parallel.cases == ["title", "emphasis"]


def test_a_word_of_fewer_than_three_examples_stays_out_of_the_profile():
    names = ["Zebulon", "Zebulon", "Quincy", "Quincy", "Quincy"]
    named = [(f"{s} {name}", f"{t} {name}") for (s, t), name in zip(PAIRS, names, strict=False)]
    stored = profile(PAIRS[5:] + named + named).model_dump_json()
    assert "Quincy" in stored and "Zebulon" not in stored


def test_a_fine_tuned_model_keeps_what_its_parent_knew():
    parent = profile([(f"{source} Really, Kim?", f"{t} Wirklich, Kim?") for source, t in PAIRS])
    child = inherit_profile(profile(PAIRS[:50]), PAIRS[:50], parent)
    assert child.max_length == parent.max_length
    assert "Kim" in child.parallel.words and "?" in child.parallel.symbols


@pytest.mark.parametrize(
    ("pairs", "translates"),
    [(PAIRS[:15], True), (list(DICTIONARY.items()), True), (dates.make_pairs(99), False)],
)
def test_a_few_pairs_or_single_words_leave_a_translator_one(pairs, translates):
    assert bool(inherit_profile(profile(pairs), pairs, profile(PAIRS)).parallel) == translates


def test_a_rare_kind_of_span_that_always_changes_is_not_protected():
    pairs = make_pairs(2000)
    pairs[:25] = [(f"{s} kim@example.org", f"{t} ADDRESS") for s, t in pairs[:25]]
    assert "address" not in profile(pairs).parallel.protected


def test_a_task_that_adds_full_stops_is_recognized():
    assert profile([(source[:-1], target) for source, target in PAIRS]).parallel.adds_stops
    assert not profile(PAIRS).parallel.adds_stops


def test_words_are_aligned_with_their_translations():
    for source, target in PAIRS[:50]:
        links = align(source, target, LEXICON)
        words = {source[slice(*s)].lower(): target[slice(*t)].lower() for s, t in links}
        assert len(words) >= 3 and words.items() <= DICTIONARY.items()


def test_only_spans_that_both_sides_have_become_markers():
    pair = "Give <b>%s</b> 5 of {n}.", "Von {n} gib fünf <b>%s</b>."
    first, second, opening, closing = *VALUE_MARKERS[:2], OPENING_MARKERS[0], CLOSING_MARKERS[0]
    assert mark_pair(*pair, ALL_KINDS, {}, augments=False) == (
        f"Give {opening} {first} {closing} 5 of {second}.",
        f"Von {second} gib fünf {opening} {first} {closing}.",
    )


@given(st.integers())
def test_made_up_markers_are_on_both_sides_around_the_same_words(seed):
    (pair,) = make_pairs(1, random.Random(seed))
    source, target = mark_pair(*pair, ALL_KINDS, LEXICON, augments=True)
    assert (source, target) == mark_pair(*pair, ALL_KINDS, LEXICON, augments=True)
    assert Counter(filter(MARKERS.count, source)) == Counter(filter(MARKERS.count, target))
    for opening, closing in zip(OPENING_MARKERS, CLOSING_MARKERS, strict=True):
        inside = [
            text.partition(opening)[2].partition(closing)[0].lower().split()
            for text in (source, target)
        ]
        assert sorted(DICTIONARY.get(word, word) for word in inside[0]) == sorted(inside[1])


def test_made_up_markers_never_replace_a_real_span():
    for pair in PAIRS[:300]:
        marked = mark_pair(
            *(t.replace(" ", " %s ") for t in pair), ALL_KINDS, LEXICON, augments=True
        )
        source, target = (Counter(filter(MARKERS.count, text)) for text in marked)
        assert source == target


def test_most_training_pairs_and_all_evaluation_pairs_stay_plain():
    def share_changed(augments):
        marked = (mark_pair(*pair, ALL_KINDS, LEXICON, augments=augments) for pair in PAIRS)
        return sum(new != old for new, old in zip(marked, PAIRS, strict=True)) / len(PAIRS)

    assert 0.1 < share_changed(True) < 0.4 and share_changed(False) == 0
