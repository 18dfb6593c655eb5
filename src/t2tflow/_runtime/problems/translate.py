"""The T2T problem and hparams set of the task `translate`, which maps text to text."""

from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import text_problems
from tensor2tensor.models import transformer
from tensor2tensor.utils import registry

from t2tflow._runtime.features import MAX_SCORED_TOKENS
from t2tflow._runtime.problems.base import Samples, TextProblem, build_hparams_set


@registry.register_problem("t2tflow_translate")
class Translate(TextProblem, text_problems.Text2TextProblem):
    """A sequence-to-sequence problem on the user's pairs of texts."""

    def generate_samples(self, data_dir: str, tmp_dir: str, dataset_split: str) -> Samples:
        """Yield the normalized source and target text of each example in the split."""
        for example in self._split_examples(dataset_split):
            yield {
                "inputs": self._normalize_text(example.inputs),
                "targets": self._normalize_text(example.targets),
            }

    def generate_encoded_samples(self, data_dir: str, tmp_dir: str, dataset_split: str) -> Any:
        """Return an iterator over the split's examples as token ids."""
        encoder = self.get_or_create_vocab(data_dir, tmp_dir)
        samples = self.generate_samples(data_dir, tmp_dir, dataset_split)
        # A parent may have a separate vocabulary for each side.
        target_encoder = self._inherit_encoders(data_dir).get("targets")
        return text_problems.text2text_generate_encoded(samples, encoder, target_encoder)

    def preprocess_example(self, example: Any, mode: str, hparams: Any) -> Any:
        """Truncate very long evaluation examples, and apply T2T's preprocessing."""
        # T2T drops long examples in training only, and would run out of memory on one here.
        if mode == tf.estimator.ModeKeys.EVAL:
            max_tokens = max(MAX_SCORED_TOKENS, self.max_length(hparams))
            example.update({name: example[name][:max_tokens] for name in ("inputs", "targets")})
        return super().preprocess_example(example, mode, hparams)


@registry.register_hparams
def t2tflow_translate() -> Any:
    """Return the task's default hparams, which build on `transformer_tiny`."""
    return build_hparams_set("t2tflow_translate", transformer.transformer_tiny())
