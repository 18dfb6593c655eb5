"""Fixtures for the end-to-end tests, which train real models."""

import pytest
from helpers import COPIER
from releases import FORMAT_1, FORMAT_2
from scheduling import prefect_server

from t2tflow import flows


@pytest.fixture(scope="session")
def letters_data(tmp_path_factory):
    """Return a data directory with the shards of the `letters` problem."""
    directory = tmp_path_factory.mktemp("letters")
    flows.datagen(**COPIER, data_dir=str(directory))
    return directory


@pytest.fixture
def out(tmp_path):
    """Return the test's output directory, which does not exist yet."""
    return tmp_path / "out"


@pytest.fixture
def copier(letters_data, out):
    """Return the parameters of the fastest possible real run."""
    return {**COPIER, "data_dir": str(letters_data), "output_dir": str(out)}


@pytest.fixture
def format_1(tmp_path, monkeypatch):
    """Make the archived runs of format 1 available at their original path."""
    monkeypatch.setenv("T2TFLOW_CACHE", str(tmp_path / "cache"))
    with FORMAT_1.at_its_root(tmp_path):
        yield


@pytest.fixture
def format_2(tmp_path, monkeypatch):
    """Make the archived runs of format 2 available at their original path."""
    monkeypatch.setenv("T2TFLOW_CACHE", str(tmp_path / "cache"))
    with FORMAT_2.at_its_root(tmp_path):
        yield


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """Yield an HTTP client for a real Prefect server."""
    with prefect_server(tmp_path_factory.mktemp("server")) as server:
        yield server.api


@pytest.fixture(scope="session", autouse=True)
def _with_shared_servers(warm_start, shared_api):
    pass
