"""Gives each state of the data and settings a directory of its own."""

from typing import Any, Literal

from pydantic import JsonValue

from t2tflow._plan.groups import GroupPlan
from t2tflow._records.run_dir import RunDir
from t2tflow._records.series import Series
from t2tflow._report.repeat import group_settings
from t2tflow._run.run import OpenRun
from t2tflow._run.warm_turn import still_stands
from t2tflow._spec.recipe import DEFAULT_VOCABULARY_RULE, Defaults
from t2tflow._storage import locate
from t2tflow._storage.digests import code_digest, value_digest
from t2tflow.params import Params

_SHAPE_THE_MODEL = {
    "problem",
    "model",
    "hparams",
    "seed",
    "flags",
    "train_steps",
    "best_metric",
    "export_checkpoint",
    "average_last",
}


def terms_of(shared: OpenRun) -> dict[str, JsonValue]:
    """All that decides what is learnt and how it scores, but for the hparams set."""
    statistics, recipe = shared.statistics, shared.recipe
    # Only where they are set, so that a new setting leaves stored fingerprints valid.
    optional: dict[str, Any] = {
        "parent": recipe.parent and recipe.parent.digest[:16],
        "freeze": recipe.freeze,
        "train_weights": recipe.own_data and recipe.own_data.train_weights,
        "deterministic": recipe.deterministic,
        "accumulate": recipe.accumulate > 1 and recipe.accumulate,
    }
    terms = recipe.model_dump(mode="json", include=_SHAPE_THE_MODEL)
    return (
        terms
        | {name: value for name, value in optional.items() if value}
        | {
            "early_stopping_patience": shared.params.early_stopping_patience,
            "training data": statistics.train_digest[:16],
            "evaluation data": statistics.eval_digest[:16],
        }
    )


def _fingerprint(params: Params, shared: OpenRun, more_terms: tuple[object, ...]) -> str:
    terms: dict[str, Any] = terms_of(shared)
    if getattr(params, "warm_start", False):
        # That the last turn is now the parent is no change, and no reason to train again.
        terms |= {"parent": "warm", "train_steps": params.train_steps, "freeze": params.freeze}
    return value_digest(terms, code_digest(shared.recipe.usr_dir), more_terms)


def needs_new_vocabulary(plan: GroupPlan[Any], shared: OpenRun, *more_terms: object) -> bool:
    """Return True if a new model would be trained with an older vocabulary rule.

    A history follows the rule of its latest run only to find out whether a run can be reused.
    """
    if Defaults.of(shared.recipe).vocabulary_rule == DEFAULT_VOCABULARY_RULE:
        return False
    series = plan.directory.read(Series)
    return not (series and series.latest_with(_fingerprint(plan.params, shared, more_terms)))


def take_member(
    plan: GroupPlan[Any], flow: Literal["retrain", "sweep"], shared: OpenRun, *more_terms: object
) -> RunDir:
    directory, params = plan.directory, plan.params
    series = directory.read(Series) or Series(flow=flow)
    if params.serving_dir:
        series.serving_dirs = sorted({*series.serving_dirs, str(locate(params.serving_dir))})
    fingerprint, anew = _fingerprint(params, shared, more_terms), params.restart
    if getattr(params, "warm_start", False) and (known := series.latest_with(fingerprint)):
        earlier = RunDir(directory.path / known.name)
        anew |= not still_stands(earlier, shared.recipe.parent, series.serving_dirs)
    member, is_known = series.take(fingerprint, anew=anew)
    directory.write(series)
    directory.write(group_settings(params, shared.recipe))
    path = directory.path / member.name
    shared.reporter.line(
        f"The data and the settings are unchanged from {path}."
        if is_known
        else f"The data or the settings are new, so this goes to {path}."
    )
    return RunDir(path)
