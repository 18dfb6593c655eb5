"""The `score` command, which scores models on whole test sets and compares them."""

import argparse
from collections.abc import Callable, Iterator

import numpy as np

from t2tflow._cli.file_options import user_data_from_arguments
from t2tflow._cli.predicting import load_options, prepare_process
from t2tflow._cli.printing import format_table, print_line, printable, progress_bar
from t2tflow._config.no_code_tasks import task_for
from t2tflow._config.no_code_tasks.base import InputKind, NoCodeTask
from t2tflow._evaluation.score_files import (
    Comparison,
    ScoredPredictions,
    Scoring,
    TestSet,
    compare,
    predict_test_set,
    read_test_set,
    summarize_scores,
)
from t2tflow._inference.loading import load_model
from t2tflow._records.exports import Interface, find_export
from t2tflow._records.resolver import columns_trained_on, resolve_model
from t2tflow._records.text_profile import TEXT_PROFILE, TextProfile
from t2tflow._run.overlap import TrainingOverlap
from t2tflow._storage import Location, parse_location
from t2tflow.errors import InputError, T2TFlowError

_INPUT_KINDS: dict[str, InputKind | None] = {"text": "text", "prompt": None, "image": "picture"}
# Longer examples are truncated for display.
_MAX_SHOWN_CHARACTERS = 200
_SIGNIFICANCE_LEVEL = 0.05
# With fewer examples, confidence intervals may be too narrow.
_MIN_RELIABLE_EXAMPLES = 100


def score(arguments: argparse.Namespace) -> int:
    """Score each model on each test set, compare it with the first model, and print the results."""
    if arguments.examples < 0:
        raise InputError("--examples is negative.", "Give 0 to show none.")

    options = load_options(arguments)
    names = arguments.models
    exports = [resolve_model(parse_location(name)) for name in names]
    prepare_process()
    test_sets = _load_test_sets(arguments, exports)
    scoring = Scoring()

    def warn(text: str) -> None:
        scoring.warnings.append(text)
        print_line(text, warning=True)

    # Loading comes first, since it refuses code that is not trusted, and hashing would run that.
    models = [load_model(export, options) for export in exports]
    overlaps = [
        _find_overlap(name, export, warn) for name, export in zip(names, exports, strict=True)
    ]
    masks = [[o.trained_on(test) if o else None for o in overlaps] for test in test_sets]
    # All models are scored on the same examples, so that they can be compared.
    for index, test in enumerate(test_sets):
        if known := [mask for mask in masks[index] if mask is not None]:
            test_sets[index] = test.without(np.logical_or.reduce(known))

    _describe_test_sets(test_sets, exports, warn)
    baselines: list[ScoredPredictions] = []
    for number, (name, export, model) in enumerate(zip(names, exports, models, strict=True)):
        for index, test in enumerate(test_sets):
            with progress_bar(f"{name} on {test.name}", len(test.rows)) as advance:
                predictions = predict_test_set(model, test, advance)
            mask = masks[index][number]
            seen = None if mask is None else int(mask.sum())
            for text in predictions.warnings:
                warn(f"{name} on {test.name}: {text}")
            scoring.scores.append(summarize_scores(name, str(export), test, predictions, seen))
            if index == len(baselines):
                baselines.append(predictions)
            else:
                comparison = compare(
                    (names[0], name), test, baselines[index], predictions, arguments.examples
                )
                scoring.comparisons.append(comparison)

    print(scoring.model_dump_json(indent=2) if arguments.json else _format_scoring(scoring))
    return 0


def _find_overlap(
    name: str, export: Location, warn: Callable[[str], None]
) -> TrainingOverlap | None:
    """Return what finds a model's training examples, or warn and return None if they are gone."""
    try:
        return TrainingOverlap(export)
    except T2TFlowError as error:
        warn(f"It is unknown whether {name} was trained on these examples. {error.cause}")
        return None


def _describe_test_sets(
    test_sets: list[TestSet], exports: list[Location], warn: Callable[[str], None]
) -> None:
    """Print each test set's size and columns, and warn about what could distort the scores."""
    for test in test_sets:
        columns = ""
        if test.columns:
            columns = f", from the column {' to '.join(map(repr, test.columns))}"
        print_line(f"{test.name}: {len(test.rows):,} examples{columns}")
        if test.left_out:
            print_line(f"{test.name}: {test.left_out:,} more were trained on, and are left out")
        for text in test.warnings:
            warn(text)
        if len(test.rows) < _MIN_RELIABLE_EXAMPLES:
            warn(f"{test.name} has so few examples that its intervals may be too narrow.")

    training_columns = {
        tuple(found.values()) for found in map(columns_trained_on, exports) if found
    }
    if len(training_columns) > 1:
        listed = "; ".join(" to ".join(map(repr, columns)) for columns in sorted(training_columns))
        warn(f"The models were trained on different columns ({listed}), and all get the same here.")


def _task_for_export(export: Location, interface: Interface | None) -> NoCodeTask:
    """Return the no-code task that fits an export's inputs and outputs, or raise `InputError`."""
    if (
        interface is None
        or not interface.is_scorable
        or (interface.takes != "text" and not _is_supported_non_text_model(interface))
    ):
        raise InputError(
            f"The model in {export} gives predictions that no test file can hold.",
            "`t2tflow evaluate` scores it on its problem's own data.",
        )
    return task_for(_INPUT_KINDS[interface.takes], interface.gives)


def _is_supported_non_text_model(interface: Interface) -> bool:
    """Return True for an image classifier or a language model that continues a prompt."""
    return interface.gives_labels == (interface.takes == "image")


def _load_test_sets(arguments: argparse.Namespace, exports: list[Location]) -> list[TestSet]:
    """Read the test sets in `--eval-data`, after checking that all models are for the same task."""
    interfaces = [find_export(export)[1].interface for export in exports]
    tasks = {
        _task_for_export(*pair).name: pair[0] for pair in zip(exports, interfaces, strict=True)
    }
    if len(tasks) > 1:
        kinds = " and ".join(f"{export} is for {task}" for task, export in tasks.items())
        raise InputError(f"{kinds}, so one test does not suit them.", "Score them one at a time.")

    inputs = arguments.eval_data
    targets = arguments.eval_targets or []
    if len(inputs) > 1 and len(targets) not in (0, len(inputs)):
        raise InputError(
            f"There are {len(inputs)} of --eval-data and {len(targets)} of --eval-targets.",
            "Give one of each for every test set, or one --eval-data with all its references. "
            "Quote a pattern to keep its files together.",
        )

    columns = columns_trained_on(exports[0])
    test_sets = []
    # Models that put their text into NFC could never match a reference in another form.
    all_normalize = all(interface and interface.spelling != "given" for interface in interfaces)
    # An example that was trained on is recognized only if it is read in the same way.
    profiles = [TextProfile.read(export / TEXT_PROFILE) for export in exports]
    for index, name in enumerate(inputs):
        own_targets = targets if len(inputs) == 1 else targets[index : index + 1]
        overrides = {
            "task": min(tasks),
            "keeps_inline_codes": any(profile and profile.has_inline_codes for profile in profiles),
            "train_targets": [*map(parse_location, own_targets)],
        }
        user_data = user_data_from_arguments(arguments, [parse_location(name)]).model_copy(
            update=overrides
        )
        test_sets.append(read_test_set(user_data, columns, "normal" if all_normalize else "given"))

    return test_sets


def _format_score(metric: str, value: float, sign: str = "") -> str:
    """Format a score with two decimals for BLEU and chrF, and four for other metrics."""
    decimals = 2 if metric in ("bleu", "chrf") else 4
    return f"{value:{sign}.{decimals}f}"


def _format_scoring(scoring: Scoring) -> str:
    """Return the scores with their intervals, their signatures and the comparisons, as text."""
    rows = [["model", "data", "examples", *(f"{m} (95%)" for m in scoring.scores[0].metrics)]]
    for entry in scoring.scores:
        count = f"{entry.examples:,}"
        if entry.skipped or entry.left_out:
            count += f" of {entry.examples + entry.skipped + entry.left_out:,}"
        cells = (
            "{} ({} to {})".format(
                *(_format_score(name, v) for v in (value, *entry.intervals[name]))
            )
            for name, value in entry.metrics.items()
        )
        rows.append([entry.model, entry.data, count, *cells])
    for data, entry in {entry.data: entry for entry in scoring.scores}.items():
        baselines = [(name, entry.baselines[name]) for name in entry.metrics]
        scores = (_format_score(name, baseline.score) for name, baseline in baselines)
        rows.append([f"baseline: {baselines[0][1].description}", data, "", *scores])

    signatures = {pair: None for entry in scoring.scores for pair in entry.signatures.items()}
    parts = [format_table(rows)]
    if signatures:
        parts.append(format_table(list(signatures)))

    parts += ("\n".join(_comparison_lines(comparison)) for comparison in scoring.comparisons)
    return printable("\n\n".join(parts))


def _comparison_lines(comparison: Comparison) -> Iterator[str]:
    """Yield the lines that compare a model with the baseline: score changes, then examples."""
    yield (
        f"{comparison.model} against {comparison.baseline}, on {comparison.data}: "
        f"{comparison.differing:,} predictions differ"
    )
    if comparison.differing:
        for name, change in comparison.changes.items():
            p_value = comparison.p_values[name]
            verdict = "more than chance" if p_value < _SIGNIFICANCE_LEVEL else "may be chance"
            yield f"  {name} {_format_score(name, change, '+')}, p = {p_value:.3f}: {verdict}"

    for example in comparison.examples:
        model_note = " (better)" if example.model_is_better else ""
        baseline_note = "" if example.model_is_better else " (better)"
        rows = (
            ("  input", example.inputs),
            ("  reference", example.reference),
            (f"  {comparison.baseline}{baseline_note}", example.baseline),
            (f"  {comparison.model}{model_note}", example.model),
        )
        yield "\n" + format_table([(name, _truncate_for_display(text)) for name, text in rows])


def _truncate_for_display(text: str) -> str:
    """Return `text` on one line, truncated with an ellipsis if it is too long."""
    line = " ".join(text.split())
    return line if len(line) <= _MAX_SHOWN_CHARACTERS else f"{line[:_MAX_SHOWN_CHARACTERS]}…"
