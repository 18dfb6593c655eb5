"""The engine for every model: T2T's own graphs.

The serving graph decodes with the settings that it was exported with. The scoring graph, which only
gives the probabilities of tokens, serves for any others.

An input as the serialized `tf.Example` that T2T's graphs take.
"""

import functools
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numpy as np

from t2tflow._inference.encoders import EOS_ID
from t2tflow._inference.engines.base import (
    Decoding,
    Hypothesis,
    Ids,
    Input,
    IsCancelled,
    Picture,
    beam_search,
    greedy_search,
    never,
)
from t2tflow._inference.engines.saved_graphs import Graph, import_as_a_guest
from t2tflow._records.exports import Interface
from t2tflow.errors import InputError

_FILLER_VALUES = {"int64": 0, "float32": 0.0, "string": b""}
_LIST_KINDS = {float: "float_list", bytes: "bytes_list"}


def fillers_of(interface: Interface) -> dict[str, Sequence[Any]]:
    return {
        name: [_FILLER_VALUES[filler.dtype]] * filler.count
        for name, filler in interface.fillers.items()
        if name != interface.feature
    }


def serialized(features: Mapping[str, Sequence[Any]]) -> bytes:
    example = import_as_a_guest().train.Example()
    for name, values in features.items():
        kind = _LIST_KINDS.get(type(values[0]) if values else int, "int64_list")
        getattr(example.features.feature[name], kind).value.extend(values)
    return bytes(example.SerializeToString())


def as_example(interface: Interface, given: Input) -> bytes:
    features = fillers_of(interface)
    if isinstance(given, Picture):
        return serialized(features | {interface.feature: [given.png], "image/format": [b"png"]})
    return serialized(features | {interface.feature: given})


BATCHES_AT_ONCE = 2
# Attention needs memory in the square of the length, so long inputs go in small batches.
_TOKENS_PER_BATCH = 2048
# What a probability that has underflowed counts as, so that JSON can hold its logarithm.
_LEAST_PROBABILITY = 1e-45

Result = TypeVar("Result")


class TensorFlowEngine:
    name = "tensorflow"

    def __init__(
        self,
        interface: Interface,
        decoding: Decoding,
        serving: Graph,
        load_scoring: Callable[[], Graph] | None = None,
        *,
        side_by_side: bool = True,
    ) -> None:
        self._interface, self._decoding, self._serving = interface, decoding, serving
        self._load_scoring = load_scoring and functools.cache(load_scoring)
        self._loading = threading.Lock()
        self._at_once = BATCHES_AT_ONCE if side_by_side else 1

    def search(
        self,
        inputs: Sequence[Input],
        beam_size: int,
        n_best: int,
        is_cancelled: IsCancelled = never,
    ) -> list[list[Hypothesis]]:
        if not self.searches_slowly(beam_size, n_best):
            found = self._in_batches(
                inputs, lambda places: self._decode([inputs[n] for n in places], n_best)
            )
            return [hypotheses[:n_best] for hypotheses in found]
        graph = self._scoring("search with another beam, or give several answers")
        with ThreadPoolExecutor(self._at_once) as pool:
            search = functools.partial(self._search_one, graph, beam_size, n_best, is_cancelled)
            return list(pool.map(search, inputs))

    def searches_slowly(self, beam_size: int, n_best: int) -> bool:
        held = self._decoding.beam_size if self._interface.returns_beams else 1
        is_as_exported = beam_size == self._decoding.beam_size and n_best <= held
        return not (self._interface.gives_labels or is_as_exported)

    def log_probabilities(self, inputs: Sequence[Input], targets: Sequence[Ids]) -> list[float]:
        if self._interface.gives_labels:
            pairs = zip(self.search(inputs, 1, 1 << 30), targets, strict=True)
            scores = [next((h.score for h in found if h.ids == ids), None) for found, ids in pairs]
            if None in scores:
                raise InputError(
                    "This model decodes in its own way, and gives no probability.",
                    "Ask for its answers alone.",
                )
            return cast(list[float], scores)
        graph = self._scoring("score a text")

        def score(places: list[int]) -> list[float]:
            given = self._feed([inputs[n] for n in places], [targets[n] for n in places])
            each = graph(("log_probabilities",), given)["log_probabilities"]
            return [float(total) for total in each[:, -len(targets[places[0]]) :].sum(1)]

        return self._in_batches(inputs, score, apart=[len(ids) for ids in targets])

    def _scoring(self, purpose: str) -> Graph:
        if self._load_scoring is None:
            raise InputError(
                f"This export cannot {purpose}: it is from an earlier t2tflow, or its model "
                "decodes in a way of its own.",
                "Run `t2tflow export` on its output directory. A model of the second kind takes "
                "--decode-hparams beam_size=N,return_beams=True there.",
            )
        with self._loading:
            return self._load_scoring()

    def _in_batches(
        self,
        inputs: Sequence[Input],
        compute: Callable[[list[int]], Sequence[Result]],
        apart: Sequence[Hashable] | None = None,
    ) -> list[Result]:
        """Only inputs of one shape share a batch. Without padding, none affects another."""
        groups = defaultdict(list)
        for place, given in enumerate(inputs):
            shape = given.size if isinstance(given, Picture) else (len(given),)
            groups[shape, apart and apart[place]].append(place)
        batches = []
        for (shape, _), places in groups.items():
            size = min(self._interface.batch_size, math.ceil(_TOKENS_PER_BATCH / max(1, shape[0])))
            batches += [places[start : start + size] for start in range(0, len(places), size)]
        results: dict[int, Result] = {}
        with ThreadPoolExecutor(self._at_once) as pool:
            for places, computed in zip(batches, pool.map(compute, batches), strict=True):
                results |= zip(places, computed, strict=True)
        return [results[place] for place in range(len(inputs))]

    def _decode(self, inputs: Sequence[Input], n_best: int) -> list[list[Hypothesis]]:
        examples = [as_example(self._interface, given) for given in inputs]
        result = self._serving(("outputs", "scores", "probabilities", "cut"), {"input": examples})
        if "probabilities" in result:
            return [_ranked_labels(row, n_best) for row in result["probabilities"]]
        beams = len(result["outputs"][0]) if self._interface.returns_beams else 1
        outputs = np.reshape(result["outputs"], [len(inputs), beams, -1]).tolist()
        # A model's own way of decoding may give anything under that name.
        scores = np.asarray(result.get("scores", ()))
        if scores.size != len(inputs) * beams or self._interface.gives_labels:
            scores = np.full([len(inputs), beams], None)
        outrun = np.resize(result.get("cut", False), len(inputs)).tolist()
        rows = zip(outputs, scores.reshape([-1, beams]).tolist(), outrun, strict=True)
        return [
            [self._hypothesis(*beam, is_outrun) for beam in zip(ids, each, strict=True)]
            for ids, each, is_outrun in rows
        ]

    def _hypothesis(self, ids: Ids, score: float | None, is_outrun: bool) -> Hypothesis:
        if not self._interface.stops_at_eos:
            return Hypothesis(ids, score)
        until_end = ids[: ids.index(EOS_ID) + 1] if EOS_ID in ids else ids
        return Hypothesis(until_end, score, cut=is_outrun or self._decoding.ran_out(ids))

    def _prompt(self, given: Input) -> Ids:
        return cast(Ids, given) if self._interface.takes == "prompt" else []

    def _feed(self, inputs: Sequence[Input], targets: Sequence[Ids]) -> dict[str, Any]:
        return {
            "input": [as_example(self._interface, given) for given in inputs],
            "targets": [self._prompt(a) + b for a, b in zip(inputs, targets, strict=True)],
        }

    def _search_one(
        self, graph: Graph, beam_size: int, n_best: int, is_cancelled: IsCancelled, given: Input
    ) -> list[Hypothesis]:
        def next_tokens(beams: list[Ids], count: int) -> list[list[tuple[int, float]]]:
            if is_cancelled():
                raise CancelledError
            # The graph computes logits for every token of every beam, so those go in parts.
            if (
                len(beams) > 1
                and len(beams) * (len(given) + len(beams[0])) > _TOKENS_PER_BATCH // 2
            ):
                half = len(beams) // 2
                return next_tokens(beams[:half], count) + next_tokens(beams[half:], count)
            # The model sees only what comes before a place, so any id can stand in the last one.
            feed = self._feed([given] * len(beams), [[*ids, 0] for ids in beams])
            found = graph(("last_ids", "last_log_probabilities"), feed | {"count": count})
            rows = zip(found["last_ids"], found["last_log_probabilities"], strict=True)
            return [list(zip(ids.tolist(), each.tolist(), strict=True)) for ids, each in rows]

        prompt = len(self._prompt(given))
        most_steps = self._decoding.extra_length + len(given) - prompt
        if beam_size == 1:
            return [greedy_search(next_tokens, most_steps)]

        def score(log_probability: float, length: int) -> float:
            return self._decoding.beam_score(log_probability, prompt + length)

        return beam_search(next_tokens, most_steps, beam_size, n_best, score)


def _ranked_labels(probabilities: Any, n_best: int) -> list[Hypothesis]:
    scores = np.log(np.maximum(probabilities.astype(float), _LEAST_PROBABILITY))
    # Of thousands of classes, making all would take longer than the model does.
    best = np.argsort(-scores, kind="stable")[:n_best]
    return [Hypothesis([int(n)], float(scores[n])) for n in best]
