"""Runs a sweep's trials, round by round and side by side, and then its winner.

The checks that a sweep makes before its first trial.
"""

import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any

from t2tflow._backends.base import Share
from t2tflow._config.metrics import metric_name
from t2tflow._config.params.sweep import DECODED_METRICS, MEANS_OF_BATCHES
from t2tflow._config.requests import DescribeRange, Range
from t2tflow._diagnostics.explanations import unknown_name
from t2tflow._records.groups import Trial
from t2tflow._run.execution import ask_t2t
from t2tflow._run.gate import precheck_gate
from t2tflow._run.planning.cluster import gpus_wanted
from t2tflow._run.planning.defaults import check_hparams_apply
from t2tflow._run.planning.groups import draw_from, list_trials, trial_params, with_one_parent
from t2tflow._run.planning.plan import TrialTerms, make_plan
from t2tflow._run.run import OpenRun, status_after
from t2tflow._run.settings import describe
from t2tflow._run.stopping import Stopping
from t2tflow._run.sweep.state import Sweep, report_sweep
from t2tflow.errors import InputError, T2TFlowError, _ContactLostError, _LockLostError, _message
from t2tflow.params import Params, SweepParams
from t2tflow.results import RunResult


def check_trials(params: SweepParams, shared: OpenRun) -> list[Trial]:
    params, draws = with_one_parent(params, shared.recipe), []
    if params.hparams_range and params.samples:
        request = DescribeRange(name=params.hparams_range, usr_dir=shared.recipe.usr_dir)
        ranged = ask_t2t(shared, request, Range)
        draws = draw_from(ranged, params.samples, params.seed or 0)
    trials = list_trials(params, str(shared.recipe.hparams_set), draws)
    for trial in trials:
        recipe = make_plan(trial_params(params, trial, None), ["datagen"]).recipe
        try:
            check_hparams_apply(shared.recipe, trial.hparams)
            described = describe(shared, recipe, checks_parent=True)
            trial.resolved = described.description.hparams
        except InputError as error:
            where = f"In the trial {trial.name}: " if trial.hparams or recipe.parent else ""
            raise InputError(where + error.cause, error.remedy) from None
    metric = metric_name(params.rank_by)
    metrics = [name for name in shared.description.metrics if not MEANS_OF_BATCHES.fullmatch(name)]
    if metrics and metric.rpartition("/")[2] not in (*metrics, *DECODED_METRICS):
        hint = f"This problem has {', '.join(metrics)}, and bleu for text or macro_f1 for labels."
        raise unknown_name("metric", metric, metrics, hint)
    return trials


def check_gate(sweep: Sweep, stopping: Stopping) -> None:
    """With the first trial's settings, since any trial's would do."""
    if sweep.params.serving_dir:
        trial = sweep.trials[0]
        plan = make_plan(trial_params(sweep.trial_base, trial, sweep.directory_of(trial).path))
        run = OpenRun(plan, sweep.reporter, stopping)
        run.described = describe(run, plan.recipe)
        assert sweep.shared.dataset
        run.take_data(sweep.shared.dataset)
        precheck_gate(run)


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
