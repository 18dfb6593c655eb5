"""The T2T problem and hparams set of the task `translate`, which maps text to text."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import text_problems
from tensor2tensor.models import transformer
from tensor2tensor.utils import registry

from t2tflow._data.readers.limits import MAX_EXAMPLE_CHARACTERS
from t2tflow._inference.encoders import EOS_ID
from t2tflow._inference.engines.base import MIN_EXTRA_LENGTH
from t2tflow._inference.translation.masking import has_markers
from t2tflow._inference.translation.spans import MARKERS
from t2tflow._records.parent import ParentDir
from t2tflow._records.text_profile import TextProfile
from t2tflow._runtime.features import LINES_FEATURE, MARKED_FEATURES, MAX_SCORED_TOKENS
from t2tflow._runtime.problems.base import TRAIN, Samples, TextProblem, build_hparams_set
from t2tflow._runtime.problems.corpus import Corpus
from t2tflow._runtime.translation.augmentation import mark_pair
from t2tflow._runtime.translation.lexicon import Lexicon, learn_lexicon
from t2tflow._runtime.translation.profiling import inherit_profile, profile_pairs, sample_pairs

# The ratio of the two sides' tokens is measured on this many pairs.
_MEASURED_PAIRS = 3000
# A translation may be this many times as long as its input would lead one to expect.
MAX_LENGTH_FACTOR = 2


@registry.register_problem("t2tflow_translate")
class Translate(TextProblem, text_problems.Text2TextProblem):
    """A sequence-to-sequence problem on the user's pairs of texts.

    The features `inputs` and `targets` always hold the plain text, by which an example is scored
    and recognized. Where markers change a pair, the model reads it from `MARKED_FEATURES`.
    """

    _profile: TextProfile
    _lexicon: Lexicon
    _pairs: Sequence[tuple[str, str]]
    """A few training pairs. Like the profile and the lexicon, they are set only during datagen."""

    @property
    def _teaches_spans(self) -> bool:
        return bool(self.defaults and self.defaults.teaches_spans)

    @property
    def reserved_words(self) -> Sequence[str]:
        """The markers, if the model is to learn them."""
        return list(MARKERS) if self._teaches_spans and self._profile.parallel else []

    def study(self, corpus: Corpus, parent: ParentDir | None) -> Any:
        """Return the profile of the training data, its lexicon, and a few of its pairs."""
        examples = corpus.examples(training=True)
        pairs = sample_pairs((example.inputs, example.targets) for example in examples)
        lexicon = learn_lexicon(pairs)
        inherited = parent.profile() if parent else None
        profile = inherit_profile(profile_pairs(pairs, lexicon), pairs, inherited)
        return profile.model_dump(), lexicon if profile.parallel else {}, pairs[:_MEASURED_PAIRS]

    def adopt_findings(self, findings: Any) -> None:
        profile, self._lexicon, self._pairs = findings
        self._profile = TextProfile.model_validate(profile)

    def store_findings(self, data_dir: str) -> None:
        """Write the profile beside the shards, now that there is a vocabulary to complete it."""
        pairs = [tuple(map(self._normalize_text, pair)) for pair in self._pairs]
        self._profile.token_ratio = token_ratio(pairs, self.feature_encoders(data_dir))
        self._profile.has_inline_codes = self._teaches_spans
        self._profile.write(Path(data_dir, TextProfile.file_name))

    def generate_encoded_samples(self, data_dir: str, tmp_dir: str, dataset_split: str) -> Samples:
        """Yield the split's examples as token ids."""
        shared = self.get_or_create_vocab(data_dir, tmp_dir)
        # A parent may have a separate vocabulary for each side.
        encoders = (shared, self._inherit_encoders(data_dir).get("targets", shared))
        data = self._profile.parallel if self._teaches_spans else None
        is_marked = has_markers(getattr(shared, "all_subtoken_strings", ()))
        is_training = dataset_split == TRAIN

        def encode(names: Iterable[str], pair: tuple[str, str]) -> dict[str, Any]:
            sides = zip(names, encoders, pair, strict=True)
            return {name: [*encoder.encode(text), EOS_ID] for name, encoder, text in sides}

        for example in self._split_examples(dataset_split):
            pair = self._normalize_text(example.inputs), self._normalize_text(example.targets)
            sample = encode(MARKED_FEATURES.keys(), pair)
            if data and is_marked:
                marked = mark_pair(*pair, data.protected, self._lexicon, augments=is_training)
                if marked != pair:
                    sample |= encode(MARKED_FEATURES.values(), marked)
            if data and not is_training and "\n" in example.inputs:
                sample[LINES_FEATURE] = [example.inputs[:MAX_EXAMPLE_CHARACTERS].encode()]
            yield sample

    def decode_example(self, serialized_example: Any) -> Any:
        """Parse an example as T2T does, but take its marked version if it has one."""
        example = super().decode_example(serialized_example)
        if self._teaches_spans:
            fields = dict.fromkeys(MARKED_FEATURES.values(), tf.VarLenFeature(tf.int64))
            parsed = tf.parse_single_example(serialized_example, fields)
            for name, marked_name in MARKED_FEATURES.items():
                marked = parsed[marked_name].values
                plain_length = tf.where(tf.size(marked) > 0, 0, tf.size(example[name]))
                example[name] = tf.concat([marked, example[name][:plain_length]], 0)
        return example

    def preprocess_example(self, example: Any, mode: str, hparams: Any) -> Any:
        """Truncate very long evaluation examples, and apply T2T's preprocessing."""
        # T2T drops long examples in training only, and would run out of memory on one here.
        if mode == tf.estimator.ModeKeys.EVAL:
            max_tokens = max(MAX_SCORED_TOKENS, self.max_length(hparams))
            example.update({name: example[name][:max_tokens] for name in ("inputs", "targets")})
        return super().preprocess_example(example, mode, hparams)


def token_ratio(pairs: Sequence[Sequence[str]], encoders: Mapping[str, Any]) -> float:
    """Return how many tokens to expect in a target for each token of its input.

    That is the mean, unless the length limit that follows from it would truncate targets that the
    data really has.
    """
    lengths = [
        (max(1, len(encoders["inputs"].encode(source))), len(encoders["targets"].encode(target)))
        for source, target in pairs[:_MEASURED_PAIRS]
    ]
    if not lengths:
        return 1.0
    inputs, targets = map(sum, zip(*lengths, strict=True))
    needed = sorted((target - MIN_EXTRA_LENGTH) / source for source, target in lengths)
    # One pair in a thousand may be misaligned.
    longest = needed[-1 - len(needed) // 1000]
    return round(max(targets / inputs, longest / MAX_LENGTH_FACTOR), 2)


@registry.register_hparams
def t2tflow_translate() -> Any:
    """Return the task's default hparams, which build on `transformer_tiny`."""
    return build_hparams_set("t2tflow_translate", transformer.transformer_tiny())
