"""Prefect tasks for your own flows.

Each task takes an open run and the result of the task before it. A task whose stage is up to date
reuses the stored output.

Example:
    params = Params(train_data="reviews.csv", data_dir="data", output_dir="out")
    with open_run(params) as run:
        checkpoint = train(run, datagen(run))
        if evaluate(run, checkpoint).metrics["accuracy"] > 0.9:
            export(run, checkpoint)
"""

from t2tflow.tasks._compare import compare
from t2tflow.tasks._datagen import datagen
from t2tflow.tasks._evaluate import evaluate
from t2tflow.tasks._export import export
from t2tflow.tasks._gate import gate
from t2tflow.tasks._index import index
from t2tflow.tasks._open_chain import Chain, open_chain
from t2tflow.tasks._open_history import History, open_history
from t2tflow.tasks._open_run import Run, open_run
from t2tflow.tasks._predict import predict
from t2tflow.tasks._stages import train_and_export
from t2tflow.tasks._train import train

__all__ = [
    "Chain",
    "History",
    "Run",
    "compare",
    "datagen",
    "evaluate",
    "export",
    "gate",
    "index",
    "open_chain",
    "open_history",
    "open_run",
    "predict",
    "train",
    "train_and_export",
]
