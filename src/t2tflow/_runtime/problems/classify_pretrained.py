"""Text in, a label out, through the encoder that `--pretrained` names."""

import math
import shutil
from pathlib import Path
from typing import Any, ClassVar

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import text_encoder, text_problems
from tensor2tensor.layers import common_hparams
from tensor2tensor.utils import registry, t2t_model

from t2tflow._config.no_code_tasks.classify_pretrained import PRETRAINED
from t2tflow._config.pretrained import STORED_WEIGHTS, WEIGHTS, Architecture
from t2tflow._data.readers.limits import USED_CHARACTERS
from t2tflow._inference.encoders import PretrainedEncoder
from t2tflow._records.parent import PretrainedVocabulary
from t2tflow._runtime.features import SHOWN_FEATURE
from t2tflow._runtime.problems.base import Samples, TextProblem, build_hparams_set
from t2tflow._runtime.problems.bert import Encoder
from t2tflow._runtime.problems.labels import LabelScores, label_features, read_labels, write_labels
from t2tflow.errors import InputError

# For 6 layers of width 384. Wider and deeper encoders need less: BERT's base size gets 3.5e-5.
_RATE_OF_MINILM = 1e-4


@registry.register_problem(PRETRAINED.problem)
class ClassifyPretrained(LabelScores, TextProblem, text_problems.Text2ClassProblem):
    reads_shards_lazily = False
    encoder_folder: ClassVar[Path | None] = None
    """Set for datagen only."""
    _encoders: dict[str, Any] | None

    @property
    def vocab_filename(self) -> str:
        return PretrainedVocabulary.file_name

    @property
    def num_classes(self) -> int:
        assert self._encoders
        return int(self._encoders["targets"].vocab_size)

    def class_labels(self, data_dir: str) -> list[str]:
        return read_labels(data_dir)

    def get_or_create_vocab(self, data_dir: str, tmp_dir: str, force_get: bool = False) -> Any:
        file, self.splits_runs = Path(data_dir, self.vocab_filename), False
        if not (force_get or file.exists()):
            if not (self.encoder_folder and self.source.pretrained):
                raise _needs_encoder()
            # Imported here, since only datagen has a use for these libraries.
            from t2tflow._data.pretrained.folder import read_vocabulary

            read_vocabulary(self.encoder_folder, self.source.pretrained).write(file)
            shutil.copyfile(self.encoder_folder / WEIGHTS, file.with_name(STORED_WEIGHTS))
        return PretrainedEncoder(file)

    def generate_encoded_samples(self, data_dir: str, tmp_dir: str, dataset_split: str) -> Samples:
        write_labels(data_dir, self.corpus.labels)
        encoder = self.get_or_create_vocab(data_dir, tmp_dir)
        numbers = {label: number for number, label in enumerate(self.corpus.labels)}
        for example in self._examples(dataset_split):
            yield {
                "inputs": [*encoder.encode(self._text(example.inputs)), text_encoder.EOS_ID],
                # In training too: the gate needs the text, and the ids do not give it back.
                SHOWN_FEATURE: [example.inputs[:USED_CHARACTERS]],
                **label_features("targets", example.targets, numbers),
            }

    def max_length(self, model_hparams: Any) -> int:
        wanted = int(super().max_length(model_hparams))
        if not self._encoders:
            return wanted
        shape: Architecture = self._encoders["inputs"].vocabulary.architecture
        return min(wanted, shape.positions - shape.skipped_positions - 2)

    def preprocess_example(self, example: Any, mode: str, hparams: Any) -> Any:
        """A long text is judged by its start, and is not dropped."""
        example["inputs"] = example["inputs"][: self.max_length(hparams)]
        return super().preprocess_example(example, mode, hparams)

    def hparams(self, defaults: Any, model_hparams: Any) -> None:
        super().hparams(defaults, model_hparams)
        assert self._encoders
        _complete(model_hparams, self._encoders["inputs"].vocabulary.architecture)


def _needs_encoder() -> InputError:
    return InputError(
        f"{PRETRAINED.defaults.model} is the model of a pretrained encoder.",
        "Give --pretrained, with --train-data.",
    )


def _complete(hparams: Any, shape: Architecture) -> None:
    """Those that are 0 are the encoder's to settle."""
    if hparams.hidden_size not in (0, shape.width):
        raise InputError(
            f"hidden_size is {hparams.hidden_size}, and that of the encoder is {shape.width}.",
            "Leave it out of --hparams.",
        )
    if not 0 <= hparams.num_hidden_layers <= shape.layers:
        raise InputError(
            f"num_hidden_layers is {hparams.num_hidden_layers}; the encoder has {shape.layers}.",
            "Give fewer, to use only the first ones, or leave it out of --hparams.",
        )
    hparams.hidden_size = shape.width
    hparams.num_hidden_layers = layers = hparams.num_hidden_layers or shape.layers
    suited = _RATE_OF_MINILM * min(384 / shape.width * math.sqrt(6 / layers), 3)
    hparams.learning_rate_constant = hparams.learning_rate_constant or suited


@registry.register_model(PRETRAINED.defaults.model)
class Bert(t2t_model.T2TModel):
    """T2T's own layer for class labels follows the encoder's summary of a text."""

    def body(self, features: Any) -> Any:
        hparams, text = self.hparams, self._problem_hparams.vocabulary.get("inputs")
        if not isinstance(text, PretrainedEncoder):
            raise _needs_encoder()
        encoder = Encoder(
            text.vocabulary, hparams.num_hidden_layers, hparams.dropout, hparams.train_embeddings
        )
        ids = tf.reshape(features["inputs_raw"], tf.shape(features["inputs_raw"])[:2])
        return encoder.summary(tf.cast(ids, tf.int32))[:, None, None]


def _left_to_the_body(ids: Any, _hparams: Any, _vocab_size: int) -> Any:
    return ids


@registry.register_hparams
def t2tflow_classify_pretrained() -> Any:
    hparams = build_hparams_set("t2tflow_classify_pretrained", common_hparams.basic_params1())
    hparams.bottom["inputs"] = _left_to_the_body
    return hparams
