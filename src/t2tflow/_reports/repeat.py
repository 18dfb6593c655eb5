"""The settings and the command that reproduce a run, a sweep or a retraining history.

They are rebuilt from the records in its directory.
"""

import itertools
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import JsonValue

from t2tflow._config.hparams import merge_hparams, parse_hparams
from t2tflow._config.params.base import non_default_values, option_for
from t2tflow._config.params.core import STORED_PARAMETERS
from t2tflow._config.params.serving import TENSORBOARD_OPTIONS
from t2tflow._config.params.sweep import RetentionParams as OfSeries
from t2tflow._config.params.topics import topic_by_parameter
from t2tflow._config.recipe import EVAL_FILE_PARAMETERS, Recipe, Source
from t2tflow._config.resolved import resolve_config
from t2tflow._config.statistics import DatasetStatistics
from t2tflow._records import migrations
from t2tflow._records.groups import (
    TRIALS,
    GroupSettings,
    RetrainingHistory,
    SweepState,
    iter_group_settings,
)
from t2tflow._records.run_dir import ExportDone, Lineage, RunDir, Settings, TrainDone
from t2tflow._records.sources import find_changed_source
from t2tflow._storage import BucketPath, Location
from t2tflow.errors import InputError
from t2tflow.params import Params, SweepParams

ParameterValues = dict[str, Any]

# The name of a run's directory in a retraining history.
_SCHEDULED_RUN_NAME = re.compile(r"\d{8}T\d{6}Z(-\d+)?")
# These apply to a single invocation, and are left out of a reproduction.
_PER_INVOCATION_PARAMETERS = (
    "restart",
    "retry_failed",
    "timeout",
    "gate_new_test",
    *TENSORBOARD_OPTIONS,
)
_GATE_PARAMETERS = [
    name for name, topic in topic_by_parameter(Params).items() if topic == "the gate"
]


@dataclass
class Reproduction:
    """The command and the parameters that reproduce a run, a sweep or a retraining history."""

    verb: str
    """The `t2tflow` command to run, such as `run` or `sweep`."""
    values: ParameterValues
    notes: list[str] = field(default_factory=list)
    """Warnings about why the same values may not give the same model."""
    gate: ParameterValues = field(default_factory=dict)
    """The gate's parameters, kept separate so that a reproduction is not served by accident."""
    later_files: ParameterValues = field(default_factory=dict)
    """Evaluation files added after training, which would change its examples if given up front."""
    sources: Mapping[str, Source] = field(default_factory=dict)
    """Where the values came from. Any that is not listed is the user's."""
    derived_hparams: dict[str, tuple[JsonValue, Source]] = field(default_factory=dict)
    """Changes to the hparams set that no parameter holds, each with its value and its source."""

    def __post_init__(self) -> None:
        values = {k: v for k, v in self.values.items() if k not in _PER_INVOCATION_PARAMETERS}
        self.gate |= {name: values.pop(name) for name in _GATE_PARAMETERS if name in values}
        self.values = values


def parameters_for_recipe(recipe: Recipe, given: ParameterValues) -> ParameterValues:
    """Return the parameters that produce `recipe`, plus those in `given` that it does not cover."""
    # A child takes the changes to its hparams set from its parent again.
    adopted = {} if recipe.parent else recipe.adopted_hparams
    values: ParameterValues = (
        dict.fromkeys(STORED_PARAMETERS) | resolve_config(recipe, {}).parameters
    )
    values["t2t_flag"] = [f"{name}={value}" for name, value in recipe.flags.items()]
    values["hparams"] = merge_hparams(_format_hparams(adopted), recipe.hparams)

    needs_evaluator = recipe.export_checkpoint == "best" and not recipe.validates
    ranks_checkpoints = bool(given.get("evaluator")) or needs_evaluator
    values["evaluator"] = ranks_checkpoints
    has_effect = {
        "tmp_dir": recipe.tmp_dir != recipe.data_dir / "tmp",
        "accumulate": recipe.accumulate > 1,
        "best_metric": ranks_checkpoints,
        "average_last": recipe.export_checkpoint == "average",
        "export_checkpoint": recipe.export_checkpoint != ("best" if recipe.task else "last"),
        # The budget decides how far such a run gets.
        "train_steps": not recipe.time_budget or "train_steps" in recipe.sources,
    }
    values |= {name: None for name, is_effective in has_effect.items() if not is_effective}
    return {k: v for k, v in (given | values).items() if k not in values or not _is_unset(v)}


def _is_unset(value: object) -> bool:
    """Return True for None, False, and an empty string, list or dict."""
    return value is None or value is False or value in ("", [], {})


def _format_hparams(values: ParameterValues) -> str:
    """Return hparams in T2T's `name=value,name=value` syntax."""

    def format_value(value: object) -> str:
        return f"[{','.join(map(str, value))}]" if isinstance(value, list) else str(value)

    return ",".join(f"{name}={format_value(value)}" for name, value in values.items())


def group_settings(params: Params, recipe: Recipe) -> GroupSettings:
    """Return the settings to store for a sweep or retraining history whose runs share `recipe`."""
    values = parameters_for_recipe(recipe, non_default_values(params))
    if "hparams_sets" in values:
        values.pop("hparams_set", None)
    if params.time_budget:
        # A sweep keeps its budget from its runs.
        values["time_budget"] = params.time_budget
        if not params.train_steps:
            values.pop("train_steps", None)
    if values.get("warm_start"):
        # Each scheduled run has a parent of its own.
        values = {k: v for k, v in values.items() if k != "init_from"}
        values |= params.model_dump(include={"init_from", "freeze"}, exclude_none=True)
    return GroupSettings(parameters=values)


def load_reproduction(directory: RunDir) -> Reproduction:
    """Return the settings that reproduce the run, sweep or retraining history in `directory`.

    For a retraining history, these are the settings of its latest scheduled run. Raises
    `InputError` if no settings are stored.
    """
    retraining = directory.read(RetrainingHistory)
    stored = directory.read(GroupSettings)
    sweep = directory.read(SweepState)
    if retraining and stored:
        reproduction = Reproduction(retraining.flow, stored.parameters)
    elif retraining and retraining.members:
        reproduction = load_reproduction(RunDir(directory.path / retraining.members[-1].name))
        reproduction.verb = retraining.flow
        if retraining.flow == "sweep":
            reproduction.values["periodic"] = True
    elif sweep:
        reproduction = (
            Reproduction("sweep", stored.parameters)
            if stored
            else _reproduction_from_trials(directory)
        )
        # A single sweep from a retraining history is reproduced as an ordinary sweep.
        for name in ("periodic", *OfSeries.model_fields):
            reproduction.values.pop(name, None)
    else:
        reproduction = load_run_reproduction(directory)
        reproduction.notes += _changed_file_warnings(directory)

    if retraining or sweep:
        _describe_group_values(reproduction, directory)
    reproduction.values["output_dir"] = str(directory.path)
    return reproduction


def _describe_group_values(reproduction: Reproduction, group: RunDir) -> None:
    """Add the sources of a group's values, and a note if its latest run has outdated defaults."""
    stored = iter_group_settings(group)
    latest = next(stored, None)
    if latest is None:
        return

    values = reproduction.values
    # A stopped trial has steps of its own, so each source comes from a run that has the value.
    unexplained = values.keys() & latest.config.parameters.keys()
    sources: dict[str, Source] = {}
    for settings in itertools.chain([latest], stored):
        config = settings.config
        matching = {name for name in unexplained if config.parameters.get(name) == values[name]}
        sources |= {name: config.sources[name] for name in matching}
        unexplained -= matching
        if not unexplained:
            break
    reproduction.sources = sources

    # Among the values, these would count as a change of settings in the group's own directory.
    if former := _former_default_hparams(latest):
        reproduction.notes.append(
            "A new directory gets other default hparams. To keep those that this one has, add "
            f"--hparams {_format_hparams(former)} there."
        )


def load_run_reproduction(directory: RunDir) -> Reproduction:
    """Return the settings that reproduce a single run, combined from all of its invocations.

    Raises `InputError` if no settings are stored.
    """
    if (settings := directory.read(Settings)) is None:
        raise _no_settings_error(directory)

    recipe = settings.recipe
    history = directory.history()
    training = [
        invocation for invocation in history if any(r.steps for r in invocation.result.replicas)
    ]
    relevant = (
        training
        or [invocation for invocation in history if "train" in invocation.result.stages]
        or history
    )
    given = _merge_post_training_parameters(
        directory, history, relevant[-1].parameters if relevant else {}
    )
    scored = [invocation for invocation in history if "evaluate" in invocation.result.stages]
    latest = directory.latest_checkpoint()
    changes: ParameterValues = {
        "train_steps": max(recipe.train_steps, latest.step if latest else 0),
        "speed": (training[-1] if training else settings).recipe.speed,
        "decodes": (scored[-1] if scored else settings).recipe.decodes,
    }
    if recipe.horizon > changes["train_steps"] and recipe.own_data and recipe.own_data.has_labels:
        # A trial that its sweep stopped had the schedule of the whole length.
        changes["hparams"] = merge_hparams(_format_hparams(recipe.fitted_hparams), recipe.hparams)

    values = parameters_for_recipe(recipe.model_copy(update=changes), given)
    done = directory.read(TrainDone)
    if recipe.stops_on_plateau and done and done.stopped_early:
        # Steps that are given are all taken.
        values.pop("train_steps", None)
    if former := _former_default_hparams(settings):
        values["hparams"] = merge_hparams(_format_hparams(former), values.get("hparams", ""))

    task, defaults = recipe.task, recipe.task_defaults
    if task and defaults and defaults.decode_hparams not in ("", task.defaults.decode_hparams):
        values["decode_hparams"] = recipe.all_decode_hparams

    config = settings.config
    reproduction = Reproduction("run", values | {"output_dir": str(directory.path)})
    reproduction.sources = config.sources
    if not recipe.decodes and config.sources.get("no_bleu") == "automatic":
        # A sweep turns off both for a trial, until that has won.
        reproduction.sources = config.sources | {"no_export": "automatic"}
    reproduction.derived_hparams = {
        name: (value, config.sources[f"hparams.{name}"])
        for name, value in config.changed_hparams("automatic", "parent").items()
        if name not in parse_hparams(values.get("hparams", ""))
    }
    if recipe.own_data and recipe.own_data.still_holds_out:
        reproduction.later_files = {
            k: reproduction.values.pop(k) for k in EVAL_FILE_PARAMETERS if k in reproduction.values
        }

    reproduction.notes = _reproducibility_warnings(history, training)
    if (
        task
        and "alpha" in task.defaults.decode_hparams
        and "alpha" not in recipe.all_decode_hparams
    ):
        # Among the values, this would have the run's own directory evaluate and export again.
        reproduction.notes.append(
            "A new directory gets another length penalty. To keep T2T's, add "
            "--decode-hparams alpha=0.6 there."
        )
    if recipe.own_data and recipe.own_data.has_labels and not recipe.calibrates:
        reproduction.notes.append(
            "In a new directory, the model is calibrated and may get a shorter warm-up."
        )
    return reproduction


def _former_default_hparams(settings: Settings) -> ParameterValues:
    """Return the run's values of the hparams for which a new run would get other defaults."""
    recipe = settings.recipe
    in_set = settings.description.set_hparams
    if not (recipe.task and recipe.task_defaults):
        return {}
    stored, current = (
        defaults.hparams_sets.get(str(recipe.hparams_set), {})
        for defaults in (recipe.task_defaults, recipe.task.defaults)
    )
    changed = [name for name in stored | current if stored.get(name) != current.get(name)]
    if current and recipe.task.defaults.model_sizes and not recipe.task_defaults.model_sizes:
        # A new run would fit these to the data. A width that is given fixes the whole shape.
        changed += ["hidden_size", "layer_prepostprocess_dropout"]
    return {name: settings.config.hparams[name] for name in changed if name in in_set}


def _merge_post_training_parameters(
    directory: RunDir, history: list[Lineage], training_parameters: ParameterValues
) -> ParameterValues:
    """Return the training parameters with the export and gate options of all invocations.

    The stages after training may have been requested in a different invocation.
    """
    values = dict(training_parameters)
    for invocation in history:
        values |= {
            k: v for k, v in invocation.parameters.items() if k in ("quantize", *_GATE_PARAMETERS)
        }

    if directory.read(ExportDone):
        values.pop("no_export", None)
    return values


def _reproducibility_warnings(history: list[Lineage], training: list[Lineage]) -> list[str]:
    """Return warnings if no invocation has ended, or if settings changed during training."""
    notes = []
    if not history:
        notes.append("No invocation has ended, so the cluster's shape is not stored.")
    if len({_training_settings_key(invocation) for invocation in training}) > 1:
        notes.append("It was trained in parts, under settings that differ. These are the last.")
    return notes


def _changed_file_warnings(directory: RunDir) -> list[str]:
    """Return a warning if the user data has changed since the run's last invocation."""
    history = directory.history()
    if not history or not history[-1].recipe.own_data:
        return []
    sources = DatasetStatistics.model_validate(history[-1].data["survey"]).sources
    change = find_changed_source(sources, history[-1].recipe, {})
    return [f"{change} has changed since the run."] if change else []


def _training_settings_key(invocation: Lineage) -> str:
    """Return a comparable string of the settings that affect how an invocation trained."""
    cluster = [
        invocation.parameters.get(name)
        for name in ("num_workers", "sync", "all_reduce", "worker_gpu")
    ]
    return repr(
        (
            invocation.recipe.speed,
            invocation.recipe.accumulate,
            invocation.recipe.fitted_hparams,
            cluster,
        )
    )


def _reproduction_from_trials(directory: RunDir) -> Reproduction:
    """Rebuild the parameters of a sweep that has no record of them, from its best trial."""
    recovered = migrations.sweep_parameters(directory.path)
    trials = (RunDir(directory.path / TRIALS / name) for name in recovered.ranked_trials)
    if (best := next((trial for trial in trials if trial.read(Settings)), None)) is None:
        raise _no_settings_error(directory)
    reproduction = load_run_reproduction(best)
    values = {
        k: v for k, v in (reproduction.values | recovered.changes).items() if not _is_unset(v)
    }
    return Reproduction("sweep", values, reproduction.notes + recovered.notes, reproduction.gate)


def _no_settings_error(directory: RunDir) -> InputError:
    """Return the error for a directory that has no stored settings."""
    # If the bucket does not exist, this raises an error that says so.
    directory.path.is_dir()
    return InputError(
        f"t2tflow has no stored settings in {directory.path}.",
        "Give a run's --output-dir. `t2tflow evaluate` adopts one that plain T2T wrote.",
    )


def format_reproduction_command(reproduction: Reproduction, directory: RunDir) -> str:
    """Return the shell command that reproduces a run or a sweep.

    It names a new output directory, because the results in the old one would be reused. Evaluation
    files that were added after training get a second command.
    """
    values = reproduction.values | {"output_dir": str(_new_output_dir(directory))}
    values = {k: v for k, v in values.items() if k not in ("periodic", "keep_runs")}
    invocations = (
        [values, values | reproduction.later_files] if reproduction.later_files else [values]
    )
    return "\n".join(_format_command(reproduction.verb, values) for values in invocations)


def _new_output_dir(directory: RunDir) -> Location:
    """Return the output directory for a reproduction, which is normally `NAME-again` beside it."""
    path = directory.path
    # A retraining history would not know about a run that is added to its directory.
    if _SCHEDULED_RUN_NAME.fullmatch(path.name):
        path = path.parent
    is_root = not (path.key if isinstance(path, BucketPath) else path.name)
    return path / "again" if is_root else path.with_name(f"{path.name}-again")


def _format_command(verb: str, values: ParameterValues) -> str:
    """Return a `t2tflow` command with each option on its own line."""
    params = (SweepParams if verb == "sweep" else Params).model_validate(values)
    options = [
        option
        for name, value in params
        if name in values
        for option in _format_options(name, value)
    ]
    return " \\\n    ".join([f"t2tflow {verb}", *options])


def unstored_options(params: Params) -> list[str]:
    """Return the options of `params` that a later command does not inherit, and has to repeat."""
    left_out = {"output_dir", *STORED_PARAMETERS, *_PER_INVOCATION_PARAMETERS}
    given = non_default_values(params).keys() - left_out
    return [option for name, v in params if name in given for option in _format_options(name, v)]


def _format_options(name: str, value: object) -> list[str]:
    """Return the shell-quoted options for one parameter, with one option per item of a list."""
    if isinstance(value, bool):
        return [option_for(name)] if value else []
    if name == "hparams_sets" and isinstance(value, list):
        value = ",".join(value)
    if isinstance(value, dict):
        value = [f"{key}={item}" for key, item in value.items()]
    items = value if isinstance(value, list) else [value]
    return [f"{option_for(name)}={shlex.quote(str(item))}" for item in items]
