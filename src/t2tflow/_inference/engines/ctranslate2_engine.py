"""The fast engine, which runs a model that was converted to CTranslate2.

The converted model's tokens are T2T's ids, written as decimal numbers.
"""

import json
import platform
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import ctranslate2

from t2tflow._config.cores import core_count
from t2tflow._inference.encoders import EOS_ID
from t2tflow._inference.engines.base import (
    MAX_CONCURRENT_BATCHES,
    MAX_TOKENS,
    DecodingOptions,
    EncodedInput,
    Hypothesis,
    Ids,
    InputRejectedError,
    IsCancelled,
    ThreadOptions,
    never_cancelled,
)
from t2tflow._records.exports import Manifest

# T2T's decoder starts from a vector of zeros, which is the embedding of this id.
START_ID = 0
# A beam that is wider than the vocabulary is filled up with such scores.
_IMPOSSIBLE_SCORE = -1e30
# Attention needs memory quadratic in the length, so long inputs go in small batches.
_TOKENS_PER_BATCH = 2048
_INPUTS_PER_BATCH = 32
_CPU_INFO = Path("/proc/cpuinfo")


def positions_needed(manifest: Manifest) -> int:
    """Return how many position encodings the longest input with its longest output needs."""
    assert manifest.interface
    longest = max(MAX_TOKENS, manifest.interface.max_input_size)
    return longest + DecodingOptions.from_hparams(manifest.decode_hparams).extra_length + 2


class CTranslate2Engine:
    """An `Engine` for translation models and language models in CTranslate2's format."""

    name = "ctranslate2"

    def __init__(self, directory: Path, manifest: Manifest, threads: ThreadOptions) -> None:
        """Load the CTranslate2 model in `directory`, with the decoding settings of its export."""
        assert manifest.interface
        hparams: dict[str, Any] = manifest.hparams
        self._is_language_model = manifest.interface.takes == "prompt"
        self._decoding = DecodingOptions.from_hparams(manifest.decode_hparams)
        self._max_positions = positions_needed(manifest)
        # T2T's graph truncates its input to this length.
        limit = hparams.get(
            "max_target_seq_length" if self._is_language_model else "max_input_seq_length"
        )
        self._max_source_length = limit if limit and limit > 0 else None
        self._sampling = {}
        if hparams.get("sampling_method", "argmax") != "argmax" and hparams["sampling_temp"] > 0:
            self._sampling = {
                "sampling_topk": max(0, hparams.get("sampling_keep_top_k", 0)),
                "sampling_temperature": hparams["sampling_temp"],
            }
        cores = threads.count or core_count()
        batches = min(cores, MAX_CONCURRENT_BATCHES) if threads.concurrent_batches else 1
        model_class = ctranslate2.Generator if self._is_language_model else ctranslate2.Translator
        self._model = model_class(
            str(directory),
            compute_type="default" if _is_int8_arithmetic_exact() else "float32",
            inter_threads=batches + threads.extra_batches,
            intra_threads=cores // batches,
            max_queued_batches=-1,
        )
        vocabularies = (
            ("vocabulary",)
            if self._is_language_model
            else ("source_vocabulary", "target_vocabulary")
        )
        self._vocabulary_sizes = [_vocabulary_size(directory, name) for name in vocabularies]

    def search(
        self,
        inputs: Sequence[EncodedInput],
        beam_size: int,
        n_best: int,
        is_cancelled: IsCancelled = never_cancelled,
    ) -> list[list[Hypothesis]]:
        """Decode all batches concurrently, and return each input's `n_best` outputs."""
        sources = self._prepare_sources(inputs)
        pending: dict[int, Any] = {}
        for indices in self._batch_indices(sources):
            started = self._start_batch([sources[index] for index in indices], beam_size)
            pending |= dict(zip(indices, started, strict=True))
        return [
            self._collect_hypotheses(source, pending[index], beam_size)[:n_best]
            for index, source in enumerate(sources)
        ]

    def searches_slowly(self, beam_size: int, n_best: int) -> bool:
        return False

    def log_probabilities(
        self, inputs: Sequence[EncodedInput], targets: Sequence[Ids]
    ) -> list[float]:
        sources = self._prepare_sources(inputs)
        _check_ids_in_vocabulary(targets, self._vocabulary_sizes[-1])
        options = {
            "max_batch_size": _TOKENS_PER_BATCH // 4,
            "batch_type": "tokens",
            "max_input_length": 0,
        }
        if not self._is_language_model:
            # CTranslate2 adds the end token itself.
            target_tokens = [_ids_to_tokens(target[:-1]) for target in targets]
            results = self._model.score_batch(
                list(map(_ids_to_tokens, sources)), target_tokens, **options
            )
            return [sum(result.log_probs) for result in results]
        texts = [
            _ids_to_tokens([START_ID, *source, *target])
            for source, target in zip(sources, targets, strict=True)
        ]
        if any(len(text) > self._max_positions for text in texts):
            raise InputRejectedError(f"It scores at most {self._max_positions:,} tokens in all.")
        results = self._model.score_batch(texts, **options)
        return [
            sum(result.log_probs[len(source) :])
            for result, source in zip(results, sources, strict=True)
        ]

    def _prepare_sources(self, inputs: Sequence[EncodedInput]) -> list[Ids]:
        """Truncate the inputs as T2T does. Raise `InputRejectedError` for an unknown id."""
        sources = [ids[: self._max_source_length] for ids in cast(Sequence[Ids], inputs)]
        _check_ids_in_vocabulary(sources, self._vocabulary_sizes[0])
        return sources

    def _batch_indices(self, sources: Sequence[Ids]) -> Iterator[list[int]]:
        """Yield batches of indices into `sources`, each of inputs with similar lengths.

        The longest inputs come first, so that no core is left with a long batch at the end.
        """
        groups = defaultdict(list)
        for index in sorted(range(len(sources)), key=lambda index: -len(sources[index])):
            length = len(sources[index])
            # Prompts that share a batch share the step at which their continuation starts.
            groups[length if self._is_language_model else max(length, 63).bit_length()].append(
                index
            )
        for indices in groups.values():
            max_fitting = _TOKENS_PER_BATCH // max(1, len(sources[indices[0]]))
            size = max(1, min(_INPUTS_PER_BATCH, max_fitting))
            yield from (indices[start : start + size] for start in range(0, len(indices), size))

    def _max_steps(self, source: Ids) -> int:
        """Return the largest number of tokens that T2T would generate for `source`."""
        extra_length = self._decoding.extra_length_for(len(source))
        return extra_length + (0 if self._is_language_model else len(source))

    def _start_batch(self, sources: list[Ids], beam_size: int) -> Any:
        """Start decoding a batch in the background, and return a pending result for each source."""
        max_steps = max(1, *map(self._max_steps, sources))
        options = {
            "beam_size": beam_size,
            # CTranslate2's length penalty differs from T2T's, so this class ranks all hypotheses.
            "num_hypotheses": beam_size,
            "length_penalty": 0,
            "return_scores": True,
            "return_end_token": True,
            "asynchronous": True,
            **(self._sampling if beam_size == 1 else {}),
        }
        if self._is_language_model:
            prompts = [_ids_to_tokens([START_ID, *source]) for source in sources]
            return self._model.generate_batch(
                prompts, max_length=max_steps, include_prompt_in_result=False, **options
            )
        return self._model.translate_batch(
            list(map(_ids_to_tokens, sources)),
            max_input_length=0,
            min_decoding_length=0,
            max_decoding_length=max_steps,
            **options,
        )

    def _collect_hypotheses(self, source: Ids, pending: Any, beam_size: int) -> list[Hypothesis]:
        """Wait for one source's result, and return its hypotheses ranked as T2T would."""
        result = pending.result()
        sequences = result.sequences if self._is_language_model else result.hypotheses
        if max(map(len, sequences)) > max(1, self._max_steps(source)):
            # A longer input in the batch gave this one more steps than T2T would, so redo it alone.
            return self._collect_hypotheses(
                source, self._start_batch([source], beam_size)[0], beam_size
            )

        prompt_length = len(source) if self._is_language_model else 0
        outputs = []
        best_unfinished = _IMPOSSIBLE_SCORE
        for tokens, score in zip(sequences, result.scores, strict=True):
            if score < _IMPOSSIBLE_SCORE:
                continue
            ids = list(map(int, tokens))
            has_ended = ids[-1:] == [EOS_ID]
            beam_score = self._decoding.beam_score(score, len(ids) + prompt_length)
            if not has_ended:
                best_unfinished = max(best_unfinished, beam_score)
            outputs.append((has_ended, beam_score if beam_size > 1 and has_ended else score, ids))

        # As in T2T, an output that has ended beats any that has not.
        return [
            Hypothesis(ids, score, truncated=not has_ended or score < best_unfinished)
            for has_ended, score, ids in sorted(outputs, reverse=True)
        ]


def _is_int8_arithmetic_exact() -> bool:
    """Return whether this CPU multiplies 8-bit matrices without saturating.

    An x86 CPU without VNNI adds pairs of products in 16 bits, which can overflow and ruin a
    quantized model's predictions. There, the weights are converted to floats when they are loaded.
    """
    if platform.machine() != "x86_64":
        return True
    return _CPU_INFO.exists() and "vnni" in _CPU_INFO.read_text()


def _ids_to_tokens(ids: Ids) -> list[str]:
    """Return T2T ids as the converted model's tokens, which are the ids in decimal."""
    return list(map(str, ids))


def _vocabulary_size(directory: Path, name: str) -> int:
    """Return the size of the converted model's vocabulary `name`, or else of the shared one."""
    file = directory / f"{name}.json"
    if not file.exists():
        file = directory / "shared_vocabulary.json"
    return len(json.loads(file.read_bytes()))


def _check_ids_in_vocabulary(sequences: Sequence[Ids], vocabulary_size: int) -> None:
    """Raise `InputRejectedError` if any id lies outside the vocabulary.

    CTranslate2 would silently treat such an id as the unknown token.
    """
    if any(ids and not 0 <= min(ids) <= max(ids) < vocabulary_size for ids in sequences):
        raise InputRejectedError(f"It knows only the ids from 0 to {vocabulary_size - 1}.")
