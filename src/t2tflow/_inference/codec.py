"""Encodes inputs as token ids or images, and decodes model outputs as text."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

from t2tflow._config.outputs import PairSide, join_labels
from t2tflow._config.text import normalize_text
from t2tflow._data.readers.limits import MAX_CHARACTERS
from t2tflow._inference.encoders import EOS_ID, Encoder, LabelEncoder, SubwordEncoder
from t2tflow._inference.engines.base import MAX_TOKENS, EncodedImage, EncodedInput, Ids
from t2tflow._records.exports import Interface
from t2tflow.errors import InputError

# An input before encoding: a text, or the path or the content of an image file.
ModelInput = str | bytes

# No subword is longer, so text beyond this many characters for each needed token is not encoded.
MAX_CHARACTERS_PER_TOKEN = 200
_LINE_BREAKS = re.compile(r"[\r\n]+")


class InvalidInputError(Exception):
    """The reason why the model cannot take one input.

    `problem` is a sentence without its subject, such as "has too many pixels.", because only the
    caller knows what to call the input.
    """

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy

    def to_input_error(self, subject: str) -> InputError:
        """Return the error for the user, with the input named as `subject`, such as "Line 3"."""
        return InputError(f"{subject} {self.problem}", self.remedy)


def too_many_characters_error() -> InvalidInputError:
    """Return the error for a text that is too long even for a model that takes whole documents."""
    problem = f"is longer than the limit of {MAX_CHARACTERS:,} characters."
    return InvalidInputError(problem, "Split it.")


class TruncatedIds(list[int]):
    """The token ids of the beginning of a text, whose rest has been left out."""


def strip_text(text: str) -> str:
    """Return `text` without a leading byte-order mark and without surrounding whitespace.

    A file that is read as plain UTF-8 keeps its byte-order mark on the first line.
    """
    return text.removeprefix("\ufeff").strip()


@dataclass(frozen=True)
class Codec:
    """Converts between the user's texts or images and what an engine takes and returns."""

    interface: Interface
    encoders: Mapping[str, Encoder]
    """The text encoder of each of the interface's `text_features`."""
    truncate_at: int | None = None
    """Truncate a long input to this many tokens. If None, an input that is too long is rejected."""
    writes_scores: bool = False
    """T2T's `write_beam_scores`: in a line of output, each candidate is followed by its score."""
    side: PairSide = "query"
    """What an embedding model takes its texts for."""

    @property
    def _prompt(self) -> str:
        """What an embedding model expects before each text, such as "query: "."""
        retrieval = self.interface.retrieval
        return retrieval.prompts.get(self.side, "") if retrieval else ""

    @property
    def _truncation_length(self) -> int | None:
        """The number of tokens to which inputs are truncated, or None if they are not truncated."""
        max_input_size = self.interface.max_input_size
        return max_input_size - 1 if max_input_size > 0 else self.truncate_at

    def encode(self, model_input: ModelInput, max_tokens: int | None = None) -> EncodedInput:
        """Encode one input for the engine, or raise `InvalidInputError`.

        A text ends with the end-of-sequence token, and a language model's prompt does not. A prompt
        of unsegmented text also leaves its last word open, for the model to continue.
        A text that is truncated, to `max_tokens` if that is given, is returned as `TruncatedIds`.
        """
        interface = self.interface
        if interface.takes == "image":
            return self._encode_image(model_input)
        if isinstance(model_input, bytes):
            raise InvalidInputError("is bytes, and this model takes text.", "Decode it.")

        if interface.reads_whole_text and len(model_input) > MAX_CHARACTERS:
            raise too_many_characters_error()

        ids = self._tokenize(interface.feature, model_input, max_tokens or self._truncation_length)
        if interface.takes == "text":
            ids.append(EOS_ID)
            return ids

        end = interface.open_end
        if end and ids[-1:] == [end.token] and re.match(end.after, strip_text(model_input)[-1:]):
            return ids[:-1]
        return ids

    def encode_pair(self, model_input: ModelInput, target: str) -> tuple[EncodedInput, Ids]:
        """Encode an input and the target text that is to be scored for it.

        If the prompt leaves its last word open and the target does not continue that word, the
        target's ids start with the token that closes the word.
        """
        encoded = self.encode(model_input)
        target_ids = self.encode_target(target)
        end = self.interface.open_end
        if end and isinstance(model_input, str):
            last_character = strip_text(model_input)[-1:]
            next_character = target[:1]
            continues_word = (
                next_character.strip() and next_character.isalnum() == last_character.isalnum()
            )
            if not continues_word and encoded != self._tokenize(
                "targets", model_input, self._truncation_length
            ):
                return encoded, [end.token, *target_ids]
        return encoded, target_ids

    def encode_target(self, text: str) -> Ids:
        """Return the ids that the model would output for a text or label.

        Raises `InvalidInputError` if the model cannot produce the text or lacks the label.
        """
        if not self.interface.gives_labels:
            ids = self._tokenize("targets", text, None)
            return [*ids, EOS_ID] if self.interface.stops_at_eos else ids
        try:
            return self.encoders["targets"].encode(text)
        except (KeyError, ValueError):
            raise InvalidInputError(
                f"has the label {text[:200]!r}, which this model lacks.",
                "Give one of those that `candidates` lists.",
            ) from None

    def decode(self, ids: Ids) -> str:
        """Return the model's output `ids` as one line of text, or as a label."""
        self._check_output_ids(ids)
        if self.interface.stops_at_eos and EOS_ID in ids:
            ids = ids[: ids.index(EOS_ID)]
        text = str(self.encoders["targets"].decode(ids))
        # A prediction is one line of valid Unicode, whatever the model generates.
        return _LINE_BREAKS.sub(" ", text).encode(errors="replace").decode()

    def decode_label_set(self, ids: Ids) -> str:
        """Return the text of the set of labels that have these ids."""
        return join_labels(self.decode([number]) for number in ids)

    def _check_output_ids(self, ids: Ids) -> None:
        """Raise `InputError` unless the model's output is a list of token ids, or one label's id.

        Without this check, an encoder would turn any numbers into some text.
        """
        gives_labels = self.interface.gives_labels
        encoder = self.encoders["targets"]
        are_valid = all(isinstance(number, Integral) for number in ids)
        if isinstance(encoder, LabelEncoder):
            are_valid = are_valid and all(0 <= number < len(encoder.labels) for number in ids)
        if not are_valid or (gives_labels and len(ids) != 1):
            shown = ", ".join(f"{number!r:.8}" for number in ids[:3])
            if len(ids) > 3:
                shown += ", …"
            raise InputError(
                f"The model's output is not {'a label' if gives_labels else 'token ids'}: "
                f"it gives {len(ids):,} values, [{shown}].",
                "Send serialized tf.Examples to its SavedModel, or have its `infer` return ids.",
            )

    def _tokenize(self, feature: str, text: str, max_tokens: int | None) -> Ids:
        """Normalize `text`, and return its ids in `feature`'s vocabulary, truncated to
        `max_tokens`.

        Raises `InvalidInputError` if the vocabulary cannot represent the text, or if `max_tokens`
        is None and the text has more than `MAX_TOKENS` tokens.
        """
        encoder = self.encoders[feature]
        # One token more shows whether the text is over the limit.
        needed_tokens = (max_tokens or MAX_TOKENS) + 1
        needed_characters = needed_tokens * MAX_CHARACTERS_PER_TOKEN
        text = self._prompt + strip_text(text)
        prefix = normalize_text(text[:needed_characters], self.interface.spelling)
        try:
            if isinstance(encoder, SubwordEncoder):
                ids = encoder.encode(prefix, needed_tokens)
            else:
                ids = list(encoder.encode(prefix))
        except (KeyError, ValueError) as error:
            raise InvalidInputError(
                f"cannot be put into this model's vocabulary: {str(error)[:200]}.",
                "Write it as the training data was written.",
            ) from None
        if max_tokens is None and len(ids) > MAX_TOKENS:
            raise InvalidInputError(
                f"has more tokens than the limit of {MAX_TOKENS:,}.",
                "Split it, or export with --decode-hparams max_input_size=N to truncate inputs.",
            )
        if len(ids) >= needed_tokens or len(text) > needed_characters:
            return TruncatedIds(ids[:max_tokens])
        return ids

    def _encode_image(self, model_input: ModelInput) -> EncodedImage:
        """Read an image from a path or bytes, scale it as in training, and encode it as PNG."""
        # Only the full install has Pillow, and only it can run such a model.
        from t2tflow._data.readers.images import UnreadableImageError, encode_png, read_image

        file: Path | io.BytesIO
        if isinstance(model_input, str):
            file = Path(model_input.strip())
        else:
            file = io.BytesIO(model_input)
        try:
            image = read_image(file, self.interface.picture_side, keep_pillow_settings=True)
        except InputError as error:
            raise InvalidInputError("has too many pixels.", error.remedy) from None
        except UnreadableImageError as error:
            if isinstance(model_input, bytes):
                raise InvalidInputError(f"{error}.", "Give the content of an image file.") from None
            raise InvalidInputError(
                f"does not name an image: {str(file)[:200]} {error}.",
                "For an image model, give one file's path a line.",
            ) from None
        return EncodedImage(image.size, encode_png(image))
