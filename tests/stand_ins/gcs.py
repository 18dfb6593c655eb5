"""The GCS emulator, behind a proxy that adds the preconditions and faults of real GCS."""

import json
import threading
from dataclasses import replace
from urllib.parse import parse_qs, quote, urlsplit

from gcp_storage_emulator.server import create_server

from stand_ins.front import Front, forward
from t2tflow._backends.local.backend import reserved_ports

BUCKET = "test-bucket"
FORBIDDEN = "forbidden-bucket"


class Gcs(Front):
    """An in-memory GCS with one bucket, `test-bucket`. Access to `forbidden-bucket` is denied."""

    def __init__(self):
        self._lock, self._chunks = threading.Lock(), {}
        with reserved_ports(1) as (self._port,):
            self._emulator = create_server("127.0.0.1", self._port, in_memory=True)
            self._emulator.start()
        bucket = {"name": BUCKET, "softDeletePolicy": {"retentionDurationSeconds": "0"}}
        kind = {"Content-Type": "application/json"}
        forward(self._port, "POST", "/storage/v1/b", kind, json.dumps(bucket))
        super().__init__()

    def close(self):
        super().close()
        self._emulator.stop()

    def error(self, status, message):
        return status, {}, json.dumps({"error": {"code": status, "message": message}}).encode()

    def _serve(self, request):
        """Repeat a multipart upload's name in its URL, where tests and preconditions look."""
        if "uploadType=multipart" in request.target:
            resource = json.loads(request.body.split(b"\r\n\r\n", 1)[1].split(b"\r\n", 1)[0])
            name = quote(resource["name"], safe="")
            request = replace(request, target=f"{request.target}&name={name}")
        return super()._serve(request)

    def answer(self, request):
        with self._lock:
            return self._answer(request.method, request.target, request.headers, request.body)

    def _generation(self, path, query):
        bucket, _, name = path.partition("/b/")[2].partition("/o")
        name = quote(query["name"][0], safe="") if "name" in query else name[1:]
        status, _, body = forward(self._port, "GET", f"/storage/v1/b/{bucket}/o/{name}")
        return json.loads(body)["generation"] if status == 200 else "0"

    def _answer(self, method, target, headers, body):
        path, query = urlsplit(target).path, parse_qs(urlsplit(target).query)
        if f"/b/{FORBIDDEN}" in path:
            return self.error(403, "caller does not have storage.objects.list access")
        for condition, status in (("ifGenerationMatch", 412), ("generation", 404)):
            if condition in query and query[condition] != [self._generation(path, query)]:
                return self.error(status, "not that generation")
        if method != "PUT":
            return forward(self._port, method, target, headers, body)
        # Real GCS accepts a repeated upload of the same chunk without an error.
        chunk = target, headers["Content-Range"]
        if chunk not in self._chunks:
            self._chunks[chunk] = forward(self._port, method, target, headers, body)
        return self._chunks[chunk]
