"""A translator whose model is any function from text to text, for testing what surrounds it."""

# ruff: noqa: RUF001

import string

from stand_ins.engine import echoing
from t2tflow._inference.codec import Codec
from t2tflow._inference.encoders import EOS_ID, SubwordEncoder
from t2tflow._inference.engines.base import Hypothesis
from t2tflow._inference.model import Model
from t2tflow._inference.translation.glossary import Glossary
from t2tflow._inference.translation.spans import MARKERS
from t2tflow._inference.translation.translator import make_handler
from t2tflow._records.text_profile import ParallelText, TextProfile

KINDS = ["placeholder", "tag", "entity", "address", "code", "number", "emoji"]
WORDS = [
    "a",
    "the",
    "dog",
    "cat",
    "runs",
    "sits",
    "on",
    "in",
    "beach",
    "red",
    "big",
    "men",
    "two",
    "New",
    "York",
    "new",
    "USB",
    "Straße",
    "and",
]
SYMBOLS = " .,!?'\"-:;()。！"


class Scripted:
    """An engine that applies a function to each text, and remembers what it was given."""

    name = "scripted"

    def __init__(self, encoder, function):
        self.encoder, self.function = encoder, function
        self.batches = []

    def searches_slowly(self, beam_size, n_best):
        return False

    def search(self, inputs, beam_size, n_best, is_cancelled):
        texts = [self.encoder.decode(ids[:-1]) for ids in inputs]
        self.batches.append(texts)
        return [
            [
                Hypothesis([*self.encoder.encode(self.function(text) + "!" * rank), EOS_ID], score)
                for rank in range(n_best)
                for score in [-1.0 - rank * len(text)]
            ]
            for text in texts
        ]


def translating(function=str, *, markers=True, glossary=None, max_length=200, **changes):
    """Return a model of English sentences. `changes` replace the fields of its profile."""
    characters = string.printable.replace("\n", "") + "äöüßÄÖÜ我有狗它很大个。！"
    subwords = ["<pad>_", "<EOS>_", *characters, *(f"{word}_" for word in WORDS)]
    if markers:
        subwords += [*MARKERS, *(f"{marker}_" for marker in MARKERS)]
    encoder = SubwordEncoder(subwords)
    fields = {
        "unit": "sentence",
        "language": "en",
        "length_ratio": 1,
        "protected": KINDS,
        "frequent": [],
        "symbols": SYMBOLS,
        "cases": ["capitals", "title", "emphasis"],
        "usual_case": "sentence",
        "words": [*(word for word in WORDS if word != "New"), "New"],
    }
    profile = TextProfile(max_length=max_length, parallel=ParallelText(**fields | changes))
    handler = make_handler(profile, encoder)
    if glossary:
        handler = handler.with_glossary(Glossary(glossary.items()))
    codec = Codec(echoing().codec.interface, dict.fromkeys(("inputs", "targets"), encoder))
    return Model(codec, Scripted(encoder, function), 1, handler)
