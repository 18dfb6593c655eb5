"""Runs a sweep: keeps its workers busy with trials, and then finishes the winner."""

import contextvars
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

from t2tflow._backends.base import Share
from t2tflow._config.metrics import metric_name
from t2tflow._config.params.sweep import DECODED_METRICS
from t2tflow._config.recipe import GroupDefaults
from t2tflow._records.groups import Trial
from t2tflow._run.gate import precheck_gate
from t2tflow._run.groups import RunGroup
from t2tflow._run.planning.cluster import training_gpu_count
from t2tflow._run.planning.groups import trial_params
from t2tflow._run.planning.plan import TrialContext, make_plan
from t2tflow._run.run import OpenRun, status_for_error
from t2tflow._run.settings import describe_recipe
from t2tflow._run.stopping import StopController
from t2tflow._run.sweep.state import Sweep, write_sweep_report
from t2tflow.errors import T2TFlowError, _ContactLostError, _full_message, _LockLostError
from t2tflow.params import Params
from t2tflow.results import RunResult

# A function that runs one trial in a group. Its second argument is a title for the run.
RunTrial = Callable[[RunGroup, str, Params, TrialContext], RunResult]

# A trial's evaluation ends with its data. This only bounds a problem whose data repeats.
_MIN_TRIAL_EVAL_STEPS = 10_000
_POLL_SECONDS = 1.0
_ACTIVITY = "the trials"


def run_sweep(sweep: Sweep, group: RunGroup, run_trial: RunTrial) -> None:
    """Train the trials by successive halving, run all stages for the winner, and write the report.

    The report is also written if the sweep fails or is cancelled.
    """
    try:
        with group.stop_controller.catching_signals():
            sweep.save()
            _precheck_sweep_gate(sweep, group.stop_controller)
            _run_trials(sweep, group, run_trial)
            _run_winner(sweep, group, run_trial)
    except _LockLostError:
        raise
    except T2TFlowError as error:
        sweep.result._mark_ended(status_for_error(error), _full_message(error))
        error.result = sweep.result
        write_sweep_report(sweep)
        raise
    sweep.result.status = "succeeded"
    write_sweep_report(sweep)


def _precheck_sweep_gate(sweep: Sweep, stop_controller: StopController) -> None:
    """Check that the gate, if the sweep has one, will be able to judge the winner."""
    if not sweep.params.serving_dir:
        return
    # The check is the same for all trials, so any one stands for the winner.
    trial = sweep.space.example_trials()[0].model_copy(update={"params": {}})
    plan = make_plan(
        trial_params(sweep.base_params, trial, sweep.trial_directory(trial).path),
        defaults=GroupDefaults.from_recipe(sweep.shared.recipe),
    )
    run = OpenRun(plan, sweep.reporter, stop_controller)
    run.described = describe_recipe(run, plan.recipe)
    assert sweep.shared.dataset
    run.set_dataset(sweep.shared.dataset)
    precheck_gate(run)


def _run_trials(sweep: Sweep, group: RunGroup, run_trial: RunTrial) -> None:
    """Give each free share of the cores and GPUs its next trial, until none is left."""
    # The time budget stops the trials, and not the whole sweep.
    search = replace(group, stop_controller=StopController(None, None, group=group.stop_controller))
    max_parallel = min(sweep.params.max_parallel, sweep.space.max_trials)
    backend = sweep.shared.plan.backend
    free_shares = list(backend.divide(max_parallel, training_gpu_count(sweep.params, None)))
    running: dict[Future[None], Share | None] = {}

    def run_guarded(trial: Trial, share: Share | None) -> None:
        """Run one trial. An error that escapes the trial stops the whole sweep."""
        try:
            _train_and_score_trial(sweep, trial, share, search, run_trial)
        except BaseException as error:
            group.stop_controller.abort(error)

    with ThreadPoolExecutor(len(free_shares)) as pool:
        try:
            while True:
                if sweep.is_out_of_time():
                    search.stop_controller.request_stop("the sweep's --time-budget")
                is_stopped = search.stop_controller.stop_reason(_ACTIVITY)
                trials = [] if is_stopped else sweep.start_trials(len(free_shares))
                # No other trial can start before a lone one ends, so it gets the whole machine.
                is_alone = len(trials) == 1 and not running
                for trial in trials:
                    share = free_shares.pop()
                    # The copied context has Prefect run each trial as a subflow of the sweep.
                    in_context = contextvars.copy_context().run
                    future = pool.submit(
                        in_context, run_guarded, trial, None if is_alone else share
                    )
                    running[future] = share
                if not running:
                    break
                finished, _ = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
                free_shares += map(running.pop, finished)
        except BaseException as error:
            # The pool waits for the running trials, so they have to be told to stop.
            group.stop_controller.abort(error)
    group.stop_controller.raise_if_stopped(_ACTIVITY)
    sweep.end_search()


def _train_and_score_trial(
    sweep: Sweep, trial: Trial, share: Share | None, search: RunGroup, run_trial: RunTrial
) -> None:
    """Train `trial` to its goal and evaluate it, and record its score or its failure.

    Nothing is exported or promoted.
    """
    num_examples = sweep.shared.statistics.examples[sweep.shared.recipe.held_out_split]
    overrides = {
        "train_steps": trial.goal,
        "eval_steps": max(num_examples, _MIN_TRIAL_EVAL_STEPS),
        "no_bleu": metric_name(sweep.metric) not in DECODED_METRICS,
        "no_export": True,
        "serving_dir": None,
        "gate_floor": None,
        "gate_allow_lost": None,
        "gate_new_test": False,
        "keep_versions": None,
        "trust_code": False,
    }
    started = time.monotonic()
    try:
        params, context = _trial_arguments(sweep, trial, overrides, share)
        result = run_trial(search, f"{trial.name} to step {trial.goal}", params, context)
    except T2TFlowError as error:
        is_stopped = search.stop_controller.stop_reason(_ACTIVITY)
        if isinstance(error, _ContactLostError) or (is_stopped and not sweep.is_out_of_time()):
            raise
        if is_stopped:
            sweep.record_interruption(trial, error)
        else:
            sweep.record_failure(trial, error)
    else:
        sweep.record_score(trial, result, time.monotonic() - started)


def _run_winner(sweep: Sweep, group: RunGroup, run_trial: RunTrial) -> None:
    """Run all stages for the best trial, including export and the gate, and record its result."""
    winner = sweep.winner()
    sweep.reporter.log(f"The winner is {winner.name}.")
    overrides = {
        # Without these, the run would inherit the values that were stored while it was a trial.
        "train_steps": sweep.train_steps,
        "eval_steps": sweep.shared.recipe.eval_steps,
        "time_budget": sweep.budget_for_unfinished(winner),
    }
    params, context = _trial_arguments(sweep, winner, overrides)
    sweep.record_winner(winner, run_trial(group, f"{winner.name}, the winner", params, context))


def _trial_arguments(
    sweep: Sweep, trial: Trial, overrides: dict[str, Any], share: Share | None = None
) -> tuple[Params, TrialContext]:
    """Return the parameters, with `overrides` applied, and the context for one run of `trial`."""
    params = trial_params(sweep.base_params, trial, sweep.trial_directory(trial).path, **overrides)
    automatic = {name for name, value in overrides.items() if value != getattr(sweep.params, name)}
    if not (sweep.params.hparams_set or sweep.params.hparams_sets):
        automatic.add("hparams_set")
    context = TrialContext(
        trial.name,
        sweep.train_steps,
        sweep.command,
        share,
        frozenset(automatic),
        metric_name(sweep.metric),
    )
    return params, context
