"""The pipeline flow, and a flow for each of its stages. Your own flow can call the same tasks.

`@t2t_flow(Params)` makes a Prefect flow that takes the fields of `Params` as keyword arguments. It
validates them before Prefect starts, and passes them to the function as one `Params`. A task reuses
the stored output of its stage where it can.

To extend the pipeline, add one file to the directory, and one line to the table:

    extension          directory                   table
    a back end         _backends/                  _config/backends.py
    a file format      _data/readers/formats/      _data/readers/formats/__init__.py
    a no-code task     _runtime/problems/          _config/no_code_tasks/
    an export format   _runtime/export/formats/    _runtime/export/formats/__init__.py
"""

from t2tflow import tasks
from t2tflow._prefect.flow import t2t_flow
from t2tflow.params import Params
from t2tflow.results import RunResult
from t2tflow.tasks import open_run

__all__ = ["datagen", "evaluate", "export", "pipeline", "train"]


@t2t_flow(Params)
def pipeline(params: Params) -> RunResult:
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
    with open_run(params) as run:
        tasks.train_and_export(run, tasks.datagen(run))
    return run.result


@t2t_flow(Params)
def datagen(params: Params) -> RunResult:
    """Generate a problem's shards and vocabulary.

    Takes the fields of `Params` as keyword arguments, and returns a `RunResult` whose `data` has
    the dataset's statistics. Raises the same errors as `pipeline`.

    ```python
    print(datagen(train_data="reviews.csv", data_dir="data").data)
    ```
    """
    with open_run(params, stages=["datagen"]) as run:
        tasks.datagen(run)
    return run.result


@t2t_flow(Params)
def train(params: Params) -> RunResult:
    """Train up to train_steps, from the last checkpoint if there is one.

    The dataset must have been generated. Takes the fields of `Params` as keyword arguments, and
    returns a `RunResult`. Raises the same errors as `pipeline`.

    ```python
    train(train_data="reviews.csv", data_dir="data", output_dir="out", train_steps=2000)
    ```
    """
    with open_run(params, stages=["train"]) as run:
        tasks.train(run)
    return run.result


@t2t_flow(Params)
def evaluate(params: Params) -> RunResult:
    """Score a trained run's checkpoint on the evaluation data.

    `export_checkpoint` selects the checkpoint. Takes the fields of `Params` as keyword arguments,
    and returns a `RunResult`. Raises the same errors as `pipeline`.

    ```python
    print(evaluate(output_dir="out").metrics)
    ```
    """
    with open_run(params, stages=["evaluate"]) as run:
        tasks.evaluate(run)
    return run.result


@t2t_flow(Params)
def export(params: Params) -> RunResult:
    """Export a trained run's checkpoint as a SavedModel with its vocabulary.

    `export_checkpoint` selects the checkpoint. With `serving_dir`, the export then goes to the
    gate. Takes the fields of `Params` as keyword arguments, and returns a `RunResult`. Raises the
    same errors as `pipeline`.

    ```python
    print(export(output_dir="out").export_dir)
    ```
    """
    with open_run(params, stages=["export", "gate"]) as run:
        exported = tasks.export(run)
        if params.serving_dir:
            tasks.gate(run, exported)
    return run.result
