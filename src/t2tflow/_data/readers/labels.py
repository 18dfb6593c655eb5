"""Recognizes what a column of labels really holds: one label in several spellings, or several."""

import functools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from t2tflow.errors import InputError

_WHOLE_NUMBER_AS_FLOAT = re.compile(r"(-?\d+)[.,]0+")
# In a code this short, case often has a meaning, as in mW and MW.
_MAX_CODE_CHARACTERS = 2
_SHORT_WORDS = ("no", "ok", "ja")
# A spelling with less than this share of its class's rows is a slip.
_MAX_SHARE_OF_SLIPS = 0.1
_LIST_PUNCTUATION = " []{}()<>'\""
# A decimal comma, as in a rating of 4,5.
_HALF_STEP = re.compile(r"\d+,[05]")
# These hardly occur inside a label's name. The last three are those of Chinese and Japanese.
LIST_SEPARATORS = ";|\n\t\uff1b\uff0c\u3001"
# The separators between several labels, each with the number of combinations that it takes to be
# sure. The second kind also occurs inside names, such as "card payment" and "Sci/Tech".
_MIN_WORD_COMBINATIONS = 3
_SEPARATORS = (
    (re.compile(f"[,{LIST_SEPARATORS}]|' '|><"), 1),
    (re.compile(r"[\s/+&#]+"), _MIN_WORD_COMBINATIONS),
)
_WORD_SEPARATORS = " /+&#"
# A list as Python, JSON or PostgreSQL writes it into a cell.
_WRITTEN_LIST = re.compile(r"(?s)\[(.*)\]|\{(.*)\}|\((['\"].*['\"]),?\)")
# Stack Exchange writes tags like this.
_BRACKETED_LABELS = re.compile(r"(<[^<>]+>)+")
_QUOTED_LABEL = "'([^']*)'" + '|"((?:[^"]|"")*+)"'


def _without_variation(label: str) -> str:
    """Return a label in its standard spacing, Unicode form and number format, but in its case."""
    text = " ".join(unicodedata.normalize("NFKC", label).split())
    text = re.sub(r"(?<=\w) ?[.。]$", "", text)
    if number := _WHOLE_NUMBER_AS_FLOAT.fullmatch(text):
        # In 1.000 and 1,000 the mark may separate thousands.
        return text if len(text) - len(number[1]) == 4 else number[1]
    return text


@functools.lru_cache(1024)
def label_key(label: str) -> str:
    """Return a key that is equal for the spellings of one label.

    These differ in case, spacing, Unicode form or a final full stop, or as 1 and 1.0 do. The case
    of a single letter counts, since it may be the very thing to predict.
    """
    text = _without_variation(label)
    return text.lower() if len(text) > 1 else text


def usual_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each `label_key` to its most frequent spelling, but to one without a full stop first."""
    ranked = sorted(counts, key=lambda label: (label[-1] not in ".。", counts[label], label))
    return {label_key(label): label for label in ranked}


def check_case_of_codes(counts: Mapping[str, int]) -> None:
    """Raise `InputError` if a short code is common in two cases, which may be two classes.

    If ordinary words vary in case too, the labels were just typed carelessly.
    """
    cases: dict[str, Counter[str]] = {}
    for label, count in counts.items():
        cases.setdefault(label_key(label), Counter())[_without_variation(label)] += count
    varied = {key: spellings for key, spellings in cases.items() if len(spellings) > 1}
    if any(len(key) > _MAX_CODE_CHARACTERS or key in _SHORT_WORDS for key in varied):
        return
    for spellings in varied.values():
        (usual, _), (other, count) = spellings.most_common(2)
        if count >= _MAX_SHARE_OF_SLIPS * spellings.total():
            raise InputError(
                f"Cannot tell whether the labels {usual!r} and {other!r} are one class or two.",
                "Spell them alike if they are one. If they are two, rename one of them, so that "
                "they differ in more than case.",
            )


def respell_labels(labels: Iterable[str], references: Iterable[str]) -> list[str]:
    """Return the labels in the spelling of the references, which may come from other files."""
    counts = Counter(filter(None, references))
    usual = usual_spellings(counts)
    return [label if label in counts else usual.get(label_key(label), label) for label in labels]


def find_label_combinations(
    values: Iterable[str], *, only_unambiguous: bool = False
) -> dict[str, list[str]]:
    """Return the values that list several labels, such as "billing, login", each with its labels.

    A part counts as a label if it also stands alone, or stands both first and later in the lists.
    That is not so of "Paris, France" or of a hierarchy such as "billing|refund". With
    `only_unambiguous`, a space or a slash is not taken for a separator.
    """
    distinct = dict.fromkeys(values)
    for separator, min_combinations in _SEPARATORS[: 1 if only_unambiguous else None]:
        split = {}
        for value in distinct:
            parts = (part.strip(_LIST_PUNCTUATION) for part in separator.split(value))
            split[value] = list(dict.fromkeys(filter(None, parts)))
        lists = {value: parts for value, parts in split.items() if len(parts) > 1}
        labels = {parts[0] for parts in split.values() if len(parts) == 1}
        if min_combinations == 1:
            firsts = {parts[0] for parts in lists.values()}
            labels |= {part for parts in lists.values() for part in parts[1:] if part in firsts}
        found = {value: parts for value, parts in lists.items() if labels.issuperset(parts)}
        if len(found) >= min_combinations and not all(map(_HALF_STEP.fullmatch, found)):
            return found
    return {}


def find_label_separators(cells: Collection[str]) -> str:
    """Return the characters that separate the labels in these cells, which may be none.

    Beside another separator, a comma may be part of a name, as in "Food, drink; Travel". It then
    counts only if it joins labels that occur elsewhere too. So does a space or a slash, in cells
    that have no other separator.
    """
    text = "".join(cells)
    separators = "".join(character for character in LIST_SEPARATORS if character in text)
    pieces = {piece for cell in cells for piece in split_label_cell(cell, separators)}
    with_commas = [piece for piece in pieces if "," in piece]
    if with_commas and (not separators or find_label_combinations(pieces, only_unambiguous=True)):
        return separators + ","
    if separators or "," in text:
        return separators or ","

    # Only the first that fits is taken, since the others occur in names such as "c++" and "c#".
    for character in _WORD_SEPARATORS:
        split = [split_label_cell(piece, character) for piece in pieces]
        alone = {labels[0] for labels in split if len(labels) == 1}
        lists = [labels for labels in split if len(labels) > 1]
        most_have_one = 2 * sum(not alone.isdisjoint(labels) for labels in lists) > len(lists)
        if most_have_one and sum(map(alone.issuperset, lists)) >= _MIN_WORD_COMBINATIONS:
            return character
    return ""


def split_label_cell(cell: str, separators: str) -> list[str]:
    """Return the labels in a cell. Quotation marks keep a label whole, as do those of a list."""
    if _BRACKETED_LABELS.fullmatch(cell):
        return cell[1:-1].split("><")
    if written := _WRITTEN_LIST.fullmatch(cell):
        cell = "".join(filter(None, written.groups()))
        # NumPy writes no commas between the quoted items of an array.
        separators = ", \n" if cell.lstrip().startswith("'") else ","
    ends = re.escape(separators or "\0")
    items = re.findall(rf"\s*(?:{_QUOTED_LABEL})(?= *(?:[{ends}]|$))|([^{ends}]+)", cell)
    labels = (single or double.replace('""', '"') or bare for single, double, bare in items)
    return [label for label in map(str.strip, labels) if label]
