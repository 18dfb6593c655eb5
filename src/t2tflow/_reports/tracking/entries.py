"""What MLflow should show of a run or a sweep, by its records."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from t2tflow._diagnostics.redaction import without_examples
from t2tflow._records.groups import SweepState
from t2tflow._records.run_dir import LEADERBOARD, REPORT, RunDir, Settings
from t2tflow._records.training import CheckpointScores, Curve
from t2tflow._storage import Location
from t2tflow._storage.digests import value_digest
from t2tflow.results import RunResult, SweepResult

LINEAGE = "lineage"
_LONGEST_NAME, _LONGEST_VALUE = 200, 5000

# For each name, the value at each step.
Points = dict[str, dict[int, float]]


@dataclass
class Entry:
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    curves: Points = field(default_factory=lambda: defaultdict(dict))
    """A step keeps its first value."""
    scores: Points = field(default_factory=lambda: defaultdict(dict))
    """A step that is scored again gets the new value."""
    files: list[tuple[Location, str | None]] = field(default_factory=list)
    """Each with the folder that it goes to."""
    dataset: tuple[str, str, str] | None = None
    """Its name, id and place."""
    ended: datetime | None = None


def as_name(text: str) -> str:
    """MLflow takes few characters in a name, and none that could be read as a path."""
    name = re.sub(r"[^\w.-]|\.(?=\.)|^\.", "_", text, flags=re.ASCII)
    is_kept = name == text and 0 < len(name) <= _LONGEST_NAME
    return name if is_kept else f"{name[: _LONGEST_NAME - 7]}-{value_digest(text)[:6]}"


def flattened(values: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    """Names with dots and values as text, without what is not set."""
    flat: dict[str, str] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat |= flattened(value, f"{prefix}{name}.")
        elif value not in (None, "", []):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            flat[as_name(prefix + name)] = text[:_LONGEST_VALUE]
    return flat


def stamp_of(directory: RunDir, result: RunResult | SweepResult, tags: Mapping[str, str]) -> str:
    """It changes with each invocation, and is cheaper to get than the entry."""
    names = sorted(file.name for file in directory.history_files())
    return value_digest(str(directory.path), result.model_dump(mode="json"), names, tags)[:16]


def entry_of(directory: RunDir, result: RunResult | SweepResult) -> Entry:
    entry = Entry(tags=flattened({"output_dir": str(directory.path), "error": result.error}))
    if state := directory.read(SweepState):
        _add_sweep(entry, state, result)
    elif isinstance(result, RunResult) and (settings := directory.read(Settings)):
        _add_settings(entry, settings, result)
        _add_curves(entry, directory)
        _add_history(entry, directory, result)
        entry.files.append((directory.records / Settings.file_name, None))
    pages = map(directory.place_for, (REPORT, LEADERBOARD))
    entry.files += [(page, None) for page in pages if page.is_file()]
    return entry


def _add_sweep(entry: Entry, state: SweepState, result: RunResult | SweepResult) -> None:
    entry.params = flattened(state.terms)
    if isinstance(result, SweepResult) and (best := result.best):
        entry.tags |= flattened({"best_trial": best.name})
        _add_scores(entry, best)
        _add_outcome(entry, best)


def _add_settings(entry: Entry, settings: Settings, result: RunResult) -> None:
    recipe, config = settings.recipe, settings.config
    # A trial's own goal rises with each rung.
    parameters = config.parameters | {"train_steps": recipe.schedule_steps}
    entry.params = flattened(parameters) | flattened(config.hparams, "hparams.")
    entry.tags |= flattened({"sources": json.dumps(config.sources)})
    if result.data_dir:
        entry.dataset = (recipe.problem, settings.dataset, result.data_dir)


def _add_curves(entry: Entry, directory: RunDir) -> None:
    for point in (directory.read(Curve) or Curve()).points:
        entry.curves["train/loss"][point.step] = point.loss
        if point.steps_per_second is not None:
            entry.curves["train/steps_per_second"][point.step] = point.steps_per_second
    for step, metrics in (directory.read(CheckpointScores) or CheckpointScores()).by_step.items():
        for name, value in metrics.items():
            entry.scores[f"evaluator/{as_name(name)}"][step] = value


def _add_history(entry: Entry, directory: RunDir, result: RunResult) -> None:
    history = directory.history()
    for earlier in [*(lineage.result for lineage in history), result]:
        _add_scores(entry, earlier)
    _add_outcome(entry, result)
    entry.files += [(file, LINEAGE) for file in directory.history_files()]
    if history:
        last = history[-1]
        entry.tags |= flattened({"versions": last.versions, "usr_dir_digest": last.usr_dir_digest})
        # An invocation that was killed has left no lineage.
        if result.error in (last.result.error, without_examples(last.result.error or "")):
            entry.ended = last.started + timedelta(seconds=last.seconds)


def _add_scores(entry: Entry, result: RunResult) -> None:
    """At the step that training had reached, since MLflow's tables show the highest step."""
    scores = {as_name(name): value for name, value in result.metrics.items()}
    if gate := result.gate:
        both = {"gate/score": gate.score, "gate/served_score": gate.served_score}
        scores |= {name: value for name, value in both.items() if value is not None}
    for name, value in scores.items():
        entry.scores[name][result.global_step or 0] = value


def _add_outcome(entry: Entry, result: RunResult) -> None:
    shown = {"checkpoint", "export_dir", "promoted", "signatures"}
    gate = result.gate and result.gate.reason
    entry.tags |= flattened(result.model_dump(include=shown) | {"gate": gate})
