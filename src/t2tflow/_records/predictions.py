"""The files and records of the tasks `predict` and `compare` in an output directory."""

from dataclasses import dataclass

from t2tflow._config.requests import PredictionSummary
from t2tflow._records.record import Record
from t2tflow._records.run_dir import RunDir, RunRecord
from t2tflow._storage import Location
from t2tflow._storage.digests import FileFingerprints
from t2tflow.results import ModelComparison

INPUTS_FILE = "inputs.txt"
PREDICTIONS_FILE = "predictions.txt"


class PredictionsDone(Record):
    """Marks a file of predictions as complete. It is reused while its files stay the same."""

    file_name = "predictions/*.json"
    export: str
    summary: PredictionSummary
    files: FileFingerprints
    max_seconds: float | None = None
    """The time that the predictions were allowed to take, if they had a limit."""


class ModelComparisonDone(RunRecord):
    """Marks a comparison of two exports as complete, for as long as its fingerprint holds."""

    file_name = "comparison.json"
    fingerprint: str
    comparison: ModelComparison


@dataclass(frozen=True)
class PredictionPaths:
    """Where a run keeps one model's predictions for some inputs. `key` is a digest of both."""

    run: RunDir
    key: str

    @property
    def directory(self) -> Location:
        """The directory of the finished files."""
        return self.run.path / "predictions" / self.key

    @property
    def record(self) -> Location:
        """The path of the `PredictionsDone`."""
        return self.run.records / "predictions" / f"{self.key}.json"

    @property
    def work_units(self) -> Location:
        """The chunks of inputs and the finished chunks, which stay until none is missing."""
        return self.run.records / "predicting" / self.key


def input_chunk(work_units: Location, number: int) -> Location:
    """Return the path of one chunk of inputs, which is a JSON array of texts."""
    return work_units / "inputs" / f"{number}.json"
