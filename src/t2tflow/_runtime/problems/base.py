"""What the problems of the no-code tasks share.

A no-code problem's encoders, where they come from a parent that had other ones than usual.
"""

import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar
from unittest.mock import patch

from tensor2tensor.data_generators import generator_utils, problem, text_encoder
from tensor2tensor.utils import metrics

from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._config.no_code_tasks.base import TaskDefaults
from t2tflow._config.recipe import OwnData
from t2tflow._config.requests import BYTES_PER_SHARD
from t2tflow._config.text import Normalization, normalized
from t2tflow._data.readers.limits import USED_CHARACTERS
from t2tflow._data.readers.reading import Example
from t2tflow._records.exports import EncoderSpec
from t2tflow._records.parent import Encoders
from t2tflow._runtime.problems import corpus as mixture
from t2tflow._runtime.problems.corpus import Corpus, Piece
from t2tflow._runtime.problems.vocabulary import Pieces, Words, build_vocabulary
from t2tflow.errors import InputError


def inherited_in(data_dir: str) -> Encoders | None:
    file = Path(data_dir, Encoders.file_name)
    # Only a file that is there may be opened, since that makes it a part of the vocabulary.
    return Encoders.read(file) if file.is_file() else None


def rebuilt(spec: EncoderSpec, data_dir: str) -> Any:
    file = str(Path(data_dir, spec.file or ""))
    if spec.kind == "subwords":
        return text_encoder.SubwordTextEncoder(file)
    if spec.kind == "tokens":
        return text_encoder.TokenTextEncoder(file, spec.reverse, replace_oov=spec.replace_oov)
    return text_encoder.ByteTextEncoder(spec.reserved_ids)


@contextmanager
def naming_unknown_words() -> Iterator[None]:
    t2t_encode = text_encoder.TokenTextEncoder.encode

    def encode(encoder: Any, text: str) -> Any:
        try:
            return t2t_encode(encoder, text)
        except KeyError as word:
            raise InputError(
                f"The parent's vocabulary is a list of words, and lacks {word}.",
                "Tokenize the text as the parent's was, and replace the words that it lacks.",
            ) from None

    with patch.object(text_encoder.TokenTextEncoder, "encode", encode):
        yield


Samples = Iterator[dict[str, Any]]
TRAIN, EVAL = problem.DatasetSplit.TRAIN, problem.DatasetSplit.EVAL
_FEWEST_SHARDS = 4
LABEL_METRICS = [metrics.Metrics.ACC, metrics.Metrics.NEG_LOG_PERPLEXITY]


class NoCodeProblem:
    source: ClassVar[OwnData]
    defaults: ClassVar[TaskDefaults | None] = None
    corpus: ClassVar[Corpus | Piece]
    """Set for datagen only."""
    normalization: Normalization = "normal"
    reads_shards_lazily = True
    """Whether a shard in a bucket can be fetched when training first reads it."""

    @property
    def train_shards(self) -> int:
        return max(_FEWEST_SHARDS, sum(self.corpus.training_bytes) // BYTES_PER_SHARD)

    def training_filepaths(self: Any, data_dir: str, num_shards: int, shuffled: bool) -> Any:
        if not self.source.train_weights:
            return problem.Problem.training_filepaths(self, data_dir, num_shards, shuffled)
        name = self.dataset_filename() + generator_utils.UNSHUFFLED_SUFFIX * (not shuffled)
        shards = [1 + size // BYTES_PER_SHARD for size in self.corpus.training_bytes]
        return mixture.shard_names(name, data_dir, shards)

    def dataset(self: Any, mode: str, *args: Any, **kwargs: Any) -> Any:
        read = functools.partial(problem.Problem.dataset, self, mode, *args, **kwargs)
        is_one_pass = mode != TRAIN or kwargs.get("shuffle_files") is False
        if is_one_pass or not self.source.train_weights:
            return read()
        return mixture.mixed(self, read, self.source.train_weights)


class TextProblem(NoCodeProblem):
    is_generate_per_split = True
    name: str
    # A rarer subword is seen too seldom for its meaning to be learnt.
    pieces = Pieces(longest=8, fewest_runs=100)
    splits_runs = True
    """Whether unsegmented text is split. Building the vocabulary turns it off if there is none."""
    drops_rare_words = True
    _spaces: Mapping[str, int] = {}

    @property
    def vocab_filename(self) -> str:
        return f"vocab.{self.name}.subwords"

    @property
    def approx_vocab_size(self) -> int:
        return self.source.vocab_size

    @property
    def dataset_splits(self) -> list[dict[str, Any]]:
        return [{"split": TRAIN, "shards": self.train_shards}, {"split": EVAL, "shards": 1}]

    def _examples(self, split: str) -> Iterator[Example]:
        return self.corpus.examples(training=split == TRAIN)

    def _text(self, text: str) -> str:
        return normalized(text[:USED_CHARACTERS], self.normalization)

    def count_words(self) -> Words:
        """Count the words of the training examples."""
        examples = self._examples(TRAIN)
        if self.source.has_labels:
            return Words([self._text(example.inputs)] for example in examples)
        sides = ([e.inputs, e.targets] if e.inputs else [e.targets] for e in examples)
        return Words(list(map(self._text, texts)) for texts in sides)

    def _inherit(self, data_dir: str) -> dict[str, Any]:
        """A parent's encoders, unless they are of the usual kind."""
        if not (found := inherited_in(data_dir)):
            return {}
        self.normalization, self._spaces = found.spelling, found.spaces
        return {name: rebuilt(spec, data_dir) for name, spec in found.features.items()}

    def feature_encoders(self, data_dir: str) -> Any:
        return super().feature_encoders(data_dir) | self._inherit(data_dir)  # type: ignore[misc]

    def hparams(self, defaults: Any, model_hparams: Any) -> None:
        super().hparams(defaults, model_hparams)  # type: ignore[misc]
        defaults.override_from_dict(self._spaces)

    def get_or_create_vocab(self, data_dir: str, tmp_dir: str, force_get: bool = False) -> Any:
        if inherited := self._inherit(data_dir):
            return inherited.get("inputs") or inherited["targets"]
        file = Path(data_dir, self.vocab_filename)
        if force_get or file.exists():
            return text_encoder.SubwordTextEncoder(str(file))
        return self.build_vocabulary(self.count_words(), data_dir)

    def builds_vocabulary(self, data_dir: str) -> bool:
        is_given = self.source.pretrained or inherited_in(data_dir)
        return not (is_given or Path(data_dir, self.vocab_filename).exists())

    def build_vocabulary(self, words: Words, data_dir: str) -> Any:
        runs = words.runs(self.pieces) if self.splits_runs else set()
        self.splits_runs = bool(runs)
        encoder = build_vocabulary(
            words, runs, self.pieces, self.approx_vocab_size, drops_rare_words=self.drops_rare_words
        )
        encoder.store_to_file(str(Path(data_dir, self.vocab_filename)))
        return encoder


def build_hparams_set(name: str, base: Any) -> Any:
    """Return T2T's `base` hparams, changed into the no-code task's hparams set `name`.

    The values that a run has stored take the place of those that a new run would get.
    """
    candidates = [NoCodeProblem.defaults, *(task.defaults for task in NO_CODE_PROBLEMS.values())]
    values = next(d.hparams_sets[name] for d in candidates if d and name in d.hparams_sets)
    for hparam, value in values.items():
        if hparam in base:
            base.set_hparam(hparam, value)
        else:
            base.add_hparam(hparam, value)
    return base
