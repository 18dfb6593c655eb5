"""A stand-in for the TFJob support of Kubeflow's training operator v1.9."""

import copy
import json
import math
from datetime import UTC, datetime

import httpx

from stand_ins.controller import Controller

PREFIX = "training.kubeflow.org/"
_JOB = "/apis/kubeflow.org/v1/namespaces/{namespace}/tfjobs/{name}"


class Operator(Controller):
    """Create the pods of each TFJob and update its status.

    This stand-in ignores `activeDeadlineSeconds`. The real operator checks it only when another
    event triggers a reconciliation.
    """

    def reconcile(self):
        for job in self.plane.items("/apis/kubeflow.org/v1/tfjobs"):
            name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
            path, policy = f"/api/v1/namespaces/{namespace}/pods", job["spec"].get("runPolicy", {})
            found = self.plane.items(path, labelSelector=f"{PREFIX}job-name={name}")
            (state,) = job.get("status", {}).get("conditions", [{"type": None}])
            if state["type"] in ("Succeeded", "Failed"):
                if policy.get("cleanPodPolicy") == "Running":
                    self._delete(path, [p for p in found if _phase(p) in ("Pending", "Running")])
                age = datetime.now(UTC) - datetime.fromisoformat(job["status"]["completionTime"])
                if age.total_seconds() > policy.get("ttlSecondsAfterFinished", math.inf):
                    self.plane.admin.delete(_JOB.format(**job["metadata"]))
            elif policy.get("suspend"):
                self._delete(path, found)
                self._set(job, "Suspended", "It is suspended.")
            else:
                self._advance(job, found)

    def _delete(self, path, pods):
        for pod in pods:
            if "deletionTimestamp" not in pod["metadata"]:
                self.plane.admin.delete(f"{path}/{pod['metadata']['name']}")

    def _advance(self, job, found):
        name, policy = job["metadata"]["name"], job["spec"].get("runPolicy", {})
        pods = {pod["metadata"]["name"]: pod for pod in found}
        specs = {role.lower(): spec for role, spec in job["spec"]["tfReplicaSpecs"].items()}
        leader = pods.get(f"{name}-{'master' if 'master' in specs else 'worker'}-0")
        restarts = sum(
            status["restartCount"]
            for pod in found
            for status in pod["status"].get("containerStatuses", [])
        )
        failed = [pod for pod in found if _counts_as_failed(pod)]
        if restarts >= max(1, policy.get("backoffLimit", 2**31)):
            self._set(job, "Failed", "It has reached the specified backoff limit.")
        elif leader and _phase(leader) == "Succeeded":
            self._set(job, "Succeeded", "The leader has completed.")
        elif failed:
            role = failed[0]["metadata"]["labels"][f"{PREFIX}replica-type"]
            self._set(job, "Failed", f"TFJob has failed because 1 {role} replica(s) failed.")
        else:
            self._set(job, "Created", "It is created.")
            for role, spec in specs.items():
                for index in range(spec["replicas"]):
                    if f"{name}-{role}-{index}" not in pods:
                        self._create_pod(job, specs, role, index)

    def _set(self, job, kind, message):
        status = {"conditions": [{"type": kind, "status": "True", "message": message}]}
        if job.get("status", {}).get("conditions") != status["conditions"]:
            if kind in ("Succeeded", "Failed"):
                status["completionTime"] = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
            version = {"resourceVersion": job["metadata"]["resourceVersion"]}
            changes = {"metadata": version, "status": status}
            self.plane.send("PATCH", f"{_JOB.format(**job['metadata'])}/status", changes)

    def _create_pod(self, job, specs, role, index):
        name, namespace = job["metadata"]["name"], job["metadata"]["namespace"]
        pod = copy.deepcopy(specs[role]["template"])
        (container,) = (c for c in pod["spec"]["containers"] if c["name"] == "tensorflow")
        (port,) = (p["containerPort"] for p in container["ports"] if p["name"] == "tfjob-port")
        cluster = {
            kind: [f"{name}-{kind}-{n}.{namespace}.svc:{port}" for n in range(spec["replicas"])]
            for kind, spec in specs.items()
        }
        if sum(map(len, cluster.values())) > 1:
            task = {"type": role, "index": index}
            config = {"cluster": cluster, "task": task, "environment": "cloud"}
            container["env"].append({"name": "TF_CONFIG", "value": json.dumps(config)})
        owner = {"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "name": name, "controller": True}
        identity = {
            "name": f"{name}-{role}-{index}",
            "ownerReferences": [owner | {"uid": job["metadata"]["uid"]}],
        }
        labels = {"job-name": name, "replica-type": role, "replica-index": str(index)}
        pod["metadata"]["labels"] |= {PREFIX + key: value for key, value in labels.items()}
        pod["metadata"] |= identity
        pod["spec"]["restartPolicy"] = specs[role]["restartPolicy"]
        try:
            self.plane.send("POST", f"/api/v1/namespaces/{namespace}/pods", pod)
        except httpx.HTTPStatusError as error:
            self.plane.tell(job, "Warning", "FailedCreatePod", error.response.json()["message"])


def _phase(pod):
    return pod["status"]["phase"]


def _counts_as_failed(pod):
    is_deleted = "deletionTimestamp" in pod["metadata"]
    return _phase(pod) == "Failed" or (_phase(pod) == "Running" and is_deleted)
