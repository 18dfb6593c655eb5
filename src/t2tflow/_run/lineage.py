"""The record of where a run's model came from."""

import platform
from datetime import UTC, datetime
from importlib import metadata

from t2tflow._params.base import given_in
from t2tflow._records.run_dir import Lineage
from t2tflow._run.run import OpenRun
from t2tflow._spec.resolved import resolve_config
from t2tflow._storage.digests import code_digest

_PACKAGES = (
    "t2tflow",
    "tensor2tensor",
    "tensorflow",
    "tensorflow-estimator",
    "tf-keras",
    "numpy",
    "prefect",
    "sacrebleu",
)


def record_lineage(run: OpenRun) -> None:
    """Add this invocation to the history, if it got as far as having data."""
    if run.dataset is None:
        return
    versions = {name: metadata.version(name) for name in _PACKAGES}
    stages = run.plan.stages
    run.directory.add_lineage(
        Lineage(
            flow=stages[0] if stages[1:] in ((), ("gate",)) else "pipeline",
            started=run.started,
            seconds=round((datetime.now(UTC) - run.started).total_seconds(), 2),
            parameters=given_in(run.params),
            recipe=run.recipe,
            hparams=resolve_config(run.recipe, run.description.hparams).hparams,
            data=run.dataset.model_dump(mode="json", include={"id", "location", "survey"}),
            usr_dir_digest=code_digest(run.recipe.usr_dir),
            versions={"python": platform.python_version(), **versions},
            result=run.result,
        )
    )
