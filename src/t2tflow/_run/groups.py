"""A directory of runs, held by the flow that makes them: a sweep, or a series.

Gives each state of the data and settings a directory of its own.

Chooses the parent of a series' next turn.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import JsonValue

from t2tflow._config.recipe import DEFAULT_VOCABULARY_RULE, Defaults, Parent
from t2tflow._diagnostics.explanations import explaining_os_errors
from t2tflow._records.groups import Series, SweepStatus
from t2tflow._records.run_dir import RunDir, Settings, Status
from t2tflow._records.serving_dir import ServingDir
from t2tflow._reports.repeat import group_settings
from t2tflow._run.planning.groups import GroupPlan, example_plan, member_params, shared_data_plan
from t2tflow._run.planning.parent import last_good_run, models_of
from t2tflow._run.planning.plan import Plan, make_plan
from t2tflow._run.run import OpenRun, status_after
from t2tflow._run.stopping import Stopping, naming_stops
from t2tflow._storage import Location, locate
from t2tflow._storage.digests import code_digest, value_digest
from t2tflow.errors import InputError, T2TFlowError, _ContactLostError, _message
from t2tflow.params import Params, RetrainParams
from t2tflow.results import RunResult


@dataclass(frozen=True)
class RunGroup:
    directory: RunDir
    stopping: Stopping
    """What stops it stops each of its runs."""
    last_warnings: list[str] = field(default_factory=list)
    """Those that come up as it is closed."""

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """For what comes before its first run. Until then, `status` shows this."""
        self.directory.write(Status(result=RunResult(status="running")))
        try:
            with naming_stops():
                yield
        except _ContactLostError:
            raise
        except Exception as error:
            known = error.result if isinstance(error, T2TFlowError) else None
            result = known if isinstance(known, RunResult) else RunResult(status="running")
            result._close(status_after(error), _message(error))
            if isinstance(error, InputError) and self.directory.read(SweepStatus):
                # A refused command has changed nothing, so the sweep's status stands.
                self.directory.forget(Status)
            else:
                self.directory.write(Status(result=result))
            raise
        self.directory.forget(Status)


@contextmanager
def holding(
    directory: RunDir, timeout: float | None, outer: Stopping | None = None
) -> Iterator[RunGroup]:
    with explaining_os_errors(), directory.locked() as lock_lost, naming_stops():
        yield RunGroup(directory, Stopping(timeout, directory.cancel_request, lock_lost, outer))


def warm_parent(plan: GroupPlan[RetrainParams]) -> Location | None:
    """The model that is being served, or else the last good run."""
    if not plan.params.warm_start or plan.params.restart:
        return None
    if plan.params.serving_dir:
        serving = ServingDir(locate(plan.params.serving_dir))
        if versions := set(serving.versions()) - serving.rolled_back_versions():
            return serving.export(max(versions))
    run = last_good_run(plan.directory)
    return run.path if run else None


def data_plan(plan: GroupPlan[RetrainParams], parent: Location | str | None) -> Plan:
    init_from = parent and str(parent)
    return shared_data_plan(
        example_plan(plan.params, offline=False, defaults=plan.defaults, init_from=init_from)
    )


def turn_plan(plan: GroupPlan[RetrainParams], member: RunDir, parent: Parent | None) -> Plan:
    """A turn that has begun goes on from the parent that it had, or from none."""
    if member.latest_checkpoint() and (settings := member.read(Settings)):
        parent = settings.recipe.parent
    init_from = parent and str(parent.checkpoint)
    params = member_params(plan.params, member.path, init_from=init_from)
    return make_plan(params, defaults=plan.defaults)


def still_stands(member: RunDir, parent: Parent | None, serving_dirs: list[str]) -> bool:
    """Whether a turn on the same data and settings is one that `parent` would lead to again.

    Otherwise the child of a model that has since been rolled back could come to be served.
    """
    settings = member.read(Settings)
    before = settings.recipe.parent if settings else None
    if before is None or (
        parent and (before.digest == parent.digest or parent.given == member.path)
    ):
        return True
    decisions = (d for place in serving_dirs for d in ServingDir(locate(place)).decisions())
    return not models_of(member).isdisjoint(d.model for d in decisions if d.kind == "promoted")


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
