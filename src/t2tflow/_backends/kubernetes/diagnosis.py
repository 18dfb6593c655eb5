"""Interprets the status and events of pods and workloads as a cause and a remedy.

A workload is a Job or a TFJob. Nothing here talks to a cluster.
"""

import re
from collections.abc import Sequence

from t2tflow._backends.base import Delay, Fault
from t2tflow._backends.kubernetes.api import Object
from t2tflow._backends.kubernetes.pod_protocol import CONTAINER, MANAGED_LABEL, QUEUE_LABEL

PROVISIONING_SECONDS = 20 * 60
_QUEUE_SECONDS = 7 * 24 * 3600
# The events with which the cluster autoscaler and Karpenter report adding a node for a pod.
_SCALE_UP_REASONS = ("TriggeredScaleUp", "Nominated")
_NORMAL_REASONS = (*_SCALE_UP_REASONS, "Pulling", "Pulled")
EVENT_SELECTORS = ("type=Warning", *(f"reason={name}" for name in _NORMAL_REASONS))

POD_LOST = Fault("lost its pod.", is_disruption=True)
NODE_LOST = Fault("lost its node.", is_disruption=True)
SUSPENDED = Fault("was sent back to the queue.", is_disruption=True)
NO_OPERATOR = Fault(
    "gets no pod: nothing has taken up the TFJob.",
    "Check that Kubeflow's training operator runs, or use --backend job.",
)
_NODE_REJECTION_REASONS = ("OutOf", "UnexpectedAdmissionError", "NodeAffinity", "NodeShutdown")
_DISRUPTIONS = {
    "EvictionByEvictionAPI": "was evicted, as in a drain.",
    "PreemptionByScheduler": "was preempted by a pod of higher priority.",
    "TerminationByKubelet": "was preempted: its node is shutting down.",
    "DeletionByTaintManager": NODE_LOST.description,
    "DeletionByPodGC": NODE_LOST.description,
}
_SECRET_REMEDY = (
    "Create it, or correct the option that names it. `t2tflow setup --key-file` creates the one "
    "for --gcp-secret, and an empty --gcp-secret does without."
)
SCRATCH_VOLUME_REMEDY = (
    "In a --pod-template, make the volume scratch an ephemeral volume that is large enough. Where "
    "the cluster allows it, a larger request of ephemeral-storage works too, but GKE Autopilot "
    "allows only 10 GiB."
)
ADMIT_TOGETHER_REMEDY = (
    "Run a single replica, or give --queue and --backend job in a namespace with no LocalQueue "
    "named default and no manageJobsWithoutQueueName."
)
# The first pattern that matches Kubernetes' message selects the remedy.
_REMEDIES = {
    "Insufficient nvidia.com/gpu": "Add GPU nodes, or lower --worker-gpu and --ps-gpu.",
    "Insufficient (cpu|memory)": "Add nodes, or lower --cpu and --memory.",
    "ephemeral(-| local )storage|EmptyDir volume": SCRATCH_VOLUME_REMEDY,
    "low on resource: memory": "Raise --memory, or lower batch_size.",
    "exceeded quota": "Ask for less, wait for other jobs, or have the namespace's quota raised.",
    "failed quota": "The namespace's quota needs --cpu and --memory.",
    "(?i)persistentvolumeclaim": "Create the claim, or correct --volume.",
    "Multi-Attach|volume node affinity": "Give --volume a claim that is ReadWriteMany.",
    "not-ready|unreachable": "Wait for the node, or add another.",
    "affinity|selector": "Correct --node-selector or --pod-template, or add such a node.",
    "taint": "Give a --toleration for that taint.",
    "(?i)secret .*not found": _SECRET_REMEDY,
    "(?i)configmap .*not found": "Create it, or correct --volume.",
    "(?i)service ?account": "Create the account, or correct --service-account.",
    "(?i)image": "Check --image or --image-gpu, that it was pushed, and --pull-secret.",
}
_STARTING_REASONS = ("ContainerCreating", "PodInitializing", "CrashLoopBackOff", None)
# A webhook may not know a new Job yet, and a new claim takes a moment to be created and bound.
# The scheduler retries after an error in one of its plugins, whose caches can lag behind.
_OFTEN_BRIEF_PATTERN = r"webhook|waiting for ephemeral volume|unbound immediate|running \w+ plugin"
_IMAGE_REMEDY = "Give an image that `t2tflow image` built."


def _fault_with_remedy(description: str, message: str) -> Fault:
    """Return a fault that quotes Kubernetes' `message`, with the remedy that matches it."""
    remedy = next((text for pattern, text in _REMEDIES.items() if re.search(pattern, message)), "")
    return Fault(f"{description}: {' '.join(message.split()).rstrip('.')}.", remedy)


def container_status(pod: Object) -> Object:
    """Return the status of the pod's main container, or an empty dictionary if it has none yet."""
    statuses = pod.get("status", {}).get("containerStatuses") or ()
    return next((status for status in statuses if status["name"] == CONTAINER), {})


def is_often_brief(fault: Fault) -> bool:
    """Return True if this reason for a pending replica usually passes within seconds."""
    return fault == NO_OPERATOR or bool(re.search(_OFTEN_BRIEF_PATTERN, fault.description))


def event_time(event: Object) -> str:
    """Return when an event last occurred, to the second, in the form of a `creationTimestamp`.

    Events from the newer API, such as Kueue's and the scheduler's, have no `lastTimestamp`.
    """
    repeated = (event.get("series") or {}).get("lastObservedTime")
    moment = repeated or event.get("lastTimestamp") or event.get("eventTime")
    return f"{moment[:19]}Z" if moment else ""


def _latest_event_message(
    events: Sequence[Object], uids: set[str], reasons: tuple[str, ...]
) -> str | None:
    """Return the message of the latest event about one of `uids` with one of `reasons`, or None."""
    matched = [
        event
        for event in events
        if event["involvedObject"].get("uid") in uids and event.get("reason") in reasons
    ]
    latest = max(matched, key=event_time, default=None)
    return latest.get("message") if latest else None


def diagnose_pending(pod: Object, events: Sequence[Object]) -> Fault | None:
    """Return why a pending pod cannot be scheduled or started, or None if nothing is wrong."""
    for item in pod.get("status", {}).get("conditions") or ():
        if (item["type"], item["status"]) == ("PodScheduled", "False"):
            return _fault_with_remedy("has no node", item.get("message") or item.get("reason", ""))

    init_statuses = pod.get("status", {}).get("initContainerStatuses") or ()
    for status in (*init_statuses, container_status(pod)):
        waiting = status.get("state", {}).get("waiting", {})
        reason = waiting.get("reason")
        name = status.get("name", CONTAINER)
        if name != CONTAINER and (reason == "CrashLoopBackOff" or reason not in _STARTING_REASONS):
            description = f"waits for its container {name}: {reason}: {waiting.get('message', '')}"
            return Fault(f"{description.rstrip('. :')}.", "Correct --pod-template.")
        if reason in _STARTING_REASONS:
            continue
        # Kubernetes alternates between these two reasons for the same problem.
        if reason in ("ErrImagePull", "ImagePullBackOff"):
            failure = _latest_event_message(events, {pod["metadata"]["uid"]}, ("Failed",))
            detail = failure if failure and "pull image" in failure else waiting.get("message")
            return _fault_with_remedy("cannot pull its image", f"{reason}: {detail or ''}")
        return _fault_with_remedy("cannot start", f"{reason}: {waiting.get('message', '')}")

    reasons = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
    message = _latest_event_message(events, {pod["metadata"]["uid"]}, reasons)
    return _fault_with_remedy("cannot start", message) if message else None


def diagnose_delay(pod: Object, events: Sequence[Object], *, is_replacement: bool) -> Delay | None:
    """Return the delay if the pod is pulling its image or waiting for a new node, or else None.

    Both may take longer than the start-up timeout allows.
    """
    pod_events = [
        event for event in events if event["involvedObject"].get("uid") == pod["metadata"]["uid"]
    ]
    reasons = {event.get("reason") for event in pod_events}

    def containers_with(reason: str) -> set[str | None]:
        """Return the containers of this pod that have had an event with `reason`."""
        return {
            event["involvedObject"].get("fieldPath")
            for event in pod_events
            if event.get("reason") == reason
        }

    if "nodeName" in pod["spec"]:
        unfinished_pulls = containers_with("Pulling") - containers_with("Pulled")
        is_pulling = unfinished_pulls and not diagnose_pending(pod, events)
        return Delay("pulling its image", PROVISIONING_SECONDS) if is_pulling else None
    # A replacement pod was scheduled before, so the cluster is able to provide such a node.
    if reasons & set(_SCALE_UP_REASONS) or (is_replacement and diagnose_pending(pod, events)):
        return Delay("waiting for a new node", PROVISIONING_SECONDS)
    return None


def queue_delay(queue: str | None) -> Delay:
    """Return the delay of a job that is waiting in `queue`, or that is suspended without one."""
    return Delay(f"waiting in the queue {queue}" if queue else "suspended", _QUEUE_SECONDS)


def queue_of(workload: Object, pod: Object | None) -> str | None:
    """Return the queue that the workload or its pod is in, which Kueue may have chosen, or None."""
    labels = (pod or workload)["metadata"]["labels"] | workload["metadata"]["labels"]
    return dict(labels).get(QUEUE_LABEL)


def diagnose_grouping(workload: Object, pod: Object | None, *, is_pod_group: bool) -> Fault | None:
    """Return a fault if Kueue would not admit a job's several replicas together, or else None."""
    is_pod_queued = pod is not None and MANAGED_LABEL in pod["metadata"]["labels"]
    is_job_queued = workload["kind"] == "Job" and (
        QUEUE_LABEL in workload["metadata"]["labels"] or (is_pod_group and is_suspended(workload))
    )
    if is_job_queued or (is_pod_queued and not is_pod_group):
        return Fault(
            "cannot be queued with the others: they would be admitted one by one.",
            ADMIT_TOGETHER_REMEDY,
            retryable=False,
        )
    if is_pod_group and pod and not is_pod_queued:
        return Fault(
            "cannot be queued: Kueue has not taken up its pod.",
            "Turn on Kueue's integration for pods in this namespace. If it is on, upgrade Kueue: "
            "older ones pass over a Job's pods.",
            retryable=False,
        )
    return None


def diagnose_missing_pod(workload: Object, events: Sequence[Object], since: str) -> Fault | None:
    """Return why the workload's controller fails to create a pod, or None if no event says so.

    `since` is when it last created one, which outdates any earlier failure.
    """
    uids = {workload["metadata"]["uid"]}
    recent = [event for event in events if event_time(event) > since]
    message = _latest_event_message(recent, uids, ("FailedCreate", "FailedCreatePod"))
    return _fault_with_remedy("gets no pod", message) if message else None


def diagnose_disruption(pod: Object) -> Fault | None:
    """Return why the cluster is removing a pod through no fault of the pod's, or else None."""
    status = pod.get("status", {})
    has_failed = status.get("phase") == "Failed"
    if has_failed and status.get("reason") == "Evicted":
        # The node evicted the pod for its use of memory or disk, which would happen again.
        return None
    target = find_condition(pod, "DisruptionTarget", "TerminationTarget")
    if target and target["type"] == "TerminationTarget":
        return Fault("was preempted by Kueue.", is_disruption=True)
    if "deletionTimestamp" in pod["metadata"] or (has_failed and target):
        description = _DISRUPTIONS.get(target.get("reason", "")) if target else None
        return Fault(description, is_disruption=True) if description else POD_LOST
    if has_failed and (reason := status.get("reason", "")).startswith(_NODE_REJECTION_REASONS):
        return Fault(f"was turned away by its node ({reason}).", is_disruption=True)
    return None


def is_exit_cause_pending(pod: Object) -> bool:
    """Return True if a signal ended the container, but the pod does not yet show why.

    A node that shuts down reports the container's exit first, and the cause when the pod ends.
    """
    terminated = container_status(pod).get("state", {}).get("terminated", {})
    was_signalled = terminated.get("exitCode") in (137, 143)
    return was_signalled and pod["status"].get("phase") == "Running"


def diagnose_workload_failure(workload: Object | None) -> Fault | None:
    """Return why Kubernetes will run the workload no further, or else None.

    It also returns None if a pod's own exit explains the failure better. A `workload` of None has
    been deleted.
    """
    if workload is None:
        return Fault(
            "is gone: its job was deleted.", "Run the same command to resume.", retryable=False
        )
    failure = find_condition(workload, "Failed", "FailureTarget")
    if not failure or failure.get("reason") == "PodFailurePolicy":
        return None
    # The operator reports this for any pod that is deleted while it runs.
    if "replica(s) failed" in failure.get("message", ""):
        return None
    return Fault(f"was given up by Kubernetes: {failure.get('message')}", retryable=False)


def is_out_of_retries(workload: Object | None) -> bool:
    """Return True if a plain Job has failed because too many of its pods have."""
    failure = find_condition(workload or {}, "Failed", "FailureTarget")
    return failure is not None and failure.get("reason") == "BackoffLimitExceeded"


def diagnose_exit(pod: Object, terminated: Object, last_lines: Sequence[str]) -> Fault | None:
    """Return why a container exited, or None if only its exit status is known.

    `terminated` is the container's terminated state. `last_lines` are the end of its log, and are
    given only if it never sent a t2tflow event.
    """
    status = pod.get("status", {})
    reason = terminated.get("reason")
    if status.get("phase") == "Failed" and status.get("reason"):
        return _fault_with_remedy(
            f"was {status['reason'].lower()} by its node", status.get("message", "")
        )
    # Status 137 alone may be any SIGKILL.
    if reason == "OOMKilled":
        return Fault("ran out of memory.", "Raise --memory, or lower batch_size.")
    if reason in ("StartError", "ContainerCannotRun"):
        return Fault(
            f"cannot run its command: {terminated.get('message')}", _IMAGE_REMEDY, retryable=False
        )
    if last_lines and 0 < terminated.get("exitCode", 0) < 128:
        return Fault(
            f"failed before t2tflow started: {' '.join(last_lines)}", _IMAGE_REMEDY, retryable=False
        )
    return None


def find_condition(workload: Object, *kinds: str) -> Object | None:
    """Return the pod's or workload's first true status condition of one of `kinds`, or None."""
    conditions = workload.get("status", {}).get("conditions") or ()
    return next(
        (item for item in conditions if item["type"] in kinds and item["status"] == "True"), None
    )


def is_ready(pod: Object) -> bool:
    """Return True unless the pod's Ready condition is explicitly false."""
    conditions = pod.get("status", {}).get("conditions") or ()
    return ("Ready", "False") not in ((item["type"], item["status"]) for item in conditions)


def has_lost_node(pod: Object) -> bool:
    """Return True if the pod's node has stopped responding.

    The node controller marks such a pod as not ready, and leaves its containers marked as ready.
    """
    return not is_ready(pod) and find_condition(pod, "ContainersReady") is not None


def is_deleted(pod: Object) -> bool:
    """Return True if the pod has been deleted, and is listed only because of a finalizer."""
    return bool(pod["metadata"].get("deletionGracePeriodSeconds") == 0)


def is_suspended(workload: Object) -> bool:
    """Return True if the Job or TFJob is suspended, as it is while it waits in a queue."""
    return bool(workload["spec"].get("runPolicy", workload["spec"]).get("suspend"))


def will_not_continue(workload: Object) -> bool:
    """Return True if the workload has succeeded, or Kubernetes has given up on it.

    Unlike `has_ended`, this excludes a failure that is due to one pod's exit or deletion.
    """
    return bool(
        diagnose_workload_failure(workload) or find_condition(workload, "Succeeded", "Complete")
    )


def has_ended(workload: Object) -> bool:
    """Return True if the workload has succeeded or failed, for whatever reason."""
    return find_condition(workload, "Succeeded", "Complete", "Failed") is not None
