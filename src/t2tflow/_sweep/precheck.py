"""The checks that a sweep makes before its first trial."""

from t2tflow._diagnostics.suggestions import unknown_name
from t2tflow._metrics.directions import metric_name
from t2tflow._params.sweep import DECODED_METRICS, MEANS_OF_BATCHES
from t2tflow._plan.defaults import check_hparams_apply
from t2tflow._plan.groups import trial_params, with_one_parent
from t2tflow._plan.plan import make_plan
from t2tflow._plan.trials import draw_from, list_trials
from t2tflow._records.sweep import Trial
from t2tflow._run.describe import describe
from t2tflow._run.execution import ask_t2t
from t2tflow._run.promotion import precheck_gate
from t2tflow._run.run import OpenRun
from t2tflow._run.stopping import Stopping
from t2tflow._spec.requests import DescribeRange, Range
from t2tflow._sweep.sweep import Sweep
from t2tflow.errors import InputError
from t2tflow.params import SweepParams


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
