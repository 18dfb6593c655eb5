"""Brings text into the form that a model was trained on."""

import re
import unicodedata
from typing import Literal

# Text as it is given, in Unicode's form NFC, or in that form and in lower case.
Normalization = Literal["given", "normal", "lower"]

# Python sorts a run of combining marks in quadratic time, and holds the interpreter's lock
# meanwhile. No language has runs this long, so a long text is normalized in parts.
_SYMBOLS = re.compile(r"([^\w\x00-\x7f]{64})")
_MAX_CHARACTERS_AT_ONCE = 1000


def normalized(text: str, normalization: Normalization) -> str:
    if normalization == "given":
        return text
    parts = _SYMBOLS.split(text) if len(text) > _MAX_CHARACTERS_AT_ONCE else [text]
    normal = "".join(unicodedata.normalize("NFC", part) for part in parts).replace("\n", " ")
    return normal.lower() if normalization == "lower" else normal
