"""A picture in, a label out.

The model is ours: T2T's classifiers need more examples and time than a laptop's user has.
"""

from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import image_utils, text_encoder
from tensor2tensor.layers import common_hparams
from tensor2tensor.utils import registry, t2t_model

from t2tflow._data.examples import identity_of_picture
from t2tflow._runtime.features import DIGEST_FEATURE, LABEL_FEATURE, PICTURE_FEATURE, SHOWN_FEATURE
from t2tflow._runtime.problems.base import NoCodeProblem, Samples, build_hparams_set
from t2tflow._runtime.problems.labels import LabelScores, label_features, read_labels, write_labels


@registry.register_problem("t2tflow_classify_images")
class ClassifyImages(LabelScores, NoCodeProblem, image_utils.Image2ClassProblem):
    is_small = False

    @property
    def num_classes(self) -> int:
        return int(self._encoders["targets"].vocab_size)

    def feature_encoders(self, data_dir: str) -> dict[str, Any]:
        labels = text_encoder.ClassLabelEncoder(read_labels(data_dir))
        return {"inputs": text_encoder.ImageEncoder(), "targets": labels}

    def generator(self, data_dir: str, tmp_dir: str, is_training: bool) -> Samples:
        write_labels(data_dir, self.corpus.labels)
        numbers = {label: number for number, label in enumerate(self.corpus.labels)}
        for example in self.corpus.examples(training=is_training):
            name = "/".join(Path(example.inputs).parts[-2:]).encode(errors="replace")
            yield {
                PICTURE_FEATURE: [example.picture],
                "image/format": ["png"],
                **label_features(LABEL_FEATURE, example.targets, numbers),
                DIGEST_FEATURE: [identity_of_picture(example.digest)],
                **({} if is_training else {SHOWN_FEATURE: [name]}),
            }

    def preprocess_example(self, example: Any, mode: str, hparams: Any) -> Any:
        """TF Serving may be sent any size. Brightness may tell classes apart, so it stays."""
        side, picture = self.source.image_size, example["inputs"]
        picture.set_shape([None, None, 3])
        scaled = tf.compat.v2.image.resize(picture, [side, side], "area")
        example["inputs"] = scaled / 127.5 - 1
        return example


@registry.register_model("t2tflow_conv_net")
class ConvNet(t2t_model.T2TModel):
    """Convolutions that halve a picture down to 4 pixels a side, and one dense layer."""

    def body(self, features: Any) -> Any:
        hparams, x = self.hparams, features["inputs"]
        width = hparams.num_filters
        while int(x.shape[1]) > 4:
            x = tf.layers.conv2d(x, min(width, 128), 3, padding="same", activation=tf.nn.relu)
            x, width = tf.layers.max_pooling2d(x, 2, 2, "same"), 2 * width
        x = tf.nn.dropout(tf.layers.flatten(x), rate=hparams.dropout)
        x = tf.layers.dense(x, hparams.hidden_size, tf.nn.relu)
        return tf.nn.dropout(x, rate=hparams.dropout)[:, None, None]


@registry.register_hparams
def t2tflow_classify_images() -> Any:
    return build_hparams_set("t2tflow_classify_images", common_hparams.basic_params1())
