"""The pipeline flow, and a flow for each of its stages. Your own flow can call the same tasks.

`@t2t_flow(Params)` makes a Prefect flow that takes the fields of `Params` as keyword arguments. It
validates them and passes the resulting `Plan` to the function. A task reuses the stored output of
its stage where it can.

To extend the pipeline, add one file to the directory, and one line to the table:

    extension          directory                   table
    a back end         _backends/                  _config/backends.py
    a file format      _data/readers/formats/      _data/readers/formats/__init__.py
    a no-code task     _runtime/problems/          _config/no_code_tasks/
    an export format   _runtime/export/formats/    _runtime/export/formats/__init__.py
"""

from t2tflow import tasks
from t2tflow._prefect.flow import t2t_flow
from t2tflow._run.planning.plan import Plan
from t2tflow.params import Params
from t2tflow.results import Checkpoint, Dataset, RunResult
from t2tflow.tasks import Run, open_run

__all__ = ["datagen", "evaluate", "export", "pipeline", "train"]


@t2t_flow(Params)
def pipeline(plan: Plan) -> RunResult:
    """Take a model from raw data to a servable export: datagen, train, evaluate, export.

    With `serving_dir`, the export then goes to the gate, which decides whether to serve it. Stages
    that are up to date are reused, so the same call continues an interrupted run.

    Takes the fields of `Params` as keyword arguments, and returns a `RunResult`. Raises
    `InputError` for bad parameters or data, `RunFailedError` if a stage fails, and
    `RunCancelledError` if the run is stopped.

    ```python
    result = pipeline(train_data="reviews.csv", data_dir="data", output_dir="out")
    print(result.metrics, result.export_dir)
    ```
    """
    with open_run(plan) as run:
        _train_evaluate_export(run, tasks.datagen(run))
    return run.result


@t2t_flow(Params)
def datagen(plan: Plan) -> RunResult:
    """Generate a problem's shards and vocabulary.

    Takes the fields of `Params` as keyword arguments, and returns a `RunResult` whose `data` has
    the dataset's statistics. Raises the same errors as `pipeline`.

    ```python
    print(datagen(train_data="reviews.csv", data_dir="data").data)
    ```
    """
    with open_run(plan) as run:
        tasks.datagen(run)
    return run.result


@t2t_flow(Params)
def train(plan: Plan) -> RunResult:
    """Train up to train_steps, from the last checkpoint if there is one.

    The dataset must have been generated. Takes the fields of `Params` as keyword arguments, and
    returns a `RunResult`. Raises the same errors as `pipeline`.

    ```python
    train(train_data="reviews.csv", data_dir="data", output_dir="out", train_steps=2000)
    ```
    """
    with open_run(plan) as run:
        tasks.train(run)
    return run.result


@t2t_flow(Params)
def evaluate(plan: Plan) -> RunResult:
    """Score a trained run's checkpoint on the evaluation data.

    `export_checkpoint` selects the checkpoint. Takes the fields of `Params` as keyword arguments,
    and returns a `RunResult`. Raises the same errors as `pipeline`.

    ```python
    print(evaluate(output_dir="out").metrics)
    ```
    """
    with open_run(plan) as run:
        tasks.evaluate(run)
    return run.result


@t2t_flow(Params)
def export(plan: Plan) -> RunResult:
    """Export a trained run's checkpoint as a SavedModel with its vocabulary.

    `export_checkpoint` selects the checkpoint. With `serving_dir`, the export then goes to the
    gate. Takes the fields of `Params` as keyword arguments, and returns a `RunResult`. Raises the
    same errors as `pipeline`.

    ```python
    print(export(output_dir="out").export_dir)
    ```
    """
    with open_run(plan) as run:
        _export_and_gate(run, None)
    return run.result


def _train_evaluate_export(run: Run, dataset: Dataset) -> None:
    """Run every stage after datagen. Retraining and a sweep's trials share this with `pipeline`."""
    checkpoint = tasks.train(run, dataset)
    evaluation = tasks.evaluate(run, checkpoint)
    if not run.params.no_export:
        _export_and_gate(run, evaluation.checkpoint)


def _export_and_gate(run: Run, checkpoint: Checkpoint | None) -> None:
    """Export a checkpoint, and send the export to the gate if the run has a serving directory."""
    exported = tasks.export(run, checkpoint)
    if run.params.serving_dir:
        tasks.gate(run, exported)
