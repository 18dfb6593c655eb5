"""The T2T problems of the task `classify`, and a bag-of-words model for it.

The task's default model is in the module `linear`, and that for `--pretrained` in `fine_tuning`.
"""

from collections.abc import Mapping
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import text_encoder, text_problems
from tensor2tensor.layers import common_hparams, modalities
from tensor2tensor.utils import registry, t2t_model

from t2tflow._data.readers.limits import MAX_EXAMPLE_CHARACTERS
from t2tflow._runtime.features import SHOWN_FEATURE
from t2tflow._runtime.problems import linear  # noqa: F401
from t2tflow._runtime.problems.base import TRAIN, Samples, TextProblem, build_hparams_set
from t2tflow._runtime.problems.fine_tuning import PretrainedProblem
from t2tflow._runtime.problems.labels import (
    UnknownLabelScoring,
    label_features,
    read_labels,
    write_labels,
)


class TextClassification(UnknownLabelScoring, TextProblem, text_problems.Text2ClassProblem):
    """The base of the problems that classify the user's texts."""

    truncates_inputs = True

    @property
    def num_classes(self) -> int:
        return int(self._encoders["targets"].vocab_size)

    def class_labels(self, data_dir: str) -> list[str]:
        return read_labels(data_dir)

    def generate_encoded_samples(self, data_dir: str, tmp_dir: str, dataset_split: str) -> Samples:
        """Write the labels file, and yield the split's examples as token ids and a class id.

        Evaluation examples also keep their original text, for reports to show.
        """
        write_labels(data_dir, self.corpus.labels)
        encoder = self.get_or_create_vocab(data_dir, tmp_dir)
        label_ids = {label: index for index, label in enumerate(self.corpus.labels)}
        for example in self._split_examples(dataset_split):
            ids = [*encoder.encode(self._normalize_text(example.inputs)), text_encoder.EOS_ID]
            sample = {"inputs": ids, **self.target_features(example.targets, label_ids)}
            if dataset_split != TRAIN or self.keeps_training_text:
                sample[SHOWN_FEATURE] = [example.inputs[:MAX_EXAMPLE_CHARACTERS]]
            yield sample

    def target_features(self, reference: str, label_ids: Mapping[str, int]) -> dict[str, Any]:
        """Return the features that hold an example's label."""
        return label_features("targets", reference, label_ids)

    def preprocess_example(self, example: Any, mode: str, hparams: Any) -> Any:
        """Truncate a text over `max_length` instead of dropping it, and preprocess as T2T does."""
        example["inputs"] = example["inputs"][: self.max_length(hparams)]
        return super().preprocess_example(example, mode, hparams)


@registry.register_problem("t2tflow_classify")
class Classify(TextClassification):
    """Text classification with a subword vocabulary that is built from the lowercased texts."""

    normalization = "lower"


@registry.register_problem("t2tflow_classify_pretrained")
class ClassifyPretrained(PretrainedProblem, TextClassification):
    """Text classification with a pretrained encoder's tokenizer."""


@registry.register_model("t2tflow_bag_of_words")
class BagOfWords(t2t_model.T2TModel):
    """A classifier on the sum of a text's subword embeddings and on max-pooled trigram filters."""

    def body(self, features: Any) -> Any:
        """Return one feature vector for each text, in the shape [batch, 1, 1, depth]."""
        hparams = self.hparams
        ids = tf.reshape(features["inputs_raw"], tf.shape(features["inputs"])[:2])
        mask = tf.to_float(tf.not_equal(ids, 0))
        if hparams.word_dropout:
            mask *= tf.to_float(tf.random_uniform(tf.shape(mask)) >= hparams.word_dropout)

        embeddings = features["inputs"][:, :, 0] * mask[:, :, None]
        length = tf.maximum(tf.reduce_sum(mask, 1, keepdims=True), 1)
        pooled = [tf.reduce_sum(embeddings, 1) * tf.rsqrt(length)]
        if hparams.num_filters:
            trigrams = tf.layers.conv1d(
                embeddings, hparams.num_filters, 3, padding="same", name="runs"
            )
            pooled.append(tf.reduce_max(tf.nn.relu(trigrams) * mask[:, :, None], 1))
        return tf.nn.dropout(tf.concat(pooled, 1), rate=hparams.dropout)[:, None, None]


# Stored hparams refer to this function by its name.
def _embed(ids: Any, hparams: Any, vocab_size: int) -> Any:
    """Return the embeddings of `ids`. This is the bottom transformation of the model's inputs.

    The embeddings start near zero, so a subword that training hardly saw has little effect.
    """
    initializer = tf.random_normal_initializer(stddev=hparams.embedding_stddev)
    shape = [vocab_size, hparams.hidden_size]
    table = tf.get_variable("embeddings", shape, initializer=initializer)
    return tf.gather(table, tf.reshape(ids, [tf.shape(ids)[0], -1, 1]))


@registry.register_hparams
def t2tflow_classify() -> Any:
    """Return the hparams of the bag-of-words model."""
    hparams = build_hparams_set("t2tflow_classify", common_hparams.basic_params1())
    hparams.bottom["inputs"] = _embed
    hparams.name["inputs"] = modalities.get_name(modalities.ModalityType.SYMBOL)
    return hparams
