"""Tests for the parts of MLflow tracking that need no MLflow server."""

import shutil
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import metadata

import pytest
from helpers import t2tflow
from hypothesis import given
from hypothesis import strategies as st

from t2tflow._records.run_dir import RunDir, Status
from t2tflow._records.sharing import MlflowRunLink
from t2tflow._reports.tracking.entries import flatten_for_mlflow, to_mlflow_name
from t2tflow._reports.tracking.following import ensure_tracking_key
from t2tflow._reports.tracking.sender import Sender
from t2tflow.errors import InputError
from t2tflow.params import Params
from t2tflow.results import RunResult


@pytest.mark.parametrize(
    "uri",
    [
        "https://ann:hunter2@127.0.0.1",
        "https://hunter2@127.0.0.1",
        "https://ann:hunter2/x#y@127.0.0.1",
        "https://127.0.0.1/?token=hunter2",
        "ann:hunter2@127.0.0.1:5000",
        "postgresql://ann:hunter2@127.0.0.1/mlflow",
    ],
)
def test_uri_with_a_secret_is_rejected_without_echoing_it(uri, tmp_path):
    for words in (("run", "--output-dir"), ("rollback",)):
        done = t2tflow(*words, tmp_path / "out", "--mlflow", uri, "--json", status=2)
        assert "MLFLOW_TRACKING_PASSWORD" in done.stderr
        assert "hunter2" not in done.stderr + done.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "uri", ["", "mlruns", "localhost:5000", "sqlite:///a.db", "http://", "http://[", "http://a:b"]
)
def test_uri_that_is_not_a_tracking_server_is_rejected(uri):
    with pytest.raises(InputError, match="--mlflow: give a tracking server's address"):
        Params(mlflow=uri)


def test_uri_is_stripped_and_normalized():
    assert Params(mlflow=" HTTP://localhost:5000/team/\n").mlflow == "http://localhost:5000/team"


def test_missing_mlflow_package_is_reported_before_the_run_starts(tmp_path, monkeypatch):
    def version(name):
        raise metadata.PackageNotFoundError(name)

    monkeypatch.setattr(metadata, "version", version)
    names = ("--problem=image_mnist", "--model=transformer", "--hparams-set=transformer_tiny")
    places = ("--data-dir", tmp_path / "data", "--output-dir", tmp_path / "out")
    done = t2tflow("run", *names, *places, "--mlflow=http://127.0.0.1:9", status=2)
    assert "t2tflow[mlflow]" in done.stderr and not list(tmp_path.iterdir())


@given(st.lists(st.text() | st.text("./a", max_size=4) | st.text("a", min_size=199), unique=True))
def test_distinct_names_map_to_distinct_valid_mlflow_names(names):
    from mlflow.utils.validation import _validate_metric_name, _validate_param_name

    assert len(set(map(to_mlflow_name, names))) == len(names)
    for name in map(to_mlflow_name, names):
        _validate_param_name(name), _validate_metric_name(f"evaluator/{name}")


def test_settings_are_flattened_to_strings_and_zero_is_kept():
    settings = {"seed": 0, "model": None, "own": {"files": ["é.csv"], "eval": [], "is": False}}
    assert flatten_for_mlflow(settings) == {
        "seed": "0",
        "own.files": '["é.csv"]',
        "own.is": "false",
    }


def test_tracking_key_survives_a_move_and_differs_for_a_copy(tmp_path):
    def key(name):
        ensure_tracking_key(RunDir(tmp_path / name))
        return RunDir(tmp_path / name).read(MlflowRunLink).key

    first = key("a")
    (tmp_path / "a").rename(tmp_path / "moved")
    (tmp_path / "link").symlink_to("moved")
    assert key("moved") == key("link") == key("moved") == first
    shutil.copytree(tmp_path / "moved", tmp_path / "copy")
    assert key("copy") != first == key("moved")


def test_mlflow_token_is_sent_and_a_401_names_its_variable(tmp_path, monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            auth_headers.append(self.headers["Authorization"])
            self.send_error(401)

    auth_headers, directory = [], RunDir(tmp_path)
    ensure_tracking_key(directory), directory.write(Status(result=RunResult(status="succeeded")))
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "hunter2")
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        uri = f"http://127.0.0.1:{server.server_port}"
        with closing(Sender(uri, tmp_path, None, print)) as sender:
            failure = sender.send()
        server.shutdown()
    assert set(auth_headers) == {"Bearer hunter2"}
    assert "MLFLOW_TRACKING_TOKEN" in failure and "hunter2" not in failure
