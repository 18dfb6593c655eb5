"""How well a sweep searches and judges, when it is replayed many times on real training curves."""

import itertools
import math
import random
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median, stdev
from typing import NamedTuple

from benchmarks.cli import Command, add_corpus_and_work_arguments
from benchmarks.harness import prepare_work_dir, run_json
from benchmarks.measuring import print_header, print_row
from benchmarks.multi30k import small_corpus_options
from t2tflow._config.hparams import parse_hparams
from t2tflow._config.search_space import Interval, Range, Sample
from t2tflow._records.groups import Trial
from t2tflow._records.progress import ValidationCurve
from t2tflow._records.run_dir import RunDir
from t2tflow._run.sweep.analysis import Analysis
from t2tflow._run.sweep.halving import Halving, rank_trials, rung_steps
from t2tflow._run.sweep.sampling import draw_sample

GRID = {
    "learning_rate_constant": ["0.2", "0.4", "0.8", "1.6", "3.2"],
    "layer_prepostprocess_dropout": ["0.0", "0.1", "0.2", "0.3"],
    "muon_weight_decay": ["0.03", "0.1", "0.3"],
}
SEEDS = range(1, 11)
# A run of this length is validated at each rung that is past its warm-up.
STEPS = 480
WARMUP_STEPS = 100
SMALL_MODEL = "hidden_size=64,filter_size=256,num_hidden_layers=1,batch_size=1024"
METRIC = "neg_log_perplexity"
RANDOM_TRIALS = 16
MAX_STEP_SHARE = 0.6
TRIALS_OF_A_SEED_SWEEP = (2, 4, 8)
MAX_FALSE_WINNER_SHARE = 0.1

# The replay searches the positions of the values in `GRID`.
_SPACE = Range(
    intervals={
        name: Interval(low=0, high=len(values) - 1, integer=True) for name, values in GRID.items()
    }
)
# A curve maps steps to scores, and a grid maps the positions of a trial's values to its curve.
Curve = dict[int, float]
Grid = dict[tuple[int, ...], Curve]


class Recording(NamedTuple):
    """A trial's hparams, its validation curve, and the number of tokens that each score is of."""

    hparams: dict[str, str]
    curve: Curve
    scored_tokens: int


def record(data: Sequence[str], directory: Path, *options: str) -> list[Recording]:
    """Train all the trials of a sweep to the end, unless that is done, and return their curves."""
    settings = (f"--hparams={SMALL_MODEL}", f"--train-steps={STEPS}", "--no-halving", "--no-bleu")
    result = run_json("sweep", *data, *settings, *options, f"--output-dir={directory}")
    recordings = []
    for trial in result["trials"]:
        validation = RunDir(Path(trial["output_dir"])).read(ValidationCurve)
        assert validation, f"{trial['name']} has no validation curve"
        curve = {point.step: -point.loss for point in validation.points}
        recordings.append(
            Recording(parse_hparams(trial["hparams"]), curve, validation.points[-1].count)
        )
    return recordings


def search_at_random(grid: Grid, seed: int) -> Iterator[tuple[int, float]]:
    """Yield the steps spent and the final score, for each trial of a random search."""
    for count, curve in enumerate(random.Random(seed).sample(list(grid.values()), len(grid)), 1):
        yield count * STEPS, curve[STEPS]


def search_as_a_sweep(grid: Grid, seed: int, *, halves: bool) -> Iterator[tuple[int, float]]:
    """Yield the steps spent and the final score, whenever a trial of a sweep gets to its end."""
    halving = Halving(rung_steps(len(grid) if halves else 1, STEPS), METRIC)
    trials: list[Trial] = []
    spent = 0
    while True:
        expects_more = len(trials) < len(grid)
        if trial := halving.next_trial(trials, expects_more=expects_more):
            spent += trial.goal - trial.scored_step
            trial.scores[trial.goal] = grid[_position(trial.params)][trial.goal]
            if trial.goal == STEPS:
                yield spent, trial.scores[STEPS]
            continue
        ranked = [each.params for each in rank_trials(trials, METRIC)]
        if not expects_more or not (sample := draw_sample(_SPACE, ranked, [], seed)):
            return
        trials.append(
            Trial(name=str(sample), hparams_set="", params=sample, warmup_steps=WARMUP_STEPS)
        )


def _position(sample: Sample) -> tuple[int, ...]:
    return tuple(int(sample[name]) for name in GRID)


def steps_to_reach(score: float, search: Iterator[tuple[int, float]]) -> float:
    """Return the steps after which a search first has a finished trial with `score`."""
    return next((spent for spent, final in search if final >= score), math.inf)


def compare_searches(grid: Grid, repetitions: int) -> bool:
    """Print the median steps that each search needs to reach a random search's usual best."""
    seeds = range(repetitions)
    target = median(
        max(final for _, final in itertools.islice(search_at_random(grid, seed), RANDOM_TRIALS))
        for seed in seeds
    )
    searches = {
        "random": [search_at_random(grid, seed) for seed in seeds],
        "TPE": [search_as_a_sweep(grid, seed, halves=False) for seed in seeds],
        "TPE with halving": [search_as_a_sweep(grid, seed, halves=True) for seed in seeds],
    }
    rank = sum(curve[STEPS] >= target for curve in grid.values())
    print(f"{RANDOM_TRIALS} random trials usually find {target:.3f}, number {rank} of {len(grid)}.")
    print_header("search", "median steps to that score", "share of random search's")
    steps = {}
    for name, runs in searches.items():
        steps[name] = median(steps_to_reach(target, search) for search in runs)
        print_row(name, f"{steps[name]:,.0f}", f"{steps[name] / steps['random']:.0%}")
    return steps["TPE with halving"] <= MAX_STEP_SHARE * steps["random"]


def has_clear_winner(replicates: Sequence[Recording]) -> bool:
    """Return True if a sweep that takes these for different settings ties none with the best."""
    trials = [
        Trial(name=str(index), hparams_set=str(index), scores={STEPS: each.curve[STEPS]})
        for index, each in enumerate(replicates)
    ]
    analysis = Analysis(trials, METRIC, replicates[0].scored_tokens)
    best, *others = rank_trials(trials, METRIC)
    return not any(analysis.is_tied(trial, best) for trial in others)


def count_false_winners(replicates: Sequence[Recording]) -> bool:
    """Print how often a choice of runs that differ only in their seed has a clear winner."""
    deviation = stdev(each.curve[STEPS] for each in replicates)
    print(f"\nThe scores of {len(replicates)} seeds have a standard deviation of {deviation:.3f}.")
    print_header("trials", "sweeps", "with a clear winner")
    shares = []
    for size in TRIALS_OF_A_SEED_SWEEP:
        verdicts = list(map(has_clear_winner, itertools.combinations(replicates, size)))
        shares.append(sum(verdicts) / len(verdicts))
        print_row(size, len(verdicts), f"{shares[-1]:.0%}")
    return max(shares) <= MAX_FALSE_WINNER_SHARE


def add_arguments(parser: ArgumentParser) -> None:
    add_corpus_and_work_arguments(parser)
    parser.add_argument("--repetitions", type=int, default=200, help="replays of each search")


def run(arguments: Namespace) -> bool:
    """Train a grid and ten seeds of a small translator, and replay sweeps on their curves.

    The trained trials stay in the work directory, so a second call only replays them.
    """
    work = prepare_work_dir(arguments.work)
    data = (*small_corpus_options(arguments.corpus, work), f"--data-dir={work}/data")
    axes = (f"--grid={name}={','.join(values)}" for name, values in GRID.items())
    grid = {
        tuple(values.index(each.hparams[name]) for name, values in GRID.items()): each.curve
        for each in record(data, work / "grid", "--seed=1", *axes)
    }
    replicates = record(data, work / "seeds", f"--grid=seed={','.join(map(str, SEEDS))}")
    is_efficient = compare_searches(dict(sorted(grid.items())), arguments.repetitions)
    return count_false_winners(replicates) and is_efficient


SWEEP_REPLAY = Command(add_arguments, run)
