"""Text in, text out."""

from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import text_problems
from tensor2tensor.models import transformer
from tensor2tensor.utils import registry

from t2tflow._runtime.features import SCORED_TOKENS
from t2tflow._runtime.problems.base import Samples, TextProblem, build_hparams_set


@registry.register_problem("t2tflow_translate")
class Translate(TextProblem, text_problems.Text2TextProblem):
    def generate_samples(self, data_dir: str, tmp_dir: str, dataset_split: str) -> Samples:
        for example in self._examples(dataset_split):
            yield {"inputs": self._text(example.inputs), "targets": self._text(example.targets)}

    def generate_encoded_samples(self, data_dir: str, tmp_dir: str, dataset_split: str) -> Any:
        """A parent may have a vocabulary for each side."""
        encoder = self.get_or_create_vocab(data_dir, tmp_dir)
        samples = self.generate_samples(data_dir, tmp_dir, dataset_split)
        of_targets = self._inherit(data_dir).get("targets")
        return text_problems.text2text_generate_encoded(samples, encoder, of_targets)

    def preprocess_example(self, example: Any, mode: str, hparams: Any) -> Any:
        # T2T drops long examples in training only, and would run out of memory on one here.
        if mode == tf.estimator.ModeKeys.EVAL:
            most = max(SCORED_TOKENS, self.max_length(hparams))
            example.update({name: example[name][:most] for name in ("inputs", "targets")})
        return super().preprocess_example(example, mode, hparams)


@registry.register_hparams
def t2tflow_translate() -> Any:
    return build_hparams_set("t2tflow_translate", transformer.transformer_tiny())
