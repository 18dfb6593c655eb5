"""Inspects user data to infer the task and the columns that the options leave open.

This module also finds the input column of a table to predict on, which needs no targets.
"""

import functools
import itertools
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from t2tflow._config.no_code_tasks import task_for
from t2tflow._config.recipe import UserData
from t2tflow._data.readers import places
from t2tflow._data.readers.columns import Column, ColumnChoice, choose_columns
from t2tflow._data.readers.formats import open_table
from t2tflow._data.readers.header import HEADER_RULE, REPEATED_HEADER
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.languages import LanguageCheck
from t2tflow._data.readers.places import contains_images
from t2tflow._data.readers.reading import iter_tables
from t2tflow._data.readers.table import Row, Table, is_known_column_name
from t2tflow._data.readers.tally import Tally
from t2tflow._storage import BucketPath
from t2tflow._storage.listing import expand_glob, inventory_digest
from t2tflow._storage.staging import restore_bucket_addresses
from t2tflow.errors import InputError

# The plan compares this many of the files. Data generation reads them all.
_MAX_COMPARED_FILES = 20


@contextmanager
def errors_with_bucket_urls() -> Iterator[None]:
    """Rewrite any `InputError` so that it names a file's bucket URL instead of its local copy."""
    try:
        yield
    except InputError as error:
        error.cause, error.remedy = map(restore_bucket_addresses, (error.cause, error.remedy))
        raise


def infer_task_and_columns(user_data: UserData) -> UserData:
    """Return the options with the task and the columns filled in from the first training file."""
    first = places.expand_paths(user_data.train_data)[0]
    if not user_data.no_code_task and first.is_dir() and contains_images(first):
        user_data = user_data.model_copy(update={"task": task_for("picture", "label").name})
    if user_data.no_code_task and user_data.no_code_task.takes == "picture":
        return user_data
    state = [
        inventory_digest(location)
        for given in (user_data.train_data, user_data.train_targets)
        for location in given[:_MAX_COMPARED_FILES]
    ]
    with errors_with_bucket_urls():
        return user_data.model_copy(update=_infer_options(user_data.model_dump_json(), *state))


# Cached, because a command builds its plan more than once.
@functools.lru_cache(8)
def _infer_options(options: str, *_file_states: str | None) -> dict[str, str | None]:
    """Return the inferred task and column options for the JSON dump of the options.

    `_file_states` is only part of the cache key, so that a changed file is inspected again.
    """
    user_data = UserData.model_validate_json(options)
    tables = iter_tables(user_data.train_data, user_data.train_targets, user_data, [])
    table, choice = next(tables)
    if not user_data.task and not choice.targets and len(table.columns) == 1:
        _check_one_text([(table, choice), *itertools.islice(tables, _MAX_COMPARED_FILES)])
    elif table.languages:
        # `iter_tables` compares the languages of the files that it opens.
        list(itertools.islice(tables, _MAX_COMPARED_FILES))
    # Column numbers would be wrong for a file whose columns come in another order.
    if not any(table.columns) or len(table.columns) == 1:
        return {"task": choice.task.name}
    # A number takes that column of each translation file, whatever its language.
    if table.languages and (user_data.target_column or "").isdecimal():
        return {"task": choice.task.name, "input_column": choice.inputs.name}
    return {
        "task": choice.task.name,
        "input_column": choice.inputs.name,
        "target_column": choice.targets.name if choice.targets else None,
    }


def _check_one_text(tables: list[tuple[Table, ColumnChoice]]) -> None:
    """Raise `InputError` unless the files, of which the first is plain lines, are all one text."""
    first = tables[0][0].path
    as_one_text = f"--task {task_for(None, 'text').name}"
    for table, choice in tables:
        if choice.targets:
            raise InputError(
                f"{first} holds plain lines, but {table.path} holds inputs with their targets.",
                f"Give only files of one kind, or {as_one_text} to learn from all their text.",
            )
    count_lines = functools.cache(lambda path: InputFile(path).count_lines())
    for (left, _), (right, _) in itertools.combinations(tables, 2):
        # Aligned files that are a few lines out of step are still meant as a pair.
        if _are_named_as_two_sides(left.path, right.path) and math.isclose(
            count_lines(left.path), count_lines(right.path), rel_tol=0.02, abs_tol=1
        ):
            raise InputError(
                f"{left.path} and {right.path} look like the two sides of aligned text.",
                "Give the inputs as --train-data and their targets as --train-targets. For a "
                f"language model of both, give {as_one_text}.",
            )


def _are_named_as_two_sides(left: Path, right: Path) -> bool:
    """Return True for files such as a.en and a.de, or source.txt and target.txt."""
    from babel import localedata

    words = [re.findall(r"[^\W_]+", str(path).lower()) for path in (left, right)]
    differences = [pair for pair in itertools.zip_longest(*words) if pair[0] != pair[1]]
    if len(differences) != 1 or not all(word and word.isalpha() for word in differences[0]):
        return False
    # `split` names its parts aa, ab and so on, of which some are language codes too.
    is_split = all(re.fullmatch("a[a-z]", word) for word in differences[0])
    names_sides = all(is_known_column_name(w) or localedata.exists(w) for w in differences[0])
    return not is_split and (names_sides or InputFile(left).suffix != InputFile(right).suffix)


def check_evaluation_columns(user_data: UserData) -> None:
    """Raise `InputError` if the columns of local evaluation data cannot be resolved.

    That includes a translation file with another target language than the training data's.
    Data generation would report that only after it had read all the training data.
    """
    if not any(
        isinstance(location, BucketPath)
        for location in user_data.eval_data + user_data.eval_targets
    ):
        files = {"train_data": user_data.eval_data, "train_targets": user_data.eval_targets}
        infer_task_and_columns(user_data.model_copy(update=files))
        _check_evaluation_language(user_data)


def _check_evaluation_language(user_data: UserData) -> None:
    """Raise `InputError` if the first files of the two splits have different target languages."""
    task = user_data.no_code_task
    is_local = not any(isinstance(location, BucketPath) for location in user_data.train_data)
    if task is not task_for("text", "text") or user_data.train_targets or user_data.eval_targets:
        return
    evaluation = next(iter_tables(user_data.eval_data, [], user_data, []))
    if evaluation[0].languages and is_local and expand_glob(user_data.train_data[0]):
        check = LanguageCheck(user_data)
        check.add(*next(iter_tables(user_data.train_data[:1], [], user_data, [])))
        check.add(*evaluation)


@dataclass(frozen=True)
class PredictionInputs:
    """A table to predict on, and the column that holds the inputs."""

    table: Table
    column: Column

    def input_text(self, row: Row) -> str:
        """Return the row's input text, or "" if the row is skipped, ignored or has no input."""
        return "" if row.skip_reason or row.ignore_reason else self.column.read_text(row)

    def input_with_spacing(self, row: Row) -> str:
        """Return a row's input with the white space around it, which a program's message needs.

        In a spreadsheet or in CSV, such white space is an accident, and is left out.
        """
        text = self.input_text(row)
        if not text or self.table.storage.is_grid or self.column.joined_indices:
            return text
        cell = row.cells[self.column.index]
        return cell[: len(cell) - len(cell.lstrip())] + text + cell[len(cell.rstrip()) :]

    def tally(self) -> Tally:
        """Read the whole table, and return the counts of its usable, skipped and ignored rows."""
        tally = Tally("input")
        tally.add_table(self.table)
        for row in self.table.rows():
            self.count_row(row, tally)
        return tally

    def count_row(self, row: Row, tally: Tally) -> None:
        """Count a row in `tally` as usable, skipped or ignored. A blank one is not counted."""
        if row.skip_reason:
            tally.skip(f"{self.row_location(row)} {row.skip_reason}")
        elif self.input_text(row):
            tally.keep()
        elif not row.is_empty() or row.ignore_reason:
            tally.ignore_row(row.ignore_reason or "without an input", self.table, row.number)

    def row_location(self, row: Row) -> str:
        """Return a row's location for a message, such as "line 3 of a.csv"."""
        return f"{self.table.unit} {row.number:,} of {self.table.path.name}"


def open_prediction_inputs(
    file: InputFile, user_data: UserData, trained_on: str | None
) -> PredictionInputs:
    """Open a table for prediction and choose its input column.

    Unless the options name a column, the one that the model was `trained_on` is used if the table
    has it.
    """
    if (
        trained_on
        and not user_data.input_column
        and file.suffix != ".txt"
        and user_data.separator != "none"
    ):
        with suppress(InputError):
            return _open_inputs(file, user_data.model_copy(update={"input_column": trained_on}))
    return _open_inputs(file, user_data)


def _open_inputs(file: InputFile, user_data: UserData) -> PredictionInputs:
    """Open a table for prediction, with the input column that the options name or imply."""
    full_table = open_table(file, user_data)

    def rows() -> Iterator[Row]:
        # Untranslated rows are ignored in training, but they are the ones that need a prediction.
        for row in full_table.rows():
            is_wanted = row.ignore_reason not in ("", REPEATED_HEADER, HEADER_RULE) and any(
                row.cells
            )
            yield row._replace(ignore_reason="") if is_wanted and full_table.languages else row

    table = replace(full_table, rows=rows)
    name = user_data.input_column or ("1" if table.languages else None)
    inputs_only = user_data.model_copy(
        update={"task": task_for(None, "text").name, "input_column": name}
    )
    return PredictionInputs(table, choose_columns(table, inputs_only, is_aligned=False).inputs)
