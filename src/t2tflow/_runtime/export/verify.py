"""Checks in a fresh process that a new export loads and predicts the same as its checkpoint."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import BaseModel, ConfigDict

from t2tflow._config.cores import core_count
from t2tflow._config.requests import EmptyResult, Verify
from t2tflow._inference.engines.base import InputRejectedError, ThreadOptions
from t2tflow._inference.engines.saved_graphs import SavedGraphs
from t2tflow._inference.loading import EngineName, LoadOptions, load_model
from t2tflow._inference.model import require_results
from t2tflow._records.exports import CTRANSLATE2
from t2tflow._runtime import speedups
from t2tflow._runtime.channel import Channel
from t2tflow._storage import as_local_path
from t2tflow.errors import InputError, RunFailedError

# A vector's values may be off by this share of the largest.
_VECTOR_TOLERANCE = 1e-3


class Probes(BaseModel):
    """A few inputs to test a new export with, and the predictions that it should make."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    lines: list[str] = []
    """The inputs of a model that takes text."""
    pictures: list[bytes] = []
    """The inputs of a model that takes images."""
    expected: list[str] | None = None
    """The checkpoint's predictions, or None if the model samples its predictions."""
    records: list[bytes] = []
    """Serialized `tf.Example`s, for a model that has no text or image interface."""
    gives_vectors: bool = False

    def accepts(self, predictions: list[str]) -> bool:
        """Return True if these are the checkpoint's predictions. Vectors may differ by rounding."""
        if not (self.expected and self.gives_vectors):
            return not self.expected or predictions == self.expected
        found = np.hstack(list(map(json.loads, predictions)))
        expected = np.hstack(list(map(json.loads, self.expected)))
        tolerance = _VECTOR_TOLERANCE * np.abs(expected).max()
        return found.shape == expected.shape and bool(np.abs(found - expected).max() <= tolerance)


def verify(request: Verify, channel: Channel) -> EmptyResult:
    """Run the export on its probes, and raise `RunFailedError` if it fails or predicts wrongly."""
    channel.heartbeat.activity = "verifying the export"
    probes = Probes.model_validate_json(request.probes.read_bytes())
    export = request.export_dir
    try:
        if probes.records:
            graph = SavedGraphs(as_local_path(export), 0, trust_code=True).load_serving()
            predictions = graph(("outputs",), {"input": probes.records})["outputs"]
        else:
            predictions = _predict_probes(as_local_path(export), "tensorflow", probes)
        if (export / CTRANSLATE2).exists():
            # The conversion has compared this model's probabilities with the checkpoint's. Its
            # predictions are not compared, because a near tie may go either way.
            _predict_probes(as_local_path(export), "ctranslate2", probes)
    except (InputError, InputRejectedError) as error:
        raise RunFailedError(error.args[0], "The export was not published.") from error

    num_inputs = len(probes.lines or probes.pictures or probes.records)
    if len(predictions) != num_inputs or not probes.accepts(predictions):
        raise RunFailedError(
            f"The export predicts {predictions!r}, but its checkpoint predicts "
            f"{probes.expected!r}.",
            "The export was not published.",
        )
    return EmptyResult()


def _predict_probes(export: Path, engine: EngineName, probes: Probes) -> list[str]:
    """Load the export with `engine`, and return its best raw prediction for each probe."""
    threads = ThreadOptions(core_count(), speedups.is_enabled())
    model = load_model(export, LoadOptions(engine, threads=threads, trust_code=True))
    if model.handler:
        require_results(model.predict(probes.lines))
    raw_model = replace(model, handler=None)
    results = require_results(raw_model.predict(probes.lines or probes.pictures))
    return [candidates[0].text for candidates in results]
