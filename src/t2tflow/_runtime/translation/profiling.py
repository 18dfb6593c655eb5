"""Finds out what is true of a text-to-text task's data, from a sample of its training pairs.

The task `translate` also learns summaries, dates and much else. So nothing is done to a model's
inputs unless its targets follow them as translations do, and the data does not speak against it.
"""

import heapq
import itertools
import statistics
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, get_args

import chardet
import numpy as np

from t2tflow._config.text import normalize_text
from t2tflow._inference.translation import casing
from t2tflow._inference.translation.sentences import count_sentences
from t2tflow._inference.translation.spans import Masked, find_spans
from t2tflow._records.text_profile import Case, ParallelText, SpanKind, TextProfile
from t2tflow._runtime.translation.lexicon import WORD, Lexicon, align

Pair = tuple[str, str]

_MAX_PAIRS = 30_000
_MAX_CHARACTERS = 5_000_000
# The slower measurements use only this many of the pairs.
_QUICK_PAIRS = 3000
_MIN_PAIRS = 20
# As in the vocabulary, a word must occur in three examples, which keeps out a person's name.
_MIN_EXAMPLES_PER_WORD = 3
_MIN_EXAMPLES_PER_SYMBOL = 5
# Translations reach 0.85 or more, and summaries, titles and replies stay far below.
_MIN_LENGTH_CORRELATION = 0.7
# Where all lengths are alike, most words on both sides must have a translation instead.
_MIN_ALIGNED_SHARE = 0.6
# What is rarer than this says nothing about the task, and a model hardly learns it.
_RARE_SHARE = 0.02
_MAX_CHANGED_PER_KEPT = 10
# A model learns to take a unit of text if this share of its inputs has more than one.
_SEVERAL_UNITS_SHARE = 0.2
# No limit on an input's length is lower, however short the training inputs are.
_MIN_MAX_LENGTH = 40


def sample_pairs(pairs: Iterable[Pair]) -> list[Pair]:
    """Return a sample with different inputs, which does not depend on the order of the pairs."""

    def position(pair: Pair) -> tuple[int, Pair]:
        return zlib.crc32(pair[0].encode(errors="replace")), pair

    sample = list(dict(heapq.nsmallest(_MAX_PAIRS, pairs, key=position)).items())
    sizes = itertools.accumulate(len(source) + len(target) for source, target in sample)
    return sample[: max(_MIN_PAIRS, sum(size <= _MAX_CHARACTERS for size in sizes))]


def profile_pairs(pairs: Sequence[Pair], lexicon: Lexicon) -> TextProfile:
    """Return the profile of the data that `pairs` are a sample of."""
    longest = np.quantile([len(source) for source, _ in pairs] or [0], 0.999)
    profile = TextProfile(max_length=max(_MIN_MAX_LENGTH, int(longest)))
    quick = pairs[:_QUICK_PAIRS]
    if not (_are_letters(quick) and _can_tell(quick) and _follow_inputs(quick, lexicon)):
        return profile

    sources = [normalize_text(source, "normal") for source, _ in pairs]
    text = " ".join(sources[:_QUICK_PAIRS]).encode(errors="replace")
    language = chardet.detect(text)["language"] or "en"
    if (unit := _find_unit(quick, language)) is None:
        return profile

    protected, frequent = _judge_spans(pairs)
    symbols = Counter(char for source in sources for char in set(source) if not char.isalnum())
    profile.parallel = data = ParallelText(
        unit=unit,
        language=language,
        length_ratio=round(statistics.median(len(t) / max(1, len(s)) for s, t in pairs), 3),
        protected=protected,
        frequent=frequent,
        symbols="".join(sorted(_frequent(symbols, _MIN_EXAMPLES_PER_SYMBOL))),
        adds_stops=_adds_stops(quick),
        cases=[],
        usual_case=_find_usual_case(sources),
        words=_common_spellings(sources),
    )
    data.cases = _find_rare_cases(quick, data)
    return profile


def _share(items: Sequence[Pair], is_counted: Callable[[str, str], object]) -> float:
    """Return the share of the pairs for which `is_counted` is true, or 0 if there are none."""
    return sum(bool(is_counted(*pair)) for pair in items) / max(1, len(items))


def _are_letters(pairs: Sequence[Pair]) -> bool:
    """Return True if both sides have more letters than digits."""
    texts = map("".join, zip(*pairs, strict=True))
    return all(sum(map(str.isalpha, text)) > sum(map(str.isdigit, text)) for text in texts)


def _can_tell(pairs: Sequence[Pair]) -> bool:
    """Return True if there are enough pairs, and many of them have several words."""
    has_phrases = _share(pairs, lambda source, _: len(WORD.findall(source)) >= 3) >= 0.25
    return has_phrases and len(pairs) >= _MIN_PAIRS


def _follow_inputs(pairs: Sequence[Pair], lexicon: Lexicon) -> bool:
    """Return True if the targets' lengths, or their words, follow those of the inputs."""
    if _share(pairs, _is_excerpt) > 0.5:
        return False
    lengths = np.log1p([[len(source), len(target)] for source, target in pairs]).T
    if lengths.std(1).all() and np.corrcoef(lengths)[0, 1] >= _MIN_LENGTH_CORRELATION:
        return True
    links = sum(len(align(source, target, lexicon)) for source, target in pairs)
    words = np.sum([[len(set(WORD.findall(text))) for text in pair] for pair in pairs], axis=0)
    return bool(links >= _MIN_ALIGNED_SHARE * words.max())


def _is_excerpt(source: str, target: str) -> bool:
    """Return True if a target is much shorter than its input, and made of the input's words."""
    source_words, target_words = (set(WORD.findall(text.lower())) for text in (source, target))
    is_copied = len(target_words & source_words) > 0.8 * len(target_words)
    return is_copied and len(target_words) < 0.8 * len(source_words)


def _adds_stops(pairs: Sequence[Pair]) -> bool:
    """Return True if many inputs end in a letter while their targets end in a stop."""
    unpunctuated = [pair for pair in pairs if pair[0][-1:].isalpha()]
    gains_stop = _share(unpunctuated, lambda _, target: target.endswith((".", "。"))) > 0.5
    return gains_stop and len(unpunctuated) >= _SEVERAL_UNITS_SHARE * len(pairs)


def _find_unit(pairs: Sequence[Pair], language: str) -> Literal["sentence", "line", "text"] | None:
    """Return the unit of text that the inputs are, or None if the targets condense them."""
    counts = [[count_sentences(text, language) for text in pair] for pair in pairs]
    several = [(source, target) for source, target in counts if source > 1]
    has_several = len(several) >= _SEVERAL_UNITS_SHARE * len(pairs)
    if has_several and statistics.median(target / source for source, target in several) <= 0.5:
        return None
    if _share(pairs, lambda source, _: "\n" in source) >= _SEVERAL_UNITS_SHARE:
        return "text"
    return "line" if has_several else "sentence"


def _judge_spans(pairs: Sequence[Pair]) -> tuple[list[SpanKind], list[SpanKind]]:
    """Return the kinds of span to protect, and those of them that are frequent.

    A kind is not protected if it is frequent and mostly differs between input and target, as
    numbers do where the task is to spell them out, or if it is rare and nearly always differs.
    """
    kinds: tuple[SpanKind, ...] = get_args(SpanKind)
    kept, changed = Counter[str](), Counter[str]()
    for pair in pairs:
        source, target = (
            {(span.kind, span.text) for *_, span in find_spans(text, kinds)} for text in pair
        )
        differing = {kind for kind, _ in source ^ target}
        changed.update(differing)
        kept.update({kind for kind, _ in source} - differing)

    threshold = _RARE_SHARE * len(pairs)
    protected = [
        kind
        for kind in kinds
        if changed[kind] < max(kept[kind], threshold)
        and changed[kind] < max(_MAX_CHANGED_PER_KEPT * kept[kind], _MIN_PAIRS)
    ]
    return protected, [kind for kind in protected if kept[kind] >= threshold]


def _frequent(counts: Counter[str], minimum: int) -> list[str]:
    """Return the items with at least the `minimum` count, the most frequent first."""
    ranked = sorted(counts, key=lambda item: (-counts[item], item))
    return [item for item in ranked if counts[item] >= minimum]


def _common_spellings(sources: Sequence[str]) -> list[str]:
    """Return the words with a case that several inputs have, not counting their first words."""
    counts = Counter[str]()
    # In a script without case, those words would be loans from the targets' language.
    letters = "".join(filter(str.isalpha, "".join(sources[:_QUICK_PAIRS])))
    if 2 * sum(each.islower() or each.isupper() for each in letters) < len(letters):
        return []
    for source in sources:
        if not source.isupper():
            counts.update(set(casing.WORD.findall(source)[1:]))
    return [word for word in _frequent(counts, _MIN_EXAMPLES_PER_WORD) if word != word.swapcase()]


def _find_usual_case(sources: Sequence[str]) -> Literal["sentence", "mixed", "lower"]:
    if all(source == source.lower() for source in sources):
        return "lower"
    capitalized = sum(source[:1].isupper() for source in sources)
    return "sentence" if capitalized > sum(source[:1].islower() for source in sources) else "mixed"


def _find_rare_cases(pairs: Sequence[Pair], data: ParallelText) -> list[Case]:
    """Return the cases that the model will not learn, unless the task is to change case."""
    cased = [pair for pair in pairs if all(text[:1] != text[:1].swapcase() for text in pair)]
    is_kept = _share(cased, lambda source, target: source[0].isupper() == target[0].isupper())
    # Languages differ in their capitals, but a task that corrects them changes the same word.
    is_corrected = _share(cased, lambda s, t: s[:3] != t[:3] and s[:3].lower() == t[:3].lower())
    if not data.words or (is_kept < 0.8 and is_corrected > 0.1):
        return []

    truecaser = casing.Truecaser(data)
    counts = Counter[Case]()
    for source, _ in pairs:
        text = Masked(source).with_spans(find_spans(source, data.protected)).text
        if case := truecaser.detect(text):
            counts["capitals" if case == "capitals" else "title"] += 1
        elif casing.WORD_IN_CAPITALS.search(text):
            counts["emphasis"] += 1
    return [case for case in get_args(Case) if counts[case] < _RARE_SHARE * len(pairs)]


def inherit_profile(
    profile: TextProfile, pairs: Sequence[Pair], parent: TextProfile | None
) -> TextProfile:
    """Return the profile of a model that is fine-tuned on `pairs`, with what its parent has learnt.

    A few pairs, or single words, do not make a translator anything else.
    """
    if parent is None or parent.parallel is None:
        return profile
    merged = profile.model_copy(update={"max_length": max(profile.max_length, parent.max_length)})
    if data := profile.parallel:
        inherited = {
            "symbols": "".join(sorted({*data.symbols, *parent.parallel.symbols})),
            "words": list(dict.fromkeys([*parent.parallel.words, *data.words])),
        }
        merged.parallel = data.model_copy(update=inherited)
    elif _are_letters(pairs) and not _can_tell(pairs):
        merged.parallel = parent.parallel
    return merged
