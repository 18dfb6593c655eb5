"""The logic of flows and tasks, with a real Prefect API and a back end that is passed in."""

import pytest
from stand_ins import backend

from t2tflow._config.backends import BACKENDS, BackendEntry


@pytest.fixture(autouse=True)
def started(monkeypatch, shared_api):
    monkeypatch.setitem(BACKENDS, "local", BackendEntry("stand_ins.backend:ScriptedBackend", ""))
    backend.STARTED.clear()
    return backend.STARTED


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def data(tmp_path):
    """The file that is the problem's data."""
    (tmp_path / "quality").write_text("0.5")
    return tmp_path / "quality"


@pytest.fixture
def given(tmp_path, out, data):
    names = {"problem": "image_mnist", "model": "transformer", "hparams_set": "transformer_tiny"}
    places = {"data_dir": tmp_path / "data", "output_dir": out, "tmp_dir": tmp_path}
    return names | {name: str(path) for name, path in places.items()} | {"train_steps": 80}
