"""A run's record of whether each of its exports was promoted, refused or rolled back."""

import functools
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel

from t2tflow._records.run_dir import Lineage, RunDir, RunRecord
from t2tflow._records.serving_dir import Decision, Rejection, ServingDir, model_id
from t2tflow._storage import Location, parallel_map, parse_location
from t2tflow._storage.location import rebase_location
from t2tflow.errors import T2TFlowError

VerdictState = Literal["pending", "promoted", Rejection]


class Verdict(BaseModel):
    """The gate's verdict on one model, as the run knows it."""

    state: VerdictState
    """The last known state. The serving directory overrides it, if it can be reached."""
    serving_dir: Location
    output_dir: Location
    """Where the run was at the time, which shows how the project has been moved since."""


class Verdicts(RunRecord):
    """The verdicts on a run's exports, by `model_id`."""

    file_name = "verdicts.json"

    by_model: dict[str, Verdict] = {}


def read_verdicts(run: RunDir) -> Verdicts:
    """Return a run's verdicts. Without their record, they are read from its lineage."""
    if recorded := run.read(Verdicts):
        return recorded
    outcomes = filter(None, parallel_map(_verdict_in_lineage, run.history_files()))
    verdicts = Verdicts()
    for version, verdict in dict(outcomes).items():
        with suppress(T2TFlowError):
            verdicts.by_model[model_id(run.exports / version)] = verdict
    return verdicts


@functools.lru_cache(10_000)
def _verdict_in_lineage(file: Location) -> tuple[str, Verdict] | None:
    """Return the export version and the verdict in a lineage file, or None if no gate ran."""
    lineage = Lineage.read(file)
    if lineage is None or not (lineage.result.gate and lineage.result.export_dir):
        return None
    export = parse_location(lineage.result.export_dir)
    output_dir = export.parent.parent
    serving_dir = parse_location(str(lineage.parameters["serving_dir"]))
    state: VerdictState = "promoted" if lineage.result.promoted else "refused"
    return export.name, Verdict(state=state, serving_dir=serving_dir, output_dir=output_dir)


def record_verdict(run: RunDir, model: str, state: VerdictState, serving_dir: Location) -> None:
    """Record a verdict. A model that has one already does not become pending again."""
    verdicts = read_verdicts(run)
    if state != "pending" or model not in verdicts.by_model:
        verdict = Verdict(state=state, serving_dir=serving_dir, output_dir=run.path)
        verdicts.by_model[model] = verdict
    if verdicts != run.read(Verdicts):
        run.write(verdicts)


def clear_pending_verdict(run: RunDir, export: Location) -> None:
    """Remove an export's pending verdict, because its flow has succeeded without the gate."""
    if verdicts := run.read(Verdicts):
        verdict = verdicts.by_model.pop(model_id(export), None)
        if verdict and verdict.state == "pending":
            run.write(verdicts)


def record_rollback(serving: ServingDir, rollback: Decision) -> None:
    """Record a rollback in the runs of both models, so that copies of those runs show it too."""
    states: dict[str | None, VerdictState] = {
        rollback.served_model: "rolled_back",
        rollback.model: "promoted",
    }
    for decision in serving.decisions():
        if decision.kind == "promoted" and decision.model in states:
            # The rollback stands even if a run is gone, or cannot be written to.
            with suppress(T2TFlowError, OSError):
                run = RunDir(parse_location(decision.source).parent.parent)
                if decision.model in read_verdicts(run).by_model:
                    record_verdict(run, decision.model, states[decision.model], serving.path)


def current_verdict_state(run: RunDir, model: str, verdict: Verdict) -> VerdictState:
    """Return a model's state from its serving directory, or else the one stored in `verdict`."""
    moved = rebase_location(verdict.serving_dir, verdict.output_dir, run.path)
    for serving in map(ServingDir, dict.fromkeys((moved, verdict.serving_dir))):
        with suppress(T2TFlowError, OSError):
            if any(decision.model == model for decision in serving.decisions()):
                return serving.rejected().get(model) or "promoted"
    return verdict.state
