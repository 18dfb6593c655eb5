"""The export task, which turns a checkpoint into a servable model."""

from t2tflow._run.datasets import use_existing_dataset
from t2tflow._run.exporting import export_checkpoint
from t2tflow._run.settings import claim_directory
from t2tflow._run.training import checkpoint_result, require_trained, select_checkpoint
from t2tflow.results import Checkpoint, Export
from t2tflow.tasks._open_run import Run
from t2tflow.tasks._stage_task import stage_task


@stage_task
def export(run: Run, checkpoint: Checkpoint | None = None) -> Export:
    """Export a checkpoint as a SavedModel with its vocabulary.

    Args:
        run: The run that `open_run` opened.
        checkpoint: A checkpoint of this run. The default is the one that `train` would return.

    Returns:
        The export's path, and the checkpoint that it was made from.

    Raises:
        InputError: The run has not been trained, or the checkpoint is not one of its own.
        RunFailedError: The stage's job failed.
        RunCancelledError: The run was stopped.

    Example:
        with open_run(Params(output_dir="out")) as run:
            print(export(run).path)
    """
    with run._opened.task("export") as opened:
        require_trained(opened)
        use_existing_dataset(opened)
        claim_directory(opened)
        with opened.stage("export") as stage:
            files = select_checkpoint(opened, checkpoint)
            path = run.result.export_dir = str(export_checkpoint(opened, files, stage))
        return Export(checkpoint=checkpoint_result(files), path=path)
