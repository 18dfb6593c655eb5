"""Connects a trainer to its cluster: device placement, sessions, and waiting for other replicas.

A host is a task that holds shared variables: each parameter server, or else the leader. Bare
servers are long-running TensorFlow servers from `t2tflow server`, which a trainer uses in place of
a server of its own.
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
from t2tflow._diagnostics.explanations import summarize_error
from t2tflow._records.run_dir import RunDir
from t2tflow._runtime.channel import Channel, StoppedError
from t2tflow._runtime.distributed.server import DEFAULT_CONTAINER, split_address, start_server
from t2tflow._runtime.gpus import count_gpus_by_task, require_server_gpus
from t2tflow.errors import InputError, RunFailedError
from t2tflow.role import Role

_VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")
# What a session raises when a server has gone away, or has come back empty.
CLUSTER_ERRORS = (
    tf.errors.AbortedError,
    tf.errors.CancelledError,
    tf.errors.DeadlineExceededError,
    tf.errors.FailedPreconditionError,
    tf.errors.UnavailableError,
)
# A shorter wait is not shown in the heartbeat, and does not check for a stop request.
_SILENT_WAIT_SECONDS = 1.0
# How often a waiting follower reads the run's records to see whether training has ended.
_RECORD_CHECK_INTERVAL_SECONDS = 1.0
_BARE_SERVER_TIMEOUT_SECONDS = 30.0
_MAX_MISSED_PROBES = 3


def make_device_function(
    own_task: str, hosts: Sequence[str], gpus_per_host: int
) -> Callable[[Any], str]:
    """Return a function for `tf.device` that spreads variables over the hosts.

    Each variable goes to the device that holds the fewest elements so far. Every other op stays on
    `own_task`.
    """
    kinds = [f"GPU:{index}" for index in range(gpus_per_host)] or ["CPU:0"]
    loads = {f"{host}/device:{kind}": 0 for kind in kinds for host in hosts}
    own_spec = tf.DeviceSpec.from_string(own_task)

    def choose_device(operation: Any) -> str:
        if operation.type not in _VARIABLE_OPS:
            requested = tf.DeviceSpec.from_string(operation.device)
            return str(own_spec.make_merged_spec(requested).to_string())
        device = min(loads, key=loads.__getitem__)
        loads[device] += tf.TensorShape(operation.get_attr("shape")).num_elements() or 1
        return device

    return choose_device


class TrainingEndedError(Exception):
    """The leader has finished, so there is nothing left to wait for."""


class ClusterLink:
    """A trainer's connection to its cluster.

    Creating it starts the trainer's own server, or checks the bare server that it is to use.
    """

    def __init__(self, request: Train, role: Role, config: Any, channel: Channel) -> None:
        self.role = role
        self._request = request
        self._channel = channel
        self._config = tf.ConfigProto()
        self._config.CopyFrom(config)
        # A follower waits longer, so that it is the leader who names a missing replica.
        self.patience = request.membership.patience * (1 if role.leads else 2)
        """How many seconds to wait for another replica."""
        self._config.operation_timeout_in_ms = int(self.patience * 1000)

        self._outage_started_at: float | None = None
        self._batches_at_outage = -1
        self._next_record_check = 0.0
        # Bare servers are inspected below. Others may start later, and are inspected in `session`.
        self._must_inspect_hosts = role.leads and bool(role.parameter_servers)

        if bare := request.bare_servers:
            self.container = bare.container
            self._target = f"grpc://{role.address}"
            self._required_servers = {f"the server {self._target}": str(role.address)}
            self.hosts = [f"/job:ps/task:{index}" for index in range(bare.num_ps)]
            self.own_task = self._inspect_bare_server(bare.num_ps)
            threading.Thread(target=self._watch_bare_server, daemon=True).start()
        else:
            allow_open_ports = request.membership.allow_open_ports
            self._server = start_server(role, config, channel, allow_open_ports=allow_open_ports)
            self.container = DEFAULT_CONTAINER
            self._target = self._server.target
            self._required_servers = {
                f"ps-{i}": address for i, address in enumerate(role.parameter_servers)
            }
            self.hosts = [f"/job:ps/task:{index}" for index in range(len(self._required_servers))]
            self.own_task = f"/job:worker/task:{role.trainer_index}"
            if not self.hosts:
                self._required_servers = {"the leader": role.trainers[0]}
                self.hosts = ["/job:worker/task:0"]
        # Trainers must not depend on each other, or one that is down would stop them all.
        self._config.device_filters.extend([*self.hosts, self.own_task])

    def trainer_name(self, trainer_index: int) -> str:
        """Return a trainer's replica name, such as "master-0" or "worker-1"."""
        if not self.role.master:
            return f"worker-{trainer_index}"
        return "master-0" if trainer_index == 0 else f"worker-{trainer_index - 1}"

    def device_function(self) -> Callable[[Any], str]:
        """Return a function for `tf.device` that puts variables on the hosts and other ops here."""
        return make_device_function(self.own_task, self.hosts, self._request.membership.ps_gpus)

    @contextmanager
    def session(self) -> Iterator[Any]:
        """Wait until the required servers listen, and yield a new session on the cluster."""
        self._wait_for_servers(self.patience)
        if self._must_inspect_hosts:
            self._inspect_parameter_servers()
        session = tf.Session(self._target, config=self._config)
        try:
            yield session
        finally:
            # Closing talks to every server, and one of them may be gone.
            threading.Thread(target=_close_session, args=(session,), daemon=True).start()

    def recover_from(self, error: Exception) -> None:
        """Pause after a cluster error, before the caller opens a new session.

        Raise `RunFailedError` if errors have lasted longer than `patience` with no batch in
        between.
        """
        now = time.monotonic()
        batches = self._channel.heartbeat.batches
        if self._outage_started_at is None or batches != self._batches_at_outage:
            self._outage_started_at = now
            self._batches_at_outage = batches
            print(f"Lost the cluster. {summarize_error(error)}", flush=True)
        elif now - self._outage_started_at > self.patience:
            raise RunFailedError(
                f"The cluster did not recover in {self.patience:g} s. {summarize_error(error)}",
                "See the parameter servers' logs.",
            ) from error

        self._channel.heartbeat.activity = "reconnecting"
        self._raise_if_stopped_or_ended()
        time.sleep(0.5)

    def wait(
        self,
        waiting_for: Callable[[], str | None],
        timeout: float | None = None,
        since: float | None = None,
    ) -> None:
        """Poll `waiting_for` for as long as it returns the name of something that is not ready.

        Raise `RunFailedError` after `timeout` seconds (by default `patience`), counted from the
        monotonic time `since` (by default now). A long wait also ends with `StoppedError` on a stop
        request, and on a follower with `TrainingEndedError` once training has ended.
        """
        heartbeat = self._channel.heartbeat
        started_at = time.monotonic()
        activity = heartbeat.activity
        timeout = timeout or self.patience
        while awaited := waiting_for():
            waited = time.monotonic() - started_at
            if time.monotonic() - (since or started_at) > timeout:
                raise RunFailedError(
                    f"It waited {timeout:g} s for {awaited}.",
                    "Check that it runs, and that every replica is given the same addresses.",
                )
            if waited > _SILENT_WAIT_SECONDS:
                heartbeat.activity = f"waiting for {awaited}"
                self._raise_if_stopped_or_ended()
            # Short waits are the gaps between steps, where a long sleep would cost speed.
            time.sleep(min(0.1, 0.001 + waited / 10))
        heartbeat.activity = activity

    def release(self) -> None:
        """Free this run's variables on bare servers, which outlive the run."""
        if self._request.bare_servers:
            config = tf.ConfigProto(operation_timeout_in_ms=10_000, device_filters=self.hosts)
            with suppress(tf.errors.OpError):
                tf.Session.reset(self._target, [self.container], config)

    def _raise_if_stopped_or_ended(self) -> None:
        """Raise `StoppedError` on a stop request, or `TrainingEndedError` if the leader is done."""
        if self._channel.stop_requested:
            raise StoppedError
        if self.role.leads or time.monotonic() < self._next_record_check:
            return
        self._next_record_check = time.monotonic() + _RECORD_CHECK_INTERVAL_SECONDS
        if RunDir(self._request.output_dir).training_ended(self._request.recipe.train_steps):
            raise TrainingEndedError

    def _wait_for_servers(self, timeout: float) -> None:
        """Wait until every server that this trainer needs accepts connections.

        TensorFlow would wait for them too, but forever, and without saying for which.
        """

        def waiting_for() -> str | None:
            absent = (
                name
                for name, address in self._required_servers.items()
                if not _is_listening(address)
            )
            return next(absent, None)

        self.wait(waiting_for, timeout)

    def _watch_bare_server(self) -> None:
        """Probe the bare server until it stops listening, and then send a `Failure` event.

        TensorFlow retries a call to a lost server until the call times out, and reports nothing.
        """
        misses = 0
        while misses < _MAX_MISSED_PROBES:
            misses = 0 if _is_listening(str(self.role.address)) else misses + 1
            time.sleep(0.5)
        cause = f"The server {self._target} has gone away."
        self._channel.send(Failure(cause=cause, remedy="Start it again, and then the run."))

    def _list_devices(self, config: Any) -> list[Any]:
        """Return the `DeviceSpec` of each device that a session with `config` can see."""
        session = tf.Session(self._target, graph=tf.Graph(), config=config)
        try:
            return [tf.DeviceSpec.from_string(device.name) for device in session.list_devices()]
        finally:
            threading.Thread(target=_close_session, args=(session,), daemon=True).start()

    def _require_ps_gpus(self, gpus: Mapping[str, int]) -> None:
        """Raise `InputError` if a parameter server has fewer GPUs in `gpus` than --ps-gpu."""
        for index, host in enumerate(self.hosts):
            wanted = self._request.membership.ps_gpus
            require_server_gpus(f"ps-{index}", gpus[host], "--ps-gpu", wanted)

    def _inspect_parameter_servers(self) -> None:
        """Fail if a parameter server has fewer GPUs than --ps-gpu, and warn if it has more.

        Replicas that are started one by one may each have been given a different --ps-gpu.
        """
        gpus = count_gpus_by_task(self._list_devices(self._config))
        self._require_ps_gpus(gpus)
        self._must_inspect_hosts = False
        if (max_gpus := max(gpus[host] for host in self.hosts)) > self._request.membership.ps_gpus:
            self._channel.note(
                f"A parameter server has {max_gpus} GPUs, and the trainers put variables on "
                f"{self._request.membership.ps_gpus}. Give every replica the same --ps-gpu.",
                warning=True,
            )

    def _inspect_bare_server(self, num_ps: int) -> str:
        """Check the bare server's parameter servers and GPUs, and return its task's device name.

        Raise `InputError` if they differ from the options, and `RunFailedError` if a server is
        down.
        """
        timeout = min(self.patience, _BARE_SERVER_TIMEOUT_SECONDS)
        self._wait_for_servers(timeout)
        config = tf.ConfigProto(
            device_filters=["/job:ps"], operation_timeout_in_ms=int(timeout * 1000)
        )
        try:
            devices = self._list_devices(config)
        except tf.errors.OpError as error:
            raise RunFailedError(
                f"{self._target} or a parameter server does not answer. {summarize_error(error)}",
                "Start each of them with `t2tflow server`.",
            ) from error

        num_ps_found = len({device.task for device in devices if device.job == "ps"})
        own_device = next((device for device in devices if device.job != "ps"), None)
        if own_device is None:
            raise InputError(f"{self._target} is a parameter server.", "List only worker servers.")
        if num_ps_found != num_ps:
            raise InputError(
                f"{self._target} has {num_ps_found} parameter servers, and --num-ps is {num_ps}.",
                f"Give --num-ps {num_ps_found}.",
            )

        task = f"/job:{own_device.job}/task:{own_device.task}"
        gpus = count_gpus_by_task(devices)
        require_server_gpus(self._target, gpus[task], "--worker-gpu", self._request.gpus)
        self._require_ps_gpus(gpus)
        return task


def _is_listening(address: str) -> bool:
    """Return True if a TCP connection to "host:port" succeeds."""
    try:
        socket.create_connection(split_address(address), timeout=2).close()
    except OSError:
        return False
    return True


def _close_session(session: Any) -> None:
    """Close a session, ignoring the errors that a lost server causes."""
    with suppress(tf.errors.OpError):
        session.close()
