"""What `mlflow.pyfunc.load_model` calls. Registered models name this module, so it stays put."""

import os
from pathlib import Path
from typing import Any

from t2tflow._records.exports import find_export
from t2tflow.errors import InputError
from t2tflow.serving import Predictor

# Stands for `trust_code`. MLflow's own options may be stored with a model, and so give no consent.
TRUST_CODE = "T2TFLOW_TRUST_CODE"


class _Model:
    def __init__(self, export: str) -> None:
        self._predictor = Predictor(export, trust_code=os.environ.get(TRUST_CODE) == "1")
        interface = find_export(Path(export))[1].interface
        self._takes_pictures = bool(interface and interface.takes == "image")

    def get_raw_model(self) -> Predictor:
        return self._predictor

    def predict(self, table: Any) -> list[str]:
        """MLflow has made a data frame of what it was given, by the model's signature."""
        if len(table.columns) != 1:
            raise InputError(f"The inputs have {len(table.columns)} columns.", "Give one.")
        inputs = list(table.iloc[:, 0])
        # A text would be read as a path, on the machine that serves.
        if self._takes_pictures and not all(isinstance(item, bytes) for item in inputs):
            raise InputError("This model takes pictures.", "Give the bytes of each file.")
        return self._predictor.predict(inputs)


def _load_pyfunc(export: str) -> _Model:
    return _Model(export)
