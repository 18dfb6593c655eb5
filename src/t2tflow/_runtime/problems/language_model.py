"""The T2T problem and hparams set of the language model task, which continues a text."""

from typing import Any

from tensor2tensor.data_generators import text_encoder, text_problems
from tensor2tensor.models import transformer
from tensor2tensor.utils import metrics, registry

from t2tflow._config.text import normalize_text
from t2tflow._runtime.problems.base import LABEL_METRICS, Samples, TextProblem, build_hparams_set
from t2tflow._runtime.problems.vocabulary import SubwordLimits

_MAX_TOKENS_PER_EXAMPLE = 256


@registry.register_problem("t2tflow_language_model")
class LanguageModel(TextProblem, text_problems.Text2SelfProblem):
    """A language modelling problem on the user's texts."""

    # Unsegmented text is split into single characters. A prompt may end anywhere in such text, and
    # the model must have seen the tokens that the prompt then ends in.
    subword_limits = SubwordLimits(max_length=1, min_count=1)

    def generate_encoded_samples(self, data_dir: str, tmp_dir: str, dataset_split: str) -> Samples:
        """Yield the split's texts as token ids.

        A long text becomes several examples, of which only the last ends with the EOS token.
        """
        encoder = self.get_or_create_vocab(data_dir, tmp_dir)
        for example in self._split_examples(dataset_split):
            text = normalize_text(example.targets, self.normalization)
            ids = [*encoder.encode(text), text_encoder.EOS_ID]
            for start in range(0, len(ids), _MAX_TOKENS_PER_EXAMPLE):
                yield {"targets": ids[start : start + _MAX_TOKENS_PER_EXAMPLE]}

    def eval_metrics(self) -> list[str]:
        """Return the names of the evaluation metrics."""
        return [*LABEL_METRICS, metrics.Metrics.ACC_TOP5]


@registry.register_hparams
def t2tflow_language_model() -> Any:
    """Return the task's default hparams, which build on `transformer_tiny`."""
    return build_hparams_set("t2tflow_language_model", transformer.transformer_tiny())
