"""Counts the rows that are kept, skipped and ignored, and collects warnings about them."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from t2tflow._config.no_code_tasks import task_for
from t2tflow._data.readers.labels import find_label_combinations
from t2tflow._data.readers.limits import MAX_CLASSES
from t2tflow._data.readers.table import ERROR_VALUE, Table
from t2tflow.errors import InputError

_DEFAULT_MAX_SKIPPED_PERCENT = 10
# This many rows may be skipped by default even in a small file, up to a third of its rows.
_ALWAYS_ALLOWED_SKIPS = 3
# So many texts are enough to notice a file that has a row for each label of a text.
_MAX_REMEMBERED_TEXTS = 100_000
# How many rows, files or labels one message lists.
_MAX_LISTED = 5
_MAX_WARNINGS = 10
# A label with a single row stands out only if the other classes average this many rows.
_MIN_MEAN_CLASS_SIZE = 5
# With this many examples, a label for nearly each of them is no coincidence.
_MIN_EXAMPLES_TO_JUDGE_LABELS = 30
_MAX_LABELS_PER_EXAMPLE = 0.9


def _row_location(table: Table, number: int) -> str:
    """Return a row's location for a message, such as "line 3 of a.csv"."""
    return f"{table.unit} {number:,} of {table.path.name}"


@dataclass
class Tally:
    """The counts, labels and warnings of one pass over the data.

    A malformed row is skipped, and too many skipped rows are an error. A row that was never meant
    as an example is ignored, which only causes a warning.
    """

    name: str
    """What messages call the data, such as "training" or "evaluation"."""
    kept: int = 0
    skipped: int = 0
    general_warnings: list[str] = field(default_factory=list)
    """Warnings that do not belong to a table. `warnings()` returns these with all the others."""
    labels: set[str] = field(default_factory=set)
    layouts: list[str] = field(default_factory=list)
    """A sentence on the detected layout of each of the first few files."""
    _table_warnings: list[list[str]] = field(default_factory=list)
    _first_skipped: list[str] = field(default_factory=list)
    _ignored_counts: Counter[str] = field(default_factory=Counter)
    _first_ignored: dict[str, list[str]] = field(default_factory=dict)
    _has_no_break_spaces: bool = False
    _label_set_sizes: Counter[int] = field(default_factory=Counter)
    _label_by_text: dict[int, str] = field(default_factory=dict)
    """Maps the hashes of the first texts that have one label of a possible several to that."""
    _texts_with_another_label: int = 0
    _single_row_labels: dict[str, str] = field(default_factory=dict)
    """Maps each label that has occurred only once to the location of its row."""
    _respelled_labels: dict[str, str] = field(default_factory=dict)

    def add_table(self, table: Table) -> None:
        """Record the layout and the warnings of a table that is about to be read."""
        # Keep the list itself, because the table may gain warnings while it is read.
        self._table_warnings.append(table.warnings)
        if table.layout and len(self.layouts) < _MAX_LISTED:
            self.layouts.append(f"Read {table.path.name} with {', '.join(table.layout)}.")

    def note_respelled_label(self, written: str, label: str) -> None:
        """Record that a label was read in its usual spelling."""
        self._respelled_labels[written] = label

    def note_no_break_spaces(self, texts: tuple[str, str], table: Table, number: int) -> None:
        """Warn, once, if a text has more no-break spaces than ordinary ones.

        So many come from a web page, and are not deliberate typography.
        """
        if not self._has_no_break_spaces and any(t.count("\xa0") > t.count(" ") for t in texts):
            self._has_no_break_spaces = True
            self.general_warnings.append(
                f"The words in {_row_location(table, number)} are separated by no-break spaces, "
                "and later rows may be too. They are kept, so replace them if you meant ordinary "
                "spaces."
            )

    def ignore_row(self, reason: str, table: Table, number: int) -> None:
        """Count a row that was never meant as an example. It does not count as skipped."""
        self._ignored_counts[reason] += 1
        if self._ignored_counts[reason] <= _MAX_LISTED:
            self._first_ignored.setdefault(reason, []).append(_row_location(table, number))

    def keep(self, label: str | None = None, row: tuple[Table, int] | None = None) -> None:
        """Count a usable example and its label. Raise `InputError` above `MAX_CLASSES` labels."""
        self.kept += 1
        if label in self.labels:
            self._single_row_labels.pop(label, None)
        elif label is not None:
            self.labels.add(label)
            if row:
                self._single_row_labels[label] = _row_location(*row)
        self._check_label_count()

    def keep_label_set(self, text: str, labels: Sequence[str]) -> None:
        """Count a usable example that has any number of labels."""
        self.kept += 1
        self._label_set_sizes[len(labels)] += 1
        if len(labels) == 1:
            if len(self._label_by_text) < _MAX_REMEMBERED_TEXTS:
                self._label_by_text.setdefault(hash(text), labels[0])
            first = self._label_by_text.get(hash(text), labels[0])
            self._texts_with_another_label += first != labels[0]
        self.labels.update(labels)
        self._check_label_count()

    def _check_label_count(self) -> None:
        if len(self.labels) > MAX_CLASSES:
            raise InputError(
                f"The {self.name} data has over {MAX_CLASSES:,} different labels.",
                "Name the column of labels with --target-column, or give "
                f"--task {task_for('text', 'text').name}.",
            )

    def skip(self, description: str) -> None:
        """Count a malformed row. `description` says where it is and what is wrong with it."""
        self.skipped += 1
        if len(self._first_skipped) < _MAX_LISTED:
            self._first_skipped.append(description)

    def _describe_skipped(self) -> str:
        """Return a sentence that counts the skipped rows and describes the first few."""
        more = "; …" if self.skipped > len(self._first_skipped) else "."
        counts = f"{self.skipped:,} of {self.kept + self.skipped:,} {self.name} examples"
        return f"Skipped {counts}: {'; '.join(self._first_skipped)}{more}"

    def check(self, percent: float | None) -> None:
        """Raise `InputError` if too many rows were skipped, or if none was kept.

        `percent` is the value of --max-skipped, or None for the default limit.
        """
        total = self.kept + self.skipped
        if percent is None:
            allowed = max(
                total * _DEFAULT_MAX_SKIPPED_PERCENT / 100, min(_ALWAYS_ALLOWED_SKIPS, total / 3)
            )
        else:
            allowed = total * percent / 100
        if self.skipped > allowed:
            raise InputError(
                f"{self._describe_skipped()}\nThat is too many to go on.",
                "Fix them, check the columns, or allow a higher percentage with --max-skipped.",
            )
        if percent is None and (errors := self._ignored_counts[ERROR_VALUE]) > self.kept:
            raise InputError(
                f"Most {self.name} examples, {errors:,} of {errors + self.kept:,}, have a "
                f"spreadsheet's error value, as in {self._first_ignored[ERROR_VALUE][0]}.",
                "Fix the formula. To go on with the other rows, give --max-skipped 100.",
            )
        is_large = self.name == "training" and self.kept >= _MIN_EXAMPLES_TO_JUDGE_LABELS
        if is_large and len(self.labels) > _MAX_LABELS_PER_EXAMPLE * self.kept:
            raise InputError(
                f"The {self.kept:,} training examples have {len(self.labels):,} different labels, "
                "so a classifier has nothing to learn.",
                "Name the column of labels with --target-column, or give "
                f"--task {task_for('text', 'text').name}.",
            )
        if not self.kept:
            raise InputError(f"The {self.name} data holds no examples.", "Check the files.")
        if self._label_set_sizes:
            self._check_label_sets()

    def _check_label_sets(self) -> None:
        """Raise `InputError` if the labels of a text were not read as the set that was meant."""
        if combinations := find_label_combinations(sorted(self.labels), only_unambiguous=True):
            raise InputError(
                f"In the {self.name} data, {next(iter(combinations))!r} looks like several labels, "
                "but the first rows do not separate theirs in that way.",
                "Separate the labels of all rows by semicolons. If it is one label, rename it.",
            )
        if max(self._label_set_sizes) == 1 and self._texts_with_another_label:
            raise InputError(
                f"No {self.name} example has several labels, but {self._texts_with_another_label:,}"
                " repeat an earlier text with another label.",
                "Give each text one row with all of its labels, as in billing;login.",
            )

    def _outlier_labels(self) -> dict[str, str]:
        """Return the training labels that have one row while other classes are large.

        Each label maps to the location of its row.
        """
        lone = self._single_row_labels
        others = len(self.labels) - len(lone)
        are_few = len(lone) <= _MAX_WARNINGS and 0 < others <= self.kept / _MIN_MEAN_CLASS_SIZE
        return dict(lone) if are_few and self.name == "training" else {}

    def skip_misplaced_texts(self) -> set[str]:
        """Count as skipped each row whose label is really a text, and return those labels.

        As a class, such a text would appear verbatim in the export.
        """
        outliers = self._outlier_labels()
        longest = max(map(len, self.labels.difference(outliers)), default=0)
        texts = {
            label: location
            for label, location in outliers.items()
            if len(label) > 1.5 * longest + 2
        }
        for label, location in texts.items():
            self.skip(
                f"{location} has a label that no other row has, and that is far longer than theirs"
            )
            self.kept -= 1
            self.labels.remove(label)
            del self._single_row_labels[label]
        return set(texts)

    def warnings(self) -> list[str]:
        """Return every warning about the data that has been read so far."""
        messages = self._file_warnings()
        for reason, count in self._ignored_counts.items():
            locations = "; ".join(dict.fromkeys(self._first_ignored[reason]))
            ending = "; …" if count > _MAX_LISTED else "."
            rows = "rows" if count > 1 else "row"
            messages.append(f"Ignored {count:,} {rows} {reason}: {locations}{ending}")
        if self.skipped:
            messages.append(self._describe_skipped())
        return messages + self._label_warnings()

    def _file_warnings(self) -> list[str]:
        """Return at most `_MAX_WARNINGS` warnings about the files, and a count of the rest."""
        messages = list(self.general_warnings)
        if outliers := self._outlier_labels():
            listed = "; ".join(f"{label!r} in {location}" for label, location in outliers.items())
            messages.append(
                f"These labels have one row each: {listed}. Remove a note or a total, and give "
                "--header-line for a header."
            )
        messages += itertools.chain(*self._table_warnings)

        if len(messages) <= _MAX_WARNINGS:
            return messages
        more = len(messages) - _MAX_WARNINGS
        return [
            *messages[:_MAX_WARNINGS],
            f"{more:,} more warnings are left out. Preview fewer files to see them.",
        ]

    def _label_warnings(self) -> list[str]:
        """Return warnings about labels that were respelled, look alike, or list several."""
        messages = []
        if changes := [f"{old!r} as {new!r}" for old, new in self._respelled_labels.items()]:
            ending = "; …" if len(changes) > _MAX_LISTED else "."
            listed = "; ".join(changes[:_MAX_LISTED])
            messages.append(
                f"Read labels in their usual spelling: {listed}{ending} To keep two classes apart, "
                "rename one."
            )
        capitals = sorted(label for label in self.labels if len(label) == 1 and label.isupper())
        if twins := [label for label in capitals if label.lower() in self.labels]:
            messages.append(
                f"{twins[0]!r} and {twins[0].lower()!r} count as two classes. If they are one, "
                "spell them alike."
            )
        if self.name == "training" and max(self._label_set_sizes, default=0) == 1:
            messages.append(
                "No training example has several labels. If cells list several, separate them by "
                "semicolons."
            )
        if 2 * (without := self._label_set_sizes[0]) > self.kept:
            messages.append(
                f"{without:,} of {self.kept:,} {self.name} examples have no label, "
                "which means that none applies. Remove any that have not been labelled yet."
            )
        if combinations := find_label_combinations(sorted(self.labels)):
            messages.append(
                f"{next(iter(combinations))!r} looks like several labels, and counts as one class."
            )
        return messages
