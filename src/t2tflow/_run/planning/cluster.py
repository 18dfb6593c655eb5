"""The size of the training cluster that the parameters ask for, in replicas, ports and GPUs."""

from dataclasses import dataclass

from t2tflow.errors import InputError
from t2tflow.params import Params
from t2tflow.role import Role, _check_distinct, _parse_addresses


def bare_server_addresses(params: Params) -> tuple[str, ...]:
    """Return the addresses in `--servers`, which are TensorFlow servers that are already running.

    This raises InputError if an address is malformed or repeated.
    """
    if params.servers is None:
        return ()
    listed = [part.strip().removeprefix("grpc://") for part in params.servers.split(",")]
    addresses = _parse_addresses("--servers", listed)
    _check_distinct("--servers", addresses)
    return addresses


@dataclass(frozen=True)
class ClusterShape:
    """How many trainers and parameter servers the training job has to start."""

    trainers: int
    parameter_servers: int
    uses_bare_servers: bool = False
    """Whether the trainers are clients of TensorFlow servers that are already running."""

    @classmethod
    def from_params(cls, params: Params) -> "ClusterShape":
        """Return the shape for `params`, with one parameter server added if trainers need it."""
        if servers := bare_server_addresses(params):
            return cls(len(servers), 0, uses_bare_servers=True)
        trainers = params.num_masters + params.num_workers
        min_parameter_servers = 1 if trainers > 1 and not params.all_reduce else 0
        return cls(trainers, params.num_ps or min_parameter_servers)

    @property
    def num_ports(self) -> int:
        """How many ports the replicas listen on. A single trainer needs none."""
        members = self.trainers + self.parameter_servers
        return members if members > 1 and not self.uses_bare_servers else 0


def training_gpu_count(params: Params, role: Role | None) -> int:
    """Return how many GPUs training needs: for the whole cluster, or only for `role` if given.

    This raises InputError if `--ps-gpu` is given and the cluster has no parameter server.
    """
    if role:
        if params.ps_gpu and not role.parameter_servers:
            raise InputError(
                "--ps-gpu has no parameter server to apply to.",
                "Name one in this replica's cluster, or leave the option out.",
            )
        return {"ps": params.ps_gpu, "evaluator": 0}.get(role.name, params.worker_gpu)

    shape = ClusterShape.from_params(params)
    if params.servers:
        return 0
    if params.ps_gpu and not shape.parameter_servers:
        raise InputError("--ps-gpu has no parameter server to apply to.", "Give --num-ps.")
    return shape.trainers * params.worker_gpu + shape.parameter_servers * params.ps_gpu


def evaluation_gpu_count(params: Params) -> int:
    """Return how many GPUs evaluation uses: one if the trainers have their own, otherwise none."""
    return 0 if params.servers else min(params.worker_gpu, 1)
