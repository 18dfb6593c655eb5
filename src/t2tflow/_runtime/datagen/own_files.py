"""The data set of a user's own files. The flow notes their sources, since it knows them."""

from pathlib import Path
from typing import Any

from tensor2tensor.utils import registry

from t2tflow._runtime import registries
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.datagen.large_corpus import PLAN, LargeCorpus, Layout, deal_out
from t2tflow._runtime.datagen.pieces import Pieces
from t2tflow._runtime.datagen.statistics import dataset_statistics
from t2tflow._runtime.datagen.steps import seed_data, take_parents_vocabulary, with_fragmentation
from t2tflow._runtime.problems.base import NoCodeProblem, TextProblem
from t2tflow._runtime.problems.classify_pretrained import ClassifyPretrained
from t2tflow._runtime.problems.corpus import Corpus
from t2tflow._runtime.problems.inherited import naming_unknown_words
from t2tflow._runtime.problems.mixture import kept_apart
from t2tflow._spec.recipe import OwnData
from t2tflow._spec.requests import Generate, Nothing
from t2tflow._spec.statistics import DatasetStatistics
from t2tflow._storage import on_disk
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.staging import with_addresses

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
