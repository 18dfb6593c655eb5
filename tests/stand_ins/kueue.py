"""A stand-in for Kueue, with one queue that admits either all jobs or none."""

import base64
import json
from itertools import groupby

from stand_ins.controller import Controller
from stand_ins.node import QuietHandler, serve_tls

PREFIX = "kueue.x-k8s.io/"
QUEUE, GROUP, MANAGED = (PREFIX + name for name in ("queue-name", "pod-group-name", "managed"))
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
_WORKLOADS = {"jobs": "/apis/batch/v1", "tfjobs": "/apis/kubeflow.org/v1"}


class _PodWebhook(QuietHandler):
    """An admission webhook that adds Kueue's label, finalizer and scheduling gate to a pod."""

    def do_POST(self):  # noqa: N802
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        metadata = request["object"]["metadata"]
        changes = {
            "/metadata/labels": metadata["labels"] | {MANAGED: "true"},
            "/metadata/finalizers": [*metadata.get("finalizers", ()), MANAGED],
            "/spec/schedulingGates": [{"name": f"{PREFIX}admission"}],
        }
        patch = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
        response["patch"] = base64.b64encode(json.dumps(patch).encode()).decode()
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        self.answer(200, json.dumps(review | {"response": response}).encode())


class Kueue(Controller):
    """Admit queued workloads while `has_room` is True, and suspend or evict them otherwise."""

    def __init__(self, plane):
        self.has_room, self._server = False, serve_tls(plane, _PodWebhook)
        self.covered = {"cpu", "memory", "nvidia.com/gpu", "ephemeral-storage"}
        webhook = {
            "name": "mpod.kb.io",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "objectSelector": {"matchExpressions": [{"key": QUEUE, "operator": "Exists"}]},
            "rules": [
                {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
                | {"operations": ["CREATE"]}
            ],
            "clientConfig": {
                "url": f"https://127.0.0.1:{self._server.server_port}/",
                "caBundle": base64.b64encode(plane.certificate.read_bytes()).decode(),
            },
        }
        plane.send("POST", WEBHOOKS, {"metadata": {"name": "kueue"}, "webhooks": [webhook]})
        super().__init__(plane)

    def close(self):
        super().close()
        self.plane.admin.delete(f"{WEBHOOKS}/kueue")
        self._server.shutdown()

    def reconcile(self):
        for kind, group in _WORKLOADS.items():
            for found in self.plane.items(f"{group}/{kind}", labelSelector=QUEUE):
                if kind == "jobs" and self._refuses(found):
                    continue
                if found["spec"].get("runPolicy", found["spec"])["suspend"] == self.has_room:
                    spec = {"suspend": not self.has_room}
                    changes = {"spec": {"runPolicy": spec} if kind == "tfjobs" else spec}
                    self.plane.send("PATCH", _path(found, kind, group), changes)

        def group_of(pod):
            return pod["metadata"]["labels"][GROUP]

        pods = self.plane.items("/api/v1/pods", labelSelector=f"{MANAGED},{GROUP}")
        for _, members in groupby(sorted(pods, key=group_of), group_of):
            self._reconcile_group(list(members))

    def _refuses(self, job):
        (container,) = job["spec"]["template"]["spec"]["containers"]
        lacking = container["resources"].get("requests", {}).keys() - self.covered
        name = {"name": f"job-{job['metadata']['name']}-0a1b2"}
        workload = {"kind": "Workload", "metadata": job["metadata"] | name}
        for resource in lacking:
            message = f"couldn't assign flavors: resource {resource} unavailable in ClusterQueue"
            self.plane.tell(workload, "Warning", "Pending", message)
        return bool(lacking)

    def _reconcile_group(self, pods):
        notes = pods[0]["metadata"]["annotations"]
        size = int(notes[f"{PREFIX}pod-group-total-count"])
        active = [pod for pod in pods if pod["status"]["phase"] not in ("Succeeded", "Failed")]
        wanted = [pod for pod in active if "deletionTimestamp" not in pod["metadata"]]
        has_succeeded = [pod["status"]["phase"] for pod in pods].count("Succeeded") == size
        if has_succeeded or (not active and notes.get(f"{PREFIX}retriable-in-group") == "false"):
            for pod in (pod for pod in pods if MANAGED in pod["metadata"].get("finalizers", ())):
                changes = {"metadata": {"$deleteFromPrimitiveList/finalizers": [MANAGED]}}
                self.plane.send("PATCH", _path(pod), changes, strategic=True)
        for pod in wanted:
            if "schedulingGates" not in pod["spec"] and not self.has_room:
                target = {"type": "TerminationTarget", "status": "True", "reason": "StoppedByKueue"}
                changes = {"status": {"conditions": [target]}}
                self.plane.send("PATCH", f"{_path(pod)}/status", changes, strategic=True)
                self.plane.send("DELETE", _path(pod))
            elif "schedulingGates" in pod["spec"] and self.has_room and len(wanted) >= size:
                self.plane.send("PATCH", _path(pod), {"spec": {"schedulingGates": None}})


def _path(found, kind="pods", group="/api/v1"):
    return f"{group}/namespaces/{found['metadata']['namespace']}/{kind}/{found['metadata']['name']}"
