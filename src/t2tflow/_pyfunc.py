"""The loader that `mlflow.pyfunc.load_model` calls.

Registered models refer to this module by name, so it must not be moved or renamed.
"""

import os
from pathlib import Path
from typing import Any

from t2tflow._records.exports import find_export
from t2tflow.errors import InputError
from t2tflow.serving import Predictor

# Sets `trust_code`. MLflow's own options can be stored with a model, so they cannot give consent.
TRUST_CODE_VARIABLE = "T2TFLOW_TRUST_CODE"


class _PyfuncModel:
    """A `Predictor` behind the interface of an MLflow pyfunc model."""

    def __init__(self, export: str) -> None:
        self._predictor = Predictor(export, trust_code=os.environ.get(TRUST_CODE_VARIABLE) == "1")
        interface = find_export(Path(export))[1].interface
        self._takes_images = bool(interface and interface.takes == "image")

    def get_raw_model(self) -> Predictor:
        """Return the underlying `Predictor`. MLflow exposes this method under the same name."""
        return self._predictor

    def predict(self, table: Any) -> list[str]:
        """Return a prediction for each row of `table`, a data frame with one column.

        MLflow builds the data frame from the caller's data, according to the model's signature.
        """
        if len(table.columns) != 1:
            raise InputError(f"The inputs have {len(table.columns)} columns.", "Give one.")
        inputs = list(table.iloc[:, 0])
        # A string would be read as the path of a file on the serving machine.
        if self._takes_images and not all(isinstance(item, bytes) for item in inputs):
            raise InputError("This model takes images.", "Give the bytes of each file.")
        return self._predictor.predict(inputs)


def _load_pyfunc(export: str) -> _PyfuncModel:
    """Load the export in the directory `export`. MLflow looks this function up by name."""
    return _PyfuncModel(export)
