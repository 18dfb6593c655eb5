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
        """The chunks of inputs and the finished chunks, which stay until all are finished."""
        return self.run.records / "predicting" / self.key


def forget_partial_predictions(run: RunDir) -> None:
    """Remove the records of the predictions that a time budget has cut short."""
    for path in run.records.glob(PredictionsDone.file_name):
        if (done := PredictionsDone.read(path)) and done.summary.skipped:
            path.unlink()


def input_chunk(work_units: Location, number: int) -> Location:
    """Return the path of one chunk of inputs, which is a JSON array of texts."""
    return work_units / "inputs" / f"{number}.json"
