"""A user's examples, read once and split. They wait on the disk, so memory does not grow."""

import itertools
import marshal
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from t2tflow._readers.examples import Example, Files, Reading
from t2tflow._readers.filters import Filters
from t2tflow._readers.holdout import holdout_limit, is_held_out
from t2tflow._readers.tally import Tally
from t2tflow._spec.filters import filtered_in_words
from t2tflow._spec.recipe import OwnData
from t2tflow.errors import InputError

# Each class needs its own evaluation examples.
_TEXT_SHARE, _LABELLED_SHARE = 0.05, 0.1
_MOST_SHOWN, _SHOWN_EVERY, _DEALT_AT_ONCE, _BUFFERED_BYTES = 8, 10_000, 256, 1 << 20


def _packed(example: Example) -> bytes:
    packed = marshal.dumps(tuple(example))
    return len(packed).to_bytes(4) + packed


class Spool:
    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()

    def fill(self, examples: Iterator[Example]) -> None:
        with self.path.open("wb", _BUFFERED_BYTES) as file:
            for example in examples:
                file.write(_packed(example))

    def __iter__(self) -> Iterator[Example]:
        return (Example(*marshal.loads(packed[4:])) for packed in self.packed())

    def packed(self) -> Iterator[bytes]:
        with self.path.open("rb", _BUFFERED_BYTES) as file:
            while size := file.read(4):
                yield size + file.read(int.from_bytes(size))


class Piece(NamedTuple):
    """Stands in for the corpus, while a part of one split is worked on."""

    part: Iterable[Example]
    labels: list[str]
    training_bytes: list[int]

    def examples(self, *, training: bool) -> Iterator[Example]:
        return iter(self.part)


def _counted(examples: Iterable[Example], show: Callable[[str], None]) -> Iterator[Example]:
    for count, example in enumerate(examples):
        if not count % _SHOWN_EVERY:
            show("reading the files" + f": {count:,} examples" * bool(count))
        yield example


class Corpus:
    def __init__(
        self,
        own: OwnData,
        scratch: Path,
        corpora: Sequence[Files],
        show: Callable[[str], None],
        *,
        drops_rare_words: bool,
    ) -> None:
        self._training = [Spool(scratch / f"train-{n}") for n in range(len(corpora) or 1)]
        self.evaluation = Spool(scratch / "eval")
        self.number = 0
        """Of the corpus that the last training example came from."""
        reading = Reading(own, training=True, corpora=corpora)
        for number, examples in itertools.groupby(
            _counted(reading, show), lambda _: reading.corpus
        ):
            self._training[number].fill(examples)
        if drops_rare_words and (misplaced := reading.tally.skip_misplaced_texts()):
            self._keep(lambda example: example.targets not in misplaced)
        self.tallies: list[Tally] = [reading.tally]
        self.labels = sorted(reading.tally.labels)
        if len(self.labels) == 1:
            raise InputError(
                f"Every training example has the label {self.labels[0]!r}.",
                "A classifier needs examples of two classes or more.",
            )
        self.has_own_evaluation = bool(own.eval_data)
        if own.eval_data:
            reading = Reading(own, training=False)
            self.evaluation.fill(iter(reading))
            self._note_unknown_labels(reading.tally)
            self.tallies.append(reading.tally)
        self.dropped = self._filter(own.drop) if own.drop else {}
        share = _LABELLED_SHARE if own.has_labels else _TEXT_SHARE
        holds_out = own.still_holds_out or not own.eval_data
        self.holdout_limit = holdout_limit(self._all_training(), share) if holds_out else None

    def _keep(self, is_wanted: Callable[[Example], bool]) -> None:
        for spool in self._training:
            kept = Spool(spool.path.with_suffix(".kept"))
            kept.fill(filter(is_wanted, spool))
            kept.path.replace(spool.path)

    def _filter(self, given: list[str]) -> dict[str, int]:
        filters = Filters(given, self._all_training, lambda: self.evaluation)
        self._keep(filters.keeps)
        if not any(self.training_bytes):
            raise InputError(
                f"--drop leaves no training example: {filtered_in_words(filters.dropped)}.",
                "Check the columns, or drop less.",
            )
        return dict(filters.dropped)

    def _note_unknown_labels(self, evaluation: Tally) -> None:
        if not (unknown := evaluation.labels.difference(self.labels)):
            return
        listed = ", ".join(map(repr, sorted(unknown)[:_MOST_SHOWN]))
        listed += ", …" * (len(unknown) > _MOST_SHOWN)
        if unknown == evaluation.labels:
            raise InputError(
                f"The training data has none of the evaluation data's labels, which are {listed}.",
                "Check that the files belong together, and --target-column.",
            )
        count = sum(example.targets in unknown for example in self.evaluation)
        # First, since only the first few doubts are shown.
        evaluation.doubts.insert(
            0,
            f"{count:,} of {evaluation.kept:,} evaluation examples have a label that no training "
            f"example has, and count as wrong answers: {listed}.",
        )

    @property
    def training_bytes(self) -> list[int]:
        """Of each corpus."""
        return [spool.path.stat().st_size for spool in self._training]

    def _all_training(self) -> Iterator[Example]:
        for number, spool in enumerate(self._training):
            for example in spool:
                self.number = number
                yield example

    def deal_out(self, files: Sequence[Sequence[Path]]) -> None:
        """Each corpus goes to its files in turn, with what will be held out of it."""
        for spool, group in zip(self._training, files, strict=True):
            packed = spool.packed()
            # The files may be too many to keep open.
            while batch := list(itertools.islice(packed, len(group) * _DEALT_AT_ONCE)):
                for turn, file in enumerate(group):
                    with file.open("ab") as opened:
                        opened.write(b"".join(batch[turn :: len(group)]))

    def examples(self, *, training: bool) -> Iterator[Example]:
        if self.has_own_evaluation and not training:
            return iter(self.evaluation)
        limit = self.holdout_limit
        return (e for e in self._all_training() if is_held_out(e, limit) != training)
