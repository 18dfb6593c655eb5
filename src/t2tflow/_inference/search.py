"""Finds the vectors of an index that are nearest to a query's.

Faiss scans 4-bit codes of all vectors, and its best candidates are then scored exactly. Unlike a
graph or clusters, the codes take seconds to make, and suit queries that are unlike the documents.
"""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from t2tflow._inference.codec import ModelInput
from t2tflow._inference.model import is_blank
from t2tflow._inference.predictions import Candidate, parse_vector
from t2tflow._records.index_dir import (
    ENTRIES,
    NEIGHBOURS,
    TEXTS,
    VECTORS,
    has_index,
    read_intact_index,
)
from t2tflow._storage import Location
from t2tflow._storage.staging import stage_directory
from t2tflow.errors import InputError

DEFAULT_HITS = 10
MAX_HITS = 1000

# Up to this many numbers, scanning the vectors themselves takes only a few milliseconds.
_MAX_EXACT_VALUES = 10_000_000
# A vector with more dimensions than this gets one code for each two of them.
_MAX_CODES = 192
_TRAINING_SAMPLE = 20_000
_ROWS_PER_BLOCK = 50_000
# The first of these numbers of candidates that finds nearly all true neighbours is used.
_CANDIDATE_COUNTS = (1000, 2000, 4000, 8000, 16_000, 32_000)
_TARGET_RECALL = 0.98
_PROBE_QUERIES = 100


class Hit(NamedTuple):
    """One text that a search has found."""

    row: int
    """The text's row in the collection, from 0. A header does not count, and a blank row does."""
    score: float
    """The similarity to the query: the cosine, unless the encoder's publisher uses dot products."""
    text: str


class Neighbours:
    """A search for the vectors that have the highest inner product with a query."""

    def __init__(self, codes: Any, vectors: np.ndarray, candidates: int) -> None:
        self._codes = codes
        self._vectors = vectors
        self.candidates = candidates

    @classmethod
    def build(cls, vectors: np.ndarray) -> "Neighbours":
        """Encode `vectors`, which may be mapped from a file, a block at a time."""
        import faiss

        count, width = vectors.shape
        if vectors.size <= _MAX_EXACT_VALUES:
            codes = faiss.IndexFlatIP(width)
        else:
            num_codes = width if width <= _MAX_CODES else (width + 1) // 2
            padded = width if num_codes == width else 2 * num_codes
            codes = faiss.IndexPQFastScan(padded, num_codes, 4, faiss.METRIC_INNER_PRODUCT)
            codes.pq.cp.min_points_per_centroid = 1
            codes.train(_pad(vectors[:: max(count // _TRAINING_SAMPLE, 1)], padded))
        for start in range(0, count, _ROWS_PER_BLOCK):
            codes.add(_pad(vectors[start : start + _ROWS_PER_BLOCK], codes.d))
        return cls(codes, vectors, _CANDIDATE_COUNTS[0])

    def write(self, file: Path) -> None:
        """Store the codes."""
        import faiss

        with file.open("wb") as stream:
            faiss.write_index(self._codes, faiss.PyCallbackIOWriter(stream.write))

    @classmethod
    def read(cls, file: Path, vectors: np.ndarray, candidates: int) -> "Neighbours":
        """Return the search over the stored codes of `vectors`."""
        import faiss

        with file.open("rb") as stream:
            return cls(faiss.read_index(faiss.PyCallbackIOReader(stream.read)), vectors, candidates)

    def search(self, query: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and the scores of the `k` nearest vectors, best first."""
        count = min(max(self.candidates, 4 * k), len(self._vectors))
        _, (candidates,) = self._codes.search(_pad(query[None], self._codes.d), count)
        positions = np.sort(candidates[candidates >= 0])
        scores = self._vectors[positions] @ query
        best = np.argsort(-scores, kind="stable")[:k]
        return positions[best], scores[best]

    def tune(self) -> float:
        """Raise `candidates` as far as these vectors need, and return the recall that it gives.

        That is the share of the true ten nearest neighbours that some of the vectors find.
        """
        vectors = self._vectors
        if vectors.size <= _MAX_EXACT_VALUES:
            return 1.0
        probes = np.array(vectors[:: max(len(vectors) // _PROBE_QUERIES, 1)])
        # A probe finds itself too, which does not count.
        k = DEFAULT_HITS + 1
        best = np.zeros((len(probes), 0), np.float32)
        for start in range(0, len(vectors), _ROWS_PER_BLOCK):
            scores = np.hstack([best, probes @ vectors[start : start + _ROWS_PER_BLOCK].T])
            best = np.partition(scores, -k, axis=1)[:, -k:]
        lowest = best.min(axis=1) - 1e-6 * np.abs(best).max()

        for self.candidates in _CANDIDATE_COUNTS:
            found = np.array([self.search(probe, k)[1][1:] for probe in probes])
            if (recall := float((found >= lowest[:, None]).mean())) >= _TARGET_RECALL:
                break
        return recall


def _pad(vectors: np.ndarray, width: int) -> np.ndarray:
    """Return the vectors in memory, with zeros up to `width` dimensions."""
    return np.pad(np.asarray(vectors, np.float32), [(0, 0), (0, width - vectors.shape[1])])


def normalize(vectors: np.ndarray) -> np.ndarray:
    """Return the vectors with a length of 1. One that is all zeros stays so."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.maximum(lengths, np.float32(1e-12)))


class StoredIndex:
    """The index in one version of an `IndexDir`. Threads may share it.

    Its vectors and texts are mapped from their files, and stay readable if those are deleted.
    Creating one raises `InputError` if there is no index, or if it is damaged.
    """

    def __init__(self, version: Location, local_copy: Path | None = None) -> None:
        if not has_index(version):
            raise missing_index_error(version)
        directory = local_copy or stage_directory(version)
        self.record = read_intact_index(version, directory)
        self.vectors = np.load(directory / VECTORS, mmap_mode="r")
        self.entries = np.load(directory / ENTRIES, mmap_mode="r")
        self._texts = np.memmap(directory / TEXTS, np.uint8, "r")
        self._neighbours = Neighbours.read(
            directory / NEIGHBOURS, self.vectors, self.record.candidates
        )

    def search(self, query: ModelInput, prediction: Candidate, k: int) -> list[Hit]:
        """Return a query's `k` best hits, given the model's vector for it. A blank has none."""
        if is_blank(query):
            return []
        vector = parse_vector(prediction.text)
        if len(vector) != self.vectors.shape[1]:
            raise InputError(
                f"A query's vector has {len(vector)} numbers, and the documents' have "
                f"{self.vectors.shape[1]}.",
                "Check the features that select the model's encoders.",
            )
        if self.record.similarity == "cosine":
            vector = normalize(vector)
        return list(map(self._hit, *self._neighbours.search(vector, k)))

    def _hit(self, position: int, score: float) -> Hit:
        row, _, start, end = self.entries[position].item()
        return Hit(row, round(float(score), 6), self._texts[start:end].tobytes().decode())


def check_hit_count(k: int) -> None:
    """Raise `InputError` unless a search can give `k` hits."""
    if not 1 <= k <= MAX_HITS:
        raise InputError(f"{k} hits were requested.", f"Ask for 1 to {MAX_HITS:,}.")


def missing_index_error(export: Location) -> InputError:
    """Return the error for a search with a model that has no index."""
    return InputError(f"{export} is a model without an index.", "Make one with `t2tflow index`.")
