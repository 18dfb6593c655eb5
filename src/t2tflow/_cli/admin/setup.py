"""The namespace, permissions and secrets that runs need.

Finds, creates and deletes a GKE cluster through `gcloud`.
"""

import base64
import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from t2tflow._backends.kubernetes.api import Api, Object
from t2tflow._cli.admin.tools import run_tool
from t2tflow.errors import InputError
from t2tflow.params import Params

ACCOUNT = "t2tflow"
# All that a flow asks of the API: group, resource and verbs. Pods need nothing.
PERMISSIONS = (
    ("kubeflow.org", "tfjobs", ("create", "get", "list", "patch", "delete")),
    ("batch", "jobs", ("create", "get", "list", "patch", "delete")),
    ("kueue.x-k8s.io", "localqueues", ("get",)),
    ("networking.k8s.io", "networkpolicies", ("create", "list", "patch", "delete")),
    ("", "services", ("create", "list", "patch", "delete")),
    ("", "pods", ("list", "delete")),
    ("", "pods/log", ("get",)),
    ("", "events", ("list",)),
)
MARK = {"app.kubernetes.io/created-by": "t2tflow-setup"}
_SELECTOR = "=".join(*MARK.items())
_RBAC = "rbac.authorization.k8s.io"
# Kubernetes puts these into every namespace.
_FURNITURE = {("serviceaccounts", "default"), ("configmaps", "kube-root-ca.crt")}
_LARGEST_KEY_BYTES = 1 << 16


def read_key(path: Path) -> str:
    try:
        with path.expanduser().open("rb") as file:
            text = file.read(_LARGEST_KEY_BYTES).decode("utf-8-sig")
        is_key = isinstance(key := json.loads(text), dict) and "type" in key
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.", "Check the path.") from None
    except ValueError:
        is_key = False
    if not is_key:
        raise InputError(
            f"{path} is not a Google key file.",
            "Give the JSON file that `gcloud iam service-accounts keys create` writes.",
        )
    return text


def marked(namespace: str, version: str, kind: str, name: str, **fields: object) -> Object:
    place = {} if kind == "Namespace" else {"namespace": namespace}
    metadata = {"name": name, **place, "labels": dict(MARK)}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **fields}


def manifests(params: Params, key: str | None, registry: str | None) -> list[Object]:
    make = functools.partial(marked, params.namespace)
    rules = [{"apiGroups": [g], "resources": [r], "verbs": list(v)} for g, r, v in PERMISSIONS]
    objects = [
        make("v1", "Namespace", params.namespace),
        make("v1", "ServiceAccount", ACCOUNT),
        make(f"{_RBAC}/v1", "Role", ACCOUNT, rules=rules),
        make(
            f"{_RBAC}/v1",
            "RoleBinding",
            ACCOUNT,
            roleRef={"apiGroup": _RBAC, "kind": "Role", "name": ACCOUNT},
            subjects=[{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": params.namespace}],
        ),
    ]
    if key and params.gcp_secret:
        objects.append(make("v1", "Secret", params.gcp_secret, data={"key.json": _encoded(key)}))
    if key and registry and params.pull_secret:
        login = json.dumps({"auths": {registry: {"auth": _encoded(f"_json_key:{key}")}}})
        data, kind = {".dockerconfigjson": _encoded(login)}, "kubernetes.io/dockerconfigjson"
        objects.append(make("v1", "Secret", params.pull_secret, type=kind, data=data))
    return objects


def without_secrets(manifest: Object) -> Object:
    if manifest["kind"] != "Secret":
        return manifest
    return manifest | {"data": dict.fromkeys(manifest["data"], "(from the key file)")}


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _title(found: Object) -> str:
    return f"{found['kind']} {found['metadata']['name']}"


def is_ours(found: Object) -> bool:
    return MARK.items() <= dict(found["metadata"].get("labels", {})).items()


def apply(api: Api, objects: list[Object]) -> Iterator[str]:
    """Create what is missing. What an earlier set-up made is brought up to date."""
    for manifest in objects:
        found = api.get(manifest["kind"], manifest["metadata"]["name"])
        content: Object = {name: manifest[name] for name in ("rules", "data") if name in manifest}
        if found is None:
            api.create(manifest)
            yield f"created    {_title(manifest)}"
        elif all(found.get(name) == value for name, value in content.items()):
            yield f"unchanged  {_title(manifest)}"
        elif is_ours(found):
            api.patch(found, content)
            yield f"updated    {_title(manifest)}"
        else:
            yield f"kept       {_title(manifest)}: it differs, and setup did not create it"


def remove(api: Api, *, dry_run: bool) -> Iterator[str]:
    verb = "would remove" if dry_run else "removed   "
    kinds = ("Deployment", "Secret", "RoleBinding", "Role", "ServiceAccount")
    doomed = [found for kind in kinds for found in api.find(kind, labelSelector=_SELECTOR)]
    namespace = api.get("Namespace", api.namespace)
    if namespace and is_ours(namespace):
        # Deleting a namespace deletes all that is in it.
        if others := _foreign_contents(api):
            yield f"kept       {_title(namespace)}: it also holds {', '.join(others[:5])}"
        else:
            doomed.append(namespace)
    for found in doomed:
        if not dry_run:
            api.delete(found)
        yield f"{verb} {_title(found)}"


def _foreign_contents(api: Api) -> list[str]:
    groups = json.loads(api.send("GET", "/apis"))["groups"]
    versions = [f"/apis/{group['preferredVersion']['groupVersion']}" for group in groups]
    contents = [
        (resource["name"], item)
        for version in ("/api/v1", *versions)
        for resource in json.loads(api.send("GET", version))["resources"]
        if resource["namespaced"] and {"list", "delete"} <= set(resource["verbs"])
        if resource["name"] != "events"
        for item in api.items(f"{version}/namespaces/{api.namespace}/{resource['name']}")
    ]
    # The worker's pods and ReplicaSets have its mark. What a network plugin adds to a pod may not.
    ours = {item["metadata"].get("uid") for _, item in contents if is_ours(item)}
    return [
        f"{resource}/{item['metadata']['name']}"
        for resource, item in contents
        if not is_ours(item) and (resource, item["metadata"]["name"]) not in _FURNITURE
        if not any(owner["uid"] in ours for owner in item["metadata"].get("ownerReferences", ()))
    ]


def other_namespaces(api: Api) -> list[str]:
    """Those that hold someone's work, as far as their names and contents tell."""
    names = (found["metadata"]["name"] for found in api.find("Namespace"))
    return [
        name
        for name in names
        if not name.startswith(("kube-", "gke-", "gmp-"))
        if name not in ("default", api.namespace) or _holds_work(api, name)
    ]


def _holds_work(api: Api, namespace: str) -> bool:
    resources = ("pods", "persistentvolumeclaims")
    paths = (f"/api/v1/namespaces/{namespace}/{name}" for name in resources)
    return any(not is_ours(item) for path in paths for item in api.items(path))


_MARK = "created-by", "t2tflow"
_QUICK_SECONDS, _SLOW_SECONDS = 120, 2400


@dataclass(frozen=True)
class GkeCluster:
    project: str
    zone: str
    name: str
    machine_type: str
    nodes: int

    def __post_init__(self) -> None:
        if self.nodes < 1:
            raise InputError("--nodes is below 1.", "Give the number of nodes to create.")
        for value in (self.project, self.zone, self.name, self.machine_type):
            if not re.fullmatch(r"[a-z][-a-z0-9.:]*", value):
                raise InputError(
                    f"{value!r} is not a name on Google Cloud.",
                    "Use lower-case letters, digits and hyphens.",
                )

    @property
    def context(self) -> str:
        """The name that gcloud gives it in the kubeconfig."""
        return f"gke_{self.project}_{self.zone}_{self.name}"

    def command(self, verb: str, *options: str) -> list[str]:
        named = [] if verb == "list" else [self.name]
        where = [f"--project={self.project}", f"--location={self.zone}"]
        return ["gcloud", "container", "clusters", verb, *named, *where, "--quiet", *options]

    def create_command(self) -> list[str]:
        return self.command(
            "create",
            f"--machine-type={self.machine_type}",
            f"--num-nodes={self.nodes}",
            # Without it, GKE accepts a NetworkPolicy and ignores it.
            "--enable-dataplane-v2",
            "--enable-ip-alias",
            f"--workload-pool={self.project}.svc.id.goog",
            f"--labels={'='.join(_MARK)}",
        )

    def find(self) -> dict[str, Any] | None:
        listed = run_tool(self.command("list", "--format=json"), _QUICK_SECONDS, capture=True)
        return next((item for item in json.loads(listed) if item["name"] == self.name), None)

    def create(self) -> None:
        run_tool(self.create_command(), _SLOW_SECONDS)

    def sign_in(self) -> None:
        run_tool(self.command("get-credentials"), _QUICK_SECONDS)

    @staticmethod
    def is_ours(found: dict[str, Any]) -> bool:
        return _MARK in dict(found.get("resourceLabels", {})).items()

    def delete(self) -> None:
        run_tool(self.command("delete"), _SLOW_SECONDS)
