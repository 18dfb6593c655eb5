"""A replica's gRPC server, which listens only on the replica's own address.

TensorFlow listens on every interface whatever address it is given, and runs any graph that it is
sent. It binds in the server's constructor and serves only after `start`. So the server is made on
a spare port, and before it starts, its listening socket is exchanged for one of ours.

Small variables through which the members of a cluster signal to each other.

A server that only holds variables, or a bare one that does whatever clients ask.
"""

import contextlib
import errno
import ipaddress
import os
import socket
import time
from collections.abc import Callable
from typing import Any

import psutil
import tensorflow.compat.v1 as tf

from t2tflow._config.job import POD_IP_VARIABLE
from t2tflow._config.requests import CLUSTER_ENVIRONMENT, Nothing, Serve
from t2tflow._records.run_dir import RunDir
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.gpus import require_gpus
from t2tflow._runtime.training.ending import Ending
from t2tflow.errors import InputError, RunFailedError
from t2tflow.role import Role, find_role

# The process that this one replaces may hold the port for a moment longer.
_BIND_SECONDS = 5.0
# A scheduler may start a replica before DNS has its name, or while DNS has its predecessor's.
_RESOLVE_SECONDS = 60.0
_RETRY_SECONDS = 0.2


class _NotConfinedError(Exception):
    """The server cannot be kept to the replica's address. The text says why."""


def split_address(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]").lower().removesuffix("."), int(port)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return host == "localhost"


def start_server(role: Role, config: Any, channel: Channel, *, allow_open_ports: bool) -> Any:
    """Start the replica's server. Every trainer is a task of the job `worker`, the leader first."""
    assert role.address is not None
    host, port = split_address(role.address)
    job, task = ("ps", role.index) if role.name == "ps" else ("worker", role.trainer_index)
    jobs = {"worker": list(role.trainers), "ps": list(role.parameter_servers)}
    jobs = {name: addresses for name, addresses in jobs.items() if addresses}
    on_spare_port = {**jobs, job: [f"{host}:0" if a == role.address else a for a in jobs[job]]}
    try:
        # With the opt-in there is a way to go on, so DNS is not waited for.
        ip = _own_ip(role, 0 if allow_open_ports else _RESOLVE_SECONDS)
        with _listen(ip, port) as listener:
            server = _start_on(
                listener, lambda: tf.train.Server(on_spare_port, job, task, None, config, False)
            )
        reach = None if _is_loopback(ip) else ip
    except (_NotConfinedError, psutil.Error, OSError) as error:
        if not allow_open_ports:
            raise InputError(
                f"TensorFlow's server cannot be kept to the address {host}: {error}. On every "
                "interface, any machine that can reach this one could run code through it.",
                "Name each replica by an IP address of its machine. On a network that you trust, "
                "or behind a firewall, --allow-open-ports listens on every interface.",
            ) from error
        server, reach = tf.train.Server(jobs, job, task, None, config), "every interface"
    if reach:
        channel.note(
            f"{role.name}-{role.index} listens on port {port} of {reach}, without "
            "authentication. Whoever can reach that port can run code as this user.",
            warning=True,
        )
    return server


def _own_ip(role: Role, patience: float) -> str:
    """Return the IP address of this machine at which the other replicas look for this one."""
    host = split_address(str(role.address))[0]
    if _is_loopback(host):
        return "127.0.0.1" if host == "localhost" else host
    if pod_ip := os.environ.get(POD_IP_VARIABLE):
        return pod_ip
    deadline = time.monotonic() + patience
    while not (own := [ip for ip in _resolve(host) if _is_of_this_machine(ip)]):
        if time.monotonic() >= deadline or _is_ip(host):
            raise _NotConfinedError("that is no address of this machine")
        time.sleep(_RETRY_SECONDS)
    # Debian gives the machine's own name to 127.0.1.1, where no other machine would find it.
    ip = min(own, key=_is_loopback)
    hosts = {split_address(address)[0] for address in (*role.trainers, *role.parameter_servers)}
    if _is_loopback(ip) and not all(any(map(_is_loopback, _resolve(other))) for other in hosts):
        raise _NotConfinedError(f"here that name means {ip}, which the other machines cannot reach")
    return ip


def _is_ip(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def _resolve(host: str) -> list[str]:
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM)]
    except socket.gaierror:
        return []


def _family(ip: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in ip else socket.AF_INET


def _is_of_this_machine(ip: str) -> bool:
    if ipaddress.ip_address(ip).is_unspecified:
        return False
    try:
        with socket.socket(_family(ip)) as probe:
            probe.bind((ip, 0))
    except OSError:
        return False
    return True


def _listen(ip: str, port: int) -> socket.socket:
    deadline = time.monotonic() + _BIND_SECONDS
    while True:
        try:
            return socket.create_server((ip, port), family=_family(ip), backlog=socket.SOMAXCONN)
        except OSError as error:
            if error.errno != errno.EADDRINUSE or time.monotonic() > deadline:
                raise InputError(
                    f"Port {port} cannot be listened on: {os.strerror(error.errno or 0)}.",
                    "Stop what holds it, or give this replica another port.",
                ) from None
            time.sleep(_RETRY_SECONDS)


def _sockets() -> list[Any]:
    return psutil.Process().net_connections("tcp")


def _listening_sockets() -> list[Any]:
    return [found for found in _sockets() if found.status == psutil.CONN_LISTEN]


def _start_on(listener: socket.socket, make_server: Callable[[], Any]) -> Any:
    """Make a server, have it accept from `listener` in place of its own socket, and start it."""
    if any(os.environ.get(name) != value for name, value in CLUSTER_ENVIRONMENT.items()):
        raise _NotConfinedError("gRPC is set to another way of polling")
    before = {found.fd for found in _listening_sockets()}
    server = make_server()
    opened = [found for found in _listening_sockets() if found.fd not in before]
    if len(opened) != 1:
        raise _NotConfinedError(f"it opened {len(opened)} listening sockets")

    # As gRPC sets up its own. Connections inherit the option, and are far slower without it.
    listener.setblocking(False)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with socket.socket(fileno=os.dup(opened[0].fd)) as wide_open:
        os.dup2(listener.fileno(), opened[0].fd, inheritable=False)
        # gRPC's poll still waits on the old socket. Shutting that down wakes it, and a waiting
        # connection makes it return and take up the new one.
        with socket.create_connection(listener.getsockname()[:2]), contextlib.suppress(OSError):
            wide_open.shutdown(socket.SHUT_RDWR)

    # This also finds a connection that another machine has made before the exchange.
    on_spare_port = (found for found in _sockets() if found.laddr.port == opened[0].laddr.port)
    if any(not _is_loopback((found.raddr or found.laddr).ip) for found in on_spare_port):
        raise _NotConfinedError("a socket of it is still open to other machines")
    server.start()
    return server


DEFAULT_CONTAINER = "t2tflow"


class Signal:
    """An integer on one task. It is in no collection, so it stays out of checkpoints."""

    def __init__(self, name: str, task: str) -> None:
        with tf.device(None), tf.device(f"{task}/device:CPU:0"), tf.name_scope(None):
            zero = tf.constant(0, tf.int64)
            self.variable = tf.Variable(
                zero, name=name, trainable=False, collections=[], use_resource=False
            )
            self._new_value = tf.placeholder(tf.int64, [])
            self._assign = tf.assign(self.variable, self._new_value).op
            self.exists = tf.is_variable_initialized(self.variable)

    def get(self, session: Any) -> int:
        return int(session.run(self.variable))

    def set(self, session: Any, value: int) -> None:
        session.run(self._assign, {self._new_value: int(value)})


def ending_signal(task: str) -> Signal:
    return Signal("t2tflow_ending" + task.replace("/", "_").replace(":", "_"), task)


_POLL_SECONDS = 0.5
# Time for the other trainers to learn that the run has ended.
_LINGER_SECONDS = 10.0


def serve(request: Serve, channel: Channel) -> Nothing:
    role, membership = find_role(), request.membership
    require_gpus(membership.ps_gpus)
    server = start_server(role, None, channel, allow_open_ports=membership.allow_open_ports)
    channel.heartbeat.activity = "serving"
    if request.forever:
        channel.note(f"Serving on grpc://{role.address}")
        server.join()
    _wait_for_the_end(request, server.target, f"/job:ps/task:{role.index}")
    deadline = time.monotonic() + _LINGER_SECONDS
    while _has_clients() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    return Nothing()


def _wait_for_the_end(request: Serve, target: str, task: str) -> None:
    with tf.container(DEFAULT_CONTAINER):
        ending = ending_signal(task)
    session = tf.Session(target, config=tf.ConfigProto(device_filters=[task]))
    patience, last_visit = request.membership.patience, time.monotonic()
    # While trainers are connected they will say so, and the records may be in a bucket.
    while _has_clients() or not _is_on_record_as_finished(request):
        if session.run(ending.exists) and ending.get(session) != Ending.NOT_YET:
            return
        if _has_clients():
            last_visit = time.monotonic()
        elif time.monotonic() - last_visit > patience:
            raise RunFailedError(
                f"No trainer has been connected for {patience:g} s.",
                "Check that the trainers run, and that they list this server's address.",
            )
        time.sleep(_POLL_SECONDS)


def _is_on_record_as_finished(request: Serve) -> bool:
    """Then no leader will come. A run that stopped early may yet be continued."""
    done = request.output_dir and RunDir(request.output_dir).training_ended(request.train_steps)
    return bool(done and not done.stopped_early)


def _has_clients() -> bool:
    """A connection to the bucket does not count."""
    port = int(str(find_role().address).rpartition(":")[2])
    connections = psutil.Process().net_connections("tcp")
    return any(c.status == psutil.CONN_ESTABLISHED and c.laddr.port == port for c in connections)
