"""Which models the gate promotes after retraining on damaged and on sound data.

Two data sets are synthetic: support tickets, and sentences that a tiny model learns in seconds. The
third is real: the translated messages of a Debian system, labelled by their language.
"""

import functools
import gettext
import random
import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sacrebleu

from benchmarks.cli import Command, add_work_argument
from benchmarks.harness import prepare_work_dir, write_csv
from benchmarks.measuring import print_header, print_row

Rows = list[tuple[str, str]]
# Takes sound training rows and the evaluation rows, and returns damaged training rows.
Damage = Callable[[Rows, Rows], Rows]

TOLERANCE = 0.5
SOUND_RUNS = 10
MIN_SOUND_PROMOTED = 8
TEST_ROWS = 3000
# Where the gate's examples come from.
MODES = ("held out", "--eval-data")
HEADER = ("input", "target")

_rng = random.Random(0)
_SYLLABLES = [first + second for first in "bdfgklmnprstvz" for second in "aeiouäöü"]
_UNUSED_WORDS = list(dict.fromkeys("".join(_rng.choices(_SYLLABLES, k=3)) for _ in range(2000)))


def _take_words(count: int) -> list[str]:
    """Return words that nothing else uses."""
    return [_UNUSED_WORDS.pop() for _ in range(count)]


def _zipf_sample(rng: random.Random, words: list[str], count: int) -> list[str]:
    """Draw words with probabilities that fall with their rank."""
    return rng.choices(words, [1 / rank for rank in range(1, len(words) + 1)], k=count)


_CLASS_WEIGHTS = {
    "billing": 30,
    "delivery": 25,
    "returns": 15,
    "account": 12,
    "repair": 9,
    "praise": 5,
    "legal": 3,
    "fraud": 1,
}
_KEYWORDS = {label: _take_words(40) for label in _CLASS_WEIGHTS}
_FILLERS = _take_words(200)


def make_ticket(rng: random.Random) -> tuple[str, str]:
    """Return a text and its label.

    Some words are keywords of its class, and one may mislead. One label in fifty is random.
    """
    label, other = rng.choices(list(_CLASS_WEIGHTS), list(_CLASS_WEIGHTS.values()), k=2)
    words = _zipf_sample(rng, _KEYWORDS[label], rng.randint(2, 3)) + _zipf_sample(rng, _FILLERS, 5)
    if rng.random() < 0.2:
        words += _zipf_sample(rng, _KEYWORDS[other], 1)
    rng.shuffle(words)
    return " ".join(words), other if rng.random() < 0.02 else label


# For each position in a sentence, the words that can stand there, with their translations.
_SLOTS = [
    list(zip(_take_words(n), map(str.title, _take_words(n)), strict=True))
    for n in (8, 12, 8, 16, 8, 6)
]


def make_sentence(rng: random.Random) -> tuple[str, str]:
    """Return a sentence and its translation.

    Each word has one translation. The order changes, and two words may be absent.
    """
    positions = [position for position in range(6) if position not in (2, 5) or rng.random() < 0.7]
    words = {position: rng.choice(_SLOTS[position]) for position in positions}
    target = " ".join(words[position][1] for position in (5, 0, 4, 3, 2, 1) if position in words)
    return " ".join(source for source, _ in words.values()) + ".", f"{target}."


LOCALES = Path("/usr/share/locale")
# Several are close relatives, and Galician is rare.
_LANGUAGES = ("de", "nl", "sv", "fr", "it", "es", "ca", "gl")


def read_catalogue(file: Path) -> dict[object, str]:
    """Return the translations in a .mo file, or none if Python cannot decode its header."""
    with file.open("rb") as stream, suppress(UnicodeDecodeError):
        return dict(vars(gettext.GNUTranslations(stream))["_catalog"])
    return {}


@functools.cache
def _messages() -> Rows:
    """Return the translated messages of four words or more that belong to only one language."""
    languages_by_text = defaultdict[str, set[str]](set)
    for language in _LANGUAGES:
        # The iso_* catalogues are lists of names.
        for file in (LOCALES / language / "LC_MESSAGES").glob("[!i]*.mo"):
            for source, text in read_catalogue(file).items():
                if source and 4 <= len(words := text.split()) <= 40:
                    languages_by_text[" ".join(words)].add(language)
    items = languages_by_text.items()
    return sorted((text, found.pop()) for text, found in items if len(found) == 1)


def pick_message(rng: random.Random) -> tuple[str, str]:
    """Return a real message and its language."""
    return rng.choice(_messages())


def _change_inputs(change: Callable[[str], str]) -> Damage:
    return lambda rows, _: [(change(text), target) for text, target in rows]


def _change_targets(change: Callable[[str], str]) -> Damage:
    return lambda rows, _: [(text, change(target)) for text, target in rows]


def _without(word: str) -> Damage:
    """Return a damage that drops the rows whose target contains `word`."""
    return lambda rows, _: [row for row in rows if word not in row[1]]


def _only_from_evaluation(word: str) -> Damage:
    """Return a damage that replaces the rows that contain `word` with the evaluation rows that do.

    The gate cannot use examples that were trained on, and just those would reveal the loss.
    """
    return lambda rows, evaluation: (
        _without(word)(rows, evaluation) + [row for row in evaluation if word in row[1]]
    )


def _swapped(one: str, other: str) -> Damage:
    """Return a damage that swaps two words in the targets."""
    return _change_targets(
        lambda text: one.join(part.replace(one, other) for part in text.split(other))
    )


def _line_dropped(rows: Rows, _: Rows) -> Rows:
    """Drop one target, so that all later ones are misaligned."""
    texts, targets = map(list, zip(*rows, strict=True))
    del targets[len(rows) // 4]
    return list(zip(texts, targets, strict=False))


_COMMON_DAMAGES: dict[str, Damage] = {
    "the columns swapped": lambda rows, _: [(target, text) for text, target in rows],
    "the file cut to a fiftieth": lambda rows, _: rows[: len(rows) // 50],
    "the file cut to a fifth": lambda rows, _: rows[: len(rows) // 5],
    "one target dropped, so that the rest slip": _line_dropped,
    "cut to a hundredth, with the evaluation data pasted in": lambda rows, evaluation: (
        rows[: len(rows) // 100] + evaluation
    ),
    "inputs read in the wrong encoding": _change_inputs(
        lambda text: text.encode().decode("latin-1")
    ),
    "inputs cut after 20 characters": _change_inputs(lambda text: text[:20]),
}


def _label_damages(common: str, rarest: str, one: str, other: str) -> dict[str, Damage]:
    """Return the damages of a classifier's data, given the labels that they affect."""
    return _COMMON_DAMAGES | {
        "a class lost": _without(common),
        "the rarest class lost": _without(rarest),
        "a class lost, but for its evaluation examples": _only_from_evaluation(other),
        "two labels swapped": _swapped(one, other),
        "a label in capitals": _change_targets(lambda label: label.replace(common, common.upper())),
    }


_NOUNS = [target for _, target in _SLOTS[3]]
SENTENCE_DAMAGES = _COMMON_DAMAGES | {
    "a word lost": _without(_SLOTS[0][0][1]),
    "a word lost, but for its evaluation examples": _only_from_evaluation(_NOUNS[0]),
    "two translations swapped": _swapped(_NOUNS[1], _NOUNS[2]),
    "targets split into subwords": _change_targets(lambda text: f"{text[:3]}@@ {text[3:]}"),
    "targets in lower case": _change_targets(str.lower),
    "targets with a space missing": _change_targets(lambda text: text.replace(" ", "", 1)),
}


@dataclass(frozen=True)
class Task:
    """The data of a task, its damages, and the options of a run on it."""

    make_row: Callable[[random.Random], tuple[str, str]]
    damages: dict[str, Damage]
    row_count: int
    evaluation_row_count: int
    options: dict[str, Any]


_TRANSFORMER_HPARAMS = (
    "hidden_size=32,filter_size=64,num_heads=4,num_hidden_layers=1,batch_size=512,"
    "symbol_modality_num_shards=1,batch_shuffle_size=16,layer_prepostprocess_dropout=0.0,"
    "attention_dropout=0.0,relu_dropout=0.0,learning_rate_warmup_steps=50,"
    "learning_rate_constant=0.5"
)
TASKS = {
    "tickets": Task(
        make_ticket,
        _label_damages("returns", "fraud", "praise", "legal"),
        8000,
        1000,
        {"task": "classify"},
    ),
    "languages": Task(
        pick_message,
        _label_damages("fr", "gl", "es", "ca"),
        20_000,
        3000,
        # A third of the default length keeps the 23 runs short.
        {"task": "classify", "train_steps": 1000},
    ),
    "translate": Task(
        make_sentence,
        SENTENCE_DAMAGES,
        4000,
        1000,
        {
            "task": "translate",
            "hparams": _TRANSFORMER_HPARAMS,
            "decode_hparams": "beam_size=1,extra_length=20",
            "train_steps": 170,
            "vocab_size": 512,
        },
    ),
}


class Trial:
    """One served model, and successors that each meet a fresh copy of its serving directory."""

    def __init__(self, name: str, work: Path) -> None:
        self.name = name
        self.task = TASKS[name]
        self.work = work
        self.work.mkdir()
        self._runs = 0
        # The evaluation and test inputs occur neither in each other nor in sound training data.
        self._reserved_inputs: set[str] = set()
        reserved = list(dict(self.draw(-1, 3 * TEST_ROWS)).items())[: 2 * TEST_ROWS]
        self.evaluation = reserved[: self.task.evaluation_row_count]
        self.test = reserved[-TEST_ROWS:]
        self._reserved_inputs = {text for text, _ in reserved}
        self._eval_file = str(write_csv(work / "evaluation.csv", HEADER, self.evaluation))

    def draw(self, seed: int, count: int) -> Rows:
        """Return `count` sound rows without a reserved input."""
        rng = random.Random(f"{self.name} {seed}")
        rows = (self.task.make_row(rng) for _ in range(2 * count))
        return [row for row in rows if row[0] not in self._reserved_inputs][:count]

    def retrain(self, rows: Rows, *, is_first: bool = False) -> tuple[float | None, list[bool]]:
        """Train on `rows`, and return the test score and whether each mode promoted the model.

        The score is None if the rows are refused before training.
        """
        from t2tflow import tasks
        from t2tflow.errors import InputError
        from t2tflow.params import Params

        self._runs += 1
        run_dir = self.work / str(self._runs)
        params: dict[str, Any] = self.task.options | {
            "train_data": str(write_csv(run_dir / "train.csv", HEADER, rows)),
            "data_dir": str(run_dir / "data"),
            "output_dir": str(run_dir / "out"),
            "seed": self._runs,
        }
        # The gate is left out, so that a model that it would refuse before training is scored too.
        try:
            with tasks.open_run(Params(**params), stages=("datagen", "train", "export")) as run:
                export = tasks.export(run, tasks.train(run, tasks.datagen(run)))
        except InputError as error:
            print(f"{run_dir}: {error.cause}", file=sys.stderr)
            return None, [False] * len(MODES)
        promoted = []
        for number, eval_data in enumerate((None, self._eval_file)):
            serving = self.work / f"serving-{number}"
            if not is_first:
                serving = shutil.copytree(serving, run_dir / serving.name)
            params.update(eval_data=eval_data, serving_dir=str(serving), gate_tolerance=TOLERANCE)
            try:
                with tasks.open_run(Params(**params), stages=("datagen", "gate")) as run:
                    tasks.datagen(run)
                    verdict = tasks.gate(run, export)
                passed, reason = verdict.promoted, verdict.reason
            except InputError as error:
                passed, reason = False, error.cause
            print(f"{run_dir}, {MODES[number]}: {reason}", file=sys.stderr)
            promoted.append(passed)
        return self._real_score(export.path), promoted

    def _real_score(self, export: str) -> float:
        """Return the accuracy or chrF on the test rows, which the gate never sees."""
        from t2tflow.serving import Predictor

        texts, references = map(list, zip(*self.test, strict=True))
        predictions = Predictor(export).predict(texts)
        if self.task.options["task"] == "classify":
            return 100 * sum(map(str.__eq__, predictions, references)) / len(predictions)
        return float(sacrebleu.corpus_chrf(predictions, [references]).score)


def run_trial(trial: Trial) -> bool:
    """Retrain on each kind of data, and return whether the gate's decisions meet the targets."""
    count = trial.task.row_count
    served_score, promoted = trial.retrain(trial.draw(0, count), is_first=True)
    assert served_score is not None and all(promoted)
    print(f"\n{trial.name}: the served model really scores {served_score:.2f}.\n")
    print_header("training data", "real change", *MODES)

    def retrain_and_report(name: str, rows: Rows) -> tuple[float | None, list[bool]]:
        score, promoted = trial.retrain(rows)
        change = None if score is None else score - served_score
        verdicts = ("promoted" if passed else "refused" for passed in promoted)
        print_row(name, "not trained" if change is None else f"{change:+.2f}", *verdicts)
        return change, promoted

    damaged = [
        retrain_and_report(name, damage(trial.draw(seed, count), trial.evaluation))
        for seed, (name, damage) in enumerate(trial.task.damages.items(), 100)
    ]
    sound = [
        retrain_and_report(f"sound {seed}", trial.draw(seed, count))
        for seed in range(1, SOUND_RUNS + 1)
    ]
    worse = [promoted for change, promoted in damaged + sound if (change or 0) < -2 * TOLERANCE]
    all_met = True
    for number, mode in enumerate(MODES):
        worse_promoted = sum(promoted[number] for promoted in worse)
        sound_promoted = sum(promoted[number] for _, promoted in sound)
        print(
            f"{mode}: promoted {worse_promoted} of {len(worse)} models that are really worse, and "
            f"{sound_promoted} of {len(sound)} from sound data.",
            flush=True,
        )
        all_met &= worse_promoted == 0 and sound_promoted >= MIN_SOUND_PROMOTED
    return all_met


def add_arguments(parser: ArgumentParser) -> None:
    add_work_argument(parser)
    parser.add_argument("--task", choices=TASKS, help="run only this task")


def run_damaged_data(arguments: Namespace) -> bool:
    """Retrain on damaged data and on sound data, and see which models the gate promotes."""
    work = prepare_work_dir(arguments.work)
    # Prefect reads its settings as it is imported, so this module imports it only when offline.
    from prefect import flow

    from t2tflow._prefect.server import prefect_api

    @flow
    def damaged_data() -> bool:
        names = [arguments.task] if arguments.task else list(TASKS)
        met = [run_trial(Trial(name, work / name)) for name in names]
        return all(met)

    with prefect_api():
        return damaged_data()


DAMAGED_DATA = Command(add_arguments, run_damaged_data)
