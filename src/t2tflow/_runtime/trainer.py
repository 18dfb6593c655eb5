"""One trainer: builds its graph, then leads or follows."""

from contextlib import suppress
from typing import Any

import tensorflow.compat.v1 as tf
from tensor2tensor.utils import trainer_lib

from t2tflow._config.requests import Nothing, Train
from t2tflow._records.run_dir import RunDir
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.distributed.all_reduce import LEADER, AllReduceStrategy
from t2tflow._runtime.distributed.link import Link, TrainingEndedError
from t2tflow._runtime.distributed.strategies import (
    AsynchronousStrategy,
    DistributedStrategy,
    SynchronousStrategy,
)
from t2tflow._runtime.experiment import Experiment, make_experiment
from t2tflow._runtime.gpus import require_gpus, warn_of_idle_gpus
from t2tflow._runtime.registries import make_hparams, plain_values
from t2tflow._runtime.training.batches import BatchRunner, TrainingGraph
from t2tflow._runtime.training.checkpointer import open_checkpointer
from t2tflow._runtime.training.deterministic import DeterministicInputs, fix_the_order
from t2tflow._runtime.training.gradients import OptimizerCut, accumulate
from t2tflow._runtime.training.inputs import (
    FedInputs,
    Inputs,
    check_some_example_fits,
    fetch_shards,
)
from t2tflow._runtime.training.leader import Leader
from t2tflow._runtime.training.start import Start
from t2tflow._runtime.training.strategy import SingleTrainer, Strategy
from t2tflow._storage.digests import value_digest
from t2tflow.errors import InputError
from t2tflow.role import Role, find_role

_SEEDS_APART = 1_000_003


def train(request: Train, channel: Channel) -> Nothing:
    role = find_role()
    # A leader may be restarted just as the run ends, when its servers have already gone.
    if role.leads and RunDir(request.output_dir).training_ended(request.recipe.train_steps):
        return Nothing()
    # The link checks those of bare servers.
    require_gpus(0 if request.bare_servers else request.gpus, channel)
    experiment = make_experiment(request)
    fetch_shards(request, experiment.problem, role)
    if role.leads:
        check_some_example_fits(experiment)
    _seed(request, role)
    with suppress(TrainingEndedError):
        earlier_batches = accumulate(cut := OptimizerCut(), request.recipe.accumulate)
        strategy = _strategy(request, role, experiment, cut, channel)
        start = Start(request, experiment, channel)
        with strategy.building(), cut.building(), start.building():
            inputs = _inputs(request, experiment, strategy, channel)
            graph = TrainingGraph(experiment, inputs, earlier_batches, leads=role.leads)
        if role.leads:
            _say_where_gpus_are_idle(request, channel)
            with open_checkpointer(request, channel) as checkpointer:
                Leader(request, strategy, graph, start, checkpointer, channel).run(
                    experiment.hparams
                )
        else:
            assert isinstance(strategy, DistributedStrategy)
            _follow(strategy, graph, channel)
    return Nothing()


def _inputs(request: Train, experiment: Experiment, strategy: Strategy, channel: Channel) -> Inputs:
    if request.recipe.deterministic:
        fix_the_order(experiment.config.session_config)
        return DeterministicInputs(experiment, channel)
    return Inputs(experiment) if isinstance(strategy, SingleTrainer) else FedInputs(experiment)


def _say_where_gpus_are_idle(request: Train, channel: Channel) -> None:
    warn_of_idle_gpus(tf.get_default_graph(), request.gpus, channel)
    if request.bare_servers and request.gpus:
        channel.note("The servers' GPUs only train. Evaluation runs on this machine's CPU.")


def _seed(request: Train, role: Role) -> None:
    """No trainer may draw another's batches, and no resumed run those that it began with."""
    seed, latest = request.recipe.seed, RunDir(request.output_dir).latest_checkpoint()
    if seed is not None:
        # A deterministic run passes over the batches that it has had.
        step = latest.step if latest and not request.recipe.deterministic else 0
        seed += step + _SEEDS_APART * (role.trainer_index or 0)
        trainer_lib.set_random_seed(seed % 2**31)


def _strategy(
    request: Train, role: Role, experiment: Experiment, cut: OptimizerCut, channel: Channel
) -> Strategy:
    config = experiment.config
    if len(role.trainers) < 2 and not role.parameter_servers and not request.bare_servers:
        return SingleTrainer(config.session_config)
    if request.all_reduce:
        _check_suits_all_reduce(role, experiment.hparams)
        config.session_config.experimental.collective_group_leader = LEADER
    link = Link(request, role, config.session_config, channel)
    hparams = plain_values(make_hparams(request.recipe))
    mode = (request.sync, request.all_reduce, request.recipe.freeze)
    shared = (request.recipe.problem, request.recipe.model, hparams, mode, link.hosts)
    # Trainers that differ in these would look for a variable on different devices.
    layout = (len(role.trainers), request.membership.ps_gpus)
    terms = int(value_digest(*shared, *layout)[:15], 16)
    if request.all_reduce:
        return AllReduceStrategy(link, terms, cut, request, channel)
    if request.sync:
        return SynchronousStrategy(link, terms, cut)
    # T2T divides the learning rate by the square root of this, to make up for stale gradients.
    config.t2t_device_info["num_async_replicas"] = len(role.trainers)
    return AsynchronousStrategy(
        link, terms, request.recipe.train_steps, starts_together=request.starts_together
    )


def _check_suits_all_reduce(role: Role, hparams: Any) -> None:
    if role.parameter_servers:
        raise InputError("--all-reduce has no use for parameter servers.", "Name none.")
    if noise := [name for name in ("grad_noise_scale", "weight_noise") if hparams.get(name)]:
        raise InputError(
            f"With {noise[0]}, each trainer's copy of the weights would drift its own way.",
            "Use --sync in place of --all-reduce.",
        )


def _follow(strategy: DistributedStrategy, graph: TrainingGraph, channel: Channel) -> None:
    while True:
        try:
            with strategy.session() as session:
                strategy.join(session)
                with graph.hooked(session) as hooked, suppress(TrainingEndedError):
                    runner = BatchRunner(graph, session, hooked, channel)
                    channel.heartbeat.step = channel.heartbeat.step or 0
                    while True:
                        strategy.follow(runner)
                        runner.read_step()
                return
        except strategy.transient_errors as error:
            strategy.recover_from(error)
