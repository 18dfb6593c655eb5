"""Validates and encodes a request's inputs, and estimates their cost, before they are queued."""

import math
import time
from dataclasses import dataclass

from t2tflow._inference.codec import InvalidInputError
from t2tflow._inference.encoders import LabelEncoder
from t2tflow._inference.engines.base import EncodedImage, EncodedInput
from t2tflow._inference.model import MAX_BEAM_SIZE, Model, PreparedInput
from t2tflow._inference.server.protocol import PredictRequest, TooLargeError
from t2tflow._inference.server.settings import (
    DEFAULT_INPUT_TOKENS,
    DEFAULT_SPLIT_TEXT_TOKENS,
    DEFAULT_WHOLE_TEXT_TOKENS,
    ServerSettings,
)
from t2tflow.errors import InputError

# A cost of 1 is that of translating a sentence of this many tokens, with the usual beam.
_SENTENCE_TOKENS = 64
_USUAL_BEAM_SIZE = 4
# Classifying this many tokens, or this many pixels, also has a cost of about 1.
_CLASSIFIED_TOKENS = 128
_CLASSIFIED_PIXELS = 256 * 256
# The factor for a search that runs the whole model again for each token.
_SLOW_SEARCH_COST = 32
# How long one request may occupy an encoding thread before the next one gets it.
_ENCODING_SLICE_SECONDS = 0.01
# A text with more characters than this for each allowed token is refused before it is split.
_MAX_TOKEN_CHARACTERS = 8


@dataclass(frozen=True)
class Admission:
    """The checks of one request against one model."""

    request: PredictRequest
    model: Model
    settings: ServerSettings

    @property
    def max_input_tokens(self) -> int:
        """The maximum number of tokens in one input, with the usual beam."""
        if self.model.translates:
            return self.settings.max_input_tokens or DEFAULT_SPLIT_TEXT_TOKENS
        return self._max_sequence_tokens

    @property
    def _max_sequence_tokens(self) -> int:
        """The maximum number of tokens that the model reads at once, with the usual beam."""
        interface = self.model.codec.interface
        if interface.reads_whole_text:
            return self.settings.max_input_tokens or DEFAULT_WHOLE_TEXT_TOKENS
        # An export that truncates its inputs has a limit of its own.
        return max(self.settings.max_input_tokens or DEFAULT_INPUT_TOKENS, interface.max_input_size)

    @property
    def max_request_tokens(self) -> int:
        """The maximum number of tokens in all inputs of a request, which bounds their memory.

        That is a full queue of the longest inputs, except where an input may be a whole book.
        """
        if self.model.codec.interface.reads_whole_text:
            return max(self.settings.max_queue * DEFAULT_INPUT_TOKENS, self.max_input_tokens)
        return max(self.settings.max_queue * self._max_sequence_tokens, self.max_input_tokens)

    def check_request_tokens(self, tokens: int) -> None:
        """Raise `TooLargeError` if `tokens` are too many for one request."""
        if tokens > self.max_request_tokens:
            raise TooLargeError(
                f"The request has more tokens than the limit of {self.max_request_tokens:,}.",
                "Split it.",
            )

    def check_response_size(self) -> None:
        """Raise `TooLargeError` if the response would have too many candidates.

        The limit is the number that a full queue gives at the maximum beam size.
        """
        count = self.model.beam_and_result_count(self.request.n_best or 1)[1]
        if isinstance(targets := self.model.codec.encoders.get("targets"), LabelEncoder):
            count = min(count, len(targets.labels))
        inputs = len(self.request.values)
        limit = MAX_BEAM_SIZE * self.settings.max_queue
        if inputs > 1 and inputs * count > limit:
            raise TooLargeError(
                f"The request asks for more candidates than the limit of {limit:,}.",
                "Split it, or lower n_best.",
            )

    def encode_some(self, start: int) -> list[PreparedInput]:
        """Encode inputs from index `start` on for one short time slice, and return them.

        At least one input is encoded. The time slices let all requests share the encoding threads.
        """
        deadline = time.monotonic() + _ENCODING_SLICE_SECONDS
        encoded = [self.encode(start)]
        while start + len(encoded) < len(self.request.values) and time.monotonic() < deadline:
            encoded.append(self.encode(start + len(encoded)))
        return encoded

    def encode(self, index: int) -> PreparedInput:
        """Return the input at `index` as the engine takes it.

        Raises `InputError` if the input is invalid or over a limit.
        """
        interface = self.model.codec.interface
        name = self.request.input_name(index)
        model_input = self.request.decode_input(index, images=interface.takes == "image")
        max_characters = _MAX_TOKEN_CHARACTERS * self.max_input_tokens
        if self.model.translates and len(model_input) > max_characters:
            raise self._too_many_tokens_error(name, self.max_input_tokens)
        try:
            if isinstance(model_input, bytes):
                # Only the full install has Pillow, and only it can run an image model.
                from t2tflow._inference.server.images import check_image

                check_image(model_input, interface.picture_side)
            # Encoding stops at the limit. With its end token, such a text is then refused below.
            max_tokens = self.max_input_tokens if interface.reads_whole_text else None
            prepared = self.model.prepare(model_input, max_tokens)
        except InvalidInputError as error:
            raise error.to_input_error(name) from None
        lengths = [len(ids) for ids in prepared.encoded if not isinstance(ids, EncodedImage)]
        for length, usual_limit in (
            (max(lengths, default=0), self._max_sequence_tokens),
            (prepared.size, self.max_input_tokens),
        ):
            # A wider beam lowers the limit.
            if length > (limit := int(usual_limit / self._beam_factor)):
                raise self._too_many_tokens_error(name, limit)
        return prepared

    def cost(self, encoded: EncodedInput) -> int:
        """Estimate the model's work on an input, where translating one sentence costs 1."""
        if isinstance(encoded, EncodedImage):
            cost = math.ceil(math.prod(encoded.size) / _CLASSIFIED_PIXELS)
        elif self.model.codec.interface.gives != "text":
            cost = math.ceil(len(encoded) / _CLASSIFIED_TOKENS)
        else:
            # Each output token attends to all that came before.
            cost = math.ceil(len(encoded) / _SENTENCE_TOKENS) ** 2
        cost = max(1, cost) * math.ceil(self._beam_factor)
        is_slow = self.model.engine.searches_slowly(
            *self.model.beam_and_result_count(self.request.n_best or 1)
        )
        return cost * _SLOW_SEARCH_COST if is_slow else cost

    @property
    def _beam_factor(self) -> float:
        """The ratio of this request's beam size to the usual one, but at least 1."""
        width = self.model.beam_and_result_count(self.request.n_best or 1)[0]
        return max(1, width / max(_USUAL_BEAM_SIZE, self.model.beam_size))

    def _too_many_tokens_error(self, name: str, limit: int) -> InputError:
        """Return the error for the input `name`, which has more tokens than `limit`."""
        if self._beam_factor > 1:
            return InputError(
                f"{name} has more tokens than the limit of {limit:,} for this n_best.",
                "Split it, or lower n_best.",
            )
        return InputError(
            f"{name} has more tokens than the limit of {limit:,}.",
            "Split it, or raise the server's --max-input-tokens.",
        )
