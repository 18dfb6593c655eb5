"""The `Engine` interface, the types that engines share, and T2T's greedy and beam search.

The two searches work with any model that can give the likeliest next tokens of a prefix.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

from t2tflow._inference.encoders import EOS_ID
from t2tflow.errors import InputError

Ids = list[int]
# The limit on an input's length. Attention needs memory quadratic in the length.
MAX_TOKENS = 4096
# A multi-label classifier gives each label whose probability is above this.
LABEL_THRESHOLD = 0.5
# Any cores beyond this number parallelize the work within a batch.
MAX_CONCURRENT_BATCHES = 8
# The decode hparam that holds `DecodingOptions.extra_length_ratio`.
EXTRA_LENGTH_RATIO = "t2tflow_extra_length_ratio"
# With such a ratio, the output for the shortest input may still have this many more tokens.
MIN_EXTRA_LENGTH = 12


class EncodedImage(NamedTuple):
    """An image that is ready for the model: its width and height, and its PNG file."""

    size: tuple[int, int]
    png: bytes


EncodedInput = Ids | EncodedImage
IsCancelled = Callable[[], bool]


def never_cancelled() -> bool:
    """Return False. This is the default `is_cancelled` callback."""
    return False


class Hypothesis(NamedTuple):
    """One output of a search, before it is decoded to text."""

    ids: Ids
    """The output's token ids, including the end-of-sequence token if the model produced one."""
    score: float | None
    """The output's score, or None if the model's own decoding method gives none."""
    truncated: bool = False
    """True if the length limit stopped this output, or an unfinished one that scored better."""
    vector: list[float] | None = None
    """The output of a model that gives vectors, which has no ids."""
    is_label_set: bool = False
    """True if `ids` are all the labels that a multi-label classifier gives its input."""


class InputRejectedError(Exception):
    """The model cannot take one of a batch's inputs, and does not say which one."""


class UntrustedCodeError(InputError):
    """Loading an export would run code, and the user has not agreed to that."""

    def __init__(self, cause: str, _remedy: str = "") -> None:
        super().__init__(
            cause,
            "It would run with all your rights. If you trust whoever made the export, give "
            "--trust-code, trust_code=True in Python, or T2TFLOW_TRUST_CODE=1 under MLflow.",
        )


class Engine(Protocol):
    """A runtime for an exported model, which searches for outputs and scores given ones."""

    name: str

    def search(
        self,
        inputs: Sequence[EncodedInput],
        beam_size: int,
        n_best: int,
        is_cancelled: IsCancelled = never_cancelled,
    ) -> list[list[Hypothesis]]:
        """Return the `n_best` outputs of each input, best first.

        For a multi-label classifier, these are single labels, which follow the set that it gives.
        An input's outputs do not depend on the other inputs. A slow search raises `CancelledError`
        soon after `is_cancelled` has returned True.
        """

    def searches_slowly(self, beam_size: int, n_best: int) -> bool:
        """Return True if such a search runs the whole model again for each token."""

    def log_probabilities(
        self, inputs: Sequence[EncodedInput], targets: Sequence[Ids]
    ) -> list[float]:
        """Return the total log-probability of each target, given the corresponding input."""


@dataclass(frozen=True)
class DecodingOptions:
    """The decode hparams that every engine obeys."""

    beam_size: int
    alpha: float
    extra_length: int
    extra_length_ratio: float = 0
    """If not 0, an output may have only this many more tokens for each token of its input."""

    @classmethod
    def from_hparams(cls, decode_hparams: Mapping[str, Any]) -> Self:
        """Return the options in an export's decode hparams."""
        return cls(
            decode_hparams["beam_size"],
            decode_hparams["alpha"],
            decode_hparams["extra_length"],
            decode_hparams.get(EXTRA_LENGTH_RATIO, 0),
        )

    def extra_length_for(self, input_length: int) -> int:
        """Return how many more tokens than an input of this length its output may have."""
        if not self.extra_length_ratio:
            return self.extra_length
        allowed = MIN_EXTRA_LENGTH + int(self.extra_length_ratio * input_length)
        return min(self.extra_length, allowed)

    def reached_length_limit(self, ids: Ids) -> bool:
        """Return True if the output `ids` has no end token because it reached the length limit.

        A shorter output without an end token comes from a model that never produces one.
        """
        return EOS_ID not in ids and len(ids) >= self.extra_length_for(0)

    def beam_score(self, log_probability: float, length: int) -> float:
        """Return the length-normalized score by which T2T ranks finished beams.

        A language model's prompt counts towards `length`.
        """
        return float(log_probability / ((5 + length) / 6) ** self.alpha)


@dataclass(frozen=True)
class ThreadOptions:
    """How an engine uses the CPU cores."""

    count: int | None = None
    """The total number of threads, or None for one on each core."""
    concurrent_batches: bool = True
    """Whether several batches run at the same time.

    Decoding is a chain of small operations, so several batches use the cores better than one.
    """
    extra_batches: int = 0
    """How many more batches may run at once, so that a slow one does not hold up the others."""


# Takes prefixes and a count k. Returns each prefix's k likeliest (token, log-probability) pairs.
NextTokens = Callable[[list[Ids], int], Sequence[Sequence[tuple[int, float]]]]


def greedy_search(next_tokens: NextTokens, max_steps: int) -> Hypothesis:
    """Append the likeliest token until the end token comes or `max_steps` is reached."""
    ids: Ids = []
    total = 0.0
    while len(ids) < max_steps and ids[-1:] != [EOS_ID]:
        ((token, log_probability),) = next_tokens([ids], 1)[0]
        ids = [*ids, token]
        total += log_probability
    return Hypothesis(ids, total, truncated=ids[-1:] != [EOS_ID])


def beam_search(
    next_tokens: NextTokens,
    max_steps: int,
    width: int,
    n_best: int,
    score: Callable[[float, int], float],
) -> list[Hypothesis]:
    """Return the `n_best` outputs of a beam search with `width` beams, best first.

    `score` ranks finished outputs, given their log-probability and length. Outputs that do not
    finish within `max_steps` come last.
    """
    alive: list[tuple[float, Ids]] = [(0.0, [])]
    finished: list[tuple[float, Ids]] = []
    for _ in range(max_steps):
        # Up to half of the extended beams may end here, and a full beam has to remain.
        continuations = next_tokens([ids for _, ids in alive], 2 * width)
        extended = [
            (total + log_probability, [*ids, token])
            for (total, ids), tokens in zip(alive, continuations, strict=True)
            for token, log_probability in tokens
        ]
        extended = sorted(extended, key=_negated_score)[: 2 * width]
        finished += [(score(total, len(ids)), ids) for total, ids in extended if ids[-1] == EOS_ID]
        finished = sorted(finished, key=_negated_score)[:n_best]
        alive = [(total, ids) for total, ids in extended if ids[-1] != EOS_ID][:width]
        # A beam can only lose probability, so its score at the maximum length is an upper bound.
        if not alive or (
            len(finished) == n_best and finished[-1][0] > score(alive[0][0], max_steps)
        ):
            break
    best_unfinished = score(alive[0][0], max(max_steps, 0)) if alive else -math.inf
    hypotheses = [
        Hypothesis(ids, value, truncated=value < best_unfinished) for value, ids in finished
    ]
    return [*hypotheses, *(Hypothesis(ids, total, truncated=True) for total, ids in alive)][:n_best]


def _negated_score(beam: tuple[float, Ids]) -> float:
    """Return the sort key that puts the best of several (score, ids) pairs first."""
    return -beam[0]
