"""What runs after what. A flow of your own can call the same tasks.

`@t2t_flow(Params)` makes a Prefect flow that takes the fields of `Params`, and plans it before its
body runs. A task reuses its stage where it can.

To extend the pipeline, add one file, and one line to a table:

    a back end         _backends/                  _config/backends.py
    a file format      _data/readers/formats/           _data/readers/formats/__init__.py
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
    """Take a model from raw data to a servable export: datagen, train, evaluate, export."""
    with open_run(plan) as run:
        _train_and_serve(run, tasks.datagen(run))
    return run.result


def _train_and_serve(run: Run, dataset: Dataset) -> None:
    """A retraining and a sweep's trials begin here."""
    checkpoint = tasks.train(run, dataset)
    evaluation = tasks.evaluate(run, checkpoint)
    if not run.params.no_export:
        _export_and_gate(run, evaluation.checkpoint)


def _export_and_gate(run: Run, checkpoint: Checkpoint | None) -> None:
    exported = tasks.export(run, checkpoint)
    if run.params.serving_dir:
        tasks.gate(run, exported)


@t2t_flow(Params)
def datagen(plan: Plan) -> RunResult:
    """Generate a problem's shards and vocabulary."""
    with open_run(plan) as run:
        tasks.datagen(run)
    return run.result


@t2t_flow(Params)
def train(plan: Plan) -> RunResult:
    """Train up to train_steps, from the last checkpoint if there is one."""
    with open_run(plan) as run:
        tasks.train(run)
    return run.result


@t2t_flow(Params)
def evaluate(plan: Plan) -> RunResult:
    """Score the last checkpoint on the evaluation data."""
    with open_run(plan) as run:
        tasks.evaluate(run)
    return run.result


@t2t_flow(Params)
def export(plan: Plan) -> RunResult:
    """Export the last checkpoint as a SavedModel with its vocabulary."""
    with open_run(plan) as run:
        _export_and_gate(run, None)
    return run.result
