"""The checks of `t2tflow doctor`, on this machine, the directories and the cluster.

Each `_check_*` function returns a short summary if all is well. It raises a `T2TFlowError` with a
remedy for a problem, or `_CheckWarningError` for a warning.
"""

import functools
import json
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from t2tflow._backends.base import Backend, backend_class
from t2tflow._backends.kubernetes import backend as checks
from t2tflow._backends.kubernetes.api import Api, ApiError, Object
from t2tflow._backends.kubernetes.backend import KubernetesBackend
from t2tflow._backends.kubernetes.pod_protocol import GPU_RESOURCE
from t2tflow._backends.kubernetes.pod_template import read_templates
from t2tflow._backends.kubernetes.queues import check_queue, uncovered_requests
from t2tflow._cli.admin.setup import PERMISSIONS
from t2tflow._config.cores import core_count
from t2tflow._diagnostics.explanations import explain_os_error
from t2tflow._run.planning.cluster import ClusterShape, training_gpu_count
from t2tflow._run.planning.flows import STAGES_BY_FLOW
from t2tflow._storage import BucketPath, Location, parse_location
from t2tflow.errors import InputError, T2TFlowError
from t2tflow.params import Params

_MIN_FREE_BYTES = 1 << 30


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check, with a remedy if it found something wrong."""

    subject: str
    verdict: Literal["ok", "warning", "problem"]
    text: str
    remedy: str = ""


class _CheckWarningError(T2TFlowError):
    """A finding that is reported as a warning, because a run may work in spite of it."""


def _run_check(subject: str, check: Callable[[], str]) -> CheckResult:
    """Run one check, and turn its summary or its error into a `CheckResult`."""
    try:
        return CheckResult(subject, "ok", check())
    except _CheckWarningError as error:
        return CheckResult(subject, "warning", error.cause, error.remedy)
    except ApiError as error:
        if error.status == 403 and subject != "permissions":
            return CheckResult(subject, "warning", "not checked: this account lacks permission.")
        return CheckResult(subject, "problem", error.cause, error.remedy)
    except T2TFlowError as error:
        return CheckResult(subject, "problem", error.cause, error.remedy)
    except OSError as error:
        explained = explain_os_error(error)
        return CheckResult(subject, "problem", explained.cause, explained.remedy)


def run_checks(params: Params, count_models: Callable[[], int]) -> Iterator[CheckResult]:
    """Yield the result of each check that applies to `params`.

    `count_models` loads T2T and returns its number of registered models.
    """
    yield _run_check(
        "machine", lambda: f"{core_count()} cores; T2T loads, with {count_models()} models"
    )
    backend = backend_class(params.backend)(Path(), params)
    for subject, name in (("data-dir", params.data_dir), ("output-dir", params.output_dir)):
        if name:
            yield _run_check(
                subject, functools.partial(_check_directory, backend, parse_location(name))
            )

    if not isinstance(backend, KubernetesBackend):
        yield _run_check(
            "GPUs", lambda: f"{len(backend.take_gpus(training_gpu_count(params, None)))} asked for"
        )
        return

    connect = functools.cache(lambda: Api(params.namespace, params.kube_context, retry_seconds=2))
    cluster = _run_check("cluster", lambda: _check_version(connect()))
    yield cluster
    if cluster.verdict != "problem":
        for subject, check in _CLUSTER_CHECKS.items():
            yield _run_check(subject, functools.partial(check, connect(), params))


def _check_directory(backend: Backend, path: Location) -> str:
    """Check that the back end can reach a directory, and that this machine can write to it."""
    backend.require_reach("the directory", path, to_write=True)
    if isinstance(path, BucketPath):
        path.is_dir()
        probe = path / f".t2tflow-doctor-{uuid.uuid4().hex}"
        probe.write_bytes(b"probe", if_generation=0)
        probe.read_bytes()
        probe.unlink()
        return f"{path} can be listed, written, read and deleted from"
    nearest = next(parent for parent in (path, *path.parents) if parent.exists())
    tempfile.TemporaryFile(dir=nearest).close()
    return _check_free_space(nearest)


def _check_free_space(directory: Path) -> str:
    """Report a directory's free space, and warn if there is little."""
    free = shutil.disk_usage(directory).free
    if free < _MIN_FREE_BYTES:
        raise _CheckWarningError(
            f"Only {free >> 20} MiB are free in {directory}.", "Free some space."
        )
    return f"writable, with {free >> 30} GiB free"


def _check_version(api: Api) -> str:
    """Report the cluster's Kubernetes version, which shows that its API is reachable."""
    return f"Kubernetes {json.loads(api.send('GET', '/version'))['gitVersion']}"


def _check_namespace(api: Api, _params: Params) -> str:
    """Check that the namespace exists."""
    if api.get("Namespace", api.namespace) is None:
        raise InputError(f"There is no namespace {api.namespace}.", "`t2tflow setup` creates it.")
    return api.namespace


def _check_permissions(api: Api, params: Params) -> str:
    """Check that this account may make each API call that a run needs."""
    unused = {"jobs" if params.backend == "tfjob" else "tfjobs"}
    if not params.queue:
        unused |= {"localqueues", "workloads"}
    missing = [
        f"{verb} {resource}"
        for group, resource, verbs in PERMISSIONS
        for verb in verbs
        if resource not in unused and not api.is_allowed(group, resource, verb)
    ]
    if missing:
        raise InputError(
            f"This account may not {', '.join(missing)}.",
            "Have an administrator run `t2tflow setup`, again after an upgrade, and bind this "
            "account to the role t2tflow.",
        )
    return "all that a run needs"


def _check_operator(api: Api, params: Params) -> str:
    """Check that Kubeflow's training operator is running, if the back end is `tfjob`."""
    if params.backend != "tfjob":
        return "not needed"
    remedy = "Install Kubeflow's training operator v1, or use --backend job."
    if not api.serves_tfjobs():
        raise InputError("This cluster does not have the TFJob kind.", remedy)
    pods = api.items("/api/v1/pods", fieldSelector="status.phase=Running")
    names = [pod["metadata"]["name"] for pod in pods]
    if not any("training-operator" in name or "tf-job-operator" in name for name in names):
        raise _CheckWarningError(
            "The TFJob kind is there, but no operator's pod was found.", remedy
        )
    return "running"


def _check_secrets(api: Api, params: Params) -> str:
    """Check that the secrets exist which a run with `params` would use."""

    def find(name: str) -> Object | None:
        return api.get("Secret", name)

    params_json = params.model_dump_json()
    gcp_secret = params._gcp_secret_for(params_json)
    pull_secret = params._pull_secret_for(params.image, params_json)
    if gcp_secret and "key.json" not in (find(gcp_secret) or {}).get("data", ()):
        raise InputError(
            f"There is no secret {gcp_secret} with a key.json.",
            "`t2tflow setup --key-file` creates it. With Workload Identity, give --gcp-secret ''.",
        )

    for name in params.env_secret or ():
        if not find(name):
            raise InputError(f"There is no secret {name}.", "Create it, or correct --env-secret.")

    if pull_secret and not find(pull_secret):
        raise _CheckWarningError(
            f"There is no pull secret {pull_secret}. Nodes will pull as themselves.",
            "`t2tflow setup --key-file --registry` creates it, or give --pull-secret ''.",
        )
    return "in place" if gcp_secret or pull_secret or params.env_secret else "not needed"


def _check_queue(api: Api, params: Params) -> str:
    """Check the queue that the jobs would wait in: `--queue`, or the namespace's default one."""
    stages = STAGES_BY_FLOW["pipeline"]
    queue = check_queue(api, params, stages)
    if queue is None:
        return "not needed"
    if queue.status is None:
        raise _CheckWarningError(
            f"{queue.name} is not checked: this account lacks permission.",
            api.remedy_for_status(403),
        )
    if not queue.resources:
        raise _CheckWarningError(
            f"{queue.name} lists no resources.", "Check that Kueue runs, and its ClusterQueue."
        )
    if uncovered := uncovered_requests(queue, params, stages):
        raise _CheckWarningError(
            f"{queue.name} has no quota for {', '.join(uncovered)}.",
            "Unless Kueue is configured to do without, a job that requests it fails at once.",
        )
    return f"{queue.name} is active, and covers {', '.join(sorted(queue.resources))}"


def _check_templates(api: Api, params: Params) -> str:
    """Check that the cluster accepts the user's pod templates, if there are any."""
    checks.check_templates(api, params, templates := read_templates(params))
    return "accepted" if templates else "none"


def _check_gpus(api: Api, params: Params) -> str:
    """Check that each replica's GPU request fits on a node, placing the largest requests first."""
    selector = ",".join(map("=".join, (params.node_selector or {}).items()))
    free = {
        node["metadata"]["name"]: int(node["status"].get("allocatable", {}).get(GPU_RESOURCE, 0))
        for node in api.find("Node", labelSelector=selector)
        if not node["spec"].get("unschedulable")
    }
    # A queued job waits for the GPUs that are in use.
    is_running = "status.phase!=Succeeded,status.phase!=Failed"
    pods = [] if params.queue else api.items("/api/v1/pods", fieldSelector=is_running)
    state = "installed" if params.queue else "free"
    for pod in pods:
        if (node := pod["spec"].get("nodeName")) in free:
            limits = (
                container.get("resources", {}).get("limits", {})
                for container in pod["spec"]["containers"]
            )
            free[node] -= sum(int(limit.get(GPU_RESOURCE, 0)) for limit in limits)

    total = sum(free.values())
    shape = ClusterShape.from_params(params)
    requests = [params.worker_gpu] * shape.trainers + [params.ps_gpu] * shape.parameter_servers
    for request in sorted(filter(None, requests), reverse=True):
        best_node = max(free, key=free.__getitem__, default=None)
        if best_node is None or free[best_node] < request:
            raise InputError(
                f"{sum(requests)} are asked for, {request} of them on one node, "
                f"and {total} are {state}.",
                "Add GPU nodes, or ask for fewer. An autoscaler may add them once the job waits.",
            )
        free[best_node] -= request

    return f"{total} {state}, {sum(requests)} asked for"


_CLUSTER_CHECKS: dict[str, Callable[[Api, Params], str]] = {
    "namespace": _check_namespace,
    "permissions": _check_permissions,
    "operator": _check_operator,
    "secrets": _check_secrets,
    "queue": _check_queue,
    "templates": _check_templates,
    "GPUs": _check_gpus,
}
