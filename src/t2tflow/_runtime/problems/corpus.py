"""A user's examples, read once and split. They wait on the disk, so memory does not grow.

Several corpora with weights. Each has shards of its own, and training draws among them.
"""

import itertools
import marshal
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import generator_utils

from t2tflow._config.filters import filtered_in_words
from t2tflow._config.recipe import OwnData
from t2tflow._data.readers.reading import Example, Files, Reading
from t2tflow._data.readers.selection import Filters, holdout_limit, is_held_out
from t2tflow._data.readers.tally import Tally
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


_CORPUS = re.compile(r"-train-corpus(\d+)-\d{5}-of-\d{5}$")


def corpus_of(shard: Path | str) -> int | None:
    found = _CORPUS.search(str(shard))
    return int(found[1]) if found else None


def shard_names(basename: str, data_dir: str, shards: Sequence[int]) -> list[str]:
    return [
        name
        for corpus, count in enumerate(shards)
        for name in generator_utils.shard_filepath(
            f"{data_dir}/{basename}-train-corpus{corpus}", count
        )
    ]


def empty_corpus(number: int) -> InputError:
    return InputError(
        f"Corpus {number + 1} of --train-data has no examples to train on.",
        "Add examples to it, or leave it and its weight out.",
    )


@contextmanager
def kept_apart(corpus: Corpus) -> Iterator[None]:
    """For datagen. T2T would deal the examples of all corpora out to all shards."""
    t2t_generate_files = generator_utils.generate_files

    def generate_files(samples: Any, paths: list[str], **options: Any) -> None:
        if corpus_of(paths[0]) is None:
            t2t_generate_files(samples, paths, **options)
            return
        for number, part in itertools.groupby(samples, lambda _: corpus.number):
            t2t_generate_files(part, [path for path in paths if corpus_of(path) == number])
        if empty := [corpus_of(path) for path in paths if not Path(path).exists()]:
            raise empty_corpus(empty[0] or 0)

    with patch.object(generator_utils, "generate_files", generate_files):
        yield


def mixed(problem: Any, read: Callable[[], Any], weights: Sequence[float]) -> Any:
    """An endless data set. `read` gives one pass over the files that `problem` names."""
    filepattern, parts = problem.filepattern, []
    for number in range(len(weights)):

        def own(*args: Any, number: int = number, **kwargs: Any) -> str:
            return str(filepattern(*args, **kwargs)).removesuffix("*") + f"-corpus{number}-*"

        with patch.object(problem, "filepattern", own):
            parts.append(read().repeat())
    return tf.data.Dataset.sample_from_datasets(parts, [w / sum(weights) for w in weights])
