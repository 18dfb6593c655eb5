"""Rewrites text in capitals or title case as the training data has it, and restores that case."""

from typing import Literal

import regex

from t2tflow._inference.encoders import SubwordEncoder
from t2tflow._inference.translation.spans import SLOT, Found, Masked, Span
from t2tflow._records.text_profile import ParallelText

# In a "headline", short words such as "of" and "the" have no capital. In a "title", all words do.
SentenceCase = Literal["capitals", "title", "headline"]

WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*+")
# The "s" of "dog's" is not a word of its own here.
_WHOLE_WORD = regex.compile(r"(?<![\w'’-])['’-]*+\K\p{L}[\p{L}\p{M}]*+")  # noqa: RUF001
_FIRST_WORD = regex.compile(r"(?:\A|[.!?:]\s)\P{L}*+\S*+")
_SENTENCE_START = regex.compile(r"(?<=[.!?]\s)")
# Two letters are more often an abbreviation, such as US or IT.
WORD_IN_CAPITALS = regex.compile(r"\b\p{Lu}{3,}+\b")
_WORDS_IN_CAPITALS = regex.compile(r"\b\p{Lu}{3,}+(?:[ '’-]\p{Lu}++\b)*+\b")  # noqa: RUF001
_MAX_SHORT_WORD_LENGTH = 4
# A capitalized word between two in lower case, with at least four words on either side.
_CAPITAL_AMID_WORDS = regex.compile(
    r"(?<=\S \S{1,30} \S{1,30} )(?P<last>\p{Ll}++) (?P<first>\p{Lu}\p{Ll}*+)"
    r"(?= \p{Ll}\S*+ \S++ \S++ \S)"
)
_CAPITAL_AFTER_SPAN = regex.compile(rf"(?P<last>{SLOT}) (?P<first>\p{{Lu}}\p{{Ll}}*+)(?= \p{{Ll}})")
_NUM_COMMON_WORDS = 200
_NUM_FUNCTION_WORDS = 10


class Truecaser:
    """Knows how the training inputs spell each word.

    The `vocabulary` decides for the words that the data rarely has, since the usual spelling tends
    to need fewer subwords.
    """

    def __init__(self, data: ParallelText, vocabulary: SubwordEncoder | None = None) -> None:
        self._data = data
        self._vocabulary = vocabulary
        self._spellings = set(data.words)
        self._common_words = set(filter(str.islower, data.words[:_NUM_COMMON_WORDS]))
        # Capitals turn ß into SS, which `casefold` makes equal again.
        self._usual = {word.casefold(): word for word in reversed(data.words)}

    def detect(self, text: str) -> SentenceCase | None:
        """Return the case of a sentence, or None if it is written in the ordinary way."""
        if text.isupper():
            return "capitals" if sum(map(str.isupper, text)) > 1 else None
        if text[1:].islower():
            return None
        later = _WHOLE_WORD.findall(_FIRST_WORD.sub(" ", text))
        small = [word for word in later if word.islower()]
        if any(len(word) > _MAX_SHORT_WORD_LENGTH for word in small):
            return None
        raised = sum(
            word.istitle() and self._usual.get(word.casefold(), word).islower() for word in later
        )
        # Names have capitals anyway, as nouns do in German, and a name may be an ordinary word.
        if raised <= len(small) / 2 or (raised == 1 and len(later) > 1):
            return None
        if not small:
            return "title"
        # A headline has no full stop, and "Go to Main Street." has its capitals from a name.
        return None if text.endswith(".") else "headline"

    def find_sentence_starts(self, sentence: Masked, is_long: bool) -> list[int]:
        """Return where a sentence seems to begin although the one before it has no final stop.

        That is at a capital on one of the commonest words, which nothing else would explain. It
        has to follow an emoji or, in a text that `is_long`, a word with which a sentence can end.
        """
        text = sentence.text
        if self._data.usual_case != "sentence" or text[1:].islower():
            return []
        emoji = {offset for span, offset in sentence.offsets().items() if span.kind == "emoji"}
        matches = [m for m in _CAPITAL_AFTER_SPAN.finditer(text) if m.start() in emoji]
        if is_long:
            function_words = self._data.words[:_NUM_FUNCTION_WORDS]
            matches += (
                m for m in _CAPITAL_AMID_WORDS.finditer(text) if m["last"] not in function_words
            )
        return sorted(
            match.end("last")
            for match in matches
            if self._usual.get(match["first"].casefold()) in self._common_words
        )

    def normalize(self, sentence: Masked) -> tuple[Masked, SentenceCase | None]:
        """Return the sentence as the model should see it, and the case that its translation gets.

        Single words in capitals are enclosed in a pair of spans of the kind "emphasis".
        """
        cases = self._data.cases
        case = self.detect(sentence.text) if cases else None
        if case and ("capitals" if case == "capitals" else "title") in cases:
            return sentence._replace(text=self._truecase_sentence(sentence.text, case)), case
        if "emphasis" in cases and not case:
            sentence = self._mark_emphasis(sentence)
        if self._data.usual_case == "lower" and cases:
            sentence = sentence._replace(text=sentence.text.lower())
        return sentence, None

    def _truecase_sentence(self, text: str, case: SentenceCase) -> str:
        """Return a sentence in capitals or title case with each word in its usual spelling."""

        def respell(match: regex.Match[str]) -> str:
            word = match[0]
            is_odd = case != "capitals" and not word.istitle()
            return word if is_odd else self._usual_spelling(word)

        text = WORD.sub(respell, text)
        if self._data.usual_case != "sentence":
            return text
        sentences = [text] if self._data.unit == "sentence" else _SENTENCE_START.split(text)
        return "".join(map(capitalize, sentences))

    def _usual_spelling(self, word: str) -> str:
        lower = word.lower()
        if self._data.usual_case == "lower":
            return lower
        return self._usual.get(word.casefold()) or min(lower, lower.title(), key=self._count_tokens)

    def _count_tokens(self, word: str) -> int:
        return len(self._vocabulary.encode(word)) if self._vocabulary else 1

    def _mark_emphasis(self, sentence: Masked) -> Masked:
        """Respell the common words that stand in capitals, and enclose each run of them."""
        text = sentence.text
        found = []
        for match in _WORDS_IN_CAPITALS.finditer(text):
            words = WORD.findall(match[0])
            is_abbreviation = all(word in self._spellings for word in words)
            if is_abbreviation or any(word.casefold() not in self._usual for word in words):
                continue
            start, end = match.span()
            respelled = WORD.sub(lambda word: self._usual_spelling(word[0]), match[0])
            if len(respelled) == end - start:
                text = text[:start] + respelled + text[end:]
                found.append(Found(start, start, Span("", "emphasis", opens="CAPITALS")))
                found.append(Found(end, end, Span("", "emphasis", closes="CAPITALS")))
        return sentence._replace(text=text).with_spans(found) if found else sentence


def capitalize(text: str) -> str:
    """Return `text` with a capital at its start, unless its first word has one, as iPhone does."""
    return regex.sub(r"\A[\p{P}\s]*+\K\p{Ll}(?!\w*\p{Lu})", lambda match: match[0].title(), text)


def apply_case(text: str, case: SentenceCase | None) -> str:
    """Return a translation in the case that its input had."""
    if case is None:
        return text
    if case == "capitals":
        return text.upper()

    def raise_word(match: regex.Match[str]) -> str:
        is_short = case == "headline" and len(match[0]) <= _MAX_SHORT_WORD_LENGTH
        return match[0] if is_short else capitalize(match[0])

    return capitalize(_WHOLE_WORD.sub(raise_word, text))
