"""The handler for a training request: builds one trainer's graph, and trains with it.

The first trainer is the leader, which drives the steps and writes the checkpoints. Any other
trainer is a follower, which computes batches when the leader lets it.
"""

import copy
import time
from contextlib import suppress
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.utils import registry, trainer_lib

from t2tflow._config.no_code_tasks.generation import RDROP_WEIGHT
from t2tflow._config.requests import EmptyResult, Train
from t2tflow._records.run_dir import RunDir
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.distributed.all_reduce import LEADER_TASK, AllReduceStrategy
from t2tflow._runtime.distributed.link import ClusterLink, TrainingEndedError
from t2tflow._runtime.distributed.strategies import (
    AsynchronousStrategy,
    DistributedStrategy,
    SynchronousStrategy,
)
from t2tflow._runtime.experiment import Experiment, make_experiment
from t2tflow._runtime.gpus import require_gpus, warn_about_unused_gpus
from t2tflow._runtime.registries import hparams_to_json, make_hparams
from t2tflow._runtime.reserved_ids import check_reserved_ids
from t2tflow._runtime.training.batches import BatchRunner, TrainingGraph
from t2tflow._runtime.training.checkpointer import open_checkpointer
from t2tflow._runtime.training.deterministic import DeterministicInputs, enable_determinism
from t2tflow._runtime.training.gradients import GradientPipeline, add_accumulation
from t2tflow._runtime.training.inputs import (
    FedInputs,
    Inputs,
    check_some_example_fits,
    fetch_training_shards,
)
from t2tflow._runtime.training.leader import Leader
from t2tflow._runtime.training.pacing import Pacer, schedule_ending_at
from t2tflow._runtime.training.rdrop import rdrop
from t2tflow._runtime.training.start import WarmStart
from t2tflow._runtime.training.strategy import SingleTrainer, Strategy
from t2tflow._runtime.training.validation import Validator, is_worth_validating
from t2tflow._storage import as_local_path
from t2tflow._storage.digests import value_digest
from t2tflow.errors import InputError
from t2tflow.role import Role, find_role

# The distance between the random seeds of consecutive trainers.
_SEED_STRIDE = 1_000_003


def train(request: Train, channel: Channel) -> EmptyResult:
    """Train as the leader or as a follower, until the run reaches its last step or is stopped."""
    role = find_role()
    # A leader may be restarted just as the run ends, when its servers have already gone.
    if role.leads and RunDir(request.output_dir).training_ended(request.recipe.train_steps):
        return EmptyResult()

    # `ClusterLink` checks the GPUs of bare servers.
    require_gpus(0 if request.bare_servers else request.gpus, channel)
    experiment = make_experiment(request)
    fetch_training_shards(request, experiment.problem, role)
    if role.leads:
        check_some_example_fits(experiment)
        # Datagen checks this too, but plain T2T or an earlier release may have made the shards.
        if not request.recipe.own_data:
            shards = as_local_path(request.shards)
            check_reserved_ids(experiment.problem, shards, request.unfetched)

    _set_random_seed(request, role)
    # These are stored for T2T's own tools, with the batch size of a whole step.
    hparams = copy.copy(experiment.hparams)
    if _shares_batches(request, role):
        _divide_batch(experiment, request, len(role.trainers))

    with suppress(TrainingEndedError):
        pipeline = GradientPipeline()
        accumulation_ops = add_accumulation(pipeline, request.recipe.accumulate)
        strategy = _create_strategy(request, role, experiment, pipeline, channel)
        warm_start = WarmStart(request, experiment, channel)
        build_started = time.monotonic()
        with (
            strategy.build_scope(),
            pipeline.build_scope(),
            schedule_ending_at(strategy.schedule_end, request.recipe),
            warm_start.build_scope(strategy.schedule_end),
            rdrop(hparams.get(RDROP_WEIGHT, 0.0) if request.recipe.task else 0.0),
        ):
            inputs = _create_inputs(request, experiment, strategy, channel)
            graph = TrainingGraph(experiment, inputs, accumulation_ops, leads=role.leads)
        if role.leads:
            _report_unused_gpus(request, channel)
            pacer = Pacer(request, channel, build_seconds=time.monotonic() - build_started)
            validator = None
            if is_worth_validating(request):
                validator = Validator(request, experiment, channel)
            with open_checkpointer(request, channel) as checkpointer:
                leader = Leader(
                    request, strategy, graph, warm_start, checkpointer, pacer, validator, channel
                )
                leader.run(hparams)
        else:
            assert isinstance(strategy, DistributedStrategy)
            _run_follower(strategy, graph, channel)
    return EmptyResult()


def _adapts_to_cluster(request: Train) -> bool:
    """Return True if the run's task decides how its trainers work together."""
    defaults = request.recipe.task_defaults
    is_chosen_by_user = request.sync or request.all_reduce
    return bool(defaults and defaults.shares_batches) and not is_chosen_by_user


def _shares_batches(request: Train, role: Role) -> bool:
    """Return True if the trainers compute each step together, each on a part of its batch.

    They then make the model that one trainer would. A model with sparse gradients stays
    asynchronous: its updates seldom collide, and their mean would have to be sent in full.
    """
    is_sparse = getattr(registry.model(request.recipe.model), "has_sparse_gradients", False)
    return _adapts_to_cluster(request) and len(role.trainers) > 1 and not is_sparse


def _divide_batch(experiment: Experiment, request: Train, num_trainers: int) -> None:
    """Set the hparam `batch_size` to one trainer's part of a step.

    Below half of the task's usual batch, a part would mostly wait for the network. So with many
    trainers a step gets more examples instead.
    """
    assert request.recipe.task_defaults
    hparams = experiment.hparams
    # Without this hparam, T2T would take the smaller batch size for the limit on an example.
    hparams.max_length = hparams.max_length or hparams.batch_size
    min_size = request.recipe.task_defaults.length.batch_size // 2
    hparams.batch_size = min(hparams.batch_size, max(hparams.batch_size // num_trainers, min_size))


def _create_inputs(
    request: Train, experiment: Experiment, strategy: Strategy, channel: Channel
) -> Inputs:
    """Build the input pipeline that suits the strategy, or the one for --deterministic."""
    if request.recipe.deterministic:
        enable_determinism(experiment.config.session_config)
        return DeterministicInputs(experiment, channel)
    return Inputs(experiment) if isinstance(strategy, SingleTrainer) else FedInputs(experiment)


def _report_unused_gpus(request: Train, channel: Channel) -> None:
    """Tell the user about GPUs that the model or the evaluation will not use."""
    warn_about_unused_gpus(tf.get_default_graph(), request.gpus, channel)
    if request.bare_servers and request.gpus:
        channel.note("The servers' GPUs only train. Evaluation runs on this machine's CPU.")


def _set_random_seed(request: Train, role: Role) -> None:
    """Set a seed that differs for each trainer and resumed step, if the recipe has a seed.

    Otherwise trainers would draw the same batches, and a resumed run would repeat its first ones.
    """
    seed = request.recipe.seed
    latest = RunDir(request.output_dir).latest_checkpoint()
    if seed is not None:
        # A deterministic run keeps its seed, and skips the batches that it has trained on.
        step = latest.step if latest and not request.recipe.deterministic else 0
        seed += step + _SEED_STRIDE * (role.trainer_index or 0)
        trainer_lib.set_random_seed(seed % 2**31)


def _create_strategy(
    request: Train, role: Role, experiment: Experiment, pipeline: GradientPipeline, channel: Channel
) -> Strategy:
    """Return the single-trainer, all-reduce, synchronous or asynchronous strategy for the request.

    For a distributed strategy, this also connects to the cluster.
    """
    config = experiment.config
    if len(role.trainers) < 2 and not role.parameter_servers and not request.bare_servers:
        return SingleTrainer(config.session_config)
    if request.all_reduce:
        _check_all_reduce_supported(role, experiment.hparams)
        config.session_config.experimental.collective_group_leader = LEADER_TASK

    link = ClusterLink(request, role, config.session_config, channel)

    hparams = hparams_to_json(make_hparams(request.recipe))
    mode = (request.sync, request.all_reduce, request.recipe.freeze)
    shared = (request.recipe.problem, request.recipe.model, hparams, mode, link.hosts)
    # Trainers that differ in these would look for a variable on different devices.
    layout = (len(role.trainers), request.membership.ps_gpus)
    settings_digest = int(value_digest(*shared, *layout)[:15], 16)

    if request.all_reduce:
        return AllReduceStrategy(link, settings_digest, pipeline, request, channel)
    if request.sync or _shares_batches(request, role):
        return SynchronousStrategy(link, settings_digest, pipeline)

    if not _adapts_to_cluster(request):
        # T2T divides the learning rate by the square root of this, to make up for stale gradients.
        config.t2t_device_info["num_async_replicas"] = len(role.trainers)
    return AsynchronousStrategy(
        link, settings_digest, request.recipe.train_steps, starts_together=request.starts_together
    )


def _check_all_reduce_supported(role: Role, hparams: Any) -> None:
    """Raise `InputError` if --all-reduce is combined with parameter servers or noise hparams."""
    if role.parameter_servers:
        raise InputError("--all-reduce does not use parameter servers.", "Remove them.")
    if noise := [name for name in ("grad_noise_scale", "weight_noise") if hparams.get(name)]:
        raise InputError(
            f"With {noise[0]}, each trainer's copy of the weights would diverge from the others.",
            "Use --sync in place of --all-reduce.",
        )


def _run_follower(strategy: DistributedStrategy, graph: TrainingGraph, channel: Channel) -> None:
    """Compute batches as a follower until training ends, reconnecting after transient errors."""
    while True:
        try:
            with strategy.session() as session:
                strategy.join(session)
                with graph.hooked_session(session) as hooked_session, suppress(TrainingEndedError):
                    runner = BatchRunner(graph, session, hooked_session, channel)
                    channel.heartbeat.step = channel.heartbeat.step or 0
                    while True:
                        strategy.follow(runner)
                        runner.read_step()
                return
        except strategy.transient_errors as error:
            strategy.recover_from(error)
