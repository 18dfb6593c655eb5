"""Tests of the embedded Prefect API that a run starts when no server is configured."""

import os
import subprocess
import sys

import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from t2tflow._prefect.server import _start_server


@pytest.mark.parametrize("password", [None, "wrong"])
@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/flow_runs/filter"),
        ("GET", "/admin/settings"),
        ("GET", "/variables/name/health"),
        ("OPTIONS", "/flow_runs/filter"),
    ],
)
def test_requests_without_the_correct_password_are_refused(method, path, password):
    from_a_page = {"Origin": "http://example.test", "Access-Control-Request-Method": "POST"}
    response = httpx.request(
        method,
        _start_server().url + path,
        headers=from_a_page,
        auth=password and ("t2tflow", password),
        trust_env=False,
    )
    assert response.status_code == 401 and "access-control-allow-origin" not in response.headers


@pytest.mark.parametrize("path", ["/events/in", "/events/out", "/logs/out"])
def test_websockets_without_the_password_are_refused(path):
    with pytest.raises(InvalidStatus, match="401"):
        connect(_start_server().url.replace("http", "ws") + path, proxy=None)


def test_a_flow_reaches_the_api_and_the_api_stops_before_python_exits(tmp_path, no_server):
    script = """
import atexit, psutil, time
def listening():
    return sum(c.status == "LISTEN" for c in psutil.Process().net_connections())
atexit.register(lambda: print("listening at exit:", listening()))

from prefect import flow, get_client, get_run_logger, task
from t2tflow._prefect.server import prefect_api
with prefect_api():
    flow(lambda: task(lambda: get_run_logger().info("from a task"))())()
with prefect_api(), get_client(sync_client=True) as client:
    # Task runs arrive through a websocket, and are stored a moment later.
    while not client.read_task_runs():
        time.sleep(0.1)
    print("from a task" in [log.message for log in client.read_logs()], listening())
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"PREFECT_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=200,
        check=True,
    )
    assert done.stdout == "True 1\nlistening at exit: 0\n"
