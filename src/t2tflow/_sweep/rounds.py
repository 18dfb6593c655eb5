"""Runs a sweep's trials, round by round and side by side, and then its winner."""

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from t2tflow._backends.base import Share
from t2tflow._metrics.directions import metric_name
from t2tflow._params.sweep import DECODED_METRICS
from t2tflow._plan.groups import trial_params
from t2tflow._plan.plan import TrialTerms
from t2tflow._plan.shape import gpus_wanted
from t2tflow._records.sweep import Trial
from t2tflow._run.run import status_after
from t2tflow._run.stopping import Stopping
from t2tflow._sweep.precheck import check_gate
from t2tflow._sweep.report import report_sweep
from t2tflow._sweep.sweep import Sweep
from t2tflow.errors import T2TFlowError, _ContactLostError, _LockLostError, _message
from t2tflow.params import Params
from t2tflow.results import RunResult

# The text is a title for the run.
RunTrial = Callable[[str, Params, TrialTerms], RunResult]
# Evaluation ends with its data. This only bounds a problem whose data repeats.
_FEWEST_EVAL_STEPS = 10_000


def run_rounds(sweep: Sweep, stopping: Stopping, run_trial: RunTrial) -> None:
    try:
        with stopping.noting_signals():
            sweep.save()
            check_gate(sweep, stopping)
            while due := sweep.next_round():
                _run_side_by_side(sweep, due, stopping, run_trial)
            winner, recipe = sweep.winner(), sweep.shared.recipe
            sweep.reporter.line(f"The winner is {winner.name}.")
            # Left out, they would be those on record, which are a trial's.
            full = {"train_steps": recipe.train_steps, "eval_steps": recipe.eval_steps}
            sweep.note(
                winner, run_trial(f"{winner.name}, the winner", *_terms(sweep, winner, full))
            )
    except _LockLostError:
        raise
    except T2TFlowError as error:
        sweep.result._close(status_after(error), _message(error))
        error.result = sweep.result
        report_sweep(sweep)
        raise
    sweep.result.status = "succeeded"
    report_sweep(sweep)


def _run_side_by_side(
    sweep: Sweep, trials: list[Trial], stopping: Stopping, run_trial: RunTrial
) -> None:
    count = min(sweep.params.max_parallel, len(trials))
    shares = sweep.shared.plan.backend.divide(count, gpus_wanted(sweep.params, None))
    free: SimpleQueue[Share | None] = SimpleQueue()
    for share in shares:
        free.put(share)

    def take_turn(trial: Trial) -> None:
        share = free.get()
        try:
            if not stopping.reason("the trials"):
                _score(sweep, trial, share, stopping, run_trial)
        except BaseException as error:
            stopping.give_up(error)
        finally:
            free.put(share)

    with ThreadPoolExecutor(len(shares)) as pool:
        for trial in trials:
            # Prefect's context makes each a subflow of the sweep.
            pool.submit(contextvars.copy_context().run, take_turn, trial)
    stopping.raise_if_stopped("the trials")


def _score(
    sweep: Sweep, trial: Trial, share: Share | None, stopping: Stopping, run_trial: RunTrial
) -> None:
    examples = sweep.shared.statistics.examples[sweep.shared.recipe.held_out_split]
    only_a_score = {
        "train_steps": trial.goal,
        "eval_steps": max(examples, _FEWEST_EVAL_STEPS),
        "no_bleu": metric_name(sweep.params.rank_by) not in DECODED_METRICS,
        "no_export": True,
        "serving_dir": None,
        "gate_floor": None,
        "gate_allow_lost": None,
        "gate_new_test": False,
        "keep_versions": None,
        "trust_code": False,
    }
    sweep.begin(trial)
    try:
        title = f"{trial.name} to step {trial.goal}"
        result = run_trial(title, *_terms(sweep, trial, only_a_score, share))
    except T2TFlowError as error:
        if isinstance(error, _ContactLostError) or stopping.reason("the trials"):
            raise
        sweep.note_failure(trial, error)
    else:
        sweep.note_score(trial, result)


def _terms(
    sweep: Sweep, trial: Trial, changes: dict[str, Any], share: Share | None = None
) -> tuple[Params, TrialTerms]:
    params = trial_params(sweep.trial_base, trial, sweep.directory_of(trial).path, **changes)
    sources = sweep.shared.recipe.sources
    return params, TrialTerms(trial.name, sweep.train_steps, sweep.command, share, sources)
