"""The command `python -m benchmarks NAME [options]`, and the list of benchmarks.

To add a benchmark, define a `Command` in the module of its subject, and name it in `BENCHMARKS`.
A module is imported only when one of its benchmarks is chosen, so listing them is quick.
"""

import inspect
import pkgutil
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

PROGRAM = "python -m benchmarks"


@dataclass(frozen=True)
class Command:
    """The arguments of one benchmark, and the function that runs it."""

    add_arguments: Callable[[ArgumentParser], None]
    run: Callable[[Namespace], bool]
    """Returns True if every target is met. Its docstring is the benchmark's `--help` text."""
    forwards_options: bool = False
    """Whether unknown options are collected in `t2tflow_options` instead of being refused."""


class Benchmark(NamedTuple):
    """An entry in the list of benchmarks."""

    command: str
    """Where its `Command` is defined, as `module:NAME` within this package."""
    summary: str


BENCHMARKS = {
    "speed": Benchmark("speed:SPEED", "Speed and memory against T2T on TensorFlow 1.15."),
    "pytorch": Benchmark("pytorch:PYTORCH", "Training speed against PyTorch."),
    "multi30k": Benchmark("multi30k:MULTI30K", "BLEU of English to German, from raw files."),
    "quality": Benchmark("quality:QUALITY", "The BLEU and the time of a translator's defaults."),
    "real-text": Benchmark("real_text:REAL_TEXT", "Paragraphs, capitals, spans and glossaries."),
    "deterministic": Benchmark("deterministic:DETERMINISTIC", "The cost of --deterministic."),
    "sweep-replay": Benchmark("sweep_replay:SWEEP_REPLAY", "TPE and ties, on a recorded grid."),
    "sweep": Benchmark("flows:SWEEP", "A sweep with a time budget, against the defaults."),
    "back-translation": Benchmark("flows:BACK_TRANSLATION", "The gain from monolingual text."),
    "distillation": Benchmark("flows:DISTILLATION", "A student against its teacher."),
    "fine-tuning": Benchmark("fine_tuning:FINE_TUNING", "Fine-tuning on a new domain."),
    "warm-start": Benchmark("fine_tuning:WARM_START", "Retraining with --warm-start."),
    "large-corpus": Benchmark("scale:LARGE_CORPUS", "Datagen of a corpus of WMT's size."),
    "traffic": Benchmark("scale:TRAFFIC", "Network traffic of --sync and --all-reduce."),
    "base-model": Benchmark("kubernetes:BASE_MODEL", "transformer_base on Kubernetes and S3."),
    "buckets": Benchmark("buckets:BUCKETS", "The cost of an output directory in a bucket."),
    "faults": Benchmark("faults:FAULTS", "Recovery from killed and frozen replicas."),
    "busy-machine": Benchmark("faults:BUSY_MACHINE", "Reliability while every core is busy."),
    "kubernetes-faults": Benchmark(
        "kubernetes:KUBERNETES_FAULTS", "Recovery from evictions, lost nodes and preemption."
    ),
    "gate-simulation": Benchmark("gate_simulation:SIMULATION", "How often the gate errs."),
    "damaged-data": Benchmark("gate:DAMAGED_DATA", "Which bad models the gate refuses."),
    "inference": Benchmark("inference:INFERENCE", "The engines, the small install and the server."),
    "worst-requests": Benchmark(
        "worst_requests:WORST_REQUESTS", "The server under its most expensive requests."
    ),
    "classifiers": Benchmark("classifiers:CLASSIFIERS", "Accuracy against logistic regression."),
    "pretrained": Benchmark("pretrained:PRETRAINED", "Accuracy with a pretrained encoder."),
    "multi-label": Benchmark("multi_label:MULTI_LABEL", "F1 on texts with several labels."),
    "search": Benchmark("search:SEARCH", "Embedding models against BM25, on code search."),
    "index": Benchmark("search:INDEX", "The speed, recall and memory of a search index."),
    "mnist": Benchmark("classifiers:MNIST", "A built-in image problem, through all stages."),
    "message-catalogues": Benchmark(
        "scores:MESSAGE_CATALOGUES", "A run's scores on gettext files against sacrebleu's."
    ),
    "paired-scores": Benchmark("scores:PAIRED_SCORES", "`t2tflow score` against sacrebleu."),
    "reading": Benchmark("reading:READING", "Time and memory to read each file format."),
    "runs-table": Benchmark("runs_table:RUNS_TABLE", "The time to list 200 runs."),
    "catalogue": Benchmark("catalogue:CATALOGUE", "T2T's models and tests on both stacks."),
}


def add_work_argument(parser: ArgumentParser) -> None:
    """Add the directory in which a benchmark writes its files."""
    parser.add_argument("work", type=Path, help="a new directory for the benchmark's files")


def add_corpus_argument(parser: ArgumentParser) -> None:
    """Add the directory of the Multi30k corpus."""
    parser.add_argument("corpus", type=Path, help="Multi30k's {train,val,test_2016_flickr}.*.gz")


def add_corpus_and_work_arguments(parser: ArgumentParser) -> None:
    """Add the directory of the Multi30k corpus, and then the work directory."""
    add_corpus_argument(parser)
    add_work_argument(parser)


def usage() -> str:
    """Return the help text that lists every benchmark."""
    width = max(map(len, BENCHMARKS))
    lines = [
        f"usage: {PROGRAM} NAME [options]",
        "",
        *(f"  {name:{width}}  {benchmark.summary}" for name, benchmark in BENCHMARKS.items()),
        "",
        f"`{PROGRAM} NAME --help` shows a benchmark's options. A benchmark exits with 1",
        "if it misses a target. docs/benchmarks.md has the methods and the figures.",
    ]
    return "\n".join(lines)


def parse(name: str, options: Sequence[str]) -> tuple[Command, Namespace]:
    """Import the benchmark `name`, and return its command with its parsed options."""
    command: Command = pkgutil.resolve_name(f"benchmarks.{BENCHMARKS[name].command}")
    parser = ArgumentParser(
        prog=f"{PROGRAM} {name}",
        description=inspect.getdoc(command.run),
        formatter_class=RawDescriptionHelpFormatter,
    )
    command.add_arguments(parser)
    if not command.forwards_options:
        return command, parser.parse_args(options)
    arguments, unknown = parser.parse_known_args(options)
    arguments.t2tflow_options = unknown
    return command, arguments


def main(argv: Sequence[str]) -> int:
    """Run the benchmark that `argv` names, or list them all, and return the exit status."""
    if not argv or argv[0] in ("-h", "--help"):
        print(usage())
        return 0
    name, *options = argv
    if name not in BENCHMARKS:
        print(f"There is no benchmark named {name!r}.\n\n{usage()}", file=sys.stderr)
        return 2
    command, arguments = parse(name, options)
    return 0 if command.run(arguments) else 1
