"""The engine that works for every model, by running T2T's own TensorFlow graphs.

The serving graph decodes with the settings that it was exported with. For any other settings, the
search runs in Python over the scoring graph, which only gives the probabilities of tokens. Both
graphs take their inputs as serialized `tf.Example` messages.
"""

import copy
import functools
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, Self, TypeVar, cast

import numpy as np

from t2tflow._inference.encoders import EOS_ID
from t2tflow._inference.engines.base import (
    LABEL_THRESHOLD,
    DecodingOptions,
    EncodedImage,
    EncodedInput,
    Hypothesis,
    Ids,
    InputRejectedError,
    IsCancelled,
    beam_search,
    greedy_search,
    never_cancelled,
)
from t2tflow._inference.engines.saved_graphs import GraphRunner, import_tensorflow_keeping_env
from t2tflow._records.exports import Interface
from t2tflow.errors import InputError

_FILLER_VALUES = {"int64": 0, "float32": 0.0, "string": b""}
_LIST_KINDS = {float: "float_list", bytes: "bytes_list"}

CONCURRENT_BATCHES = 2
# Attention needs memory quadratic in the length, so long inputs go in small batches.
_TOKENS_PER_BATCH = 2048
# A probability that has underflowed is raised to this, so that JSON can hold its logarithm.
_MIN_PROBABILITY = 1e-45

Result = TypeVar("Result")


def filler_features(interface: Interface) -> dict[str, Sequence[Any]]:
    """Return dummy values for the features that the graph parses, other than the input itself."""
    return {
        name: [_FILLER_VALUES[filler.dtype]] * filler.count
        for name, filler in interface.fillers.items()
        if name != interface.feature
    }


def serialize_features(features: Mapping[str, Sequence[Any]]) -> bytes:
    """Return a serialized `tf.Example` with the given features."""
    example = import_tensorflow_keeping_env().train.Example()
    for name, values in features.items():
        kind = _LIST_KINDS.get(type(values[0]) if values else int, "int64_list")
        getattr(example.features.feature[name], kind).value.extend(values)
    return bytes(example.SerializeToString())


class TensorFlowEngine:
    """An `Engine` over a serving graph and an optional, lazily loaded scoring graph."""

    name = "tensorflow"

    def __init__(
        self,
        interface: Interface,
        decoding: DecodingOptions,
        serving: GraphRunner,
        load_scoring: Callable[[], GraphRunner] | None = None,
        *,
        concurrent_batches: bool = True,
    ) -> None:
        self._interface = interface
        self._decoding = decoding
        self._serving = serving
        self._load_scoring = load_scoring and functools.cache(load_scoring)
        self._load_lock = threading.Lock()
        self._workers = CONCURRENT_BATCHES if concurrent_batches else 1
        self._features = filler_features(interface)

    def with_features(self, features: Mapping[str, Sequence[Any]]) -> Self:
        """Return an engine on the same graphs, which adds `features` to each input."""
        engine = copy.copy(self)
        engine._features = {**self._features, **features}
        return engine

    def search(
        self,
        inputs: Sequence[EncodedInput],
        beam_size: int,
        n_best: int,
        is_cancelled: IsCancelled = never_cancelled,
    ) -> list[list[Hypothesis]]:
        """Return each input's `n_best` outputs, from the serving graph if its settings fit."""
        if not self.searches_slowly(beam_size, n_best):
            results = self._map_batches(
                inputs,
                lambda indices: self._run_serving_graph([inputs[n] for n in indices], n_best),
            )
            count = n_best + 1 if self._interface.gives_label_sets else n_best
            return [hypotheses[:count] for hypotheses in results]
        graph = self._scoring_graph("search with another beam, or give several candidates")
        with ThreadPoolExecutor(self._workers) as pool:
            search = functools.partial(self._search_one, graph, beam_size, n_best, is_cancelled)
            return list(pool.map(search, inputs))

    def searches_slowly(self, beam_size: int, n_best: int) -> bool:
        """Return True if the serving graph cannot do this search, so the scoring graph has to."""
        returned_beams = self._decoding.beam_size if self._interface.returns_beams else 1
        is_as_exported = beam_size == self._decoding.beam_size and n_best <= returned_beams
        return self._interface.gives == "text" and not is_as_exported

    def log_probabilities(
        self, inputs: Sequence[EncodedInput], targets: Sequence[Ids]
    ) -> list[float]:
        if self._interface.gives_labels:
            pairs = zip(self.search(inputs, 1, 1 << 30), targets, strict=True)
            scores = [
                next((h.score for h in labels if h.ids == ids), None) for labels, ids in pairs
            ]
            if None in scores:
                raise InputError(
                    "This model decodes in its own way, and gives no probability.",
                    "Request only its predictions, without scores.",
                )
            return cast(list[float], scores)
        graph = self._scoring_graph("score a text")

        def score(indices: list[int]) -> list[float]:
            feed = self._scoring_feed([inputs[n] for n in indices], [targets[n] for n in indices])
            per_token = graph(("log_probabilities",), feed)["log_probabilities"]
            return [float(total) for total in per_token[:, -len(targets[indices[0]]) :].sum(1)]

        return self._map_batches(inputs, score, group_keys=[len(ids) for ids in targets])

    def _scoring_graph(self, purpose: str) -> GraphRunner:
        """Return the scoring graph, loading it on first use.

        If the export has none, raise an `InputError` that says that it cannot do `purpose`.
        """
        if self._load_scoring is None:
            raise InputError(
                f"This export cannot {purpose}: it has no scoring graph, or its model "
                "decodes in a way of its own.",
                "Run `t2tflow export` on its output directory. A model of the second kind takes "
                "--decode-hparams beam_size=N,return_beams=True there.",
            )
        with self._load_lock:
            return self._load_scoring()

    def _map_batches(
        self,
        inputs: Sequence[EncodedInput],
        compute: Callable[[list[int]], Sequence[Result]],
        group_keys: Sequence[Hashable] | None = None,
    ) -> list[Result]:
        """Call `compute` on batches of indices into `inputs`, and return the results in input
        order.

        Only inputs with the same shape, and the same entry in `group_keys`, share a batch. There is
        thus no padding, and no input affects another.
        """
        groups = defaultdict(list)
        for index, encoded in enumerate(inputs):
            shape = encoded.size if isinstance(encoded, EncodedImage) else (len(encoded),)
            group_key = group_keys[index] if group_keys else None
            groups[shape, group_key].append(index)
        batches = []
        for (shape, _), indices in groups.items():
            size = min(self._interface.batch_size, math.ceil(_TOKENS_PER_BATCH / max(1, shape[0])))
            batches += [indices[start : start + size] for start in range(0, len(indices), size)]
        results: dict[int, Result] = {}
        with ThreadPoolExecutor(self._workers) as pool:
            for indices, computed in zip(batches, pool.map(compute, batches), strict=True):
                results |= zip(indices, computed, strict=True)
        return [results[index] for index in range(len(inputs))]

    def _serialize(self, encoded: EncodedInput) -> bytes:
        """Return one encoded input as the serialized `tf.Example` that T2T's graphs take."""
        name = self._interface.feature
        if isinstance(encoded, EncodedImage):
            return serialize_features(
                self._features | {name: [encoded.png], "image/format": [b"png"]}
            )
        return serialize_features(self._features | {name: encoded})

    def _run_serving_graph(
        self, inputs: Sequence[EncodedInput], n_best: int
    ) -> list[list[Hypothesis]]:
        """Decode one batch with the serving graph, and return each input's hypotheses."""
        examples = [self._serialize(encoded) for encoded in inputs]
        result = self._serving(("outputs", "scores", "probabilities", "cut"), {"input": examples})
        if self._interface.gives_vectors:
            return _vectors(result["outputs"], len(inputs))
        if self._interface.gives_label_sets:
            rows = result["probabilities"]
            return [[_label_set(row), *_ranked_labels(row, n_best)] for row in rows]
        if "probabilities" in result:
            return [_ranked_labels(row, n_best) for row in result["probabilities"]]
        beams = len(result["outputs"][0]) if self._interface.returns_beams else 1
        outputs = np.reshape(result["outputs"], [len(inputs), beams, -1]).tolist()
        # A model's own way of decoding may give anything under that name.
        scores = np.asarray(result.get("scores", ()))
        if scores.size != len(inputs) * beams or self._interface.gives_labels:
            scores = np.full([len(inputs), beams], None)
        truncated_flags = np.resize(result.get("cut", False), len(inputs)).tolist()
        by_input = zip(outputs, scores.reshape([-1, beams]).tolist(), truncated_flags, strict=True)
        return [
            [
                self._to_hypothesis(*beam, is_truncated)
                for beam in zip(ids, beam_scores, strict=True)
            ]
            for ids, beam_scores, is_truncated in by_input
        ]

    def _to_hypothesis(self, ids: Ids, score: float | None, is_truncated: bool) -> Hypothesis:
        """Convert one beam of the serving graph, dropping any ids after the end token.

        `is_truncated` is the graph's report that the length limit stopped a better beam.
        """
        if not self._interface.stops_at_eos:
            return Hypothesis(ids, score)
        until_end = ids[: ids.index(EOS_ID) + 1] if EOS_ID in ids else ids
        return Hypothesis(
            until_end, score, truncated=is_truncated or self._decoding.reached_length_limit(ids)
        )

    def _prompt_ids(self, encoded: EncodedInput) -> Ids:
        """Return the input's ids if it is a language model's prompt, or else an empty list."""
        return cast(Ids, encoded) if self._interface.takes == "prompt" else []

    def _scoring_feed(
        self, inputs: Sequence[EncodedInput], targets: Sequence[Ids]
    ) -> dict[str, Any]:
        """Return the scoring graph's feed. A language model's targets start with its prompt."""
        return {
            "input": [self._serialize(encoded) for encoded in inputs],
            "targets": [
                self._prompt_ids(source) + target
                for source, target in zip(inputs, targets, strict=True)
            ],
        }

    def _search_one(
        self,
        graph: GraphRunner,
        beam_size: int,
        n_best: int,
        is_cancelled: IsCancelled,
        encoded: EncodedInput,
    ) -> list[Hypothesis]:
        """Search for one input's outputs in Python, running the scoring graph at each step."""

        def next_tokens(beams: list[Ids], count: int) -> list[list[tuple[int, float]]]:
            if is_cancelled():
                raise CancelledError
            # The graph computes logits for every token of every beam, so split a large beam.
            if (
                len(beams) > 1
                and len(beams) * (len(encoded) + len(beams[0])) > _TOKENS_PER_BATCH // 2
            ):
                half = len(beams) // 2
                return next_tokens(beams[:half], count) + next_tokens(beams[half:], count)
            # The model sees only what precedes a position, so any id can fill the last one.
            feed = self._scoring_feed([encoded] * len(beams), [[*ids, 0] for ids in beams])
            result = graph(("last_ids", "last_log_probabilities"), feed | {"count": count})
            rows = zip(result["last_ids"], result["last_log_probabilities"], strict=True)
            return [
                list(zip(ids.tolist(), log_probabilities.tolist(), strict=True))
                for ids, log_probabilities in rows
            ]

        prompt_length = len(self._prompt_ids(encoded))
        max_steps = self._decoding.extra_length_for(len(encoded)) + len(encoded) - prompt_length
        if beam_size == 1:
            return [greedy_search(next_tokens, max_steps)]

        def score(log_probability: float, length: int) -> float:
            return self._decoding.beam_score(log_probability, prompt_length + length)

        return beam_search(next_tokens, max_steps, beam_size, n_best, score)


def _vectors(outputs: Any, count: int) -> list[list[Hypothesis]]:
    """Return the outputs for a batch of `count` inputs, each flattened into a vector."""
    if count > 1 and np.shape(outputs)[:1] != (count,):
        # The caller then tries the inputs one by one, which works for such a model too.
        raise InputRejectedError("Its output does not have a row for each input.")
    if not np.isfinite(outputs).all():
        raise InputRejectedError("Its output is infinite or NaN.")
    rows = np.reshape(outputs, [count, -1]).tolist()
    return [[Hypothesis([], 0.0, vector=row)] for row in rows]


def _label_set(probabilities: Any) -> Hypothesis:
    """Return the labels that apply, with the log-probability that they do and no other does."""
    applies = probabilities > LABEL_THRESHOLD
    score = np.log(np.where(applies, probabilities, 1 - probabilities), dtype=float).sum()
    return Hypothesis(np.flatnonzero(applies).tolist(), float(score), is_label_set=True)


def _ranked_labels(probabilities: Any, n_best: int) -> list[Hypothesis]:
    """Return the `n_best` likeliest labels with their log-probabilities, best first."""
    scores = np.log(np.maximum(probabilities.astype(float), _MIN_PROBABILITY))
    # With thousands of classes, building every hypothesis would take longer than the model does.
    best = np.argsort(-scores, kind="stable")[:n_best]
    return [Hypothesis([int(n)], float(scores[n])) for n in best]
