"""An engine that searches only once for each input, however often it is given."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from t2tflow._inference.engines.base import (
    EncodedInput,
    Engine,
    Hypothesis,
    Ids,
    IsCancelled,
    never_cancelled,
)


class CachingEngine:
    """Wraps an `Engine`, and keeps all its search results. Its memory grows without a limit."""

    def __init__(self, engine: Engine) -> None:
        self.name = engine.name
        self._engine = engine
        self._results: dict[tuple[int, int], dict[Hashable, list[Hypothesis]]] = defaultdict(dict)

    def search(
        self,
        inputs: Sequence[EncodedInput],
        beam_size: int,
        n_best: int,
        is_cancelled: IsCancelled = never_cancelled,
    ) -> list[list[Hypothesis]]:
        """Return each input's `n_best` outputs, and search only for inputs that are new."""
        known = self._results[beam_size, n_best]
        new = {tuple(encoded): encoded for encoded in inputs if tuple(encoded) not in known}
        found = self._engine.search(list(new.values()), beam_size, n_best, is_cancelled)
        known.update(zip(new, found, strict=True))
        return [known[tuple(encoded)] for encoded in inputs]

    def searches_slowly(self, beam_size: int, n_best: int) -> bool:
        """Return what the wrapped engine does."""
        return self._engine.searches_slowly(beam_size, n_best)

    def log_probabilities(
        self, inputs: Sequence[EncodedInput], targets: Sequence[Ids]
    ) -> list[float]:
        """Return the wrapped engine's log-probabilities, which are not cached."""
        return self._engine.log_probabilities(inputs, targets)
