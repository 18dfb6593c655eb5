"""A stand-in for the kubelets of several nodes. It runs a pod's main container, but no sidecars.

Pods share this machine's network, so each host name in `TF_CONFIG` is replaced by a loopback port,
and the runtime binds its server to loopback as it does in a local cluster. Each mount is a local
directory, whose path is substituted in the environment variables that name the mount. A persistent
volume claim is the directory with the same path on this machine.
"""

import base64
import itertools
import math
import os
import re
import shutil
import signal
import sys
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx

from stand_ins.container import Container, expand
from stand_ins.controller import Controller
from stand_ins.node import Node
from t2tflow._backends.local.backend import reserved_ports

IMAGE = "registry.test/t2tflow:current"
_BACK_OFF_SECONDS = 1
_SHUT_DOWN = {"reason": "Terminated", "message": "Pod was terminated: imminent node shutdown."}
_DISRUPTED = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet"}


@dataclass
class Sandbox:
    """The state of one pod on its node: its disk, and a container for each attempt."""

    pod: dict
    disk: Path
    node: Node
    containers: list = field(default_factory=list)
    restart_at: float | None = None
    kill_at: float | None = None
    ended_at: float | None = None

    @property
    def path(self):
        return "/api/v1/namespaces/{namespace}/pods/{name}".format(**self.pod["metadata"])

    def is_named(self, namespace, part_of_name):
        metadata = self.pod["metadata"]
        return metadata["namespace"] == namespace and part_of_name in metadata["name"]


class _Heart(Controller):
    """Send a heartbeat for every node that is neither lost nor removed."""

    pause = 2

    def reconcile(self):
        for found in self.plane.items("/api/v1/nodes"):
            node = self.plane.kubelet.nodes.get(found["metadata"]["name"])
            if node and not node.is_lost and not node.is_removed:
                node.beat(found)


class Kubelet(Controller):
    """Run the pods that are scheduled on the stand-in nodes, and report their status."""

    def __init__(self, plane, home, nodes=4):
        self.home, self.sandboxes, self._ports, self._stack = home, {}, {}, ExitStack()
        self.nodes, self._numbers, self.withholds_logs = {}, itertools.count(), False
        # An image is modeled as the environment variables that its containers start with.
        path = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
        self.images = {IMAGE: path | {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}}
        self.being_pulled = set()
        super().__init__(plane)
        plane.kubelet = self
        self._heart = _Heart(plane)
        for _ in range(nodes):
            self.add_node()

    def add_node(self, gpus=0, **labels):
        name = f"node-{next(self._numbers)}"
        self.nodes[name] = Node(self, name, labels, gpus)
        return self.nodes[name]

    def close(self):
        super().close()
        self._heart.close()
        for node in self.nodes.values():
            node.is_removed = True
            node.close()
        for sandbox in self.sandboxes.values():
            self._destroy(sandbox)
        self._stack.close()

    def find(self, namespace, part_of_name):
        everywhere = list(self.sandboxes.values())
        return [s for s in everywhere if s.is_named(namespace, part_of_name) and not s.node.is_lost]

    def reconcile(self):
        pods = {pod["metadata"]["uid"]: pod for pod in self.plane.items("/api/v1/pods")}
        for uid, sandbox in list(self.sandboxes.items()):
            if sandbox.node.is_removed or (uid not in pods and not sandbox.node.is_lost):
                self._destroy(self.sandboxes.pop(uid))
        for uid, pod in pods.items():
            node = self.nodes.get(pod["spec"].get("nodeName"))
            if node and not node.is_lost and not node.is_removed:
                sandbox = self.sandboxes.setdefault(uid, Sandbox(pod, self.home / uid, node))
                sandbox.pod = pod
                with suppress(httpx.HTTPStatusError):
                    self._advance(sandbox)
        for node in list(self.nodes.values()):
            if node.off_at and not node.is_removed and time.monotonic() > node.off_at + 3:
                node.remove()

    def _advance(self, sandbox):
        pod, is_deleted = sandbox.pod, "deletionTimestamp" in sandbox.pod["metadata"]
        if pod["status"]["phase"] in ("Succeeded", "Failed"):
            return self._confirm_end(sandbox) if is_deleted else None
        must_go = is_deleted or sandbox.node.off_at
        if not sandbox.containers and not must_go and (waiting := self._start(sandbox)):
            return self._report(sandbox, "Pending", {"waiting": waiting})
        code = sandbox.containers[-1].exit_code() if sandbox.containers else 137
        if code is None:
            if must_go:
                self._terminate(sandbox)
            running = {"running": {"startedAt": sandbox.containers[-1].started[:19] + "Z"}}
            return self._report(sandbox, "Running", running, sandbox.containers[:-1])
        if code == 0 or must_go or pod["spec"]["restartPolicy"] == "Never":
            state = {"terminated": {"exitCode": code}}
            # The container's exit is reported first, and the pod's phase only after cleanup.
            self._report(sandbox, "Running", state, sandbox.containers[:-1])
            sandbox.ended_at = sandbox.ended_at or time.monotonic()
            if sandbox.node.off_at and time.monotonic() < sandbox.ended_at + 1.5:
                return None
            self._report(sandbox, "Failed" if code else "Succeeded", state, sandbox.containers[:-1])
        elif sandbox.restart_at is None:
            waiting = {"waiting": {"reason": "CrashLoopBackOff"}}
            self._report(sandbox, "Running", waiting, sandbox.containers)
            sandbox.restart_at = time.monotonic() + _BACK_OFF_SECONDS
        elif time.monotonic() > sandbox.restart_at:
            sandbox.restart_at = None
            self._start(sandbox)
            self._advance(sandbox)
        return None

    def _confirm_end(self, sandbox):
        options = {
            "gracePeriodSeconds": 0,
            "preconditions": {"uid": sandbox.pod["metadata"]["uid"]},
        }
        self.plane.send("DELETE", sandbox.path, options)

    def _terminate(self, sandbox):
        container, now = sandbox.containers[-1], time.monotonic()
        if sandbox.kill_at is None:
            container.process.send_signal(signal.SIGTERM)
        grace = sandbox.pod["metadata"].get("deletionGracePeriodSeconds", math.inf)
        sandbox.kill_at = min(filter(None, (sandbox.kill_at, now + grace, sandbox.node.off_at)))
        if now > sandbox.kill_at:
            container.kill()

    def _report(self, sandbox, phase, state, earlier=()):
        pod, is_ready = sandbox.pod, "running" in state
        container = pod["spec"]["containers"][0]
        status = {
            "name": container["name"],
            "image": container["image"],
            "ready": is_ready,
            "restartCount": max(0, len(sandbox.containers) - 1),
            "state": state,
            "lastState": {"terminated": {"exitCode": earlier[-1].exit_code()}} if earlier else {},
        }
        conditions = [{"type": t, "status": str(is_ready)} for t in ("Ready", "ContainersReady")]
        report = {"phase": phase, "containerStatuses": [status], "conditions": conditions}
        # A node shutdown is not reported until the pod has ended.
        if phase == "Failed" and sandbox.node.off_at:
            report |= _SHUT_DOWN | {"conditions": [*conditions, _DISRUPTED]}
        if not _holds(pod["status"], report):
            changes = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": report}
            self.plane.send("PATCH", f"{sandbox.path}/status", changes, strategic=True)

    def _destroy(self, sandbox):
        for container in sandbox.containers:
            container.kill()
        shutil.rmtree(sandbox.disk, ignore_errors=True)

    def _start(self, sandbox):
        """Start the container, or return why it has to wait."""
        (container,) = sandbox.pod["spec"]["containers"]
        mounts, image = self._mount(sandbox), container["image"]
        if image in self.being_pulled:
            self.plane.tell(sandbox.pod, "Normal", "Pulling", f'Pulling image "{image}"')
        if mounts is None or image in self.being_pulled:
            return {"reason": "ContainerCreating"}
        if image not in self.images:
            message = f'Failed to pull image "{image}": not found'
            return {"reason": "ErrImagePull", "message": message}

        def mapped(text):
            found = (at for at in mounts if f"{text}/".startswith(f"{at}/"))
            return f"{mounts[at]}{text.removeprefix(at)}" if (at := next(found, None)) else text

        variables = {}
        for name in (source["secretRef"]["name"] for source in container.get("envFrom", ())):
            if (secret := self._secret(sandbox.pod, name)) is None:
                message = f'secret "{name}" not found'
                return {"reason": "CreateContainerConfigError", "message": message}
            variables |= {key: value.decode() for key, value in secret.items()}
        for variable in container["env"]:
            value = variable.get("value", "")
            if field := variable.get("valueFrom", {}).get("fieldRef"):
                value = {"status.podIP": "127.0.0.1"}[field["fieldPath"]]
            variables[variable["name"]] = mapped(expand(value, variables))
        command = [expand(word, variables) for word in container["command"] + container["args"]]
        if config := variables.get("TF_CONFIG"):
            variables["TF_CONFIG"] = re.sub(
                r"[\w.-]+\.svc:\d+", lambda found: self._resolve(found[0], sandbox.pod), config
            )
        variables = self.images[image] | variables
        sandbox.containers.append(Container(command, variables, mapped(container["workingDir"])))
        return None

    def _resolve(self, address, pod):
        """Map a pod's DNS name to a loopback address. A resubmitted job gets new addresses."""
        *host, namespace, _ = address.split(".")
        owner = pod["metadata"]["ownerReferences"][0]
        if len(host) == 2:
            # A pod's own name resolves only under a headless service.
            service = self.plane.send("GET", f"/api/v1/namespaces/{namespace}/services/{host[1]}")
            assert service["spec"]["clusterIP"] == "None"
            owner = service["metadata"]
        if (key := (address, owner["uid"])) not in self._ports:
            (self._ports[key],) = self._stack.enter_context(reserved_ports(1))
        return f"127.0.0.1:{self._ports[key]}"

    def _secret(self, pod, name):
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/secrets/{name}"
        if (found := self.plane.admin.get(path)).status_code == 404:
            return None
        entries = found.raise_for_status().json()["data"]
        return {key: base64.b64decode(data) for key, data in entries.items()}

    def _mount(self, sandbox):
        pod, mounts = sandbox.pod, {}
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        for mount in pod["spec"]["containers"][0]["volumeMounts"]:
            volume, directory = volumes[mount["name"]], sandbox.disk / mount["name"]
            if "persistentVolumeClaim" in volume:
                continue
            directory.mkdir(parents=True, exist_ok=True)
            mounts[mount["mountPath"]] = directory
            if name := volume.get("secret", {}).get("secretName"):
                if (secret := self._secret(pod, name)) is None:
                    message = f'MountVolume.SetUp failed: secret "{name}" not found'
                    return self.plane.tell(pod, "Warning", "FailedMount", message)
                for key, data in secret.items():
                    (directory / key).write_bytes(data)
        return mounts


def _holds(whole, part):
    """Return True if `whole` contains everything in `part`, recursively."""
    if isinstance(part, dict):
        return all(_holds((whole or {}).get(key), value) for key, value in part.items())
    if isinstance(part, list):
        return all(any(_holds(found, item) for found in whole or ()) for item in part)
    return whole == part
