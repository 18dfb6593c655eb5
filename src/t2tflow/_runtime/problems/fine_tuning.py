"""What the problems share that take `--pretrained`, and the classifier on a pretrained encoder."""

import math
import shutil
from pathlib import Path
from typing import Any, ClassVar

import tensorflow.compat.v1 as tf
from tensor2tensor.layers import common_hparams
from tensor2tensor.utils import registry, t2t_model

from t2tflow._config.pretrained import STORED_WEIGHTS, WEIGHTS_FILE, Architecture
from t2tflow._inference.encoders import PretrainedEncoder
from t2tflow._records.parent import PretrainedVocabulary
from t2tflow._runtime.problems.base import TextProblem, build_hparams_set
from t2tflow._runtime.problems.bert import BertEncoder
from t2tflow.errors import InputError

# For 6 layers of width 384. Wider and deeper encoders need less: BERT's base size gets 3.5e-5.
_MINILM_LEARNING_RATE = 1e-4


class PretrainedProblem(TextProblem):
    """A mixin for the text problems that tokenize with a pretrained encoder's tokenizer."""

    reads_shards_lazily = False
    # The gate needs the text, which cannot be recovered from a publisher's token ids.
    keeps_training_text = True
    encoder_folder: ClassVar[Path | None] = None
    """The folder with the pretrained encoder's files. This is set only during datagen."""
    vocabulary_record: ClassVar[type[PretrainedVocabulary]] = PretrainedVocabulary
    learning_rate_factor = 1.0
    """This multiplies the learning rate that suits the encoder's size."""
    _encoders: dict[str, Any] | None

    @property
    def vocab_filename(self) -> str:
        return self.vocabulary_record.file_name

    def get_or_create_vocab(self, data_dir: str, tmp_dir: str, force_get: bool = False) -> Any:
        """Return the pretrained tokenizer.

        If `data_dir` lacks the vocabulary, it is first written there, with the encoder's weights.
        That raises `InputError` if no pretrained encoder was given.
        """
        file = Path(data_dir, self.vocab_filename)
        self.splits_unsegmented = False
        if not (force_get or file.exists()):
            if not (self.encoder_folder and self.source.pretrained):
                raise _missing_encoder_error()
            self.read_publishers_vocabulary().write(file)
            shutil.copyfile(self.encoder_folder / WEIGHTS_FILE, file.with_name(STORED_WEIGHTS))
        return PretrainedEncoder(file, self.vocabulary_record)

    def read_publishers_vocabulary(self) -> PretrainedVocabulary:
        """Return the encoder's tokenizer and architecture, from the files in `encoder_folder`."""
        # Imported here, since only datagen has a use for these libraries.
        from t2tflow._data.pretrained.folder import read_vocabulary

        assert self.encoder_folder
        return read_vocabulary(self.encoder_folder, str(self.source.pretrained))

    def max_length(self, model_hparams: Any) -> int:
        """Return T2T's maximum length, limited to the tokens that the encoder has positions for."""
        requested = int(super().max_length(model_hparams))  # type: ignore[misc]
        if not self._encoders:
            return requested
        architecture: Architecture = self._encoders["inputs"].vocabulary.architecture
        # Two positions go to the special tokens that enclose the text.
        return min(requested, architecture.positions - architecture.skipped_positions - 2)

    def hparams(self, defaults: Any, model_hparams: Any) -> None:
        """Fill in the problem's hparams, and fit the model's hparams to the encoder."""
        super().hparams(defaults, model_hparams)
        assert self._encoders
        architecture = self._encoders["inputs"].vocabulary.architecture
        _fit_hparams_to_encoder(model_hparams, architecture, self.learning_rate_factor)


def _missing_encoder_error() -> InputError:
    """Return the error for using this problem or model without `--pretrained`."""
    return InputError(
        "This is the problem or the model of a pretrained encoder.",
        "Give --pretrained, with --train-data.",
    )


def _fit_hparams_to_encoder(hparams: Any, architecture: Architecture, rate_factor: float) -> None:
    """Derive the width, depth and learning rate from the encoder, where their hparams are 0.

    Raises `InputError` if a width or depth is given that does not fit the encoder.
    """
    if hparams.hidden_size not in (0, architecture.width):
        raise InputError(
            f"hidden_size is {hparams.hidden_size}, and that of the encoder is "
            f"{architecture.width}.",
            "Leave it out of --hparams.",
        )
    if not 0 <= hparams.num_hidden_layers <= architecture.layers:
        raise InputError(
            f"num_hidden_layers is {hparams.num_hidden_layers}; the encoder has "
            f"{architecture.layers}.",
            "Give fewer, to use only the first ones, or leave it out of --hparams.",
        )

    num_layers = hparams.num_hidden_layers or architecture.layers
    hparams.hidden_size = architecture.width
    hparams.num_hidden_layers = num_layers
    rate_factor *= min(384 / architecture.width * math.sqrt(6 / num_layers), 3)
    default_rate = _MINILM_LEARNING_RATE * rate_factor
    hparams.learning_rate_constant = hparams.learning_rate_constant or default_rate


def make_bert_encoder(hparams: Any, problem_hparams: Any) -> BertEncoder:
    """Return a model's encoder, or raise `InputError` if its problem has no pretrained one."""
    tokenizer = problem_hparams.vocabulary.get("inputs")
    if not isinstance(tokenizer, PretrainedEncoder):
        raise _missing_encoder_error()
    return BertEncoder(
        tokenizer.vocabulary, hparams.num_hidden_layers, hparams.dropout, hparams.train_embeddings
    )


@registry.register_model("t2tflow_bert")
class Bert(t2t_model.T2TModel):
    """A classifier that feeds a BERT encoder's pooled output to T2T's class label layer."""

    def body(self, features: Any) -> Any:
        """Return the pooled vector of each text, in the shape [batch, 1, 1, hidden_size]."""
        encoder = make_bert_encoder(self.hparams, self._problem_hparams)
        ids = tf.reshape(features["inputs_raw"], tf.shape(features["inputs_raw"])[:2])
        return encoder.pooled_output(tf.cast(ids, tf.int32))[:, None, None]


# Stored hparams refer to this function by its name.
def _left_to_the_body(ids: Any, _hparams: Any, _vocab_size: int) -> Any:
    """Return `ids` unchanged in place of T2T's embedding, because the model's body embeds them."""
    return ids


@registry.register_hparams
def t2tflow_classify_pretrained() -> Any:
    """Return the default hparams for fine-tuning a pretrained encoder."""
    hparams = build_hparams_set("t2tflow_classify_pretrained", common_hparams.basic_params1())
    hparams.bottom["inputs"] = _left_to_the_body
    return hparams
