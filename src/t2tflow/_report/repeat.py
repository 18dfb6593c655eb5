"""The settings that repeat a run, a sweep or a series, from what its directory has on record."""

import math
from dataclasses import dataclass, field
from typing import Any

from t2tflow._params.base import given_in
from t2tflow._params.hparams import as_mapping, joined
from t2tflow._params.serving import TENSORBOARD_OPTIONS
from t2tflow._params.sweep import Series as OfSeries
from t2tflow._params.topics import topics_of
from t2tflow._records.group_settings import GroupSettings
from t2tflow._records.run_dir import ExportDone, Lineage, RunDir, Settings
from t2tflow._records.series import Series
from t2tflow._records.sources import first_change
from t2tflow._records.sweep import TRIALS, SweepState, SweepStatus, Trial
from t2tflow._spec.recipe import FILES, OwnData, Recipe
from t2tflow._spec.statistics import DatasetStatistics
from t2tflow.errors import InputError
from t2tflow.params import Params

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

    def __post_init__(self) -> None:
        values = {k: v for k, v in self.values.items() if k not in _OF_THAT_TIME}
        self.gate |= {name: values.pop(name) for name in _OF_THE_GATE if name in values}
        self.values = values


def values_of(recipe: Recipe, given: Values) -> Values:
    """The parameters that make `recipe`, and of those `given` all that it says nothing of.

    A field of the recipe that has a parameter's name is repeated under it, with no entry here.
    """
    stored = recipe.model_dump(mode="json")
    values = {name: value for name, value in stored.items() if name in Params.model_fields}
    # A child takes them from its parent again.
    adopted = {} if recipe.parent else recipe.adopted_hparams
    values |= {
        "init_from": recipe.parent and str(recipe.parent.place),
        "t2t_usr_dir": stored["usr_dir"],
        "t2t_flag": [f"{name}={value}" for name, value in recipe.flags.items()],
        "hparams": joined(_as_hparams(adopted), recipe.hparams),
        "no_tuning": not recipe.speed.tuned,
        "mixed_precision": recipe.speed.mixed_precision,
        "xla": recipe.speed.xla,
        "no_bleu": not recipe.decodes,
    }
    values |= dict.fromkeys(name for name in OwnData.model_fields if name in Params.model_fields)
    if own := recipe.own_data:
        values |= {k: v for k, v in stored["own_data"].items() if k in Params.model_fields}
        values |= {name: values[name][0] for name in FILES if len(values[name]) == 1}
        values |= dict.fromkeys(["problem", *([own.kind.unused_option] if own.kind else ())])
        values |= {"vocab_size": None} if own.pretrained else {}
    ranks = bool(given.get("evaluator")) or recipe.export_checkpoint == "best"
    has_effect = {
        "tmp_dir": recipe.tmp_dir != recipe.data_dir / "tmp",
        "accumulate": recipe.accumulate > 1,
        "best_metric": ranks,
        "average_last": recipe.export_checkpoint == "average",
        "export_checkpoint": recipe.export_checkpoint != "last",
    }
    values |= {name: None for name, has in has_effect.items() if not has} | {"evaluator": ranks}
    merged = given | values
    return {k: v for k, v in merged.items() if k not in values or not _says_nothing(v)}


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
        repeat = Repeat("sweep", stored.parameters) if stored else _of_early_sweep(directory, sweep)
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
    repeat = Repeat("run", values | {"output_dir": str(directory.path)})
    if recipe.own_data and recipe.own_data.still_holds_out:
        repeat.later_files = {k: repeat.values.pop(k) for k in FILES[2:] if k in repeat.values}
    repeat.notes = _doubts(history, training)
    if recipe.own_data and recipe.own_data.has_labels and not recipe.calibrates:
        repeat.notes.append("In a new directory it is calibrated, and may warm up for less long.")
    return repeat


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


def _of_early_sweep(directory: RunDir, state: SweepState) -> Repeat:
    """The first release kept no parameters of a sweep, but its trials show nearly all of them."""
    status = directory.read(SweepStatus)
    ranked = [trial.name for trial in status.result.trials] if status else list(state.trials)
    places = (RunDir(directory.path / TRIALS / name) for name in ranked)
    if (best := next((place for place in places if place.read(Settings)), None)) is None:
        raise _no_record(directory)
    repeat = repeat_of_run(best)
    trials = [trial for trial in state.trials.values() if trial.name in ranked]
    shared = {name: state.terms[name] for name in ("hparams", "train_steps", "rank_by")}
    sets = list(dict.fromkeys(trial.hparams_set for trial in trials))
    axes = _axes(trials)
    if len(sets) * math.prod(map(len, axes.values())) != len(trials):
        repeat.notes.append("Its hparams_range and samples are only in its report. Add them.")
        axes = {}
    if not (status and status.result.best):
        # A trial's, which only has to give a score.
        shared |= dict.fromkeys(("eval_steps", "no_bleu", "no_export"))
    goals = [min(trial.scores) for trial in trials if trial.scores]
    values = repeat.values | shared
    values |= {
        "hparams_set": None,
        "hparams_sets": sets,
        "grid": [f"{name}={','.join(points)}" for name, points in axes.items()],
        "no_halving": len(goals) > 1 and min(goals) == shared["train_steps"],
    }
    repeat.verb, repeat.values = "sweep", {k: v for k, v in values.items() if not _says_nothing(v)}
    return repeat


def _axes(trials: list[Trial]) -> dict[str, dict[str, None]]:
    axes: dict[str, dict[str, None]] = {}
    for trial in trials:
        for name, value in as_mapping(trial.hparams).items():
            axes.setdefault(name, {})[value] = None
    return axes


def _no_record(directory: RunDir) -> InputError:
    # This names a bucket that is missing.
    directory.path.is_dir()
    return InputError(
        f"t2tflow has no settings on record in {directory.path}.",
        "Give a run's --output-dir. `t2tflow evaluate` adopts one that plain T2T wrote.",
    )
