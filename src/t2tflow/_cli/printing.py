"""Terminal output: results and errors as text or JSON, log lines, and progress bars."""

import importlib.util
import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from t2tflow._config.metrics import (
    describe_baseline,
    describe_comparison,
    describe_coverage,
    describe_effects,
    describe_gap,
    describe_index,
    describe_left_out,
    describe_sweep_baseline,
    describe_ties,
)
from t2tflow._config.outputs import headline_metrics
from t2tflow.errors import RunCancelledError, T2TFlowError
from t2tflow.results import ParentResult, ReplicaResult, RunResult, SweepResult

# The time between progress lines when no bar can be drawn.
_PROGRESS_INTERVAL_SECONDS = 10


def printable(text: str) -> str:
    """Return `text` with terminal control characters replaced by U+FFFD."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def format_log_line(text: str, *, warning: bool) -> str:
    """Return `text` made safe for a terminal, with a prefix if it is a warning."""
    return printable(f"warning: {text}" if warning else text)


def print_line(text: str, *, warning: bool = False) -> None:
    """Print a progress message or a warning to standard error, ignoring a closed pipe."""
    try:
        print(format_log_line(text, warning=warning), file=sys.stderr, flush=True)
    except OSError:
        # Nobody reads the progress any more, which is no reason to fail the run.
        redirect_to_devnull(sys.stderr)


def redirect_to_devnull(stream: TextIO) -> None:
    """Discard everything that is written to `stream` from here on."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_failure(error: T2TFlowError, *, as_json: bool, one_line: bool = False) -> None:
    """Print an error to standard error, and with `as_json` its result to standard output."""
    print_line(f"t2tflow: {error}")
    if as_json:
        result = error.result
        if result is None:
            cancelled = isinstance(error, RunCancelledError)
            result = RunResult(status="cancelled" if cancelled else "failed", error=str(error))
        print_result(result, as_json=True, one_line=one_line)


def print_result(result: RunResult | SweepResult, *, as_json: bool, one_line: bool = False) -> None:
    """Print the result of a run or a sweep to standard output, as a table or as JSON."""
    if as_json:
        text = result.model_dump_json(indent=None if one_line else 2, exclude_none=True)
    else:
        text = (
            _format_leaderboard(result)
            if isinstance(result, SweepResult)
            else _format_run_result(result)
        )
    print(text, flush=True)


def _format_leaderboard(sweep: SweepResult) -> str:
    """Return a table of a sweep's trials, followed by its status and winner."""
    rows = [("trial", "status", "step", str(sweep.rank_by), "behind the winner", "")]
    for trial in sweep.trials:
        score = "" if trial.score is None else f"{trial.score:.4g}"
        step = str(trial.scored_step or "")
        # Settings that are too long for a directory's name appear there as a digest.
        settings = "" if "=" in trial.name else trial.hparams
        note = (trial.error or settings).partition("\n")[0]
        rows.append((trial.name, trial.status, step, score, describe_gap(trial), note))

    summary = {
        "baseline": describe_sweep_baseline(sweep),
        "status": sweep.status,
        "error": sweep.error,
        "winner": sweep.best and sweep.best.name,
        "its scores": sweep.best and _format_headline_scores(sweep.best),
        "ties": describe_ties(sweep),
        "what mattered": describe_effects(sweep),
        "export": sweep.best and sweep.best.export_dir,
        "promoted": sweep.best and _format_promotion(sweep.best),
        "report": sweep.report,
    }
    details = _split_lines((name, value) for name, value in summary.items() if value)
    return f"{format_table(rows)}\n\n{format_table(details)}"


def _format_headline_scores(result: RunResult) -> str:
    """Return the one or two scores that say how good a run's model is, on one line."""
    names = headline_metrics(result.metrics)
    return ", ".join(f"{name} {result.metrics[name]:.4g}" for name in names)


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Return the rows as lines of text with left-aligned columns."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows)
    return printable("\n".join(lines))


def _format_promotion(result: RunResult) -> str | None:
    """Return whether the gate promoted the model and why, or None if there was no gate."""
    if result.gate is None:
        return None
    outcome = f"yes, as version {result.gate.version}" if result.promoted else "no"
    return f"{outcome}. {result.gate.reason}"


def _should_list_replicas(result: RunResult) -> bool:
    """Return True if the run has several replicas, or one with restarts or a process id."""
    return len(result.replicas) > 1 or any(r.restarts or r.pid for r in result.replicas)


def _replica_row(replica: ReplicaResult) -> tuple[str, str]:
    """Return a replica's name and a summary of its batches, restarts and process id."""
    details = [f"{replica.steps} batches"] if replica.role in ("master", "worker") else []
    details.append(f"{replica.restarts} restarts")
    if replica.pid:
        details.append(f"process {replica.pid}")
    return f"{replica.role}-{replica.index}", ", ".join(details)


def _comparison_rows(parent: ParentResult | None) -> Iterator[tuple[str, str]]:
    """Yield a row for each test set, with the change in scores from the parent to the child."""
    tests = {"new data": parent.new_data, "parent's data": parent.parent_data} if parent else {}
    for name, test in tests.items():
        if test:
            changes = (
                f"{metric} {test.parent[metric]:.2f} to {score:.2f}"
                + ("" if metric in ("bleu", "chrf") else "%")
                + (f" (baseline {test.baselines[metric].score:.2f})" if test.baselines else "")
                for metric, score in test.child.items()
            )
            yield f"on {name}", f"{', '.join(changes)}, on {test.examples:,} examples"


def _format_metric(result: RunResult, metric: str) -> str:
    """Return a metric's value, with its baseline, its coverage if partial, and its signature."""
    baseline = describe_baseline(result.baselines, metric)
    notes = (
        f"(baseline {baseline})" if baseline else "",
        describe_coverage(result.partial, metric),
        (result.signatures or {}).get(metric),
    )
    return "  ".join([f"{result.metrics[metric]:.4g}", *filter(None, notes)])


def _format_run_result(result: RunResult) -> str:
    """Return a run's result as a two-column table, followed by its sample predictions."""
    stages = (f"{name} {stage.status}" for name, stage in result.stages.items())
    rate = f", at {result.steps_per_second:.3g} a second" if result.steps_per_second else ""
    rows: list[tuple[str, object]] = [
        ("status", result.status),
        ("error", result.error),
        ("stages", ", ".join(stages)),
        ("data", result.data_dir),
        ("step", None if result.global_step is None else f"{result.global_step}{rate}"),
        *(_replica_row(replica) for replica in result.replicas if _should_list_replicas(result)),
        ("parent", result.parent and result.parent.path),
        *_comparison_rows(result.parent),
        ("checkpoint", result.checkpoint),
        ("export", result.export_dir),
        ("promoted", _format_promotion(result)),
        ("index", describe_index(result.index)),
        ("report", result.report),
        *((name, _format_metric(result, name)) for name in result.metrics),
        ("left out", describe_left_out(result.left_out)),
        *describe_comparison(result.comparison).items(),
    ]
    rows = [(name, value) for name, value in rows if value]
    for sample in result.samples:
        texts = {"input": sample.inputs, "prediction": sample.answer, "reference": sample.reference}
        # A document may have many lines.
        rows += [("", ""), *((name, re.sub(r"\s*\n\s*", " ", t)) for name, t in texts.items())]
    if result.advice:
        rows += [("", ""), *(("advice", text) for text in result.advice)]

    return format_table(_split_lines(rows))


def _split_lines(rows: Iterable[tuple[str, object]]) -> list[tuple[str, str]]:
    """Return the rows of a two-column table, with a row for each line of a value."""
    return [
        (name if index == 0 else "", line)
        for name, value in rows
        for index, line in enumerate(str(value).split("\n"))
    ]


@contextmanager
def progress_bar(activity: str, total: int) -> Iterator[Callable[[int], None]]:
    """Show progress on standard error, and yield a function that advances it by a count.

    A terminal gets a bar. Any other stream gets a line every few seconds.
    """
    # The serving-only install has no rich.
    if not sys.stderr.isatty() or importlib.util.find_spec("rich") is None:
        yield _make_progress_logger(activity, total)
        return

    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
        console=Console(stderr=True, markup=False, highlight=False, emoji=False),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    ) as bar:
        task = bar.add_task(printable(activity), total=total)
        yield lambda count: bar.advance(task, count)


def _make_progress_logger(activity: str, total: int) -> Callable[[int], None]:
    """Return a function that adds to the number of finished items, and prints it periodically."""
    done = 0
    last_printed = time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last_printed
        done += count
        if time.monotonic() - last_printed >= _PROGRESS_INTERVAL_SECONDS:
            last_printed = time.monotonic()
            print_line(f"{activity}: {done:,} of {total:,}")

    return advance
