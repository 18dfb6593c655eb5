"""Holds the examples of user data during datagen, split into training and evaluation data.

The user's files are read once, into temporary files, so that memory use does not grow with them.

With `--train-weights`, synthetic pairs or a parent's replayed examples, the training data is a
*mixture* of several corpora. Each corpus then has its own shards, and training samples from them by
their weights.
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

from t2tflow._config.filters import describe_filter_counts
from t2tflow._config.outputs import Output, labels_in
from t2tflow._config.recipe import UserData
from t2tflow._config.text import normalize_text
from t2tflow._data.examples import image_identity, normalize_loosely, text_identity
from t2tflow._data.readers.reading import Example, ExampleReader, Files
from t2tflow._data.readers.selection import (
    Filters,
    holdout_limit,
    is_held_out,
    near_duplicates_to_move,
)
from t2tflow._data.readers.tally import Tally
from t2tflow.errors import InputError

_TEXT_HOLDOUT_FRACTION = 0.05
# This is higher because each class needs its own evaluation examples, and a query many documents.
_HOLDOUT_FRACTION = 0.1
_MAX_LABELS_IN_MESSAGE = 8
_EXAMPLES_PER_PROGRESS_REPORT = 10_000
# How many examples `Corpus.distribute` appends to a file each time that it opens the file.
_EXAMPLES_PER_APPEND = 256
_BUFFER_BYTES = 1 << 20
_LENGTH_PREFIX_BYTES = 4
_MIXTURE_SHARD_SUFFIX = re.compile(r"-train-corpus(\d+)-\d{5}-of-\d{5}$")


class ExampleFile:
    """A temporary file of examples, each serialized with `marshal` and preceded by its length."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()

    def write(self, examples: Iterator[Example]) -> None:
        """Replace the file's content with `examples`."""
        with self.path.open("wb", _BUFFER_BYTES) as file:
            for example in examples:
                serialized = marshal.dumps(tuple(example))
                file.write(len(serialized).to_bytes(_LENGTH_PREFIX_BYTES) + serialized)

    def replace_examples(self, examples: Iterator[Example]) -> None:
        """Replace the file's content with `examples`, which may be read from the file itself."""
        new = ExampleFile(self.path.with_suffix(".new"))
        new.write(examples)
        new.path.replace(self.path)

    def __iter__(self) -> Iterator[Example]:
        records = self.raw_records()
        return (Example(*marshal.loads(record[_LENGTH_PREFIX_BYTES:])) for record in records)

    def raw_records(self) -> Iterator[bytes]:
        """Yield each example as it is stored, including its length prefix."""
        with self.path.open("rb", _BUFFER_BYTES) as file:
            while prefix := file.read(_LENGTH_PREFIX_BYTES):
                yield prefix + file.read(int.from_bytes(prefix))


class CorpusChunk(NamedTuple):
    """Stands in for a `Corpus` while a work unit processes a part of one split."""

    chunk: Iterable[Example]
    labels: list[str]
    training_bytes: list[int]

    def examples(self, *, training: bool) -> Iterator[Example]:
        """Return the chunk's examples, whichever split is requested."""
        return iter(self.chunk)


class Corpus:
    """All of the user's examples, filtered and split into training and evaluation data.

    Creating one reads the user's files into `scratch`. That raises `InputError` if the examples
    are unusable, for example if they all have the same label.
    """

    def __init__(
        self,
        user_data: UserData,
        scratch: Path,
        corpora: Sequence[Files],
        report_progress: Callable[[str], None],
        *,
        drops_rare_words: bool,
        joins_near_duplicates: bool = True,
        inherited_labels: Iterable[str] = (),
    ) -> None:
        self._joins_near_duplicates = joins_near_duplicates
        num_corpora = len(corpora) or 1
        self._train_files = [ExampleFile(scratch / f"train-{n}") for n in range(num_corpora)]
        self.eval_file = ExampleFile(scratch / "eval")
        """The examples of `--eval-data`, or held-out ones once they have been set apart."""
        self.current_corpus_index = 0
        """The corpus that the most recently yielded training example came from."""

        # Only the runs of an earlier release keep rare words, and they keep its examples too.
        train_reader = ExampleReader(
            user_data, training=True, corpora=corpora, as_in_format_2=not drops_rare_words
        )
        all_examples = _with_progress(train_reader, report_progress)
        for index, examples in itertools.groupby(all_examples, lambda _: train_reader.corpus):
            self._train_files[index].write(examples)
        if drops_rare_words and (misplaced := train_reader.tally.skip_misplaced_texts()):
            self._filter_training(lambda example: example.targets not in misplaced)

        self.tallies: list[Tally] = [train_reader.tally]
        """The readers' counts and warnings, for the training files and any evaluation files."""
        self.labels = sorted(train_reader.tally.labels.union(inherited_labels))
        if user_data.gives == "labels" and not self.labels:
            raise InputError("No training example has a label.", "Check --target-column.")
        if user_data.gives == "label" and len(self.labels) == 1:
            raise InputError(
                f"Every training example has the label {self.labels[0]!r}.",
                "A classifier needs examples of two classes or more.",
            )

        self.has_eval_data = bool(user_data.eval_data)
        if user_data.eval_data:
            eval_reader = train_reader.evaluation_reader()
            self.eval_file.write(iter(eval_reader))
            self._check_eval_labels(eval_reader.tally, user_data.gives)
            self.tallies.append(eval_reader.tally)

        self.dropped = self._apply_drop_filters(user_data.drop) if user_data.drop else {}
        """The number of training examples that each `--drop` filter removed."""

        fraction = _TEXT_HOLDOUT_FRACTION if user_data.gives == "text" else _HOLDOUT_FRACTION
        holds_out = user_data.still_holds_out or not user_data.eval_data
        self.holdout_limit = holdout_limit(self._read_training(), fraction) if holds_out else None
        """The threshold that `is_held_out` takes, or None if no example is held out."""
        self.moved = frozenset[float]()
        """The exceptions to that threshold, which keep near-duplicates on one side."""
        if joins_near_duplicates and self.holdout_limit is not None:
            self.moved = near_duplicates_to_move(self._read_training(), self.holdout_limit)
        if user_data.reverse:
            self._reverse()

    def _set_held_out_apart(self) -> None:
        """Move the held-out examples out of the training files, which fixes the split."""
        if not self.has_eval_data:
            self.eval_file.write(self.examples(training=False))
        if self.holdout_limit is not None:
            self._filter_training(lambda e: not is_held_out(e, self.holdout_limit, self.moved))
        self.has_eval_data = True
        self.holdout_limit = None

    def _reverse(self) -> None:
        """Swap the sides of every pair.

        The split is made first. Otherwise a reverse model would learn the pairs that a forward
        model is evaluated on, and pass their words on through its back-translations.
        """
        self._set_held_out_apart()
        for file in (*self._train_files, self.eval_file):
            file.replace_examples(Example(example.targets, example.inputs) for example in file)

    def add_synthetic(self, user_data: UserData, path: Path) -> None:
        """Add the synthetic pairs as a corpus after the user's own, which is stored at `path`.

        None of them is held out. One that shares its input or its target with an evaluation example
        is left out, since it would give that example's prediction away.
        """
        held_out = (
            e for e in self._read_training() if is_held_out(e, self.holdout_limit, self.moved)
        )
        evaluation = {key for e in itertools.chain(self.eval_file, held_out) for key in _sides(e)}
        self._set_held_out_apart()

        files = UserData(
            train_data=user_data.synthetic_data,
            train_targets=user_data.synthetic_targets,
            task=user_data.task,
            max_skipped=user_data.max_skipped,
        )
        reader = ExampleReader(files, training=True)
        file = ExampleFile(path)
        file.write(example for example in reader if evaluation.isdisjoint(_sides(example)))
        if not path.stat().st_size:
            raise InputError(
                "Each pair of --synthetic-data shares a text with an evaluation example.",
                "Make the pairs from other text.",
            )
        self.tallies.append(reader.tally)
        assert user_data.synthetic_corpus
        self._train_files.insert(user_data.synthetic_corpus, file)

    def add_replayed(self, examples: Sequence[Example], path: Path) -> None:
        """Add a parent's examples as a last corpus, which is stored at `path`.

        Where the user's files have the same input, their example takes its place, since it may be
        a correction. One that falls in the held-out share is left out, so that no score counts the
        parent's examples and no held-out example of the user's is trained on.
        """
        keys = set(map(_input_key, examples))
        newer = {key: e for e in self._read_training() if (key := _input_key(e)) in keys}
        current = (newer.get(_input_key(example), example) for example in examples)
        file = ExampleFile(path)
        file.write(e for e in current if not is_held_out(e, self.holdout_limit, self.moved))
        self._train_files.append(file)

    @property
    def training_bytes(self) -> list[int]:
        """The size on disk of each training corpus."""
        return [file.path.stat().st_size for file in self._train_files]

    def examples(self, *, training: bool) -> Iterator[Example]:
        """Return the examples of the training split, or else those of the evaluation split."""
        if self.has_eval_data and not training:
            return iter(self.eval_file)
        limit = self.holdout_limit
        return (e for e in self._read_training() if is_held_out(e, limit, self.moved) != training)

    def distribute(self, paths_by_corpus: Sequence[Sequence[Path]]) -> None:
        """Append each corpus's examples round-robin to its paths, including held-out examples."""
        for train_file, paths in zip(self._train_files, paths_by_corpus, strict=True):
            records = train_file.raw_records()
            # Writing goes in batches, because there may be too many files to keep them all open.
            while batch := list(itertools.islice(records, len(paths) * _EXAMPLES_PER_APPEND)):
                for offset, path in enumerate(paths):
                    with path.open("ab") as file:
                        file.write(b"".join(batch[offset :: len(paths)]))

    def _read_training(self) -> Iterator[Example]:
        """Yield the examples of all training corpora, including held-out examples."""
        for index, train_file in enumerate(self._train_files):
            for example in train_file:
                self.current_corpus_index = index
                yield example

    def _filter_training(self, keep: Callable[[Example], bool]) -> None:
        """Rewrite the training files with only the examples for which `keep` returns True."""
        for train_file in self._train_files:
            train_file.replace_examples(filter(keep, train_file))

    def _apply_drop_filters(self, drop_options: list[str]) -> dict[str, int]:
        """Apply the `--drop` filters, and return how many training examples each one removed.

        Raises `InputError` if no training example is left.
        """
        filters = Filters(
            drop_options,
            self._read_training,
            lambda: self.eval_file,
            matches_loosely=self._joins_near_duplicates,
        )
        self._filter_training(filters.keeps)
        if not any(self.training_bytes):
            raise InputError(
                f"--drop leaves no training example: {describe_filter_counts(filters.dropped)}.",
                "Check the columns, or drop less.",
            )
        return dict(filters.dropped)

    def _check_eval_labels(self, eval_tally: Tally, gives: Output) -> None:
        """Add a warning to `eval_tally` about evaluation labels that the training data lacks.

        Raises `InputError` if the training data lacks all of the evaluation labels.
        """
        unknown = eval_tally.labels.difference(self.labels)
        if not unknown:
            return

        label_list = ", ".join(map(repr, sorted(unknown)[:_MAX_LABELS_IN_MESSAGE]))
        if len(unknown) > _MAX_LABELS_IN_MESSAGE:
            label_list += ", …"
        if unknown == eval_tally.labels:
            raise InputError(
                "The training data has none of the evaluation data's labels, which are "
                f"{label_list}.",
                "Check that the files belong together, and --target-column.",
            )

        count = sum(not unknown.isdisjoint(labels_in(e.targets, gives)) for e in self.eval_file)
        # This warning goes first, because only the first few are shown.
        eval_tally.general_warnings.insert(
            0,
            f"{count:,} of {eval_tally.kept:,} evaluation examples have a label that no training "
            f"example has, and count as wrong predictions: {label_list}.",
        )


def _input_key(example: Example) -> bytes:
    """Return what identifies an example's input, both in a file and decoded from a shard."""
    if example.digest:
        return image_identity(example.digest)
    return text_identity(normalize_text(example.inputs or example.targets, "lower"))


def _sides(example: Example) -> tuple[tuple[str, str], tuple[str, str]]:
    """Return a key for each side of a pair, which ignores case, spacing and punctuation."""
    inputs, targets = (normalize_loosely(text) or text for text in example[:2])
    return ("input", inputs), ("target", targets)


def _with_progress(
    examples: Iterable[Example], report_progress: Callable[[str], None]
) -> Iterator[Example]:
    """Yield `examples`, and report at intervals how many have been read."""
    for count, example in enumerate(examples):
        if count == 0:
            report_progress("reading the files")
        elif count % _EXAMPLES_PER_PROGRESS_REPORT == 0:
            report_progress(f"reading the files: {count:,} examples")
        yield example


def corpus_index_of_shard(shard: Path | str) -> int | None:
    """Return which corpus of a mixture a training shard holds, or None for any other shard."""
    match = _MIXTURE_SHARD_SUFFIX.search(str(shard))
    return int(match[1]) if match else None


def is_synthetic_shard(shard: Path, user_data: UserData | None) -> bool:
    """Return True if a training shard of the dataset of `user_data` holds its synthetic pairs."""
    index = corpus_index_of_shard(shard)
    return user_data is not None and index is not None and index == user_data.synthetic_corpus


def mixture_shard_paths(basename: str, data_dir: str, shard_counts: Sequence[int]) -> list[str]:
    """Return the paths of a mixture's training shards, given how many each corpus has."""
    paths: list[str] = []
    for index, count in enumerate(shard_counts):
        paths += generator_utils.shard_filepath(f"{data_dir}/{basename}-train-corpus{index}", count)
    return paths


def empty_corpus_error(corpus_index: int) -> InputError:
    """Return the error for a corpus of a mixture that has no training examples."""
    return InputError(
        f"Corpus {corpus_index + 1} of --train-data has no examples to train on.",
        "Add examples to it, or leave it and its weight out.",
    )


@contextmanager
def separate_shards_per_corpus(corpus: Corpus) -> Iterator[None]:
    """Patch T2T's datagen to write each corpus of a mixture to that corpus's shards only.

    Without this, T2T would spread the examples of all corpora over all shards.
    """
    t2t_generate_files = generator_utils.generate_files

    def generate_files(samples: Any, paths: list[str], **options: Any) -> None:
        if corpus_index_of_shard(paths[0]) is None:
            t2t_generate_files(samples, paths, **options)
            return

        for index, group in itertools.groupby(samples, lambda _: corpus.current_corpus_index):
            corpus_paths = [path for path in paths if corpus_index_of_shard(path) == index]
            t2t_generate_files(group, corpus_paths)
        missing = [path for path in paths if not Path(path).exists()]
        if missing:
            raise empty_corpus_error(corpus_index_of_shard(missing[0]) or 0)

    with patch.object(generator_utils, "generate_files", generate_files):
        yield


def mixture_dataset(problem: Any, read_dataset: Callable[[], Any], weights: Sequence[float]) -> Any:
    """Return an endless `tf.data.Dataset` that samples from the corpora by their weights.

    `read_dataset` must return one pass over the files that `problem.filepattern` matches.
    """
    filepattern = problem.filepattern
    datasets = []
    for index in range(len(weights)):

        def corpus_filepattern(*args: Any, index: int = index, **kwargs: Any) -> str:
            return str(filepattern(*args, **kwargs)).removesuffix("*") + f"-corpus{index}-*"

        with patch.object(problem, "filepattern", corpus_filepattern):
            datasets.append(read_dataset().repeat())

    probabilities = [weight / sum(weights) for weight in weights]
    return tf.data.Dataset.sample_from_datasets(datasets, probabilities)
