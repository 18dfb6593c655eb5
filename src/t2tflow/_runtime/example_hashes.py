"""Hashes the examples in a problem's shards, to tell which held-out ones were trained on.

Text is hashed as `_data/examples.py` defines. An example that is not plain text, such as an image
or a recording, is the same as another if everything that the model is given is the same.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tensor2tensor.data_generators import text_encoder

from t2tflow._config.text import normalize_text
from t2tflow._data.examples import (
    HASH_ROW,
    EvalExample,
    hash_identity,
    make_example,
    split_in_half,
    text_identity,
)
from t2tflow._runtime.features import (
    DIGEST_FEATURE,
    LABEL_FEATURE,
    REFERENCE_FEATURE,
    SHOWN_FEATURE,
    stored_text,
)

_TEXT_FEATURES = {"inputs", "targets"}
_TARGET_FEATURES = {"targets", LABEL_FEATURE}
# T2T adds this field to every problem, for its own use.
_PREDICTION_KEY = "batch_prediction_key"


class ExampleHasher:
    """Gives a problem's examples the hashes that `parse_example` gives them.

    It needs no model, so datagen can use it too.
    """

    def __init__(self, problem: Any, directory: Path) -> None:
        self._problem = problem
        self._encoders = problem.feature_encoders(str(directory))
        self._read_names: set[str] | None = None
        # Some problems can name their fields only once they have a model's hparams.
        with suppress(Exception):
            self._read_names = set(problem.example_reading_spec()[0]) - {_PREDICTION_KEY}

    def hash_records(self, records: Iterable[bytes]) -> np.ndarray:
        """Return an array with a row of hashes for each serialized example."""
        found = (self._identify(tf.train.Example.FromString(r).features.feature) for r in records)
        rows = ((each,) * 3 if isinstance(each, int) else each.hashes for each in found)
        return np.fromiter(rows, HASH_ROW)

    def hash(self, features: Mapping[str, Any]) -> tuple[int, int]:
        """Return the exact and the loose hash of the features of one `tf.Example`."""
        found = self._identify(features)
        return (found, found) if isinstance(found, int) else (found.exact_hash, found.loose_hash)

    def _identify(self, features: Mapping[str, Any]) -> EvalExample | int:
        """Return the example if it is plain text, and otherwise the one hash that identifies it."""
        if digest := stored_text(features, DIGEST_FEATURE):
            return hash_identity(digest.encode())

        names = (set(features) & (self._read_names or set())) or set(features)
        if "targets" in names and names <= _TEXT_FEATURES:
            # A user's encoder may be unable to decode, and the ids then identify the example.
            with suppress(Exception):
                return self._parse_text(features, names)

        given = {name: features[name] for name in names}
        if names >= _TEXT_FEATURES:
            self._problem.maybe_reverse_and_copy(given)
        input_names = sorted(given.keys() - _TARGET_FEATURES or given)
        parts = [hash_identity(given[name].SerializeToString()) for name in input_names]
        return hash_identity(repr(parts).encode())

    def _parse_text(self, features: Mapping[str, Any], names: set[str]) -> EvalExample:
        """Return an example from its decoded text. Raise an error if it is not a line of text."""
        texts = {name: self._decode(name, features) for name in names}
        if "inputs" in texts:
            self._problem.maybe_reverse_and_copy(texts)
            input_text, reference = texts["inputs"], texts["targets"]
            identity = input_text
            if getattr(self._problem, "keeps_training_text", False):
                identity = normalize_text(input_text, "lower")
        else:
            identity = texts["targets"]
            input_text, reference = split_in_half(identity)
        return make_example(input_text, reference, text_identity(identity))

    def _decode(self, name: str, features: Mapping[str, Any]) -> str:
        """Return the text of a feature, or raise `ValueError` if a text would lose some of it."""
        if name == "inputs" and getattr(self._problem, "keeps_training_text", False):
            return stored_text(features, SHOWN_FEATURE) or ""
        if name == "targets" and (text := stored_text(features, REFERENCE_FEATURE)) is not None:
            return text

        encoder = self._encoders[name]
        ids = list(features[name].int64_list.value)
        if isinstance(encoder, text_encoder.ClassLabelEncoder):
            return str(encoder.decode(ids))
        if name == "targets" and hasattr(self._problem, "num_classes"):
            return str(ids)
        # The `decode` of an image encoder writes a file.
        is_text = ids and not isinstance(encoder, text_encoder.ImageEncoder)
        if not is_text or text_encoder.EOS_ID in ids[:-1]:
            raise ValueError("These are not the tokens of one text.")
        return str(encoder.decode(ids[:-1] if ids[-1] == text_encoder.EOS_ID else ids))
