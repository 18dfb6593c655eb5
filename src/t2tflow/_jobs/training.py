"""The training job: which replicas it has, and what each is given."""

import uuid
from collections.abc import Sequence
from dataclasses import replace

from t2tflow._backends.base import backend_class, limits_of
from t2tflow._plan.shape import Shape, bare_servers
from t2tflow._spec.cores import core_count, threads
from t2tflow._spec.environment import runtime_environment
from t2tflow._spec.job import Job, Replica
from t2tflow._spec.recipe import Speed
from t2tflow._spec.requests import (
    CLUSTER_ENVIRONMENT,
    BareServers,
    Membership,
    ModelRequest,
    Request,
    ScoreCheckpoints,
    Serve,
    Train,
)
from t2tflow.params import Params
from t2tflow.results import RoleName
from t2tflow.role import Role, _as_environment

# Beyond the user's limits: the back-off before a restart, and the time to notice it.
_SLACK_SECONDS = 30
_LOOPBACK = ("127.0.0.1", "localhost")


def roles_at(params: Params, ports: Sequence[int]) -> list[Role]:
    """The role of each replica, the leader's first."""
    count, addresses = Shape.of(params).trainers, [f"127.0.0.1:{port}" for port in ports]
    trainers, servers = bare_servers(params) or tuple(addresses[:count]), tuple(addresses[count:])
    masters = 0 if params.servers else params.num_masters
    cluster = Role(
        master=trainers[0] if masters and trainers else None,
        workers=trainers[masters:],
        parameter_servers=servers,
    )
    counts: dict[RoleName, int] = {
        "master": masters,
        "worker": count - masters,
        "ps": len(servers),
        "evaluator": int(params.evaluator),
    }
    return [
        replace(cluster, name=name, index=index)
        for name, number in counts.items()
        for index in range(number)
    ]


def membership(params: Params) -> Membership:
    staggered = params.stagger * (Shape.of(params).trainers - 1)
    late = staggered + backend_class(params.backend).provisioning_seconds
    return Membership(
        patience=params.startup_timeout + params.freeze_timeout + late + _SLACK_SECONDS,
        max_recoveries=params.max_restarts * max(1, params.num_ps) + 2,
        allow_open_ports=params.allow_open_ports,
        ps_gpus=params.ps_gpu,
    )


def member(role: Role, request: Request, environment: dict[str, str], speed: Speed) -> Replica:
    given = runtime_environment(speed) | _as_environment(role) | environment
    if role.address:
        # gRPC would send even loopback traffic through an `https_proxy`.
        hosts = {address.rpartition(":")[0] for address in role.trainers + role.parameter_servers}
        given |= CLUSTER_ENVIRONMENT | {"no_grpc_proxy": ",".join(sorted({*hosts, *_LOOPBACK}))}
        if hosts.issubset(_LOOPBACK):
            # NCCL opens ports of its own, and prefers any other interface to this one.
            given["NCCL_SOCKET_IFNAME"] = "lo"
    return Replica(role.name, role.index, request, given)


def train_job(
    params: Params, model: ModelRequest, roles: list[Role], gpus: Sequence[str], scored_as: str
) -> Job:
    shared = membership(params)
    container = f"t2tflow-{uuid.uuid4().hex}"
    train = Train(
        **model.on_gpus(params.worker_gpu),
        membership=shared,
        bare_servers=BareServers(num_ps=params.num_ps, container=container)
        if params.servers
        else None,
        sync=params.sync,
        all_reduce=params.all_reduce,
        starts_together=not params.stagger,
        scored_as=scored_as if params.evaluator else None,
        early_stopping_patience=params.early_stopping_patience,
    )
    serve = Serve(
        membership=shared, output_dir=model.output_dir, train_steps=model.recipe.train_steps
    )
    score = ScoreCheckpoints(**model.on_gpus(0), scored_as=scored_as, patience=shared.patience)
    work: dict[str, tuple[Request, int]] = {"ps": (serve, params.ps_gpu), "evaluator": (score, 0)}
    trainers = sum(role.trainer_index is not None for role in roles)
    free, replicas = list(gpus), []
    for role in roles:
        request, gpu_count = work.get(role.name, (train, params.worker_gpu))
        environment = {"CUDA_VISIBLE_DEVICES": ",".join(free[:gpu_count])}
        del free[:gpu_count]
        if trainers > 1 or (len(roles) > 1 and not role.leads):
            environment |= threads(max(1, core_count() // (trainers + params.evaluator)))
        delay = params.stagger * (role.trainer_index or 0) if len(roles) > 1 else 0
        replica = member(role, request, environment, model.recipe.speed)
        replicas.append(replace(replica, delay=delay, gpus=gpu_count))
    return Job("train", tuple(replicas), limits_of(params), model.recipe.speed)
