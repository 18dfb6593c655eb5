"""Chooses the columns of a table that hold the inputs and targets, and infers the task.

In a translation file a column is named by its language, so language codes are matched here too.
"""

import itertools
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from t2tflow._config.no_code_tasks import task_for
from t2tflow._config.no_code_tasks.base import NoCodeTask
from t2tflow._config.recipe import UserData
from t2tflow._config.text import UNSEGMENTED_SCRIPTS
from t2tflow._data.readers import table as names
from t2tflow._data.readers.labels import (
    find_label_combinations,
    find_label_separators,
    split_label_cell,
)
from t2tflow._data.readers.table import Row, Table, is_error_value, normalize_name, sample_rows
from t2tflow.errors import InputError

SIDE_NAMES = ("source", "target")

_SAMPLED_ROWS = 3000
# A column whose median value has more characters than this does not hold labels.
_MAX_MEDIAN_LABEL_LENGTH = 80
# How many columns an error message lists.
_MAX_LISTED_COLUMNS = 30
# Numbers with more distinct values than this are measurements, not a rating scale.
_MAX_RATING_VALUES = 20
# If fewer of the rows have a list of labels, and no option names the task, those rows are skipped
# like any other malformed one.
_MAX_SHARE_OF_LISTS = 0.1
# If fewer of the cells seem to have several labels, those may be slips, and the user is asked.
_MAX_SHARE_OF_STRAYS = 0.02
# A sum, as in "What is 12 plus 7?", has at most this many words for each of its numbers.
_MAX_WORDS_PER_NUMBER = 2
# A number that is spelt out grows with its digits. Unrelated texts stay far below this correlation.
_MIN_SPELLING_CORRELATION = 0.4

_CLASSIFICATION = task_for("text", "label")
_MULTI_LABEL = task_for("text", "labels")
_EMBEDDING = task_for("text", "vector")
_TEXT_TO_TEXT = task_for("text", "text")
_LANGUAGE_MODELING = task_for(None, "text")
_TARGET_NAMES_BY_OUTPUT: dict[str | None, tuple[re.Pattern[str], ...]] = {
    "text": (names.TARGET_NAMES,),
    "labels": (names.LABEL_LIST_NAMES, names.TARGET_NAMES),
    "vector": (names.DOCUMENT_NAMES, names.TARGET_NAMES),
}
_NUMBER = re.compile(r"[-+]?[\d.,:/ T-]+")
_QUANTITY = re.compile(
    r"[-+]?[$€£¥₹]? ?(\d+|\d{1,3}([ ,.'\xa0\u202f]\d{3})+)"
    r"(?P<decimals>[.,]\d+(e-?\d+)?)?\s?[%$€£¥₹]?"
)
_CLASS_NUMBER = re.compile(r"\d{1,5}")
_YEAR = re.compile(r"(1[5-9]|20)\d\d")
_PHRASE = re.compile(f" |[{UNSEGMENTED_SCRIPTS}]{{5}}")
_DATE_OR_URL = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4})[\d:.+ TZ-]*|https?://\S+")


def normalize_language(code: str) -> str:
    """Return a language code in a form that is equal for `zh_CN` and `ZH-cn`."""
    return re.sub(r"[_@]", "-", code.strip().lower())


def match_language(name: str, languages: Sequence[str]) -> list[int]:
    """Return the indices of the languages that best match `name`.

    Exact matches win. Otherwise `en` matches `en-US` and the reverse, but `en-GB` does not match
    `en-US`. "source" and "target" match the first and second of exactly two languages.
    """
    wanted = normalize_language(name)
    keys = list(enumerate(map(normalize_language, languages)))
    if wanted in SIDE_NAMES:
        return [SIDE_NAMES.index(wanted)] if len(keys) == len(SIDE_NAMES) else []
    if exact := [index for index, key in keys if key == wanted]:
        return exact
    return [
        index
        for index, key in keys
        if key and (key.startswith(f"{wanted}-") or wanted.startswith(f"{key}-"))
    ]


@dataclass(frozen=True, eq=False)
class Column:
    """A column of a table, with sample values from which its role is guessed."""

    index: int
    name: str
    """How an option refers to the column: by its name if that is unique, or by its number."""
    values: list[str]
    """The non-empty values in the first rows."""
    has_blank_header: bool
    """Whether the header names other columns but not this one."""
    num_lists: int
    """How many of the first rows have a list of several values, which `values` leaves out."""
    joined_indices: tuple[int, ...] = ()
    """The indices of further columns whose text is appended, as in `title+body`."""

    def read_text(self, row: Row) -> str:
        """Return the column's text in a row, followed by that of any joined columns."""
        text = row.cell(self.index)
        return (
            " ".join(filter(None, (text, *map(row.cell, self.joined_indices))))
            if self.joined_indices
            else text
        )

    def name_matches(self, pattern: re.Pattern[str]) -> bool:
        """Return True if the column's normalized name matches the pattern."""
        return bool(pattern.fullmatch(normalize_name(self.name)))

    @cached_property
    def label_separators(self) -> str:
        """The characters between the labels of one cell. Where there are lists, there are none."""
        return "" if self.num_lists else find_label_separators(self.values)

    @property
    def distinct_share(self) -> float:
        """The number of distinct sample values divided by the number of all sample values."""
        return len(set(self.values)) / max(1, len(self.values))

    @property
    def is_numeric(self) -> bool:
        return all(map(_NUMBER.fullmatch, self.values))

    @property
    def holds_phrases(self) -> bool:
        """Whether most sample values have several words."""
        phrases = sum(bool(_PHRASE.search(value)) for value in self.values)
        return not self.is_numeric and 2 * phrases > len(self.values)

    @property
    def holds_dates_or_urls(self) -> bool:
        return all(map(_DATE_OR_URL.fullmatch, self.values))

    @property
    def holds_years(self) -> bool:
        """Whether the sample values are years that repeat enough to be classes."""
        return self.distinct_share < 0.8 and all(map(_YEAR.fullmatch, self.values))

    @property
    def holds_class_numbers(self) -> bool:
        """Whether the sample values repeat, and are nearly all the numbers from 0 or 1 upwards."""
        if not self.values or not all(map(_CLASS_NUMBER.fullmatch, self.values)):
            return False
        numbers = set(map(int, self.values))
        is_dense = min(numbers) <= 1 and len(numbers) >= 0.9 * max(numbers)
        return is_dense and self.distinct_share <= 0.5

    @property
    def holds_labels(self) -> bool:
        """Whether the sample values are short and repeat, as class labels do."""
        repeats = self.distinct_share <= (0.5 if len(set(self.values)) <= 20 else 0.1)
        lengths = sorted(map(len, self.values)) or [0]
        return repeats and lengths[len(lengths) // 2] <= _MAX_MEDIAN_LABEL_LENGTH


class NoExamplesError(InputError):
    """A file is empty, or has only rows that are ignored."""


@dataclass(frozen=True)
class ColumnChoice:
    """The task, and the columns that hold its examples."""

    task: NoCodeTask
    inputs: Column
    """The input column, or the text column of a language model."""
    targets: Column | None


def choose_columns(table: Table, user_data: UserData, *, is_aligned: bool) -> ColumnChoice:
    """Return the task and the columns, as the options name them or as the first rows suggest.

    `is_aligned` means that the table pairs a file of inputs with a file of targets. Raises
    `NoExamplesError` for an empty table, and `InputError` if the choice is ambiguous.
    """
    sample = sample_rows(table.rows, _SAMPLED_ROWS)
    if not sample:
        raise _no_examples_error(table)

    if is_aligned:
        # Aligned files may be evaluation data for a table, whose column options do not apply.
        user_data = user_data.model_copy(update={"input_column": None, "target_column": None})
    keys = list(map(normalize_name, table.columns))
    columns = [
        Column(
            index,
            name if name and keys.count(keys[index]) == 1 else str(index + 1),
            [value for row in sample if (value := row.cell(index))],
            has_blank_header=not name and any(keys),
            num_lists=sum(row.has_several_values(index) for row in sample),
        )
        for index, name in enumerate(table.columns)
    ]
    chooser = _ColumnChooser(table, columns, sample, user_data)
    return chooser.choose_aligned() if is_aligned else chooser.choose()


def _no_examples_error(table: Table) -> InputError:
    """Return the error for a table without usable rows, which cites the first unusable one."""
    malformed = next((row for row in table.rows() if row.skip_reason), None)
    ignored = next((row for row in table.rows() if row.ignore_reason), None)
    remedy = "Add a row of text for each example."
    if malformed:
        detail = f"{table.unit} {malformed.number} {malformed.skip_reason}"
        return InputError(f"{table.path} holds no examples: {detail}.", remedy)
    if ignored and ignored.ignore_reason in (names.UNCONFIRMED, names.UNFINISHED):
        remedy = "Confirm the translations in the tool that wrote the file, and export it again."
    detail = f", only rows {ignored.ignore_reason}" if ignored else ""
    return NoExamplesError(f"{table.path} holds no examples{detail}.", remedy)


class _ColumnChooser:
    """Resolves the column options, and guesses what they leave open from names and values."""

    def __init__(self, table: Table, columns: list[Column], sample: list[Row], user_data: UserData):
        self._table = table
        self._columns = columns
        self._sample = sample
        self._task = user_data.no_code_task
        self._needs_labels = bool(user_data.pretrained)
        self._may_skip = user_data.max_skipped is not None
        self._is_language_model = bool(user_data.no_code_task and not user_data.no_code_task.takes)
        self._inputs = self._find_column("--input-column", user_data.input_column)
        self._targets = self._find_column("--target-column", user_data.target_column)
        taken = (self._inputs.index, *self._inputs.joined_indices) if self._inputs else ()
        if self._targets and self._targets.index in taken and not self._is_language_model:
            raise self._error("The input and the target are one column", "Name two.")
        is_complete = len(sample) < _SAMPLED_ROWS
        filled = [column for column in columns if column.values]
        self._candidates = [
            c for c in filled if len(filled) < 3 or not _is_uninformative(c, is_complete)
        ]

    def _error(self, cause: str, remedy: str) -> InputError:
        """Return an error that states `cause` and lists the table's columns with sample values."""
        titles = [
            name if language in ("", name) else f"{name} ({language})"
            for name, language in itertools.zip_longest(
                self._table.columns, self._table.languages, fillvalue=""
            )
        ]
        listed = [
            f"  {column.index + 1}. {titles[column.index] or '(no name)'}"
            + (f", such as {column.values[0][:40]!r}" if column.values else ", empty or of lists")
            for column in self._columns[:_MAX_LISTED_COLUMNS]
        ]
        return InputError(
            "\n".join([f"{cause} in {self._table.path}. Its columns are:", *listed]), remedy
        )

    def _find_column(self, option: str, name: str | None) -> Column | None:
        """Return the column that the value of an option names, or None if the option is unset.

        `name` is tried as an exact name, a normalized name, a number, a nested field, a language,
        and finally as several names joined by `+`. Raises `InputError` unless exactly one column
        matches.
        """
        if name is None:
            return None
        languages = self._table.languages
        for matches in (
            [c for c in self._columns if self._table.columns[c.index] == name],
            [
                c
                for c in self._columns
                if normalize_name(self._table.columns[c.index]) == normalize_name(name)
            ],
            [c for c in self._columns if str(c.index + 1) == name],
            [
                c
                for c in self._columns
                if normalize_name(c.name).endswith(f".{normalize_name(name)}")
            ],
            [self._columns[n] for n in match_language(name, languages)] if languages else [],
        ):
            if len(matches) > 1:
                raise self._error(
                    f"Several columns are named {name!r}", f"Give {option} a full name or a number."
                )
            if matches:
                return matches[0]
        parts = [part.strip() for part in name.split("+")]
        if len(parts) > 1 and all(parts):
            first, *rest = filter(None, (self._find_column(option, part) for part in parts))
            return replace(first, name=name, joined_indices=tuple(column.index for column in rest))
        if languages:
            raise self._error(
                f"There is no column {name!r}",
                f"Give {option} one of those. A language without its region, such as de, fits all.",
            )
        remedy = f"Give {option} one of those names or numbers. If they are wrong, see "
        raise self._error(f"There is no column {name!r}", f"{remedy}--header-line and --separator.")

    def _choose_language_pair(self) -> ColumnChoice:
        """Choose a translation file's columns: by default, its source and the only other one."""
        available = [column for column in self._columns if column is not self._targets]
        inputs = self._inputs or (available[0] if len(available) == 1 else self._columns[0])
        others = [self._targets] if self._targets else [c for c in available if c is not inputs]
        if len(others) != 1 or others[0] is inputs:
            raise self._error(
                "Cannot tell which pair of languages is meant",
                "Name the two with --input-column and --target-column.",
            )
        return ColumnChoice(self._task or _TEXT_TO_TEXT, inputs, others[0])

    def choose_aligned(self) -> ColumnChoice:
        """Return the task for a file of inputs and one of targets, or raise `InputError`."""
        inputs, targets = self._columns
        if self._task:
            return ColumnChoice(self._task, inputs, targets)
        are_classes = targets.holds_labels or _are_numbered_classes(inputs, targets)
        has_labels = are_classes and not inputs.holds_labels
        if (has_labels or self._needs_labels) and self._holds_label_sets(targets):
            return ColumnChoice(_MULTI_LABEL, inputs, targets)
        self._reject_unlearnable(inputs, targets, may_be_labels=has_labels or self._needs_labels)
        is_free_text = targets.holds_phrases and targets.distinct_share >= 0.5
        is_classification = has_labels or (self._needs_labels and not is_free_text)
        return ColumnChoice(
            _CLASSIFICATION if is_classification else _TEXT_TO_TEXT, inputs, targets
        )

    def choose(self) -> ColumnChoice:
        """Return the task and the columns, or raise `InputError` if they are ambiguous."""
        if self._task and self._is_language_model:
            return ColumnChoice(
                self._task, self._inputs or self._targets or self._guess_inputs(), None
            )
        if self._table.languages:
            return self._choose_language_pair()

        inputs = self._inputs or self._instruction_column() or self._guess_inputs()
        taken = (inputs.index, *inputs.joined_indices)
        others = [c for c in self._candidates if c.index not in taken and not _is_counter(c)]
        if not others or self._task is _MULTI_LABEL:
            others += self._columns_of_label_lists(beside=others)
        if not others and not self._targets and not self._task:
            lacks_data = any(self._table.columns[c.index] for c in self._columns if not c.values)
            if lacks_data or inputs.name_matches(names.LABEL_NAMES):
                raise self._error(
                    f"Only the column {inputs.name!r} has anything to learn from",
                    "Fill in the inputs and their targets, or add "
                    f"--task {_LANGUAGE_MODELING.name}.",
                )
            return ColumnChoice(_LANGUAGE_MODELING, inputs, None)
        targets = self._targets or self._guess_targets(others)
        if not (self._task or self._inputs or self._targets):
            self._reject_metadata(inputs)
            self._reject_metadata(targets)
        if not self._inputs and self._task is not _EMBEDDING:
            self._reject_lost_context(inputs, targets)
        if not self._targets and normalize_name(targets.name) == "rejected":
            raise self._error(
                "The only possible targets are the rejected replies of preference data",
                "Save each prompt and its chosen reply in columns of their own.",
            )
        task = self._task or self._guess_task(inputs, targets)
        if task is _MULTI_LABEL:
            self._reject_indicator_vectors(targets)
        elif task is _CLASSIFICATION or targets.name_matches(names.LABEL_NAMES):
            self._reject_lists_of_labels(targets)
        return ColumnChoice(task, inputs, targets)

    def _columns_of_label_lists(self, beside: list[Column]) -> list[Column]:
        """Return the further columns that may hold labels, though no cell has a single one."""
        return [
            column
            for column in self._columns
            if column not in beside and column.num_lists
            if self._task is _MULTI_LABEL or column.name_matches(names.LABEL_LIST_NAMES)
        ]

    def _has_many_lists(self, column: Column) -> bool:
        """Return True if too many rows have a list for them to be skipped as malformed."""
        return column.num_lists > _MAX_SHARE_OF_LISTS * len(self._sample) and not self._may_skip

    def _holds_label_sets(self, column: Column) -> bool:
        """Return True if cells of a column of labels clearly hold several of them."""
        combinations = find_label_combinations(column.values, only_unambiguous=True)
        count = sum(value in combinations for value in column.values)
        return self._has_many_lists(column) or count > _MAX_SHARE_OF_STRAYS * len(column.values)

    def _reject_indicator_vectors(self, column: Column) -> None:
        """Raise `InputError` if each cell has a 0 or a 1 for every label, and so names none."""
        separators = column.label_separators
        cells = [
            row.listed_values(column.index) or split_label_cell(row.cell(column.index), separators)
            for row in self._sample
        ]
        are_flags = all(names.FLAG.fullmatch(value) for cell in cells for value in cell)
        if are_flags and len(set(map(len, cells))) == 1 and len(cells[0]) > 1:
            raise self._error(
                f"The column {column.name!r} has a 0 or a 1 for each label, and no names",
                'List the labels that apply to each text, as in ["billing", "login"].',
            )

    def _reject_lost_context(self, inputs: Column, targets: Column) -> None:
        """Raise `InputError` if a guessed input leaves out a column that the targets rest on."""
        for column in self._columns:
            is_used = column.index in (inputs.index, *inputs.joined_indices, targets.index)
            is_context = column.name_matches(names.CONTEXT_NAMES) and column.holds_phrases
            if is_context and not is_used and len(set(column.values)) > 1:
                raise self._error(
                    f"Cannot tell whether the column {column.name!r} belongs to the input",
                    f"Give --input-column '{column.name}+{inputs.name}' if it does, or "
                    f"--input-column '{inputs.name}'.",
                )

    def _reject_lists_of_labels(self, column: Column) -> None:
        """Raise `InputError` if many rows have a list of labels, as JSON and fastText allow."""
        if self._has_many_lists(column):
            raise self._error(
                f"A classifier learns one label for each text, but {column.num_lists:,} of the "
                f"first {len(self._sample):,} rows have several labels",
                f"Give --task {_MULTI_LABEL.name}, or --max-skipped 100 to leave those rows out.",
            )

    def _reject_unlearnable(self, inputs: Column, targets: Column, *, may_be_labels: bool) -> None:
        """Raise `InputError` if the targets are measurements, or list several labels each."""
        if self._holds_measurements(inputs, targets):
            raise self._error(
                f"The column {targets.name!r} holds measurements rather than labels",
                f"Round them to a few values, or add --task {_TEXT_TO_TEXT.name} to predict them "
                f"as text. If they are the codes of classes, add --task {_CLASSIFICATION.name}.",
            )
        if may_be_labels and (combinations := find_label_combinations(targets.values)):
            raise self._error(
                f"Cannot tell whether {next(iter(combinations))!r} is one label or several labels",
                f"If it is several, add --task {_MULTI_LABEL.name}. If each cell is a single "
                f"label, add --task {_CLASSIFICATION.name}, and if it is a text, "
                f"--task {_TEXT_TO_TEXT.name}.",
            )

    def _holds_measurements(self, inputs: Column, targets: Column) -> bool:
        """Return True if the targets are quantities, and not classes or the inputs in figures."""
        values = [value for value in targets.values if not is_error_value(value)]
        quantities = list(filter(None, map(_QUANTITY.fullmatch, values)))
        if len(set(values)) <= _MAX_RATING_VALUES or len(quantities) < 0.9 * len(values):
            return False
        is_answer = targets.name_matches(names.ANSWER_NAMES)
        if targets.holds_years or (is_answer and _are_sums(inputs.values)):
            return False
        if targets.name_matches(names.MEASUREMENT_NAMES) or any(q["decimals"] for q in quantities):
            return True
        if targets.holds_labels or targets.name_matches(names.LABEL_NAMES):
            return False
        if is_answer or not inputs.holds_phrases or targets.holds_class_numbers:
            return False
        pairs = [(inputs.read_text(row), targets.read_text(row)) for row in self._sample]
        return not _are_sums(inputs.values) and not _spell_their_targets(pairs)

    def _reject_metadata(self, column: Column) -> None:
        """Raise `InputError` if a guessed column seems to hold ids, dates or URLs."""
        if _is_metadata(column) and not column.holds_phrases:
            raise self._error(
                f"Cannot tell whether the column {column.name!r} is there to learn from",
                f"If it is not, add --task {_LANGUAGE_MODELING.name}. "
                "If it is, add --target-column.",
            )

    def _instruction_column(self) -> Column | None:
        """Return the joined `instruction` and `input` columns of Alpaca-style data, or None."""
        keys = {normalize_name(c.name) for c in self._candidates if c is not self._targets}
        is_instruction_data = {"instruction", "input"} <= keys and (self._targets or len(keys) > 2)
        return (
            self._find_column("--input-column", "instruction+input")
            if is_instruction_data
            else None
        )

    def _guess_inputs(self) -> Column:
        """Return the only plausible input column, or raise `InputError` if it is ambiguous."""
        available = [column for column in self._candidates if column is not self._targets]
        available = [column for column in available if not _is_counter(column)] or available
        unclaimed = [
            c
            for c in available
            if not c.name_matches(names.LABEL_NAMES) and not c.name_matches(names.TARGET_NAMES)
        ]
        texts = [c for c in unclaimed if not c.holds_labels and not c.is_numeric]
        named = [column for column in unclaimed if column.name_matches(names.INPUT_NAMES)]
        # A column named `source` may hold just the names of a few newspapers.
        named = [column for column in named if column in texts or not texts]
        if self._task is _EMBEDDING:
            named = [column for column in available if column.name_matches(names.QUERY_NAMES)]
            # A title is the query only where nothing else is.
            named = [c for c in named if normalize_name(c.name) != "title"] or named
            texts = []
            unclaimed = [c for c in available if not c.name_matches(names.DOCUMENT_NAMES)]
        # Of just two columns, the left one is the input.
        left = available[:1] if len(available) == 2 and not self._is_language_model else []
        for matches in (named, texts, unclaimed, available, left):
            if len(matches) == 1:
                return matches[0]

        if self._is_language_model:
            remedy = "Add --input-column. For plain lines, give --separator none."
        elif self._targets:
            remedy = "Add --input-column."
        else:
            remedy = "Add --input-column and --target-column."
        raise self._error("Cannot tell which column is the input", remedy)

    def _guess_targets(self, others: list[Column]) -> Column:
        """Return the only plausible target among `others`, or raise `InputError`."""
        if not others:
            raise self._error(
                "There is no column of targets",
                "Give a file of targets with --train-targets or --eval-targets, or a --separator.",
            )
        gives = self._task.gives if self._task else "label" if self._needs_labels else None
        patterns = _TARGET_NAMES_BY_OUTPUT.get(gives, (names.LABEL_NAMES, names.TARGET_NAMES))
        named = [column for column in others if any(map(column.name_matches, patterns))]
        fitting = [c for c in others if gives and c.holds_labels == (gives == "label")]
        if gives == "labels":
            fitting = list(filter(self._holds_label_sets, others))
            if not (named or fitting) and (flags := self._join_flag_columns()):
                return flags
        for matches in (
            named,
            [c for c in named if c in fitting],
            others,
            [] if named else fitting,
        ):
            if len(matches) == 1:
                return matches[0]
        several = " Join several columns of labels as in a+b+c." if gives == "labels" else ""
        raise self._error(
            "Cannot tell which column is the target", f"Add --target-column.{several}"
        )

    def _join_flag_columns(self) -> Column | None:
        """Return the columns that each say with 0 or 1 whether a label applies, as one column."""
        flags = [c for c in self._columns if c.values and all(map(names.FLAG.fullmatch, c.values))]
        if len(flags) < 2:
            return None
        name = "+".join(column.name for column in flags)
        return replace(flags[0], name=name, joined_indices=tuple(c.index for c in flags[1:]))

    def _guess_task(self, inputs: Column, targets: Column) -> NoCodeTask:
        """Return the task that the targets suggest, or raise `InputError` if it is ambiguous."""
        is_called_label = targets.name_matches(names.LABEL_NAMES)
        is_text = (
            targets.distinct_share >= (0.5 if targets.holds_phrases else 0.8)
            and not is_called_label
        )
        may_be_label_sets = not is_text or targets.name_matches(names.LABEL_LIST_NAMES)
        # Lists that have no name for labels may be several right answers.
        if targets.num_lists and not targets.name_matches(names.LABEL_LIST_NAMES):
            may_be_label_sets = targets.holds_labels and bool(targets.values)
        has_label_sets = may_be_label_sets and self._holds_label_sets(targets)
        if has_label_sets and not self._holds_measurements(inputs, targets):
            return _MULTI_LABEL
        self._reject_unlearnable(inputs, targets, may_be_labels=not is_text)
        if targets.holds_labels or (
            is_called_label and (targets.distinct_share < 0.7 or len(targets.values) < 30)
        ):
            return _CLASSIFICATION
        if is_text:
            return _TEXT_TO_TEXT
        if self._needs_labels or _are_numbered_classes(inputs, targets):
            return _CLASSIFICATION
        distinct, count = len(set(targets.values)), len(targets.values)
        raise self._error(
            f"Cannot tell whether {targets.name!r}, with {distinct:,} different values in "
            f"{count:,} rows, holds labels or text",
            f"Add --task {_CLASSIFICATION.name} or --task {_TEXT_TO_TEXT.name}, "
            "or name another --target-column.",
        )


def _are_numbered_classes(inputs: Column, targets: Column) -> bool:
    """Return True if the targets are years, or the ids of classes and not the results of sums."""
    return targets.holds_years or (targets.holds_class_numbers and not _are_sums(inputs.values))


def _are_sums(texts: list[str]) -> bool:
    """Return True if the texts are mostly numbers, as arithmetic and dates are."""
    joined = " ".join(texts)
    words = re.findall(r"[^\W\d]+", joined)
    return len(words) <= _MAX_WORDS_PER_NUMBER * len(re.findall(r"\d+", joined))


def _spell_their_targets(pairs: list[tuple[str, str]]) -> bool:
    """Return True if each text is longer the more digits other than 0 its target has."""
    lengths = [len(text) for text, _ in pairs]
    digits = [len(re.findall("[1-9]", target)) for _, target in pairs]
    if len(set(lengths)) == 1 or len(set(digits)) == 1:
        return False
    return statistics.correlation(lengths, digits) >= _MIN_SPELLING_CORRELATION


def _has_role_name(column: Column) -> bool:
    """Return True if the column has a common name for an input, a label or a target."""
    return any(map(column.name_matches, (names.INPUT_NAMES, names.LABEL_NAMES, names.TARGET_NAMES)))


def _is_counter(column: Column) -> bool:
    """Return True if the column holds ids or row numbers, in order or shuffled by pandas."""
    values = column.values
    if _has_role_name(column) or any(" " in value for value in values):
        return False
    is_unique = column.distinct_share == 1 and len(values) > 2 and all(map(str.isdecimal, values))
    counts = is_unique and all(int(b) - int(a) == 1 for a, b in itertools.pairwise(values))
    return (
        counts
        or (is_unique and column.has_blank_header)
        or column.name_matches(names.ROW_NUMBER_NAMES)
    )


def _is_named_for_use(column: Column) -> bool:
    """Return True if the column has a role name, or one that starts like a label's (`label_id`)."""
    return _has_role_name(column) or bool(names.LABEL_NAMES.match(normalize_name(column.name)))


def _is_metadata(column: Column) -> bool:
    """Return True if the column holds ids, dates or URLs, and its name does not say to use it."""
    looks_like_metadata = column.name_matches(names.METADATA_NAMES) or column.holds_dates_or_urls
    return looks_like_metadata and not _is_named_for_use(column)


def _is_uninformative(column: Column, is_complete: bool) -> bool:
    """Return True if the column is constant, metadata or a counter, so not worth learning from.

    A column counts as constant only if all of it was sampled, because a sorted file starts with a
    single label.
    """
    if _is_named_for_use(column):
        return False
    is_constant = is_complete and len(column.values) > 2 and len(set(column.values)) == 1
    return is_constant or _is_metadata(column) or _is_counter(column)
