"""The fast engine. Its tokens are T2T's ids, written as numbers."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import ctranslate2

from t2tflow._config.cores import core_count
from t2tflow._inference.encoders import EOS_ID
from t2tflow._inference.engines.base import (
    MOST_BATCHES_AT_ONCE,
    MOST_TOKENS,
    Decoding,
    Hypothesis,
    Ids,
    Input,
    InputRejectedError,
    IsCancelled,
    Threads,
    never,
)
from t2tflow._records.exports import Manifest

# T2T's decoder starts from zeros, which is what it looks this id up as.
START_ID = 0
# A beam that is wider than the vocabulary is filled up with such scores.
_IMPOSSIBLE = -1e30
# Attention needs memory in the square of the length, so long inputs go in small batches.
_TOKENS_PER_BATCH, _INPUTS_PER_BATCH = 2048, 32


def positions_needed(manifest: Manifest) -> int:
    """For the longest input with the longest answer."""
    assert manifest.interface
    longest = max(MOST_TOKENS, manifest.interface.max_input_size)
    return longest + Decoding.of(manifest.decode_hparams).extra_length + 2


class CTranslate2Engine:
    name = "ctranslate2"

    def __init__(self, directory: Path, manifest: Manifest, threads: Threads) -> None:
        assert manifest.interface
        hparams: dict[str, Any] = manifest.hparams
        self._continues = manifest.interface.takes == "prompt"
        self._decoding = Decoding.of(manifest.decode_hparams)
        self._positions = positions_needed(manifest)
        # T2T's graph cuts its input so.
        cut = hparams.get("max_target_seq_length" if self._continues else "max_input_seq_length")
        self._cut_at = cut if cut and cut > 0 else None
        self._sampling = {}
        if hparams.get("sampling_method", "argmax") != "argmax" and hparams["sampling_temp"] > 0:
            self._sampling = {
                "sampling_topk": max(0, hparams.get("sampling_keep_top_k", 0)),
                "sampling_temperature": hparams["sampling_temp"],
            }
        cores = threads.count or core_count()
        at_once = min(cores, MOST_BATCHES_AT_ONCE) if threads.side_by_side else 1
        self._model = (ctranslate2.Generator if self._continues else ctranslate2.Translator)(
            str(directory),
            inter_threads=at_once + threads.spare,
            intra_threads=cores // at_once,
            max_queued_batches=-1,
        )
        sides = ("vocabulary",) if self._continues else ("source_vocabulary", "target_vocabulary")
        self._known = [_vocabulary_size(directory, side) for side in sides]

    def search(
        self,
        inputs: Sequence[Input],
        beam_size: int,
        n_best: int,
        is_cancelled: IsCancelled = never,
    ) -> list[list[Hypothesis]]:
        sources = self._sources(inputs)
        pending: dict[int, Any] = {}
        for places in self._batches(sources):
            started = self._start([sources[place] for place in places], beam_size)
            pending |= dict(zip(places, started, strict=True))
        return [
            self._finish(source, pending[place], beam_size)[:n_best]
            for place, source in enumerate(sources)
        ]

    def searches_slowly(self, beam_size: int, n_best: int) -> bool:
        return False

    def log_probabilities(self, inputs: Sequence[Input], targets: Sequence[Ids]) -> list[float]:
        sources = self._sources(inputs)
        _require_known(targets, self._known[-1])
        options = {
            "max_batch_size": _TOKENS_PER_BATCH // 4,
            "batch_type": "tokens",
            "max_input_length": 0,
        }
        if not self._continues:
            # It adds the end token itself.
            answers = [_tokens(target[:-1]) for target in targets]
            results = self._model.score_batch(list(map(_tokens, sources)), answers, **options)
            return [sum(result.log_probs) for result in results]
        texts = [_tokens([START_ID, *a, *b]) for a, b in zip(sources, targets, strict=True)]
        if any(len(text) > self._positions for text in texts):
            raise InputRejectedError(f"It scores at most {self._positions:,} tokens in all.")
        results = self._model.score_batch(texts, **options)
        return [sum(r.log_probs[len(s) :]) for r, s in zip(results, sources, strict=True)]

    def _sources(self, inputs: Sequence[Input]) -> list[Ids]:
        sources = [ids[: self._cut_at] for ids in cast(Sequence[Ids], inputs)]
        _require_known(sources, self._known[0])
        return sources

    def _batches(self, sources: Sequence[Ids]) -> Iterator[list[int]]:
        """Places of inputs of like length. Longest first, so that no core ends on a long one."""
        groups = defaultdict(list)
        for place in sorted(range(len(sources)), key=lambda place: -len(sources[place])):
            length = len(sources[place])
            # Prompts that share a batch share the step at which their continuation starts.
            groups[length if self._continues else max(length, 63).bit_length()].append(place)
        for places in groups.values():
            fitting = _TOKENS_PER_BATCH // max(1, len(sources[places[0]]))
            size = max(1, min(_INPUTS_PER_BATCH, fitting))
            yield from (places[start : start + size] for start in range(0, len(places), size))

    def _most_steps(self, source: Ids) -> int:
        return self._decoding.extra_length + (0 if self._continues else len(source))

    def _start(self, sources: list[Ids], beam_size: int) -> Any:
        most = max(1, *map(self._most_steps, sources))
        options = {
            "beam_size": beam_size,
            # Its length penalty is not T2T's, so all that have finished are ranked here.
            "num_hypotheses": beam_size,
            "length_penalty": 0,
            "return_scores": True,
            "return_end_token": True,
            "asynchronous": True,
            **(self._sampling if beam_size == 1 else {}),
        }
        if self._continues:
            prompts = [_tokens([START_ID, *source]) for source in sources]
            return self._model.generate_batch(
                prompts, max_length=most, include_prompt_in_result=False, **options
            )
        return self._model.translate_batch(
            list(map(_tokens, sources)),
            max_input_length=0,
            min_decoding_length=0,
            max_decoding_length=most,
            **options,
        )

    def _finish(self, source: Ids, pending: Any, beam_size: int) -> list[Hypothesis]:
        result = pending.result()
        sequences = result.sequences if self._continues else result.hypotheses
        if max(map(len, sequences)) > max(1, self._most_steps(source)):
            # A longer neighbour has lent it more steps than T2T would give it.
            return self._finish(source, self._start([source], beam_size)[0], beam_size)
        found, leading = [], _IMPOSSIBLE
        for tokens, score in zip(sequences, result.scores, strict=True):
            if score < _IMPOSSIBLE:
                continue
            ids = list(map(int, tokens))
            has_ended = ids[-1:] == [EOS_ID]
            ranked = self._decoding.beam_score(score, len(ids) + self._continues * len(source))
            leading = leading if has_ended else max(leading, ranked)
            found.append((has_ended, ranked if beam_size > 1 and has_ended else score, ids))
        # As in T2T, one that has ended beats any that has not.
        return [
            Hypothesis(ids, score, cut=not has_ended or score < leading)
            for has_ended, score, ids in sorted(found, reverse=True)
        ]


def _tokens(ids: Ids) -> list[str]:
    return list(map(str, ids))


def _vocabulary_size(directory: Path, side: str) -> int:
    own, shared = directory / f"{side}.json", directory / "shared_vocabulary.json"
    return len(json.loads((own if own.exists() else shared).read_bytes()))


def _require_known(sequences: Sequence[Ids], count: int) -> None:
    """CTranslate2 would take any other id for the unknown token, without a word."""
    if any(ids and not 0 <= min(ids) <= max(ids) < count for ids in sequences):
        raise InputRejectedError(f"It knows only the ids from 0 to {count - 1}.")
