"""Carries the accelerator of a menu's label, as in "C_ancel" or "E&xit", to its translation."""

from collections.abc import Collection
from typing import NamedTuple

import regex

from t2tflow._inference.translation.spans import find_spans
from t2tflow._records.text_profile import SpanKind

_LABEL = regex.compile(
    r"(?=[_&]?\p{Lu}[^\n]{0,40}\Z)(?:[^_&]*[^\w&])?"
    r"(?P<head>\p{L}*+)(?P<mark>[_&])(?P<tail>\p{L}++)(?![\w;])[^_&]*"
)
# Two words of this many letters with an underscore between them are a name, such as file_name.
_MIN_WORD_LENGTH = 3


class Accelerator(NamedTuple):
    """The key that activates a label, and the character that marks it."""

    mark: str
    key: str
    protected: Collection[SpanKind]
    """The kinds of span that the mark must stay out of."""

    def add_to(self, label: str) -> str:
        """Return the label with the mark before the same key, or else before its first letter."""
        spans = find_spans(label, self.protected)
        letters = [
            index
            for index, character in enumerate(label)
            if character.isalpha() and not any(start <= index < end for start, end, _ in spans)
        ]
        same = [index for index in letters if label[index].lower() == self.key.lower()]
        initials = [index for index in same if not label[:index][-1:].isalpha()]
        index = (initials or same or letters or [0])[0]
        return label[:index] + self.mark + label[index:]


def remove_accelerator(
    text: str, protected: Collection[SpanKind], words: Collection[str]
) -> tuple[str, Accelerator | None]:
    """Return a label without its accelerator's mark, and the accelerator. Other texts have none.

    `words` has the words of the training inputs, in lower case.
    """
    match = _LABEL.fullmatch(text)
    if not match or "placeholder" not in protected:
        return text, None
    head, tail = match["head"].lower(), match["tail"].lower()
    is_name = all(len(part) >= _MIN_WORD_LENGTH and part in words for part in (head, tail))
    start = match.start("mark")
    is_in_syntax = any(
        found.start <= start < found.end and found.span.text not in ("&", "".join(match.groups()))
        for found in find_spans(text, protected)
    )
    is_marked_word = head + tail in words or (not head and match["tail"].istitle())
    if is_name or is_in_syntax or not is_marked_word:
        return text, None
    return text[:start] + text[start + 1 :], Accelerator(match["mark"], match["tail"][0], protected)
