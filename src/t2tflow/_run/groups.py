"""Manages a group: a directory of runs that one flow creates and holds the lock on.

A group is a sweep, a chain or a retraining history. A history has one member directory for each
state of the data and the settings, which a fingerprint identifies. With `--warm-start`, each new
member starts from an earlier member's model.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import JsonValue

from t2tflow._config.recipe import DEFAULT_VOCABULARY_RULE, GroupDefaults, Parent, Recipe
from t2tflow._diagnostics.explanations import translate_os_errors
from t2tflow._records.groups import RetrainingHistory, SweepStatus
from t2tflow._records.run_dir import RunDir, Settings, Status
from t2tflow._records.serving_dir import ServingDir
from t2tflow._reports.repeat import group_settings
from t2tflow._run.planning.groups import (
    GroupPlan,
    member_params,
    plan_example_run,
    plan_shared_datagen,
)
from t2tflow._run.planning.parent import exported_model_digests, latest_successful_run
from t2tflow._run.planning.plan import Plan, make_plan
from t2tflow._run.run import OpenRun, status_for_error
from t2tflow._run.stopping import StopController, interrupt_as_cancellation
from t2tflow._storage import Location, parse_location
from t2tflow._storage.digests import code_digest, value_digest
from t2tflow.errors import InputError, T2TFlowError, _ContactLostError, _full_message
from t2tflow.params import Params, RetrainParams
from t2tflow.results import RunResult

# The fields of a recipe that always count towards `training_settings`.
_MODEL_DEFINING_FIELDS = {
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


@dataclass(frozen=True)
class RunGroup:
    """A sweep, a chain or a retraining history whose directory is locked by this flow."""

    directory: RunDir
    stop_controller: StopController
    """Whatever stops the group stops each of its runs."""
    lock_lost: threading.Event
    """This is set when another flow takes over the lock."""
    tracks_runs: bool = True
    """Whether the group logs its runs to MLflow, in which case they do not log themselves."""
    closing_warnings: list[str] = field(default_factory=list)
    """The warnings that arise while the group is being closed."""

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """Store a status for the work that precedes the group's first run, such as shared datagen.

        `t2tflow status` shows it during the block, and afterwards if the block fails.
        """
        self.directory.write(Status(result=RunResult(status="running")))
        try:
            with interrupt_as_cancellation():
                yield
        except _ContactLostError:
            raise
        except Exception as error:
            attached = error.result if isinstance(error, T2TFlowError) else None
            result = attached if isinstance(attached, RunResult) else RunResult(status="running")
            result._mark_ended(status_for_error(error), _full_message(error))
            if isinstance(error, InputError) and self.directory.read(SweepStatus):
                # A refused command has changed nothing, so the sweep's status is still valid.
                self.directory.remove_record(Status)
            else:
                self.directory.write(Status(result=result))
            raise
        self.directory.remove_record(Status)


@contextmanager
def lock_group(
    directory: RunDir, timeout: float | None, outer: StopController | None = None
) -> Iterator[RunGroup]:
    """Hold the lock on a group's directory for the block, and yield the group.

    `outer` is the stop controller of an enclosing group, as when a sweep is part of a history.
    """
    with translate_os_errors(), directory.locked() as lock_lost, interrupt_as_cancellation():
        controller = StopController(timeout, directory.cancel_request, lock_lost, outer)
        yield RunGroup(directory, controller, lock_lost)


def find_warm_start_parent(plan: GroupPlan[RetrainParams]) -> Location | None:
    """Return the model that `--warm-start` starts the next run from, or None.

    That is the model being served, or else the history's latest successful run.
    """
    if not plan.params.warm_start or plan.params.restart:
        return None
    if plan.params.serving_dir:
        serving = ServingDir(parse_location(plan.params.serving_dir))
        if versions := set(serving.versions()) - serving.rolled_back_versions():
            return serving.export(max(versions))
    run = latest_successful_run(plan.directory)
    return run.path if run else None


def plan_retraining_datagen(plan: GroupPlan[RetrainParams], parent: Location | str | None) -> Plan:
    """Return the plan for the datagen of a retraining run that starts from `parent`."""
    init_from = str(parent) if parent else None
    example = plan_example_run(
        plan.params, offline=False, defaults=plan.defaults, init_from=init_from
    )
    return plan_shared_datagen(example)


def plan_retraining_run(
    plan: GroupPlan[RetrainParams], member: RunDir, parent: Parent | None
) -> Plan:
    """Return the plan for the retraining run in `member`, which starts from `parent`.

    A run that already has a checkpoint keeps the parent that it started with, or the lack of one.
    """
    if member.latest_checkpoint() and (settings := member.read(Settings)):
        parent = settings.recipe.parent
    init_from = str(parent.checkpoint) if parent else None
    params = member_params(plan.params, member.path, init_from=init_from)
    automatic = ["init_from"] if plan.params.warm_start and not _is_given(plan, parent) else []
    run_plan = make_plan(params, defaults=plan.defaults, automatic=automatic)
    return replace(run_plan, started=plan.shared_data.started)


def _is_given(plan: GroupPlan[RetrainParams], parent: Parent | None) -> bool:
    """Return True if `parent` is the model that the user named with --init-from."""
    given = plan.params.init_from
    return bool(parent and given and parent.given == parse_location(given))


def training_settings(shared: OpenRun) -> dict[str, JsonValue]:
    """Return everything that determines a model and its scores, except the hparams set.

    `shared` is the run that generated the group's dataset.
    """
    statistics = shared.statistics
    return recipe_settings(shared.recipe) | {
        "early_stopping_patience": shared.params.early_stopping_patience,
        "training data": statistics.train_digest[:16],
        "evaluation data": statistics.eval_digest[:16],
    }


def recipe_settings(recipe: Recipe) -> dict[str, JsonValue]:
    """Return those of `training_settings` that are in the recipe."""
    data = recipe.own_data
    settings = recipe.model_dump(mode="json", include=_MODEL_DEFINING_FIELDS)

    # These count only where they are set, so that adding a setting keeps stored fingerprints valid.
    optional: dict[str, Any] = {
        "parent": recipe.parent.digest[:16] if recipe.parent else None,
        "freeze": recipe.freeze,
        "train_weights": data.train_weights if data else None,
        "synthetic_share": data.synthetic_share if data and data.synthetic_data else None,
        "replay": recipe.replay_share,
        "time_budget": recipe.time_budget,
        "deterministic": recipe.deterministic,
        "accumulate": recipe.accumulate if recipe.accumulate > 1 else None,
    }
    settings |= {name: value for name, value in optional.items() if value}
    if recipe.time_budget and "train_steps" not in recipe.sources:
        # These steps follow from the budget and the machine. Another machine is no reason to train.
        del settings["train_steps"]
    return settings


def needs_new_vocabulary(plan: GroupPlan[Any], shared: OpenRun, *extra_settings: object) -> bool:
    """Return True if a new model would be trained with an older vocabulary rule.

    A history follows the rule of its latest run only to find out whether a run can be reused.
    `extra_settings` count towards the fingerprint, as in `select_member_directory`.
    """
    if GroupDefaults.from_recipe(shared.recipe).vocabulary_rule == DEFAULT_VOCABULARY_RULE:
        return False
    history = plan.directory.read(RetrainingHistory)
    if not history:
        return True
    return not history.find_member(_member_fingerprint(plan.params, shared, extra_settings))


def select_member_directory(
    plan: GroupPlan[Any],
    flow: Literal["retrain", "sweep"],
    shared: OpenRun,
    *extra_settings: object,
) -> RunDir:
    """Return the history's member directory for the current data and settings.

    An earlier member is reused if it has the same fingerprint, to which `extra_settings` also
    count. Otherwise a new member is added to the stored history.
    """
    directory, params = plan.directory, plan.params
    history = directory.read(RetrainingHistory) or RetrainingHistory(flow=flow)
    if params.serving_dir:
        history.serving_dirs = sorted(
            {*history.serving_dirs, str(parse_location(params.serving_dir))}
        )

    fingerprint = _member_fingerprint(params, shared, extra_settings)
    force_new = params.restart
    if getattr(params, "warm_start", False) and (match := history.find_member(fingerprint)):
        earlier = RunDir(directory.path / match.name)
        if not _can_reuse_member(earlier, shared.recipe.parent, history.serving_dirs):
            force_new = True
    member, is_reused = history.get_or_add_member(fingerprint, force_new=force_new)
    directory.write(history)
    directory.write(group_settings(params, shared.recipe))

    path = directory.path / member.name
    if is_reused:
        shared.reporter.log(f"The data and the settings are unchanged from {path}.")
    else:
        shared.reporter.log(f"The data or the settings are new, so this goes to {path}.")
    return RunDir(path)


def _member_fingerprint(params: Params, shared: OpenRun, extra_settings: tuple[object, ...]) -> str:
    """Return the digest of the data, settings and code that identifies a member of a history."""
    settings: dict[str, Any] = training_settings(shared)
    if getattr(params, "warm_start", False):
        # The latest run becomes the next parent, and that alone must not trigger retraining.
        settings |= {"parent": "warm", "train_steps": params.train_steps, "freeze": params.freeze}
    return value_digest(settings, code_digest(shared.recipe.usr_dir), extra_settings)


def _can_reuse_member(member: RunDir, parent: Parent | None, serving_dirs: list[str]) -> bool:
    """Return True if `member`, which has the current data and settings, is valid for `parent`.

    It is valid if it had no parent or the same one, if it is that parent itself, or if its model
    was promoted. Reusing any other member could serve the child of a model that was rolled back.
    """
    settings = member.read(Settings)
    stored_parent = settings.recipe.parent if settings else None
    if stored_parent is None:
        return True
    if parent and (stored_parent.digest == parent.digest or parent.given == member.path):
        return True
    promoted_models = (
        decision.model
        for path in serving_dirs
        for decision in ServingDir(parse_location(path)).decisions()
        if decision.kind == "promoted"
    )
    return not exported_model_digests(member).isdisjoint(promoted_models)
