"""Settles the task and the columns, where the options leave them open, by a look at the files.

A table whose rows are to be answered. It needs no column of targets.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from t2tflow._config.no_code_tasks import task_for
from t2tflow._config.recipe import OwnData
from t2tflow._data.readers import places
from t2tflow._data.readers.columns import Column, choose_columns
from t2tflow._data.readers.formats import open_table
from t2tflow._data.readers.header import HEADER_AGAIN, RULE
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.places import holds_pictures
from t2tflow._data.readers.reading import tables_of
from t2tflow._data.readers.table import Row, Table
from t2tflow._data.readers.tally import Tally
from t2tflow._storage import BucketPath
from t2tflow._storage.listing import inventory
from t2tflow._storage.staging import with_addresses
from t2tflow.errors import InputError


@contextmanager
def naming_addresses() -> Iterator[None]:
    """Have errors speak of a file in a bucket, and not of its copy."""
    try:
        yield
    except InputError as error:
        error.cause, error.remedy = map(with_addresses, (error.cause, error.remedy))
        raise


def settle(own: OwnData) -> OwnData:
    first = places.existing(own.train_data)[0]
    if not own.kind and first.is_dir() and holds_pictures(first):
        own = own.model_copy(update={"task": task_for("picture", "label").name})
    if own.kind and own.kind.takes == "picture":
        return own
    state = [inventory(given[0]) for given in (own.train_data, own.train_targets) if given]
    with naming_addresses():
        return own.model_copy(update=_choose(own.model_dump_json(), *state))


# A command makes its plan more than once.
@functools.lru_cache(8)
def _choose(options: str, *_state_of_files: str | None) -> dict[str, str | None]:
    own = OwnData.model_validate_json(options)
    table, choice = next(tables_of(own.train_data, own.train_targets, own, []))
    # Numbers would be wrong for a file whose columns come in another order.
    if not any(table.columns) or len(table.columns) == 1:
        return {"task": choice.task.name}
    return {
        "task": choice.task.name,
        "input_column": choice.inputs.name,
        "target_column": choice.targets.name if choice.targets else None,
    }


def glance_at_evaluation_data(own: OwnData) -> None:
    """Datagen would find a fault in its columns only after all the training data."""
    if not any(isinstance(place, BucketPath) for place in own.eval_data + own.eval_targets):
        files = {"train_data": own.eval_data, "train_targets": own.eval_targets}
        settle(own.model_copy(update=files))


@dataclass(frozen=True)
class Questions:
    table: Table
    column: Column

    def in_row(self, row: Row) -> str:
        """Empty for a row that asks nothing."""
        return "" if row.fault or row.aside else self.column.text_in(row)

    def tally(self) -> Tally:
        tally = Tally("input")
        tally.note(self.table)
        for row in self.table.rows():
            if row.fault:
                tally.skip(f"{self.place_of(row)} {row.fault}")
            elif self.in_row(row):
                tally.keep()
            elif not row.is_empty() or row.aside:
                tally.pass_over(row.aside or "without an input", self.table, row.number)
        return tally

    def place_of(self, row: Row) -> str:
        return f"{self.table.unit} {row.number:,} of {self.table.path.name}"


def questions_in(file: InputFile, own: OwnData, trained_on: str | None) -> Questions:
    """Unless the options name a column, it is the one that the model knows, if that is there."""
    if trained_on and not own.input_column and file.suffix != ".txt" and own.separator != "none":
        with suppress(InputError):
            return _questions(file, own.model_copy(update={"input_column": trained_on}))
    return _questions(file, own)


def _questions(file: InputFile, own: OwnData) -> Questions:
    whole = open_table(file, own)

    def rows() -> Iterator[Row]:
        # What is untranslated is no example, and is just what wants an answer.
        for row in whole.rows():
            is_wanted = row.aside not in ("", HEADER_AGAIN, RULE) and any(row.cells)
            yield row._replace(aside="") if is_wanted and whole.languages else row

    table = replace(whole, rows=rows)
    name = own.input_column or ("1" if table.languages else None)
    one_side = own.model_copy(update={"task": task_for(None, "text").name, "input_column": name})
    return Questions(table, choose_columns(table, one_side, is_aligned=False).inputs)
