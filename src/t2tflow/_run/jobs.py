"""The jobs of each stage.

The datagen job: one process, or a leader with workers that share its pieces.

The training job: which replicas it has, and what each is given.

All jobs of a plan, with stand-ins for what only running them would tell.
"""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from t2tflow._backends.base import backend_class, limits_of
from t2tflow._config.cores import core_count, threads
from t2tflow._config.job import Job, Limits, Replica, runtime_environment
from t2tflow._config.recipe import Speed
from t2tflow._config.requests import (
    CLUSTER_ENVIRONMENT,
    BareServers,
    BuildTestSet,
    CompareWithParent,
    Evaluate,
    Generate,
    Membership,
    ModelRequest,
    Request,
    ScoreCheckpoints,
    ScoreExport,
    Serve,
    Train,
    Verify,
    WriteExport,
)
from t2tflow._config.statistics import Temperatures
from t2tflow._records.checkpoints import CheckpointFiles
from t2tflow._records.run_dir import ANSWERS, RunDir
from t2tflow._run.planning.cluster import Shape, bare_servers, gpus_for_evaluation, gpus_wanted
from t2tflow._run.planning.plan import Plan
from t2tflow._run.uploads import InputUpload
from t2tflow._storage import Location
from t2tflow.params import Params
from t2tflow.results import RoleName
from t2tflow.role import Role, _as_environment


def single_job(stage: str, request: Request, speed: Speed, gpus: Sequence[str] = ()) -> Job:
    environment = runtime_environment(speed) | {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
    return Job(stage, (Replica("master", 0, request, environment, gpus=len(gpus)),), speed=speed)


def staged_answers(directory: RunDir) -> Location:
    return directory.staging / "evaluation" / ANSWERS


def evaluate_job(
    model: ModelRequest,
    checkpoint: CheckpointFiles,
    gpus: Sequence[str],
    temperatures: Temperatures | None = None,
) -> Job:
    request = Evaluate(
        **model.on_gpus(len(gpus)),
        checkpoint=checkpoint.prefix,
        answers=staged_answers(RunDir(model.output_dir)),
        temperatures=temperatures,
    )
    return single_job("evaluate", request, model.recipe.speed, gpus)


def compare_job(model: ModelRequest, checkpoint: CheckpointFiles) -> Job:
    parent_dir = RunDir(model.output_dir).parent
    request = CompareWithParent(**dict(model), checkpoint=checkpoint.prefix, parent_dir=parent_dir)
    return single_job("evaluate", request, model.recipe.speed)


def staged_export(directory: RunDir) -> Location:
    return directory.staging / "export" / "model"


def export_jobs(
    model: ModelRequest,
    checkpoint: CheckpointFiles,
    quantize: Literal["int8"] | None,
    temperatures: Temperatures | None = None,
) -> tuple[Job, Job]:
    staged = staged_export(RunDir(model.output_dir))
    probes = staged.with_name("probes.json")
    write = WriteExport(
        **model.on_gpus(0),
        checkpoint=checkpoint.prefix,
        export_dir=staged,
        probes=probes,
        quantize=quantize,
        temperatures=temperatures,
    )
    verify = Verify(export_dir=staged, probes=probes)
    speed = model.recipe.speed
    return single_job("export", write, speed), single_job("export", verify, speed)


def staged_test_set(directory: RunDir) -> Location:
    return directory.staging / "test-set"


def build_test_set_job(
    model: ModelRequest,
    *,
    seen_by_served: Location | None = None,
    seen_by_ancestors: Location | None = None,
    loosely: bool = True,
    earlier_test: Location | None = None,
    allowed_lost: Sequence[str] = (),
) -> Job:
    request = BuildTestSet(
        **model.on_gpus(0),
        test_set=staged_test_set(RunDir(model.output_dir)),
        seen_by_served=seen_by_served,
        seen_by_ancestors=seen_by_ancestors,
        loosely=loosely,
        earlier_test=earlier_test,
        allowed_lost=list(allowed_lost),
    )
    return single_job("gate", request, model.recipe.speed)


def score_export_job(
    directory: RunDir, export: Location, speed: Speed, *, is_new: bool, trusts_code: bool = False
) -> Job:
    request = ScoreExport(
        export_dir=export,
        test_set=staged_test_set(directory),
        is_new=is_new,
        trusts_code=trusts_code,
    )
    return single_job("gate", request, speed)


def datagen_job(params: Params, request: Generate) -> Job:
    request = request.model_copy(update={"workers": params.datagen_workers})
    job = single_job("datagen", request, request.recipe.speed)
    if request.workers == 1:
        return job
    # Nothing listens. A role only tells a process which pieces are its own.
    addresses = tuple(f"127.0.0.1:{1 + number}" for number in range(request.workers))
    cluster, (leader,) = Role(master=addresses[0], workers=addresses[1:]), job.replicas
    roles = [
        cluster,
        *(replace(cluster, name="worker", index=n) for n in range(request.workers - 1)),
    ]
    replicas = (
        replace(
            leader,
            role=role.name,
            index=role.index,
            request=request.model_copy(update={"assists": role.name == "worker"}),
            environment={**leader.environment, **_as_environment(role)},
        )
        for role in roles
    )
    return replace(job, replicas=tuple(replicas), limits=Limits(max_restarts=params.max_restarts))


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


def jobs_of(plan: Plan) -> list[Job]:
    params, directory = plan.params, plan.directory
    recipe = InputUpload(plan.backend, dry_run=True).for_job(plan.recipe, with_data=True)
    model = ModelRequest(recipe=recipe, shards=recipe.data_dir, output_dir=directory.path)
    looks = "train" not in plan.stages and isinstance(directory.path, Path)
    latest = directory.latest_checkpoint() if looks else None
    checkpoint = latest or CheckpointFiles(recipe.train_steps, directory.path)
    ports = range(params.grpc_port, params.grpc_port + Shape.of(params).ports)
    gpus = [str(number) for number in range(gpus_wanted(params, None))]
    pieces = plan.data.pieces / "DIGEST"
    jobs = [
        datagen_job(params, Generate(recipe=recipe, directory=plan.data.staging, pieces=pieces)),
        train_job(params, model, roles_at(params, ports), gpus, scored_as="DIGEST"),
        evaluate_job(model, checkpoint, gpus[: gpus_for_evaluation(params)]),
        *[compare_job(model, checkpoint)] * bool(recipe.parent and recipe.decodes),
        *export_jobs(model, checkpoint, "int8" if params.quantize == "int8" else None),
        build_test_set_job(model),
        score_export_job(directory, directory.exports / "VERSION", recipe.speed, is_new=True),
    ]
    return [plan.backend.place(job) for job in jobs if job.stage in plan.stages]
