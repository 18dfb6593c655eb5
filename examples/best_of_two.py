"""A flow of your own: fetch data, train two models on it, and export only the better one."""

import csv
import sys
from pathlib import Path

import dates
from prefect import flow, task

from t2tflow.params import Params
from t2tflow.tasks import datagen, evaluate, export, open_run, train


@task
def fetch_examples(home: Path) -> str:
    """Yours might query a warehouse. These are written dates, each with its month."""
    home.mkdir(parents=True, exist_ok=True)
    rows = [(written, iso[5:7]) for written, iso in dates.make_pairs(1000)]
    with (home / "months.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return file.name


def settings(home: Path, examples: str, name: str, hparams: str) -> Params:
    return Params(
        train_data=examples,
        data_dir=str(home / "data"),
        output_dir=str(home / name),
        model="t2tflow_bag_of_words",
        hparams=hparams,
        train_steps=100,
    )


@flow
def best_of_two(home: Path) -> str:
    examples = fetch_examples(home)
    with (
        open_run(settings(home, examples, "narrow", "hidden_size=1,num_filters=0")) as narrow,
        open_run(settings(home, examples, "wide", "hidden_size=64")) as wide,
    ):
        dataset = datagen(narrow)
        training = {run: train.submit(run, dataset) for run in (narrow, wide)}
        scores = {run: evaluate(run, future.result()) for run, future in training.items()}
        best = max(scores, key=lambda run: scores[run].metrics["accuracy"])
        return export(best, scores[best].checkpoint).path


if __name__ == "__main__":
    print(best_of_two(Path(sys.argv[1] if len(sys.argv) > 1 else "best-of-two")))
