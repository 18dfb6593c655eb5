"""Reads a glossary: a table with a term and its translation in each row, or a TBX term base."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from t2tflow._config.recipe import UserData
from t2tflow._data.readers.formats import open_table
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.table import Table, is_known_column_name, normalize_name
from t2tflow._storage import Location
from t2tflow._storage.staging import stage_file
from t2tflow.errors import InputError

# With `is_known_column_name` and the languages, these are the words of a header.
_HEADER_WORD = re.compile(r"terms?|words?|phrase|language|from|to|begriff|übersetzung")
_LANGUAGES = (
    "en english englisch anglais inglés, de german deutsch, fr french français, ja japanese, "
    "es spanish español, it italian italiano, nl dutch nederlands, pt portuguese português, "
    "pl polish polski, sv swedish, da danish, fi finnish, nb norwegian, cs czech, tr turkish, "
    "ko korean, uk ukrainian, el greek, he hebrew, ru russian, zh chinese, ar arabic, hi hindi, "
    "hu hungarian, ro romanian, bg bulgarian, vi vietnamese, th thai, id indonesian"
)
_LANGUAGE_BY_NAME = {name: each for each in _LANGUAGES.split(",") for name in each.split()}
# The other column counts as the inputs' language only if the model knows this many of its words,
# and this many times as many as of the first column's.
_MIN_KNOWN_WORDS = 3
_SAVE_AS_TABLE = "Save it as CSV or TSV, with a term and its translation in each row."


@dataclass(frozen=True)
class GlossaryFile:
    """The entries of a glossary, in the order of its columns."""

    path: Location
    entries: list[tuple[str, str]]
    has_direction: bool
    """Whether the first column is meant as the source. A term base serves both directions."""

    def entries_for(self, input_words: Collection[str]) -> list[tuple[str, str]]:
        """Return each term with its translation, for a model whose inputs have `input_words`.

        Raises `InputError` if the columns are swapped, or a term has two translations.
        """
        known = set(map(str.casefold, input_words))
        first, second = (
            len(known.intersection(" ".join(column).casefold().split()))
            for column in zip(*self.entries, strict=True)
        )
        entries = self.entries
        if not self.has_direction and second > first:
            entries = [(target, source) for source, target in entries]
        elif second >= _MIN_KNOWN_WORDS * max(first, 1):
            raise InputError(
                f"The second column of the glossary {self.path} is in the language of this "
                "model's inputs.",
                "Put the terms first, and their translations second.",
            )

        translations: dict[str, str] = {}
        for source, target in entries:
            if translations.setdefault(source, target) != target:
                raise InputError(
                    f"The glossary {self.path} translates {source!r} both as "
                    f"{translations[source]!r} and as {target!r}.",
                    "Keep one of them.",
                )
        return list(translations.items())


def read_glossary(path: Location) -> GlossaryFile:
    """Read a glossary, or raise `InputError` if it is not one."""
    if not path.is_file():
        raise InputError(f"The glossary {path} is not a file.", "Check the path.")
    try:
        options = UserData(train_data=[path], header_line=0)
        table = open_table(InputFile(stage_file(path)), options)
        rows = _read_rows(table)
    except ModuleNotFoundError as error:
        raise InputError(
            f"Reading the glossary {path} needs the full install, with {error.name}.",
            _SAVE_AS_TABLE,
        ) from None

    if rows and not any(table.columns) and _is_header(rows[0]):
        del rows[0]
    if not rows:
        raise InputError(f"The glossary {path} has no term with a translation.", _SAVE_AS_TABLE)
    return GlossaryFile(path, rows, has_direction=not table.languages)


def _read_rows(table: Table) -> list[tuple[str, str]]:
    """Return the two cells of each row. A term that still lacks its translation is left out."""
    if len(table.columns) > 2:
        what = f"the languages {', '.join(table.languages)}" if table.languages else "more columns"
        raise InputError(
            f"The glossary {table.path} has {what}, and a model needs just two.",
            "Keep only the terms and their translations.",
        )
    rows = []
    for row in table.rows():
        if row.skip_reason:
            raise InputError(
                f"{table.unit.capitalize()} {row.number:,} of the glossary {table.path} "
                f"{row.skip_reason}.",
                "Correct it. In CSV, a term with a comma needs quotation marks around it.",
            )
        source, target = (" ".join(row.cell(index).split()) for index in (0, 1))
        if source and target and not row.ignore_reason:
            rows.append((source, target))
    return rows


def _is_header(row: tuple[str, str]) -> bool:
    """Return True if the cells of a row name two columns, as `Source term` and `en-US` do."""
    meanings = []
    for cell in row:
        words = re.findall(r"\w+", normalize_name(re.sub(r"[-_][A-Za-z]{2,4}\b", "", cell)))
        if not words or not all(map(_is_header_word, words)):
            return False
        meanings.append([_LANGUAGE_BY_NAME.get(word, word) for word in words])
    return meanings[0] != meanings[1]


def _is_header_word(word: str) -> bool:
    is_language = word in _LANGUAGE_BY_NAME
    return is_language or is_known_column_name(word) or bool(_HEADER_WORD.fullmatch(word))
