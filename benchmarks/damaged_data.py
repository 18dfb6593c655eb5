"""Retrains on damaged data and on sound data, and sees what the gate lets through."""

import argparse
import csv
import random
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sacrebleu
from harness import go_offline
from made_up_data import SENTENCE_DAMAGES, TICKET_DAMAGES, Damage, Rows, sentence, ticket

TOLERANCE, SOUND_RUNS, SOUND_PROMOTED = 0.5, 10, 8
EVALUATION_ROWS, TEST_ROWS = 1000, 3000
# Where the gate's examples come from.
MODES = ("held out", "--eval-data")


@dataclass(frozen=True)
class Kind:
    make: Callable[[random.Random], tuple[str, str]]
    damages: dict[str, Damage]
    rows: int
    options: dict[str, Any]


_TRANSFORMER = (
    "hidden_size=32,filter_size=64,num_heads=4,num_hidden_layers=1,batch_size=512,"
    "symbol_modality_num_shards=1,batch_shuffle_size=16,layer_prepostprocess_dropout=0.0,"
    "attention_dropout=0.0,relu_dropout=0.0,learning_rate_warmup_steps=50,"
    "learning_rate_constant=0.5"
)
KINDS = {
    "classify": Kind(
        ticket,
        TICKET_DAMAGES,
        8000,
        {"hparams": "hidden_size=16,num_filters=0,batch_size=1024,learning_rate_constant=0.02"}
        | {"model": "t2tflow_bag_of_words", "train_steps": 120, "vocab_size": 2048},
    ),
    "translate": Kind(
        sentence,
        SENTENCE_DAMAGES,
        4000,
        {"hparams": _TRANSFORMER, "decode_hparams": "beam_size=1,extra_length=20"}
        | {"train_steps": 170, "vocab_size": 512},
    ),
}


class Trial:
    """One served model, and successors that each meet a fresh copy of its serving directory."""

    def __init__(self, task: str, work: Path) -> None:
        self.task, self.kind, self.work = task, KINDS[task], work
        self._runs = 0
        # No input of these two is in the other, or in any sound training data.
        self._taken: set[str] = set()
        aside = list(dict(self.draw(-1, 2 * TEST_ROWS)).items())
        self.evaluation, self.test = aside[:EVALUATION_ROWS], aside[-TEST_ROWS:]
        self._taken = {text for text, _ in aside}
        self._eval_file = _saved(work / "evaluation.csv", self.evaluation)

    def draw(self, seed: int, count: int) -> Rows:
        draw = random.Random(f"{self.task} {seed}")
        rows = (self.kind.make(draw) for _ in range(2 * count))
        return [row for row in rows if row[0] not in self._taken][:count]

    def retrain(self, rows: Rows, *, is_first: bool = False) -> tuple[float, list[bool]]:
        """The model's real score, and whether it was promoted in each mode."""
        from t2tflow import tasks
        from t2tflow.errors import InputError
        from t2tflow.params import Params

        self._runs += 1
        home = self.work / str(self._runs)
        given: dict[str, Any] = self.kind.options | {
            "task": self.task,
            "train_data": _saved(home / "train.csv", rows),
            "data_dir": str(home / "data"),
            "output_dir": str(home / "out"),
            "seed": self._runs,
        }
        # Without the gate, so that a model which it would refuse before training has a score too.
        with tasks.open_run(Params(**given), stages=("datagen", "train", "export")) as run:
            export = tasks.export(run, tasks.train(run, tasks.datagen(run)))
        promoted = []
        for number, eval_data in enumerate((None, self._eval_file)):
            serving = self.work / f"serving-{number}"
            serving = serving if is_first else shutil.copytree(serving, home / serving.name)
            given.update(eval_data=eval_data, serving_dir=str(serving), gate_tolerance=TOLERANCE)
            try:
                with tasks.open_run(Params(**given), stages=("datagen", "gate")) as run:
                    tasks.datagen(run)
                    verdict = tasks.gate(run, export)
                passed, reason = verdict.promoted, verdict.reason
            except InputError as error:
                passed, reason = False, error.cause
            print(f"{home}, {MODES[number]}: {reason}", file=sys.stderr)
            promoted.append(passed)
        return self._real_score(export.path), promoted

    def _real_score(self, export: str) -> float:
        from t2tflow.serving import Predictor

        texts, references = map(list, zip(*self.test, strict=True))
        answers = Predictor(export).predict(texts)
        if self.task == "classify":
            return 100 * sum(map(str.__eq__, answers, references)) / len(answers)
        return float(sacrebleu.corpus_chrf(answers, [references]).score)


def _saved(file: Path, rows: Rows) -> str:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("x", encoding="utf-8", newline="") as table:
        csv.writer(table).writerows([("input", "target"), *rows])
    return str(file)


def measure(trial: Trial) -> bool:
    count = trial.kind.rows
    served, promoted = trial.retrain(trial.draw(0, count), is_first=True)
    assert all(promoted)
    print(f"\n{trial.task}: the served model really scores {served:.2f}.\n")
    print(f"| training data | real change | {' | '.join(MODES)} |", flush=True)

    def row(name: str, rows: Rows) -> tuple[float, list[bool]]:
        score, promoted = trial.retrain(rows)
        words = " | ".join("promoted" if passed else "refused" for passed in promoted)
        print(f"| {name} | {score - served:+.2f} | {words} |", flush=True)
        return score - served, promoted

    damaged = [
        row(name, damage(trial.draw(seed, count), trial.evaluation))
        for seed, (name, damage) in enumerate(trial.kind.damages.items(), 100)
    ]
    sound = [row(f"sound {seed}", trial.draw(seed, count)) for seed in range(1, SOUND_RUNS + 1)]
    worse = [promoted for change, promoted in damaged + sound if change < -2 * TOLERANCE]
    is_met = True
    for number, mode in enumerate(MODES):
        wrongly = sum(promoted[number] for promoted in worse)
        rightly = sum(promoted[number] for _, promoted in sound)
        print(
            f"{mode}: promoted {wrongly} of {len(worse)} models that are really worse, and "
            f"{rightly} of {len(sound)} from sound data.",
            flush=True,
        )
        is_met &= not wrongly and rightly >= SOUND_PROMOTED
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a new directory")
    parser.add_argument("--task", choices=KINDS, help="only this one")
    arguments = parser.parse_args()
    work = arguments.work.absolute()
    go_offline(work / "prefect")

    from prefect import flow

    from t2tflow._prefect.server import prefect_api

    @flow
    def damaged_data() -> bool:
        tasks = [arguments.task] if arguments.task else KINDS
        met = [measure(Trial(task, work / task)) for task in tasks]
        return all(met)

    with prefect_api():
        return 0 if damaged_data() else 1


if __name__ == "__main__":
    sys.exit(main())
