"""The gate task, which decides whether an export replaces the served model."""

from t2tflow._run.datasets import use_existing_dataset
from t2tflow._run.exporting import own_export_path
from t2tflow._run.gate import run_gate
from t2tflow._run.settings import claim_directory
from t2tflow._run.training import require_trained
from t2tflow.results import Export, GateResult
from t2tflow.tasks._open_run import Run
from t2tflow.tasks._stage_task import stage_task


@stage_task
def gate(run: Run, export: Export) -> GateResult:
    """Add an export to `serving_dir`, if it is no worse than the model that is being served.

    Args:
        run: The run that `open_run` opened. Its parameters must include `serving_dir`.
        export: The result of `export` for this run.

    Returns:
        The decision. A rejected model raises no error: see `promoted` and `reason`.

    Raises:
        InputError: The export belongs to another run, or the run has not been trained.
        RunFailedError: The stage's job failed.
        RunCancelledError: The run was stopped.

    Example:
        with open_run(Params(output_dir="out", serving_dir="serving")) as run:
            decision = gate(run, export(run))
            print(decision.promoted, decision.reason)
    """
    with run._opened.task("gate") as opened:
        path = own_export_path(opened, export.path)
        require_trained(opened)
        use_existing_dataset(opened)
        claim_directory(opened, keep_stored_recipe=True)
        opened.set_checkpoint(export.checkpoint.path)
        run.result.export_dir = export.path

        with opened.stage("gate") as stage:
            decision = run_gate(opened, path, stage).gate

        run.result.gate = decision
        run.result.promoted = decision.promoted
        outcome = f"Served as version {decision.version}." if decision.promoted else "Not promoted."
        opened.reporter.log(f"{outcome} {decision.reason}", warning=not decision.promoted)
        return decision
