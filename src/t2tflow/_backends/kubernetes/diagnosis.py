"""From what Kubernetes says of a pod or a job to a cause and a remedy."""

import re
from collections.abc import Sequence

from t2tflow._backends.base import Delay, Fault
from t2tflow._backends.kubernetes.api import Object
from t2tflow._backends.kubernetes.pod_protocol import CONTAINER, MANAGED_LABEL

PROVISIONING_SECONDS = 20 * 60
_QUEUE_SECONDS = 7 * 24 * 3600
# What the cluster autoscaler and Karpenter say of a pod that they are adding a node for.
_SCALING_UP = ("TriggeredScaleUp", "Nominated")
_NORMAL_REASONS = (*_SCALING_UP, "Pulling", "Pulled")
EVENT_SELECTORS = ("type=Warning", *(f"reason={name}" for name in _NORMAL_REASONS))

LOST_ITS_POD = Fault("lost its pod.", is_disruption=True)
LOST_ITS_NODE = Fault("lost its node.", is_disruption=True)
SUSPENDED = Fault("was sent back to the queue.", is_disruption=True)
NO_OPERATOR = Fault(
    "gets no pod: nothing has taken up the TFJob.",
    "Check that Kubeflow's training operator runs, or use --backend job.",
)
_REJECTIONS = ("OutOf", "UnexpectedAdmissionError", "NodeAffinity", "NodeShutdown")
_DISRUPTIONS = {
    "EvictionByEvictionAPI": "was evicted, as in a drain.",
    "PreemptionByScheduler": "was preempted by a pod of higher priority.",
    "TerminationByKubelet": "was preempted: its node is shutting down.",
    "DeletionByTaintManager": LOST_ITS_NODE.what,
    "DeletionByPodGC": LOST_ITS_NODE.what,
}
_SECRET = (
    "Create it, or correct the option that names it. `t2tflow setup --key-file` creates the one "
    "for --gcp-secret, and an empty --gcp-secret does without."
)
_REMEDIES = {
    "Insufficient nvidia.com/gpu": "Add GPU nodes, or lower --worker-gpu and --ps-gpu.",
    "Insufficient (cpu|memory)": "Add nodes, or lower --cpu and --memory.",
    "ephemeral": "Request ephemeral-storage in a --pod-template, or add nodes with more disk.",
    "low on resource: memory": "Raise --memory, or lower batch_size.",
    "exceeded quota": "Ask for less, wait for other jobs, or have the namespace's quota raised.",
    "failed quota": "The namespace's quota needs --cpu and --memory.",
    "(?i)persistentvolumeclaim": "Create the claim, or correct --volume.",
    "Multi-Attach|volume node affinity": "Give --volume a claim that is ReadWriteMany.",
    "not-ready|unreachable": "Wait for the node, or add another.",
    "affinity|selector": "Correct --node-selector or --pod-template, or add such a node.",
    "taint": "Give a --toleration for that taint.",
    "(?i)secret .*not found": _SECRET,
    "(?i)configmap .*not found": "Create it, or correct --volume.",
    "(?i)service ?account": "Create the account, or correct --service-account.",
    "(?i)image": "Check --image or --image-gpu, that it was pushed, and --pull-secret.",
}
_ON_ITS_WAY = ("ContainerCreating", "PodInitializing", "CrashLoopBackOff", None)
_UNCOVERED = r"resource (\S+) unavailable in ClusterQueue"
_NOT_OURS = "Give an image that `t2tflow image` built."


def _trouble(what: str, message: str) -> Fault:
    remedy = next((text for sign, text in _REMEDIES.items() if re.search(sign, message)), "")
    return Fault(f"{what}: {' '.join(message.split()).rstrip('.')}.", remedy)


def container_status(pod: Object) -> Object:
    statuses = pod.get("status", {}).get("containerStatuses") or ()
    return next((status for status in statuses if status["name"] == CONTAINER), {})


def _last_warning(events: Sequence[Object], uids: set[str], reasons: tuple[str, ...]) -> str | None:
    found = [
        event
        for event in events
        if event["involvedObject"].get("uid") in uids and event.get("reason") in reasons
    ]
    latest = max(found, key=lambda event: event.get("lastTimestamp") or "", default=None)
    return latest.get("message") if latest else None


def why_pending(pod: Object, events: Sequence[Object]) -> Fault | None:
    """None while the pod is simply on its way."""
    for condition in pod.get("status", {}).get("conditions") or ():
        if (condition["type"], condition["status"]) == ("PodScheduled", "False"):
            return _trouble("has no node", condition.get("message") or condition.get("reason", ""))
    firsts = pod.get("status", {}).get("initContainerStatuses") or ()
    for status in (*firsts, container_status(pod)):
        waiting = status.get("state", {}).get("waiting", {})
        reason, name = waiting.get("reason"), status.get("name", CONTAINER)
        if name != CONTAINER and (reason == "CrashLoopBackOff" or reason not in _ON_ITS_WAY):
            what = f"waits for its container {name}: {reason}: {waiting.get('message', '')}"
            return Fault(f"{what.rstrip('. :')}.", "Correct --pod-template.")
        if reason in _ON_ITS_WAY:
            continue
        # Kubernetes alternates between these two, which are one trouble.
        if reason in ("ErrImagePull", "ImagePullBackOff"):
            failure = _last_warning(events, {pod["metadata"]["uid"]}, ("Failed",))
            detail = failure if failure and "pull image" in failure else waiting.get("message")
            return _trouble("cannot pull its image", f"{reason}: {detail or ''}")
        return _trouble("cannot start", f"{reason}: {waiting.get('message', '')}")
    reasons = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
    message = _last_warning(events, {pod["metadata"]["uid"]}, reasons)
    return _trouble("cannot start", message) if message else None


def why_delayed(pod: Object, events: Sequence[Object], *, is_replacement: bool) -> Delay | None:
    """What the cluster is doing for a pod, where that may take longer than a start should."""
    own = [e for e in events if e["involvedObject"].get("uid") == pod["metadata"]["uid"]]
    reasons = {event.get("reason") for event in own}

    def containers(reason: str) -> set[str | None]:
        return {e["involvedObject"].get("fieldPath") for e in own if e.get("reason") == reason}

    if "nodeName" in pod["spec"]:
        is_pulling = containers("Pulling") - containers("Pulled") and not why_pending(pod, events)
        return Delay("pulling its image", PROVISIONING_SECONDS) if is_pulling else None
    # A pod that has had a node asks for nothing that the cluster cannot have.
    if reasons & set(_SCALING_UP) or (is_replacement and why_pending(pod, events)):
        return Delay("waiting for a new node", PROVISIONING_SECONDS)
    return None


def queued(queue: str | None) -> Delay:
    return Delay(f"waiting in the queue {queue}" if queue else "suspended", _QUEUE_SECONDS)


def why_never_admitted(job: str, workload: Object, events: Sequence[Object]) -> Fault | None:
    """Kueue keeps a job waiting for good, if its queue has no quota at all for a resource."""
    for event in events:
        about, message = event["involvedObject"], event.get("message", "")
        is_ours = about.get("kind") == "Workload" and job in about.get("name", "")
        is_new = (event.get("lastTimestamp") or "") >= workload["metadata"]["creationTimestamp"]
        if is_ours and is_new and (found := re.search(_UNCOVERED, message)):
            return Fault(
                f"will never be admitted: {found[0]}.",
                f"Have the ClusterQueue cover {found[1]}, or set that request to null in a "
                "--pod-template.",
                retryable=False,
            )
    return None


def why_no_group(workload: Object, pod: Object | None) -> Fault | None:
    if is_suspended(workload):
        return Fault(
            "cannot be queued with the others: Kueue has taken its Job by itself.",
            "Use a namespace with no LocalQueue named default and no manageJobsWithoutQueueName, "
            "or --backend tfjob.",
            retryable=False,
        )
    if pod and MANAGED_LABEL not in pod["metadata"]["labels"]:
        return Fault(
            "cannot be queued: Kueue has not taken up its pod.",
            "Turn on Kueue's integration for pods in this namespace. If it is on, upgrade Kueue: "
            "older ones pass over a Job's pods. Or use --backend tfjob.",
            retryable=False,
        )
    return None


def why_no_pod(workload: Object, events: Sequence[Object]) -> Fault | None:
    uids = {workload["metadata"]["uid"]}
    message = _last_warning(events, uids, ("FailedCreate", "FailedCreatePod"))
    return _trouble("gets no pod", message) if message else None


def why_taken(pod: Object) -> Fault | None:
    """Why the cluster is taking a pod away, through no fault of the pod's."""
    status = pod.get("status", {})
    has_failed = status.get("phase") == "Failed"
    if has_failed and status.get("reason") == "Evicted":
        # By its node, for the memory or the disk that it used. That would repeat.
        return None
    target = condition(pod, "DisruptionTarget", "TerminationTarget")
    if target and target["type"] == "TerminationTarget":
        return Fault("was preempted by Kueue.", is_disruption=True)
    if "deletionTimestamp" in pod["metadata"] or (has_failed and target):
        what = _DISRUPTIONS.get(target.get("reason", "")) if target else None
        return Fault(what, is_disruption=True) if what else LOST_ITS_POD
    if has_failed and (reason := status.get("reason", "")).startswith(_REJECTIONS):
        return Fault(f"was turned away by its node ({reason}).", is_disruption=True)
    return None


def has_yet_to_say_why(pod: Object) -> bool:
    """A node that shuts down reports a container's end first, and the cause with the pod's end."""
    terminated = container_status(pod).get("state", {}).get("terminated", {})
    was_signalled = terminated.get("exitCode") in (137, 143)
    return was_signalled and pod["status"].get("phase") == "Running"


def why_over(workload: Object | None) -> Fault | None:
    """Why Kubernetes will run the job no further, unless a pod's own end says more."""
    if workload is None:
        return Fault("is gone: its job was deleted.", "The same command goes on.", False)
    failure = condition(workload, "Failed", "FailureTarget")
    if not failure or failure.get("reason") == "PodFailurePolicy":
        return None
    # The operator's words for any pod that is deleted while it runs.
    if "replica(s) failed" in failure.get("message", ""):
        return None
    return Fault(f"was given up by Kubernetes: {failure.get('message')}", "", False)


def why_ended(pod: Object, terminated: Object, last_words: Sequence[str]) -> Fault | None:
    """`last_words` are given only if the container never spoke as t2tflow."""
    status, reason = pod.get("status", {}), terminated.get("reason")
    if status.get("phase") == "Failed" and status.get("reason"):
        return _trouble(f"was {status['reason'].lower()} by its node", status.get("message", ""))
    # Status 137 alone may be any SIGKILL.
    if reason == "OOMKilled":
        return Fault("ran out of memory.", "Raise --memory, or lower batch_size.")
    if reason in ("StartError", "ContainerCannotRun"):
        return Fault(f"cannot run its command: {terminated.get('message')}", _NOT_OURS, False)
    if last_words and 0 < terminated.get("exitCode", 0) < 128:
        return Fault(f"failed before t2tflow started: {' '.join(last_words)}", _NOT_OURS, False)
    return None


def condition(workload: Object, *kinds: str) -> Object | None:
    conditions = workload.get("status", {}).get("conditions") or ()
    return next((c for c in conditions if c["type"] in kinds and c["status"] == "True"), None)


def is_ready(pod: Object) -> bool:
    conditions = pod.get("status", {}).get("conditions") or ()
    return ("Ready", "False") not in ((c["type"], c["status"]) for c in conditions)


def has_lost_its_node(pod: Object) -> bool:
    """The node controller marks such a pod as not ready, and leaves its containers as they were."""
    return not is_ready(pod) and condition(pod, "ContainersReady") is not None


def is_gone(pod: Object) -> bool:
    """Nothing is waited for but a finalizer."""
    return bool(pod["metadata"].get("deletionGracePeriodSeconds") == 0)


def is_suspended(workload: Object) -> bool:
    return bool(workload["spec"].get("runPolicy", workload["spec"]).get("suspend"))


def is_over(workload: Object) -> bool:
    return bool(why_over(workload) or condition(workload, "Succeeded", "Complete"))


def has_ended(workload: Object) -> bool:
    return condition(workload, "Succeeded", "Complete", "Failed") is not None
