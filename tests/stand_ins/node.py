"""A stand-in Kubernetes node, which reports its status and can be lost, preempted or removed."""

import ssl
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

_CAPACITY = {"cpu": "16", "memory": "64Gi", "ephemeral-storage": "100Gi", "pods": "110"}
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


def serve_tls(plane, handler):
    """Start an HTTPS server on loopback with the control plane's certificate, and return it."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.handle_error = lambda *_: None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(plane.certificate, plane.key)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


class QuietHandler(BaseHTTPRequestHandler):
    """A request handler that sends JSON responses and logs nothing."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Node:
    """A node that registers with the control plane and serves its pods' logs."""

    def __init__(self, kubelet, name, labels, gpus):
        self.name, self.path, self._kubelet = name, f"/api/v1/nodes/{name}", kubelet
        self.is_lost, self.is_removed, self.off_at = False, False, None
        self._plane = kubelet.plane
        self._server = self._serve_logs()
        capacity = _CAPACITY | ({"nvidia.com/gpu": str(gpus)} if gpus else {})
        status = {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_port}},
            "capacity": capacity,
            "allocatable": capacity,
            "conditions": [self._readiness()],
        }
        metadata = {"name": name, "labels": {"kubernetes.io/hostname": name, **labels}}
        self._plane.send("POST", "/api/v1/nodes", {"metadata": metadata, "status": status})
        self._plane.send("POST", _LEASES, {"metadata": {"name": name}, "spec": {}})

    @property
    def sandboxes(self):
        everywhere = list(self._kubelet.sandboxes.values())
        return [s for s in everywhere if s.pod["spec"]["nodeName"] == self.name]

    def beat(self, found):
        renewal = {"spec": {"renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"}}
        self._plane.send("PATCH", f"{_LEASES}/{self.name}", renewal)
        ready = self._readiness()
        if not any(ready.items() <= c.items() for c in found["status"]["conditions"]):
            self._plane.send("PATCH", f"{self.path}/status", {"status": {"conditions": [ready]}})

    def lose(self):
        """Make the node and its pods unresponsive, while their connections stay open."""
        self.is_lost = True
        for sandbox in self.sandboxes:
            for container in sandbox.containers[-1:]:
                container.freeze()

    def preempt(self, seconds=15):
        """Preempt the node like a spot VM: its pods get `seconds` to exit before it disappears."""
        self.off_at = time.monotonic() + seconds

    def remove(self):
        self.is_removed = True
        self._plane.admin.delete(self.path)
        self.close()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _readiness(self):
        return {"type": "Ready", "status": "False" if self.off_at else "True"}

    def _serve_logs(self):
        node = self

        class Handler(QuietHandler):
            def do_GET(self):
                while node.is_lost and not node.is_removed:
                    time.sleep(0.2)
                if node.is_removed or node._kubelet.withholds_logs:
                    return self.answer(500, b"")
                _, _, namespace, name, _ = urlsplit(self.path).path.split("/")
                query = parse_qs(urlsplit(self.path).query)
                back = 2 if query.get("previous") == ["true"] else 1
                found = [s for s in node.sandboxes if s.is_named(namespace, name)]
                attempts = found[-1].containers if found else []
                if len(attempts) < back:
                    return self.answer(400, b"no such container")
                return self.answer(200, attempts[-back].log(query.get("sinceTime", [""])[0]))

        return serve_tls(self._plane, Handler)
