"""Tests for GCS-specific behaviour: authentication, resumable uploads and stored fingerprints."""

import base64
import gzip
import hashlib
import json
import logging
import os
import random
import socket
import subprocess
import sys
import time
import traceback
from contextlib import closing
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import google_crc32c
import pytest
from google.auth.exceptions import RefreshError, TransportError
from stand_ins.front import Front

from t2tflow._storage import gcs_client, gcs_credentials, store, transfer
from t2tflow._storage.digests import FileFingerprint, value_digest
from t2tflow._storage.files import write_atomically
from t2tflow._storage.listing import inventory_digest
from t2tflow._storage.staging import stage_file
from t2tflow.errors import InputError, RunFailedError


class MetadataServer(Front):
    """A fake metadata server that drops each request for which `is_down` returns True."""

    is_down = staticmethod(lambda _target: False)

    def answer(self, request):
        if self.is_down(request.target):
            return None
        # A token that is about to expire is refreshed for each request.
        token = {"access_token": "granted", "expires_in": 1}
        account = {"email": "project.svc.id.goog", "scopes": []}
        body = json.dumps(token if "/token" in request.target else account).encode()
        return 200, {"Metadata-Flavor": "Google", "Content-Type": "application/json"}, body

    def count(self, part):
        return sum(part(target) for _, target in self.requests)


def is_ping(target):
    return target == "/"


def is_for_a_token(target):
    return "/token" in target


@pytest.fixture
def metadata(bucket, gcs, tmp_path, monkeypatch):
    """Simulate a machine with no key file, with the metadata server and GCS on loopback."""
    from google.auth import _exponential_backoff
    from google.auth.compute_engine import _metadata

    (bucket / "file").write_bytes(b"there")
    look_up = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"it would have asked {host}")
        return look_up(host, *arguments, **options)

    def require_token(request, usual):
        is_signed_in = request.headers["Authorization"] == "Bearer granted"
        return usual(request) if is_signed_in else gcs.error(401, "Anonymous caller")

    with closing(MetadataServer()) as server:
        host = urlsplit(server.address).netloc
        monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
        for name in ("STORAGE_EMULATOR_HOST", "NO_GCE_CHECK", "GOOGLE_APPLICATION_CREDENTIALS"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
        monkeypatch.setenv("GCE_METADATA_IP", host)
        monkeypatch.setenv("GCE_METADATA_MTLS_MODE", "none")
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setattr(_metadata, "_GCE_METADATA_HOST", host)
        monkeypatch.setattr(_metadata, "_NO_GCE_CHECK", False)
        monkeypatch.setattr(_metadata, "detect_gce_residency_linux", lambda: False)
        monkeypatch.setattr(_exponential_backoff, "time", SimpleNamespace(sleep=lambda _: None))
        monkeypatch.setenv("API_ENDPOINT_OVERRIDE", gcs.address)
        gcs.meddle = require_token
        gcs_client._cached_client.cache_clear()
        yield server
        gcs_client._cached_client.cache_clear()


def test_a_pod_waits_for_a_metadata_server_that_is_not_ready(bucket, metadata):
    metadata.is_down = lambda _target: metadata.count(is_ping) <= 3
    assert (bucket / "file").read_bytes() == b"there"


def test_a_pod_that_never_gets_credentials_is_denied_at_a_deadline(bucket, metadata, monkeypatch):
    monkeypatch.setattr(gcs_credentials, "METADATA_SERVER_SECONDS", 0.3)
    metadata.is_down = lambda _target: True
    with pytest.raises(InputError, match="was denied: Anonymous caller"):
        (bucket / "file").read_bytes()


def test_laptop_without_credentials_pings_metadata_once(bucket, metadata, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    metadata.is_down = lambda _target: True
    with pytest.raises(InputError, match="gcloud auth application-default login"):
        (bucket / "file").read_bytes()
    assert len(metadata.requests) == 1


def test_failed_token_refresh_is_retried(bucket, metadata):
    assert (bucket / "file").read_bytes() == b"there"
    # The outage outlasts the five attempts that Google's library makes.
    until = metadata.count(is_for_a_token) + 12
    metadata.is_down = lambda target: (
        is_for_a_token(target) and metadata.count(is_for_a_token) < until
    )
    assert (bucket / "file").read_bytes() == b"there"
    assert metadata.count(is_for_a_token) >= until


def test_token_refresh_fails_after_the_retry_deadline(bucket, metadata, monkeypatch):
    monkeypatch.setattr(store, "RETRY_SECONDS", 0.2)
    metadata.is_down = is_for_a_token
    with pytest.raises(RunFailedError, match=r"for 0\.2 s: no token could be had"):
        (bucket / "file").read_bytes()


RESTART_SCRIPT = """
import ctypes, os
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.stage_files import staged_files
from t2tflow._config.requests import ListNames
from t2tflow._storage import gcs_credentials

getenv = ctypes.CDLL(None).getenv
getenv.restype = ctypes.c_char_p
with staged_files() as files:
    files.stage_in(ListNames(kind="models"), channel := Channel())
assert getenv(b"NO_GCE_CHECK") == b"true", "TensorFlow would ask the metadata server"
if "AGAIN" not in os.environ:
    channel.restart_process({"AGAIN": "1"})
print("signed in:", gcs_credentials.find() is not None, flush=True)
os._exit(0)
"""


def test_restarted_replica_still_authenticates(metadata):
    variables = os.environ | {"GCE_METADATA_HOST": os.environ["GCE_METADATA_IP"]}
    done = subprocess.run(
        [sys.executable, "-c", RESTART_SCRIPT],
        env=variables,
        capture_output=True,
        text=True,
        timeout=100,
        check=False,
    )
    assert "signed in: True" in done.stderr and metadata.count(is_ping) == 1, done.stderr


@pytest.fixture
def upload(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "CHUNK_BYTES", 1 << 18)
    (tmp_path / "file").write_bytes(bytes(range(256)) * 2000)
    return tmp_path / "file", bucket / "file"


def drop_uploads(gcs, status, how_many):
    """Fail the first `how_many` uploads at their second chunk, and return each PUT's upload id."""
    ids, dropped = [], set()

    def drop(request, usual):
        if request.method != "PUT":
            return usual(request)
        ids.append(upload_id := parse_qs(urlsplit(request.target).query)["upload_id"][0])
        if len(dropped) < how_many and ids.count(upload_id) == 2:
            dropped.add(upload_id)
        if upload_id not in dropped:
            return usual(request)
        # The body of a real 410 response names a different, retryable status.
        return status, {}, gcs.error(503, f"Backend Error at {request.target}")[2]

    gcs.meddle = drop
    return ids


@pytest.mark.parametrize("status", [404, 410])
def test_dropped_upload_session_is_restarted(gcs, upload, status, monkeypatch):
    monkeypatch.setattr(store, "RETRY_SECONDS", 1)
    ids = drop_uploads(gcs, status, 2)
    transfer.copy_file(*upload)
    assert upload[1].read_bytes() == upload[0].read_bytes() and len(ids) == 6


def test_dropped_upload_of_a_long_text_is_restarted(gcs, bucket):
    text = "x" * (transfer.CHUNK_BYTES + 1)
    drop_uploads(gcs, 404, 1)
    write_atomically(bucket / "table.csv", text)
    assert (bucket / "table.csv").read_text() == text


@pytest.mark.parametrize(
    ("status", "message"),
    [(404, "dropped the upload of gs://"), (403, "denied"), (400, "refused"), (503, "responded")],
)
def test_upload_id_is_not_in_errors_or_logs(gcs, upload, status, message, caplog, monkeypatch):
    monkeypatch.setattr(store, "RETRY_SECONDS", 0.1)
    caplog.set_level(logging.DEBUG, "urllib3.connectionpool")
    ids = []

    def fail(request, usual):
        if request.method != "PUT":
            return usual(request)
        ids.append(request.target.rpartition("upload_id=")[2])
        return gcs.error(status, f"trouble at {request.target}")

    gcs.meddle = fail
    with pytest.raises((InputError, RunFailedError), match=message) as raised:
        transfer.copy_file(*upload)
    logged = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert ids and "PUT" in logged and "upload_id=" not in logged
    assert not any(upload_id in logged for upload_id in ids)


def test_fingerprints_digests_and_cache_paths_match_the_first_release(bucket, gcs, tmp_path):
    (file := bucket / "file").write_bytes(b"content")
    storage = gcs_client.shared_client().storage
    generation = storage.bucket(file.bucket).get_blob(file.key).generation
    crc32c = base64.b64encode(google_crc32c.value(b"content").to_bytes(4)).decode()
    sha256 = hashlib.sha256(b"content").hexdigest()
    assert FileFingerprint.from_path(file) == FileFingerprint(
        sha256=sha256, size=7, changed_ns=generation
    )
    assert inventory_digest(bucket) == value_digest({f"gs://test-bucket/{file.key}": (7, crc32c)})
    assert stage_file(file) == tmp_path / "cache/gs/test-bucket" / file.key
    assert stage_file(file).stat().st_mtime_ns == generation


def test_token_refresh_is_retried_unless_credentials_are_revoked(bucket, monkeypatch):
    faults = [
        TransportError("no route"),
        RefreshError("busy", retryable=True),
        RefreshError("revoked"),
    ]
    (bucket / "file").write_bytes(b"there")

    class Token:
        token, valid, expiry = None, False, None

        def refresh(self, _request):
            raise faults.pop(0)

    monkeypatch.setattr(gcs_client.shared_client().credentials, "found", Token())
    with pytest.raises(InputError, match="credentials cannot be used: revoked"):
        (bucket / "file").read_bytes()
    assert faults == []


def test_a_token_that_gcs_rejects_is_renewed(bucket, gcs, metadata):
    require_token = gcs.meddle
    rejections = [gcs.error(401, "Invalid Credentials")]
    gcs.meddle = lambda *arguments: rejections.pop() if rejections else require_token(*arguments)
    assert (bucket / "file").read_bytes() == b"there"
    assert rejections == []


def test_a_pod_with_credentials_does_not_retry_a_denial(bucket, gcs, metadata):
    gcs.meddle = lambda *_: gcs.error(403, "no access")
    gcs.requests.clear()
    with pytest.raises(InputError, match="was denied: no access"):
        (bucket / "file").read_bytes()
    assert len(gcs.requests) == 1


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_an_emulator_is_used_without_a_metadata_lookup(bucket, gcs, metadata, monkeypatch, scheme):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", scheme + urlsplit(gcs.address).netloc)
    with pytest.raises(InputError, match="was denied: Anonymous caller"):
        (bucket / "file").read_bytes()
    gcs.meddle = None
    assert (bucket / "file").read_bytes() == b"there"
    assert metadata.requests == []


@pytest.mark.parametrize("size", [1, 1 << 18, (1 << 19) + 1])
def test_an_upload_stops_at_the_size_that_the_file_had_at_the_start(gcs, upload, size):
    source, target = upload
    data = random.Random(0).randbytes(size)
    source.write_bytes(data)

    def append_to_source(request, usual):
        with source.open("ab") as file:
            file.write(b"more")
        return usual(request)

    gcs.meddle = append_to_source
    transfer.copy_file(source, target)
    assert target.read_bytes() == data
    assert target.blob().size == size


def test_an_upload_that_is_damaged_in_transit_never_replaces_the_object(gcs, upload):
    source, target = upload
    target.write_bytes(b"previous")

    def damage(request, usual):
        if request.method == "PUT":
            request.body = request.body[::-1]
        return usual(request)

    gcs.meddle = damage
    with pytest.raises(InputError, match=r"refused a request.*CRC32C"):
        transfer.copy_file(source, target)
    assert target.read_bytes() == b"previous"


@pytest.mark.parametrize("stored", [{}, {"Range": "bytes=0-99"}])
def test_an_upload_restarts_if_gcs_stores_less_than_a_chunk(gcs, upload, stored):
    source, target = upload
    short_responses = [(308, stored, b"")]

    def store_less_once(request, usual):
        if request.method == "PUT" and short_responses:
            return short_responses.pop()
        return usual(request)

    gcs.meddle = store_less_once
    transfer.copy_file(source, target)
    assert short_responses == []
    assert target.read_bytes() == source.read_bytes()


def test_an_objects_age_is_measured_by_the_servers_clock(bucket, gcs, monkeypatch):
    (bucket / "file").write_bytes(b"there")
    in_an_hour = formatdate(time.time() + 3600, usegmt=True)
    monkeypatch.setattr(BaseHTTPRequestHandler, "date_time_string", lambda _: in_an_hour)
    _, age = (bucket / "file").blob_with_age()
    assert age == pytest.approx(3600, abs=30)


def test_gzip_encoded_object_is_decompressed(bucket, gcs):
    (bucket / "file").write_bytes(gzip.compress(b"text"))

    def mark_as_gzip(request, usual):
        status, headers, body = usual(request)
        if "alt=media" in request.target:
            return status, headers | {"Content-Encoding": "gzip"}, body
        return status, headers, json.dumps(json.loads(body) | {"contentEncoding": "gzip"}).encode()

    gcs.meddle = mark_as_gzip
    assert list(transfer.read_chunks((bucket / "file").blob())) == [b"text"]


def test_client_library_sends_no_extra_requests(bucket, gcs):
    gcs_client._cached_client.cache_clear()
    gcs.requests.clear()
    (bucket / "file").write_bytes(b"there")
    assert (bucket / "file").read_bytes() == b"there"
    (bucket / "file").unlink()
    assert [method for method, _ in gcs.requests] == ["POST", "GET", "DELETE"]


def test_googles_libraries_are_not_imported_until_a_bucket_is_used():
    code = "import sys, t2tflow._storage.transfer; print('google.auth' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
