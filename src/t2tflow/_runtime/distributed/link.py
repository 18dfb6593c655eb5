"""A trainer's link to its cluster: where its operations go, its sessions, and its waits.

Which device of a cluster each operation goes to.
"""

import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import tensorflow.compat.v1 as tf

from t2tflow._config.job import Failure
from t2tflow._config.requests import Train
from t2tflow._diagnostics.explanations import summarize
from t2tflow._records.run_dir import RunDir
from t2tflow._runtime.channel import Channel, StoppedError
from t2tflow._runtime.distributed.server import DEFAULT_CONTAINER, split_address, start_server
from t2tflow._runtime.gpus import gpus_by_task, require_on_server
from t2tflow.errors import InputError, RunFailedError
from t2tflow.role import Role

_VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")


def placement(own_task: str, hosts: Sequence[str], gpus_each: int) -> Callable[[Any], str]:
    """A device function: variables go to the hosts' emptiest device, and all else stays here."""
    kinds = [f"GPU:{index}" for index in range(gpus_each)] or ["CPU:0"]
    loads = {f"{host}/device:{kind}": 0 for kind in kinds for host in hosts}
    own = tf.DeviceSpec.from_string(own_task)

    def place(operation: Any) -> str:
        if operation.type not in _VARIABLE_OPS:
            wanted = tf.DeviceSpec.from_string(operation.device)
            return str(own.make_merged_spec(wanted).to_string())
        device = min(loads, key=loads.__getitem__)
        loads[device] += tf.TensorShape(operation.get_attr("shape")).num_elements() or 1
        return device

    return place


# What a session raises when a server has gone away, or has come back empty.
CLUSTER_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.UnavailableError,
)
_QUIET_SECONDS = 1.0
_RECORD_SECONDS = 1.0
_BARE_SERVER_SECONDS = 30.0
_MISSED_PROBES = 3


class TrainingEndedError(Exception):
    """The leader has finished, so there is nothing left to wait for."""


class Link:
    def __init__(self, request: Train, role: Role, config: Any, channel: Channel) -> None:
        self.role, self._request, self._channel = role, request, channel
        self._config = tf.ConfigProto()
        self._config.CopyFrom(config)
        # A follower waits longer, so that it is the leader who names a missing replica.
        self.patience = request.membership.patience * (1 if role.leads else 2)
        self._config.operation_timeout_in_ms = int(self.patience * 1000)
        self._trouble_began: float | None = None
        self._batches_at_trouble = -1
        self._next_look_at_records = 0.0
        # Bare servers are inspected below. Others may start later, so that waits for a session.
        self._inspects_hosts = role.leads and bool(role.parameter_servers)
        if bare := request.bare_servers:
            self.container, self._target = bare.container, f"grpc://{role.address}"
            self._needed = {f"the server {self._target}": str(role.address)}
            self.hosts = [f"/job:ps/task:{index}" for index in range(bare.num_ps)]
            self.own_task = self._inspect_bare_server(bare.num_ps)
            threading.Thread(target=self._watch_bare_server, daemon=True).start()
        else:
            allow_open_ports = request.membership.allow_open_ports
            self._server = start_server(role, config, channel, allow_open_ports=allow_open_ports)
            self.container, self._target = DEFAULT_CONTAINER, self._server.target
            self._needed = {f"ps-{i}": address for i, address in enumerate(role.parameter_servers)}
            self.hosts = [f"/job:ps/task:{index}" for index in range(len(self._needed))]
            self.own_task = f"/job:worker/task:{role.trainer_index}"
            if not self.hosts:
                self._needed, self.hosts = {"the leader": role.trainers[0]}, ["/job:worker/task:0"]
        # Trainers must not depend on each other, or one that is down would stop them all.
        self._config.device_filters.extend([*self.hosts, self.own_task])

    def trainer_name(self, place: int) -> str:
        index = place - bool(self.role.master)
        return "master-0" if index < 0 else f"worker-{index}"

    def placement(self) -> Callable[[Any], str]:
        return placement(self.own_task, self.hosts, self._request.membership.ps_gpus)

    @contextmanager
    def session(self) -> Iterator[Any]:
        self._wait_for_servers(self.patience)
        if self._inspects_hosts:
            self._inspect_parameter_servers()
        session = tf.Session(self._target, config=self._config)
        try:
            yield session
        finally:
            # Closing talks to every server, and one of them may be gone.
            threading.Thread(target=_close, args=(session,), daemon=True).start()

    def recover_from(self, error: Exception) -> None:
        """Pause before a new session, unless the trouble has gone on without a batch between."""
        now, batches = time.monotonic(), self._channel.heartbeat.batches
        if self._trouble_began is None or batches != self._batches_at_trouble:
            self._trouble_began, self._batches_at_trouble = now, batches
            print(f"Lost the cluster. {summarize(error)}", flush=True)
        elif now - self._trouble_began > self.patience:
            raise RunFailedError(
                f"The cluster did not recover in {self.patience:g} s. {summarize(error)}",
                "See the parameter servers' logs.",
            ) from error
        self._channel.heartbeat.activity = "reconnecting"
        self._check_still_wanted()
        time.sleep(0.5)

    def wait(
        self,
        missing: Callable[[], str | None],
        patience: float | None = None,
        since: float | None = None,
    ) -> None:
        """Poll until `missing` no longer names what is being waited for."""
        heartbeat, began = self._channel.heartbeat, time.monotonic()
        activity, patience = heartbeat.activity, patience or self.patience
        while awaited := missing():
            waited = time.monotonic() - began
            if time.monotonic() - (since or began) > patience:
                raise RunFailedError(
                    f"It waited {patience:g} s for {awaited}.",
                    "Check that it runs, and that every replica is given the same addresses.",
                )
            if waited > _QUIET_SECONDS:
                heartbeat.activity = f"waiting for {awaited}"
                self._check_still_wanted()
            # Short waits are the gaps between steps, where a long sleep would cost speed.
            time.sleep(min(0.1, 0.001 + waited / 10))
        heartbeat.activity = activity

    def release(self) -> None:
        """Free this run's variables on servers that outlive it."""
        if self._request.bare_servers:
            config = tf.ConfigProto(operation_timeout_in_ms=10_000, device_filters=self.hosts)
            with suppress(tf.errors.OpError):
                tf.Session.reset(self._target, [self.container], config)

    def _check_still_wanted(self) -> None:
        if self._channel.stop_requested:
            raise StoppedError
        if self.role.leads or time.monotonic() < self._next_look_at_records:
            return
        self._next_look_at_records = time.monotonic() + _RECORD_SECONDS
        if RunDir(self._request.output_dir).training_ended(self._request.recipe.train_steps):
            raise TrainingEndedError

    def _wait_for_servers(self, patience: float) -> None:
        """TensorFlow would wait for them too, but forever, and without saying for which."""

        def missing() -> str | None:
            absent = (name for name, address in self._needed.items() if not _listens(address))
            return next(absent, None)

        self.wait(missing, patience)

    def _watch_bare_server(self) -> None:
        """A call to a server that has gone is retried until its time-out, and reports nothing."""
        misses = 0
        while misses < _MISSED_PROBES:
            misses = 0 if _listens(str(self.role.address)) else misses + 1
            time.sleep(0.5)
        cause = f"The server {self._target} has gone away."
        self._channel.send(Failure(cause=cause, remedy="Start it again, and then the run."))

    def _devices(self, config: Any) -> list[Any]:
        session = tf.Session(self._target, graph=tf.Graph(), config=config)
        try:
            return [tf.DeviceSpec.from_string(device.name) for device in session.list_devices()]
        finally:
            threading.Thread(target=_close, args=(session,), daemon=True).start()

    def _require_ps_gpus(self, gpus: Mapping[str, int]) -> None:
        for index, host in enumerate(self.hosts):
            wanted = self._request.membership.ps_gpus
            require_on_server(f"ps-{index}", gpus[host], "--ps-gpu", wanted)

    def _inspect_parameter_servers(self) -> None:
        """Replicas that are started one by one may each have been given another --ps-gpu."""
        gpus = gpus_by_task(self._devices(self._config))
        self._require_ps_gpus(gpus)
        self._inspects_hosts = False
        if (most := max(gpus[host] for host in self.hosts)) > self._request.membership.ps_gpus:
            self._channel.note(
                f"A parameter server has {most} GPUs, and the trainers put variables on "
                f"{self._request.membership.ps_gpus}. Give every replica the same --ps-gpu.",
                warning=True,
            )

    def _inspect_bare_server(self, num_ps: int) -> str:
        """The server's own task, after checking that it has the servers and GPUs it should."""
        patience = min(self.patience, _BARE_SERVER_SECONDS)
        self._wait_for_servers(patience)
        config = tf.ConfigProto(
            device_filters=["/job:ps"], operation_timeout_in_ms=int(patience * 1000)
        )
        try:
            devices = self._devices(config)
        except tf.errors.OpError as error:
            raise RunFailedError(
                f"{self._target} or a parameter server does not answer. {summarize(error)}",
                "Start each of them with `t2tflow server`.",
            ) from error
        found = len({device.task for device in devices if device.job == "ps"})
        own = next((device for device in devices if device.job != "ps"), None)
        if own is None:
            raise InputError(f"{self._target} is a parameter server.", "List only worker servers.")
        if found != num_ps:
            raise InputError(
                f"{self._target} has {found} parameter servers, and --num-ps is {num_ps}.",
                f"Give --num-ps {found}.",
            )
        task, gpus = f"/job:{own.job}/task:{own.task}", gpus_by_task(devices)
        require_on_server(self._target, gpus[task], "--worker-gpu", self._request.gpus)
        self._require_ps_gpus(gpus)
        return task


def _listens(address: str) -> bool:
    try:
        socket.create_connection(split_address(address), timeout=2).close()
    except OSError:
        return False
    return True


def _close(session: Any) -> None:
    with suppress(tf.errors.OpError):
        session.close()
