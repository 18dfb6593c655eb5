"""Builds the jobs of each stage: which replicas a job has, and what each replica is given.

A job is plain data. Nothing here starts one, so a dry run uses the same builders as a real run.
"""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from t2tflow._backends.base import backend_class, job_limits
from t2tflow._config.cores import core_count, thread_environment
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
    Predict,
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
from t2tflow._records.predictions import PredictionPaths
from t2tflow._records.run_dir import PREDICTIONS, RunDir
from t2tflow._run.planning.cluster import (
    ClusterShape,
    bare_server_addresses,
    evaluation_gpu_count,
    training_gpu_count,
)
from t2tflow._run.planning.plan import Plan
from t2tflow._run.uploads import InputUploader
from t2tflow._storage import Location
from t2tflow.params import Params
from t2tflow.results import RoleName
from t2tflow.role import Role, _role_environment

# Added to the user's timeouts, to cover the back-off before a restart and the time to notice it.
_SLACK_SECONDS = 30
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost")


def single_replica_job(stage: str, request: Request, speed: Speed, gpus: Sequence[str] = ()) -> Job:
    """Return a job in which one process handles `request`, with only `gpus` visible to it."""
    environment = runtime_environment(speed) | {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
    return Job(stage, (Replica("master", 0, request, environment, gpus=len(gpus)),), speed=speed)


def datagen_job(params: Params, request: Generate) -> Job:
    """Return the datagen job: one process, or a leader and workers that share its work units."""
    request = request.model_copy(update={"workers": params.datagen_workers})
    return _shared_work_job("datagen", params, request, request.recipe.speed)


def staged_prediction_files(directory: RunDir) -> Location:
    """Return the directory that the predict job writes to, before its files are published."""
    return directory.staging / "predictions"


def predict_job(params: Params, request: Predict, directory: RunDir, speed: Speed) -> Job:
    """Return the predict job. On one machine, its replicas divide the cores among them."""
    job = _shared_work_job("predict", params, request, speed)
    threads = thread_environment(max(1, core_count() // request.workers))
    leader, *workers = (
        replace(replica, environment={**replica.environment, **threads}) for replica in job.replicas
    )
    writing = request.model_copy(update={"directory": staged_prediction_files(directory)})
    return replace(job, replicas=(replace(leader, request=writing), *workers))


def _shared_work_job(stage: str, params: Params, request: Generate | Predict, speed: Speed) -> Job:
    """Return a job with a replica for each of the request's workers, the first as the leader."""
    job = single_replica_job(stage, request, speed)
    if request.workers == 1:
        return job

    # Nothing listens at these addresses. A role only tells a process which work units are its own.
    addresses = tuple(f"127.0.0.1:{1 + number}" for number in range(request.workers))
    leader_role = Role(master=addresses[0], workers=addresses[1:])
    worker_roles = [
        replace(leader_role, name="worker", index=index) for index in range(request.workers - 1)
    ]
    (leader,) = job.replicas
    replicas = tuple(
        replace(
            leader,
            role=role.name,
            index=role.index,
            request=request.model_copy(update={"assists": role.name == "worker"}),
            environment={**leader.environment, **_role_environment(role)},
        )
        for role in (leader_role, *worker_roles)
    )
    return replace(job, replicas=replicas, limits=Limits(max_restarts=params.max_restarts))


def cluster_roles(params: Params, ports: Sequence[int]) -> list[Role]:
    """Return the role of each training replica, leader first, with loopback addresses at `ports`.

    With `--servers`, the trainers get the addresses of those servers instead.
    """
    num_trainers = ClusterShape.from_params(params).trainers
    addresses = [f"127.0.0.1:{port}" for port in ports]
    trainers = bare_server_addresses(params) or tuple(addresses[:num_trainers])
    parameter_servers = tuple(addresses[num_trainers:])
    num_masters = 0 if params.servers else params.num_masters
    cluster = Role(
        master=trainers[0] if num_masters and trainers else None,
        workers=trainers[num_masters:],
        parameter_servers=parameter_servers,
    )

    counts: dict[RoleName, int] = {
        "master": num_masters,
        "worker": num_trainers - num_masters,
        "ps": len(parameter_servers),
        "evaluator": int(params.evaluator),
    }
    return [
        replace(cluster, name=name, index=index)
        for name, count in counts.items()
        for index in range(count)
    ]


def cluster_membership(params: Params) -> Membership:
    """Return what all cluster members share, such as how long they wait for a missing peer."""
    stagger_seconds = params.stagger * (ClusterShape.from_params(params).trainers - 1)
    start_delay = stagger_seconds + backend_class(params.backend).provisioning_seconds
    return Membership(
        patience=params.startup_timeout + params.freeze_timeout + start_delay + _SLACK_SECONDS,
        max_recoveries=params.max_restarts * max(1, params.num_ps) + 2,
        allow_open_ports=params.allow_open_ports,
        ps_gpus=params.ps_gpu,
    )


def cluster_replica(
    role: Role, request: Request, environment: dict[str, str], speed: Speed
) -> Replica:
    """Return the replica for `role`, with the environment variables that a cluster member needs."""
    variables = runtime_environment(speed) | _role_environment(role) | environment
    if role.address:
        hosts = {address.rpartition(":")[0] for address in role.trainers + role.parameter_servers}
        variables |= CLUSTER_ENVIRONMENT
        # gRPC would send even loopback traffic through an `https_proxy`.
        variables["no_grpc_proxy"] = ",".join(sorted({*hosts, *_LOOPBACK_HOSTS}))
        if hosts.issubset(_LOOPBACK_HOSTS):
            # NCCL opens ports of its own, and prefers any other interface to loopback.
            variables["NCCL_SOCKET_IFNAME"] = "lo"
    return Replica(role.name, role.index, request, variables)


def train_job(
    params: Params,
    model: ModelRequest,
    roles: list[Role],
    gpus: Sequence[str],
    *,
    scored_as: str,
    validates_on: str,
    batches_per_epoch: float = 0,
) -> Job:
    """Return the training job, with a replica for each of `roles` and `gpus` divided among them.

    The evaluator, if there is one, stores each checkpoint's scores under the fingerprint
    `scored_as`. The validation curve is stored under `validates_on`.
    """
    membership = cluster_membership(params)
    bare_servers = None
    if params.servers:
        bare_servers = BareServers(num_ps=params.num_ps, container=f"t2tflow-{uuid.uuid4().hex}")
    train = Train(
        **model.fields_with_gpus(params.worker_gpu),
        membership=membership,
        bare_servers=bare_servers,
        sync=params.sync,
        all_reduce=params.all_reduce,
        starts_together=not params.stagger,
        scored_as=scored_as if params.evaluator else None,
        validates_on=validates_on if model.recipe.validates else "",
        steps_per_epoch=batches_per_epoch / model.recipe.accumulate,
        early_stopping_patience=params.early_stopping_patience,
    )
    serve = Serve(
        membership=membership, output_dir=model.output_dir, train_steps=model.recipe.train_steps
    )
    score = ScoreCheckpoints(
        **model.fields_with_gpus(0), scored_as=scored_as, patience=membership.patience
    )
    non_trainers: dict[str, tuple[Request, int]] = {
        "ps": (serve, params.ps_gpu),
        "evaluator": (score, 0),
    }

    num_trainers = sum(role.trainer_index is not None for role in roles)
    free_gpus = list(gpus)
    replicas = []
    for role in roles:
        request, gpu_count = non_trainers.get(role.name, (train, params.worker_gpu))
        environment = {"CUDA_VISIBLE_DEVICES": ",".join(free_gpus[:gpu_count])}
        del free_gpus[:gpu_count]
        if num_trainers > 1 or (len(roles) > 1 and not role.leads):
            environment |= thread_environment(
                max(1, core_count() // (num_trainers + params.evaluator))
            )
        delay = params.stagger * (role.trainer_index or 0) if len(roles) > 1 else 0
        replica = cluster_replica(role, request, environment, model.recipe.speed)
        replicas.append(replace(replica, delay=delay, gpus=gpu_count))
    return Job("train", tuple(replicas), job_limits(params), model.recipe.speed)


def staged_predictions_path(directory: RunDir) -> Location:
    """Return where the evaluation job writes its predictions, before they are published."""
    return directory.staging / "evaluation" / PREDICTIONS


def evaluate_job(
    model: ModelRequest,
    checkpoint: CheckpointFiles,
    gpus: Sequence[str],
    temperatures: Temperatures | None = None,
    *,
    ranked_by: str | None = None,
    needs_scores: bool = True,
) -> Job:
    """Return the job that computes the metrics of `checkpoint` on the evaluation data."""
    request = Evaluate(
        **model.fields_with_gpus(len(gpus)),
        checkpoint=checkpoint.prefix,
        predictions_file=staged_predictions_path(RunDir(model.output_dir)),
        temperatures=temperatures,
        ranked_by=ranked_by,
        needs_scores=needs_scores,
    )
    return single_replica_job("evaluate", request, model.recipe.speed, gpus)


def parent_comparison_job(model: ModelRequest, checkpoint: CheckpointFiles) -> Job:
    """Return the job that scores `checkpoint` and the run's parent on the same examples."""
    parent_dir = RunDir(model.output_dir).parent
    request = CompareWithParent(**dict(model), checkpoint=checkpoint.prefix, parent_dir=parent_dir)
    return single_replica_job("evaluate", request, model.recipe.speed)


def staged_export_path(directory: RunDir) -> Location:
    """Return where an export is written and verified, before it is published."""
    return directory.staging / "export" / "model"


def export_jobs(
    model: ModelRequest,
    checkpoint: CheckpointFiles,
    quantize: Literal["int8"] | None,
    temperatures: Temperatures | None = None,
) -> tuple[Job, Job]:
    """Return the job that writes an export, and the job that verifies it in a fresh process."""
    export_dir = staged_export_path(RunDir(model.output_dir))
    probes = export_dir.with_name("probes.json")
    write = WriteExport(
        **model.fields_with_gpus(0),
        checkpoint=checkpoint.prefix,
        export_dir=export_dir,
        probes=probes,
        quantize=quantize,
        temperatures=temperatures,
    )
    verify = Verify(export_dir=export_dir, probes=probes)
    speed = model.recipe.speed
    return single_replica_job("export", write, speed), single_replica_job("export", verify, speed)


def staged_test_set_path(directory: RunDir) -> Location:
    """Return the scratch directory that holds the gate's test set."""
    return directory.staging / "test-set"


def build_test_set_job(
    model: ModelRequest,
    *,
    seen_by_served: Location | None = None,
    seen_by_ancestors: Location | None = None,
    match_normalized: bool = True,
    earlier_test: Location | None = None,
    allowed_lost: Sequence[str] = (),
) -> Job:
    """Return the job that builds the gate's test set from examples that no model has trained on.

    Args:
        model: The new model and its dataset.
        seen_by_served: A file with the hashes of the served model's training examples.
        seen_by_ancestors: The same for the new model's parent and earlier ancestors.
        match_normalized: Whether examples that are equal after normalization count as copies.
        earlier_test: The test set that the served model was promoted on.
        allowed_lost: The labels that the new model is allowed to have lost.
    """
    request = BuildTestSet(
        **model.fields_with_gpus(0),
        test_set=staged_test_set_path(RunDir(model.output_dir)),
        seen_by_served=seen_by_served,
        seen_by_ancestors=seen_by_ancestors,
        loosely=match_normalized,
        earlier_test=earlier_test,
        allowed_lost=list(allowed_lost),
    )
    return single_replica_job("gate", request, model.recipe.speed)


def score_export_job(
    directory: RunDir, export: Location, speed: Speed, *, is_new: bool, trusts_code: bool = False
) -> Job:
    """Return the job that scores `export` on the gate's test set.

    `is_new` is True for the run's own export, and False for the model that is being served.
    """
    request = ScoreExport(
        export_dir=export,
        test_set=staged_test_set_path(directory),
        is_new=is_new,
        trusts_code=trusts_code,
    )
    return single_replica_job("gate", request, speed)


def dry_run_jobs(plan: Plan) -> list[Job]:
    """Return all jobs of `plan`, with placeholders for the values that only running them gives."""
    params, directory = plan.params, plan.directory
    recipe = InputUploader(plan.backend, dry_run=True).recipe_for_job(plan.recipe, with_data=True)
    model = ModelRequest(recipe=recipe, shards=recipe.data_dir, output_dir=directory.path)

    latest = None
    if "train" not in plan.stages and isinstance(directory.path, Path):
        latest = directory.latest_checkpoint()
    checkpoint = latest or CheckpointFiles(recipe.train_steps, directory.path)
    ports = range(params.grpc_port, params.grpc_port + ClusterShape.from_params(params).num_ports)
    roles = cluster_roles(params, ports)
    gpus = [str(number) for number in range(training_gpu_count(params, None))]
    work_units = plan.data.work_units / "DIGEST"

    generate = Generate(recipe=recipe, directory=plan.data.staging, work_units_dir=work_units)
    jobs = [
        datagen_job(params, generate),
        train_job(params, model, roles, gpus, scored_as="DIGEST", validates_on="DIGEST"),
        evaluate_job(model, checkpoint, gpus[: evaluation_gpu_count(params)]),
    ]
    if recipe.parent and recipe.decodes:
        jobs.append(parent_comparison_job(model, checkpoint))
    jobs += [
        *export_jobs(model, checkpoint, "int8" if params.quantize == "int8" else None),
        build_test_set_job(model),
        score_export_job(directory, directory.exports / "VERSION", recipe.speed, is_new=True),
    ]
    return [plan.backend.place(job) for job in jobs if job.stage in plan.stages]


def dry_run_index_job(plan: Plan, model: Location) -> Job:
    """Return the job that would embed a collection with the newest export below `model`."""
    exports = model if plan.backend.reaches(model) else plan.data.uploads / "DIGEST"
    workers = ClusterShape.from_params(plan.params).trainers
    request = Predict(
        export_dir=exports / "VERSION",
        work_units_dir=PredictionPaths(plan.directory, "DIGEST").work_units,
        workers=workers,
        inputs=workers,
        chunks=workers,
        input_bytes=0,
        side="document",
    )
    return plan.backend.place(predict_job(plan.params, request, plan.directory, plan.recipe.speed))
