"""Fixtures and process-wide setup that all tests share."""

import os
import shutil
import signal
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

import hypothesis
import pytest

from benchmarks import harness
from t2tflow._backends.local import forking
from t2tflow._storage import BucketPath

pytest.register_assert_rewrite("helpers")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

# This must run before anything imports Prefect, which reads its settings only once.
PREFECT_HOME = Path(tempfile.mkdtemp(prefix="t2tflow-prefect-"))
harness.go_offline(PREFECT_HOME)
# The CLI sets this too, but in these tests it may run after Prefect has been imported.
os.environ["PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL"] = "CRITICAL"
# A shell starts its background jobs with SIGINT ignored, and children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_unconfigure():
    shutil.rmtree(PREFECT_HOME, ignore_errors=True)


@pytest.fixture(scope="session")
def gcs():
    """Start the GCS emulator, and point the storage client at it."""
    from stand_ins.gcs import Gcs

    with closing(Gcs()) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("STORAGE_EMULATOR_HOST", server.address)
        yield server


@pytest.fixture(scope="session")
def s3():
    """Start MinIO, and put its address and credentials in the environment."""
    from stand_ins import require
    from stand_ins.s3 import S3, find_minio

    require(find_minio(), "minio, which `make test` gets with micromamba,")
    with closing(S3()) as server, pytest.MonkeyPatch.context() as patch:
        for name, value in server.variables.items():
            patch.setenv(name, value)
        yield server


def _empty_place(server, scheme, tmp_path, monkeypatch):
    monkeypatch.setenv("T2TFLOW_CACHE", str(tmp_path / "cache"))
    yield BucketPath("test-bucket", uuid.uuid4().hex[:8], scheme)
    server.calm_down()


@pytest.fixture
def bucket(gcs, tmp_path, monkeypatch):
    """Yield an empty GCS prefix, with an empty local cache."""
    yield from _empty_place(gcs, "gs", tmp_path, monkeypatch)


@pytest.fixture
def s3_bucket(s3, tmp_path, monkeypatch):
    """Yield an empty S3 prefix, with an empty local cache."""
    yield from _empty_place(s3, "s3", tmp_path, monkeypatch)


@pytest.fixture(params=["bucket", "s3_bucket"], ids=["gs", "s3"])
def any_bucket(request):
    """Run the test once with a GCS prefix and once with an S3 prefix."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def front(any_bucket, request):
    """Return the fault-injecting proxy in front of the server of `any_bucket`."""
    return request.getfixturevalue({"gs": "gcs", "s3": "s3"}[any_bucket.scheme])


@pytest.fixture(scope="session")
def shared_api():
    """Share one in-process Prefect API, which saves each command the seconds to start its own."""
    from t2tflow._prefect.server import _start_server

    with pytest.MonkeyPatch.context() as patch:
        api = _start_server()
        patch.setenv("PREFECT_API_URL", api.url)
        patch.setenv("PREFECT_API_AUTH_STRING", api.auth_string)
        yield


@pytest.fixture
def no_server(monkeypatch):
    """Hide the shared Prefect API, so that commands start their own."""
    for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def warm_start():
    """Make all runtimes fork from one shared server that has already imported TensorFlow."""
    from stand_ins.warm_start import shared_fork_server

    with shared_fork_server() as relay, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", relay, prepend=os.pathsep)
        forking._close_server()
        yield
