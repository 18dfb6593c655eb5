"""The train task."""

from t2tflow._run.datasets import check_examples, use_existing, use_given
from t2tflow._run.gate import precheck_gate
from t2tflow._run.training import as_result, checkpoint_for, latest_checkpoint, train_stage
from t2tflow.results import Checkpoint, Dataset
from t2tflow.tasks._open_run import Run
from t2tflow.tasks._stage_task import stage_task


@stage_task
def train(run: Run, dataset: Dataset | None = None) -> Checkpoint:
    """Train up to `train_steps`, from the last checkpoint if there is one.

    Without `dataset`, on the data that is in the data directory. It returns the checkpoint that
    `export_checkpoint` names.
    """
    with run._opened.task("train") as opened:
        if dataset is not None:
            use_given(opened, dataset)
        use_existing(opened, for_training=True)
        # What a later stage would refuse is refused before hours of training.
        check_examples(opened, "train")
        if "evaluate" in opened.plan.stages:
            check_examples(opened, opened.recipe.held_out_split)
        if "gate" in opened.plan.stages:
            precheck_gate(opened)
        train_stage(opened)
        if opened.plan.uses_checkpoint:
            return as_result(checkpoint_for(opened, None))
        return as_result(latest_checkpoint(opened))
