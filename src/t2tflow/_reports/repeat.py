"""The settings that repeat a run, a sweep or a series, from what its directory has on record.

The command that repeats a run or a sweep. It names a new directory: the old one is reused.
"""

import re
import shlex
from dataclasses import dataclass, field
from typing import Any

from t2tflow._config.hparams import joined
from t2tflow._config.params.base import given_in, option_for
from t2tflow._config.params.core import STORED_PARAMETERS
from t2tflow._config.params.serving import TENSORBOARD_OPTIONS
from t2tflow._config.params.sweep import Series as OfSeries
from t2tflow._config.params.topics import topics_of
from t2tflow._config.recipe import FILES, Recipe
from t2tflow._config.resolved import ResolvedConfig, resolve_config
from t2tflow._config.statistics import DatasetStatistics
from t2tflow._records import migrations
from t2tflow._records.groups import TRIALS, GroupSettings, Series, SweepState
from t2tflow._records.run_dir import ExportDone, Lineage, RunDir, Settings
from t2tflow._records.sources import first_change
from t2tflow._storage import BucketPath, Location
from t2tflow.errors import InputError
from t2tflow.params import Params, SweepParams

Values = dict[str, Any]

_OF_THAT_TIME = ("restart", "retry_failed", "timeout", "gate_new_test", *TENSORBOARD_OPTIONS)
_OF_THE_GATE = [name for name, topic in topics_of(Params).items() if topic == "the gate"]


@dataclass
class Repeat:
    verb: str
    values: Values
    notes: list[str] = field(default_factory=list)
    """Why the same values may not give the same model."""
    gate: Values = field(default_factory=dict)
    """Apart from the values, so that a repeat serves nothing unasked."""
    later_files: Values = field(default_factory=dict)
    """Evaluation files that came after training. Given at once, they would change its examples."""

    config: ResolvedConfig | None = None
    """A single run's configuration, which says where the values came from."""

    def __post_init__(self) -> None:
        values = {k: v for k, v in self.values.items() if k not in _OF_THAT_TIME}
        self.gate |= {name: values.pop(name) for name in _OF_THE_GATE if name in values}
        self.values = values


def values_of(recipe: Recipe, given: Values) -> Values:
    """Return the parameters that make `recipe` again, with those `given` that it does not cover."""
    # A child takes the changes to its hparams set from its parent again.
    adopted = {} if recipe.parent else recipe.adopted_hparams
    values: Values = dict.fromkeys(STORED_PARAMETERS) | resolve_config(recipe, {}).parameters
    values["t2t_flag"] = [f"{name}={value}" for name, value in recipe.flags.items()]
    values["hparams"] = joined(_as_hparams(adopted), recipe.hparams)

    ranks_checkpoints = bool(given.get("evaluator")) or recipe.export_checkpoint == "best"
    values["evaluator"] = ranks_checkpoints
    has_effect = {
        "tmp_dir": recipe.tmp_dir != recipe.data_dir / "tmp",
        "accumulate": recipe.accumulate > 1,
        "best_metric": ranks_checkpoints,
        "average_last": recipe.export_checkpoint == "average",
        "export_checkpoint": recipe.export_checkpoint != "last",
    }
    values |= {name: None for name, is_effective in has_effect.items() if not is_effective}
    return {k: v for k, v in (given | values).items() if k not in values or not _says_nothing(v)}


def _says_nothing(value: object) -> bool:
    return value is None or value is False or value in ("", [], {})


def _as_hparams(values: Values) -> str:
    def text(value: object) -> str:
        return f"[{','.join(map(str, value))}]" if isinstance(value, list) else str(value)

    return ",".join(f"{name}={text(value)}" for name, value in values.items())


def group_settings(params: Params, recipe: Recipe) -> GroupSettings:
    """`recipe` is the one that all its runs share."""
    values = values_of(recipe, given_in(params))
    if "hparams_sets" in values:
        values.pop("hparams_set", None)
    if values.get("warm_start"):
        # Each turn has a parent of its own.
        values = {k: v for k, v in values.items() if k != "init_from"}
        values |= params.model_dump(include={"init_from", "freeze"}, exclude_none=True)
    return GroupSettings(parameters=values)


def repeat_of(directory: RunDir) -> Repeat:
    """Of a series, as its latest turn had them."""
    series, stored = directory.read(Series), directory.read(GroupSettings)
    sweep = directory.read(SweepState)
    if series and stored:
        repeat = Repeat(series.flow, stored.parameters)
    elif series and series.members:
        repeat = repeat_of(RunDir(directory.path / series.members[-1].name))
        repeat.verb = series.flow
        repeat.values |= {"periodic": True} if series.flow == "sweep" else {}
    elif sweep:
        repeat = Repeat("sweep", stored.parameters) if stored else _repeat_from_trials(directory)
        # One sweep of a series is a sweep like any other.
        for name in ("periodic", *OfSeries.model_fields):
            repeat.values.pop(name, None)
    else:
        repeat = repeat_of_run(directory)
        repeat.notes += _changed_files(directory)
    repeat.values["output_dir"] = str(directory.path)
    return repeat


def repeat_of_run(directory: RunDir) -> Repeat:
    if (settings := directory.read(Settings)) is None:
        raise _no_record(directory)
    recipe, history = settings.recipe, directory.history()
    training = [past for past in history if any(r.steps for r in past.result.replicas)]
    leading = training or [past for past in history if "train" in past.result.stages] or history
    given = _later_choices(directory, history, leading[-1].parameters if leading else {})
    scored = [past for past in history if "evaluate" in past.result.stages]
    latest = directory.latest_checkpoint()
    changes: Values = {
        "train_steps": max(recipe.train_steps, latest.step if latest else 0),
        "speed": (training[-1] if training else settings).recipe.speed,
        "decodes": (scored[-1] if scored else settings).recipe.decodes,
    }
    if recipe.horizon > changes["train_steps"] and recipe.own_data and recipe.own_data.has_labels:
        # A trial that its sweep stopped had the schedule of the whole length.
        changes["hparams"] = joined(_as_hparams(recipe.fitted_hparams), recipe.hparams)
    values = values_of(recipe.model_copy(update=changes), given)
    if former := _former_default_hparams(settings):
        values["hparams"] = joined(_as_hparams(former), values.get("hparams", ""))
    repeat = Repeat("run", values | {"output_dir": str(directory.path)}, config=settings.config)
    if recipe.own_data and recipe.own_data.still_holds_out:
        repeat.later_files = {k: repeat.values.pop(k) for k in FILES[2:] if k in repeat.values}
    repeat.notes = _doubts(history, training)
    if recipe.own_data and recipe.own_data.has_labels and not recipe.calibrates:
        repeat.notes.append("In a new directory it is calibrated, and may warm up for less long.")
    return repeat


def _former_default_hparams(settings: Settings) -> Values:
    """Return the run's values of the hparams for which a new run would get other defaults."""
    recipe, in_set = settings.recipe, settings.description.set_hparams
    if not (recipe.task and recipe.task_defaults):
        return {}
    stored, current = (
        defaults.hparams_sets.get(str(recipe.hparams_set), {})
        for defaults in (recipe.task_defaults, recipe.task.defaults)
    )
    changed = (name for name in stored | current if stored.get(name) != current.get(name))
    return {name: settings.config.hparams[name] for name in changed if name in in_set}


def _later_choices(directory: RunDir, history: list[Lineage], of_training: Values) -> Values:
    """What comes after training may have been asked for at another time."""
    values = dict(of_training)
    for past in history:
        values |= {k: v for k, v in past.parameters.items() if k in ("quantize", *_OF_THE_GATE)}
    if directory.read(ExportDone):
        values.pop("no_export", None)
    return values


def _doubts(history: list[Lineage], training: list[Lineage]) -> list[str]:
    notes = []
    if not history:
        notes.append("No invocation has ended, so the cluster's shape is not on record.")
    if len({_course(past) for past in training}) > 1:
        notes.append("It was trained in parts, under settings that differ. These are the last.")
    return notes


def _changed_files(directory: RunDir) -> list[str]:
    history = directory.history()
    if not history or not history[-1].recipe.own_data:
        return []
    sources = DatasetStatistics.model_validate(history[-1].data["survey"]).sources
    change = first_change(sources, history[-1].recipe, {})
    return [f"{change} has changed since the run."] if change else []


def _course(past: Lineage) -> str:
    cluster = [
        past.parameters.get(name) for name in ("num_workers", "sync", "all_reduce", "worker_gpu")
    ]
    return repr((past.recipe.speed, past.recipe.accumulate, past.recipe.fitted_hparams, cluster))


def _repeat_from_trials(directory: RunDir) -> Repeat:
    """Rebuild the parameters of a sweep that has no record of them, from its best trial."""
    recovered = migrations.sweep_parameters(directory.path)
    trials = (RunDir(directory.path / TRIALS / name) for name in recovered.ranked_trials)
    if (best := next((trial for trial in trials if trial.read(Settings)), None)) is None:
        raise _no_record(directory)
    repeat = repeat_of_run(best)
    values = {k: v for k, v in (repeat.values | recovered.changes).items() if not _says_nothing(v)}
    return Repeat("sweep", values, repeat.notes + recovered.notes, repeat.gate)


def _no_record(directory: RunDir) -> InputError:
    # This names a bucket that is missing.
    directory.path.is_dir()
    return InputError(
        f"t2tflow has no settings on record in {directory.path}.",
        "Give a run's --output-dir. `t2tflow evaluate` adopts one that plain T2T wrote.",
    )


_OF_A_MEMBER = re.compile(r"\d{8}T\d{6}Z(-\d+)?")


def command_of(repeat: Repeat, directory: RunDir) -> str:
    values = repeat.values | {"output_dir": str(_beside(directory))}
    values = {k: v for k, v in values.items() if k not in ("periodic", "keep_runs")}
    each = [values, values | repeat.later_files] if repeat.later_files else [values]
    return "\n".join(_command(repeat.verb, values) for values in each)


def _beside(directory: RunDir) -> Location:
    path = directory.path
    # A series would not know of a run that is put among its own.
    if _OF_A_MEMBER.fullmatch(path.name):
        path = path.parent
    is_top = not (path.key if isinstance(path, BucketPath) else path.name)
    return path / "again" if is_top else path.with_name(f"{path.name}-again")


def _command(verb: str, values: Values) -> str:
    params = (SweepParams if verb == "sweep" else Params).model_validate(values)
    words = [word for name, value in params if name in values for word in _words(name, value)]
    return " \\\n    ".join([f"t2tflow {verb}", *words])


def _words(name: str, value: object) -> list[str]:
    if isinstance(value, bool):
        return [option_for(name)] * value
    if name == "hparams_sets" and isinstance(value, list):
        value = ",".join(value)
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    items = value if isinstance(value, list) else [value]
    return [f"{option_for(name)}={shlex.quote(str(item))}" for item in items]
