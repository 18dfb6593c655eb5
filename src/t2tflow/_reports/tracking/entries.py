"""The parameters, tags, metrics and artifacts that MLflow should show for a run or a sweep."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from t2tflow._diagnostics.redaction import redact_examples
from t2tflow._records.groups import SweepState
from t2tflow._records.progress import ValidationCurve
from t2tflow._records.run_dir import LEADERBOARD, REPORT, RunDir, Settings
from t2tflow._records.training import CheckpointScores, LossCurve
from t2tflow._storage import Location
from t2tflow._storage.digests import value_digest
from t2tflow.results import RunResult, SweepResult

LINEAGE_FOLDER = "lineage"
_MAX_NAME_LENGTH = 200
_MAX_VALUE_LENGTH = 5000

# For each metric name, the value at each step.
Points = dict[str, dict[int, float]]


@dataclass
class RunData:
    """Everything that MLflow should hold for one run or sweep, as read from its records."""

    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    curves: Points = field(default_factory=lambda: defaultdict(dict))
    """Training curves, in which a step keeps the first value that was sent."""
    scores: Points = field(default_factory=lambda: defaultdict(dict))
    """Evaluation scores, in which a step that is scored again gets the new value."""
    files: list[tuple[Location, str | None]] = field(default_factory=list)
    """The artifacts to upload, each with its folder in MLflow."""
    dataset: tuple[str, str, str] | None = None
    """The dataset's name, id and directory."""
    ended: datetime | None = None


def to_mlflow_name(text: str) -> str:
    """Return `text` as a valid MLflow name, with a hash appended if it had to be changed.

    MLflow allows few characters in a name, and none that could be read as a path.
    """
    name = re.sub(r"[^\w.-]|\.(?=\.)|^\.", "_", text, flags=re.ASCII)
    is_valid = name == text and 0 < len(name) <= _MAX_NAME_LENGTH
    return name if is_valid else f"{name[: _MAX_NAME_LENGTH - 7]}-{value_digest(text)[:6]}"


def flatten_for_mlflow(values: Mapping[str, object], prefix: str = "") -> dict[str, str]:
    """Flatten nested values to dotted MLflow names and strings, leaving out unset values."""
    flat: dict[str, str] = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten_for_mlflow(value, f"{prefix}{name}.")
        elif value not in (None, "", []):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            flat[to_mlflow_name(prefix + name)] = text[:_MAX_VALUE_LENGTH]
    return flat


def run_fingerprint(
    directory: RunDir, result: RunResult | SweepResult, tags: Mapping[str, str]
) -> str:
    """Return a digest that changes with each invocation, and is cheaper than `read_run_data`."""
    names = sorted(file.name for file in directory.history_files())
    return value_digest(str(directory.path), result.model_dump(mode="json"), names, tags)[:16]


def read_run_data(directory: RunDir, result: RunResult | SweepResult) -> RunData:
    """Return what MLflow should hold for the run or sweep in `directory`."""
    run_data = RunData(
        tags=flatten_for_mlflow({"output_dir": str(directory.path), "error": result.error})
    )
    if state := directory.read(SweepState):
        _add_sweep(run_data, state, result)
    elif isinstance(result, RunResult) and (settings := directory.read(Settings)):
        _add_settings(run_data, settings, result)
        _add_curves(run_data, directory)
        _add_history(run_data, directory, result)
        run_data.files.append((directory.records / Settings.file_name, None))
    pages = map(directory.page_path, (REPORT, LEADERBOARD))
    run_data.files += [(page, None) for page in pages if page.is_file()]
    return run_data


def _add_sweep(run_data: RunData, state: SweepState, result: RunResult | SweepResult) -> None:
    """Add a sweep's parameters, and its best trial's name, scores and outcome."""
    run_data.params = flatten_for_mlflow(state.terms)
    if isinstance(result, SweepResult) and (best := result.best):
        run_data.tags |= flatten_for_mlflow({"best_trial": best.name})
        _add_scores(run_data, best)
        _add_outcome(run_data, best)


def _add_settings(run_data: RunData, settings: Settings, result: RunResult) -> None:
    """Add a run's parameters and hparams, their sources, and its dataset."""
    recipe = settings.recipe
    config = settings.config
    # A trial's own train_steps rises with each rung.
    parameters = config.parameters | {"train_steps": recipe.schedule_steps}
    run_data.params = flatten_for_mlflow(parameters) | flatten_for_mlflow(
        config.hparams, "hparams."
    )
    run_data.tags |= flatten_for_mlflow({"sources": json.dumps(config.sources)})
    if result.data_dir:
        run_data.dataset = (recipe.problem, settings.dataset, result.data_dir)


def _add_curves(run_data: RunData, directory: RunDir) -> None:
    """Add the training loss and speed, the validation curve, and the evaluator's scores."""
    for point in (directory.read(LossCurve) or LossCurve()).points:
        run_data.curves["train/loss"][point.step] = point.loss
        if point.steps_per_second is not None:
            run_data.curves["train/steps_per_second"][point.step] = point.steps_per_second
    for validated in (directory.read(ValidationCurve) or ValidationCurve()).points:
        run_data.scores["validation/loss"][validated.step] = validated.loss
        run_data.scores["validation/accuracy"][validated.step] = validated.accuracy
    for step, metrics in (directory.read(CheckpointScores) or CheckpointScores()).by_step.items():
        for name, value in metrics.items():
            run_data.scores[f"evaluator/{to_mlflow_name(name)}"][step] = value


def _add_history(run_data: RunData, directory: RunDir, result: RunResult) -> None:
    """Add the scores and lineage files of all invocations, and the latest outcome and end time."""
    history = directory.history()
    for earlier in [*(lineage.result for lineage in history), result]:
        _add_scores(run_data, earlier)

    _add_outcome(run_data, result)
    run_data.files += [(file, LINEAGE_FOLDER) for file in directory.history_files()]
    if history:
        last = history[-1]
        run_data.tags |= flatten_for_mlflow(
            {"versions": last.versions, "usr_dir_digest": last.usr_dir_digest}
        )
        # An invocation that was killed has left no lineage.
        if result.error in (last.result.error, redact_examples(last.result.error or "")):
            run_data.ended = last.started + timedelta(seconds=last.seconds)


def _add_scores(run_data: RunData, result: RunResult) -> None:
    """Add a result's metrics and gate scores at the step that training had reached.

    MLflow's tables show the value at the highest step.
    """
    scores = {to_mlflow_name(name): value for name, value in result.metrics.items()}
    for name, baseline in (result.baselines or {}).items():
        scores[f"baseline/{to_mlflow_name(name)}"] = baseline.score
    if gate := result.gate:
        gate_scores = {"gate/score": gate.score, "gate/served_score": gate.served_score}
        scores |= {name: value for name, value in gate_scores.items() if value is not None}
    for name, value in scores.items():
        run_data.scores[name][result.global_step or 0] = value


def _add_outcome(run_data: RunData, result: RunResult) -> None:
    """Add tags for the checkpoint, the export, the metric signatures and the gate's decision."""
    shown = {"checkpoint", "export_dir", "promoted", "signatures"}
    gate = result.gate and result.gate.reason
    run_data.tags |= flatten_for_mlflow(result.model_dump(include=shown) | {"gate": gate})
