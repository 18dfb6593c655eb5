"""Builds the Kubernetes manifests that run a job. Nothing here talks to a cluster."""

import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from t2tflow._backends.kubernetes.pod_protocol import (
    CONTAINER,
    FENCING_TOKEN_LABEL,
    FINAL_STATUS,
    GROUP_LABEL,
    INDEX_LABELS,
    JOB_LABEL,
    KUEUE,
    QUEUE_GATE,
    QUEUE_LABEL,
    RUN_LABEL,
    SPEC_ANNOTATION,
    STAGE_ANNOTATION,
    PodRequest,
)
from t2tflow._backends.kubernetes.pod_template import PodTemplate, merge_manifests
from t2tflow._backends.kubernetes.pods import GRACE_SECONDS, Pod
from t2tflow._config.job import Job, Replica
from t2tflow._config.pods import Manifest
from t2tflow._storage import Location
from t2tflow._storage.digests import value_digest
from t2tflow.params import Params
from t2tflow.role import Role, _role_environment

# A job that ends while no flow watches it is kept for a day.
_KEEP_FINISHED_SECONDS = 24 * 3600
_REPLICA_TYPES = {"master": "Master", "worker": "Worker", "ps": "PS", "evaluator": "Evaluator"}
# Maps an action to its job's name, for the stages that have a second job.
_JOB_NAMES = {"verify": "verify", "build-test-set": "test-set"}
_POD_FAILURE_RULES = [
    {
        "action": "Ignore",
        "onPodConditions": [
            {"type": "DisruptionTarget", "status": "True"},
            # Kueue gives this one, and not the first, to a pod that it preempts.
            {"type": "TerminationTarget", "status": "True"},
        ],
    },
    {
        "action": "FailJob",
        "onExitCodes": {"containerName": CONTAINER, "operator": "In", "values": [FINAL_STATUS]},
    },
]


def run_id(directory: Location) -> str:
    """Return a short digest of the output directory, which names and labels the run's objects."""
    return value_digest(str(directory))[:12]


def as_yaml(manifests: list[Manifest]) -> str:
    """Return the manifests as one YAML text with a document for each."""
    import yaml

    # A round trip through JSON has shared parts written out, instead of as YAML aliases.
    plain = json.loads(json.dumps(manifests))
    return yaml.safe_dump_all(plain, explicit_start=True, sort_keys=False).strip()


@dataclass(frozen=True)
class Submission:
    """A job, with everything that is needed to build its manifests."""

    job: Job
    params: Params
    directory: Location
    token: str | None
    """The token of the job's lease, or None if the run has no output directory."""
    templates: Sequence[PodTemplate] = ()
    disk_gib: Mapping[str, int] | None = field(default_factory=dict)
    """The ephemeral storage to request for each role, in GiB, or None to request none."""
    fencing_token: str = ""
    """New for each submission. A pod writes only while the membership record lists its token."""

    @property
    def label(self) -> str:
        """The job's stage, or another word if the stage has several jobs."""
        return _JOB_NAMES.get(self.job.replicas[0].request.action, self.job.stage)

    @property
    def name(self) -> str:
        """The job's name, of at most 46 characters to leave room for, say, `-evaluator-0`."""
        return f"{self.params.name}-{self.label}-{run_id(self.directory)}"

    @property
    def is_tfjob(self) -> bool:
        return self.params.backend == "tfjob"

    @property
    def is_pod_group(self) -> bool:
        """Whether the job's pods are queued in Kueue as one group.

        Kueue would otherwise admit each of several plain Jobs separately.
        """
        return bool(self.params.queue) and not self.is_tfjob and len(self.job.replicas) > 1

    def workload_name(self, replica: Replica) -> str:
        """Return the name of the TFJob or Job that runs `replica`."""
        return self.name if self.is_tfjob else f"{self.name}-{replica.name}"

    def manifests(self) -> list[Manifest]:
        """Return all manifests in the order of creation, annotated with the stage and a digest.

        The NetworkPolicy comes first, so that no pod starts unprotected.
        """
        # A flow attaches to a job with the same digest. So the digest leaves out the fencing token,
        # and the disk request, which grows with the checkpoints.
        digest = value_digest(replace(self, disk_gib={}, fencing_token="")._objects())[:16]
        annotations = {SPEC_ANNOTATION: digest, STAGE_ANNOTATION: self.job.stage}
        return [
            merge_manifests(part, {"metadata": {"annotations": annotations}})
            for part in self._objects()
        ]

    def _objects(self) -> list[Manifest]:
        """Return the job's objects in the order of creation, without their annotations."""
        objects = []
        if self._needs_grpc:
            objects.append(self._network_policy())
            if not self.is_tfjob:
                objects.append(self._service())
        if self.is_tfjob:
            objects.append(self._tfjob())
        else:
            objects.extend(self.plain_job(replica) for replica in self.job.replicas)
        return objects

    @property
    def _needs_grpc(self) -> bool:
        """Whether the replicas form a cluster and so listen for gRPC. An evaluator never does."""
        return sum(replica.role != "evaluator" for replica in self.job.replicas) > 1

    def _labels(self) -> dict[str, str]:
        """Return the labels for all of the job's objects: the user's and t2tflow's own."""
        return {
            **(self.params.label or {}),
            "app.kubernetes.io/managed-by": "t2tflow",
            RUN_LABEL: run_id(self.directory),
            JOB_LABEL: self.name,
            **({FENCING_TOKEN_LABEL: self.fencing_token} if self.fencing_token else {}),
        }

    def _manifest(self, version: str, kind: str, spec: Manifest, name: str) -> Manifest:
        """Return a manifest around `spec`, with the job's namespace and labels."""
        metadata = {"name": name, "namespace": self.params.namespace, "labels": self._labels()}
        return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}

    def _network_policy(self) -> Manifest:
        """Return a NetworkPolicy that admits only the job's own pods.

        It names no port, since NCCL chooses its own, and Istio's ambient mode delivers on another.
        """
        rule = {"from": [{"podSelector": {"matchLabels": {JOB_LABEL: self.name}}}]}
        spec = {
            "podSelector": {"matchLabels": {JOB_LABEL: self.name}},
            "policyTypes": ["Ingress"],
            "ingress": [rule],
        }
        return self._manifest("networking.k8s.io/v1", "NetworkPolicy", spec, f"{self.name}-grpc")

    def _service(self) -> Manifest:
        """Return the headless Service that gives the pods of plain Jobs their DNS names."""
        spec = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {JOB_LABEL: self.name},
            "ports": [{"name": "grpc", "port": self.params.grpc_port}],
        }
        return self._manifest("v1", "Service", spec, self.name)

    def _run_policy(self, backoff_limit: int) -> Manifest:
        """Return the retry, deadline, clean-up and suspend fields of a Job or a TFJob.

        The flow enforces the exact limits. These are the fallback for when the flow has died.
        """
        policy = {"backoffLimit": backoff_limit, "ttlSecondsAfterFinished": _KEEP_FINISHED_SECONDS}
        if self.params.timeout:
            policy["activeDeadlineSeconds"] = math.ceil(self.params.timeout) + GRACE_SECONDS
        if self.params.queue and not self.is_pod_group:
            policy["suspend"] = True
        return policy

    def _add_to_queue(self, workload: Manifest) -> Manifest:
        """Return the workload with the labels that put it in `--queue`, if there is one."""
        if not self.params.queue:
            return workload
        labels = {QUEUE_LABEL: self.params.queue}
        if not self.is_pod_group:
            return dict(merge_manifests(workload, {"metadata": {"labels": labels}}))
        labels[GROUP_LABEL] = f"{self.name}-{self.fencing_token or 'group'}"
        annotations = {
            f"{KUEUE}/pod-group-total-count": str(len(self.job.replicas)),
            # Kueue would otherwise hold the quota, and the pods, for replacements that never come.
            f"{KUEUE}/retriable-in-group": "false",
        }
        pod = {
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {"schedulingGates": [{"name": QUEUE_GATE}]},
        }
        return dict(merge_manifests(workload, {"spec": {"template": pod}}))

    def _tfjob(self) -> Manifest:
        """Return the TFJob that runs all replicas."""
        counts = Counter(replica.role for replica in self.job.replicas)
        specs = {
            _REPLICA_TYPES[replica.role]: {
                "replicas": counts[replica.role],
                "restartPolicy": "OnFailure",
                "template": self._pod_template(replica, {}, {}),
            }
            for replica in self.job.replicas
            if replica.index == 0
        }
        restarts = self.job.limits.max_restarts * len(self.job.replicas)
        # The operator's default leaves parameter servers running.
        policy = {"cleanPodPolicy": "Running", **self._run_policy(restarts + 1)}
        spec = {"runPolicy": policy, "tfReplicaSpecs": specs}
        return self._add_to_queue(self._manifest("kubeflow.org/v1", "TFJob", spec, self.name))

    def plain_job(self, replica: Replica) -> Manifest:
        """Return the batch/v1 Job that runs one replica, with its `TF_CONFIG`."""

        def hosts(role: str) -> tuple[str, ...]:
            """Return the host:port address of each listening replica of `role`."""
            domain = f"{self.name}.{self.params.namespace}.svc:{self.params.grpc_port}"
            listening = self.job.replicas if self._needs_grpc else ()
            return tuple(f"{r.name}.{domain}" for r in listening if r.role == role)

        master = next(iter(hosts("master")), None)
        role = Role(replica.role, replica.index, master, hosts("worker"), hosts("ps"))
        variables = {"TF_CONFIG": _role_environment(role)["TF_CONFIG"]}
        template = self._pod_template(replica, {INDEX_LABELS[0]: str(replica.index)}, variables)
        template["spec"] |= {
            # Only then does Kubernetes tell an eviction from a crash.
            "restartPolicy": "Never",
            "hostname": replica.name,
            "subdomain": self.name,
        }
        spec = {
            **self._run_policy(self.job.limits.max_restarts),
            "podFailurePolicy": {"rules": _POD_FAILURE_RULES},
            # Two pods of one replica must never run at once.
            "podReplacementPolicy": "Failed",
            "template": template,
        }
        return self._add_to_queue(
            self._manifest("batch/v1", "Job", spec, self.workload_name(replica))
        )

    def _pod_template(
        self, replica: Replica, labels: dict[str, str], variables: dict[str, str]
    ) -> Manifest:
        """Return the pod template for `replica`, with extra labels and environment variables."""
        request = PodRequest(
            stage=self.job.stage,
            role=replica.role,
            request=replica.request,
            speed=self.job.speed,
            stagger=self.params.stagger if self._needs_grpc and self.job.stage == "train" else 0,
            directory=self.directory,
            token=self.token,
        )
        pod = Pod(
            self.params,
            request,
            replica.gpus,
            None if self.disk_gib is None else self.disk_gib.get(replica.role, 1),
            self.fencing_token,
        )
        return pod.manifest(self._labels() | labels, variables, self.templates)
