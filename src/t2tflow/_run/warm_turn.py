"""Chooses the parent of a series' next turn."""

from t2tflow._plan.groups import GroupPlan, example_plan, member_params, shared_data_plan
from t2tflow._plan.parent_source import last_good_run, models_of
from t2tflow._plan.plan import Plan, make_plan
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._records.serving_dir import ServingDir
from t2tflow._spec.recipe import Parent
from t2tflow._storage import Location, locate
from t2tflow.params import RetrainParams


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
