"""Which columns of a table hold the examples, and which task those make.

Finds the language that an option names, among those of a translation file.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from t2tflow._config.no_code_tasks import task_for
from t2tflow._config.no_code_tasks.base import NoCodeTask
from t2tflow._config.recipe import OwnData
from t2tflow._config.text import UNSPACED
from t2tflow._data.readers import table as names
from t2tflow._data.readers.table import Row, Table, name_key, sample_of
from t2tflow.errors import InputError

SIDES = ("source", "target")


def language_key(code: str) -> str:
    """The same for `zh_CN` and `ZH-cn`."""
    return re.sub(r"[_@]", "-", code.strip().lower())


def without_region(code: str) -> str:
    return language_key(code).partition("-")[0]


def matching(name: str, languages: Sequence[str]) -> list[int]:
    """The places of the best matches. `en` and `en-US` match, and `en-GB` and `en-US` do not."""
    wanted, keys = language_key(name), list(enumerate(map(language_key, languages)))
    if wanted in SIDES:
        return [SIDES.index(wanted)] if len(keys) == len(SIDES) else []
    return [place for place, key in keys if key == wanted] or [
        place
        for place, key in keys
        if key and (key.startswith(f"{wanted}-") or wanted.startswith(f"{key}-"))
    ]


_SAMPLED_ROWS, _USUAL_LABEL_LENGTH, _MOST_LISTED = 3000, 80, 30
_MOST_STEPS_OF_A_SCALE = 20
_TO_LABEL, _TO_TEXT = task_for("text", "label"), task_for("text", "text")
_NO_INPUT = task_for(None, "text")
_NUMBER = re.compile(r"[-+]?[\d.,:/ T-]+")
_PHRASE = re.compile(f" |[{UNSPACED}]{{5}}")
_DATE_OR_ADDRESS = re.compile(r"(\d{4}-\d\d-\d\d|\d\d?[./]\d\d?[./]\d{4})[\d:.+ TZ-]*|https?://\S+")


@dataclass(frozen=True, eq=False)
class Column:
    place: int
    name: str
    """What names it in an option: its number, unless it has a name of its own."""
    values: list[str]
    """From the first rows."""
    is_blank_headed: bool
    """The header names others, and not this one."""
    joined: tuple[int, ...] = ()
    """The places of further columns, whose text follows this one's."""

    def text_in(self, row: Row) -> str:
        text = row.cell(self.place)
        return " ".join(filter(None, (text, *map(row.cell, self.joined)))) if self.joined else text

    def is_called(self, kind: re.Pattern[str]) -> bool:
        return bool(kind.fullmatch(name_key(self.name)))

    @property
    def variety(self) -> float:
        return len(set(self.values)) / max(1, len(self.values))

    @property
    def is_numeric(self) -> bool:
        return all(map(_NUMBER.fullmatch, self.values))

    @property
    def holds_phrases(self) -> bool:
        phrases = sum(bool(_PHRASE.search(value)) for value in self.values)
        return not self.is_numeric and 2 * phrases > len(self.values)

    @property
    def holds_dates_or_addresses(self) -> bool:
        return all(map(_DATE_OR_ADDRESS.fullmatch, self.values))

    @property
    def holds_labels(self) -> bool:
        repeats = self.variety <= (0.5 if len(set(self.values)) <= 20 else 0.1)
        lengths = sorted(map(len, self.values)) or [0]
        return repeats and lengths[len(lengths) // 2] <= _USUAL_LABEL_LENGTH


class NoExamplesError(InputError):
    pass


@dataclass(frozen=True)
class Choice:
    task: NoCodeTask
    inputs: Column
    """A language model's text too."""
    targets: Column | None


def choose_columns(table: Table, own: OwnData, *, is_aligned: bool) -> Choice:
    sample = sample_of(table.rows, _SAMPLED_ROWS)
    if not sample:
        fault = next((f": {table.unit} {r.number} {r.fault}" for r in table.rows() if r.fault), "")
        aside = next((f", only rows {row.aside}" for row in table.rows() if row.aside), "")
        raise (InputError if fault else NoExamplesError)(
            f"{table.path} holds no examples{fault or aside}.", "Give it a row of text for each."
        )
    keys = list(map(name_key, table.columns))
    columns = [
        Column(
            place,
            name if name and keys.count(keys[place]) == 1 else str(place + 1),
            [value for row in sample if (value := row.cell(place))],
            is_blank_headed=not name and any(keys),
        )
        for place, name in enumerate(table.columns)
    ]
    if is_aligned:
        is_plain = columns[1].holds_labels and not columns[0].holds_labels
        return Choice(own.kind or (_TO_LABEL if is_plain else _TO_TEXT), *columns)
    return _Chooser(table, columns, own, is_complete=len(sample) < _SAMPLED_ROWS).choose()


class _Chooser:
    def __init__(self, table: Table, columns: list[Column], own: OwnData, *, is_complete: bool):
        self._table, self._columns, self._task = table, columns, own.kind
        self._has_one_side = bool(own.kind and not own.kind.takes)
        self._inputs = self._named("--input-column", own.input_column)
        self._targets = self._named("--target-column", own.target_column)
        taken = (self._inputs.place, *self._inputs.joined) if self._inputs else ()
        if self._targets and self._targets.place in taken and not self._has_one_side:
            raise self._refusal("The input and the target are one column", "Name two.")
        filled = [column for column in columns if column.values]
        self._useful = [c for c in filled if len(filled) < 3 or not _is_idle(c, is_complete)]

    def _refusal(self, cause: str, remedy: str) -> InputError:
        titles = [
            name if language in ("", name) else f"{name} ({language})"
            for name, language in itertools.zip_longest(
                self._table.columns, self._table.languages, fillvalue=""
            )
        ]
        listed = [
            f"  {column.place + 1}. {titles[column.place] or '(no name)'}"
            + (f", such as {column.values[0][:40]!r}" if column.values else ", empty or of lists")
            for column in self._columns[:_MOST_LISTED]
        ]
        return InputError(
            "\n".join([f"{cause} in {self._table.path}. Its columns are:", *listed]), remedy
        )

    def _named(self, option: str, name: str | None) -> Column | None:
        if name is None:
            return None
        languages = self._table.languages
        for found in (
            [c for c in self._columns if self._table.columns[c.place] == name],
            [c for c in self._columns if name_key(self._table.columns[c.place]) == name_key(name)],
            [c for c in self._columns if str(c.place + 1) == name],
            [c for c in self._columns if name_key(c.name).endswith(f".{name_key(name)}")],
            [self._columns[n] for n in matching(name, languages)] if languages else [],
        ):
            if len(found) > 1:
                raise self._refusal(
                    f"Several columns are named {name!r}", f"Give {option} a full name or a number."
                )
            if found:
                return found[0]
        parts = [part.strip() for part in name.split("+")]
        if len(parts) > 1 and all(parts):
            first, *rest = filter(None, (self._named(option, part) for part in parts))
            return replace(first, name=name, joined=tuple(column.place for column in rest))
        if languages:
            raise self._refusal(
                f"There is no column {name!r}",
                f"Give {option} one of those. A language without its region, such as de, fits all.",
            )
        remedy = f"Give {option} one of those names or numbers. If they are wrong, see "
        raise self._refusal(
            f"There is no column {name!r}", f"{remedy}--header-line and --separator."
        )

    def _language_pair(self) -> Choice:
        """The source language is the input, and the only other one the target."""
        free = [column for column in self._columns if column is not self._targets]
        inputs = self._inputs or (free[0] if len(free) == 1 else self._columns[0])
        others = [self._targets] if self._targets else [c for c in free if c is not inputs]
        if len(others) != 1 or others[0] is inputs:
            raise self._refusal(
                "It is not plain which pair of languages is meant",
                "Name the two with --input-column and --target-column.",
            )
        return Choice(self._task or _TO_TEXT, inputs, others[0])

    def choose(self) -> Choice:
        if self._task and self._has_one_side:
            return Choice(self._task, self._inputs or self._targets or self._guess_inputs(), None)
        if self._table.languages:
            return self._language_pair()
        inputs = self._inputs or self._instruction() or self._guess_inputs()
        taken = (inputs.place, *inputs.joined)
        others = [c for c in self._useful if c.place not in taken and not _is_counter(c)]
        if not others and not self._targets and not self._task:
            lacks_data = any(self._table.columns[c.place] for c in self._columns if not c.values)
            if lacks_data or inputs.is_called(names.LABEL):
                raise self._refusal(
                    f"Only the column {inputs.name!r} has anything to learn from",
                    f"Fill in the inputs and their targets, or add --task {_NO_INPUT.name}.",
                )
            return Choice(_NO_INPUT, inputs, None)
        targets = self._targets or self._guess_targets(others)
        for column in () if self._task or self._inputs or self._targets else (inputs, targets):
            if _is_bookkeeping(column) and not column.holds_phrases:
                raise self._refusal(
                    f"It is not plain whether the column {column.name!r} is there to learn from",
                    f"If it is not, add --task {_NO_INPUT.name}. If it is, add --target-column.",
                )
        return Choice(self._task or self._guess_task(targets), inputs, targets)

    def _instruction(self) -> Column | None:
        """Instruction data, such as Alpaca's, has what the instruction is about as its `input`."""
        keys = {name_key(c.name) for c in self._useful if c is not self._targets}
        is_such = {"instruction", "input"} <= keys and (self._targets or len(keys) > 2)
        return self._named("--input-column", "instruction+input") if is_such else None

    def _guess_inputs(self) -> Column:
        free = [column for column in self._useful if column is not self._targets]
        free = [column for column in free if not _is_counter(column)] or free
        unclaimed = [
            c for c in free if not c.is_called(names.LABEL) and not c.is_called(names.ANSWER)
        ]
        texts = [c for c in unclaimed if not c.holds_labels and not c.is_numeric]
        called = [column for column in unclaimed if column.is_called(names.INPUT)]
        # A column named `source` may hold just the names of a few newspapers.
        called = [column for column in called if column in texts or not texts]
        # Of just two columns, the left one is the input.
        left = free[:1] if len(free) == 2 and not self._has_one_side else []
        for found in (called, texts, unclaimed, free, left):
            if len(found) == 1:
                return found[0]
        plain = " For plain lines, give --separator none." * self._has_one_side
        both = "" if self._targets or self._has_one_side else " and --target-column"
        raise self._refusal(
            "It is not plain which column is the input", f"Add --input-column{both}.{plain}"
        )

    def _guess_targets(self, others: list[Column]) -> Column:
        if not others:
            raise self._refusal(
                "There is no column of targets",
                "Give a file of targets with --train-targets or --eval-targets, or a --separator.",
            )
        gives = self._task and self._task.gives
        kinds = (names.ANSWER,) if gives == "text" else (names.LABEL, names.ANSWER)
        called = [column for column in others if any(map(column.is_called, kinds))]
        fitting = [c for c in others if gives and c.holds_labels == (gives == "label")]
        for found in (
            called,
            [c for c in called if c in fitting],
            others,
            [] if called else fitting,
        ):
            if len(found) == 1:
                return found[0]
        raise self._refusal("It is not plain which column is the target", "Add --target-column.")

    def _guess_task(self, targets: Column) -> NoCodeTask:
        is_called_label = targets.is_called(names.LABEL)
        is_measure = targets.is_numeric and any(re.search(r"\d[.,]\d", v) for v in targets.values)
        if is_measure and len(set(targets.values)) > _MOST_STEPS_OF_A_SCALE:
            raise self._refusal(
                f"The column {targets.name!r} holds measurements, and no labels",
                f"Round them to a few values. Add --task {_TO_LABEL.name} to take each as a class.",
            )
        if targets.holds_labels or (
            is_called_label and (targets.variety < 0.7 or len(targets.values) < 30)
        ):
            return _TO_LABEL
        if targets.variety >= (0.5 if targets.holds_phrases else 0.8) and not is_called_label:
            return _TO_TEXT
        distinct, count = len(set(targets.values)), len(targets.values)
        raise self._refusal(
            f"It is not plain whether {targets.name!r}, with {distinct:,} different values in "
            f"{count:,} rows, holds labels or text",
            f"Add --task {_TO_LABEL.name} or --task {_TO_TEXT.name}, "
            "or name another --target-column.",
        )


def _has_role(column: Column) -> bool:
    return any(map(column.is_called, (names.INPUT, names.LABEL, names.ANSWER)))


def _is_counter(column: Column) -> bool:
    """Row numbers, in order or as pandas leaves them after a shuffle, and ids."""
    values = column.values
    if _has_role(column) or any(" " in value for value in values):
        return False
    is_unique = column.variety == 1 and len(values) > 2 and all(map(str.isdecimal, values))
    counts = is_unique and all(int(b) - int(a) == 1 for a, b in itertools.pairwise(values))
    return counts or (is_unique and column.is_blank_headed) or column.is_called(names.ROW_NUMBER)


def _is_named_for_use(column: Column) -> bool:
    """Also a name that only begins as a label's does, such as `label_id`."""
    return _has_role(column) or bool(names.LABEL.match(name_key(column.name)))


def _is_bookkeeping(column: Column) -> bool:
    """Ids, dates and addresses."""
    is_so = column.is_called(names.BOOKKEEPING) or column.holds_dates_or_addresses
    return is_so and not _is_named_for_use(column)


def _is_idle(column: Column, is_complete: bool) -> bool:
    """A constant column is idle only if all of it was seen: a sorted file begins with one label."""
    if _is_named_for_use(column):
        return False
    is_constant = is_complete and len(column.values) > 2 and len(set(column.values)) == 1
    return is_constant or _is_bookkeeping(column) or _is_counter(column)
