"""The data set of a user's own files. The flow notes their sources, since it knows them.

A large corpus of text, in pieces: the leader reads it and builds the vocabulary, and all
workers count its words and encode it. Each piece becomes one shard.
"""

import functools
import itertools
import random
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

from tensor2tensor.data_generators import generator_utils
from tensor2tensor.utils import registry

from t2tflow._config.recipe import OwnData
from t2tflow._config.requests import Generate, Nothing
from t2tflow._config.statistics import DatasetStatistics
from t2tflow._data.readers.reading import Example
from t2tflow._data.readers.selection import is_held_out
from t2tflow._runtime import registries
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.datagen.pieces import (
    Kept,
    Pieces,
    seed_data,
    take_parents_vocabulary,
    with_fragmentation,
)
from t2tflow._runtime.datagen.statistics import SplitTally, dataset_statistics, statistics_of
from t2tflow._runtime.problems import corpus as mixture
from t2tflow._runtime.problems.base import (
    EVAL,
    TRAIN,
    NoCodeProblem,
    TextProblem,
    naming_unknown_words,
)
from t2tflow._runtime.problems.classify_pretrained import ClassifyPretrained
from t2tflow._runtime.problems.corpus import Corpus, Piece, Spool, kept_apart
from t2tflow._runtime.problems.vocabulary import Words
from t2tflow._storage import on_disk
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.staging import with_addresses

PLAN = "plan"
_VOCABULARY, _EVALUATION = "vocabulary", "eval"


class Layout(NamedTuple):
    shards: list[str]
    """Of the training data."""
    labels: list[str]
    training_bytes: list[int]
    holdout_limit: float | None
    has_own_evaluation: bool
    one_in: int
    """Of so many examples, one counts for the vocabulary."""
    examples: Kept


def deal_out(corpus: Corpus, problem: Any, pieces: Pieces, request: Generate) -> Layout:
    """In turn, so that each shard is a sample of its whole corpus."""
    sizes = corpus.training_bytes
    counts = [1 + size // request.piece_bytes for size in sizes]
    if problem.source.train_weights:
        names = mixture.shard_names(problem.dataset_filename(), ".", counts)
    else:
        names = problem.training_filepaths(".", counts[0], shuffled=True)
    with scratch_directory() as scratch:
        files = (Spool(scratch / str(number)).path for number in itertools.count())
        corpus.deal_out([list(itertools.islice(files, count)) for count in counts])
        Spool(scratch / _EVALUATION).fill(iter(corpus.evaluation))
        examples = pieces.keep_files(scratch, [*map(str, range(len(names))), _EVALUATION])
    return Layout(
        [Path(name).name for name in names],
        corpus.labels,
        sizes,
        corpus.holdout_limit,
        corpus.has_own_evaluation,
        1 + sum(sizes) // request.vocabulary_bytes,
        examples,
    )


def _write(records: list[bytes], shard: Path) -> None:
    random.Random(shard.name).shuffle(records)
    generator_utils.write_records(records, str(shard))


class LargeCorpus:
    def __init__(self, problem: Any, directory: Path, pieces: Pieces, layout: Layout) -> None:
        """`directory` holds any vocabulary that was handed down."""
        self._problem, self._directory = problem, directory
        self._pieces, self._layout, self._count = pieces, layout, len(layout.shards)

    def work(self, scratch: Path) -> None:
        self._scratch, problem, pieces = scratch, self._problem, self._pieces
        if problem.builds_vocabulary(str(self._directory)):
            self._get_vocabulary()
        elif not pieces.leads and problem.source.pretrained:
            # Only the leader has the encoder's files, and makes the vocabulary from them.
            pieces.fetch_files(self._directory, pieces.await_leader(_VOCABULARY)[0])
        elif problem.source.pretrained:
            problem.get_or_create_vocab(str(self._directory), "")
            self._share_vocabulary()
        # The encoder remembers the words that it has cut.
        once = functools.cache(problem.get_or_create_vocab)
        with naming_unknown_words(), patch.object(problem, "get_or_create_vocab", once):
            pieces.share_out("tallies", self._count, self._encode, "encoding")

    def finish(self) -> DatasetStatistics:
        problem, pieces, directory = self._problem, self._pieces, self._directory
        with naming_unknown_words():
            evaluation = self._records(self._take(_EVALUATION), EVAL)
        tally = SplitTally(problem, directory)
        for kept, part, held_out in pieces.results("tallies", self._count):
            pieces.fetch_files(directory, kept)
            tally.merge(part)
            evaluation += held_out
        for number in range(len(problem.source.train_weights or ())):
            if not tally.profiler.corpora[number]:
                raise mixture.empty_corpus(number)
        (shard,) = map(Path, problem.dev_filepaths(str(directory), 1, shuffled=True))
        _write(evaluation, shard)
        tally.add([shard], "eval")
        found = statistics_of(problem, directory, tally)
        found.splits_runs = problem.splits_runs
        found.sampled = self._layout.one_in > 1 and pieces.has("words/0")
        return found

    def _get_vocabulary(self) -> None:
        problem, pieces = self._problem, self._pieces
        if not pieces.has(_VOCABULARY):
            pieces.share_out("words", self._count, self._count_words, "counting words")
            if pieces.leads:
                pieces.show("choosing the subwords")
                words = Words(())
                for part in pieces.results("words", self._count):
                    words.merge(part)
                problem.build_vocabulary(words, str(self._directory))
                self._share_vocabulary()
        kept, problem.splits_runs = pieces.await_leader(_VOCABULARY)
        pieces.fetch_files(self._directory, kept)

    def _share_vocabulary(self) -> None:
        kept = self._pieces.keep_files(self._directory, [self._problem.vocab_filename])
        self._pieces.keep(_VOCABULARY, (kept, self._problem.splits_runs))

    def _take(self, name: object) -> Spool:
        self._pieces.fetch_files(self._scratch, {str(name): self._layout.examples[str(name)]})
        return Spool((self._scratch / str(name)).replace(self._scratch / "piece"))

    def _offer(self, examples: Iterable[Example]) -> None:
        NoCodeProblem.corpus = Piece(examples, self._layout.labels, self._layout.training_bytes)

    def _counts_for_vocabulary(self, example: Example) -> bool:
        """By a hash, since a data set does not depend on the order of its examples."""
        drawn = not zlib.crc32((example.inputs + example.targets).encode()) % self._layout.one_in
        return drawn and not is_held_out(example, self._layout.holdout_limit)

    def _count_words(self, number: int) -> Any:
        self._offer(filter(self._counts_for_vocabulary, self._take(number)))
        return self._problem.count_words().as_values()

    def _records(self, examples: Iterable[Example], split: str) -> list[bytes]:
        self._offer(examples)
        samples = self._problem.generate_encoded_samples(str(self._directory), "", split)
        messages = map(generator_utils.to_example, samples)
        return [message.SerializeToString(deterministic=True) for message in messages]

    def _encode(self, number: int) -> Any:
        """The piece's shard, its tally, and its records for evaluation."""
        layout, training, held_out = self._layout, list[Example](), list[Example]()
        for example in self._take(number):
            (held_out if is_held_out(example, layout.holdout_limit) else training).append(example)
        _write(self._records(training, TRAIN), shard := self._scratch / layout.shards[number])
        tally = SplitTally(self._problem, self._directory)
        tally.add([shard], "train")
        kept = self._pieces.keep_files(self._scratch, [shard.name])
        shard.unlink()
        evaluation = [] if layout.has_own_evaluation else self._records(held_out, EVAL)
        return kept, tally.as_values(), evaluation


# Less takes under a minute in one process.
_FEWEST_PIECES = 4


def from_own_files(
    request: Generate, own: OwnData, channel: Channel
) -> DatasetStatistics | Nothing:
    directory, pieces = on_disk(request.directory), Pieces(request, channel)
    registries.load(request.recipe)
    ClassifyPretrained.encoder_folder = on_disk(request.encoder) if request.encoder else None
    problem, rule = _problem(request), request.recipe.vocabulary_rule
    with scratch_directory() as scratch:
        if pieces.leads and not (pieces.has(PLAN) and pieces.get(PLAN)):
            corpus = Corpus(
                own, scratch, request.corpora, pieces.show, drops_rare_words=rule == "no_rare_words"
            )
            is_large = sum(corpus.training_bytes) >= _FEWEST_PIECES * request.piece_bytes
            needs_whole_text = request.recipe.builds_vocabulary and rule == "whole_text"
            if needs_whole_text or not (is_large and isinstance(problem, TextProblem)):
                if request.workers > 1:
                    pieces.keep(PLAN, None)
                pieces.show("generating data")
                return _in_one_piece(request, problem, corpus, directory)
            pieces.show("dealing the examples out")
            layout = deal_out(corpus, problem, pieces, request)
            pieces.keep(PLAN, (tuple(layout), _notes_on(corpus)))
    if not (plan := pieces.await_leader(PLAN)):
        return Nothing()
    take_parents_vocabulary(problem, directory, request)
    large = LargeCorpus(problem, directory, pieces, Layout(*plan[0]))
    with scratch_directory() as scratch:
        large.work(scratch)
        if not pieces.leads:
            return Nothing()
        pieces.show("gathering the shards")
        return _with_notes(with_fragmentation(large.finish(), problem, directory, request), plan[1])


def _notes_on(corpus: Corpus) -> dict[str, Any]:
    return {
        "filtered": corpus.dropped,
        "skipped": sum(tally.skipped for tally in corpus.tallies),
        "warnings": [with_addresses(text) for t in corpus.tallies for text in t.warnings()],
    }


def _with_notes(found: DatasetStatistics, notes: dict[str, Any]) -> DatasetStatistics:
    warnings = found.profile.warnings + notes["warnings"]
    found.profile = found.profile.model_copy(update=notes | {"warnings": warnings})
    return found


def _problem(request: Generate) -> Any:
    recipe = request.recipe
    problem = registry.problem(recipe.problem)
    problem.splits_runs = recipe.builds_vocabulary and recipe.vocabulary_rule != "whole_text"
    problem.drops_rare_words = recipe.vocabulary_rule == "no_rare_words"
    return problem


def _in_one_piece(
    request: Generate, problem: Any, corpus: Corpus, directory: Path
) -> DatasetStatistics:
    NoCodeProblem.corpus = corpus
    take_parents_vocabulary(problem, directory, request)
    with kept_apart(corpus), naming_unknown_words():
        seed_data()
        problem.generate_data(str(directory), str(request.recipe.tmp_dir), None)
    found = with_fragmentation(dataset_statistics(problem, directory), problem, directory, request)
    found.splits_runs = problem.splits_runs
    return _with_notes(found, _notes_on(corpus))
