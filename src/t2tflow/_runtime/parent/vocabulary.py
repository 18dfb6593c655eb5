"""Gives a child's problem its parent's vocabulary, and checks how well that suits."""

import itertools
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import tokenizer

from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._config.no_code_tasks.classify_pretrained import PRETRAINED
from t2tflow._config.text import normalized
from t2tflow._data.examples import StoredExamples
from t2tflow._records.parent import ORIGINALS, Encoders, ParentDir
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.encoders import store_encoder
from t2tflow._runtime.export.interface import live_encoders
from t2tflow._runtime.parent.encoders import text_digests
from t2tflow._runtime.problems.base import TextProblem
from t2tflow._runtime.shards import read_records, shard_files
from t2tflow._storage import files_under, name_under, on_disk
from t2tflow._storage.scratch import scratch_directory
from t2tflow.errors import InputError

_SIDES = {"labels": "label", "image": "picture"}
_NAMED_BY = {"inputs": "source_vocab_name", "targets": "target_vocab_name"}
_SAMPLED_EXAMPLES = 2000
_FAR_MORE_PIECES = 1.5
# Where the parent's text is unknown. Longer words are a script without spaces.
_MANY_PIECES_A_WORD, _LONGEST_USUAL_WORD = 2.0, 10


def hand_down(parent: ParentDir, problem: Any, directory: Path) -> None:
    """Put the files into `directory` that `problem` would otherwise build."""
    encoders, source = parent.encoders(), on_disk(parent.vocabulary)
    own = {name: source / spec.file for name, spec in encoders.features.items() if spec.file}
    is_shared = len({file.read_bytes() for file in own.values()}) == 1
    files: dict[str, Any] = {}
    if problem.name not in NO_CODE_PROBLEMS:
        originals = source / ORIGINALS
        files = {str(name_under(file, originals)): file for file in files_under(originals)}
        for feature, file in own.items():
            name = getattr(problem, _NAMED_BY[feature], None)
            if name := name or (is_shared and getattr(problem, "vocab_filename", None)):
                files[name] = file
    elif _check_kind(encoders, problem.name) and isinstance(problem, TextProblem):
        text = {name: spec for name, spec in encoders.features.items() if spec.kind != "labels"}
        is_usual = encoders.spelling == type(problem).normalization and not encoders.spaces
        kinds = {spec.kind for spec in text.values()}
        if kinds == {"pretrained"} or (is_usual and is_shared and kinds == {"subwords"}):
            files = {problem.vocab_filename: next(iter(own.values()))}
        else:
            files = {file.name: file for file in own.values()}
            encoders.model_copy(update={"features": text}).write(directory / Encoders.file_name)
    for name, file in files.items():
        # It may be a link to a file of the user's.
        (directory / name).unlink(missing_ok=True)
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, directory / name)


def _check_kind(encoders: Encoders, problem: str) -> bool:
    """Whether it takes text."""
    task, features = NO_CODE_PROBLEMS[problem], encoders.features
    takes, gives = (
        _SIDES.get(features[name].kind, "text") if name in features else None
        for name in ("inputs", "targets")
    )
    if (takes, gives) != (task.takes, task.gives):
        raise InputError(
            f"The parent takes {takes or 'no input'} and gives {gives}, and the task {task.name} "
            f"takes {task.takes or 'no input'} and gives {task.gives}.",
            "Check --task and the columns, or choose another parent.",
        )
    if (task is PRETRAINED) != any(spec.kind == "pretrained" for spec in features.values()):
        raise InputError(
            "Only one of the parent and this model is a pretrained encoder.",
            "Leave out --model and --hparams-set.",
        )
    if any(spec.kind in ("problem", "numbers") for spec in features.values()):
        raise InputError(
            "The parent has an encoder of its own, which only its problem can apply to text.",
            "Give a --problem with that encoder in place of --train-data.",
        )
    return takes != "picture"


def check_is_parents(experiment: Experiment, parent: ParentDir) -> None:
    """The same size in another order would scramble the embeddings without any error."""
    with scratch_directory() as scratch:
        live = live_encoders(experiment).items()
        specs = {name: store_encoder(encoder, scratch / f"vocab.{name}") for name, encoder in live}
        ours = text_digests(Encoders(features=specs), scratch)
    theirs = text_digests(parent.encoders(), on_disk(parent.vocabulary))
    if differing := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
        raise InputError(
            f"The problem {experiment.problem.name} encodes its {' and '.join(differing)} "
            "otherwise than the parent did, which would scramble the embeddings.",
            "Give an empty --data-dir, and a problem that reads the vocabulary which it finds "
            "there. Or give the examples as --train-data.",
        )


def _texts(problem: Any, directory: Path, feature: str, encoder: Any) -> list[str]:
    shards = shard_files(problem, directory, "train")
    each = max(1, _SAMPLED_EXAMPLES // max(1, len(shards)))
    records = (r for shard in shards for r in itertools.islice(read_records([shard]), each))
    stored = (tf.train.Example.FromString(r).features.feature[feature] for r in records)
    return [encoder.decode(list(found.int64_list.value), strip_extraneous=True) for found in stored]


def _pieces(encoder: Any, texts: Sequence[str]) -> int:
    return sum(len(encoder.encode(text)) for text in texts)


def fragmentation_warnings(parent: ParentDir, problem: Any, directory: Path) -> list[str]:
    encoders, test, warnings = parent.encoders(), StoredExamples.read(parent.test), []
    for feature, encoder in problem.feature_encoders(str(directory)).items():
        if feature not in encoders.features or encoders.features[feature].kind != "subwords":
            continue
        texts = _texts(problem, directory, feature, encoder)
        pieces, letters = _pieces(encoder, texts), sum(map(len, texts))
        theirs = [
            normalized(e.text if feature == "inputs" else e.reference, encoders.spelling)
            for e in (test.examples if test else ())
        ]
        if not letters:
            continue
        if any(theirs):
            ratio = pieces / letters * sum(map(len, theirs)) / _pieces(encoder, theirs)
            is_far_more = ratio >= _FAR_MORE_PIECES
            how = f"{ratio:.1f} times as many pieces, for their length, as it did its own"
        else:
            words = sum(len(tokenizer.encode(text)) for text in texts)
            is_far_more = pieces / words > _MANY_PIECES_A_WORD
            is_far_more &= (
                letters / words < _LONGEST_USUAL_WORD or pieces > _FAR_MORE_PIECES * letters
            )
            how = f"{pieces / words:.1f} pieces a word"
        if is_far_more:
            warnings.append(
                f"The parent's vocabulary cuts the new {feature} into {how}. Training is slower, "
                "and with much data a model with a vocabulary of its own may end up better."
            )
    return warnings
