import pytest
from helpers import COPIER
from releases import FORMAT_1, FORMAT_2
from scheduling import prefect_server

from t2tflow import flows


@pytest.fixture(scope="session")
def letters_data(tmp_path_factory):
    directory = tmp_path_factory.mktemp("letters")
    flows.datagen(**COPIER, data_dir=str(directory))
    return directory


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def copier(letters_data, out):
    """The parameters of a real run that is as quick as one can be."""
    return {**COPIER, "data_dir": str(letters_data), "output_dir": str(out)}


@pytest.fixture
def format_1(tmp_path, monkeypatch):
    monkeypatch.setenv("T2TFLOW_CACHE", str(tmp_path / "cache"))
    with FORMAT_1.at_its_root(tmp_path):
        yield


@pytest.fixture
def format_2(tmp_path, monkeypatch):
    monkeypatch.setenv("T2TFLOW_CACHE", str(tmp_path / "cache"))
    with FORMAT_2.at_its_root(tmp_path):
        yield


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """A real Prefect server."""
    with prefect_server(tmp_path_factory.mktemp("server")) as server:
        yield server.api


@pytest.fixture(scope="session", autouse=True)
def _with_shared_servers(warm_start, shared_api):
    pass
