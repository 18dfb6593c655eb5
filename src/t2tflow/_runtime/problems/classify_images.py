"""The T2T problem, model and hparams set for image classification.

The model is defined here because T2T's classifiers need more examples and time than a user with a
laptop has.
"""

from pathlib import Path
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import image_utils, text_encoder
from tensor2tensor.layers import common_hparams
from tensor2tensor.utils import registry, t2t_model

from t2tflow._data.examples import image_identity
from t2tflow._runtime.features import DIGEST_FEATURE, IMAGE_FEATURE, LABEL_FEATURE, SHOWN_FEATURE
from t2tflow._runtime.problems.base import NoCodeProblem, Samples, build_hparams_set
from t2tflow._runtime.problems.labels import (
    UnknownLabelScoring,
    label_features,
    read_labels,
    write_labels,
)


@registry.register_problem("t2tflow_classify_images")
class ClassifyImages(UnknownLabelScoring, NoCodeProblem, image_utils.Image2ClassProblem):
    """An image classification problem on the user's labelled images."""

    is_small = False

    @property
    def num_classes(self) -> int:
        return int(self._encoders["targets"].vocab_size)

    def feature_encoders(self, data_dir: str) -> dict[str, Any]:
        """Return T2T's image encoder, and a label encoder for the labels in `data_dir`."""
        labels = text_encoder.ClassLabelEncoder(read_labels(data_dir))
        return {"inputs": text_encoder.ImageEncoder(), "targets": labels}

    def generator(self, data_dir: str, tmp_dir: str, is_training: bool) -> Samples:
        """Write the labels file, and yield the features of each image in the split.

        Evaluation examples also keep their folder and file name, for reports to show.
        """
        write_labels(data_dir, self.corpus.labels)
        label_ids = {label: index for index, label in enumerate(self.corpus.labels)}
        for example in self.corpus.examples(training=is_training):
            sample: dict[str, Any] = {
                IMAGE_FEATURE: [example.image],
                "image/format": ["png"],
                **label_features(LABEL_FEATURE, example.targets, label_ids),
                DIGEST_FEATURE: [image_identity(example.digest)],
            }
            if not is_training:
                short_path = "/".join(Path(example.inputs).parts[-2:])
                sample[SHOWN_FEATURE] = [short_path.encode(errors="replace")]
            yield sample

    def preprocess_example(self, example: Any, mode: str, hparams: Any) -> Any:
        """Resize the image to the model's size, and scale its values to the range [-1, 1].

        Resizing is part of the graph because TF Serving may be sent an image of any size.
        Brightness is not normalized, because it may be what tells the classes apart.
        """
        size = self.source.image_size
        image = example["inputs"]
        image.set_shape([None, None, 3])
        resized = tf.compat.v2.image.resize(image, [size, size], "area")
        example["inputs"] = resized / 127.5 - 1
        return example


@registry.register_model("t2tflow_conv_net")
class ConvNet(t2t_model.T2TModel):
    """A small CNN that halves an image down to 4 pixels a side, and ends in one dense layer."""

    def body(self, features: Any) -> Any:
        """Return one feature vector for each image, in the shape [batch, 1, 1, hidden_size]."""
        hparams = self.hparams
        x = features["inputs"]
        num_filters = hparams.num_filters
        while int(x.shape[1]) > 4:
            x = tf.layers.conv2d(x, min(num_filters, 128), 3, padding="same", activation=tf.nn.relu)
            x = tf.layers.max_pooling2d(x, 2, 2, "same")
            num_filters *= 2

        x = tf.nn.dropout(tf.layers.flatten(x), rate=hparams.dropout)
        x = tf.layers.dense(x, hparams.hidden_size, tf.nn.relu)
        return tf.nn.dropout(x, rate=hparams.dropout)[:, None, None]


@registry.register_hparams
def t2tflow_classify_images() -> Any:
    """Return the default hparams for image classification."""
    return build_hparams_set("t2tflow_classify_images", common_hparams.basic_params1())
