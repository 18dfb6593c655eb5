"""The export task."""

from t2tflow._run.datasets import use_existing
from t2tflow._run.exporting import export_checkpoint
from t2tflow._run.settings import claim_directory
from t2tflow._run.training import as_result, checkpoint_for, require_trained
from t2tflow.results import Checkpoint, Export
from t2tflow.tasks._open_run import Run
from t2tflow.tasks._stage_task import stage_task


@stage_task
def export(run: Run, checkpoint: Checkpoint | None = None) -> Export:
    """Export a checkpoint with its vocabulary: by default the one that `train` would return."""
    with run._opened.task("export") as opened:
        require_trained(opened)
        use_existing(opened)
        claim_directory(opened)
        with opened.stage("export") as stage:
            files = checkpoint_for(opened, checkpoint)
            path = run.result.export_dir = str(export_checkpoint(opened, files, stage))
        return Export(checkpoint=as_result(files), path=path)
