"""Turns an input into sentences for the model, and their translations into one prediction."""

import bisect
import functools
import heapq
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from t2tflow._config.text import UNSEGMENTED_SCRIPTS, normalize_text
from t2tflow._data.readers.limits import MAX_CHARACTERS
from t2tflow._inference.codec import too_many_characters_error
from t2tflow._inference.encoders import Encoder, SubwordEncoder
from t2tflow._inference.predictions import Candidate, Flag, flags_of, make_candidate
from t2tflow._inference.translation import sentences
from t2tflow._inference.translation.casing import Truecaser, capitalize
from t2tflow._inference.translation.glossary import Glossary
from t2tflow._inference.translation.restoring import Sentence, restore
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
from t2tflow._records.text_profile import SpanKind, TextProfile

# An input is far longer than those in training if it has this many times their characters.
_FAR_LONGER = 1.5
# A translation has lost much if it has less than this share of the usual length.
_MIN_LENGTH_SHARE = 0.5
# The translations of shorter sentences vary too much in length to tell.
_MIN_CHARACTERS_TO_COMPARE = 30
# One of these in the wrong place breaks a format string or a document.
_SYNTAX_CHARACTERS = set("%{}<>$")
_SYNTAX_KINDS = ("placeholder", "tag", "boundary")
_WORD_OR_GRAPHEME = regex.compile(rf"[^\W_{UNSEGMENTED_SCRIPTS}]++|{SLOT}|[^{SLOT}]\p{{M}}*+")
_ODD_SPACES = regex.compile(r"\s{2,}|[^\S ]")
_CURLY_APOSTROPHE = regex.compile(r"(?<=\w)’(?=\w)")  # noqa: RUF001
_LETTER = regex.compile(r"\p{L}")


@dataclass
class Layout:
    """An input, as the sentences to translate and the text around them."""

    parts: list[str | list[Sentence]] = field(default_factory=list)
    """Each is a text that stays, or the ways to give one sentence to the model, the best first."""
    reserved: str = ""
    """The characters that only the input's spans have, and that the model may not add."""
    flags: list[Flag] = field(default_factory=list)

    @property
    def model_inputs(self) -> list[str]:
        """The texts for the model."""
        ways = (part for part in self.parts if isinstance(part, list))
        return [sentence.model_input for sentence in itertools.chain.from_iterable(ways)]


class _Choice(NamedTuple):
    """A candidate that differs from the best one in a single part."""

    loss: float
    part: int
    rank: int


def is_far_longer(text: str, profile: TextProfile) -> bool:
    """Return True if `text` is far longer than the inputs that the model was trained on."""
    return len(text) > _FAR_LONGER * profile.max_length


class Translator:
    """Handles real text for one model, as far as its training data calls for that.

    Without a `profile` of parallel text, it only applies the glossary, and flags long inputs.
    """

    def __init__(
        self, profile: TextProfile | None, encoder: Encoder | None, glossary: Glossary | None = None
    ) -> None:
        self._profile = profile
        self.data = data = profile.parallel if profile else None
        """What the training data is like, or None unless it consists of translations."""
        self._glossary = glossary
        self._kinds: Sequence[SpanKind] = data.protected if data else ()
        self._subwords = encoder if isinstance(encoder, SubwordEncoder) else None
        self._has_markers = bool(data and self._subwords and has_markers(self._subwords.subwords))
        self._truecaser = Truecaser(data, self._count_tokens) if data else None

    def with_glossary(self, glossary: Glossary) -> "Translator":
        """Return a translator for the same model that applies `glossary`."""
        return Translator(self._profile, self._subwords, glossary)

    @functools.cached_property
    def _known_characters(self) -> set[str]:
        """The letters and digits of the vocabulary, and the symbols of the training inputs."""
        assert self.data and self._subwords
        letters = set(filter(str.isalnum, self._subwords.alphabet)) - set(MARKERS)
        return letters | (set(self.data.symbols) & self._subwords.alphabet) | {" ", SLOT}

    def _count_tokens(self, word: str) -> int:
        return len(self._subwords.encode(word)) if self._subwords else 1

    def lay_out(self, text: str) -> Layout:
        """Return the sentences of an input, ready for the model, or raise `InvalidInputError`."""
        if len(text) > MAX_CHARACTERS:
            raise too_many_characters_error()
        masked = self._mask(text.removeprefix("\ufeff"))
        layout = Layout()
        if syntax := "".join(span.text for span in masked.spans if span.kind in _SYNTAX_KINDS):
            layout.reserved = "".join(_SYNTAX_CHARACTERS.intersection(syntax) - set(masked.text))
        for sentence in self._split(masked, layout):
            self._add_sentence(sentence, layout)
        return layout

    def _mask(self, text: str) -> Masked:
        """Return the text with its protected spans and its glossary terms masked."""
        found = find_spans(text, self._kinds) if self._kinds else []
        if self._glossary:
            found = _add_terms(found, list(self._glossary.find_terms(text)))
        if self.data and self.data.unit != "text":
            found = _add_where_free(found, sentences.find_wrapped_lines(text))
        if SLOT in text:
            slots = regex.finditer(SLOT, text)
            found = _add_where_free(found, [Found(*m.span(), Span(SLOT, "unknown")) for m in slots])
        return Masked(text).with_spans(join_adjacent(found)) if found else Masked(text)

    def _split(self, text: Masked, layout: Layout) -> Iterator[Masked]:
        """Yield the parts of a text that the model gets one at a time, and those in between."""
        data, profile = self.data, self._profile
        for line in sentences.split_lines(text) if data and data.unit != "text" else [text]:
            for part in self._split_sentences(line):
                if not (profile and is_far_longer(part.text.strip(), profile)):
                    yield part
                    continue
                layout.flags.append(Flag.LONG_INPUT)
                yield from sentences.split_to_fit(part, profile.max_length) if data else [part]

    def _split_sentences(self, line: Masked) -> Iterator[Masked]:
        """Yield a line's sentences, or the whole line unless the model was trained on sentences."""
        if not (self._profile and self._truecaser and self.data and self.data.unit == "sentence"):
            yield line
            return
        for sentence in sentences.split_sentences(line, self.data.language):
            # A model loses little if it gets two short sentences at once.
            if 2 * len(sentence.text) > self._profile.max_length:
                yield from sentence.split(self._truecaser.find_sentence_starts(sentence.text))
            else:
                yield sentence

    def _add_sentence(self, sentence: Masked, layout: Layout) -> None:
        """Append a sentence to the layout, as a text that stays if it has no word to translate."""
        if not (self.data and self._truecaser):
            layout.parts.append(self._ways_to_translate(Sentence(sentence, {})))
            return
        if not _LETTER.search(sentence.text):
            layout.parts.append(sentence.unmasked())
            return

        case = self._truecaser.detect(sentence.text) if self.data.cases else None
        is_recased = bool(case) or self.data.usual_case == "lower"
        masked = self._mask_unknown(sentence, ignores_case=is_recased)
        if 2 * len(_LETTER.findall(masked.text)) < len(_LETTER.findall(sentence.text)):
            layout.flags.append(Flag.UNKNOWN_SCRIPT)
        before, words, after = sentences.peel(masked)
        if not _LETTER.search(words.text):
            layout.parts.append(masked.unmasked())
            return
        text = _ODD_SPACES.sub(" ", normalize_text(words.text, "normal"))
        if "’" not in self.data.symbols:  # noqa: RUF001
            text = _CURLY_APOSTROPHE.sub("'", text)
        words, case = self._truecaser.normalize(words._replace(text=text), case)
        ways = self._ways_to_translate(Sentence(words, {}, case))
        layout.parts += [before.unmasked(), ways, after.unmasked()]

    def _mask_unknown(self, sentence: Masked, *, ignores_case: bool) -> Masked:
        """Mask the symbols that the model does not know, and each word with an unknown letter."""
        if not self._subwords or self._known_characters.issuperset(sentence.text):
            return sentence

        def is_known(match: regex.Match[str]) -> bool:
            part = normalize_text(match[0], "normal")
            return (
                self._known_characters.issuperset(part)
                or (ignores_case and self._known_characters.issuperset(part.lower()))
                or part.isspace()
                or bool(_CURLY_APOSTROPHE.match(sentence.text, match.start()))
            )

        matches = itertools.filterfalse(is_known, _WORD_OR_GRAPHEME.finditer(sentence.text))
        found = (Found(*match.span(), Span(match[0], "unknown")) for match in matches)
        return sentence.with_spans(join_adjacent(found))

    def _ways_to_translate(self, sentence: Sentence) -> list[Sentence]:
        """Return the sentence with a stand-in for each span.

        If it has glossary terms, a way that leaves them to the model comes first. Where the model
        chooses the right words itself, it also makes the words around them agree.
        """
        spans = sentence.source.spans
        if not spans:
            return [sentence]
        ways = [self._stand_ins(spans)]
        if terms := [span for span in spans if span.kind == "term"]:
            free = self._stand_ins([span for span in spans if span.kind != "term"])
            free |= {term: term.source for term in terms}
            is_first = sentence.source.text.startswith(SLOT) and spans[0] in terms
            if is_first and self.data and self.data.usual_case == "sentence":
                free[spans[0]] = capitalize(free[spans[0]])
            ways.insert(0, free)
        return [sentence._replace(stand_ins=stand_ins) for stand_ins in ways]

    def _stand_ins(self, spans: Sequence[Span]) -> dict[Span, str]:
        """Return what the model sees in the place of each span.

        A model without markers sees those spans that its training data had many of.
        """
        hidden = dict.fromkeys(spans, "")
        if self._has_markers:
            return hidden | assign_markers([span for span in spans if span.kind != "line break"])
        copied = ("term", *(self.data.frequent if self.data else ()))
        return hidden | {span: span.text for span in spans if span.kind in copied}

    def assemble(self, layout: Layout, outputs: Sequence[Sequence[Candidate]]) -> list[Candidate]:
        """Return an input's candidates, given those of each of its `model_inputs`.

        The score of several sentences is the sum of theirs. Each candidate after the first differs
        from it in one sentence.
        """
        remaining = iter(outputs)
        ranked = [
            [Candidate(part, 0.0)]
            if isinstance(part, str)
            else self._finish_sentence([(way, next(remaining)) for way in part], layout)
            for part in layout.parts
            if part
        ]
        choices = (
            _Choice(candidates[0].score - candidate.score, part, rank)
            for part, candidates in enumerate(ranked)
            for rank, candidate in enumerate(candidates[1:], 1)
        )
        best = [candidates[0] for candidates in ranked]
        others = heapq.nsmallest(max(map(len, outputs), default=1) - 1, choices)
        variants = ([*best[:n], ranked[n][rank], *best[n + 1 :]] for _, n, rank in others)
        return [_join(parts, layout.flags) for parts in (best, *variants)]

    def _finish_sentence(
        self, ways: Sequence[tuple[Sentence, Sequence[Candidate]]], layout: Layout
    ) -> list[Candidate]:
        """Return a sentence's finished candidates, from the first way that has all of its terms."""
        for sentence, candidates in ways:
            restored = [restore(sentence, c.text, self._kinds, layout.reserved) for c in candidates]
            if all(span.kind != "term" for span in restored[0].placed_by_rule):
                break

        finished = []
        for candidate, (text, placed_by_rule) in zip(candidates, restored, strict=True):
            flags = list(flags_of(candidate))
            if placed_by_rule:
                flags.append(Flag.PLACED_BY_RULE)
            if Flag.EMPTY not in flags and self._is_too_short(candidate.text, sentence.model_input):
                flags.append(Flag.SHORT)
            finished.append(make_candidate(text, candidate.score, flags, cut=candidate.cut))
        return finished

    def _is_too_short(self, output: str, model_input: str) -> bool:
        """Return True if a translation has lost much of its sentence, judging by their lengths."""
        if not self.data or len(model_input) < _MIN_CHARACTERS_TO_COMPARE:
            return False
        return len(output) < _MIN_LENGTH_SHARE * self.data.length_ratio * len(model_input)


def has_markers(subwords: Sequence[str]) -> bool:
    """Return True if a vocabulary has a token for each marker, which its model was trained on."""
    return {f"{marker}_" for marker in MARKERS}.issubset(subwords)


def _join(parts: Sequence[Candidate], flags: Sequence[Flag]) -> Candidate:
    """Return the candidate that consists of `parts`."""
    return make_candidate(
        "".join(part.text for part in parts),
        sum(part.score for part in parts),
        itertools.chain(flags, *map(flags_of, parts)),
        cut=any(part.cut for part in parts),
    )


def _overlapping(found: Sequence[Found], other: Found) -> Sequence[Found]:
    """Return those of the ordered spans that share a character with `other`."""
    first = bisect.bisect_right(found, other.start, key=lambda each: each.end)
    return found[first : bisect.bisect_left(found, other.end, key=lambda each: each.start)]


def _add_where_free(found: Sequence[Found], more: Sequence[Found]) -> list[Found]:
    """Return `found` and those of `more` that overlap none of them, in the order of the text."""
    free = [each for each in more if not _overlapping(found, each)]
    return sorted([*found, *free], key=lambda each: each.start)


def _add_terms(found: Sequence[Found], terms: Sequence[Found]) -> list[Found]:
    """Return the spans and the terms. A term such as "Windows 11" takes in a number or a name."""

    def takes_in(term: Found, inner: Found) -> bool:
        is_within = term.start <= inner.start and inner.end <= term.end
        return is_within and inner.span.kind not in _SYNTAX_KINDS

    usable = [t for t in terms if all(takes_in(t, inner) for inner in _overlapping(found, t))]
    return _add_where_free(usable, found)
