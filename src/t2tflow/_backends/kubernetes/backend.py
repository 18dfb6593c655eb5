"""The Kubernetes back end, which submits a job or attaches to it, and deletes it afterwards.

The `check_*` functions test the cluster before the first job, so that no later stage is the one to
fail.
"""

import functools
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from t2tflow._backends.base import Backend
from t2tflow._backends.kubernetes.api import Api, ApiError
from t2tflow._backends.kubernetes.diagnosis import PROVISIONING_SECONDS
from t2tflow._backends.kubernetes.manifests import Submission, as_yaml
from t2tflow._backends.kubernetes.pod_template import PodTemplate, read_templates
from t2tflow._backends.kubernetes.pods import estimate_disk_gib
from t2tflow._backends.kubernetes.queues import check_queue, find_queue, may_request_disk
from t2tflow._backends.kubernetes.running import KubernetesJob
from t2tflow._backends.kubernetes.submitter import RunObjects, Submitter
from t2tflow._config.job import Job, Replica
from t2tflow._config.params.kubernetes import TEMPLATE_ROLES
from t2tflow._config.requests import Serve
from t2tflow._records import lease
from t2tflow._records.run_dir import RunDir
from t2tflow._storage import BucketPath, Location, relative_name
from t2tflow.errors import InputError, T2TFlowError, _ContactLostError
from t2tflow.params import Params

_REQUEST_RETRY_SECONDS = 120.0
# Without these, a job could be submitted and not followed.
_WATCH_PERMISSIONS = (("pods", "list"), ("pods/log", "get"), ("events", "list"))


class KubernetesBackend(Backend):
    """The back end for `--backend tfjob` and `--backend job`."""

    unreachable_cause = "Pods cannot reach {}, which is on this machine."
    unreachable_remedy = (
        "Give a gs:// or s3:// address, or a path on a writable --volume that this machine has "
        "mounted in the same place."
    )
    # One wait for a node, and another for the image.
    job_start_seconds = 25
    provisioning_seconds = 2 * PROVISIONING_SECONDS

    @functools.cached_property
    def templates(self) -> list[PodTemplate]:
        """The `--pod-template` files, read and validated on first use."""
        return read_templates(self.params)

    def _submission(self, job: Job) -> Submission:
        """Return the builder of the job's manifests, for this run's parameters and templates."""
        return Submission(job, self.params, self.directory, self.token, self.templates)

    def describe(self, job: Job) -> dict[str, Any]:
        """Return the manifests that would be submitted, for a dry run."""
        return {"manifests": self._submission(job).manifests()}

    def render(self, job: Job) -> str:
        """Return the manifests that would be submitted as YAML, for a dry run."""
        replicas = ", ".join(replica.name for replica in job.replicas)
        submission = self._submission(job)
        return f"# {submission.label}: {replicas}\n{as_yaml(submission.manifests())}"

    def reaches(self, location: Location, *, to_write: bool = False) -> bool:
        """Return True if `location` is in a bucket, or on a volume claim that allows the access."""
        return isinstance(location, BucketPath) or any(
            relative_name(location, Path(volume.path)) is not None
            for volume in self.params.volume or ()
            if volume.kind == "claim" and not (to_write and volume.read_only)
        )

    def check_files(self) -> None:
        """Read the pod templates, which raises InputError if one is invalid."""
        _ = self.templates

    def check(self, stages: Collection[str]) -> list[str]:
        """Raise if the cluster cannot run `stages`, and warn of checks that the API refused.

        This also deletes a job of this directory that ended while no flow was watching it.
        """
        params = self.params
        api = Api(params.namespace, params.kube_context)
        check_tfjob_support(api, params)

        objects = RunObjects(api, params.backend, RunDir(self.directory))
        has_job = bool(objects.active_workloads())
        for resource, verb in _WATCH_PERMISSIONS:
            if not api.is_allowed("", resource, verb):
                raise InputError(
                    f"This account may not {verb} {resource}, so it could not follow a job.",
                    api.remedy_for_status(403),
                )

        # A queue that has been put on hold must not keep the flow from attaching to its job.
        if not has_job:
            check_queue(api, params, stages)
        warnings = []
        try:
            check_templates(api, params, self.templates)
        except ApiError as error:
            warnings.append(f"--pod-template is not checked. {error.cause}")

        if self.token and not has_job:
            objects.remove()
        return warnings

    @contextmanager
    def open(self, job: Job) -> Iterator[KubernetesJob]:
        """Submit the job, or attach to it if it is already running, and delete it on exit.

        The job is left running if contact with the cluster or the bucket is lost.
        """
        api = Api(self.params.namespace, self.params.kube_context, _REQUEST_RETRY_SECONDS)
        objects = RunObjects(api, self.params.backend, RunDir(self.directory))
        queue = find_queue(api, self.params)
        disk_gib = estimate_disk_gib(job, objects.directory) if may_request_disk(queue) else None
        submitter = Submitter(objects, replace(self._submission(job), disk_gib=disk_gib))
        attaches = submitter.attach_or_clear()
        with self._hold_lease(submitter):
            try:
                submitter.submit()
                verb = "attached to" if attaches else "submitted"
                yield KubernetesJob(submitter, queue, f"{job.stage}: {verb} {submitter.title}")
            except _ContactLostError:
                raise
            except BaseException:
                # The original error matters more, and the next run deletes whatever is left.
                with suppress(T2TFlowError):
                    objects.remove()
                raise
            objects.remove()

    @contextmanager
    def _hold_lease(self, submitter: Submitter) -> Iterator[None]:
        """Hold the job's lease for the block, and release it unless contact is lost.

        The pods renew the lease too, so it lasts as long as the flow or any pod is alive.
        """
        if self.token is None:
            yield
            return
        path = RunDir(self.directory).job_lease
        is_detached = False
        submitter.acquire_lease()
        try:
            with lease.renewing(path, self.token):
                yield
        except _ContactLostError:
            is_detached = True
            raise
        finally:
            if not is_detached:
                with suppress(_ContactLostError):
                    lease.release(path, self.token)


def cancel_unwatched_job(directory: RunDir, job: lease.Lease) -> None:
    """Delete a job whose flow has died, and release its lease.

    Raises InputError if the kubeconfig points to a different cluster than the job's.
    """
    details = job.holder.details
    api = Api(str(details["namespace"]), details["kube_context"])
    objects = RunObjects(api, str(details["backend"]), directory)
    if api.server != details["server"] and not objects.find(objects.kind):
        raise InputError(
            f"{job.holder.who} was asked to stop, but it is on {details['server']}, and the "
            f"kubeconfig names {api.server}.",
            "Switch to that cluster, and cancel again to remove it.",
        )
    objects.remove()
    lease.release(directory.job_lease, job.holder.token)


def check_tfjob_support(api: Api, params: Params) -> None:
    """Raise InputError if `--backend tfjob` is used on a cluster without the TFJob resource."""
    if params.backend == "tfjob" and not api.serves_tfjobs():
        raise InputError(
            "This cluster does not have the TFJob kind.",
            "Use --backend job, which needs no operator, or install Kubeflow's training "
            "operator v1.",
        )


def check_templates(api: Api, params: Params, templates: Sequence[PodTemplate]) -> None:
    """Raise InputError if the API server rejects a pod template in a dry run.

    They are submitted as plain Jobs, because a TFJob's schema accepts much that is invalid in a
    pod.
    """
    job_params = params.model_copy(update={"backend": "job", "image_gpu": params.image})
    for target in dict.fromkeys(template.target for template in templates):
        role = next((role for role in TEMPLATE_ROLES if role == target), None)
        replica = Replica(role or "master", 0, Serve(), gpus=int(target == "gpu"))
        job = Job("train" if role or target in (None, "gpu") else str(target), (replica,))
        probe = Submission(job, job_params, Path("/probe"), None, templates).plain_job(replica)
        try:
            api.send("POST", api.path("Job"), probe, {"dryRun": "All", "fieldValidation": "Strict"})
        except ApiError as error:
            if error.status in (400, 422):
                files = ", ".join(t.file for t in templates if t.target in (None, target))
                raise InputError(error.cause, f"Correct --pod-template {files}.") from None
            raise
