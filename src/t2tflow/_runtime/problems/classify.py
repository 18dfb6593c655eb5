"""The problem of the task `classify`, and a bag-of-words model. The default is in `linear`."""

from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import text_encoder, text_problems
from tensor2tensor.layers import common_hparams, modalities
from tensor2tensor.utils import registry, t2t_model

from t2tflow._data.readers.limits import USED_CHARACTERS
from t2tflow._runtime.features import SHOWN_FEATURE
from t2tflow._runtime.problems import linear  # noqa: F401
from t2tflow._runtime.problems.base import TRAIN, Samples, TextProblem, build_hparams_set
from t2tflow._runtime.problems.labels import LabelScores, label_features, read_labels, write_labels


@registry.register_problem("t2tflow_classify")
class Classify(LabelScores, TextProblem, text_problems.Text2ClassProblem):
    normalization = "lower"

    @property
    def num_classes(self) -> int:
        return int(self._encoders["targets"].vocab_size)

    def class_labels(self, data_dir: str) -> list[str]:
        return read_labels(data_dir)

    def generate_encoded_samples(self, data_dir: str, tmp_dir: str, dataset_split: str) -> Samples:
        write_labels(data_dir, self.corpus.labels)
        encoder = self.get_or_create_vocab(data_dir, tmp_dir)
        numbers = {label: number for number, label in enumerate(self.corpus.labels)}
        for example in self._examples(dataset_split):
            ids = [*encoder.encode(self._text(example.inputs)), text_encoder.EOS_ID]
            shown = {SHOWN_FEATURE: [example.inputs[:USED_CHARACTERS]]}
            sample = {"inputs": ids, **label_features("targets", example.targets, numbers)}
            yield sample if dataset_split == TRAIN else sample | shown

    def preprocess_example(self, example: Any, mode: str, hparams: Any) -> Any:
        """A long text is judged by its start, and is not dropped."""
        example["inputs"] = example["inputs"][: self.max_length(hparams)]
        return super().preprocess_example(example, mode, hparams)


@registry.register_model("t2tflow_bag_of_words")
class BagOfWords(t2t_model.T2TModel):
    """Sums a text's subwords, and beside that finds its most telling runs of three."""

    def body(self, features: Any) -> Any:
        hparams = self.hparams
        ids = tf.reshape(features["inputs_raw"], tf.shape(features["inputs"])[:2])
        counts = tf.to_float(tf.not_equal(ids, 0))
        if hparams.word_dropout:
            counts *= tf.to_float(tf.random_uniform(tf.shape(counts)) >= hparams.word_dropout)
        words = features["inputs"][:, :, 0] * counts[:, :, None]
        length = tf.maximum(tf.reduce_sum(counts, 1, keepdims=True), 1)
        found = [tf.reduce_sum(words, 1) * tf.rsqrt(length)]
        if hparams.num_filters:
            runs = tf.layers.conv1d(words, hparams.num_filters, 3, padding="same", name="runs")
            found.append(tf.reduce_max(tf.nn.relu(runs) * counts[:, :, None], 1))
        return tf.nn.dropout(tf.concat(found, 1), rate=hparams.dropout)[:, None, None]


def _embed(ids: Any, hparams: Any, vocab_size: int) -> Any:
    """From near zero, so that a subword which training hardly saw says nothing."""
    start = tf.random_normal_initializer(stddev=hparams.embedding_stddev)
    table = tf.get_variable("embeddings", [vocab_size, hparams.hidden_size], initializer=start)
    return tf.gather(table, tf.reshape(ids, [tf.shape(ids)[0], -1, 1]))


@registry.register_hparams
def t2tflow_classify() -> Any:
    hparams = build_hparams_set("t2tflow_classify", common_hparams.basic_params1())
    hparams.bottom["inputs"] = _embed
    hparams.name["inputs"] = modalities.get_name(modalities.ModalityType.SYMBOL)
    return hparams
