"""Reads a glossary: a table with a term and its translation in each row, or a TBX term base."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from t2tflow._config.recipe import UserData
from t2tflow._data.readers.formats import open_table
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.table import TARGET_NAMES, Table, is_known_column_name, normalize_name
from t2tflow._records.text_profile import ParallelText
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
_LANGUAGE_BY_NAME = {
    name: each.split()[0] for each in _LANGUAGES.split(",") for name in each.split()
}
# The other column counts as the inputs' language only if the model knows this many of its words,
# and this many times as many as of the first column's.
_MIN_KNOWN_WORDS = 3
_SAVE_AS_TABLE = "Save it as CSV or TSV, with a term and its translation in each row."


@dataclass(frozen=True)
class GlossaryFile:
    """The entries of a glossary, in the order of its columns."""

    path: Location
    entries: list[tuple[str, str]]
    languages: Sequence[str] = ("", "")
    """The code of each column's language, or "" where the file does not say."""
    has_direction: bool = True
    """Whether the first column is meant as the source. A term base serves both directions."""

    def _is_reversed(self, data: ParallelText) -> bool:
        """Return True if the second column is in the language of the model's inputs.

        Raises `InputError` if only the words suggest that, against the order of the columns.
        """
        if self.languages.count(data.language) == 1:
            return self.languages[1] == data.language
        known = set(map(str.casefold, data.words))
        first, second = (
            len(known.intersection(" ".join(column).casefold().split()))
            for column in zip(*self.entries, strict=True)
        )
        if self.has_direction and second >= _MIN_KNOWN_WORDS * max(first, 1):
            raise InputError(
                f"The second column of the glossary {self.path} is in the language of this "
                "model's inputs.",
                "Put the terms first, and their translations second.",
            )
        return not self.has_direction and second > first

    def entries_for(self, data: ParallelText | None) -> list[tuple[str, str]]:
        """Return each term with its translation, for a model that was trained on `data`.

        Raises `InputError` if the columns seem swapped, or a term has two translations.
        """
        entries = self.entries
        if data and self._is_reversed(data):
            entries = [(target, source) for source, target in entries]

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

    header = [name for name in table.columns if name]
    if rows and not header and _is_header(rows[0][:2]):
        header = rows.pop(0)
    if len(header) > 2 and header[0].lower() == "id" and not table.languages:
        header, rows = header[1:], [row[1:] for row in rows]
    _check_columns(table, header, max(map(len, rows), default=0))
    entries = [(row[0], row[1]) for row in rows if len(row) > 1 and row[0] and row[1]]
    if not entries:
        raise InputError(f"The glossary {path} has no term with a translation.", _SAVE_AS_TABLE)

    languages = list(map(_language_of, header[:2] or ("", "")))
    if (
        header
        and TARGET_NAMES.match(header[0].lower())
        and not TARGET_NAMES.match(header[1].lower())
    ):
        entries, languages = [(target, source) for source, target in entries], languages[::-1]
    return GlossaryFile(path, entries, languages, has_direction=not table.languages)


def _read_rows(table: Table) -> list[list[str]]:
    """Return the cells of each row that is in use, without the empty ones at its end."""
    rows: list[list[str]] = []
    for row in table.rows():
        cells = [" ".join(row.cell(index).split()) for index in range(len(row.cells))]
        while cells and not cells[-1]:
            cells.pop()
        if row.skip_reason and not _fills_rare_column(table, cells, rows[0] if rows else cells):
            raise InputError(
                f"{table.unit.capitalize()} {row.number:,} of the glossary {table.path} "
                f"{row.skip_reason}.",
                "Correct it. In CSV, a term with a comma needs quotation marks around it.",
            )
        if cells and not row.ignore_reason:
            rows.append(cells)
    return rows


def _fills_rare_column(table: Table, cells: Sequence[str], first_row: Sequence[str]) -> bool:
    """Return True if a row seems too wide only because most rows leave a column empty."""
    width = len(first_row) if _is_header(first_row[:2]) else 2
    return len(table.columns) < len(cells) <= width


def _check_columns(table: Table, header: Sequence[str], width: int) -> None:
    """Raise `InputError` unless the first two columns hold the terms. Others may hold notes."""
    languages = table.languages or list(filter(_language_of, header))
    if len(languages) > 2:
        cause = f"has the languages {', '.join(languages)}, and a model needs just two"
    elif header and not (table.languages or _is_header(header[:2])):
        cause = "has no fields that are named as a term and its translation"
    elif width > 2 and not header:
        cause = "has more columns than two, and no header such as source,target,note"
    else:
        return
    raise InputError(f"The glossary {table.path} {cause}.", _SAVE_AS_TABLE)


def _header_words(cell: str) -> list[str]:
    """Return the words of a column's name, with a code for each language and without regions."""
    words = re.findall(r"\w+", normalize_name(re.sub(r"(?<=^\w\w)[-_][A-Za-z]{2,4}$", "", cell)))
    return [_LANGUAGE_BY_NAME.get(word, word) for word in words]


def _language_of(cell: str) -> str:
    """Return the code of the language that a column's name mentions, or ""."""
    return next((word for word in _header_words(cell) if word in _LANGUAGE_BY_NAME), "")


def _is_header(cells: Sequence[str]) -> bool:
    """Return True if two cells name different columns, as `Source term` and `en-US` do."""
    names = list(map(_header_words, cells))
    are_names = all(words and all(map(_is_header_word, words)) for words in names)
    return are_names and len(names) == 2 and names[0] != names[1]


def _is_header_word(word: str) -> bool:
    is_language = word in _LANGUAGE_BY_NAME
    return is_language or is_known_column_name(word) or bool(_HEADER_WORD.fullmatch(word))
