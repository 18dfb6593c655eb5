"""The shape of the training cluster that the parameters ask for."""

from dataclasses import dataclass

from t2tflow.errors import InputError
from t2tflow.params import Params
from t2tflow.role import Role, _addresses, _check_distinct


def bare_servers(params: Params) -> tuple[str, ...]:
    listed = [part.strip().removeprefix("grpc://") for part in (params.servers or "").split(",")]
    addresses = _addresses("--servers", listed) if params.servers is not None else ()
    _check_distinct("--servers", addresses)
    return addresses


@dataclass(frozen=True)
class Shape:
    """The replicas that this machine is to start."""

    trainers: int
    parameter_servers: int
    are_bare: bool = False
    """Whether the trainers are clients of servers that already run."""

    @classmethod
    def of(cls, params: Params) -> "Shape":
        if servers := bare_servers(params):
            return cls(len(servers), 0, are_bare=True)
        trainers = params.num_masters + params.num_workers
        return cls(trainers, params.num_ps or int(trainers > 1 and not params.all_reduce))

    @property
    def ports(self) -> int:
        members = self.trainers + self.parameter_servers
        return members if members > 1 and not self.are_bare else 0


def gpus_wanted(params: Params, role: Role | None) -> int:
    """On this machine: for the whole cluster, or for the one member of it that `role` is."""
    if role:
        if params.ps_gpu and not role.parameter_servers:
            raise InputError(
                "--ps-gpu has no parameter server to apply to.",
                "Name one in this replica's cluster, or leave the option out.",
            )
        return {"ps": params.ps_gpu, "evaluator": 0}.get(role.name, params.worker_gpu)
    shape = Shape.of(params)
    if params.ps_gpu and not shape.parameter_servers and not params.servers:
        raise InputError("--ps-gpu has no parameter server to apply to.", "Give --num-ps.")
    wanted = shape.trainers * params.worker_gpu + shape.parameter_servers * params.ps_gpu
    return 0 if params.servers else wanted


def gpus_for_evaluation(params: Params) -> int:
    return 0 if params.servers else min(params.worker_gpu, 1)
