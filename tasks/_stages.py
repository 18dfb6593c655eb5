"""The sequence of tasks that follows datagen in each of t2tflow's flows."""

from t2tflow.results import Dataset, Export
from t2tflow.tasks._evaluate import evaluate
from t2tflow.tasks._export import export
from t2tflow.tasks._gate import gate
from t2tflow.tasks._open_run import Run
from t2tflow.tasks._train import train


def train_and_export(run: Run, dataset: Dataset | None = None) -> Export | None:
    """Call the tasks `train`, `evaluate` and `export`, and `gate` if the run has a `serving_dir`.

    Args:
        run: The run that `open_run` opened.
        dataset: The result of `datagen`. By default, the dataset in the data directory is used.

    Returns:
        The export, or None with `no_export`. The gate's decision is in `run.result`.

    Raises:
        T2TFlowError: Whatever one of the tasks raises.

    Example:
        with open_run(params) as run:
            train_and_export(run, datagen(run))
    """
    evaluation = evaluate(run, train(run, dataset))
    if run.params.no_export:
        return None
    exported = export(run, evaluation.checkpoint)
    if run.params.serving_dir:
        gate(run, exported)
    return exported
