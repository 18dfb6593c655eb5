"""What the training data of a text-to-text task is like, which decides how inputs are handled."""

from typing import Literal

from pydantic import BaseModel

from t2tflow._records.exports import ASSETS
from t2tflow._records.record import Record

SpanKind = Literal["placeholder", "tag", "entity", "address", "code", "number", "emoji"]
# A whole text in capitals or in title case, or single words in capitals.
Case = Literal["capitals", "title", "emphasis"]

_SPAN_NAMES: dict[SpanKind, str] = {
    "placeholder": "placeholders",
    "tag": "tags",
    "entity": "entities",
    "address": "addresses",
    "code": "code",
    "number": "numbers",
    "emoji": "emoji",
}
_CASE_NAMES: dict[Case, str] = {
    "capitals": "capitals",
    "title": "title case",
    "emphasis": "single words in capitals",
}
_UNIT_DESCRIPTIONS = {
    "sentence": "Inputs are translated sentence by sentence.",
    "line": "Inputs are translated line by line.",
    "text": "Inputs are not split.",
}


class ParallelText(BaseModel):
    """The properties of data whose targets say all that their inputs do, as translations do."""

    unit: Literal["sentence", "line", "text"]
    """The largest part of a text that nearly every training input is just one of."""
    language: str
    """The language of the inputs, which tells the sentence splitter their abbreviations."""
    length_ratio: float
    """The characters of a typical target for each character of its input."""
    protected: list[SpanKind]
    """The kinds of span that the targets keep unchanged, or that the data says nothing about."""
    frequent: list[SpanKind]
    """Those of them that are frequent enough for a model to have learnt to copy them."""
    symbols: str
    """The characters, other than letters and digits, that several inputs have."""
    adds_stops: bool = False
    """Whether the task is also to add a final stop where an input lacks it."""
    cases: list[Case]
    """The cases that the data rarely has, so that they are taken off inputs and put on outputs."""
    usual_case: Literal["sentence", "mixed", "lower"]
    """Whether inputs begin with a capital, often do not, or have no capitals at all."""
    words: list[str]
    """The spellings that several inputs have after their first word, the most frequent first."""


class TextProfile(Record):
    """The record that datagen writes beside the shards, and that an export holds a copy of."""

    file_name = "t2tflow_text.json"
    max_length: int
    """The number of characters that next to no training input exceeds."""
    token_ratio: float = 1.0
    """The number of tokens to expect in a target for each token of its input."""
    has_inline_codes: bool = False
    """Whether the inline codes of TMX and XLIFF files were read as tags, and not left out."""
    parallel: ParallelText | None = None
    """None if the targets are not translations of the inputs, but summaries or dates, say."""

    def describe(self) -> str:
        """Return what is done to the model's inputs, in a few sentences for the user."""
        if self.parallel is None:
            return (
                "The targets do not follow the inputs as translations do, so the model gets each "
                "input as it is."
            )
        spans = [*(_SPAN_NAMES[kind] for kind in self.parallel.protected), "unknown characters"]
        text = f"{_UNIT_DESCRIPTIONS[self.parallel.unit]} Kept unchanged: {', '.join(spans)}."
        if cases := [_CASE_NAMES[case] for case in self.parallel.cases]:
            text += f" Carried over: {', '.join(cases)}."
        return text


# Where an export holds its profile.
TEXT_PROFILE = f"{ASSETS}/{TextProfile.file_name}"
