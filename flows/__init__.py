"""The Prefect flows.

Each flow takes the fields of a model in `t2tflow.params` as keyword arguments, and returns a model
from `t2tflow.results`. Prefect's UI shows a flow's docstring as Markdown.

Example:
    from t2tflow import flows

    result = flows.pipeline(train_data="reviews.csv", data_dir="data", output_dir="out")
    print(result.metrics, result.export_dir)
"""

from t2tflow.flows.back_translation import back_translate
from t2tflow.flows.distillation import distill
from t2tflow.flows.pipeline import datagen, evaluate, export, pipeline, train
from t2tflow.flows.retraining import retrain
from t2tflow.flows.sweeps import sweep

__all__ = [
    "back_translate",
    "datagen",
    "distill",
    "evaluate",
    "export",
    "pipeline",
    "retrain",
    "sweep",
    "train",
]
