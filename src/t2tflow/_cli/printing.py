"""A result, for a person or as JSON.

How far a long pass has come: a bar on a terminal, and now and then a line in a log.
"""

import importlib.util
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from t2tflow._config.metrics import part_in_words
from t2tflow.errors import RunCancelledError, T2TFlowError
from t2tflow.results import ParentResult, ReplicaResult, RunResult, SweepResult


def printable(text: str) -> str:
    """`text` without the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def labelled(text: str, *, warning: bool) -> str:
    return printable(f"warning: {text}" if warning else text)


def print_line(text: str, *, warning: bool = False) -> None:
    try:
        print(labelled(text, warning=warning), file=sys.stderr, flush=True)
    except OSError:
        # Nobody reads the progress any more, which is no reason to fail the run.
        silence(sys.stderr)


def silence(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_failure(error: T2TFlowError, *, as_json: bool, one_line: bool = False) -> None:
    print_line(f"t2tflow: {error}")
    if as_json:
        result = error.result
        if result is None:
            cancelled = isinstance(error, RunCancelledError)
            result = RunResult(status="cancelled" if cancelled else "failed", error=str(error))
        print_result(result, as_json=True, one_line=one_line)


def print_result(result: RunResult | SweepResult, *, as_json: bool, one_line: bool = False) -> None:
    if as_json:
        text = result.model_dump_json(indent=None if one_line else 2, exclude_none=True)
    else:
        text = _leaderboard(result) if isinstance(result, SweepResult) else _for_people(result)
    print(text, flush=True)


def _leaderboard(sweep: SweepResult) -> str:
    rows = [("trial", "status", "step", str(sweep.rank_by), "")]
    for trial in sweep.trials:
        score = "" if trial.score is None else f"{trial.score:.4g}"
        cause = (trial.error or "").partition("\n")[0]
        rows.append((trial.name, trial.status, str(trial.global_step or ""), score, cause))
    facts = {
        "status": sweep.status,
        "error": sweep.error,
        "winner": sweep.best and sweep.best.name,
        "export": sweep.best and sweep.best.export_dir,
        "promoted": sweep.best and _verdict(sweep.best),
        "report": sweep.report,
    }
    return f"{aligned(rows)}\n\n{aligned([(k, v) for k, v in facts.items() if v])}"


def aligned(rows: Sequence[Sequence[object]]) -> str:
    widths = [max(len(str(cell)) for cell in column) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, map(str, row), widths)).rstrip() for row in rows)
    return printable("\n".join(lines))


def _verdict(result: RunResult) -> str | None:
    if result.gate is None:
        return None
    outcome = f"yes, as version {result.gate.version}" if result.promoted else "no"
    return f"{outcome}. {result.gate.reason}"


def _is_cluster(result: RunResult) -> bool:
    return len(result.replicas) > 1 or any(r.restarts or r.pid for r in result.replicas)


def _replica_row(replica: ReplicaResult) -> tuple[str, str]:
    facts = [f"{replica.steps} batches"] if replica.role in ("master", "worker") else []
    facts.append(f"{replica.restarts} restarts")
    if replica.pid:
        facts.append(f"process {replica.pid}")
    return f"{replica.role}-{replica.index}", ", ".join(facts)


def _comparison_rows(parent: ParentResult | None) -> Iterator[tuple[str, str]]:
    tests = {"new data": parent.new_data, "parent's data": parent.parent_data} if parent else {}
    for name, test in tests.items():
        if test:
            changes = (
                f"{k} {test.parent[k]:.2f} to {v:.2f}{'%' * (k == 'accuracy')}"
                for k, v in test.child.items()
            )
            yield f"on {name}", f"{', '.join(changes)}, on {test.examples:,} examples"


def _score(result: RunResult, metric: str) -> str:
    notes = (part_in_words(result.partial, metric), (result.signatures or {}).get(metric))
    return "  ".join([f"{result.metrics[metric]:.4g}", *filter(None, notes)])


def _for_people(result: RunResult) -> str:
    stages = (f"{name} {stage.status}" for name, stage in result.stages.items())
    rate = f", at {result.steps_per_second:.3g} a second" if result.steps_per_second else ""
    rows: list[tuple[str, object]] = [
        ("status", result.status),
        ("error", result.error),
        ("stages", ", ".join(stages)),
        ("data", result.data_dir),
        ("step", None if result.global_step is None else f"{result.global_step}{rate}"),
        *(_replica_row(replica) for replica in result.replicas if _is_cluster(result)),
        ("parent", result.parent and result.parent.path),
        *_comparison_rows(result.parent),
        ("checkpoint", result.checkpoint),
        ("export", result.export_dir),
        ("promoted", _verdict(result)),
        ("report", result.report),
        *((name, _score(result, name)) for name in result.metrics),
    ]
    rows = [(name, value) for name, value in rows if value]
    for sample in result.samples:
        rows += [("", ""), ("input", sample.inputs), ("answer", sample.answer)]
        rows.append(("reference", sample.reference))
    return aligned(rows)


_LINE_SECONDS = 10


@contextmanager
def progress_bar(activity: str, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that counts so many more as done."""
    # The small install has no rich.
    if not sys.stderr.isatty() or importlib.util.find_spec("rich") is None:
        yield _lines(activity, total)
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


def _lines(activity: str, total: int) -> Callable[[int], None]:
    done, said = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, said
        done += count
        if time.monotonic() - said >= _LINE_SECONDS:
            said = time.monotonic()
            print_line(f"{activity}: {done:,} of {total:,}")

    return advance
