"""A loaded model, which joins a codec and an engine to predict and to score.

Each input gets its own outcome, a result or an `InvalidInputError`, so that one bad input does not
fail the others in its batch.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

from t2tflow._config.outputs import PairSide, split_labels
from t2tflow._inference.codec import Codec, InvalidInputError, ModelInput, TruncatedIds, strip_text
from t2tflow._inference.engines.base import (
    EncodedInput,
    Engine,
    Hypothesis,
    Ids,
    InputRejectedError,
    IsCancelled,
    never_cancelled,
)
from t2tflow._inference.features import check_side
from t2tflow._inference.predictions import (
    BLANK_CANDIDATE,
    Candidate,
    Flag,
    find_loop,
    format_vector,
    make_candidate,
)
from t2tflow._inference.translation.translator import Layout, TextHandler, Translator
from t2tflow.errors import InputError

# A beam's memory grows with its width.
MAX_BEAM_SIZE = 64

Raw = TypeVar("Raw")
Encoded = TypeVar("Encoded")
Result = TypeVar("Result")
# An input's candidates, best first, or the reason why it has none.
Outcome = list[Candidate] | InvalidInputError

# The inputs that are predicted at once: few enough for a progress bar to move, and enough to sort
# into batches by length. Batches decide the last digits of scores, so all commands use one size.
CHUNK_SIZE = 2000


class PreparedInput(NamedTuple):
    """An input that is ready for the engine."""

    encoded: Sequence[EncodedInput] = ()
    """What the engine gets: the whole input, each of its sentences, or nothing for a blank text."""
    layout: Layout | None = None
    """How a translator puts the sentences together again."""

    @property
    def size(self) -> int:
        """The number of its tokens and protected spans."""
        tokens = sum(len(ids) for ids in self.encoded if isinstance(ids, list))
        return tokens + (self.layout.num_spans if self.layout else 0)


@dataclass(frozen=True)
class Model:
    """An export that is ready to predict. `beam_size` is the default width of its search."""

    codec: Codec
    engine: Engine
    beam_size: int
    handler: TextHandler | None = None
    """What handles real text. Without one, the model gets each input as it is."""
    max_read_tokens: int | None = None
    """The length to which T2T's graph truncates an input, if an hparam says so."""

    @property
    def translates(self) -> bool:
        """Whether the model was trained on translations, and handles real text accordingly."""
        return isinstance(self.handler, Translator)

    def to_json(self, candidate: Candidate) -> object:
        """Return a prediction as JSON holds it: as a text, or an array of numbers or of labels."""
        if self.codec.interface.gives_label_sets:
            return split_labels(candidate.text)
        if self.codec.interface.gives_vectors:
            # An empty cell of a table has no prediction.
            return json.loads(candidate.text or "null")
        return candidate.text

    def ranking(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Return what to list as an input's candidates: without a set of labels that leads them."""
        return list(candidates[1:] if self.codec.interface.gives_label_sets else candidates)

    def with_side(self, side: PairSide) -> Self:
        """Return a model on the same weights that embeds texts as `side`, or raise InputError."""
        check_side(self.codec.interface, side)
        if side == self.codec.side:
            return self
        return replace(self, codec=replace(self.codec, side=side))

    def predict(
        self, inputs: Sequence[ModelInput], n_best: int | None = 1, *, scored: bool = False
    ) -> list[Outcome]:
        """Return each input's `n_best` candidates, best first, or the reason why it was rejected.

        If `n_best` is None, all labels or the whole beam are returned. A blank text gets one empty
        candidate, or its vector. Unless `scored`, a score that would cost a second pass of the
        model is NaN. For a multi-label classifier, the first candidate is its set of labels, and
        the `n_best` single labels follow.
        """
        # This rejects an invalid `n_best` before any input is encoded.
        self.beam_and_result_count(n_best)

        def compute(prepared: Sequence[PreparedInput]) -> list[Outcome]:
            encoded = [each for item in prepared for each in item.encoded]
            outcomes = iter(self.search(encoded, n_best, scored=scored))
            return [self.assemble(item, outcomes) for item in prepared]

        return _encode_and_compute(inputs, self.prepare, compute)

    def prepare(self, model_input: ModelInput, max_tokens: int | None = None) -> PreparedInput:
        """Encode an input for `search`, as `Codec.encode` does, or raise `InvalidInputError`."""
        if is_blank(model_input) and not self.codec.interface.gives_vectors:
            return PreparedInput()
        if self.handler and isinstance(model_input, str):
            layout = self.handler.lay_out(model_input)
            return PreparedInput(list(map(self.codec.encode, layout.model_inputs)), layout)
        return PreparedInput([self.codec.encode(model_input, max_tokens)])

    def search(
        self,
        inputs: Sequence[EncodedInput],
        n_best: int | None,
        *,
        scored: bool,
        is_cancelled: IsCancelled = never_cancelled,
    ) -> list[Outcome]:
        """Return the candidates of each encoded input, or the reason why the engine rejects it."""
        width, count = self.beam_and_result_count(n_best)

        def compute(batch: Sequence[EncodedInput]) -> list[list[Candidate]]:
            results = self.engine.search(batch, width, count, is_cancelled)
            if scored:
                results = self._fill_missing_scores(batch, results)
            return [
                [self._to_candidate(hypothesis, encoded) for hypothesis in hypotheses]
                for encoded, hypotheses in zip(batch, results, strict=True)
            ]

        return _compute_isolating_rejects(inputs, compute)

    def assemble(self, prepared: PreparedInput, outcomes: Iterator[Outcome]) -> Outcome:
        """Return an input's candidates, taking what `search` gave for it from `outcomes`."""
        results = []
        for outcome in [next(outcomes) for _ in prepared.encoded]:
            if isinstance(outcome, InvalidInputError):
                return outcome
            results.append(outcome)
        if self.handler and prepared.layout:
            return self.handler.assemble(prepared.layout, results)
        return results[0] if results else [BLANK_CANDIDATE]

    def score(self, pairs: Sequence[tuple[ModelInput, str]]) -> list[float | InvalidInputError]:
        """Return the log-probability of each (input, target text) pair, or why it was rejected."""
        if self.codec.interface.gives_vectors:
            raise InputError("This model gives vectors, and no probabilities.", "Use `embed`.")
        if self.codec.interface.gives_label_sets:
            raise InputError("This model scores each label by itself.", "Use `candidates`.")

        def compute(encoded: Sequence[tuple[EncodedInput, Ids]]) -> list[float]:
            return self.engine.log_probabilities(
                [source for source, _ in encoded], [target for _, target in encoded]
            )

        return _encode_and_compute(
            pairs,
            lambda pair: self.codec.encode_pair(*pair),
            lambda encoded: _compute_isolating_rejects(encoded, compute),
        )

    def beam_and_result_count(self, n_best: int | None) -> tuple[int, int]:
        """Return the beam size to search with for `n_best`, and the number of candidates to keep.

        Raises `InputError` if `n_best` is out of range.
        """
        if n_best is not None and n_best < 1:
            raise InputError(f"{n_best} candidates were requested.", "Ask for 1 or more.")
        if self.codec.interface.gives_labels:
            return 1, n_best or 1 << 30
        if self.codec.interface.gives_vectors:
            if n_best and n_best > 1:
                raise InputError("This model gives one vector for each input.", "Ask for one.")
            return 1, 1
        if n_best and n_best > max(MAX_BEAM_SIZE, self.beam_size):
            raise InputError(
                f"{n_best} candidates were requested.", f"Ask for at most {MAX_BEAM_SIZE}."
            )
        return max(self.beam_size, n_best or 1), n_best or self.beam_size

    def _to_candidate(self, hypothesis: Hypothesis, encoded: EncodedInput) -> Candidate:
        """Decode an engine's hypothesis for the input `encoded` into a `Candidate`."""
        score = math.nan if hypothesis.score is None else hypothesis.score
        interface = self.codec.interface
        is_partly_read = isinstance(encoded, TruncatedIds) or (
            isinstance(encoded, list) and len(encoded) > (self.max_read_tokens or math.inf)
        )
        if hypothesis.vector is not None:
            flags = [Flag.INPUT_TRUNCATED] if is_partly_read else []
            return make_candidate(format_vector(hypothesis.vector), score, flags)

        decode = self.codec.decode_label_set if hypothesis.is_label_set else self.codec.decode
        text = decode(hypothesis.ids)
        if interface.gives_labels:
            flags = [Flag.PARTLY_READ] if is_partly_read else []
            return make_candidate(text, score, flags, cut=is_partly_read)

        is_cut = hypothesis.truncated and interface.stops_at_eos
        flags = [Flag.TRUNCATED] if is_cut else []
        ids = hypothesis.ids
        while loop := self._find_unwanted_loop(ids, encoded):
            ids = [*ids[: loop.start], *ids[loop.stop :]]
        if len(ids) < len(hypothesis.ids):
            text, flags = self.codec.decode(ids), [Flag.LOOP]
        elif is_cut and find_loop(hypothesis.ids):
            # Any model may have been taught to repeat itself, but not without end.
            flags.append(Flag.LOOP)
        if interface.takes == "text" and not text.strip():
            flags.append(Flag.EMPTY)
        if is_partly_read:
            flags.append(Flag.INPUT_TRUNCATED)
        return make_candidate(text, score, flags, cut=is_cut)

    def _find_unwanted_loop(self, ids: Ids, encoded: EncodedInput) -> range | None:
        """Return where a translation loops, unless its input does too, or it is a long number."""
        loop = find_loop(ids) if self.translates else None
        if not loop or (isinstance(encoded, list) and find_loop(encoded)):
            return None
        return None if self.codec.decode(ids[loop.start : loop.stop]).isdecimal() else loop

    def _fill_missing_scores(
        self, inputs: Sequence[EncodedInput], results: list[list[Hypothesis]]
    ) -> list[list[Hypothesis]]:
        """Return `results` with a score on each hypothesis, running a scoring pass if any lacks
        one.

        Only greedy decoding omits scores, so in that case each input has a single hypothesis.
        """
        if all(hypotheses[0].score is not None for hypotheses in results):
            return results
        best = [hypotheses[0] for hypotheses in results]
        scores = self.engine.log_probabilities(inputs, [hypothesis.ids for hypothesis in best])
        return [
            [hypothesis._replace(score=score)]
            for hypothesis, score in zip(best, scores, strict=True)
        ]


def max_read_tokens(hparams: Mapping[str, object]) -> int | None:
    """Return the length to which a model with these hparams truncates its inputs, or None."""
    limit = hparams.get("max_input_seq_length")
    return limit if isinstance(limit, int) and limit > 0 else None


def require_results(
    outcomes: Sequence[Result | InvalidInputError], noun: str = "Input"
) -> list[Result]:
    """Return `outcomes` if all are results, or raise `InputError` for the first rejected input.

    The message names that input by `noun` and its 1-based number, such as "Input 3".
    """
    results = []
    for number, outcome in enumerate(outcomes, 1):
        if isinstance(outcome, InvalidInputError):
            raise outcome.to_input_error(f"{noun} {number}")
        results.append(outcome)
    return results


def is_blank(model_input: ModelInput) -> bool:
    """Return True for a text that is empty or only whitespace."""
    return isinstance(model_input, str) and not strip_text(model_input)


def _encode_and_compute(
    items: Sequence[Raw],
    encode: Callable[[Raw], Encoded],
    compute: Callable[[Sequence[Encoded]], Sequence[Result | InvalidInputError]],
) -> list[Result | InvalidInputError]:
    """Encode each item, and call `compute` once on all those that could be encoded.

    Return one outcome for each item, in order. An item that cannot be encoded gets its error.
    """
    encoded = []
    errors = {}
    for index, item in enumerate(items):
        try:
            encoded.append(encode(item))
        except InvalidInputError as error:
            errors[index] = error

    computed = iter(compute(encoded))
    return [errors.get(index) or next(computed) for index in range(len(items))]


def _compute_isolating_rejects(
    batch: Sequence[Encoded], compute: Callable[[Sequence[Encoded]], Sequence[Result]]
) -> list[Result | InvalidInputError]:
    """Return `compute(batch)`, with an `InvalidInputError` for each input that the engine rejects.

    An engine rejects a batch as a whole, so the batch is bisected until the bad inputs are alone.
    """
    try:
        return [*compute(batch)] if batch else []
    except InputRejectedError as error:
        if half := len(batch) // 2:
            return _compute_isolating_rejects(batch[:half], compute) + _compute_isolating_rejects(
                batch[half:], compute
            )
        remedy = (
            "Give inputs like those that it was trained on: images of the same size, "
            "or tokens that it knows."
        )
        return [InvalidInputError(f"is refused by the model. {error}", remedy)]
