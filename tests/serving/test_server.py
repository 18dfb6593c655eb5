"""Tests for `t2tflow serve`, run as a separate process with a real model."""

import base64
import http.client
import json
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import httpx
import pytest
from browser import opened
from helpers import t2tflow

from benchmarks.harness import T2TFLOW, wait_for
from benchmarks.http_server import PREDICT, served
from t2tflow._records.serving_dir import Decision, ServingDir, model_id
from t2tflow._storage.files import copy_tree
from t2tflow._storage.staging import cached_path
from t2tflow.results import GateResult
from t2tflow.serving import Predictor

TOKEN = "a-secret-of-the-test"


@pytest.fixture(scope="module")
def server(exported):
    with served(exported.run, "--max-request-bytes=20000", "--max-queue=64") as running:
        yield running


@pytest.fixture(scope="module")
def guarded(exported):
    with served(exported.run, "--timeout=2", env={"T2TFLOW_TOKEN": TOKEN}) as running:
        yield running


def start_request(server, length, headers=()):
    """Send a request's headers, and return the connection with the body still unsent."""
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)
    connection.putrequest("POST", PREDICT)
    for name, value in {"Content-Length": length, **dict(headers)}.items():
        connection.putheader(name, value)
    connection.endheaders()
    return closing(connection)


def test_server_implements_the_tf_serving_rest_api(exported, server):
    text, prediction, version = exported.questions[0], exported.answers[0], exported.export.name
    binary = {"b64": base64.b64encode(text.encode()).decode()}
    for body, expected in [
        ({"instances": exported.questions}, {"predictions": exported.answers}),
        ({"instances": [{"text": text}, ""]}, {"predictions": [prediction, ""]}),
        ({"instances": [binary], "signature_name": "serving_text"}, {"predictions": [prediction]}),
        ({"instances": []}, {"predictions": []}),
        ({"inputs": [text]}, {"outputs": [prediction]}),
        ({"inputs": {"text": [text]}}, {"outputs": [prediction]}),
    ]:
        # This is the content type that `curl -d` sends.
        form = {"Content-Type": "application/x-www-form-urlencoded"}
        assert (
            server.client.post(PREDICT, content=json.dumps(body), headers=form).json() == expected
        )
    (candidates,) = server.predict([text], n_best=2).json()["candidates"]
    assert (
        candidates[0]["text"] == prediction and 0 > candidates[0]["score"] > candidates[1]["score"]
    )

    pinned = f"/v1/models/model/versions/{version}"
    assert server.client.post(f"{pinned}:predict", json={"instances": [text]}).is_success
    status = server.client.get(pinned).json()
    outcome = {"error_code": "OK", "error_message": ""}
    assert status["model_version_status"] == [
        {"version": version, "state": "AVAILABLE", "status": outcome}
    ]
    assert (status["name"], status["ready"]) == ("model", True)
    assert server.client.get("/v1/models").json() == {"models": ["model"]}
    assert server.client.get(f"{pinned}/metadata").json()["model_spec"]["version"] == version
    assert server.client.get("/", headers={"Accept": "application/json"}).json() == {
        "status": "alive"
    }
    assert server.client.get(PREDICT).status_code == 405
    for path in ("/v1/models/other", "/v1/models/model/versions/1", "/nothing"):
        missing = server.client.get(path)
        assert (missing.status_code, list(missing.json())) == (404, ["error"])


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "not a JSON object"),
        (b"\xff", 400, "not a JSON object"),
        (b"[" * 5000, 400, "not a JSON object"),
        (b'{"instances": ["\\ud800"]}', 400, "not a JSON object"),
        (b"{}", 400, "one of instances and inputs"),
        (b'{"instances": ["a"], "nbest": 3}', 400, "nbest cannot be used"),
        (b'{"instances": "a"}', 400, "instances cannot be used"),
        (b'{"instances": ["a", 5]}', 400, "instances[1] is neither"),
        (b'{"instances": [{"b64": "YQ=="}]}', 400, "instances[0] is binary"),
        (b'{"instances": ["a"], "n_best": 999}', 400, "at most 64"),
        (b'{"instances": ["a"], "signature_name": "x"}', 400, "signature_name"),
        (json.dumps({"inputs": ["a", "1 " * 5000]}).encode(), 400, "inputs[1] has more tokens"),
        (json.dumps({"instances": ["a"] * 65}).encode(), 413, "limit of 64"),
        (b" " * 20001, 413, "20,000 bytes"),
        ([b" " * 9000] * 3, 413, "20,000 bytes"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_invalid_request_gets_an_error_status_and_its_cause(server, body, status, cause):
    response = server.client.post(PREDICT, content=body if isinstance(body, bytes) else iter(body))
    assert response.status_code == status and cause in response.json()["error"]


def test_a_large_request_is_refused_before_it_is_read(server):
    with start_request(server, 10**9) as connection:
        assert connection.getresponse().status == 413


@pytest.mark.parametrize(
    "sent", [b"", b"GET /healthz HTTP/1.1\r\nHo", b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"]
)
def test_a_connection_that_never_finishes_its_headers_is_closed(guarded, sent):
    with socket.create_connection(("127.0.0.1", httpx.URL(guarded.url).port), 30) as connection:
        connection.sendall(sent)
        if sent.endswith(b"\r\n\r\n"):
            assert connection.recv(1000).startswith(b"HTTP/1.1 200")
            connection.sendall(b"GET /")
        # The read would raise TimeoutError if the connection stayed open.
        assert b"HTTP" not in connection.makefile("rb").read()


def test_stalled_request_bodies_do_not_block_other_clients(server):
    with ExitStack() as stack:
        for _ in range(40):
            stack.enter_context(start_request(server, 20_000))
        padded = b'{"instances": ["a"]}'.ljust(19_000)
        assert server.client.post(PREDICT, content=padded).is_success


def test_idle_connections_make_room_for_new_ones(exported):
    few_files = ("sh", "-c", 'ulimit -n 200 && exec "$0" "$@"', *T2TFLOW)
    with served(exported.run, program=few_files) as server, ExitStack() as stack:
        address = ("127.0.0.1", httpx.URL(server.url).port)
        idle = [stack.enter_context(socket.create_connection(address, 30)) for _ in range(300)]
        assert server.client.get("/healthz", timeout=30).is_success
        assert idle[0].recv(1) == b""


def test_slow_search_does_not_block_small_requests_and_stops_on_disconnect(exported):
    def queued():
        return server.metric("t2tflow_queued_inputs")

    with served(exported.run, "--engine=tensorflow", "--threads=1", "--timeout=500") as server:
        body = json.dumps({"instances": ["1 May " * 8] * 500, "n_best": 64}).encode()
        with start_request(server, len(body)) as first, start_request(server, len(body)) as second:
            first.send(body)
            second.send(body)
            wait_for(lambda: queued() > 500, 60)
            assert server.predict(exported.questions).json() == {"predictions": exported.answers}
            assert queued() > 500
        wait_for(lambda: not queued(), 60)


def test_concurrent_requests_are_batched_and_fail_independently(exported, server):
    def send(number):
        response = server.predict(
            ["1 " * 5000 if number % 10 == 0 else exported.questions[number % 20]]
        )
        return response.json().get("predictions", response.status_code)

    names = ("batch_size_sum", "batch_size_count", 'requests_total{code="400"}')
    before = [server.metric(f"t2tflow_{name}") for name in names]
    with ThreadPoolExecutor(32) as pool:
        responses = list(pool.map(send, range(200)))
    assert responses == [[exported.answers[n % 20]] if n % 10 else 400 for n in range(200)]
    inputs, batches, refused = (
        server.metric(f"t2tflow_{n}") - b for n, b in zip(names, before, strict=True)
    )
    assert (inputs, refused) == (180, 20) and batches < 180


def test_a_full_queue_gets_429_and_the_server_recovers(exported, server):
    with ThreadPoolExecutor(24) as pool:
        responses = list(pool.map(lambda _: server.predict(["1 May " * 20] * 40), range(24)))
    assert {response.status_code for response in responses} == {200, 429}
    assert all(a.headers["Retry-After"] == "1" for a in responses if a.status_code == 429)
    assert server.predict(exported.questions).json() == {"predictions": exported.answers}


def test_token_is_required_except_for_health_checks(exported, guarded):
    authorized = {"Authorization": f"Bearer {TOKEN}"}
    for path, status in {
        "/healthz": 200,
        "/readyz": 200,
        "/metrics": 401,
        "/v1/models": 401,
    }.items():
        assert guarded.client.get(path).status_code == status
    for headers, status in (({}, 401), ({"Authorization": "Bearer wrong"}, 401), (authorized, 200)):
        response = guarded.client.post(PREDICT, json={"instances": ["a"]}, headers=headers)
        assert response.status_code == status
    with start_request(guarded, 10, authorized) as connection:
        assert connection.getresponse().status == 408
    assert (
        TOKEN
        not in guarded.command.stderr + guarded.client.get("/metrics", headers=authorized).text
    )


def test_server_without_a_token_is_restricted_to_loopback(exported, server):
    assert server.url.startswith("http://127.0.0.1:")
    assert server.client.get("/v1/models", headers={"Host": "example.test"}).status_code == 403
    refused = t2tflow("serve", exported.run, "--host=0.0.0.0", status=2)
    assert "T2TFLOW_TOKEN" in refused.stderr and "--allow-unauthenticated" in refused.stderr
    taken = t2tflow("serve", exported.run, f"--port={server.url.rpartition(':')[2]}", status=2)
    assert "another --port" in taken.stderr


def test_the_pages_work_in_a_browser_without_a_network(exported, guarded):
    with opened(guarded.url) as page:
        assert "needs its token" in page.get_by_role("alert").inner_text()
        page.get_by_label("Token").fill(TOKEN)
        page.get_by_label("Input").fill(exported.questions[0])
        page.get_by_label("Candidates").fill("3")
        page.get_by_role("button", name="Predict").click()
        assert page.locator("td").first.inner_text() == exported.answers[0]
        assert page.locator("tbody tr").count() == 3
        page.get_by_label("Input").fill("<b>1</b> " * 2000)
        page.get_by_label("Input").press("Enter")
        assert "has more tokens" in page.get_by_role("alert").inner_text()
        page.get_by_role("link", name="The API").click()
        assert page.locator(".opblock-post").first.inner_text().count(":predict") == 1


def test_schemathesis_finds_no_500(server, tmp_path):
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"path.name" = "model"\n')
    options = ["--checks=not_a_server_error,response_schema_conformance", "--seed=1", "-n", "30"]
    options += ["--include-path=/v1/models/{name}:predict", "--phases=examples,coverage,fuzzing"]
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
    before = server.metric('t2tflow_requests_total{code="200"}')
    done = subprocess.run(
        [*command, *options], cwd=tmp_path, capture_output=True, text=True, timeout=300, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert server.metric('t2tflow_requests_total{code="200"}') > before


def test_server_follows_promotions_and_rollbacks_and_shuts_down_gracefully(exported, tmp_path):
    serving, text = ServingDir(tmp_path / "serving"), exported.questions[0]
    # The second model hits the length limit on any input, so its predictions differ.
    models = [exported.copy(tmp_path / "a"), exported.copy(tmp_path / "b", extra_length=-99)]

    def promote(export):
        facts = {"model": model_id(export), "source": str(export), "served_model": None}
        serving.add_version(export, Decision(kind="promoted", gate=GateResult(reason=""), **facts))

    def prediction_of(version):
        wait_for(lambda: server.version() == version, 60)
        return server.predict([text]).json()["predictions"][0]

    def send_requests():
        while not stop.wait(0.01):
            statuses.append(server.predict([text]).status_code)

    promote(models[0])
    stop, statuses = threading.Event(), []
    with served(serving.path) as server:
        with ThreadPoolExecutor(3) as pool:
            clients = [pool.submit(send_requests) for _ in range(3)]
            try:
                promote(models[1])
                assert prediction_of(2) != exported.answers[0]
                assert server.predict(["", text]).json()["cut"] == [1]
                assert server.metric("t2tflow_cut_answers_total") >= 2
                serving.roll_back()
                assert prediction_of(3) == exported.answers[0]

                weights = serving.path / "9" / "assets.extra/ctranslate2/model.bin"
                copy_tree(models[1], tmp_path / "half")
                (tmp_path / "half" / weights.relative_to(serving.path / "9")).write_bytes(b"half")
                (tmp_path / "half").rename(serving.path / "9")
                server.command.until(lambda: "9 is skipped" in server.command.stderr)
                assert prediction_of(3) == exported.answers[0]
                copy_tree(models[1], serving.path / "9")
                assert prediction_of(9) != exported.answers[0]
                (serving.path / "9").rename(tmp_path / "withdrawn")
                assert prediction_of(3) == exported.answers[0]
            finally:
                stop.set()
        assert [client.result() for client in clients] and set(statuses) == {200}

        body = json.dumps({"instances": [text]}).encode()
        with start_request(server, len(body)) as connection:
            assert server.client.get("/readyz").is_success
            server.command.process.send_signal(signal.SIGTERM)
            wait_for(lambda: is_closed(server.url), 60)
            connection.send(body)
            assert json.load(connection.getresponse()) == {"predictions": exported.answers[:1]}
        assert server.command.wait() == 0 and "Traceback" not in server.command.stderr


def test_a_replaced_version_stays_usable_for_a_predictor_on_the_same_machine(exported, bucket):
    copy_tree(exported.export, bucket / "1")
    model, pair = (
        Predictor(str(bucket), "tensorflow"),
        (exported.questions[:1], exported.answers[:1]),
    )
    with served(bucket) as server:
        copy_tree(exported.export, bucket / "2")
        wait_for(lambda: server.version() == 2, 60)
    assert (cached_path(bucket) / "1" / "saved_model.pb").is_file()
    shutil.rmtree(cached_path(bucket))
    assert model.score(*pair) == Predictor(exported.export, "tensorflow").score(*pair)


def is_closed(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", httpx.URL(url).port)) != 0
