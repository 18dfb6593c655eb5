"""Checks this machine, the directories and the cluster, and names a remedy for each problem."""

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
from t2tflow._backends.kubernetes.pod_template import read_templates
from t2tflow._cli.admin.setup import PERMISSIONS
from t2tflow._config.cores import core_count
from t2tflow._diagnostics.explanations import explain_os_error
from t2tflow._run.planning.cluster import Shape, gpus_wanted
from t2tflow._storage import BucketPath, Location, locate
from t2tflow.errors import InputError, T2TFlowError
from t2tflow.params import Params

_GPU = "nvidia.com/gpu"
_FEWEST_FREE_BYTES = 1 << 30


@dataclass(frozen=True)
class CheckResult:
    subject: str
    verdict: Literal["ok", "warning", "problem"]
    text: str
    remedy: str = ""


class _UncertainError(T2TFlowError):
    """A run may work all the same."""


def _check(subject: str, check: Callable[[], str]) -> CheckResult:
    try:
        return CheckResult(subject, "ok", check())
    except _UncertainError as error:
        return CheckResult(subject, "warning", error.cause, error.remedy)
    except ApiError as error:
        if error.status == 403 and subject != "permissions":
            return CheckResult(subject, "warning", "not checked: this account may not look.")
        return CheckResult(subject, "problem", error.cause, error.remedy)
    except T2TFlowError as error:
        return CheckResult(subject, "problem", error.cause, error.remedy)
    except OSError as error:
        explained = explain_os_error(error)
        return CheckResult(subject, "problem", explained.cause, explained.remedy)


def examine(params: Params, count_models: Callable[[], int]) -> Iterator[CheckResult]:
    yield _check(
        "machine", lambda: f"{core_count()} cores; T2T loads, with {count_models()} models"
    )
    backend = backend_class(params.backend)(Path(), params)
    for subject, name in (("data-dir", params.data_dir), ("output-dir", params.output_dir)):
        if name:
            yield _check(subject, functools.partial(_directory, backend, locate(name)))
    if not isinstance(backend, KubernetesBackend):
        yield _check(
            "GPUs", lambda: f"{len(backend.take_gpus(gpus_wanted(params, None)))} asked for"
        )
        return
    connect = functools.cache(lambda: Api(params.namespace, params.kube_context, patience=2))
    cluster = _check("cluster", lambda: _version(connect()))
    yield cluster
    if cluster.verdict != "problem":
        for subject, check in _CLUSTER_CHECKS.items():
            yield _check(subject, functools.partial(check, connect(), params))


def _directory(backend: Backend, place: Location) -> str:
    backend.require_reach("the directory", place, to_write=True)
    if isinstance(place, BucketPath):
        place.is_dir()
        probe = place / f".t2tflow-doctor-{uuid.uuid4().hex}"
        probe.write_bytes(b"probe", if_generation=0)
        probe.read_bytes()
        probe.unlink()
        return f"{place} can be listed, written, read and deleted from"
    nearest = next(parent for parent in (place, *place.parents) if parent.exists())
    tempfile.TemporaryFile(dir=nearest).close()
    return _free_space(nearest)


def _free_space(directory: Path) -> str:
    free = shutil.disk_usage(directory).free
    if free < _FEWEST_FREE_BYTES:
        raise _UncertainError(f"Only {free >> 20} MiB are free in {directory}.", "Free some space.")
    return f"writable, with {free >> 30} GiB free"


def _version(api: Api) -> str:
    return f"Kubernetes {json.loads(api.send('GET', '/version'))['gitVersion']}"


def _namespace(api: Api, _params: Params) -> str:
    if api.get("Namespace", api.namespace) is None:
        raise InputError(f"There is no namespace {api.namespace}.", "`t2tflow setup` creates it.")
    return api.namespace


def _permissions(api: Api, params: Params) -> str:
    def may(group: str, resource: str, verb: str) -> bool:
        name, _, part = resource.partition("/")
        wish = {"group": group, "resource": name, "subresource": part, "verb": verb}
        review = api.create(
            {
                "apiVersion": "authorization.k8s.io/v1",
                "kind": "SelfSubjectAccessReview",
                "spec": {"resourceAttributes": wish | {"namespace": api.namespace}},
            }
        )
        return bool(review and review["status"]["allowed"])

    unused = {"jobs" if params.backend == "tfjob" else "tfjobs", "localqueues"}
    lacking = [
        f"{verb} {resource}"
        for group, resource, verbs in PERMISSIONS
        for verb in verbs
        if resource not in unused and not may(group, resource, verb)
    ]
    if lacking:
        raise InputError(
            f"This account may not {', '.join(lacking)}.",
            "Have an administrator run `t2tflow setup`, again after an upgrade, and bind this "
            "account to the role t2tflow.",
        )
    return "all that a run needs"


def _operator(api: Api, params: Params) -> str:
    if params.backend != "tfjob":
        return "not needed"
    remedy = "Install Kubeflow's training operator v1, or use --backend job."
    if not api.serves_tfjobs():
        raise InputError("This cluster does not have the TFJob kind.", remedy)
    pods = api.items("/api/v1/pods", fieldSelector="status.phase=Running")
    names = [pod["metadata"]["name"] for pod in pods]
    if not any("training-operator" in name or "tf-job-operator" in name for name in names):
        raise _UncertainError("The TFJob kind is there, but no operator's pod was found.", remedy)
    return "running"


def _secrets(api: Api, params: Params) -> str:
    def find(name: str) -> Object | None:
        return api.get("Secret", name)

    given = params.model_dump_json()
    gcp_secret = params._gcp_secret_for(given)
    pull_secret = params._pull_secret_for(params.image, given)
    if gcp_secret and "key.json" not in (find(gcp_secret) or {}).get("data", ()):
        raise InputError(
            f"There is no secret {gcp_secret} with a key.json.",
            "`t2tflow setup --key-file` creates it. With Workload Identity, give --gcp-secret ''.",
        )
    for name in params.env_secret or ():
        if not find(name):
            raise InputError(f"There is no secret {name}.", "Create it, or correct --env-secret.")
    if pull_secret and not find(pull_secret):
        raise _UncertainError(
            f"There is no pull secret {pull_secret}. Nodes will pull as themselves.",
            "`t2tflow setup --key-file --registry` creates it, or give --pull-secret ''.",
        )
    return "in place" if gcp_secret or pull_secret or params.env_secret else "not needed"


def _queue(api: Api, params: Params) -> str:
    checks.check_queue(api, params)
    return params.queue or "not needed"


def _templates(api: Api, params: Params) -> str:
    checks.check_templates(api, params, templates := read_templates(params))
    return "accepted" if templates else "none"


def _gpus(api: Api, params: Params) -> str:
    selector = ",".join(map("=".join, (params.node_selector or {}).items()))
    free = {
        node["metadata"]["name"]: int(node["status"].get("allocatable", {}).get(_GPU, 0))
        for node in api.find("Node", labelSelector=selector)
        if not node["spec"].get("unschedulable")
    }
    for pod in api.items(
        "/api/v1/pods", fieldSelector="status.phase!=Succeeded,status.phase!=Failed"
    ):
        if (node := pod["spec"].get("nodeName")) in free:
            limits = (c.get("resources", {}).get("limits", {}) for c in pod["spec"]["containers"])
            free[node] -= sum(int(limit.get(_GPU, 0)) for limit in limits)
    total, shape = sum(free.values()), Shape.of(params)
    wishes = [params.worker_gpu] * shape.trainers + [params.ps_gpu] * shape.parameter_servers
    for wish in sorted(filter(None, wishes), reverse=True):
        roomiest = max(free, key=free.__getitem__, default=None)
        if roomiest is None or free[roomiest] < wish:
            raise InputError(
                f"{sum(wishes)} are asked for, {wish} of them on one node, and {total} are free.",
                "Add GPU nodes, or ask for fewer. An autoscaler may add them once the job waits.",
            )
        free[roomiest] -= wish
    return f"{total} free, {sum(wishes)} asked for"


_CLUSTER_CHECKS: dict[str, Callable[[Api, Params], str]] = {
    "namespace": _namespace,
    "permissions": _permissions,
    "operator": _operator,
    "secrets": _secrets,
    "queue": _queue,
    "templates": _templates,
    "GPUs": _gpus,
}
