"""Measures how a translator copes with real text, by rewriting plain evaluation sentences.

The sentences are joined into paragraphs, put in capitals, and given placeholders, tags and glossary
terms. Each such form is scored beside the same sentences as they were.
"""

import random
import string
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import regex

from t2tflow._config.statistics import RealTextRow
from t2tflow._evaluation.metrics import bleu
from t2tflow._inference.codec import InvalidInputError
from t2tflow._inference.model import Model, PreparedInput
from t2tflow._inference.translation.glossary import Glossary
from t2tflow._inference.translation.spans import Masked, find_spans
from t2tflow._inference.translation.translator import Translator
from t2tflow._records.text_profile import ParallelText, SpanKind

SENTENCES_PER_LINE = 5
# Each is inserted between two words. A pair of tags encloses a word.
_INSERTIONS: dict[tuple[str, ...], SpanKind] = {
    ("{user}",): "placeholder",
    ("%(name)s",): "placeholder",
    ("<b>", "</b>"): "tag",
    ('<a href="/more">', "</a>"): "tag",
    ("https://example.org/a?b=c",): "address",
    ("kim@example.org",): "address",
    ("$19.99",): "number",
    ("4711",): "number",
    ("🐕",): "emoji",
}
_SPACED_WORD = regex.compile(r"(?<= )\p{L}++(?= )")
_ENDS_A_SENTENCE = regex.compile(r"""\p{Sentence_Terminal}["”)]?\Z""")
_MIN_TERM_LENGTH = 5
_NUM_TERMS = 50


def check_real_text(
    model: Model, pairs: Sequence[tuple[str, str]], plain: Sequence[str]
) -> list[RealTextRow]:
    """Return a row for each form of real text that the model handles.

    `plain` has the model's translation of each pair's input.
    """
    if not isinstance(model.handler, Translator):
        return []
    rows = _Check(model, model.handler.data, pairs, plain).rows()
    return [row for row in rows if row]


class _Check:
    """The measurements of one model on some pairs of an input and its reference."""

    def __init__(
        self,
        model: Model,
        data: ParallelText,
        pairs: Sequence[tuple[str, str]],
        plain: Sequence[str],
    ) -> None:
        self._model = model
        self._data = data
        self._inputs = [source for source, _ in pairs]
        self._references = [target for _, target in pairs]
        self._plain = plain
        self._masked = [Masked(s).with_spans(find_spans(s, data.protected)) for s in self._inputs]
        self._rng = random.Random(0)

    def rows(self) -> Iterator[RealTextRow | None]:
        """Yield each row, or None if no input suits it."""
        if self._data.unit == "sentence":
            yield self._paragraphs()
        if "capitals" in self._data.cases:
            yield self._capitals()
        yield self._spans()
        yield self._glossary()

    def _paragraphs(self) -> RealTextRow | None:
        """Score lines of several sentences. Only an input with a final stop is a sentence."""
        chosen = [n for n, text in enumerate(self._inputs) if _ENDS_A_SENTENCE.search(text)]
        groups = list(zip(*[iter(chosen)] * SENTENCES_PER_LINE, strict=False))
        if not groups:
            return None
        inputs, references, plain = (
            [" ".join(texts[index] for index in group) for group in groups]
            for texts in (self._inputs, self._references, self._plain)
        )
        return RealTextRow(
            name="five sentences to a line",
            examples=len(groups) * SENTENCES_PER_LINE,
            bleu=bleu(translate_all(self._model, inputs).texts, references).value,
            plain_bleu=bleu(plain, references).value,
        )

    def _capitals(self) -> RealTextRow:
        """Score the inputs in capitals, but for their placeholders and the like."""
        inputs = [masked._replace(text=masked.text.upper()).unmasked() for masked in self._masked]
        outputs = translate_all(self._model, inputs).texts
        # Folding the case makes ß equal to the SS that stands for it in capitals.
        outputs, references, plain = (
            list(map(str.casefold, texts)) for texts in (outputs, self._references, self._plain)
        )
        return RealTextRow(
            name="in capitals, ignoring case",
            examples=len(inputs),
            bleu=bleu(outputs, references).value,
            plain_bleu=bleu(plain, references).value,
        )

    def _spans(self) -> RealTextRow | None:
        """Score inputs with a span inserted, after taking it out of the translation again."""
        usable = [texts for texts, kind in _INSERTIONS.items() if kind in self._data.protected]
        inputs: list[str] = []
        inserted, chosen = [], []
        for index, masked in enumerate(self._masked if usable else ()):
            if not (words := list(_SPACED_WORD.finditer(masked.text))):
                continue
            word, texts = self._rng.choice(words), usable[len(inputs) % len(usable)]
            middle = f"{texts[0]}{word[0]}{texts[1]}" if texts[1:] else f"{texts[0]} {word[0]}"
            text = masked.text[: word.start()] + middle + masked.text[word.end() :]
            inputs.append(masked._replace(text=text).unmasked())
            inserted.append(texts)
            chosen.append(index)
        if not inputs:
            return None

        outputs, placed_by_model = translate_all(self._model, inputs)
        around, num_kept = [], 0
        for source, output, texts in zip(inputs, outputs, inserted, strict=True):
            num_kept += all(output.count(text) == source.count(text) for text in texts)
            around.append(regex.sub("|".join(map(regex.escape, texts)), "", output))
        references = [self._references[index] for index in chosen]
        return RealTextRow(
            name="with a placeholder, tags, an address, a number or an emoji",
            examples=len(inputs),
            bleu=bleu(around, references).value,
            plain_bleu=bleu([self._plain[index] for index in chosen], references).value,
            kept=num_kept / len(inputs),
            placed_by_model=placed_by_model,
        )

    def _glossary(self) -> RealTextRow | None:
        """Give some of the inputs' words a made-up translation, and count how often they get it."""
        words = [set(_SPACED_WORD.findall(masked.text)) for masked in self._masked]
        long_words = sorted(w for w in set().union(*words) if w.islower() and w[_MIN_TERM_LENGTH:])
        terms = {
            word: "".join(self._rng.choices(string.ascii_lowercase, k=10))
            for word in self._rng.sample(long_words, min(_NUM_TERMS, len(long_words)))
        }
        chosen = [index for index, own in enumerate(words) if not own.isdisjoint(terms)]
        if not chosen:
            return None
        assert self._model.handler
        handler = self._model.handler.with_glossary(Glossary(terms.items()))
        outputs, placed_by_model = translate_all(
            replace(self._model, handler=handler), [self._inputs[index] for index in chosen]
        )
        found = [
            terms[word] in output.lower()
            for index, output in zip(chosen, outputs, strict=True)
            for word in words[index] & terms.keys()
        ]
        return RealTextRow(
            name="with terms from a glossary",
            examples=len(chosen),
            kept=sum(found) / len(found),
            placed_by_model=placed_by_model,
        )


class Translations(NamedTuple):
    """The best translation of each input, which is empty if the model refuses the input."""

    texts: list[str]
    placed_by_model: float
    """The share of the spans within sentences that did not have to be put back by rule."""


def translate_all(model: Model, inputs: Sequence[str]) -> Translations:
    """Translate the inputs as `Model.predict` does, and count who placed their spans."""
    prepared = []
    for text in inputs:
        try:
            prepared.append(model.prepare(text))
        except InvalidInputError:
            prepared.append(PreparedInput())
    encoded = [each for item in prepared for each in item.encoded]
    found = iter(model.search(encoded, 1, scored=False))
    outcomes = [model.assemble(item, found) for item in prepared]

    layouts = [item.layout for item in prepared if item.layout]
    by_model = sum(layout.num_placed_by_model for layout in layouts)
    by_rule = sum(layout.num_placed_by_rule for layout in layouts)
    texts = [outcome[0].text if isinstance(outcome, list) else "" for outcome in outcomes]
    return Translations(texts, by_model / max(1, by_model + by_rule))
