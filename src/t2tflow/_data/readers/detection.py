"""Inspects user data to infer the task and the columns that the options leave open.

This module also finds the input column of a table to predict on, which needs no targets.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from t2tflow._config.no_code_tasks import task_for
from t2tflow._config.recipe import UserData
from t2tflow._data.readers import places
from t2tflow._data.readers.columns import Column, choose_columns
from t2tflow._data.readers.formats import open_table
from t2tflow._data.readers.header import HEADER_RULE, REPEATED_HEADER
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.places import contains_images
from t2tflow._data.readers.reading import iter_tables
from t2tflow._data.readers.table import Row, Table
from t2tflow._data.readers.tally import Tally
from t2tflow._storage import BucketPath
from t2tflow._storage.listing import inventory_digest
from t2tflow._storage.staging import restore_bucket_addresses
from t2tflow.errors import InputError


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
        inventory_digest(given[0])
        for given in (user_data.train_data, user_data.train_targets)
        if given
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
    table, choice = next(iter_tables(user_data.train_data, user_data.train_targets, user_data, []))
    # Column numbers would be wrong for a file whose columns come in another order.
    if not any(table.columns) or len(table.columns) == 1:
        return {"task": choice.task.name}
    return {
        "task": choice.task.name,
        "input_column": choice.inputs.name,
        "target_column": choice.targets.name if choice.targets else None,
    }


def check_evaluation_columns(user_data: UserData) -> None:
    """Raise `InputError` if the columns of local evaluation data cannot be resolved.

    Data generation would report that only after it had read all the training data.
    """
    if not any(
        isinstance(location, BucketPath)
        for location in user_data.eval_data + user_data.eval_targets
    ):
        files = {"train_data": user_data.eval_data, "train_targets": user_data.eval_targets}
        infer_task_and_columns(user_data.model_copy(update=files))


@dataclass(frozen=True)
class PredictionInputs:
    """A table to predict on, and the column that holds the inputs."""

    table: Table
    column: Column

    def input_text(self, row: Row) -> str:
        """Return the row's input text, or "" if the row is skipped, ignored or has no input."""
        return "" if row.skip_reason or row.ignore_reason else self.column.read_text(row)

    def tally(self) -> Tally:
        """Read the whole table, and return the counts of its usable, skipped and ignored rows."""
        tally = Tally("input")
        tally.add_table(self.table)
        for row in self.table.rows():
            if row.skip_reason:
                tally.skip(f"{self.row_location(row)} {row.skip_reason}")
            elif self.input_text(row):
                tally.keep()
            elif not row.is_empty() or row.ignore_reason:
                tally.ignore_row(row.ignore_reason or "without an input", self.table, row.number)
        return tally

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
