"""Continues a text."""

from typing import Any

from tensor2tensor.data_generators import text_encoder, text_problems
from tensor2tensor.models import transformer
from tensor2tensor.utils import metrics, registry

from t2tflow._config.text import normalized
from t2tflow._runtime.problems.base import LABEL_METRICS, Samples, TextProblem, build_hparams_set
from t2tflow._runtime.problems.vocabulary import Pieces

_PIECE_TOKENS = 256


@registry.register_problem("t2tflow_language_model")
class LanguageModel(TextProblem, text_problems.Text2SelfProblem):
    # A prompt may end anywhere in a run, and the model must have seen the tokens that this leaves.
    pieces = Pieces(longest=1, fewest_runs=1)

    def generate_encoded_samples(self, data_dir: str, tmp_dir: str, dataset_split: str) -> Samples:
        """A long text becomes several examples, of which only the last has an end."""
        encoder = self.get_or_create_vocab(data_dir, tmp_dir)
        for example in self._examples(dataset_split):
            ids = [
                *encoder.encode(normalized(example.targets, self.normalization)),
                text_encoder.EOS_ID,
            ]
            for start in range(0, len(ids), _PIECE_TOKENS):
                yield {"targets": ids[start : start + _PIECE_TOKENS]}

    def eval_metrics(self) -> list[str]:
        return [*LABEL_METRICS, metrics.Metrics.ACC_TOP5]


@registry.register_hparams
def t2tflow_language_model() -> Any:
    return build_hparams_set("t2tflow_language_model", transformer.transformer_tiny())
