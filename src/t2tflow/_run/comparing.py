"""The compare stage, which sets a run's export beside another model, such as its teacher."""

from dataclasses import replace

import numpy as np

from t2tflow._config.gate import GateTestSetSummary
from t2tflow._config.requests import CompareExports
from t2tflow._records.exports import find_export
from t2tflow._records.predictions import ModelComparisonDone
from t2tflow._records.serving_dir import model_id
from t2tflow._run.execution import execute_job
from t2tflow._run.gate import is_code_trusted
from t2tflow._run.jobs import build_test_set_job, single_replica_job, staged_test_set_path
from t2tflow._run.overlap import training_hashes
from t2tflow._run.parent import ancestor_hashes_file
from t2tflow._run.run import OpenRun
from t2tflow._storage import Location
from t2tflow._storage.digests import value_digest
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.transfer import copy_file
from t2tflow.errors import InputError
from t2tflow.results import ModelComparison, StageResult


def compare_exports(
    run: OpenRun, export: Location, other: Location, stage: StageResult, *, trust_code: bool
) -> ModelComparison | None:
    """Return the comparison of the run's `export` with `other`, reusing a stored one if it holds.

    If there is no evaluation example that neither has been trained on, this warns and returns None.
    """
    _require_same_task(export, other)
    fingerprint = value_digest(model_id(export), model_id(other), run.evaluation_digest())
    done = run.directory.read(ModelComparisonDone)
    if done and done.fingerprint == fingerprint:
        return done.comparison

    stage.status = "ran"
    if not _build_test_set(run, other):
        run.log(
            f"The model cannot be compared with {other}, since one of the two was trained on each "
            "evaluation example. Use `t2tflow score` with a test set that neither has seen.",
            warning=True,
        )
        return None
    request = CompareExports(
        export_dir=export,
        other_dir=run.uploader.export_for_job(other, run.recipe),
        test_set=staged_test_set_path(run.directory),
        trusts_other_code=trust_code or is_code_trusted(run, other),
    )
    job = single_replica_job("compare", request, run.recipe.speed)
    measured = execute_job(run, job, ModelComparison)

    # The job knows only the paths of its own copies.
    comparison = ModelComparison(
        examples=measured.examples,
        model=measured.model.model_copy(update={"path": str(export)}),
        other=measured.other.model_copy(update={"path": str(other)}),
    )
    run.directory.write(ModelComparisonDone(fingerprint=fingerprint, comparison=comparison))
    return comparison


def _require_same_task(export: Location, other: Location) -> None:
    """Raise InputError unless both models take the same kind of input, and give the same kind."""
    interfaces = [find_export(path)[1].interface for path in (export, other)]
    kinds = {interface and (interface.takes, interface.gives) for interface in interfaces}
    if len(kinds) > 1:
        raise InputError(f"{other} is for another task than {export}.", "Give another model.")


def _build_test_set(run: OpenRun, other: Location) -> int:
    """Stage the evaluation examples that neither model has seen, and return their number."""
    job = build_test_set_job(
        run.model_request(training=True),
        seen_by_served=_stage_training_hashes(run, other),
        seen_by_ancestors=ancestor_hashes_file(run),
    )
    return execute_job(run, replace(job, stage="compare"), GateTestSetSummary).own.examples


def _stage_training_hashes(run: OpenRun, other: Location) -> Location | None:
    """Return a file with the hashes of what `other` was trained on, or warn and return None."""
    try:
        hashes = training_hashes(other)
    except InputError as error:
        text = f"It is unknown whether {other} was trained on the evaluation data. {error.cause}"
        run.log(text, warning=True)
        return None
    staged = run.directory.staging / "comparison" / "seen.npy"
    with scratch_directory() as scratch:
        np.save(scratch / staged.name, hashes)
        copy_file(scratch / staged.name, staged)
    return staged
