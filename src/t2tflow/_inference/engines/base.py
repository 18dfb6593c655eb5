"""What an engine is.

T2T's beam search over any model that can say which tokens may come next.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

from t2tflow._inference.encoders import EOS_ID
from t2tflow.errors import InputError

Ids = list[int]
# Attention needs memory in the square of the length.
MOST_TOKENS = 4096
# Further cores work within a batch.
MOST_BATCHES_AT_ONCE = 8


class Picture(NamedTuple):
    size: tuple[int, int]
    png: bytes


Input = Ids | Picture
IsCancelled = Callable[[], bool]


def never() -> bool:
    return False


class Hypothesis(NamedTuple):
    ids: Ids
    """With the end token, if it came."""
    score: float | None
    """None if the model's own way of decoding keeps none."""
    cut: bool = False
    """The limit on the length stopped it, or stopped one that was better so far."""


class InputRejectedError(Exception):
    """The model cannot take one of the inputs, and does not say which."""


class UntrustedCodeError(InputError):
    """Loading an export would run code, and the user has not agreed to that."""

    def __init__(self, cause: str, _remedy: str = "") -> None:
        super().__init__(
            cause,
            "It would run with all your rights. If you trust whoever made the export, give "
            "--trust-code, trust_code=True in Python, or T2TFLOW_TRUST_CODE=1 under MLflow.",
        )


class Engine(Protocol):
    name: str

    def search(
        self,
        inputs: Sequence[Input],
        beam_size: int,
        n_best: int,
        is_cancelled: IsCancelled = never,
    ) -> list[list[Hypothesis]]:
        """Return the best outputs of each input, best first. None depends on the other inputs.

        A slow search raises `CancelledError` soon after `is_cancelled` has returned True.
        """

    def searches_slowly(self, beam_size: int, n_best: int) -> bool:
        """Return True if such a search runs the whole model again for each token."""

    def log_probabilities(self, inputs: Sequence[Input], targets: Sequence[Ids]) -> list[float]: ...


@dataclass(frozen=True)
class Decoding:
    """The decode hparams that every engine obeys."""

    beam_size: int
    alpha: float
    extra_length: int

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        return cls(values["beam_size"], values["alpha"], values["extra_length"])

    def ran_out(self, ids: Ids) -> bool:
        """A shorter output without an end is that of a model which writes none."""
        return EOS_ID not in ids and len(ids) >= self.extra_length

    def beam_score(self, log_probability: float, length: int) -> float:
        """What T2T ranks finished beams by. A prompt counts towards the length."""
        return float(log_probability / ((5 + length) / 6) ** self.alpha)


@dataclass(frozen=True)
class Threads:
    count: int | None = None
    """None for one a core."""
    side_by_side: bool = True
    """Decoding is a chain of small operations, so several batches use cores better than one."""
    spare: int = 0
    """How many more batches may be under way, so that a slow one does not hold up the others."""


# For each of some beginnings, so many of its likeliest next tokens with their log-probabilities.
NextTokens = Callable[[list[Ids], int], Sequence[Sequence[tuple[int, float]]]]


def greedy_search(next_tokens: NextTokens, most_steps: int) -> Hypothesis:
    ids: Ids = []
    total = 0.0
    while len(ids) < most_steps and ids[-1:] != [EOS_ID]:
        ((token, log_probability),) = next_tokens([ids], 1)[0]
        ids, total = [*ids, token], total + log_probability
    return Hypothesis(ids, total, cut=ids[-1:] != [EOS_ID])


def beam_search(
    next_tokens: NextTokens,
    most_steps: int,
    width: int,
    n_best: int,
    score: Callable[[float, int], float],
) -> list[Hypothesis]:
    """`score` ranks by log-probability and length. Those that never end come last."""
    alive: list[tuple[float, Ids]] = [(0.0, [])]
    ended: list[tuple[float, Ids]] = []
    for _ in range(most_steps):
        # Up to half of them may end here, and a full beam has to remain.
        options = next_tokens([ids for _, ids in alive], 2 * width)
        longer = [
            (total + log_probability, [*ids, token])
            for (total, ids), following in zip(alive, options, strict=True)
            for token, log_probability in following
        ]
        longer = sorted(longer, key=_worst_last)[: 2 * width]
        ended += [(score(total, len(ids)), ids) for total, ids in longer if ids[-1] == EOS_ID]
        ended = sorted(ended, key=_worst_last)[:n_best]
        alive = [(total, ids) for total, ids in longer if ids[-1] != EOS_ID][:width]
        # A beam only loses probability, and gains at most the longest one's allowance.
        if not alive or (len(ended) == n_best and ended[-1][0] > score(alive[0][0], most_steps)):
            break
    leading = score(alive[0][0], max(most_steps, 0)) if alive else -math.inf
    found = [Hypothesis(ids, value, cut=value < leading) for value, ids in ended]
    return [*found, *(Hypothesis(ids, total, cut=True) for total, ids in alive)][:n_best]


def _worst_last(beam: tuple[float, Ids]) -> float:
    return -beam[0]
