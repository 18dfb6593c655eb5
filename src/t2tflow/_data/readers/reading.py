"""The examples that a user's files hold."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from t2tflow._config.recipe import OwnData
from t2tflow._data.readers import places
from t2tflow._data.readers.columns import Choice, NoExamplesError, choose_columns
from t2tflow._data.readers.formats import open_table
from t2tflow._data.readers.formats.plain_text import read_aligned
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.json_records import Number, Spellings
from t2tflow._data.readers.places import labelled_pictures
from t2tflow._data.readers.table import MARKED_BAD, OTHER_LANGUAGES, Row, Table, name_key
from t2tflow._data.readers.tally import Tally
from t2tflow._storage import Location
from t2tflow._storage.digests import file_digest
from t2tflow.errors import InputError

_LONGEST_LABEL = 200

# Inputs, and any targets that are aligned with them.
Files = tuple[Sequence[Location], Sequence[Location]]


class Example(NamedTuple):
    inputs: str
    """A picture's path, or nothing for a language model."""
    targets: str
    picture: bytes = b""
    """As a PNG of the model's size."""
    digest: str = ""
    """Of a picture's file. It stays the same at any size."""


def tables_of(
    inputs: Sequence[Location], targets: Sequence[Location], own: OwnData, doubts: list[str]
) -> Iterator[tuple[Table, Choice]]:
    """An empty file is only a doubt, unless all are empty."""
    empty, has_any = None, False
    for path, aligned in places.text_files(inputs, targets):
        file = InputFile(path, own.encoding)
        if aligned:
            table = read_aligned(file, InputFile(aligned, own.encoding), own)
        else:
            table = open_table(file, own)
        try:
            choice = choose_columns(table, own, is_aligned=aligned is not None)
        except NoExamplesError as error:
            empty = error
            doubts.append(error.cause)
        else:
            has_any = True
            yield table, choice
    if empty and not has_any:
        raise empty


def _number_in(row: Row, choice: Choice) -> Number | None:
    """The row's target, if JSON has it as a number."""
    if not choice.targets or choice.targets.joined or choice.targets.place >= len(row.cells):
        return None
    return cell if isinstance(cell := row.cells[choice.targets.place], Number) else None


def _place_of_verdict(table: Table, choice: Choice) -> int | None:
    """Unpaired preference data says in `label` whether its `completion` is a good one."""
    keys = list(map(name_key, table.columns))
    is_such = choice.targets and keys[choice.targets.place] == "completion" and "label" in keys
    return keys.index("label") if is_such else None


class Reading:
    """One pass over the training or the evaluation data. `tally` is complete at its end."""

    def __init__(self, own: OwnData, *, training: bool, corpora: Sequence[Files] = ()) -> None:
        self._own, self._is_training = own, training
        self._spellings = Spellings(self._numbers_in_training)
        self._corpora = corpora or [
            (own.train_data, own.train_targets) if training else (own.eval_data, own.eval_targets)
        ]
        self.corpus = 0
        """The number of the one that is being read."""
        self.tally = Tally("training" if training else "evaluation")

    def __iter__(self) -> Iterator[Example]:
        for number, (inputs, targets) in enumerate(self._corpora):
            self.corpus = number
            if self._own.kind and self._own.kind.takes == "picture":
                yield from self._pictures(inputs)
                continue
            for table, choice in tables_of(inputs, targets, self._own, self.tally.doubts):
                yield from self._texts(table, choice)
        self.tally.check(self._own.max_skipped)

    def _numbers_in_training(self) -> Iterator[Number]:
        own = self._own
        for table, choice in tables_of(own.train_data, own.train_targets, own, []):
            yield from filter(None, (_number_in(row, choice) for row in table.rows()))

    def _fault_of_label(self, label: str) -> str:
        if len(label) > _LONGEST_LABEL:
            return f"has a label of over {_LONGEST_LABEL} characters"
        return ""

    def _texts(self, table: Table, choice: Choice) -> Iterator[Example]:
        self.tally.note(table)
        if table.languages:
            sides = filter(None, (choice.inputs, choice.targets))
            self.tally.note_languages(table, [table.languages[side.place] for side in sides])
        has_labels = choice.task.gives == "label"
        no_target = "has no label" if has_labels else "has no target"
        no_target += ", or a list of several" * table.has_lists
        verdict = _place_of_verdict(table, choice)
        for row in table.rows():
            if row.aside:
                self.tally.pass_over(row.aside, table, row.number)
            if row.aside or row.is_empty():
                continue
            if verdict is not None and row.cell(verdict).lower() == "false":
                self.tally.pass_over(MARKED_BAD, table, row.number)
                continue
            text = choice.inputs.text_in(row)
            answer = choice.targets.text_in(row) if choice.targets else text
            if table.languages and not (text and answer):
                self.tally.pass_over(OTHER_LANGUAGES, table, row.number)
                continue
            fault = row.fault or ("has no text" if not text else "" if answer else no_target)
            if has_labels and not fault:
                if number := _number_in(row, choice):
                    answer = self._spellings.label(number, training=self._is_training)
                # `predict` gives a label on one line, with a tab before its probability.
                answer = re.sub(r"\s*[\n\t]\s*", " ", answer)
                fault = self._fault_of_label(answer)
            if fault:
                self.tally.skip(f"{table.unit} {row.number:,} of {table.path.name} {fault}")
            else:
                if "\xa0" in text or "\xa0" in answer:
                    self.tally.note_no_break_spaces((text, answer), table, row.number)
                self.tally.keep(answer if has_labels else None, (table, row.number))
                yield Example(text if choice.targets else "", answer)

    def _pictures(self, given: Sequence[Location]) -> Iterator[Example]:
        from t2tflow._data.readers.images import NotAPictureError, as_png, read_picture

        others = []
        for folder in map(places.local, places.existing(given)):
            if not folder.is_dir():
                raise InputError(
                    f"{folder} is a file.",
                    "Give a folder with a folder of pictures for each class.",
                )
            for file, label, is_named_so in labelled_pictures(folder, self.tally):
                try:
                    if fault := self._fault_of_label(label):
                        raise NotAPictureError(fault)
                    png = as_png(read_picture(file, self._own.image_size))
                except NotAPictureError as error:
                    if is_named_so:
                        self.tally.skip(f"{file} {error}")
                    else:
                        others.append(file)
                else:
                    self.tally.keep(label)
                    yield Example(str(file), label, png, file_digest(file))
        if others:
            self.tally.doubts.append(
                f"Passed over {len(others):,} files that are not pictures, such as {others[0]}."
            )
