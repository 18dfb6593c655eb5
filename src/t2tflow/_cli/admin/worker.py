"""A Prefect worker for the deployments, as a Deployment under the account that set-up creates."""

import ipaddress
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from t2tflow._backends.kubernetes.api import Api, Object
from t2tflow._cli.admin.setup import ACCOUNT, MARK, is_ours, marked
from t2tflow._config.params.kubernetes import SCRATCH
from t2tflow._config.pods import PodBase, literal
from t2tflow.errors import InputError
from t2tflow.params import Params

NAME, POOL = "t2tflow-worker", "t2tflow"
CPU, MEMORY = 1.0, "4Gi"
# The parameters of a run's pods that the worker's pod takes too.
OPTIONS = (
    *("image", "run_as_user", "cpu", "memory", "node_selector", "toleration"),
    *("env", "env_secret", "volume"),
)
# A run that is being cancelled may take 120 s for its checkpoint, and then removes its job.
_GRACE_SECONDS = 180
_DISK = "4Gi"
_HEALTH_PORT = 8080
# After downtime every missed turn starts at once, and each is a process.
_RUNS_AT_ONCE = 4
_CREDENTIALS = ("PREFECT_API_KEY", "PREFECT_API_AUTH_STRING", "PREFECT_CLIENT_CUSTOM_HEADERS")
_URL_REMEDY = (
    "Give the address as a pod reaches it, such as http://prefect-server.prefect.svc:4200/api, or "
    "that of a Prefect Cloud workspace."
)
_SECRET_REMEDY = (
    "Put PREFECT_API_KEY or PREFECT_API_AUTH_STRING in a Kubernetes secret, and give --env-secret."
)


@dataclass(frozen=True)
class Worker:
    params: Params
    api_url: str
    pool: str

    def __post_init__(self) -> None:
        if not self.params.image:
            raise InputError("--image is missing.", "Give the image that `t2tflow image` built.")
        _check_url(self.api_url)
        if not re.fullmatch(r"[^/%&><]+", self.pool) or self.pool != self.pool.strip():
            raise InputError(f"{self.pool!r} cannot name a pool.", "Use letters, digits and -.")
        for name in map(str.upper, self.params.env or ()):
            if name in _CREDENTIALS:
                raise InputError(f"{name} would be stored in the manifest.", _SECRET_REMEDY)
            if name == "PREFECT_API_URL":
                raise InputError(f"--env cannot set {name}.", "Give --prefect-api-url.")

    def install(self, api: Api) -> Iterator[str]:
        def exists(secret: str) -> bool:
            return api.get("Secret", secret) is not None

        wanted, found = self.manifest(exists), api.get("Deployment", NAME)
        if found and not is_ours(found):
            raise InputError(
                f"There is a Deployment {NAME} that setup did not create.",
                "Remove it, or give another --namespace.",
            )
        if found is None:
            api.create(wanted)
            yield f"created    Deployment {NAME}"
        else:
            api.patch(found, _changes(found, wanted))
            # The server fills in defaults and rewrites sizes, so only it can tell what is new.
            is_same = (api.get("Deployment", NAME) or {}).get("spec") == found["spec"]
            yield f"{'unchanged' if is_same else 'updated':<10} Deployment {NAME}"
        mounted = (v.name for v in self._base(exists).volumes().values() if v.kind == "secret")
        for secret in sorted({*(self.params.env_secret or ()), *mounted}):
            if not exists(secret):
                yield f"missing    Secret {secret}: the worker cannot start until you create it"

    def manifest(self, exists: Callable[[str], bool]) -> Object:
        """`exists` tells whether the namespace has the secret of a name."""
        params, base = self.params, self._base(exists)
        pull_secret = self._if_needed("pull_secret", exists)
        pod = {
            **base.spec(self._container(base)),
            "serviceAccountName": ACCOUNT,
            # The pause container is then process 1, and reaps what a killed run leaves.
            "shareProcessNamespace": True,
            "terminationGracePeriodSeconds": _GRACE_SECONDS,
            "imagePullSecrets": [{"name": pull_secret}] if pull_secret else [],
            "nodeSelector": params.node_selector or {},
            "tolerations": base.tolerations(),
        }
        labels = {"app.kubernetes.io/name": NAME, **MARK}
        spec = {
            "replicas": 1,
            # Two pods could not share a volume that only one node may write to.
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }
        return marked(params.namespace, "apps/v1", "Deployment", NAME, spec=spec)

    def _if_needed(self, option: str, exists: Callable[[str], bool]) -> str | None:
        """A pod that mounts a secret which is not there never starts."""
        name: str | None = getattr(self.params, option)
        return name if name and (option in self.params.model_fields_set or exists(name)) else None

    def _base(self, exists: Callable[[str], bool]) -> PodBase:
        return PodBase(self.params, self._if_needed("gcp_secret", exists))

    def _container(self, base: PodBase) -> Object:
        params, memory = self.params, self.params.memory or MEMORY
        variables = {
            "PREFECT_API_URL": self.api_url,
            "PREFECT_WORKER_WEBSERVER_PORT": str(_HEALTH_PORT),
        }
        health = {"httpGet": {"path": "/health", "port": _HEALTH_PORT}, "timeoutSeconds": 10}
        return {
            "name": "worker",
            "image": params.image,
            "command": ["python", "-P", "-m", "t2tflow._prefect.worker"],
            "args": [
                f"--pool={literal(self.pool)}",
                f"--limit={_RUNS_AT_ONCE}",
                *("--type=process", "--with-healthcheck", "--install-policy=never"),
            ],
            "workingDir": SCRATCH,
            "resources": {
                "requests": {
                    "cpu": f"{params.cpu or CPU:.3f}",
                    "memory": memory,
                    "ephemeral-storage": _DISK,
                },
                "limits": {"memory": memory},
            },
            "readinessProbe": health | {"periodSeconds": 10},
            # It also fails while Prefect's server is away, which runs can sit out.
            "livenessProbe": health | {"periodSeconds": 60, "failureThreshold": 20},
            **base.container(variables),
        }


def _check_url(url: str) -> None:
    """No message repeats it, since it may hold a password."""
    if not url:
        raise InputError("--prefect-api-url is missing.", _URL_REMEDY)
    if re.search(r"[@?#]", url):
        raise InputError("--prefect-api-url may hold a password or a token.", _SECRET_REMEDY)
    host = None
    with suppress(ValueError):
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https") and parts.port != 0
        host = parts.hostname if is_http and not re.search(r"\s", url) else None
    if not host or "api" not in parts.path.split("/"):
        raise InputError("--prefect-api-url is not the address of a Prefect API.", _URL_REMEDY)
    is_own = host.rstrip(".").rpartition(".")[2] == "localhost"
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        is_own = address.is_loopback or address.is_unspecified
    if is_own:
        raise InputError(f"In a pod, {host} is the pod itself.", _URL_REMEDY)


def _changes(found: Object, wanted: Object) -> Object:
    """A merge patch replaces lists, and keeps each key of a map that it does not set to null."""
    pod, before = wanted["spec"]["template"]["spec"], found["spec"]["template"]["spec"]
    selector = dict.fromkeys(before.get("nodeSelector", ())) | pod["nodeSelector"]
    return {"spec": {"template": {"spec": pod | {"nodeSelector": selector}}}}
