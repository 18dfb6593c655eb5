"""What an engine is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

from t2tflow._inference.text.encoders import EOS_ID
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
