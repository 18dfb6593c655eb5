"""A job on the cluster, as the wait loop sees it.

A workload that has lost a pod is submitted again: the operator fails a TFJob for that, a Job waits
ever longer, and neither replaces a pod whose node does not answer.
"""

import time
from contextlib import suppress
from dataclasses import replace

from t2tflow._backends.base import Delay, Fault, Observation
from t2tflow._backends.kubernetes import diagnosis
from t2tflow._backends.kubernetes.api import ApiError, Object
from t2tflow._backends.kubernetes.pod_log import Followed, ending_of, life_of
from t2tflow._backends.kubernetes.pod_protocol import (
    CONTAINER,
    INDEX_LABELS,
    JOB_LABEL,
    ROLE_LABEL,
    TICKET_LABEL,
)
from t2tflow._backends.kubernetes.submitter import CLEARING_SECONDS, Submitter
from t2tflow._config.job import Done, Failure, Notice, Replica
from t2tflow._storage import Location, in_parallel
from t2tflow._storage.files import write_atomically
from t2tflow.errors import RunFailedError, _ContactLostError

_WATCH_PATIENCE_SECONDS = 900.0
# Short jobs are watched closely, and long ones spare a shared API server.
_POLL_SECONDS, _SLOW_POLL_SECONDS, _SLOW_AFTER_SECONDS = 0.7, 3.0, 120.0
_EVENTS_SECONDS = 1.5
_OPERATOR_SECONDS = 20.0
_KEEP_STOPPED_SECONDS = 10

_WITH_THE_OTHERS = Fault("", is_disruption=True)
_CLEARING = Delay("", CLEARING_SECONDS)


class KubernetesJob:
    def __init__(self, submitter: Submitter, greeting: str) -> None:
        self._submitter, self._submission = submitter, submitter.submission
        self._api, self._kind = submitter.objects.api, submitter.objects.kind
        self._directory = submitter.objects.directory
        self._replicas = {r.name: Followed(r) for r in self._submission.job.replicas}
        self._leader = next(iter(self._replicas.values()))
        self._leader.unread.append(Notice(text=greeting))
        self._pods: dict[str, Object] = {}
        self._workloads: dict[str, Object] = {}
        self._events: list[Object] = []
        self._retiring: set[str] = set()
        """The replicas whose workloads are being removed, to be submitted again."""
        self._submitted = self._last_contact = time.monotonic()
        self._next_look = self._next_events = self._force_at = 0.0
        self._is_away = self._is_stopping = False

    def start(self, replica: Replica) -> None:
        """Kubernetes does."""

    def observe(self, replica: Replica) -> Observation:
        if time.monotonic() >= self._next_look:
            self._look()
            now, is_busy = time.monotonic(), self._retiring or self._is_stopping
            is_slow = now - self._submitted > _SLOW_AFTER_SECONDS and not is_busy
            self._next_look = now + (_SLOW_POLL_SECONDS if is_slow else _POLL_SECONDS)
        followed = self._replicas[replica.name]
        events, followed.unread = followed.unread, []
        return replace(followed.seen, events=events, is_out_of_sight=self._is_away)

    def ask_to_stop(self, replica: Replica, *, for_good: bool) -> None:
        """Deleting the pods would end the parameter servers before the leader had saved."""
        self._is_stopping = True
        write_atomically(self._directory.cancel_request, "")
        # So that the cluster removes the job, if this flow is killed before it can.
        brief: Object = {"ttlSecondsAfterFinished": _KEEP_STOPPED_SECONDS}
        changes = {"spec": {"runPolicy": brief} if self._submission.is_tfjob else brief}
        path = self._api.path(self._kind, self._submission.workload_of(replica))
        with suppress(ApiError, _ContactLostError):
            self._api.send("PATCH", path, changes, patience=0)

    def kill(self, replica: Replica) -> None:
        followed, pod = self._replicas[replica.name], self._pods.get(replica.name)
        is_frozen = followed.seen.exit_status is None
        goes_on_in_place = (
            self._submission.is_tfjob
            and pod is not None
            and followed.life is not None
            and followed.life[0] == pod["metadata"]["uid"]
            and pod["status"].get("phase") == "Running"
        )
        if followed.doom is None and (is_frozen or not goes_on_in_place):
            self._retire(followed)
            # No checkpoint can be saved without a server, and a call to a lost one hangs.
            for doomed in self._pods.values() if replica.role == "ps" else ():
                self._api.delete(doomed, grace_seconds=1)
        if pod and is_frozen:
            self._api.delete(pod, grace_seconds=1)
        followed.await_next_life()

    def log_of(self, replica: Replica) -> Location:
        return self._directory.logs / self._submission.job.log_name(replica)

    def _retire(self, lost: Followed) -> None:
        """A worker or the evaluator can be replaced alone, where it has a workload to itself."""
        submission = self._submission
        is_tied = submission.is_tfjob or submission.is_pod_group
        # A parameter server's connection to a node that has gone stays open, and hangs.
        hangs = diagnosis.LOST_ITS_NODE in (lost.doom, lost.seen.trouble)
        role = lost.replica.role
        is_needed = lost is self._leader or role == "ps" or (role == "worker" and hangs)
        for followed in self._replicas.values() if is_tied or is_needed else [lost]:
            if followed.replica.name not in self._retiring:
                self._retiring.add(followed.replica.name)
                self._force_at = time.monotonic() + CLEARING_SECONDS
                if followed.life and followed.seen.exit_status is None:
                    followed.doom = followed.doom or _WITH_THE_OTHERS

    def _resubmit_once_clear(self) -> None:
        replicas = (self._replicas[name].replica for name in self._retiring)
        is_whole = len(self._retiring) == len(self._replicas)
        workloads = None if is_whole else set(map(self._submission.workload_of, replicas))
        by_force = time.monotonic() > self._force_at
        if not self._submitter.objects.clear_some(workloads, by_force=by_force):
            # A leader frees it as it ends, and may have been cut off before it could say so.
            self._submitter.take_lease()
            try:
                self._submitter.submit()
            except ApiError as error:
                raise RunFailedError(
                    f"The job cannot be submitted again. {error.cause}",
                    "Once that is put right, the same command goes on from the last checkpoint.",
                ) from None
            self._retiring, self._submitted = set(), time.monotonic()

    def _look(self) -> None:
        try:
            self._update()
            if self._retiring and not self._is_stopping:
                self._resubmit_once_clear()
            delays = (f.seen.delay.what for f in self._replicas.values() if f.seen.delay)
            self._submitter.note_waiting(next(filter(None, delays), None))
        except (_ContactLostError, ApiError) as error:
            if time.monotonic() - self._last_contact > _WATCH_PATIENCE_SECONDS:
                raise _ContactLostError(error.cause, error.remedy) from None
            if not self._is_away:
                text = "Lost sight of the job, which goes on. Reconnecting. " + error.cause
                self._leader.unread.append(Notice(text=text))
            self._is_away = True
        else:
            if self._is_away:
                self._leader.unread.append(Notice(text="Reconnected."))
            self._last_contact, self._is_away = time.monotonic(), False

    def _find(self, kind: str) -> list[Object]:
        return self._api.find(kind, 0, labelSelector=f"{JOB_LABEL}={self._submission.name}")

    def _read_pods(self) -> dict[str, Object]:
        """For each replica, the pod that is being followed, or else the newest."""
        pods: dict[str, Object] = {}
        followed = {f.life[0] for f in self._replicas.values() if f.life}

        def rank(pod: Object) -> tuple[bool, str]:
            return pod["metadata"]["uid"] in followed, pod["metadata"]["creationTimestamp"]

        for pod in sorted(self._find("Pod"), key=rank):
            labels = pod["metadata"]["labels"]
            index = next((labels[name] for name in INDEX_LABELS if name in labels), "0")
            name = f"{labels[ROLE_LABEL]}-{index}"
            is_current = labels.get(TICKET_LABEL) == self._submitter.roster.tickets.get(name)
            if is_current and not diagnosis.is_gone(pod):
                pods[name] = pod
        return pods

    def _update(self) -> None:
        before = self._read_pods()
        for name, followed in self._replicas.items():
            life = life_of(before.get(name))
            if followed.life is None and life not in followed.spent and name not in self._retiring:
                followed.life = life
        logs = in_parallel(lambda name: self._read_log(name, before.get(name)), self._replicas)
        # A container that restarted in between may have answered in its predecessor's place.
        self._pods = self._read_pods()
        self._workloads = {
            found["metadata"]["name"]: found
            for found in self._find(self._kind)
            if "deletionTimestamp" not in found["metadata"]
        }
        self._note_losses()
        for (name, followed), log in zip(self._replicas.items(), logs, strict=True):
            pod = before.get(name)
            is_steady = life_of(pod) == life_of(self._pods.get(name))
            if not is_steady or followed.seen.exit_status is not None:
                continue
            if log is None:
                # If this lasts, it is no fault of the replica's.
                followed.seen = Observation(None, trouble=diagnosis.LOST_ITS_NODE)
                continue
            events = followed.cursor.new_events(log, self._directory.logs)
            followed.unread += [e for e in events if not (followed.doom and isinstance(e, Failure))]
            followed.seen = self._judge(followed, pod)

    def _workload(self, followed: Followed) -> Object | None:
        return self._workloads.get(self._submission.workload_of(followed.replica))

    def _note_losses(self) -> None:
        """Act when a pod is told to go, and not once it has gone: the leader can then save."""
        losses = [
            (followed, loss)
            for name, followed in self._replicas.items()
            if name not in self._retiring and (workload := self._workload(followed))
            if (loss := self._loss(followed, workload))
        ]
        # The operator deletes the rest of a TFJob after the first.
        named = [item for item in losses if item[1] != diagnosis.LOST_ITS_POD] or losses[:1]
        for followed, loss in named if self._submission.is_tfjob else losses:
            if followed.life:
                followed.doom = followed.doom or loss
        for followed, loss in losses:
            if loss == diagnosis.SUSPENDED:
                # The job keeps its place in the queue, and Kueue starts it again.
                followed.doom = followed.doom or (loss if followed.life else None)
            elif followed.life or followed.replica.name in self._retiring:
                self._retire(followed)
            else:
                followed.seen = Observation(1, is_pending=True, trouble=loss)

    def _loss(self, followed: Followed, workload: Object) -> Fault | None:
        pod = self._pods.get(followed.replica.name)
        if followed.seen.exit_status is not None or diagnosis.is_over(workload):
            return None
        if diagnosis.is_suspended(workload):
            return diagnosis.SUSPENDED
        is_spent = pod and any(life[0] == pod["metadata"]["uid"] for life in followed.spent)
        if pod and (followed.life or not is_spent) and (loss := diagnosis.why_taken(pod)):
            return loss
        is_dropped = diagnosis.condition(workload, "Failed") and self._submission.is_tfjob
        return diagnosis.LOST_ITS_POD if is_dropped else None

    def _read_log(self, name: str, pod: Object | None) -> bytes | None:
        """None if its node does not answer."""
        followed, now = self._replicas[name], life_of(pod)
        life = followed.life
        if not pod or not life or not now or now[0] != life[0] or now[1] > life[1] + 1:
            return b""
        if diagnosis.has_lost_its_node(pod):
            return None
        query = {
            "container": CONTAINER,
            "timestamps": "true",
            "sinceTime": followed.cursor.since,
            "previous": "true" if now[1] > life[1] else None,
        }
        try:
            path = self._api.path("Pod", f"{pod['metadata']['name']}/log")
            return self._api.send("GET", path, None, query, patience=0)
        except ApiError as error:
            if error.status in (401, 403):
                raise
            return b"" if error.status == 400 else None
        except _ContactLostError:
            if diagnosis.is_ready(pod):
                raise
            return None

    def _judge(self, followed: Followed, pod: Object | None) -> Observation:
        ended = ending_of(followed, pod)
        if followed.life and not ended:
            return Observation(None)
        if ended and followed.doom:
            return replace(ended, trouble=followed.doom)
        if followed.replica.name in self._retiring:
            return ended or Observation(None, is_pending=True, delay=_CLEARING)
        workload = self._workload(followed)
        if workload and diagnosis.condition(workload, "Succeeded") and followed is not self._leader:
            # The operator clears the others away once the leader has succeeded.
            followed.unread.append(Done(result=None))
            return Observation(0)
        if lasting := diagnosis.why_over(workload):
            return Observation(1, trouble=lasting)
        assert workload
        return ended or self._judge_pending(followed, pod, workload)

    def _judge_pending(
        self, followed: Followed, pod: Object | None, workload: Object
    ) -> Observation:
        if self._submission.is_pod_group and (refusal := diagnosis.why_no_group(workload, pod)):
            return Observation(1, is_pending=True, trouble=refusal)
        if time.monotonic() >= self._next_events:
            self._events = [
                event
                for selector in diagnosis.EVENT_SELECTORS
                for event in self._api.find("Event", 0, fieldSelector=selector)
            ]
            self._next_events = time.monotonic() + _EVENTS_SECONDS
        if diagnosis.is_suspended(workload) or (pod and pod["spec"].get("schedulingGates")):
            refusal = diagnosis.why_never_admitted(self._submission.name, workload, self._events)
            if refusal:
                return Observation(1, is_pending=True, trouble=refusal)
            queued = diagnosis.queued(self._submission.params.queue)
            return Observation(None, is_pending=True, delay=queued)
        if pod:
            delay = diagnosis.why_delayed(pod, self._events, is_replacement=bool(followed.spent))
            trouble = diagnosis.why_pending(pod, self._events)
            return Observation(None, is_pending=True, trouble=trouble, delay=delay)
        trouble = diagnosis.why_no_pod(workload, self._events)
        is_ignored = self._submission.is_tfjob and not workload.get("status")
        if not trouble and is_ignored and time.monotonic() - self._submitted > _OPERATOR_SECONDS:
            trouble = diagnosis.NO_OPERATOR
        return Observation(None, is_pending=True, trouble=trouble)
