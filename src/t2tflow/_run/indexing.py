"""The index stage: embeds a collection with the predict job, and publishes a searchable index.

A text that an earlier version has embedded with the same model keeps its vector. Texts and vectors
pass through files, so memory holds only a few numbers for each row until the codes are made.
"""

import hashlib
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import JsonValue

from t2tflow._data.examples import hash_identity
from t2tflow._data.readers.detection import errors_with_bucket_urls
from t2tflow._data.readers.prediction_inputs import InputReader
from t2tflow._diagnostics.redaction import errors_may_quote_data
from t2tflow._inference.features import parse_features
from t2tflow._inference.model import is_blank
from t2tflow._inference.predictions import parse_vector
from t2tflow._inference.search import Neighbours, StoredIndex, normalize
from t2tflow._records import lock
from t2tflow._records.exports import (
    Interface,
    Retrieval,
    find_damage,
    find_export,
    list_export_files,
    publish_version,
)
from t2tflow._records.index_dir import (
    ENTRIES,
    ENTRY_FIELDS,
    INDEX,
    INDEX_FILES,
    NEIGHBOURS,
    TEXTS,
    VECTORS,
    IndexDir,
    IndexRecord,
)
from t2tflow._records.model_scores import ModelScore, find_scores
from t2tflow._records.resolver import column_trained_on, resolve_model
from t2tflow._records.serving_dir import model_id
from t2tflow._run.predicting import PredictOptions, temporary_predictions
from t2tflow._run.run import OpenRun
from t2tflow._storage import Location
from t2tflow._storage.digests import file_digest
from t2tflow._storage.files import copy_tree
from t2tflow._storage.removal import remove_scratch, removing_scratch_afterwards
from t2tflow._storage.scratch import scratch_directory
from t2tflow._storage.staging import restore_bucket_addresses, stage_file
from t2tflow.errors import InputError
from t2tflow.results import IndexResult, StageResult

# A server may still be loading the version before the newest.
_KEPT_VERSIONS = 2
_LOCK_WAIT_SECONDS = 24 * 3600
_ROWS_PER_BLOCK = 10_000
_MIN_GOOD_RECALL = 0.95


def check_can_index(export: Location, features: Mapping[str, object]) -> Interface:
    """Return the interface of a model that embeds texts, or raise `InputError` for any other."""
    interface = find_export(export)[1].interface
    if not (interface and interface.gives_vectors and interface.takes == "text"):
        raise InputError(
            f"The model in {export} does not turn texts into vectors.",
            "Train one with --task embed.",
        )
    parse_features(interface, features)
    return interface


def update_index(
    run: OpenRun,
    model_path: Location,
    collection: Sequence[Location],
    directory: IndexDir,
    options: PredictOptions,
    stage: StageResult,
    *,
    may_shrink: bool,
) -> IndexResult:
    """Publish an index of `collection` with the model at `model_path`, unless nothing has changed.

    `stage` is marked as having run if a version is published.
    """
    check_can_index(resolve_model(model_path), options.features)
    directory.check_usable("The index's directory")

    def while_waiting(holder: str) -> None:
        run.stop_controller.raise_if_stopped(f"index: waiting for {holder}")

    with (
        lock.wait_for_lock(directory.lock, _LOCK_WAIT_SECONDS, while_waiting) as confirm_lock,
        scratch_directory() as scratch,
    ):
        # A model may have been promoted or rolled back while this run waited for the lock.
        export = resolve_model(model_path)
        interface = check_can_index(export, options.features)
        if interface.retrieval:
            options = replace(options, side="document")
        elif interface.features and not options.features:
            names = ", ".join(interface.features)
            text = f"The documents are embedded like queries, since none of {names} was given."
            run.log(text, warning=True)

        new = _NewIndex(scratch, interface.retrieval or Retrieval())
        _read_collection(run, export, collection, options.input_column, new)
        _check_size(run, directory, new.rows, may_shrink=may_shrink)
        model = model_id(export)
        version, earlier = _find_earlier_index(run, directory, model, options)
        is_newest = version in directory.versions()[:1]
        if earlier and is_newest and earlier.record.collection == new.digest:
            return IndexResult(path=str(version), rows=earlier.record.rows, embedded=0)

        if num_embedded := new.reuse_vectors(earlier):
            run.log(f"index: embedding {num_embedded:,} of the texts")
            with temporary_predictions(run, export, new.missing_texts(), options, stage) as file:
                new.add_vectors(stage_file(file))
        record, recall = new.write(model, options.features, find_scores(export))
        if recall < _MIN_GOOD_RECALL:
            text = f"The vectors are so alike that a search finds only {recall:.0%} of the nearest."
            run.log(text, warning=True)

        run.stop_controller.raise_if_stopped("index: publishing")
        confirm_lock()
        version = _publish(directory, export, scratch)
        stage.status = "ran"
    return IndexResult(path=str(version), rows=record.rows, embedded=num_embedded)


def _read_collection(
    run: OpenRun, export: Location, files: Sequence[Location], column: str | None, new: "_NewIndex"
) -> None:
    """Add the texts in `files` to the new index, and show any warnings about them."""
    reader = InputReader(files, column, column_trained_on(export, "document"))

    def texts() -> Iterator[str]:
        for row, text in enumerate(reader):
            if row % _ROWS_PER_BLOCK == 0:
                run.stop_controller.raise_if_stopped("index: reading the collection")
            yield text

    with errors_with_bucket_urls(), errors_may_quote_data():
        new.add_texts(texts())
    for name in reader.column_names:
        run.log(f"index: the texts are in the column {name!r}")
    for text in reader.tally.warnings():
        run.log(restore_bucket_addresses(text), warning=True)


def _check_size(run: OpenRun, directory: IndexDir, rows: int, *, may_shrink: bool) -> None:
    """Warn, or raise `InputError`, if a collection has under half of the newest version's rows."""
    versions = directory.versions()
    try:
        record = IndexRecord.read(versions[0] / IndexRecord.file_name) if versions else None
    except InputError:
        # Indexing by hand is the way to replace a damaged version.
        if may_shrink:
            return
        raise
    if record is None or 2 * rows >= record.rows:
        return
    sizes = f"The collection has {rows:,} texts, and the index {versions[0]} has {record.rows:,}."
    if not may_shrink:
        raise InputError(
            f"{sizes} It is kept, since the collection may have been cut short.",
            "If the collection is whole, run `t2tflow index` on it once.",
        )
    run.log(f"{sizes} It is replaced, so check that the collection is whole.", warning=True)


def _find_earlier_index(
    run: OpenRun, directory: IndexDir, model: str, options: PredictOptions
) -> tuple[Location | None, StoredIndex | None]:
    """Return the newest intact version whose vectors the same model has made, with its index."""
    for version in directory.versions():
        try:
            record = IndexRecord.read(version / IndexRecord.file_name)
            is_same = record and (record.model, record.features) == (model, options.features)
            if is_same and not find_damage(version):
                return version, StoredIndex(version)
        except InputError as error:
            run.log(f"index: {error.cause} It is not reused.")
    return None, None


class _NewIndex:
    """Assembles the files of an index in a scratch directory: its texts, and then its vectors."""

    def __init__(self, directory: Path, retrieval: Retrieval) -> None:
        (directory / INDEX).mkdir()
        self._directory = directory
        self._similarity = retrieval.similarity
        self._new_vectors = directory / "new-vectors"
        self._earlier_vectors = np.zeros((0, 0), np.float32)
        self._width = 0

    @property
    def rows(self) -> int:
        """The number of texts that a search can find."""
        return len(self._entries)

    def add_texts(self, texts: Iterable[str]) -> None:
        """Store the text of each row. A blank row keeps its number, and cannot be found."""
        fields = array("Q")
        with (self._directory / TEXTS).open("wb") as file:
            for row, text in enumerate(texts):
                if not is_blank(text):
                    content, start = text.encode(errors="replace"), file.tell()
                    fields.extend((row, hash_identity(content), start, start + file.write(content)))
        if not fields:
            raise InputError("The collection has no text.", "Check the files and their column.")
        self._entries = np.frombuffer(fields, ENTRY_FIELDS)
        self.digest = hashlib.sha256(fields).hexdigest()

    def reuse_vectors(self, earlier: StoredIndex | None) -> int:
        """Find the texts that `earlier` has vectors for, and return how many others there are.

        Each entry gets the position of its vector among the earlier ones, followed by the new ones.
        """
        known = earlier.entries["hash"] if earlier else np.zeros(0, np.uint64)
        hashes = np.concatenate([known, self._entries["hash"]])
        _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
        new_firsts = np.sort(firsts[firsts >= len(known)])
        self._missing = new_firsts - len(known)
        first = firsts[groups[len(known) :]]
        among_new = len(known) + np.searchsorted(new_firsts, first)
        self._sources = np.where(first < len(known), first, among_new)
        if earlier:
            self._earlier_vectors, self._width = earlier.vectors, earlier.vectors.shape[1]
        return len(self._missing)

    def missing_texts(self) -> Iterator[str]:
        """Yield each text that has no vector yet, once."""
        with (self._directory / TEXTS).open("rb") as file:
            for position in self._missing:
                _, _, start, end = self._entries[position].item()
                file.seek(start)
                yield file.read(end - start).decode()

    def add_vectors(self, predictions: Path) -> None:
        """Store the predictions for `missing_texts`, and drop the rows that the model refused."""
        refused = []
        with predictions.open() as lines, self._new_vectors.open("wb") as file:
            for number, line in enumerate(lines):
                if not line.strip():
                    refused.append(len(self._earlier_vectors) + number)
                    continue
                vector = parse_vector(line)
                self._width = self._width or len(vector)
                if len(vector) != self._width:
                    raise InputError("The model's vectors differ in length.", "Give another model.")
                file.seek(number * vector.nbytes)
                file.write((normalize(vector) if self._similarity == "cosine" else vector).data)
        has_vector = ~np.isin(self._sources, refused)
        self._entries, self._sources = self._entries[has_vector], self._sources[has_vector]

    def write(
        self, model: str, features: dict[str, JsonValue], scores: list[ModelScore]
    ) -> tuple[IndexRecord, float]:
        """Write the remaining files, and return the record and the recall of a search."""
        np.save(self._directory / ENTRIES, self._entries)
        self._write_vectors()
        neighbours = Neighbours.build(np.load(self._directory / VECTORS, mmap_mode="r"))
        recall = neighbours.tune()
        neighbours.write(self._directory / NEIGHBOURS)
        record = IndexRecord(
            model=model,
            features=features,
            similarity=self._similarity,
            collection=self.digest,
            rows=self.rows,
            candidates=neighbours.candidates,
            scores=scores,
            sha256={name: file_digest(self._directory / name) for name in INDEX_FILES},
        )
        record.write(self._directory / IndexRecord.file_name)
        return record, recall

    def _write_vectors(self) -> None:
        """Write each entry's vector, earlier or new, into one array."""
        earlier = new = self._earlier_vectors
        if self._new_vectors.exists() and self._new_vectors.stat().st_size:
            new = np.memmap(self._new_vectors, np.float32, "r").reshape(-1, self._width)
        header = {
            "descr": "<f4",
            "fortran_order": False,
            "shape": (len(self._sources), self._width),
        }
        with (self._directory / VECTORS).open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for start in range(0, len(self._sources), _ROWS_PER_BLOCK):
                sources = self._sources[start : start + _ROWS_PER_BLOCK]
                is_new = sources >= len(earlier)
                block = np.empty((len(sources), self._width), "<f4")
                block[is_new] = new[sources[is_new] - len(earlier)]
                if not is_new.all():
                    block[~is_new] = earlier[sources[~is_new]]
                file.write(block.data)
        self._new_vectors.unlink(missing_ok=True)


def _publish(directory: IndexDir, export: Location, index: Path) -> Location:
    """Add a version with the files of `export` and those in `index`, and delete old versions."""
    with removing_scratch_afterwards(staging := directory.records / "staging"):
        remove_scratch(staging)
        copy_tree(export, staging, list_export_files(export))
        if damage := find_damage(export, staging):
            raise InputError(f"The export {export} is damaged. {damage}", "Export it again.")
        copy_tree(index, staging)
        publish_version(staging, version := directory.next_version())
    directory.remove_all_but(_KEPT_VERSIONS)
    return version
