"""Encodes a request's inputs and works out what they will cost, before the model sees any."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

from t2tflow._inference.codec import RefusalError
from t2tflow._inference.encoders import LabelEncoder
from t2tflow._inference.engines.base import Input, Picture
from t2tflow._inference.model import WIDEST_BEAM, Model, is_blank
from t2tflow._inference.server.protocol import PredictRequest, TooLargeError
from t2tflow._inference.server.settings import Settings
from t2tflow.errors import InputError

# A cost of 1 is that of translating a sentence of this many tokens, with the usual beam.
_SENTENCE_TOKENS = 64
_USUAL_BEAM = 4
# What else costs about as much.
_CLASSIFIED_TOKENS = 128
_CLASSIFIED_PIXELS = 256 * 256
_SLOW_SEARCH_COST = 32
_TURN_SECONDS = 0.01


@dataclass(frozen=True)
class Admission:
    """The checks of one request against one model."""

    request: PredictRequest
    model: Model
    settings: Settings

    def check_response_size(self) -> None:
        """Refuse a request for more candidates than a full queue at the widest beam gives."""
        count = self.model.widths(self.request.n_best or 1)[1]
        if isinstance(targets := self.model.codec.encoders["targets"], LabelEncoder):
            count = min(count, len(targets.labels))
        inputs, limit = len(self.request.values), WIDEST_BEAM * self.settings.max_queue
        if inputs > 1 and inputs * count > limit:
            raise TooLargeError(
                f"The request asks for more candidates than the limit of {limit:,}.",
                "Split it, or lower n_best.",
            )

    def encode_some(self, start: int) -> list[Input | None]:
        """Encode the inputs from `start` on for a moment, so that all requests take turns."""
        deadline, encoded = time.monotonic() + _TURN_SECONDS, [self.encode(start)]
        while start + len(encoded) < len(self.request.values) and time.monotonic() < deadline:
            encoded.append(self.encode(start + len(encoded)))
        return encoded

    def encode(self, place: int) -> Input | None:
        """Return an input as the model takes it, or None for a blank one."""
        interface, name = self.model.codec.interface, self.request.name_of(place)
        given = self.request.question(place, pictures=interface.takes == "image")
        if is_blank(given):
            return None
        try:
            if isinstance(given, bytes):
                # Only the full install has Pillow, and only it can run an image model.
                from t2tflow._inference.server.images import check_image

                check_image(given, interface.picture_side)
            encoded = self.model.codec.encode(given)
        except RefusalError as refusal:
            raise refusal.about(name) from None
        if not isinstance(encoded, Picture):
            self._check_length(name, encoded)
        return encoded

    def cost(self, encoded: Input | None) -> int:
        """Return the model's work on an input, in sentences."""
        if encoded is None:
            return 1
        if isinstance(encoded, Picture):
            cost = math.ceil(math.prod(encoded.size) / _CLASSIFIED_PIXELS)
        elif self.model.codec.interface.gives_labels:
            cost = math.ceil(len(encoded) / _CLASSIFIED_TOKENS)
        else:
            # Each output token attends to all that came before.
            cost = math.ceil(len(encoded) / _SENTENCE_TOKENS) ** 2
        cost = max(1, cost) * math.ceil(self._widening)
        is_slow = self.model.engine.searches_slowly(*self.model.widths(self.request.n_best or 1))
        return cost * _SLOW_SEARCH_COST if is_slow else cost

    @property
    def _widening(self) -> float:
        """How many times as wide as the usual beam `n_best` makes the search. It is at least 1."""
        width = self.model.widths(self.request.n_best or 1)[0]
        return max(1, width / max(_USUAL_BEAM, self.model.beam_size))

    def _check_length(self, name: str, ids: Sequence[int]) -> None:
        # An export that truncates its inputs has a limit of its own.
        longest = max(self.settings.max_input_tokens, self.model.codec.interface.max_input_size)
        limit = int(longest / self._widening)
        if len(ids) > limit and self._widening > 1:
            raise InputError(
                f"{name} has more tokens than the limit of {limit:,} for this n_best.",
                "Split it, or lower n_best.",
            )
        if len(ids) > limit:
            raise InputError(
                f"{name} has more tokens than the limit of {limit:,}.",
                "Split it, or raise the server's --max-input-tokens.",
            )
