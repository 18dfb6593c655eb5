"""The compare task, which scores and times a run's model beside another."""

import os

from t2tflow._records.resolver import resolve_model
from t2tflow._run.datasets import use_existing_dataset
from t2tflow._run.exporting import own_export_path
from t2tflow._run.settings import claim_directory
from t2tflow._run.training import require_trained
from t2tflow._storage import parse_location
from t2tflow.results import Export, ModelComparison
from t2tflow.tasks._open_run import Run
from t2tflow.tasks._stage_task import stage_task


@stage_task
def compare(
    run: Run, export: Export, other: Export | str | os.PathLike[str], *, trust_code: bool = False
) -> ModelComparison | None:
    """Measure the score, size and speed of two models, and add them to the run's result and report.

    Both predict the same evaluation examples of the run, without those that either was trained on.

    Args:
        run: The run that `open_run` opened.
        export: The result of `export` for this run.
        other: The result of `export` for another run, or the path of any model of the same task.
        trust_code: Whether Python code inside the other model's export may run.

    Returns:
        The figures of both, or None with a warning if no evaluation example is new to both.

    Raises:
        InputError: The export belongs to another run, or the other model cannot be used.
        RunFailedError: The stage's job failed.
        RunCancelledError: The run was stopped.

    Example:
        with open_run(Params(output_dir="student")) as run:
            print(compare(run, export(run), "teacher"))
    """
    # Imported here, since most flows do without the scoring libraries, which are slow to load.
    from t2tflow._run.comparing import compare_exports

    with run._opened.task("compare") as opened:
        path = own_export_path(opened, export.path)
        given = other.path if isinstance(other, Export) else os.fspath(other)
        other_path = resolve_model(parse_location(given))
        require_trained(opened)
        use_existing_dataset(opened)
        claim_directory(opened, keep_stored_recipe=True)
        opened.set_checkpoint(export.checkpoint.path)

        with opened.stage("compare") as stage:
            comparison = compare_exports(opened, path, other_path, stage, trust_code=trust_code)
        run.result.comparison = comparison
        return comparison
