"""The plan of a sweep or a series, and the parameters of the runs that it makes.

A sweep's trials: each hparams set, crossed with the grid and with draws from a range.

Each flow's parameters and stages, for the commands too, which plan before Prefect is loaded.
"""

import itertools
import math
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

from t2tflow._config.hparams import joined, split_at_commas
from t2tflow._config.metrics import check_direction
from t2tflow._config.params.serving import TENSORBOARD_OPTIONS
from t2tflow._config.recipe import DEFAULT_VOCABULARY_RULE, Defaults, Recipe
from t2tflow._config.requests import Interval, Range
from t2tflow._diagnostics.explanations import explaining_os_errors
from t2tflow._records.groups import TRIALS, Series, SweepState, Trial, note_refusal
from t2tflow._records.parent import ParentDir
from t2tflow._records.run_dir import RunDir, Settings
from t2tflow._run.planning.checks import check_holds
from t2tflow._run.planning.parent import find_parent, last_good_run
from t2tflow._run.planning.plan import STAGES, Plan, Stage, make_plan
from t2tflow._run.planning.user_data import for_all_runs
from t2tflow._storage import BucketPath, Location, locate
from t2tflow._storage.digests import value_digest
from t2tflow.errors import InputError, T2TFlowError
from t2tflow.params import Params, RetrainParams, SweepParams
from t2tflow.role import Role

_MOST_TRIALS = 1000
_PLAIN = re.compile(r"[\w.=,-]{1,100}", re.ASCII)

Values = dict[str, str]


def list_trials(params: SweepParams, default_set: str, draws: list[Values]) -> list[Trial]:
    sets = params.hparams_sets or [default_set]
    axes = {
        name.strip(): split_at_commas(values)
        for name, _, values in (axis.partition("=") for axis in params.grid or ())
    }
    count = len(sets) * math.prod(map(len, axes.values())) * (len(draws) or 1)
    if count > _MOST_TRIALS:
        raise InputError(
            f"That makes {count:,} trials, and the limit is {_MOST_TRIALS:,}.",
            "Give fewer values, or draw --samples from an --hparams-range.",
        )
    trials = {}
    for name, draw, *point in itertools.product(sets, draws or [{}], *axes.values()):
        values = dict(draw) | dict(zip(axes, point, strict=True))  # type: ignore[arg-type]
        hparams = ",".join(f"{key}={value}" for key, value in sorted(values.items()))
        trial = Trial(name=_name(str(name), hparams), hparams_set=str(name), hparams=hparams)
        trials[trial.name] = trial
    return list(trials.values())


def _name(hparams_set: str, hparams: str) -> str:
    if not hparams:
        return hparams_set
    changes = hparams if _PLAIN.fullmatch(hparams) else value_digest(hparams)[:8]
    return f"{hparams_set}+{changes.replace(',', '+')}"


def draw_from(ranged: Range, samples: int, seed: int) -> list[Values]:
    """The same draws each time, and more samples begin with those of fewer."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    return [
        {name: asked.suggest_categorical(name, values) for name, values in ranged.choices.items()}
        | {name: _draw(asked, name, interval) for name, interval in ranged.intervals.items()}
        for asked in (study.ask() for _ in range(samples))
    ]


def _draw(asked: Any, name: str, interval: Interval) -> str:
    suggest = asked.suggest_int if interval.integer else asked.suggest_float
    kind = int if interval.integer else float
    low, high = kind(interval.low), kind(interval.high)
    value = suggest(name, low, high, log=interval.logarithmic)
    value = low + high - value if interval.mirrored else value
    return str(value) if interval.integer else f"{min(max(float(f'{value:.4g}'), low), high)!r}"


# The flow that makes the runs sees to these itself.
_OF_THE_GROUP = {"timeout", "restart", *TENSORBOARD_OPTIONS}

GroupParams = TypeVar("GroupParams", RetrainParams, SweepParams)


@dataclass(frozen=True)
class GroupPlan(Generic[GroupParams]):
    params: GroupParams
    directory: RunDir
    shared_data: Plan
    """For the datagen that all its runs share. It has no output directory."""
    defaults: Defaults
    """What its new runs take over from the latest one."""

    def with_default_vocabulary_rule(self) -> Self:
        """Return this plan with the vocabulary rule that a new directory would get."""
        rule = DEFAULT_VOCABULARY_RULE
        recipe = self.shared_data.recipe.model_copy(update={"vocabulary_rule": rule})
        return replace(
            self,
            shared_data=replace(self.shared_data, recipe=recipe),
            defaults=self.defaults._replace(vocabulary_rule=rule),
        )


def member_params(params: Params, output_dir: Location | None, **changes: Any) -> Params:
    values = {name: getattr(params, name) for name in Params.model_fields.keys() - _OF_THE_GROUP}
    if isinstance(params, SweepParams) and params.hparams_sets:
        values["hparams_set"] = params.hparams_sets[0]
    values["output_dir"] = output_dir and str(output_dir)
    values |= changes
    if isinstance(params, RetrainParams) and params.warm_start and not values["init_from"]:
        # It is for the turns that have a parent.
        values["freeze"] = None
    # The group's have been validated.
    return Params.model_construct(**values)


def trial_params(
    params: Params, trial: Trial, output_dir: Location | None, **changes: Any
) -> Params:
    own = {"hparams_set": trial.hparams_set, "hparams": joined(params.hparams or "", trial.hparams)}
    return member_params(params, output_dir, **own, **changes)


def directory_of(params: Params) -> RunDir:
    if params.output_dir is None:
        raise InputError("--output-dir is missing.", "Give it: it has no default.")
    return RunDir(locate(params.output_dir))


def defaults_of(params: Params, *, offline: bool) -> Defaults:
    """Return those of the group's latest run. With others, none of its runs would be reused."""
    directory = directory_of(params)
    if params.restart or (offline and isinstance(directory.path, BucketPath)):
        return Defaults()
    with explaining_os_errors():
        recorded = filter(None, (run.read(Settings) for run in _runs_in(directory)))
        return next((Defaults.of(settings.recipe) for settings in recorded), Defaults())


def _runs_in(group: RunDir) -> Iterator[RunDir]:
    series, sweep = group.read(Series), group.read(SweepState)
    for member in reversed(series.members) if series else ():
        yield (home := RunDir(group.path / member.name))
        yield from _runs_in(home)
    for trial in sweep.trials if sweep else ():
        yield RunDir(group.path / TRIALS / trial)


def example_plan(params: Params, *, offline: bool, defaults: Defaults, **changes: Any) -> Plan:
    """That of a run in a new directory. What refuses it would refuse any."""
    given = member_params(params, directory_of(params).path / "RUN", **changes)
    return make_plan(given, offline=offline, defaults=defaults)


def _with_one_encoder(params: GroupParams, *, offline: bool) -> GroupParams:
    if not (given := params.pretrained):
        return params
    with explaining_os_errors():
        source = for_all_runs(given, directory_of(params), anew=params.restart, offline=offline)
    return params.model_copy(update={"pretrained": source})


def plan_group(params: GroupParams, *, offline: bool = False) -> GroupPlan[GroupParams]:
    params, directory = _with_one_encoder(params, offline=offline), directory_of(params)
    start: dict[str, Any] = {
        "init_from": params.init_from if offline else _parent_to_plan_with(params, directory)
    }
    defaults = defaults_of(params, offline=offline)
    example = example_plan(params, offline=offline, defaults=defaults, **start)
    kind, metrics = "series of retrain", [params.best_metric]
    if isinstance(params, SweepParams):
        kind = "series of sweep" if params.periodic else "sweep"
        metrics.append(params.rank_by)
        list_trials(params, str(example.recipe.hparams_set), [])
        for name in (params.hparams_sets or ())[1:]:
            example_plan(params, offline=offline, defaults=defaults, hparams_set=name, **start)
    if not (offline and isinstance(directory.path, BucketPath)):
        with explaining_os_errors():
            check_holds(directory, kind)
            # A group that has begun goes on as it began.
            if not (directory.read(Series) or directory.read(SweepState)):
                for metric in filter(None, metrics):
                    check_direction(metric)
    return GroupPlan(params, directory, shared_data_plan(example), defaults)


def shared_data_plan(example: Plan) -> Plan:
    data, shared = RunDir(example.recipe.data_dir), member_params(example.params, None)
    backend = replace(example.backend, directory=data.path, params=shared)
    return replace(example, params=shared, stages=("datagen",), directory=data, backend=backend)


def _parent_to_plan_with(params: GroupParams, directory: RunDir) -> str | None:
    if not params.init_from:
        return None
    given = locate(params.init_from)
    if isinstance(params, RetrainParams) and params.warm_start:
        # Only the first turn needs it, and each turn plans with the parent that it finds.
        return None if last_good_run(directory) else params.init_from
    is_series = isinstance(params, RetrainParams) or params.periodic
    if is_series and given in (directory.path, params.serving_dir and locate(params.serving_dir)):
        raise InputError(
            f"--init-from {given} would change with every turn, so that none is ever reused.",
            "Use `t2tflow retrain --warm-start`, or name one export.",
        )
    state = None if params.restart else directory.read(SweepState)
    if state and state.terms.get("init_from") == str(given):
        # A sweep goes on from the parent that it began with, which may since have changed or gone.
        with suppress(InputError):
            if state.terms["parent"] == find_parent(given).parent.digest[:16]:
                return params.init_from
        for trial in state.trials:
            if (kept := ParentDir(RunDir(directory.path / TRIALS / trial).parent)).found():
                return str(kept.weights.prefix)
    return params.init_from


def with_one_parent(params: GroupParams, shared: Recipe) -> GroupParams:
    """For all of a group's runs, even if a newer checkpoint or version appears meanwhile."""
    parent = shared.parent
    return params.model_copy(update={"init_from": str(parent.checkpoint)}) if parent else params


STAGES_OF: dict[str, tuple[Stage, ...]] = {
    "pipeline": STAGES,
    "datagen": ("datagen",),
    "train": ("train",),
    "evaluate": ("evaluate",),
    "export": ("export", "gate"),
}
MODELS: dict[str, type[Params]] = {
    **dict.fromkeys(STAGES_OF, Params),
    "retrain": RetrainParams,
    "sweep": SweepParams,
}

FlowPlan = Plan | GroupPlan[Any]


def plan_run(
    params: Params, stages: Collection[str], *, role: Role | None = None, offline: bool = False
) -> Plan:
    """For a run that is not one of a group."""
    plan = make_plan(params, stages, role=role, offline=offline)
    recorded = plan.found.settings
    if not recorded or recorded.recipe.best_metric != plan.recipe.best_metric:
        check_direction(plan.recipe.best_metric)
    return plan


def plan_flow(flow: str, params: Params) -> FlowPlan:
    if isinstance(params, SweepParams):
        return plan_group(params)
    if not isinstance(params, RetrainParams):
        return plan_run(params, STAGES_OF[flow])
    try:
        return plan_group(params)
    except InputError as error:
        # Otherwise a series whose files have broken would go on showing its last success.
        with suppress(T2TFlowError, OSError):
            if directory_of(params).read(Series):
                note_refusal(directory_of(params), error)
        raise
