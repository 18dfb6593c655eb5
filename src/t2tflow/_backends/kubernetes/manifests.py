"""From a job to the objects that run it. Nothing here talks to a cluster."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from t2tflow._backends.kubernetes.pod_protocol import (
    CONTAINER,
    FINAL_STATUS,
    INDEX_LABELS,
    JOB_LABEL,
    KUEUE,
    QUEUE_GATE,
    QUEUE_LABEL,
    RUN_LABEL,
    SPEC_ANNOTATION,
    STAGE_ANNOTATION,
    TICKET_LABEL,
    PodRequest,
)
from t2tflow._backends.kubernetes.pod_template import PodTemplate, merged
from t2tflow._backends.kubernetes.pods import GRACE_SECONDS, Pod
from t2tflow._config.job import Job, Replica
from t2tflow._config.pods import Manifest
from t2tflow._storage import Location
from t2tflow._storage.digests import value_digest
from t2tflow.params import Params
from t2tflow.role import Role, _as_environment

# A job that ends while no flow watches it is left for a day.
_KEEP_SECONDS = 24 * 3600
_REPLICA_TYPES = {"master": "Master", "worker": "Worker", "ps": "PS", "evaluator": "Evaluator"}
# Where a stage has a second job.
_JOB_NAMES = {"verify": "verify", "build-test-set": "test-set"}
_POD_FAILURE_RULES = [
    {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]},
    {
        "action": "FailJob",
        "onExitCodes": {"containerName": CONTAINER, "operator": "In", "values": [FINAL_STATUS]},
    },
]


def run_id(directory: Location) -> str:
    return value_digest(str(directory))[:12]


def as_yaml(manifests: list[Manifest]) -> str:
    import yaml

    # Through JSON, so that parts which are shared are written out, and not as aliases.
    plain = json.loads(json.dumps(manifests))
    return yaml.safe_dump_all(plain, explicit_start=True, sort_keys=False).strip()


@dataclass(frozen=True)
class Submission:
    job: Job
    params: Params
    directory: Location
    token: str | None
    templates: Sequence[PodTemplate] = ()
    disk_gib: Mapping[str, int] = field(default_factory=dict)
    """For each role."""
    ticket: str = ""
    """New each time that the job is submitted. See `Roster`."""

    @property
    def name(self) -> str:
        """At most 46 characters, which leaves room for `-evaluator-0` and `-worker-255`."""
        what = _JOB_NAMES.get(self.job.replicas[0].request.action, self.job.stage)
        return f"{self.params.name}-{what}-{run_id(self.directory)}"

    @property
    def is_tfjob(self) -> bool:
        return self.params.backend == "tfjob"

    @property
    def is_pod_group(self) -> bool:
        """Kueue would admit each of several Jobs alone, so it is given their pods as a group."""
        return bool(self.params.queue) and not self.is_tfjob and len(self.job.replicas) > 1

    def workload_of(self, replica: Replica) -> str:
        return self.name if self.is_tfjob else f"{self.name}-{replica.name}"

    def manifests(self) -> list[Manifest]:
        """In the order of creation: no pod starts before the policy that shields it."""
        # A flow attaches to a job with the same digest, though its checkpoints have grown.
        digest = value_digest(replace(self, disk_gib={}, ticket="")._objects())[:16]
        notes = {SPEC_ANNOTATION: digest, STAGE_ANNOTATION: self.job.stage}
        return [merged(part, {"metadata": {"annotations": notes}}) for part in self._objects()]

    def _objects(self) -> list[Manifest]:
        objects = [self._network_policy()] if self._listens else []
        objects += [self._service()] if self._listens and not self.is_tfjob else []
        objects += [self._tfjob()] if self.is_tfjob else map(self.plain_job, self.job.replicas)
        return objects

    @property
    def _listens(self) -> bool:
        return sum(replica.role != "evaluator" for replica in self.job.replicas) > 1

    def _labels(self) -> dict[str, str]:
        return {
            **(self.params.label or {}),
            "app.kubernetes.io/managed-by": "t2tflow",
            RUN_LABEL: run_id(self.directory),
            JOB_LABEL: self.name,
            **({TICKET_LABEL: self.ticket} if self.ticket else {}),
        }

    def _object(self, version: str, kind: str, spec: Manifest, name: str) -> Manifest:
        metadata = {"name": name, "namespace": self.params.namespace, "labels": self._labels()}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}

    def _network_policy(self) -> Manifest:
        rule = {
            "from": [{"podSelector": {"matchLabels": {JOB_LABEL: self.name}}}],
            "ports": [{"protocol": "TCP", "port": self.params.grpc_port}],
        }
        spec = {
            "podSelector": {"matchLabels": {JOB_LABEL: self.name}},
            "policyTypes": ["Ingress"],
            "ingress": [rule],
        }
        return self._object("networking.k8s.io/v1", "NetworkPolicy", spec, f"{self.name}-grpc")

    def _service(self) -> Manifest:
        spec = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {JOB_LABEL: self.name},
            "ports": [{"name": "grpc", "port": self.params.grpc_port}],
        }
        return self._object("v1", "Service", spec, self.name)

    def _policy(self, backoff_limit: int) -> Manifest:
        """The flow enforces the exact limits. These hold after it has died."""
        policy = {"backoffLimit": backoff_limit, "ttlSecondsAfterFinished": _KEEP_SECONDS}
        if self.params.timeout:
            policy["activeDeadlineSeconds"] = math.ceil(self.params.timeout) + GRACE_SECONDS
        return policy | ({"suspend": True} if self.params.queue and not self.is_pod_group else {})

    def _in_queue(self, workload: Manifest) -> Manifest:
        if not self.params.queue:
            return workload
        labels = {QUEUE_LABEL: self.params.queue}
        if not self.is_pod_group:
            return dict(merged(workload, {"metadata": {"labels": labels}}))
        labels[f"{KUEUE}/pod-group-name"] = f"{self.name}-{self.ticket or 'group'}"
        notes = {
            f"{KUEUE}/pod-group-total-count": str(len(self.job.replicas)),
            # Kueue would otherwise hold the quota, and the pods, for replacements that never come.
            f"{KUEUE}/retriable-in-group": "false",
        }
        pod = {
            "metadata": {"labels": labels, "annotations": notes},
            "spec": {"schedulingGates": [{"name": QUEUE_GATE}]},
        }
        return dict(merged(workload, {"spec": {"template": pod}}))

    def _tfjob(self) -> Manifest:
        counts = Counter(replica.role for replica in self.job.replicas)
        specs = {
            _REPLICA_TYPES[replica.role]: {
                "replicas": counts[replica.role],
                "restartPolicy": "OnFailure",
                "template": self._pod(replica, {}, {}),
            }
            for replica in self.job.replicas
            if replica.index == 0
        }
        restarts = self.job.limits.max_restarts * len(self.job.replicas)
        # The operator's default leaves parameter servers running.
        policy = {"cleanPodPolicy": "Running", **self._policy(restarts + 1)}
        spec = {"runPolicy": policy, "tfReplicaSpecs": specs}
        return self._in_queue(self._object("kubeflow.org/v1", "TFJob", spec, self.name))

    def plain_job(self, replica: Replica) -> Manifest:
        def hosts(role: str) -> tuple[str, ...]:
            domain = f"{self.name}.{self.params.namespace}.svc:{self.params.grpc_port}"
            listening = self.job.replicas if self._listens else ()
            return tuple(f"{r.name}.{domain}" for r in listening if r.role == role)

        master = next(iter(hosts("master")), None)
        role = Role(replica.role, replica.index, master, hosts("worker"), hosts("ps"))
        variables = {"TF_CONFIG": _as_environment(role)["TF_CONFIG"]}
        template = self._pod(replica, {INDEX_LABELS[0]: str(replica.index)}, variables)
        template["spec"] |= {
            # Only then does Kubernetes tell an eviction from a crash.
            "restartPolicy": "Never",
            "hostname": replica.name,
            "subdomain": self.name,
        }
        spec = {
            **self._policy(self.job.limits.max_restarts),
            "podFailurePolicy": {"rules": _POD_FAILURE_RULES},
            # Two pods of one replica must never run at once.
            "podReplacementPolicy": "Failed",
            "template": template,
        }
        return self._in_queue(self._object("batch/v1", "Job", spec, self.workload_of(replica)))

    def _pod(self, replica: Replica, labels: dict[str, str], variables: dict[str, str]) -> Manifest:
        request = PodRequest(
            stage=self.job.stage,
            role=replica.role,
            request=replica.request,
            speed=self.job.speed,
            stagger=self.params.stagger if self._listens and self.job.stage == "train" else 0,
            directory=self.directory,
            token=self.token,
        )
        pod = Pod(
            self.params, request, replica.gpus, self.disk_gib.get(replica.role, 1), self.ticket
        )
        return pod.manifest(self._labels() | labels, variables, self.templates)
