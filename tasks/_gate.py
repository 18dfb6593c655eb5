"""The gate task."""

from t2tflow._run.datasets import use_existing
from t2tflow._run.gate import decide
from t2tflow._run.settings import claim_directory
from t2tflow._run.training import require_trained
from t2tflow._storage import locate
from t2tflow.errors import InputError
from t2tflow.results import Export, GateResult
from t2tflow.tasks._open_run import Run
from t2tflow.tasks._stage_task import stage_task


@stage_task
def gate(run: Run, export: Export) -> GateResult:
    """Add an export to `serving_dir`, if it is no worse than the model that is being served.

    A refusal is a result, and no error: see `promoted` and `reason`.
    """
    with run._opened.task("gate") as opened:
        path = locate(export.path)
        # The gate leaves out what the model was trained on, and knows that only of this run's.
        if path.parent != opened.directory.exports:
            raise InputError(
                f"{path} is not an export of the run in {opened.directory.path}.",
                "Give each run the export that `export` returned for it.",
            )
        require_trained(opened)
        use_existing(opened)
        claim_directory(opened, keeps_recipe=True)
        opened.turn_to(export.checkpoint.path)
        run.result.export_dir = export.path
        with opened.stage("gate") as stage:
            verdict = decide(opened, path, stage).gate
        run.result.gate, run.result.promoted = verdict, verdict.promoted
        outcome = f"Served as version {verdict.version}." if verdict.promoted else "Not promoted."
        opened.reporter.line(f"{outcome} {verdict.reason}", warning=not verdict.promoted)
        return verdict
