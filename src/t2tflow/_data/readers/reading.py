"""Reads the examples in a user's files."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from t2tflow._config.outputs import join_labels, labels_in, split_labels
from t2tflow._config.recipe import UserData
from t2tflow._data.readers import places
from t2tflow._data.readers.columns import Column, ColumnChoice, NoExamplesError, choose_columns
from t2tflow._data.readers.edge_rows import mark_notes_and_totals
from t2tflow._data.readers.formats import open_table
from t2tflow._data.readers.formats.plain_text import read_aligned
from t2tflow._data.readers.formats.text_folders import read_text_folder
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.json_records import JsonNumber, NumericLabels
from t2tflow._data.readers.labels import (
    LIST_SEPARATORS,
    check_case_of_codes,
    label_key,
    split_label_cell,
    usual_spellings,
)
from t2tflow._data.readers.languages import LanguageCheck
from t2tflow._data.readers.limits import MAX_CLASSES
from t2tflow._data.readers.places import iter_labelled_images
from t2tflow._data.readers.table import (
    ERROR_VALUE,
    FLAG,
    MARKED_BAD,
    NEEDS_CONTEXT,
    NOT_A_MATCH,
    NOTE_OR_TOTAL,
    OTHER_LANGUAGES,
    RELEVANCE_NAMES,
    UNCONFIRMED,
    Row,
    Table,
    is_error_value,
    normalize_cell,
    normalize_name,
    sample_rows,
)
from t2tflow._data.readers.tally import Tally
from t2tflow._storage import Location
from t2tflow._storage.digests import file_digest
from t2tflow.errors import InputError

_MAX_LABEL_LENGTH = 200  # Characters.
_IRRELEVANT = re.compile(r"(?i)0(\.0*)?|-[\d.]+|false|no")
_SAMPLED_RATINGS = 1000
# Rows that are ignored for these reasons are examples in the datasets of release 0.1.0.
_NEWER_IGNORE_REASONS = (ERROR_VALUE, NEEDS_CONTEXT, NOTE_OR_TOTAL, UNCONFIRMED)

# Inputs, and any targets that are aligned with them.
Files = tuple[Sequence[Location], Sequence[Location]]


class Example(NamedTuple):
    """One example as it was read from user data."""

    inputs: str
    """The input text, an image's path, or "" for a language model."""
    targets: str
    image: bytes = b""
    """The image as a PNG of the model's size."""
    digest: str = ""
    """The digest of the image's file, which does not depend on the model's image size."""


def _open_tables(
    inputs: Sequence[Location], targets: Sequence[Location], user_data: UserData
) -> Iterator[tuple[Table, bool]]:
    """Yield a table for each folder of classes and each file, and whether it is aligned text."""
    if not targets:
        found = places.expand_paths(inputs)
        folders = list(filter(places.contains_labelled_texts, found))
        for folder in folders:
            yield read_text_folder(places.local_path(folder), user_data), False
        if folders:
            inputs = [location for location in found if location not in folders]
    are_references = list(targets) == user_data.eval_targets
    for path, aligned in places.iter_text_files(inputs, targets, are_references=are_references):
        file = InputFile(path, user_data.encoding)
        if aligned:
            yield read_aligned(file, InputFile(aligned, user_data.encoding), user_data), True
        else:
            yield open_table(file, user_data), False


def iter_tables(
    inputs: Sequence[Location],
    targets: Sequence[Location],
    user_data: UserData,
    warnings: list[str],
) -> Iterator[tuple[Table, ColumnChoice]]:
    """Yield each file as a table, with the columns that hold its examples.

    An empty file only adds to `warnings`. If all files are empty, `NoExamplesError` is raised.
    """
    empty_error = None
    has_examples = False
    languages = LanguageCheck(user_data)
    for table, is_aligned in _open_tables(inputs, targets, user_data):
        try:
            choice = choose_columns(table, user_data, is_aligned=is_aligned)
        except NoExamplesError as error:
            empty_error = error
            warnings.append(error.cause)
        else:
            has_examples = True
            languages.add(table, choice)
            yield table, choice
    if empty_error and not has_examples:
        raise empty_error


def _numeric_target(row: Row, choice: ColumnChoice) -> JsonNumber | None:
    """Return the row's target if it is a JSON number, and None otherwise."""
    if (
        not choice.targets
        or choice.targets.joined_indices
        or choice.targets.index >= len(row.cells)
    ):
        return None
    cell = row.cells[choice.targets.index]
    return cell if isinstance(cell, JsonNumber) else None


def _bad_target_finder(table: Table, choice: ColumnChoice) -> Callable[[Row], str]:
    """Return a function that gives the reason to ignore a row whose target is rated as bad.

    Unpaired preference data says in `label` whether its `completion` is a good one. Pairs for
    search may come with a column that says whether the document is relevant.
    """
    keys = list(map(normalize_name, table.columns))
    if choice.task.gives == "vector":
        ratings = [index for index, key in enumerate(keys) if RELEVANCE_NAMES.fullmatch(key)]
        if "label" in keys:
            # With other values than yes and no, a label is a category.
            cells = {r.cell(keys.index("label")) for r in sample_rows(table.rows, _SAMPLED_RATINGS)}
            if not all(map(FLAG.fullmatch, cells - {"", "-1"})):
                ratings.remove(keys.index("label"))
        return lambda row: (
            NOT_A_MATCH if any(_IRRELEVANT.fullmatch(row.cell(index)) for index in ratings) else ""
        )
    if choice.targets and keys[choice.targets.index] == "completion" and "label" in keys:
        return lambda row: MARKED_BAD if row.cell(keys.index("label")).lower() == "false" else ""
    return lambda _row: ""


def _describe_missing_cell(row: Row, choice: ColumnChoice) -> str:
    """Return the reason to skip a row that has an input and no target."""
    noun = "label" if choice.task.gives == "label" else "target"
    has_several = choice.targets and row.has_several_values(choice.targets.index)
    if has_several and noun == "label":
        return "has several labels, which only --task multi-label learns"
    if has_several and choice.task.gives == "vector":
        return "has several documents, each of which needs a row of its own"
    return f"has several {noun}s, where a model learns one" if has_several else f"has no {noun}"


class ExampleReader:
    """An iterable that makes one pass over the training or the evaluation data.

    `tally` is complete when the pass ends, and `InputError` is raised then if too many rows were
    skipped. `corpora` replaces the files that `user_data` names. With `as_in_format_2`, the files
    give the examples that release 0.1.0 read from them, so that its runs can make their data again.
    """

    def __init__(
        self,
        user_data: UserData,
        *,
        training: bool,
        corpora: Sequence[Files] = (),
        as_in_format_2: bool = False,
    ) -> None:
        self._as_in_format_2 = as_in_format_2
        self._user_data = user_data
        self._is_training = training
        self._spellings: dict[str, str] = {}
        self._label_separators = ""
        """The separators of the latest file that had any. A small file may not show its own."""
        self._numeric_labels = NumericLabels(self._numeric_training_targets)
        if training:
            files = (user_data.train_data, user_data.train_targets)
        else:
            files = (user_data.eval_data, user_data.eval_targets)
        self._corpora = corpora or [files]
        self.corpus = 0
        """The index of the corpus that is being read."""
        self.tally = Tally("training" if training else "evaluation")

    def __iter__(self) -> Iterator[Example]:
        for number, (inputs, targets) in enumerate(self._corpora):
            self.corpus = number
            if self._user_data.no_code_task and self._user_data.no_code_task.takes == "picture":
                yield from self._read_images(inputs)
                continue
            for table, choice in iter_tables(
                inputs, targets, self._user_data, self.tally.general_warnings
            ):
                yield from self._read_table(table, choice)
        self.tally.check(self._user_data.max_skipped)

    def evaluation_reader(self) -> "ExampleReader":
        """Return the reader of the evaluation data, which reuses what this one knows of labels."""
        reader = ExampleReader(self._user_data, training=False, as_in_format_2=self._as_in_format_2)
        reader._spellings = self._spellings
        reader._label_separators = self._label_separators
        return reader

    def _find_spellings(self) -> dict[str, str]:
        """Return the usual spelling of each label, from a pass over the training files."""
        user_data = self._user_data
        counts: Counter[str] = Counter()
        tables = iter_tables(user_data.train_data, user_data.train_targets, user_data, [])
        for table, choice in tables:
            rows = self._iter_checked_rows(table, choice, training=True)
            for row, _, target in rows:
                if not (row.skip_reason or row.ignore_reason):
                    counts.update(labels_in(target, choice.task.gives))
                if len(counts) > MAX_CLASSES:
                    return usual_spellings(counts)
        if self._is_training:
            check_case_of_codes(counts)
        return usual_spellings(counts)

    def _respell(self, written: str) -> str:
        """Return a label as most training examples spell it."""
        if self._as_in_format_2:
            return written
        self._spellings = self._spellings or self._find_spellings()
        label = self._spellings.setdefault(label_key(written), written)
        if label != written:
            self.tally.note_respelled_label(written, label)
        return label

    def _numeric_training_targets(self) -> Iterator[JsonNumber]:
        """Yield every training target that is a JSON number, in a separate pass over the files."""
        user_data = self._user_data
        for table, choice in iter_tables(
            user_data.train_data, user_data.train_targets, user_data, []
        ):
            yield from filter(None, (_numeric_target(row, choice) for row in table.rows()))

    def _label_skip_reason(self, label: str) -> str:
        """Return why a label cannot be used, or "" if it can."""
        if len(label) > _MAX_LABEL_LENGTH:
            return f"has a label of over {_MAX_LABEL_LENGTH} characters"
        return ""

    def _read_label_set(self, row: Row, column: Column, table: Table) -> list[str]:
        """Return a row's labels, from a list, a text with separators, or a column for each."""
        indices = (column.index, *column.joined_indices)
        labels = row.listed_values(column.index)
        flags = [FLAG.fullmatch(row.cell(n) or "0") for n in indices] if len(indices) > 1 else []
        if flags and all(flags):
            pairs = zip(indices, flags, strict=True)
            labels = [table.columns[index] for index, flag in pairs if flag and flag["is_set"]]
        elif not labels:
            cell = "\n".join(map(row.cell, indices)).strip()
            separators = ""
            if not column.num_lists:
                self._label_separators = column.label_separators or self._label_separators
                separators = LIST_SEPARATORS + self._label_separators
            is_known = not self._is_training and label_key(cell) in self._spellings
            labels = [cell] if is_known else split_label_cell(cell, separators)
        return [" ".join(label.split()) for label in labels if label]

    def _ignore_reason(
        self, row: Row, text: str, target: str, table: Table, *, has_labels: bool
    ) -> str:
        """Return why a row was never meant as an example, or "" if it was."""
        reason = row.ignore_reason
        # In other files an error value is text, as in the translations of a spreadsheet program.
        is_grid = table.storage.is_grid
        if (is_grid and is_error_value(text)) or (
            (is_grid or has_labels) and is_error_value(target)
        ):
            reason = reason or ERROR_VALUE
        if self._as_in_format_2 and reason in _NEWER_IGNORE_REASONS:
            reason = ""
        if table.languages and not (text and target):
            return reason or OTHER_LANGUAGES
        return reason

    def _iter_checked_rows(
        self, table: Table, choice: ColumnChoice, *, training: bool
    ) -> Iterator[tuple[Row, str, str]]:
        """Yield each row that is not blank, with any reason not to use it, its text and target."""
        has_labels = choice.task.has_labels
        find_bad_target = _bad_target_finder(table, choice)
        rows = table.rows()
        if table.storage.is_grid and choice.targets:
            checks_top = self._user_data.header_line is None
            rows = mark_notes_and_totals(table, choice.targets.index, checks_top=checks_top)

        for row in rows:
            if row.is_empty() and not row.ignore_reason:
                continue
            text = choice.inputs.read_text(row)
            target = choice.targets.read_text(row) if choice.targets else text
            ignore_reason = self._ignore_reason(row, text, target, table, has_labels=has_labels)
            ignore_reason = ignore_reason or find_bad_target(row)
            if row.context and text and not self._as_in_format_2:
                text = normalize_cell(f"{row.context}\n{text}")

            skip_reason = row.skip_reason
            # A Markdown fence around pasted rows is not a text without labels.
            may_lack_target = choice.task.gives == "labels" and not re.fullmatch(r"```\w*", text)
            if not skip_reason and not (text and (target or may_lack_target)):
                skip_reason = _describe_missing_cell(row, choice) if text else "has no text"
            if has_labels and not (skip_reason or ignore_reason):
                target, skip_reason = self._read_labels(
                    row, table, choice, target, training=training
                )
            if skip_reason or ignore_reason or row.ignore_reason:
                row = row._replace(skip_reason=skip_reason, ignore_reason=ignore_reason)
            yield row, text, target

    def _read_labels(
        self, row: Row, table: Table, choice: ColumnChoice, cell: str, *, training: bool
    ) -> tuple[str, str]:
        """Return a row's label or set of labels as one text, with any reason to skip the row."""
        if choice.targets and choice.task.gives == "labels":
            labels = self._read_label_set(row, choice.targets, table)
            if row.has_several_values(choice.targets.index) and not labels:
                return "", "has a list of something other than labels"
            return join_labels(labels), self._label_skip_reason(max(labels, key=len, default=""))
        if number := _numeric_target(row, choice):
            cell = self._numeric_labels.to_label(number, training=training)
        # `predict` gives a label on one line, with a tab before its probability.
        label = re.sub(r"\s*[\n\t]\s*", " ", cell)
        return label, self._label_skip_reason(label)

    def _read_table(self, table: Table, choice: ColumnChoice) -> Iterator[Example]:
        """Yield a table's examples, and count each of its rows in the tally."""
        self.tally.add_table(table)
        for row, text, target in self._iter_checked_rows(table, choice, training=self._is_training):
            if row.ignore_reason:
                self.tally.ignore_row(row.ignore_reason, table, row.number)
            elif row.skip_reason:
                location = f"{table.unit} {row.number:,} of {table.path.name}"
                self.tally.skip(f"{location} {row.skip_reason}")
            else:
                if "\xa0" in text or "\xa0" in target:
                    self.tally.note_no_break_spaces((text, target), table, row.number)
                if choice.task.gives == "labels":
                    labels = list(map(self._respell, split_labels(target)))
                    self.tally.keep_label_set(text, labels)
                    yield Example(text, join_labels(labels))
                    continue
                label = self._respell(target) if choice.task.has_labels else None
                self.tally.keep(label, (table, row.number))
                yield Example(text if choice.targets else "", label or target)

    def _read_images(self, locations: Sequence[Location]) -> Iterator[Example]:
        """Yield the images in directories that have a subdirectory for each class."""
        from t2tflow._data.readers.images import UnreadableImageError, encode_png, read_image

        non_images = []
        for folder in map(places.local_path, places.expand_paths(locations)):
            if not folder.is_dir():
                raise InputError(
                    f"{folder} is a file.",
                    "Give a folder with a folder of images for each class.",
                )
            for file, label, has_image_suffix in iter_labelled_images(folder, self.tally):
                try:
                    if skip_reason := self._label_skip_reason(label):
                        raise UnreadableImageError(skip_reason)
                    png = encode_png(read_image(file, self._user_data.image_size))
                except UnreadableImageError as error:
                    if has_image_suffix:
                        self.tally.skip(f"{file} {error}")
                    else:
                        non_images.append(file)
                else:
                    self.tally.keep(label)
                    yield Example(str(file), label, png, file_digest(file))
        if non_images:
            self.tally.general_warnings.append(
                f"Ignored {len(non_images):,} files that are not images, such as {non_images[0]}."
            )
