"""Finds which member of a training cluster this process is.

This module imports neither TensorFlow nor Prefect.
"""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from t2tflow.errors import InputError
from t2tflow.results import RoleName

__all__ = ["Role", "RoleName", "find_role"]

_FIELDS = ("job_name", "task_index", "ps_hosts", "worker_hosts")
_ROLE_NAMES: dict[str, RoleName] = {
    "master": "master",
    "chief": "master",
    "worker": "worker",
    "ps": "ps",
    "evaluator": "evaluator",
}
_ADDRESS = re.compile(r"(?:\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9_][\w.-]*):([0-9]{1,5})", re.ASCII)


@dataclass(frozen=True)
class Role:
    """A replica's role and index, with the addresses of its cluster.

    The default is a master that trains alone. Every address has the form host:port.
    """

    name: RoleName = "master"
    """The replica's role. TensorFlow's `chief` is called `master` here."""
    index: int = 0
    """The replica's number among those of the same role, from 0."""
    master: str | None = None
    """The master's address, or None if the cluster lists no master."""
    workers: tuple[str, ...] = ()
    """The workers' addresses."""
    parameter_servers: tuple[str, ...] = ()
    """The parameter servers' addresses."""

    @property
    def trainers(self) -> tuple[str, ...]:
        """The addresses of the replicas that compute batches, the leader's first."""
        return (self.master, *self.workers) if self.master else self.workers

    @property
    def trainer_index(self) -> int | None:
        """This replica's index in `trainers`, or None for a parameter server or an evaluator."""
        if self.name == "worker":
            return self.index + 1 if self.master else self.index
        return 0 if self.name == "master" else None

    @property
    def leads(self) -> bool:
        """Whether this replica initializes the model and writes its checkpoints."""
        return self.trainer_index == 0

    @property
    def address(self) -> str | None:
        """The address that this replica listens on. None for an evaluator or a lone trainer."""
        if self.name == "ps":
            return self.parameter_servers[self.index]
        position = self.trainer_index
        return self.trainers[position] if self.trainers and position is not None else None


def find_role(
    *,
    job_name: str | None = None,
    task_index: int | str | None = None,
    ps_hosts: str | None = None,
    worker_hosts: str | None = None,
    evaluator: bool = False,
    environ: Mapping[str, str] | None = None,
) -> Role:
    """Return this process's role in its training cluster.

    The role comes from the first of these sources that is set: the first four arguments, the
    environment variables with their names in upper case, and `TF_CONFIG`.

    Args:
        job_name: The role: master, chief, worker, ps or evaluator.
        task_index: The replica's number among those of its role, from 0.
        ps_hosts: The parameter servers, as comma-separated host:port addresses.
        worker_hosts: The trainers in the same form, the leader first.
        evaluator: If True and the cluster has no evaluator, the last worker leaves the training
            cluster and becomes the evaluator.
        environ: The environment variables to read. The default is `os.environ`.

    Returns:
        The role. If no source is set, it is a master that trains alone.

    Raises:
        InputError: A value is malformed, missing or inconsistent with the cluster.

    Example:
        >>> role = find_role(job_name="worker", task_index=1, worker_hosts="a:2222,b:2222")
        >>> role.address, role.leads
        ('b:2222', False)
    """
    environ = os.environ if environ is None else environ
    given = zip(_FIELDS, (job_name, task_index, ps_hosts, worker_hosts), strict=True)
    flags = {f"--{name}": "" if value is None else str(value).strip() for name, value in given}
    variables = {name.upper(): environ.get(name.upper(), "").strip() for name in _FIELDS}

    has_evaluator = False
    if any(flags.values()):
        role = _role_from_fields(flags)
    elif any(variables.values()):
        role = _role_from_fields(variables)
    else:
        role, has_evaluator = _role_from_tf_config(environ.get("TF_CONFIG", "").strip() or "{}")

    if evaluator and role.name != "evaluator" and not has_evaluator:
        return _make_last_worker_evaluator(role)
    return role


def _role_from_fields(fields: dict[str, str]) -> Role:
    """Return the role that options or environment variables describe.

    `fields` maps each option's or variable's name to its value, in the order of `_FIELDS`.
    """
    name_field, index_field, ps_field, workers_field = fields
    name = _parse_role_name(name_field, fields[name_field])
    hosts = _parse_address_list(workers_field, fields[workers_field])
    servers = _parse_address_list(ps_field, fields[ps_field])

    if not hosts and (servers or name in ("ps", "evaluator")):
        raise _field_error(workers_field, "is missing", "List the trainers, the leader first.")
    _check_distinct(f"{workers_field} with {ps_field}", hosts + servers)
    counts = {"worker": len(hosts) or 1, "ps": len(servers)}
    if name == "ps" and not servers:
        raise _field_error(ps_field, f"is missing, and {name_field} is ps", "List the servers.")

    index = _parse_index(index_field, fields[index_field], name, counts.get(name, 1))
    if name == "master" and hosts:
        return Role(name, index, hosts[0], hosts[1:], servers)
    return Role(name, index, None, hosts, servers)


def _role_from_tf_config(text: str) -> tuple[Role, bool]:
    """Parse `TF_CONFIG`, and return the role and whether the cluster lists an evaluator."""
    try:
        config = _require_object("TF_CONFIG", json.loads(text))
    except ValueError as error:
        raise _field_error("TF_CONFIG", f"is not JSON ({error})", "Check its quotes.") from None
    task = _require_object("TF_CONFIG.task", config.get("task", {}))
    cluster = _parse_cluster(_require_object("TF_CONFIG.cluster", config.get("cluster", {})))
    if not task and not cluster:
        return Role(), False

    name = _parse_role_name("TF_CONFIG.task.type", task.get("type", ""))
    if cluster and not {"master", "worker"} & set(cluster):
        raise _field_error("TF_CONFIG.cluster", "has no master, chief or worker", "Add one.")
    may_be_unlisted = name == "evaluator" or (not cluster and name != "ps")
    if name not in cluster and not may_be_unlisted:
        raise _field_error("TF_CONFIG.cluster", f"lists no {name}, which this task is", "Add it.")

    count = len(cluster.get(name, ())) or 1
    index = _parse_index("TF_CONFIG.task.index", task.get("index", ""), name, count)
    master = cluster.get("master", (None,))[0]
    role = Role(name, index, master, cluster.get("worker", ()), cluster.get("ps", ()))
    return role, "evaluator" in cluster


def _parse_cluster(hosts_by_role: dict[str, object]) -> dict[RoleName, tuple[str, ...]]:
    """Validate `TF_CONFIG.cluster`, and return the addresses of each role that has any."""
    cluster: dict[RoleName, tuple[str, ...]] = {}
    for key, hosts in hosts_by_role.items():
        field = f"TF_CONFIG.cluster.{key}"
        name = _parse_role_name("A key of TF_CONFIG.cluster", key)
        if addresses := _parse_addresses(field, hosts):
            cluster[name] = cluster.get(name, ()) + addresses
            if name in ("master", "evaluator") and len(cluster[name]) > 1:
                raise _field_error(field, f"makes more than one {name}", "A chief is a master too.")
    _check_distinct("TF_CONFIG.cluster", sum(cluster.values(), ()))
    return cluster


def _make_last_worker_evaluator(role: Role) -> Role:
    """Return `role` as it is once the last worker has left the trainers to be the evaluator."""
    if len(role.trainers) < 2:
        raise _field_error("--evaluator", "finds no worker to spare", "Add one, or an evaluator.")
    reduced = replace(role, workers=role.workers[:-1])
    is_last = role.trainer_index == len(role.trainers) - 1
    return replace(reduced, name="evaluator", index=0) if is_last else reduced


def _field_error(field: str, problem: str, remedy: str) -> InputError:
    """Return the error "<field> <problem>." for an invalid option, variable or JSON key."""
    return InputError(f"{field} {problem}.", remedy)


def _require_object(field: str, value: object) -> dict[str, object]:
    """Return `value` if it is a JSON object, and otherwise raise InputError."""
    if not isinstance(value, dict):
        raise _field_error(field, f"is {value!r}", "Make it a JSON object.")
    return value


def _parse_role_name(field: str, value: object) -> RoleName:
    """Return the role that `value` names, in any letter case, or raise InputError."""
    if not isinstance(value, str) or value.lower() not in _ROLE_NAMES:
        problem = "is missing" if value == "" else f"is {value!r}"
        raise _field_error(field, problem, f"Use one of {', '.join(_ROLE_NAMES)}.")
    return _ROLE_NAMES[value.lower()]


def _parse_index(field: str, value: object, name: RoleName, count: int) -> int:
    """Return `value` as a replica index below `count`, or raise InputError.

    The value may be empty if the role has only one replica.
    """
    if value == "" and count == 1:
        return 0
    if not re.fullmatch(r"[0-9]{1,9}", str(value)) or int(str(value)) >= count:
        problem = "is missing" if value == "" else f"is {value!r}"
        raise _field_error(field, problem, f"For a {name} of this cluster, use 0 to {count - 1}.")
    return int(str(value))


def _parse_address_list(field: str, text: str) -> tuple[str, ...]:
    """Parse comma-separated host:port addresses. An empty text gives none."""
    hosts = [host.strip() for host in text.split(",")] if text else []
    return _parse_addresses(field, hosts)


def _parse_addresses(field: str, hosts: object) -> tuple[str, ...]:
    """Return `hosts` as a tuple, or raise InputError unless it is a list of host:port strings."""
    if not isinstance(hosts, list):
        raise _field_error(field, f"is {hosts!r}", "Make it a list of host:port.")
    for host in hosts:
        match = _ADDRESS.fullmatch(host) if isinstance(host, str) else None
        if not match or not 0 < int(match[1]) < 2**16:
            raise _field_error(field, f"holds {host!r}", "Write each address as host:port.")
    return tuple(hosts)


def _check_distinct(field: str, addresses: tuple[str, ...]) -> None:
    """Raise InputError if an address appears twice."""
    if repeated := [address for address in addresses if addresses.count(address) > 1]:
        raise _field_error(field, f"lists {repeated[0]} twice", "Give each replica its own port.")


def _role_environment(role: Role) -> dict[str, str]:
    """Return the variables that make `find_role` return `role`, whatever else is set."""
    hosts_by_role = {
        "master": [role.master] if role.master else [],
        "worker": role.workers,
        "ps": role.parameter_servers,
    }
    config = {
        "cluster": {name: hosts for name, hosts in hosts_by_role.items() if hosts},
        "task": {"type": role.name, "index": role.index},
    }
    return {"TF_CONFIG": json.dumps(config), **{name.upper(): "" for name in _FIELDS}}
