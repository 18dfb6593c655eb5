"""Turns an input into sentences for the model, and their translations into one prediction."""

import heapq
import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import regex

from t2tflow._data.readers.limits import MAX_CHARACTERS
from t2tflow._inference.codec import too_many_characters_error
from t2tflow._inference.encoders import Encoder, SubwordEncoder
from t2tflow._inference.predictions import Candidate, Flag, flags_of, make_candidate
from t2tflow._inference.translation import sentences
from t2tflow._inference.translation.accelerators import Accelerator, remove_accelerator
from t2tflow._inference.translation.casing import Truecaser, capitalize
from t2tflow._inference.translation.glossary import Glossary
from t2tflow._inference.translation.masking import Masker, add_where_free, find_slots
from t2tflow._inference.translation.restoring import Sentence, restore
from t2tflow._inference.translation.spans import SLOT, SYNTAX_KINDS, Masked, Span
from t2tflow._records.text_profile import ParallelText, TextProfile

# An input is far longer than those in training if it has this many times their characters.
_FAR_LONGER = 1.5
# A translation has lost much if it has less than this share of the usual length.
_MIN_LENGTH_SHARE = 0.5
# The translations of shorter sentences vary too much in length to tell.
_MIN_CHARACTERS_TO_COMPARE = 30
# A text without a final stop that is shorter than this is a label or a heading.
_MAX_FRAGMENT_CHARACTERS = 32
# One of these in the wrong place breaks a format string or a document.
_SYNTAX_CHARACTERS = set("%{}<>$")
_CLOSING_MARKS = tuple('"“”«»)')
_LETTER = regex.compile(r"\p{L}")
_FINAL_STOP = regex.compile(rf"(?r)\p{{Sentence_Terminal}}[\p{{P}} {SLOT}]*\Z")


class Segment(NamedTuple):
    """A part of an input that the model translates."""

    alternatives: Sequence[Sentence]
    """The ways to give it to the model. The first whose translation has all its terms is used."""


@dataclass
class Layout:
    """An input, as the segments to translate and the texts around them, which stay as they are."""

    parts: list[str | Segment] = field(default_factory=list)
    num_spans: int = 0
    reserved: str = ""
    """The characters that only the input's spans have, and that the model may not add."""
    flags: list[Flag] = field(default_factory=list)
    accelerator: Accelerator | None = None
    num_placed_by_model: int = 0
    """The spans within the best prediction's sentences that the model placed, once assembled."""
    num_placed_by_rule: int = 0

    @property
    def model_inputs(self) -> list[str]:
        """The texts for the model."""
        segments = (part for part in self.parts if isinstance(part, Segment))
        return [each.model_input for segment in segments for each in segment.alternatives]


class _Choice(NamedTuple):
    """A candidate that differs from the best one in a single part."""

    loss: float
    part: int
    rank: int


@dataclass(frozen=True, kw_only=True)
class TextHandler:
    """Gives a text-to-text model each input whole. It applies a glossary, and flags long inputs."""

    max_length: int | None = None
    """The number of characters that next to no training input exceeds, if that is known."""
    glossary: Glossary | None = None

    def with_glossary(self, glossary: Glossary) -> Self:
        """Return a handler for the same model that applies `glossary`."""
        return replace(self, glossary=glossary)

    def lay_out(self, text: str) -> Layout:
        """Return the segments of an input, ready for the model, or raise `InvalidInputError`."""
        terms = list(self.glossary.find_terms(text)) if self.glossary else []
        masked = Masked(text).with_spans(add_where_free(terms, find_slots(text)))
        segment = self._segment(Sentence(masked, {}))
        flags = [Flag.LONG_INPUT] if self._is_far_longer(text) else []
        return Layout([segment], len(masked.spans), flags=flags)

    def _is_far_longer(self, text: str) -> bool:
        """Return True if `text` is far longer than the inputs that the model was trained on."""
        return self.max_length is not None and len(text.strip()) > _FAR_LONGER * self.max_length

    def _stand_ins(self, spans: Sequence[Span]) -> dict[Span, str]:
        """Return what the model sees in the place of each span."""
        return {span: span.text if span.kind == "term" else "" for span in spans}

    def _segment(self, sentence: Sentence) -> Segment:
        """Return the segment for a sentence, with a stand-in for each span.

        If it has glossary terms, an alternative that leaves them to the model comes first. Where
        the model chooses the right words itself, it also makes the words around them agree.
        """
        spans = sentence.source.spans
        if not spans:
            return Segment([sentence])
        alternatives = [self._stand_ins(spans)]
        if terms := [span for span in spans if span.kind == "term"]:
            free = self._stand_ins([span for span in spans if span.kind != "term"])
            free |= {term: term.source for term in terms}
            if sentence.is_capitalized and sentence.source.text[0] == SLOT and spans[0] in terms:
                free[spans[0]] = capitalize(free[spans[0]])
            alternatives.insert(0, free)
        return Segment([sentence._replace(stand_ins=stand_ins) for stand_ins in alternatives])

    def assemble(self, layout: Layout, outputs: Sequence[Sequence[Candidate]]) -> list[Candidate]:
        """Return an input's candidates, given those of each of its `model_inputs`.

        The score of several sentences is the sum of theirs. Each candidate after the first differs
        from it in one sentence.
        """
        remaining = iter(outputs)
        ranked = [
            self._finish_segment(part, remaining, layout)
            if isinstance(part, Segment)
            else [Candidate(part, 0.0)]
            for part in layout.parts
            if part
        ]
        choices = (
            _Choice(loss, part, rank)
            for part, candidates in enumerate(ranked)
            for rank, loss in enumerate(_losses(candidates), 1)
        )
        best = [candidates[0] for candidates in ranked]
        others = heapq.nsmallest(max(map(len, outputs), default=1) - 1, choices)
        variants = ([*best[:n], ranked[n][rank], *best[n + 1 :]] for _, n, rank in others)
        return [_join(parts, layout) for parts in (best, *variants)]

    def _finish_segment(
        self, segment: Segment, outputs: Iterator[Sequence[Candidate]], layout: Layout
    ) -> list[Candidate]:
        """Return a segment's finished candidates, taking the model's own from `outputs`."""
        found = list(itertools.islice(outputs, len(segment.alternatives)))
        sentence, candidates = _choose_alternative(segment, found, layout.reserved)
        restored = [restore(sentence, each.text, layout.reserved) for each in candidates]

        num_by_rule = len(restored[0].placed_by_rule)
        num_visible = sum(bool(span.text.strip()) for span in sentence.source.spans)
        layout.num_placed_by_rule += num_by_rule
        layout.num_placed_by_model += num_visible - num_by_rule

        finished = []
        for candidate, (text, placed_by_rule, had_inventions) in zip(
            candidates, restored, strict=True
        ):
            flags = list(flags_of(candidate))
            if placed_by_rule:
                flags.append(Flag.PLACED_BY_RULE)
            if had_inventions:
                flags.append(Flag.INVENTED)
            if Flag.EMPTY not in flags and self._is_too_short(candidate.text, sentence):
                flags.append(Flag.SHORT)
            finished.append(make_candidate(text, candidate.score, flags, cut=candidate.cut))
        return finished

    def _is_too_short(self, output: str, sentence: Sentence) -> bool:
        """Return True if an output has lost much of its input."""
        return False


@dataclass(frozen=True, kw_only=True)
class Translator(TextHandler):
    """Handles real text for a model that was trained on translations."""

    max_length: int = 0
    data: ParallelText
    masker: Masker
    truecaser: Truecaser
    lower_case_words: Collection[str]

    def lay_out(self, text: str) -> Layout:
        if len(text) > MAX_CHARACTERS:
            raise too_many_characters_error()
        text, accelerator = remove_accelerator(
            text.removeprefix("\ufeff"), self.data.protected, self.lower_case_words
        )
        masked = self.masker.mask(text, self.glossary)
        layout = Layout(num_spans=len(masked.spans), accelerator=accelerator)
        if syntax := "".join(span.text for span in masked.spans if span.kind in SYNTAX_KINDS):
            layout.reserved = "".join(_SYNTAX_CHARACTERS.intersection(syntax) - set(masked.text))
        for line in [masked] if self.data.unit == "text" else sentences.split_lines(masked):
            for sentence in self._split_sentences(line):
                parts = [sentence]
                if self._is_far_longer(sentence.text):
                    layout.flags.append(Flag.LONG_INPUT)
                    parts = sentences.split_to_fit(sentence, self.max_length)
                for part in parts:
                    self._add_sentence(part, layout, is_continued=part is not parts[-1])
        return layout

    def _split_sentences(self, line: Masked) -> Iterator[Masked]:
        """Yield a line's sentences, or the whole line unless the model was trained on sentences."""
        if self.data.unit != "sentence":
            yield line
            return
        for sentence in sentences.split_sentences(line, self.data.language):
            # A model loses little if it gets two short sentences at once.
            is_long = 2 * len(sentence.text) > self.max_length
            yield from sentence.split(self.truecaser.find_sentence_starts(sentence, is_long))

    def _add_sentence(self, sentence: Masked, layout: Layout, *, is_continued: bool) -> None:
        """Append a sentence to the layout, as a text that stays if it has no word to translate."""
        unknown = "".join(span.text for span in sentence.spans if span.kind == "unknown")
        if unknown and len(_LETTER.findall(unknown)) > len(_LETTER.findall(sentence.text)):
            layout.flags.append(Flag.UNKNOWN_SCRIPT)
        if not _LETTER.search(sentence.text):
            spans = [
                replace(span, text=capitalize(span.text)) if span.has_capital else span
                for span in sentence.spans
            ]
            layout.parts.append(sentence._replace(spans=spans).unmasked())
            return

        before, words, after = sentences.peel(sentence)
        words = words._replace(text=self.masker.normalize(words.text))
        words, case = self.truecaser.normalize(words)
        words = words._replace(text=self.masker.lower_unknown_capitals(words.text))
        is_fragment = (
            is_continued
            or len(words.text) < _MAX_FRAGMENT_CHARACTERS
            or after.text.startswith(_CLOSING_MARKS)
            or any(span.closes == "symbol" for span in after.spans[:1])
        )
        for_model = Sentence(
            words,
            {},
            self.data.protected,
            case,
            is_capitalized=self.data.usual_case == "sentence" and not words.text[:1].islower(),
            drops_stop=is_fragment and not (self.data.adds_stops or _FINAL_STOP.search(words.text)),
        )
        layout.parts += [before.unmasked(), self._segment(for_model), after.unmasked()]

    def _stand_ins(self, spans: Sequence[Span]) -> dict[Span, str]:
        return self.masker.stand_ins(spans)

    def _is_too_short(self, output: str, sentence: Sentence) -> bool:
        length = len(sentence.source.text)
        expected = self.data.length_ratio * length
        if not any(map(str.isalnum, output)):
            return True
        return length >= _MIN_CHARACTERS_TO_COMPARE and len(output) < _MIN_LENGTH_SHARE * expected


def make_handler(profile: TextProfile, encoder: Encoder | None) -> TextHandler:
    """Return the handling that a model's training data calls for, given its inputs' encoder."""
    if profile.parallel is None:
        return TextHandler(max_length=profile.max_length)
    vocabulary = encoder if isinstance(encoder, SubwordEncoder) else None
    return Translator(
        max_length=profile.max_length,
        data=profile.parallel,
        masker=Masker(profile.parallel, vocabulary),
        truecaser=Truecaser(profile.parallel, vocabulary),
        lower_case_words=set(map(str.lower, profile.parallel.words)),
    )


def _losses(candidates: Sequence[Candidate]) -> Iterator[float]:
    """Yield how far each further candidate scores below the first, without changing their order.

    A candidate that reached the length limit comes last, whatever its score.
    """
    best, *others = candidates
    return itertools.accumulate((best.score - other.score for other in others), max)


def _choose_alternative(
    segment: Segment, found: Sequence[Sequence[Candidate]], reserved: str
) -> tuple[Sentence, Sequence[Candidate]]:
    """Return the first alternative whose best candidate has all its terms, or else the last."""
    *preferred, last = zip(segment.alternatives, found, strict=True)
    for sentence, candidates in preferred:
        placed_by_rule = restore(sentence, candidates[0].text, reserved).placed_by_rule
        if all(span.kind != "term" for span in placed_by_rule):
            return sentence, candidates
    return last


def _join(parts: Sequence[Candidate], layout: Layout) -> Candidate:
    """Return the candidate that consists of `parts`."""
    text = "".join(part.text for part in parts)
    return make_candidate(
        layout.accelerator.add_to(text) if layout.accelerator else text,
        sum(part.score for part in parts),
        itertools.chain(layout.flags, *map(flags_of, parts)),
        cut=any(part.cut for part in parts),
    )
