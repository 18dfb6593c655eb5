"""Puts a job on the cluster, and puts parts of it there anew.

All that the cluster holds for one output directory: finding it, and clearing it away.
"""

import time
import uuid
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from t2tflow._backends.kubernetes import diagnosis
from t2tflow._backends.kubernetes.api import Api, Object
from t2tflow._backends.kubernetes.manifests import Submission, run_id
from t2tflow._backends.kubernetes.pod_protocol import (
    RUN_LABEL,
    SPEC_ANNOTATION,
    STAGE_ANNOTATION,
    TICKET_LABEL,
)
from t2tflow._backends.kubernetes.pods import GRACE_SECONDS
from t2tflow._records import lease
from t2tflow._records.run_dir import Roster, RunDir
from t2tflow.errors import InputError

_WORKLOADS = {"tfjob": "TFJob", "job": "Job"}
# A pod that has not ended by then never will.
CLEARING_SECONDS = GRACE_SECONDS + 30


class RunObjects:
    def __init__(self, api: Api, backend: str, directory: RunDir) -> None:
        self.api, self.kind, self.directory = api, _WORKLOADS[backend], directory
        self._selector = f"{RUN_LABEL}={run_id(directory.path)}"

    def find(self, *kinds: str) -> list[Object]:
        return [item for k in kinds for item in self.api.find(k, labelSelector=self._selector)]

    def active(self) -> list[Object]:
        """The job's workloads, unless it is over."""
        found = self.find(self.kind)
        leaders = [item for item in found if not item["metadata"].get("ownerReferences")]
        return found if leaders and not any(map(diagnosis.has_ended, leaders)) else []

    def remove(self) -> None:
        deadline = time.monotonic() + CLEARING_SECONDS
        while self.clear_some(None, by_force=time.monotonic() > deadline):
            time.sleep(0.3)
        self.directory.forget(Roster)

    def clear_some(self, workloads: Collection[str] | None, *, by_force: bool) -> bool:
        """Remove those workloads, or else everything. True while their pods have yet to end."""
        for found in self.find(self.kind):
            if workloads is None or found["metadata"]["name"] in workloads:
                self.api.delete(found)
        pods = [
            pod
            for pod in self.find("Pod")
            if not diagnosis.is_gone(pod)
            if workloads is None or _owners_of(pod) & set(workloads)
        ]
        for pod in pods:
            # Only its node would confirm the end. If the pod lives on, the roster fences it off.
            if by_force or diagnosis.has_lost_its_node(pod):
                self.api.delete(pod, grace_seconds=0)
        if pods and not by_force:
            return True
        # The policy goes last, once there are no pods for it to shield.
        for found in self.find("Service", "NetworkPolicy") if workloads is None else ():
            self.api.delete(found)
        return False


def _owners_of(pod: Object) -> set[str]:
    return {owner["name"] for owner in pod["metadata"].get("ownerReferences", ())}


# A job that has written its last record takes a moment to end.
_WIND_DOWN_SECONDS = 30.0


@dataclass
class Submitter:
    objects: RunObjects
    submission: Submission
    roster: Roster = field(default_factory=Roster)

    @property
    def title(self) -> str:
        return f"{self.objects.kind} {self.objects.api.namespace}/{self.submission.name}"

    def make_way(self) -> bool:
        """True if the job is running already. Any other of this directory is cleared away."""
        objects, wanted = self.objects, self.submission.manifests()[0]
        deadline = time.monotonic() + _WIND_DOWN_SECONDS
        while active := objects.active():
            if _note(active[0], SPEC_ANNOTATION) == _note(wanted, SPEC_ANNOTATION):
                return True
            runs = any(pod["status"].get("phase") == "Running" for pod in objects.find("Pod"))
            if _note(active[0], STAGE_ANNOTATION) != "train" or not runs:
                break
            if time.monotonic() > deadline:
                raise InputError(
                    f"{objects.kind} {active[0]['metadata']['name']} is still training in this "
                    "output directory, with other code, data or options.",
                    "Wait for it to end, or stop it with `t2tflow cancel`.",
                )
            time.sleep(1)
        objects.remove()
        return False

    def take_lease(self) -> None:
        params = self.submission.params
        if token := self.submission.token:
            names = ("backend", "namespace", "kube_context")
            details = {name: getattr(params, name) for name in names}
            details["server"] = self.objects.api.server
            holder = lease.Holder(token=token, who=self.title, machine=None, details=details)
            lease.acquire(self.objects.directory.job_lease, holder)

    def submit(self) -> None:
        """Create what is missing, under a new ticket. That fences off the pods that it replaces."""
        submission = self.submission
        tickets = {
            found["metadata"]["name"]: found["metadata"]["labels"][TICKET_LABEL]
            for found in self.objects.find(self.objects.kind)
            if "deletionTimestamp" not in found["metadata"]
        }
        # Kueue knows a group by its ticket.
        shared = next(iter(tickets.values()), None) if submission.is_pod_group else None
        ticket = shared or f"t{uuid.uuid4().hex[:8]}"
        roster = Roster(
            tickets={
                replica.name: tickets.get(submission.workload_of(replica), ticket)
                for replica in submission.job.replicas
            },
            deadline=submission.job.deadline,
        )
        self.objects.directory.write(roster)
        self.roster = roster
        _create(self.objects, replace(submission, ticket=ticket).manifests())

    def note_waiting(self, what: str | None) -> None:
        """For `t2tflow status`."""
        if what != self.roster.waiting:
            roster = self.roster.model_copy(update={"waiting": what})
            self.objects.directory.write(roster)
            self.roster = roster


def _note(found: Object, name: str) -> str | None:
    return dict(found["metadata"].get("annotations", {})).get(name)


def _create(objects: RunObjects, manifests: list[Object]) -> None:
    """The first workload owns the rest, which thus cannot outlive it."""
    api = objects.api
    first = next(manifest for manifest in manifests if manifest["kind"] == objects.kind)
    position = manifests.index(first)
    for manifest in manifests[: position + 1]:
        api.create(manifest)
    owner = api.get(objects.kind, first["metadata"]["name"])
    if owner is None or _note(owner, SPEC_ANNOTATION) != _note(first, SPEC_ANNOTATION):
        raise InputError(
            f"Something else has the name {first['metadata']['name']}.", "Give another --name."
        )
    reference = {
        "apiVersion": first["apiVersion"],
        "kind": first["kind"],
        **{key: owner["metadata"][key] for key in ("name", "uid")},
    }
    owned = {"ownerReferences": [reference]}
    for manifest in manifests[position + 1 :]:
        api.create(manifest | {"metadata": manifest["metadata"] | owned})
    for manifest in manifests[:position]:
        api.patch(manifest, {"metadata": owned})
