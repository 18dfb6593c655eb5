"""Gives a child's problem its parent's vocabulary, and checks how well it suits the new data."""

import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import tokenizer

from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._config.text import normalize_text
from t2tflow._data.examples import StoredExamples
from t2tflow._records.parent import ORIGINALS, Encoders, ParentDir
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.encoders import store_encoder
from t2tflow._runtime.export.interface import problem_encoders
from t2tflow._runtime.parent.encoders import encoder_digests
from t2tflow._runtime.problems.base import TextProblem
from t2tflow._runtime.problems.corpus import corpus_index_of_shard
from t2tflow._runtime.shards import read_records, shard_files
from t2tflow._storage import as_local_path, files_under, relative_name
from t2tflow._storage.scratch import scratch_directory
from t2tflow.errors import InputError

# What a no-code task calls the data of each kind of encoder. All other kinds encode "text".
_DATA_KIND_BY_ENCODER_KIND = {"labels": "label", "image": "picture"}
# The attributes by which a T2T problem with two vocabularies names their files.
_VOCABULARY_NAME_ATTRIBUTES = {"inputs": "source_vocab_name", "targets": "target_vocab_name"}
_FRAGMENTATION_SAMPLE_SIZE = 2000
# The new text is fragmented if it needs this many times the parent's subwords per character.
_FRAGMENTATION_RATIO = 1.5
# If the parent's text is unknown, the new text is fragmented above this many subwords per word.
_MAX_SUBWORDS_PER_WORD = 2.0
# A mean word length of this many characters or more indicates a script without spaces.
_UNSPACED_WORD_LENGTH = 10


def copy_parent_vocabulary(parent: ParentDir, problem: Any, directory: Path) -> None:
    """Copy the parent's vocabulary into `directory`, so that `problem` does not build its own.

    Raises `InputError` if the parent does not suit a no-code problem's task.
    """
    encoders = parent.encoders()
    source = as_local_path(parent.vocabulary)
    by_feature = {name: source / spec.file for name, spec in encoders.features.items() if spec.file}
    is_shared = len({file.read_bytes() for file in by_feature.values()}) == 1

    # Maps each name that the problem looks for to the parent's file.
    files: dict[str, Any] = {}
    if problem.name not in NO_CODE_PROBLEMS:
        originals = source / ORIGINALS
        files = {str(relative_name(file, originals)): file for file in files_under(originals)}
        for feature, file in by_feature.items():
            name = getattr(problem, _VOCABULARY_NAME_ATTRIBUTES[feature], None)
            if not name and is_shared:
                name = getattr(problem, "vocab_filename", None)
            if name:
                files[name] = file
    else:
        _check_parent_suits_task(encoders, problem.name)
        if isinstance(problem, TextProblem):
            specs = {n: spec for n, spec in encoders.features.items() if spec.kind != "labels"}
            kinds = {spec.kind for spec in specs.values()}
            is_default = encoders.spelling == type(problem).normalization and not encoders.spaces
            if kinds == {"pretrained"} or (is_default and is_shared and kinds == {"subwords"}):
                files = {problem.vocab_filename: next(iter(by_feature.values()))}
            else:
                # The problem rebuilds any other encoders from their description.
                files = {file.name: file for file in by_feature.values()}
                description = encoders.model_copy(update={"features": specs})
                description.write(directory / Encoders.file_name)

    for name, file in files.items():
        # The existing entry may be a link to one of the user's files, which must stay as it is.
        (directory / name).unlink(missing_ok=True)
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, directory / name)


def _check_parent_suits_task(encoders: Encoders, problem_name: str) -> None:
    """Raise `InputError` unless the no-code problem can use the parent's encoders."""
    task = NO_CODE_PROBLEMS[problem_name]
    features = encoders.features
    input_kind, output_kind = (
        _DATA_KIND_BY_ENCODER_KIND.get(features[name].kind, "text") if name in features else None
        for name in ("inputs", "targets")
    )
    if (input_kind, output_kind) != (task.takes, "label" if task.has_labels else "text"):
        raise InputError(
            f"The parent takes {input_kind or 'no input'} and gives {output_kind}, and the task "
            f"{task.name} takes {task.takes or 'no input'} and gives {task.gives}.",
            "Check --task and the columns, or choose another parent.",
        )
    if task.is_pretrained != any(spec.kind == "pretrained" for spec in features.values()):
        raise InputError(
            "Only one of the parent and this model is a pretrained encoder.",
            "Leave out --model and --hparams-set.",
        )
    if any(spec.kind in ("problem", "numbers") for spec in features.values()):
        raise InputError(
            "The parent has a custom encoder, which only its problem can apply to text.",
            "Give a --problem with that encoder in place of --train-data.",
        )


def check_same_vocabulary(experiment: Experiment, parent: ParentDir) -> None:
    """Raise `InputError` unless the experiment's problem encodes text exactly as the parent did.

    A vocabulary of the same size in another order would scramble the embeddings without any error.
    """
    with scratch_directory() as scratch:
        specs = {
            name: store_encoder(encoder, scratch / f"vocab.{name}")
            for name, encoder in problem_encoders(experiment).items()
        }
        child_digests = encoder_digests(Encoders(features=specs), scratch)
    parent_digests = encoder_digests(parent.encoders(), as_local_path(parent.vocabulary))

    features = child_digests | parent_digests
    differing = [name for name in features if child_digests.get(name) != parent_digests.get(name)]
    if differing:
        raise InputError(
            f"The problem {experiment.problem.name} encodes its {' and '.join(differing)} "
            "differently from the parent, which would scramble the embeddings.",
            "Give an empty --data-dir, and a problem that reads the vocabulary which it finds "
            "there. Or give the examples as --train-data.",
        )


def fragmentation_warnings(parent: ParentDir, problem: Any, directory: Path) -> list[str]:
    """Return a warning for each feature whose text the parent's vocabulary splits too finely."""
    encoders = parent.encoders()
    parent_test = StoredExamples.read(parent.test)
    parent_examples = parent_test.examples if parent_test else []

    warnings = []
    for feature, encoder in problem.feature_encoders(str(directory)).items():
        if feature not in encoders.features or encoders.features[feature].kind != "subwords":
            continue
        texts = _sample_training_texts(problem, directory, feature, encoder)
        parent_texts = [
            normalize_text(e.text if feature == "inputs" else e.reference, encoders.spelling)
            for e in parent_examples
        ]
        if extent := _describe_fragmentation(encoder, texts, parent_texts):
            warnings.append(
                f"The parent's vocabulary splits the new {feature} into {extent}. Training is "
                "slower, and with much data a model with its own vocabulary may end up better."
            )
    return warnings


def _describe_fragmentation(
    encoder: Any, texts: Sequence[str], parent_texts: Sequence[str]
) -> str | None:
    """Return a phrase for how finely `encoder` splits `texts`, or None if that is not unusual.

    The texts are compared with `parent_texts` if there are any, and else with fixed limits.
    """
    num_subwords = _count_subwords(encoder, texts)
    num_characters = sum(map(len, texts))
    if not num_characters:
        return None

    if any(parent_texts):
        parent_characters = sum(map(len, parent_texts))
        parent_subwords = _count_subwords(encoder, parent_texts)
        ratio = num_subwords / num_characters * parent_characters / parent_subwords
        if ratio < _FRAGMENTATION_RATIO:
            return None
        return f"{ratio:.1f} times as many subwords per character as the parent's own text"

    num_words = sum(len(tokenizer.encode(text)) for text in texts)
    subwords_per_word = num_subwords / num_words
    if subwords_per_word <= _MAX_SUBWORDS_PER_WORD:
        return None
    # In a script without spaces, a "word" is a clause, so the subwords per character decide.
    is_unspaced = num_characters / num_words >= _UNSPACED_WORD_LENGTH
    if is_unspaced and num_subwords <= _FRAGMENTATION_RATIO * num_characters:
        return None
    return f"{subwords_per_word:.1f} subwords per word"


def _sample_training_texts(problem: Any, directory: Path, feature: str, encoder: Any) -> list[str]:
    """Return one feature's decoded text for the first examples of each training shard."""
    shards = shard_files(problem, directory, "train")
    if isinstance(problem, TextProblem):
        # A corpus beyond the user's own is synthetic, or the parent's replayed text.
        num_corpora = max(len(problem.source.train_weights), 1)
        shards = [shard for shard in shards if (corpus_index_of_shard(shard) or 0) < num_corpora]
    per_shard = max(1, _FRAGMENTATION_SAMPLE_SIZE // max(1, len(shards)))
    texts = []
    for shard in shards:
        for record in itertools.islice(read_records([shard]), per_shard):
            ids = tf.train.Example.FromString(record).features.feature[feature].int64_list.value
            texts.append(encoder.decode(list(ids), strip_extraneous=True))
    return texts


def _count_subwords(encoder: Any, texts: Sequence[str]) -> int:
    """Return the total number of subwords that `encoder` splits `texts` into."""
    return sum(len(encoder.encode(text)) for text in texts)
