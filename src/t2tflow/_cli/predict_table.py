"""`predict` for a table, which is written back with the predictions in new columns."""

import argparse
import itertools
import math
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from t2tflow._cli.file_options import user_data_from_arguments
from t2tflow._cli.predicting import PredictionRunner, open_output
from t2tflow._cli.printing import print_line, progress_bar
from t2tflow._data.readers.detection import (
    PredictionInputs,
    errors_with_bucket_urls,
    open_prediction_inputs,
)
from t2tflow._data.readers.input_file import InputFile
from t2tflow._data.readers.table import Row, normalize_name
from t2tflow._data.readers.tally import Tally
from t2tflow._data.writers import writer_for
from t2tflow._data.writers.extended import ExtendedTable, Value
from t2tflow._inference.codec import InvalidInputError
from t2tflow._inference.encoders import LabelEncoder
from t2tflow._inference.loading import LoadOptions
from t2tflow._inference.predictions import Candidate
from t2tflow._records.resolver import column_trained_on
from t2tflow._records.text_profile import TEXT_PROFILE, TextProfile
from t2tflow._storage import Location
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.staging import restore_bucket_addresses, stage_file
from t2tflow.errors import InputError

_ROWS_PER_BATCH = 1000
_EMPTY_PREDICTION = [Candidate("", 0.0)]


def predict_table(
    export: Location,
    options: LoadOptions,
    arguments: argparse.Namespace,
    source: Location | None,
    output: Location | None,
) -> None:
    """Predict for each row of a table, and write the extended table or one line per row."""
    with ExitStack() as stack:
        stack.enter_context(errors_with_bucket_urls())
        path = _stage_as_local_file(source, stack)
        # Only a translator can do anything with the inline codes of TMX and XLIFF.
        profile = None if options.raw else TextProfile.read(export / TEXT_PROFILE)
        user_data = user_data_from_arguments(arguments, [path]).model_copy(
            update={"keeps_inline_codes": bool(profile and profile.parallel)}
        )
        file = InputFile(path, user_data.encoding)
        inputs = open_prediction_inputs(file, user_data, column_trained_on(export, options.side))
        wants_lines = arguments.json or output is None or output.name.lower().endswith(".txt")
        write = None if wants_lines or not output else writer_for(output.name, inputs.table)
        tally = inputs.tally()
        tally.check(user_data.max_skipped)
        if len(inputs.table.columns) > 1:
            print_line(f"Predicting from the column {inputs.column.name!r}.")
        runner = PredictionRunner(export, options, arguments)
        notes = list[str]()
        new_columns = _PredictionColumns(runner, arguments, inputs.table.columns)
        with open_output(output) as target, progress_bar("predicting", tally.kept) as advance:
            predictions = _predict_rows(inputs, runner, tally, advance)
            if write:
                rows = (
                    (row, new_columns.row_values(candidates)) for row, candidates in predictions
                )
                write(ExtendedTable(file, inputs.table, new_columns.types, rows, notes), target)
            else:
                target.writelines(
                    runner.encode_line(candidates or _EMPTY_PREDICTION)
                    for _, candidates in predictions
                )
            tally.check(user_data.max_skipped)

    runner.print_warning_summary()
    for warning in (*tally.warnings(), *notes):
        print_line(restore_bucket_addresses(warning), warning=True)

    if write:
        print_line(
            f"Wrote {tally.kept:,} predictions to {output}, as {next(iter(new_columns.types))!r}."
        )


def _stage_as_local_file(source: Location | None, stack: ExitStack) -> Path:
    """Return a local file with the input, copying a pipe because a table is read more than once."""
    if source and source.is_file():
        return stage_file(source)
    copy = stack.enter_context(scratch_directory()) / (source.name if source else "standard input")
    pipe = stack.enter_context(stage_file(source).open("rb")) if source else sys.stdin.buffer
    with copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    return copy


def _predict_rows(
    inputs: PredictionInputs, runner: PredictionRunner, tally: Tally, advance: Callable[[int], None]
) -> Iterator[tuple[Row, list[Candidate]]]:
    """Yield each row with its candidates, which are empty for a blank or a rejected input.

    A rejected input is counted as skipped in `tally`.
    """
    rows = inputs.table.rows()
    read_input = inputs.input_with_spacing if runner.model.translates else inputs.input_text
    while batch := list(itertools.islice(rows, _ROWS_PER_BATCH)):
        texts = list(map(read_input, batch))
        for row, text, outcome in zip(batch, texts, runner.predict(texts), strict=True):
            if isinstance(outcome, InvalidInputError):
                tally.kept -= 1
                tally.skip(f"{inputs.row_location(row)} {outcome.problem.removesuffix('.')}")
            elif text:
                runner.record_prediction(outcome, inputs.row_location(row))
            yield row, outcome if text and isinstance(outcome, list) else []
        advance(sum(map(bool, texts)))


class _PredictionColumns:
    """The columns that hold predictions and scores, named so as not to clash with existing ones.

    `types` maps the name of each new column to the type of its values.
    """

    def __init__(
        self,
        runner: PredictionRunner,
        arguments: argparse.Namespace,
        existing_columns: Sequence[str],
    ):
        self._runner = runner
        self._score_column: str | None = None
        if arguments.probability:
            self._score_column = "probability"
        elif runner.with_scores:
            self._score_column = "score"

        self._candidate_count = runner.model.beam_and_result_count(runner.n_best)[1]
        if isinstance(labels := runner.model.codec.encoders.get("targets"), LabelEncoder):
            self._candidate_count = min(self._candidate_count, len(labels.labels))
        if runner.gives_label_set:
            self._candidate_count = 1

        # A nested field is read as `outer.inner`, and takes the name `outer` too.
        taken = {
            normalize_name(part)
            for name in existing_columns
            for part in (name, name.partition(".")[0])
        }
        if requested_name := arguments.answer_column:
            self.types = self._column_types(requested_name, f"{requested_name}_")
            if clashes := [name for name in self.types if normalize_name(name) in taken]:
                raise InputError(
                    f"The table has a column {clashes[0]!r} already.",
                    "Give another --answer-column.",
                )
            return

        prefixes = itertools.chain(["", "model_"], (f"model_{n}_" for n in itertools.count(2)))
        choices = (self._column_types(f"{prefix}answer", prefix) for prefix in prefixes)
        self.types = next(
            types for types in choices if taken.isdisjoint(map(normalize_name, types))
        )

    def _column_types(
        self, prediction_column: str, score_prefix: str
    ) -> dict[str, type[str | float]]:
        """Return the name and type of the prediction column and any score column for each rank."""
        types: dict[str, type[str | float]] = {}
        for rank in ("", *(f"_{number}" for number in range(2, self._candidate_count + 1))):
            types[prediction_column + rank] = str
            if self._score_column:
                score_type = str if self._runner.gives_label_set else float
                types[score_prefix + self._score_column + rank] = score_type
        return types

    def row_values(self, candidates: Sequence[Candidate]) -> list[Value]:
        """Return one row's values for the new columns, padded with None for missing candidates."""
        values: list[Value] = []
        shown = self._runner.shown_candidates(candidates)
        if self._runner.gives_label_set and candidates:
            probabilities = ", ".join(f"{label} {math.exp(score):.4f}" for label, score in shown)
            values = [candidates[0].text, probabilities]
            return values[: len(self.types)]
        for text, score in shown[: self._candidate_count]:
            number = math.exp(score) if self._score_column == "probability" else score
            values += [text, round(number, 4)] if self._score_column else [text]
        return values + [None] * (len(self.types) - len(values))
