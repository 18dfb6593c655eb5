"""`score`: models on whole test sets."""

import argparse
from collections.abc import Callable, Iterator

from t2tflow._cli.file_options import reading_options
from t2tflow._cli.predicting import load_options, prepare_process
from t2tflow._cli.printing import aligned, print_line, printable, progress_bar
from t2tflow._config.no_code_tasks import task_for
from t2tflow._config.no_code_tasks.base import NoCodeTask, Side
from t2tflow._evaluation.score_files import (
    Answers,
    Comparison,
    Scoring,
    TestSet,
    answer_all,
    compare,
    read_test_set,
    score_of,
)
from t2tflow._inference.loading import load_model
from t2tflow._records.exports import Interface, find_export
from t2tflow._records.resolver import columns_trained_on, resolve_model
from t2tflow._run.overlap import Overlap
from t2tflow._storage import Location, locate
from t2tflow.errors import InputError, T2TFlowError

_SIDES: dict[str, Side | None] = {"text": "text", "prompt": None, "image": "picture"}
_WIDEST_TEXT, _SIGNIFICANT, _FEW_EXAMPLES = 200, 0.05, 100


def score(arguments: argparse.Namespace) -> int:
    if arguments.examples < 0:
        raise InputError("--examples is negative.", "Give 0 to show none.")
    options, names = load_options(arguments), arguments.models
    exports = [resolve_model(locate(name)) for name in names]
    prepare_process()
    tests, scoring = _test_sets(arguments, exports), Scoring()

    def warn(text: str) -> None:
        scoring.warnings.append(text)
        print_line(text, warning=True)

    _introduce(tests, exports, warn)
    firsts: list[Answers] = []
    for name, export in zip(names, exports, strict=True):
        model, overlap = load_model(export, options), None
        try:
            overlap = Overlap(export)
        except T2TFlowError as error:
            warn(f"It is unknown whether {name} was trained on these examples. {error.cause}")
        for number, test in enumerate(tests):
            with progress_bar(f"{name} on {test.name}", len(test.rows)) as advance:
                answers = answer_all(model, test, advance)
            if seen := overlap.count_in(test) if overlap else None:
                answers.warnings.append(
                    f"It was trained on {seen:,} of the {len(test.rows):,} examples, "
                    "so its scores are too good."
                )
            for text in answers.warnings:
                warn(f"{name} on {test.name}: {text}")
            scoring.scores.append(score_of(name, str(export), test, answers, seen))
            if number == len(firsts):
                firsts.append(answers)
            else:
                pair = compare((names[0], name), test, firsts[number], answers, arguments.examples)
                scoring.comparisons.append(pair)
    print(scoring.model_dump_json(indent=2) if arguments.json else _for_people(scoring))
    return 0


def _introduce(tests: list[TestSet], exports: list[Location], warn: Callable[[str], None]) -> None:
    for test in tests:
        columns = f", from the column {' to '.join(map(repr, test.columns))}" * bool(test.columns)
        print_line(f"{test.name}: {len(test.rows):,} examples{columns}")
        for text in test.warnings:
            warn(text)
        if len(test.rows) < _FEW_EXAMPLES:
            warn(f"{test.name} has so few examples that its intervals may be too narrow.")
    named = {tuple(found.values()) for found in map(columns_trained_on, exports) if found}
    if len(named) > 1:
        listed = "; ".join(" to ".join(map(repr, columns)) for columns in sorted(named))
        warn(f"The models were trained on different columns ({listed}), and all get the same here.")


def _task_of(export: Location, interface: Interface | None) -> NoCodeTask:
    if interface is None or (interface.takes != "text" and not _has_task(interface)):
        raise InputError(
            f"The model in {export} gives answers that no test file can hold.",
            "`t2tflow evaluate` scores it on its problem's own data.",
        )
    return task_for(_SIDES[interface.takes], "label" if interface.gives_labels else "text")


def _has_task(interface: Interface) -> bool:
    return interface.gives_labels == (interface.takes == "image")


def _test_sets(arguments: argparse.Namespace, exports: list[Location]) -> list[TestSet]:
    interfaces = [find_export(export)[1].interface for export in exports]
    tasks = {_task_of(*pair).name: pair[0] for pair in zip(exports, interfaces, strict=True)}
    if len(tasks) > 1:
        kinds = " and ".join(f"{export} is for {task}" for task, export in tasks.items())
        raise InputError(f"{kinds}, so one test does not suit them.", "Score them one at a time.")
    inputs, targets = arguments.eval_data, arguments.eval_targets or []
    if len(targets) not in (0, len(inputs)):
        raise InputError(
            f"There are {len(inputs)} of --eval-data and {len(targets)} of --eval-targets.",
            "Give one of each for every test set. Quote a pattern to keep its files together.",
        )
    columns, tests = columns_trained_on(exports[0]), []
    # Models that put their text into NFC could never match a reference in another form.
    is_normal = all(interface and interface.spelling != "given" for interface in interfaces)
    for number, name in enumerate(inputs):
        files = {"task": min(tasks), "train_targets": [*map(locate, targets[number : number + 1])]}
        own = reading_options(arguments, [locate(name)]).model_copy(update=files)
        tests.append(read_test_set(own, columns, "normal" if is_normal else "given"))
    return tests


def _figure(metric: str, value: float, sign: str = "") -> str:
    return f"{value:{sign}.{2 if metric in ('bleu', 'chrf') else 4}f}"


def _for_people(scoring: Scoring) -> str:
    rows = [["model", "data", "examples", *(f"{m} (95%)" for m in scoring.scores[0].metrics)]]
    for each in scoring.scores:
        count = f"{each.examples:,}" + f" of {each.examples + each.skipped:,}" * bool(each.skipped)
        figures = (
            "{} ({} to {})".format(*(_figure(name, v) for v in (value, *each.intervals[name])))
            for name, value in each.metrics.items()
        )
        rows.append([each.model, each.data, count, *figures])
    signatures = {pair: None for each in scoring.scores for pair in each.signatures.items()}
    parts = [aligned(rows), *[aligned(list(signatures))] * bool(signatures)]
    parts += ("\n".join(_lines_of(comparison)) for comparison in scoring.comparisons)
    return printable("\n\n".join(parts))


def _lines_of(pair: Comparison) -> Iterator[str]:
    yield f"{pair.model} against {pair.baseline}, on {pair.data}: {pair.differing:,} answers differ"
    for name, change in pair.changes.items() if pair.differing else ():
        verdict = "more than chance" if pair.p_values[name] < _SIGNIFICANT else "may be chance"
        yield f"  {name} {_figure(name, change, '+')}, p = {pair.p_values[name]:.3f}: {verdict}"
    for example in pair.examples:
        better = " (better)" * example.model_is_better, " (better)" * (not example.model_is_better)
        rows = (
            ("  input", example.inputs),
            ("  reference", example.reference),
            (f"  {pair.baseline}{better[1]}", example.baseline),
            (f"  {pair.model}{better[0]}", example.model),
        )
        yield "\n" + aligned([(name, _shortened(text)) for name, text in rows])


def _shortened(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _WIDEST_TEXT else f"{line[:_WIDEST_TEXT]}…"
