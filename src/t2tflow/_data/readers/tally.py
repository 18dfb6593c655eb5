"""Counts what was read and what was skipped, and refuses too much of the latter."""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from t2tflow._config.no_code_tasks import task_for
from t2tflow._data.readers.columns import without_region
from t2tflow._data.readers.limits import MOST_CLASSES
from t2tflow._data.readers.table import Table
from t2tflow.errors import InputError

_USUAL_PERCENT, _ALWAYS_ALLOWED, _MOST_SHOWN, _MOST_DOUBTS = 10, 3, 5, 10
_USUAL_CLASS = 5
_NUMBER = re.compile(r"[-+]?\d{1,15}([.,]\d+)?(e[-+]?\d\d?)?")
_LONG_WHOLE_NUMBER = re.compile(r"-?\d+\.0+|-?\d(\.\d+)?[eE]\+\d\d")


def _place(table: Table, number: int) -> str:
    return f"{table.unit} {number:,} of {table.path.name}"


@dataclass
class Tally:
    name: str
    """Of the data: training or evaluation."""
    kept: int = 0
    skipped: int = 0
    doubts: list[str] = field(default_factory=list)
    labels: set[str] = field(default_factory=set)
    layouts: list[str] = field(default_factory=list)
    _of_tables: list[list[str]] = field(default_factory=list)
    _first: list[str] = field(default_factory=list)
    _asides: Counter[str] = field(default_factory=Counter)
    _first_asides: dict[str, list[str]] = field(default_factory=dict)
    _has_no_break_spaces: bool = False
    _lone_labels: dict[str, str] = field(default_factory=dict)
    _language_pairs: dict[str, str] = field(default_factory=dict)

    def note(self, table: Table) -> None:
        # It may gain doubts as it is read.
        self._of_tables.append(table.doubts)
        if table.layout and len(self.layouts) < _MOST_SHOWN:
            self.layouts.append(f"Read {table.path.name} with {', '.join(table.layout)}.")

    def note_languages(self, table: Table, languages: list[str]) -> None:
        if all(languages):
            pair = " to ".join(map(without_region, languages))
            self._language_pairs.setdefault(pair, table.path.name)

    def note_no_break_spaces(self, texts: tuple[str, str], table: Table, number: int) -> None:
        """Where they outnumber other spaces, they came from a web page, and are no typography."""
        if not self._has_no_break_spaces and any(t.count("\xa0") > t.count(" ") for t in texts):
            self._has_no_break_spaces = True
            self.doubts.append(
                f"The words in {_place(table, number)} are parted by no-break spaces, and perhaps "
                "later ones too. They are kept, so replace them if ordinary ones are meant."
            )

    def pass_over(self, reason: str, table: Table, number: int) -> None:
        """A row that was never meant as an example does not count as skipped."""
        self._asides[reason] += 1
        if self._asides[reason] <= _MOST_SHOWN:
            self._first_asides.setdefault(reason, []).append(_place(table, number))

    def keep(self, label: str | None = None, row: tuple[Table, int] | None = None) -> None:
        self.kept += 1
        if label in self.labels:
            self._lone_labels.pop(label, None)
        elif label is not None:
            self.labels.add(label)
            if row:
                self._lone_labels[label] = _place(*row)
        if len(self.labels) > MOST_CLASSES:
            raise InputError(
                f"The {self.name} data has over {MOST_CLASSES:,} different labels.",
                "Name the column of labels with --target-column, or give "
                f"--task {task_for('text', 'text').name}.",
            )

    def skip(self, what: str) -> None:
        self.skipped += 1
        if len(self._first) < _MOST_SHOWN:
            self._first.append(what)

    def _account(self) -> str:
        more = "; …" if self.skipped > len(self._first) else "."
        counts = f"{self.skipped:,} of {self.kept + self.skipped:,} {self.name} examples"
        return f"Skipped {counts}: {'; '.join(self._first)}{more}"

    def check(self, percent: float | None) -> None:
        total = self.kept + self.skipped
        usual = max(total * _USUAL_PERCENT / 100, min(_ALWAYS_ALLOWED, total / 3))
        if self.skipped > (usual if percent is None else total * percent / 100):
            raise InputError(
                f"{self._account()}\nThat is too many to go on.",
                "Mend them, check the columns, or allow a higher percentage with --max-skipped.",
            )
        if not self.kept:
            raise InputError(f"The {self.name} data holds no examples.", "Check the files.")

    def _odd_labels(self) -> dict[str, str]:
        """Return the labels of a single row among large classes, each with its row."""
        lone, others = self._lone_labels, len(self.labels) - len(self._lone_labels)
        are_few = len(lone) <= _MOST_DOUBTS and 0 < others <= self.kept / _USUAL_CLASS
        return dict(lone) if are_few and self.name == "training" else {}

    def skip_misplaced_texts(self) -> set[str]:
        """Count as skipped each row whose label is really a text, and return those labels.

        As a class, such a text would stand whole in the export.
        """
        odd = self._odd_labels()
        longest = max(map(len, self.labels.difference(odd)), default=0)
        texts = {label: place for label, place in odd.items() if len(label) > 1.5 * longest + 2}
        for label, place in texts.items():
            self.skip(
                f"{place} has a label that no other row has, and that is far longer than theirs"
            )
            self.kept -= 1
            self.labels.remove(label)
            del self._lone_labels[label]
        return set(texts)

    def warnings(self) -> list[str]:
        doubts = list(self.doubts)
        if odd := self._odd_labels():
            listed = "; ".join(f"{label!r} in {place}" for label, place in odd.items())
            doubts.append(
                f"These labels have one row each: {listed}. Remove a note or a total, and give "
                "--header-line for a header."
            )
        doubts += itertools.chain(*self._of_tables)
        found = doubts[:_MOST_DOUBTS]
        if doubts[_MOST_DOUBTS:]:
            more = len(doubts) - _MOST_DOUBTS
            found.append(f"{more:,} more warnings are left out. Preview fewer files to see them.")
        for reason, count in self._asides.items():
            places = "; ".join(self._first_asides[reason]) + ("; …" if count > _MOST_SHOWN else ".")
            found.append(f"Passed over {count:,} row{'s' * (count > 1)} {reason}: {places}")
        found += [self._account()] if self.skipped else []
        if len(self._language_pairs) > 1:
            pairs = [f"{pair} in {name}" for pair, name in self._language_pairs.items()]
            found.append(f"The files name different languages: {'; '.join(pairs[:_MOST_SHOWN])}.")
        alike = defaultdict(list)
        for label in sorted(self.labels):
            plain = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
            if _NUMBER.fullmatch(plain):
                plain = str(float(plain.replace(",", ".")))
            alike["".join(plain.split())].append(repr(label))
        if spelt := sorted(filter(_LONG_WHOLE_NUMBER.fullmatch, self.labels)):
            found.append(f"Labels are text, so {spelt[0]!r} is not the same as a whole number.")
        if twins := [" and ".join(labels) for labels in alike.values() if len(labels) > 1]:
            listed = "; ".join(twins[:_MOST_SHOWN])
            found.append(f"These labels look alike, and count as different: {listed}.")
        return found
