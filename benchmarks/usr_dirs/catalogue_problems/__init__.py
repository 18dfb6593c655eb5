"""A tiny problem of each kind that T2T's models take. The original stack imports this too."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from tensor2tensor.data_generators import (
    cifar,
    generator_utils,
    image_utils,
    text_problems,
    video_generated,
    vqa,
)
from tensor2tensor.layers import modalities
from tensor2tensor.models import distillation
from tensor2tensor.models.research import transformer_symshard
from tensor2tensor.utils import registry

_EXAMPLE_COUNT = 16
_SPLITS = [{"split": "train", "shards": 1}, {"split": "eval", "shards": 1}]


def _words() -> Iterator[str]:
    """Yield words that are 16 tokens long with EOS, since several models need a power of two."""
    return (f"{number:015d}" for number in range(_EXAMPLE_COUNT))


def _write(problem: Any, data_dir: str, examples: list[dict[str, Any]]) -> None:
    """Write the examples as both the training and the evaluation split."""
    for paths in (problem.training_filepaths, problem.dev_filepaths):
        generator_utils.generate_files(iter(examples), paths(data_dir, 1, shuffled=True))


class _Text:
    vocab_type = text_problems.VocabType.CHARACTER
    is_generate_per_split = True
    dataset_splits = _SPLITS

    def generate_samples(self, *_unused: object) -> Iterator[dict[str, Any]]:
        return ({"inputs": word, "targets": word[::-1]} for word in _words())


class Pairs(_Text, text_problems.Text2TextProblem):
    """Reverses a word."""


class Lines(_Text, text_problems.Text2SelfProblem):
    """Models words, without inputs."""


class Labelled(_Text, text_problems.Text2ClassProblem):
    """Classifies a number as even or odd."""

    num_classes = 2

    def generate_samples(self, *_unused: object) -> Iterator[dict[str, Any]]:
        return ({"inputs": word, "label": int(word) % 2} for word in _words())


class Rated(_Text, text_problems.Text2RealProblem):
    """Regresses a number's value from its digits."""

    def generate_samples(self, *_unused: object) -> Iterator[dict[str, Any]]:
        return ({"inputs": word, "targets": [float(word)]} for word in _words())


class _Images:
    def dataset_filename(self) -> str:
        return "images"

    def generate_data(self, data_dir: str, *_unused: object) -> None:
        pixels = list(np.random.randint(0, 256, (_EXAMPLE_COUNT, 32, 32, 3)).astype("uint8"))
        _write(
            self,
            data_dir,
            list(image_utils.image_generator(pixels, np.arange(_EXAMPLE_COUNT) % 10)),
        )


class Images(_Images, cifar.ImageCifar10Plain):
    """Classifies random images."""


class Pixels(_Images, cifar.ImageCifar10PlainGen):
    """Generates random images."""


class Enlargements(_Images, cifar.Img2imgCifar10):
    """Enlarges random images."""


class Questions(vqa.ImageVqav2RcnnFeatureTokens10kLabels3k):
    """Answers a question about an image's features."""

    num_boxes = 4
    feature_dimension = 8

    def generate_data(self, data_dir: str, *_unused: object) -> None:
        for name in (self.vocab_filename, self.label_filename):
            with tf.gfile.Open(os.path.join(data_dir, name), "w") as file:  # noqa: PTH118
                file.write("<pad>\n<EOS>\nwhat\nUNK\n")
        example = {
            "image/feature": [0.5] * 32,
            "image/spatial_feature": [0.5] * 24,
            "image/image_id": [1],
            "image/question_id": [1],
            "image/question": [2, 3, 2],
            "image/answer": [2] * 10,
        }
        _write(self, data_dir, [example] * _EXAMPLE_COUNT)

    def preprocess_example(self, example: Any, mode: str, hparams: Any) -> Any:
        """T2T's batching fails on the ids, which are scalars."""
        whole = super().preprocess_example(example, mode, hparams)
        return {name: value for name, value in whole.items() if not name.endswith("_id")}


class Bases(Pairs):
    """Predicts numbers for each 128 letters, as the gene expression model does."""

    def generate_data(self, data_dir: str, *_unused: object) -> None:
        _write(self, data_dir, [{"inputs": [3] * 128, "targets": [1.0, 2.0]}] * _EXAMPLE_COUNT)

    def example_reading_spec(self) -> Any:
        fields = {"inputs": tf.VarLenFeature(tf.int64)}
        return {"targets": tf.FixedLenFeature([1, 1, 2], tf.float32), **fields}, None

    def hparams(self, defaults: Any, model_hparams: Any) -> None:
        super().hparams(defaults, model_hparams)
        defaults.modality["targets"] = modalities.ModalityType.REAL_LOG_POISSON_LOSS
        defaults.vocab_size["targets"] = 2


class Chunked(Pairs):
    """Has only targets, for the Transformer with a memory of earlier chunks."""

    has_inputs = False

    def preprocess_example(self, example: Any, mode: str, hparams: Any) -> Any:
        return {"targets": example["targets"]}


class Facts(Pairs):
    """Adds two knowledge base triples to each example."""

    def preprocess_example(self, example: Any, mode: str, hparams: Any) -> Any:
        ones = tf.ones([2 * hparams.max_triple_length], tf.int64)
        names = ("encoded_triples", "subject_mask", "predicate_mask", "object_mask")
        counts = {"triple_lens": ones[:2], "triple_labels": tf.constant([0.0, 1.0])}
        return {**example, **dict.fromkeys(names, ones), **counts}

    def hparams(self, defaults: Any, model_hparams: Any) -> None:
        super().hparams(defaults, model_hparams)
        defaults.modality["encoded_triples"] = modalities.ModalityType.SYMBOL
        defaults.vocab_size["encoded_triples"] = defaults.vocab_size["inputs"]


class Clips(video_generated.VideoStochasticShapes10k):
    """Repeats one random video frame."""

    total_number_of_frames = 64
    video_length = 16
    dataset_splits = _SPLITS
    is_generate_per_split = True

    def generate_samples(self, *_unused: object) -> Iterator[dict[str, Any]]:
        frame = np.random.randint(0, 256, (64, 64, 3)).astype("uint8")
        return ({"frame": frame, "frame_number": [number % 16]} for number in range(64))


for _problem in (
    *(Pairs, Lines, Labelled, Rated, Bases, Chunked, Facts),
    *(Images, Pixels, Enlargements, Questions, Clips),
):
    registry.register_problem(_problem)


def small_distillation() -> Any:
    """Return small hparams. `distill_phase` has no type, so the command line cannot set it."""
    hparams = distillation.distill_resnet_32_to_15_cifar20x5()
    hparams.distill_phase = "train"
    hparams.num_classes = 10
    hparams.teacher_model = hparams.student_model = "basic_fc_relu"
    hparams.teacher_hparams = hparams.student_hparams = "basic_fc_small"
    return hparams


def shallow_symshard() -> Any:
    """Return shallow hparams. The layer lists hold commas, so the command line cannot set them."""
    hparams = transformer_symshard.transformer_symshard_sh4()
    hparams.encoder_layers = "n,multihead-att,m,d,a,n,ffn,m,d,a"
    hparams.decoder_layers = f"{hparams.encoder_layers},n,enc-att,m,d,a"
    return hparams


def _declaring(name: str) -> Any:
    """Return an hparams set with all attributes declared, since a model's copy lacks the others."""
    hparams = registry.hparams(name)
    for key in [key for key in vars(hparams) if key[0] != "_" and key not in hparams]:
        hparams.add_hparam(key, vars(hparams).pop(key))
    return hparams


registry.register_hparams(small_distillation)
registry.register_hparams(shallow_symshard)
for _name in (
    "sliced_gan",
    "transformer_sketch",
    "vqa_attention_feature_base",
    "vqa_self_attention_feature",
):
    registry.register_hparams(f"whole_{_name}")(lambda name=_name: _declaring(name))
