"""The base classes of the T2T problems behind the no-code tasks.

A text problem normally has one subword vocabulary. A parent model may have used other encoders,
such as a word list or a vocabulary for each side. Those are then described in a file beside the
shards, and the problem rebuilds them from that file.
"""

import functools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar
from unittest.mock import patch

from tensor2tensor.data_generators import generator_utils, problem, text_encoder
from tensor2tensor.utils import metrics

from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._config.no_code_tasks.base import TaskDefaults
from t2tflow._config.recipe import UserData
from t2tflow._config.requests import BYTES_PER_SHARD
from t2tflow._config.text import Normalization, normalize_text
from t2tflow._data.readers.limits import MAX_EXAMPLE_CHARACTERS
from t2tflow._data.readers.reading import Example
from t2tflow._records.exports import EncoderSpec, Retrieval
from t2tflow._records.parent import Encoders, ParentDir
from t2tflow._runtime.problems.corpus import (
    Corpus,
    CorpusChunk,
    mixture_dataset,
    mixture_shard_paths,
)
from t2tflow._runtime.problems.vocabulary import (
    ALWAYS_KEPT_COUNT,
    SubwordLimits,
    WordCounts,
    build_vocabulary,
)
from t2tflow.errors import InputError

# What T2T's example generators yield: a dictionary of features for each example.
Samples = Iterator[dict[str, Any]]

TRAIN = problem.DatasetSplit.TRAIN
EVAL = problem.DatasetSplit.EVAL
LABEL_METRICS = [metrics.Metrics.ACC, metrics.Metrics.NEG_LOG_PERPLEXITY]
_MIN_TRAIN_SHARDS = 4


class NoCodeProblem:
    """A mixin for T2T problems that take their examples from user data.

    T2T's registry creates the instances, so the run's settings are set as class attributes.
    """

    source: ClassVar[UserData]
    """The run's user data settings."""
    defaults: ClassVar[TaskDefaults | None] = None
    """The task defaults that the run has stored."""
    corpus_weights: ClassVar[Sequence[float]] = ()
    """The weight of each corpus, if the training data is a mixture."""
    corpus: ClassVar[Corpus | CorpusChunk]
    """The examples to generate shards from. This is set only during datagen."""
    normalization: Normalization = "normal"
    """How text is normalized before it is encoded."""
    reads_shards_lazily = True
    """Whether a shard in a bucket can be fetched when training first reads it."""
    keeps_training_text = False
    """Whether training examples keep their original text too."""
    truncates_inputs = False
    """Whether a text over `max_length` is truncated, in training and in serving."""
    has_label_sets = False
    """Whether an example has any number of labels."""

    def retrieval(self, encoder: Any) -> Retrieval | None:
        """Return how the model is used for search, given its text encoder, if it is for that."""
        return None

    @property
    def train_shards(self) -> int:
        """The number of training shards, which grows with the size of the corpus."""
        return max(_MIN_TRAIN_SHARDS, sum(self.corpus.training_bytes) // BYTES_PER_SHARD)

    def study(self, corpus: Corpus, parent: ParentDir | None) -> Any:
        """Return, as built-in types, what all workers need to know of the data as a whole."""

    def adopt_findings(self, findings: Any) -> None:
        """Take note of what `study` has returned, before any example is encoded."""

    def store_findings(self, data_dir: str) -> None:
        """Write what later stages need of those findings into the finished dataset."""

    def training_filepaths(self: Any, data_dir: str, num_shards: int, shuffled: bool) -> Any:
        """Return the paths of the training shards. Each corpus of a mixture has its own."""
        if not self.corpus_weights:
            return problem.Problem.training_filepaths(self, data_dir, num_shards, shuffled)

        basename = self.dataset_filename()
        if not shuffled:
            basename += generator_utils.UNSHUFFLED_SUFFIX
        shard_counts = [1 + size // BYTES_PER_SHARD for size in self.corpus.training_bytes]
        return mixture_shard_paths(basename, data_dir, shard_counts)

    def dataset(self: Any, mode: str, *args: Any, **kwargs: Any) -> Any:
        """Return T2T's dataset, or for training on weighted corpora an endless mixture of them."""
        read_dataset = functools.partial(problem.Problem.dataset, self, mode, *args, **kwargs)
        is_one_pass = mode != TRAIN or kwargs.get("shuffle_files") is False
        if is_one_pass or not self.corpus_weights:
            return read_dataset()
        return mixture_dataset(self, read_dataset, self.corpus_weights)


class TextProblem(NoCodeProblem):
    """A mixin for no-code problems on text, which builds or inherits their vocabulary."""

    is_generate_per_split = True
    name: str
    # A rarer subword is seen too seldom for its meaning to be learnt.
    subword_limits = SubwordLimits(max_length=8, min_count=100)
    splits_unsegmented = True
    """Whether unsegmented text is split. Building the vocabulary turns it off if there is none."""
    drops_rare_words = True
    """Whether subwords that occur in fewer than three examples are kept out of the vocabulary."""
    _inherited_space_ids: Mapping[str, int] = {}
    """The parent's `input_space_id` and `target_space_id`, where they are not 0."""

    @property
    def reserved_words(self) -> Sequence[str]:
        """The words that a new vocabulary has a token for, though the text lacks them."""
        return ()

    @property
    def vocab_filename(self) -> str:
        return f"vocab.{self.name}.subwords"

    @property
    def dataset_splits(self) -> list[dict[str, Any]]:
        """The splits that T2T generates, each with its number of shards."""
        return [{"split": TRAIN, "shards": self.train_shards}, {"split": EVAL, "shards": 1}]

    def feature_encoders(self, data_dir: str) -> Any:
        """Return T2T's encoder for each feature, or the parent's where one was inherited."""
        encoders = super().feature_encoders(data_dir)  # type: ignore[misc]
        return encoders | self._inherit_encoders(data_dir)

    def hparams(self, defaults: Any, model_hparams: Any) -> None:
        """Fill in the problem's hparams as T2T does, but with the parent's space ids."""
        super().hparams(defaults, model_hparams)  # type: ignore[misc]
        defaults.override_from_dict(self._inherited_space_ids)

    def get_or_create_vocab(self, data_dir: str, tmp_dir: str, force_get: bool = False) -> Any:
        """Return the text encoder: the parent's, the one in `data_dir`, or a newly built one."""
        if inherited := self._inherit_encoders(data_dir):
            return inherited.get("inputs") or inherited["targets"]
        file = Path(data_dir, self.vocab_filename)
        if force_get or file.exists():
            return text_encoder.SubwordTextEncoder(str(file))
        return self.build_vocabulary(self.count_words(), data_dir)

    def needs_new_vocabulary(self, data_dir: str) -> bool:
        """Return True if no pretrained encoder, parent or existing file supplies a vocabulary."""
        is_given = self.source.pretrained or _read_inherited_encoders(data_dir)
        return not (is_given or Path(data_dir, self.vocab_filename).exists())

    def count_words(self) -> WordCounts:
        """Count the words of the training examples."""
        examples = self._split_examples(TRAIN)
        if self.source.has_labels:
            return WordCounts([self._normalize_text(example.inputs)] for example in examples)
        sides = ([e.inputs, e.targets] if e.inputs else [e.targets] for e in examples)
        return WordCounts(list(map(self._normalize_text, texts)) for texts in sides)

    def build_vocabulary(self, words: WordCounts, data_dir: str) -> Any:
        """Build a subword vocabulary, write it to `data_dir`, and return its encoder."""
        limits = self.subword_limits
        unsegmented = words.find_unsegmented(limits) if self.splits_unsegmented else set()
        self.splits_unsegmented = bool(unsegmented)
        words.counts.update(dict.fromkeys(self.reserved_words, ALWAYS_KEPT_COUNT))
        encoder = build_vocabulary(
            words,
            unsegmented,
            limits,
            self.source.vocab_size or words.suitable_vocabulary_size(),
            drops_rare_words=self.drops_rare_words,
        )
        encoder.store_to_file(str(Path(data_dir, self.vocab_filename)))
        return encoder

    def _split_examples(self, split: str) -> Iterator[Example]:
        """Return the user's examples that belong to the dataset split `split`."""
        return self.corpus.examples(training=split == TRAIN)

    def _normalize_text(self, text: str) -> str:
        """Truncate `text` to the characters that are used, and normalize it."""
        if not (self.defaults and self.defaults.encodes_whole_texts):
            text = text[:MAX_EXAMPLE_CHARACTERS]
        return normalize_text(text, self.normalization)

    def _inherit_encoders(self, data_dir: str) -> dict[str, Any]:
        """Adopt the parent's normalization and space ids, and return its encoders by feature.

        The result is empty without a parent, or if the parent has the usual kind of vocabulary.
        """
        inherited = _read_inherited_encoders(data_dir)
        if not inherited:
            return {}
        self.normalization = inherited.spelling
        self._inherited_space_ids = inherited.spaces
        return {name: _load_encoder(spec, data_dir) for name, spec in inherited.features.items()}


def _read_inherited_encoders(data_dir: str) -> Encoders | None:
    """Return the description of a parent's encoders in `data_dir`, or None if there is none."""
    file = Path(data_dir, Encoders.file_name)
    # Check first, because any file that the problem tries to open counts as part of its vocabulary.
    return Encoders.read(file) if file.is_file() else None


def _load_encoder(spec: EncoderSpec, data_dir: str) -> Any:
    """Return the T2T subword, token or byte encoder that `spec` describes."""
    file = str(Path(data_dir, spec.file or ""))
    if spec.kind == "subwords":
        return text_encoder.SubwordTextEncoder(file)
    if spec.kind == "tokens":
        return text_encoder.TokenTextEncoder(file, spec.reverse, replace_oov=spec.replace_oov)
    return text_encoder.ByteTextEncoder(spec.reserved_ids)


@contextmanager
def report_unknown_words() -> Iterator[None]:
    """Patch T2T's word-level encoder to raise an `InputError` that names an unknown word."""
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
