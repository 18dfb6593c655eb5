"""The predict stage: splits the inputs into chunks, has a job predict them, and keeps the result.

Predictions are identified by the model, the decoding options and the texts themselves. Inputs that
were moved, or saved in another format, are therefore not predicted again.
"""

import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from t2tflow._config.outputs import PairSide
from t2tflow._config.requests import Predict, PredictionSummary
from t2tflow._data.readers.detection import errors_with_bucket_urls
from t2tflow._data.readers.prediction_inputs import InputReader
from t2tflow._data.readers.reading import ExampleReader
from t2tflow._data.readers.tally import Tally
from t2tflow._diagnostics.redaction import errors_may_quote_data
from t2tflow._inference.features import check_side, parse_features
from t2tflow._inference.model import MAX_BEAM_SIZE
from t2tflow._records.exports import find_export
from t2tflow._records.predictions import (
    INPUTS_FILE,
    PREDICTIONS_FILE,
    PredictionPaths,
    PredictionsDone,
    input_chunk,
)
from t2tflow._records.resolver import column_trained_on
from t2tflow._records.serving_dir import model_id
from t2tflow._records.text_profile import TEXT_PROFILE, TextProfile
from t2tflow._run.execution import execute_job
from t2tflow._run.gate import is_code_trusted
from t2tflow._run.jobs import predict_job, staged_prediction_files
from t2tflow._run.run import OpenRun
from t2tflow._storage import Location, files_under, relative_name
from t2tflow._storage.digests import fingerprint_files, fingerprints_match, value_digest
from t2tflow._storage.files import copy_tree, move_into_place
from t2tflow._storage.removal import remove_files, remove_scratch
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.staging import remove_cached_copies, restore_bucket_addresses
from t2tflow.errors import InputError, RunFailedError
from t2tflow.results import Predictions, StageResult

# Batches decide the last digits of a model's scores. A chunk's size is therefore fixed, so that any
# number of workers writes the same file.
INPUTS_PER_CHUNK = 1000
_MAX_REFUSED_FRACTION = 0.1
_MAX_DEGENERATE_FRACTION = 0.25


@dataclass(frozen=True, kw_only=True)
class PredictOptions:
    """The options of the `predict` task, whose docstring describes them."""

    input_column: str | None
    beam_size: int | None = None
    features: dict[str, Any]
    side: PairSide = "query"
    workers: int
    drop_degenerate: bool = False
    budget_share: float | None = None
    trust_code: bool

    def __post_init__(self) -> None:
        if self.beam_size is not None and not 1 <= self.beam_size <= MAX_BEAM_SIZE:
            raise InputError(f"The beam size is {self.beam_size}.", f"Use 1 to {MAX_BEAM_SIZE}.")
        if self.workers < 1:
            raise InputError(f"predict was given {self.workers} workers.", "Give 1 or more.")
        if self.budget_share is not None and not 0 < self.budget_share <= 1:
            raise InputError(
                f"budget_share is {self.budget_share}.", "Give a number above 0, and up to 1."
            )


def predict_inputs(
    run: OpenRun,
    export: Location,
    inputs: Sequence[Location] | None,
    options: PredictOptions,
    stage: StageResult,
) -> Predictions:
    """Return the predictions of `export` for the files `inputs`, or for the run's training inputs.

    Stored predictions are reused if they are intact. Otherwise `stage` is marked as having run.
    """
    _check_model(export, options)

    def read_texts() -> Iterator[str]:
        with errors_with_bucket_urls(), errors_may_quote_data():
            texts, tally = _open_inputs(run, export, inputs, options)
            yield from texts
        for text in tally.warnings():
            run.log(restore_bucket_addresses(text), warning=True)

    paths, summary = _predict_texts(run, export, read_texts(), options, stage)
    return Predictions(
        path=str(paths.directory / PREDICTIONS_FILE),
        inputs_path=str(paths.directory / INPUTS_FILE),
        count=summary.count,
        dropped=summary.dropped,
        skipped=summary.skipped,
    )


@contextmanager
def temporary_predictions(
    run: OpenRun,
    export: Location,
    texts: Iterable[str],
    options: PredictOptions,
    stage: StageResult,
) -> Iterator[Location]:
    """Yield a file with a prediction for each text, which is deleted if the block succeeds."""
    paths, _ = _predict_texts(run, export, texts, options, stage, purpose="temporary")
    files = [paths.directory / name for name in (PREDICTIONS_FILE, INPUTS_FILE)]
    yield files[0]
    remove_files(run.directory.path, [paths.record, *files])
    remove_cached_copies(files)


def _predict_texts(
    run: OpenRun,
    export: Location,
    texts: Iterable[str],
    options: PredictOptions,
    stage: StageResult,
    purpose: str = "",
) -> tuple[PredictionPaths, PredictionSummary]:
    """Predict `texts` unless that has been done for the same `purpose`, and return the result."""
    with scratch_directory() as scratch:
        count, digest = _write_chunks(run, texts, scratch)
        decoding = (options.beam_size, options.features, options.side)
        limits = (options.drop_degenerate, options.budget_share)
        key = value_digest(model_id(export), digest, *decoding, *limits, purpose)
        paths = PredictionPaths(run.directory, key[:16])
        budget, share = run.recipe.budget_seconds, options.budget_share
        max_seconds = share * budget if share and budget else None
        done = _read_intact(run, paths)
        if not done or _can_be_continued(run, done, max_seconds):
            spent = (done.max_seconds or 0) if done else 0
            _upload_chunks(scratch, paths.work_units)
            chunks = math.ceil(count / INPUTS_PER_CHUNK)
            request = Predict(
                export_dir=run.uploader.export_for_job(export, run.recipe),
                work_units_dir=paths.work_units,
                workers=min(options.workers, chunks),
                inputs=count,
                chunks=chunks,
                input_bytes=sum(file.stat().st_size for file in scratch.rglob("*.json")),
                beam_size=options.beam_size,
                features=options.features,
                side=options.side,
                drops_degenerate=options.drop_degenerate,
                max_seconds=max_seconds and max_seconds - spent,
                trusts_code=options.trust_code or is_code_trusted(run, export),
            )
            job = predict_job(run.params, request, run.directory, run.recipe.speed)
            summary = execute_job(run, job, PredictionSummary)
            done = _publish(run, export, paths, summary, max_seconds)
            stage.status = "ran"
    if not done.summary.skipped:
        remove_scratch(paths.work_units)

    _report(run, done)
    return paths, done.summary


def _check_model(export: Location, options: PredictOptions) -> None:
    """Raise InputError unless the model in `export` takes text, and the features of `options`."""
    interface = find_export(export)[1].interface
    if interface is None or interface.takes == "image":
        raise InputError(
            f"The model in {export} does not take text.", "Use `t2tflow predict` or `Predictor`."
        )
    parse_features(interface, options.features)
    check_side(interface, options.side)


def _read_intact(run: OpenRun, paths: PredictionPaths) -> PredictionsDone | None:
    """Return the record of the stored predictions, or None if they have to be made.

    Raises InputError if a chain's final run has been trained on other ones.
    """
    done = PredictionsDone.read(paths.record)
    if not done and _are_final(run) and any(paths.record.parent.glob("*.json")):
        raise InputError(
            f"The model in {run.directory.path.parent} was trained on the translations of other "
            "text, or on another model's, so it cannot continue with these.",
            "Choose another --output-dir, or give --restart to move that run aside.",
        )
    return done if done and fingerprints_match(paths.directory, done.files) else None


def _can_be_continued(run: OpenRun, done: PredictionsDone, max_seconds: float | None) -> bool:
    """Return True if a time limit has cut the predictions short, and there is more time now."""
    has_more_time = (max_seconds or math.inf) > (done.max_seconds or math.inf)
    return bool(done.summary.skipped) and has_more_time and not _are_final(run)


def _are_final(run: OpenRun) -> bool:
    return bool(run.plan.helper and run.plan.helper.predictions_are_final)


def _open_inputs(
    run: OpenRun, export: Location, inputs: Sequence[Location] | None, options: PredictOptions
) -> tuple[Iterable[str], Tally]:
    """Return the texts to predict, and the tally that reading them fills."""
    profile = TextProfile.read(export / TEXT_PROFILE)
    keeps_inline_codes = bool(profile and profile.parallel)
    if inputs is not None:
        column, trained_on = options.input_column, column_trained_on(export, options.side)
        reader = InputReader(inputs, column, trained_on, keeps_inline_codes=keeps_inline_codes)
        return reader, reader.tally

    user_data = run.recipe.own_data
    if not (user_data and user_data.no_code_task and user_data.no_code_task.takes == "text"):
        raise InputError("The run has no train_data with texts as inputs.", "Give predict a file.")
    user_data = user_data.model_copy(update={"keeps_inline_codes": keeps_inline_codes})
    examples = ExampleReader(user_data, training=True)
    takes_targets = user_data.reverse or options.side == "document"
    texts = (example.targets if takes_targets else example.inputs for example in examples)
    return texts, examples.tally


def _write_chunks(run: OpenRun, texts: Iterable[str], directory: Path) -> tuple[int, str]:
    """Write `texts` to `directory` in chunks, and return their number and a digest of them."""
    digest = hashlib.sha256()
    remaining = iter(texts)
    count = 0
    (directory / "inputs").mkdir()
    while chunk := list(itertools.islice(remaining, INPUTS_PER_CHUNK)):
        run.stop_controller.raise_if_stopped("predict: reading the inputs")
        content = json.dumps(chunk).encode()
        digest.update(content)
        input_chunk(directory, count // INPUTS_PER_CHUNK).write_bytes(content)
        count += len(chunk)
    return count, digest.hexdigest()


def _upload_chunks(source: Path, target: Location) -> None:
    """Copy the chunks of inputs to where the job reads them, except those that are there."""
    stored = set(files_under(target))
    chunks = files_under(source)
    missing = [file for file in chunks if target / str(relative_name(file, source)) not in stored]
    copy_tree(source, target, missing)


def _publish(
    run: OpenRun,
    export: Location,
    paths: PredictionPaths,
    summary: PredictionSummary,
    max_seconds: float | None,
) -> PredictionsDone:
    """Move the job's files to their final place, and then write the record that marks them done."""
    files = [paths.directory / name for name in (INPUTS_FILE, PREDICTIONS_FILE)]
    for file in files:
        move_into_place(staged_prediction_files(run.directory) / file.name, file)
    fingerprints = fingerprint_files(paths.directory, files)
    done = PredictionsDone(
        export=str(export), summary=summary, files=fingerprints, max_seconds=max_seconds
    )
    done.write(paths.record)
    return done


def _report(run: OpenRun, done: PredictionsDone) -> None:
    """Tell the user what the predictions hold, or raise an error if too few of them are usable."""
    summary = done.summary
    total = summary.count + summary.dropped
    degenerate = summary.dropped - summary.blank
    if summary.refused > _MAX_REFUSED_FRACTION * total:
        raise InputError(summary.warnings[0], f"Check that the inputs suit {done.export}.")
    if not summary.count:
        raise RunFailedError(
            f"All {total:,} predictions of {done.export} are degenerate: they are empty, far too "
            "short, endless, or copies of their inputs.",
            "Train that model for longer, with --restart if this command has made it, and check "
            "the language of the inputs.",
        )

    for text in summary.warnings:
        run.log(text, warning=True)
    if summary.skipped:
        restart = ", with --restart once the final model has trained" if run.plan.helper else ""
        run.log(
            f"predict: the time budget had room for {total:,} of {total + summary.skipped:,} "
            f"inputs. To use more of them, give a longer --time-budget{restart}.",
            warning=True,
        )
    if summary.blank:
        run.log(f"predict: {summary.blank:,} inputs are blank, and left out")
    text = f"predict: {degenerate:,} of {total - summary.blank:,} predictions are degenerate"
    if degenerate > _MAX_DEGENERATE_FRACTION * (total - summary.blank):
        remedy = "Check the language of the inputs, and train the model for longer."
        run.log(f"{text}, so the others may be poor too. {remedy}", warning=True)
    elif degenerate:
        run.log(f"{text}, and left out")
