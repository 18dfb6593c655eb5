"""The predict job, whose workers predict chunks of inputs and whose leader joins them in order."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from t2tflow._config.cores import core_count
from t2tflow._config.job import DECODING
from t2tflow._config.requests import EmptyResult, Predict, PredictionSummary
from t2tflow._data.examples import normalize_loosely
from t2tflow._inference.codec import InvalidInputError
from t2tflow._inference.engines.base import ThreadOptions
from t2tflow._inference.loading import LoadOptions, load_model
from t2tflow._inference.model import Model
from t2tflow._inference.predictions import Flag, flags_of
from t2tflow._records.predictions import INPUTS_FILE, PREDICTIONS_FILE, input_chunk
from t2tflow._runtime import speedups
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.work_units import WorkUnits
from t2tflow._storage import as_local_path

_UNIT_KIND = "predictions"
# So many inputs must finish, and show in the heartbeat, before the replica counts as stuck.
_INPUTS_PER_CALL = 500
# A prediction with one of these flags lacks a part of its input, or has no proper end.
_DEGENERATE_FLAGS = (Flag.EMPTY, Flag.LOOP, Flag.SHORT, Flag.TRUNCATED, Flag.INPUT_TRUNCATED)


class Predicted(NamedTuple):
    """One input with its outcome, in the built-in types that a work unit can store."""

    input: str
    prediction: str
    flags: list[str]
    """The names of the prediction's `Flag`s."""
    refusal: str = ""
    """Why the model refused the input, as the rest of a sentence about it."""

    def is_degenerate(self, *, is_translation: bool) -> bool:
        """Return True if the pair is of no use as training data.

        A translation must not be a copy of its input, though a correction or a rewrite may be.
        """
        is_copy = normalize_loosely(self.input) == normalize_loosely(self.prediction)
        has_fault = any(flag.name in self.flags for flag in _DEGENERATE_FLAGS)
        return (is_translation and is_copy) or has_fault or not self.prediction.strip()


def predict_chunks(request: Predict, channel: Channel) -> PredictionSummary | EmptyResult:
    """Predict this replica's share of the chunks. The leader then writes the files."""
    units = WorkUnits(request, channel, "predict")
    options = LoadOptions(
        beam_size=request.beam_size,
        threads=ThreadOptions(core_count(), speedups.is_enabled()),
        trust_code=request.trusts_code,
        features=request.features,
        side=request.side,
    )
    model = load_model(request.export_dir, options)

    def predict_chunk(number: int) -> list[tuple[object, ...]]:
        inputs = json.loads(input_chunk(units.directory, number).read_bytes())
        channel.heartbeat.activity = DECODING
        rows = []
        for start in range(0, len(inputs), _INPUTS_PER_CALL):
            rows += _predict(model, inputs[start : start + _INPUTS_PER_CALL])
            channel.heartbeat.scored_batches += 1
        return [tuple(row) for row in rows]

    units.run_units(_UNIT_KIND, request.chunks, predict_chunk, "predicting", request.max_seconds)
    if request.directory is None:
        return EmptyResult()
    units.report_progress("joining the predictions")
    names = (f"{_UNIT_KIND}/{number}" for number in range(request.chunks))
    finished = filter(units.exists, names) if request.max_seconds else names
    rows = (Predicted(*row) for name in finished for row in units.load(name))
    directory = as_local_path(request.directory)

    def is_dropped(row: Predicted) -> bool:
        return request.drops_degenerate and row.is_degenerate(is_translation=model.translates)

    summary = _write_predictions(rows, directory, is_dropped)
    summary.skipped = request.inputs - summary.count - summary.dropped
    return summary


def _predict(model: Model, inputs: list[str]) -> list[Predicted]:
    """Return the outcome of each input. One that the model refuses gets an empty prediction."""
    rows = []
    for text, outcome in zip(inputs, model.predict(inputs), strict=True):
        if isinstance(outcome, InvalidInputError):
            rows.append(Predicted(text, "", [], outcome.problem))
        else:
            best = outcome[0]
            rows.append(Predicted(text, best.text, [flag.name for flag in flags_of(best)]))
    return rows


def _write_predictions(
    rows: Iterable[Predicted], directory: Path, is_dropped: Callable[[Predicted], bool]
) -> PredictionSummary:
    """Write the inputs and their predictions as two aligned files, and return what they hold."""
    summary = PredictionSummary()
    flag_counts = Counter[str]()
    first_refusal = ""
    with (
        (directory / INPUTS_FILE).open("wb") as inputs,
        (directory / PREDICTIONS_FILE).open("wb") as predictions,
    ):
        for number, row in enumerate(rows, 1):
            if row.refusal:
                summary.refused += 1
                first_refusal = first_refusal or f"Input {number:,} {row.refusal}"
            if is_dropped(row):
                summary.dropped += 1
                summary.blank += not row.input.strip()
                continue
            summary.count += 1
            flag_counts.update(row.flags)
            inputs.write(_as_line(row.input))
            predictions.write(_as_line(row.prediction))

    if summary.refused:
        summary.warnings.append(f"The model refused {summary.refused:,} inputs. {first_refusal}")
    for name, count in flag_counts.items():
        subject = f"Of {summary.count:,} predictions, {count:,}"
        summary.warnings.append(Flag[name].describe(subject))
    return summary


def _as_line(text: str) -> bytes:
    """Return `text` as one line of UTF-8. A table's cell may have several."""
    line = re.sub(r"[\r\n]+", " ", text)
    return f"{line}\n".encode(errors="replace")
