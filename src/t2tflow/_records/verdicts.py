"""What the gate, and any rollback since, has made of a run's exports."""

import functools
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel

from t2tflow._records.run_dir import Lineage, RunDir, RunRecord
from t2tflow._records.serving_dir import Decision, Rejection, ServingDir, model_of
from t2tflow._storage import Location, in_parallel, locate
from t2tflow._storage.location import moved_along
from t2tflow.errors import T2TFlowError

State = Literal["pending", "promoted", Rejection]


class Verdict(BaseModel):
    state: State
    """As it was last known. The serving directory has the last word, where it can be reached."""
    serving_dir: Location
    output_dir: Location
    """Where the run was at the time, which shows how the project has been moved since."""


class Verdicts(RunRecord):
    file_name = "verdicts.json"

    by_model: dict[str, Verdict] = {}


def verdicts_of(run: RunDir) -> Verdicts:
    """Return a run's verdicts. Without their record, they are read from its lineage."""
    if recorded := run.read(Verdicts):
        return recorded
    outcomes = filter(None, in_parallel(_outcome_in, run.history_files()))
    verdicts = Verdicts()
    for version, verdict in dict(outcomes).items():
        with suppress(T2TFlowError):
            verdicts.by_model[model_of(run.exports / version)] = verdict
    return verdicts


@functools.lru_cache(10_000)
def _outcome_in(file: Location) -> tuple[str, Verdict] | None:
    """Return the version of the export that an invocation's gate judged, and the verdict."""
    lineage = Lineage.read(file)
    if lineage is None or not (lineage.result.gate and lineage.result.export_dir):
        return None
    export = locate(lineage.result.export_dir)
    output_dir, serving_dir = export.parent.parent, locate(str(lineage.parameters["serving_dir"]))
    state: State = "promoted" if lineage.result.promoted else "refused"
    return export.name, Verdict(state=state, serving_dir=serving_dir, output_dir=output_dir)


def note_verdict(run: RunDir, model: str, state: State, serving_dir: Location) -> None:
    """Record a verdict. A model that has one already does not become pending again."""
    verdicts = verdicts_of(run)
    if state != "pending" or model not in verdicts.by_model:
        verdict = Verdict(state=state, serving_dir=serving_dir, output_dir=run.path)
        verdicts.by_model[model] = verdict
    if verdicts != run.read(Verdicts):
        run.write(verdicts)


def release_from_gate(run: RunDir, export: Location) -> None:
    """Stop waiting for a verdict on an export, because its flow has succeeded without the gate."""
    if verdicts := run.read(Verdicts):
        verdict = verdicts.by_model.pop(model_of(export), None)
        if verdict and verdict.state == "pending":
            run.write(verdicts)


def note_rollback(serving: ServingDir, rollback: Decision) -> None:
    """Tell the runs of both models, so that they know even if they are copied elsewhere."""
    states: dict[str | None, State] = {
        rollback.served_model: "rolled_back",
        rollback.model: "promoted",
    }
    for decision in serving.decisions():
        if decision.kind == "promoted" and decision.model in states:
            # The rollback stands even if a run is gone, or cannot be written to.
            with suppress(T2TFlowError, OSError):
                run = RunDir(locate(decision.source).parent.parent)
                if decision.model in verdicts_of(run).by_model:
                    note_verdict(run, decision.model, states[decision.model], serving.path)


def current_state(run: RunDir, model: str, verdict: Verdict) -> State:
    """Return a model's state as its serving directory has it, or else as the run last knew it."""
    moved = moved_along(verdict.serving_dir, verdict.output_dir, run.path)
    for serving in map(ServingDir, dict.fromkeys((moved, verdict.serving_dir))):
        with suppress(T2TFlowError, OSError):
            if any(decision.model == model for decision in serving.decisions()):
                return serving.rejected().get(model) or "promoted"
    return verdict.state
