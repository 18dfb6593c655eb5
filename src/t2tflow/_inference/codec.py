"""Turns a question into a model's input, and its output into text."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path

from t2tflow._config.text import normalized
from t2tflow._inference.encoders import EOS_ID, Encoder, LabelEncoder, SubwordEncoder
from t2tflow._inference.engines.base import MOST_TOKENS, Ids, Input, Picture
from t2tflow._records.exports import Interface
from t2tflow.errors import InputError

# A text, or a picture: its path, or its file's content.
Question = str | bytes

# No subword is longer, so what follows this many for each token is not worth encoding.
CHARACTERS_PER_TOKEN = 200
_LINE_BREAKS = re.compile(r"[\r\n]+")


class RefusalError(Exception):
    """Why one question gets no answer. Only the caller knows what to call that question."""

    def __init__(self, predicate: str, remedy: str) -> None:
        super().__init__(predicate, remedy)
        self.predicate, self.remedy = predicate, remedy

    def about(self, subject: str) -> InputError:
        return InputError(f"{subject} {self.predicate}", self.remedy)


def stripped(text: str) -> str:
    """A file that is read as plain UTF-8 leaves its byte-order mark on the first line."""
    return text.removeprefix("\ufeff").strip()


@dataclass(frozen=True)
class Codec:
    interface: Interface
    encoders: Mapping[str, Encoder]
    cut_at: int | None = None
    """Cut a long input to this many tokens. Without it, one that is too long is refused."""
    writes_scores: bool = False
    """T2T's `write_beam_scores`: in a line of answers, each is followed by its score."""

    @property
    def _kept(self) -> int | None:
        most = self.interface.max_input_size
        return most - 1 if most > 0 else self.cut_at

    def encode(self, question: Question) -> Input:
        interface = self.interface
        if interface.takes == "image":
            return self._picture(question)
        if isinstance(question, bytes):
            raise RefusalError("is bytes, and this model takes text.", "Decode it.")
        ids = self._tokens(interface.feature, question, self._kept)
        if interface.takes == "text":
            return [*ids, EOS_ID]
        end = interface.open_end
        is_open = end and ids[-1:] == [end.token] and re.match(end.after, stripped(question)[-1:])
        return ids[:-1] if is_open else ids

    def encode_pair(self, question: Question, answer: str) -> tuple[Input, Ids]:
        """A word that a prompt leaves open is closed by an answer that does not go on with it."""
        given, ids = self.encode(question), self.encode_answer(answer)
        if (end := self.interface.open_end) and isinstance(question, str):
            last, first = stripped(question)[-1:], answer[:1]
            goes_on = first.strip() and first.isalnum() == last.isalnum()
            if not goes_on and given != self._tokens("targets", question, self._kept):
                return given, [end.token, *ids]
        return given, ids

    def encode_answer(self, text: str) -> Ids:
        if not self.interface.gives_labels:
            return [*self._tokens("targets", text, None), *[EOS_ID] * self.interface.stops_at_eos]
        try:
            return self.encoders["targets"].encode(text)
        except (KeyError, ValueError):
            raise RefusalError(
                f"has the label {text[:200]!r}, which this model lacks.",
                "Give one of those that `candidates` lists.",
            ) from None

    def decode(self, ids: Ids) -> str:
        self._check_are_ids(ids)
        if self.interface.stops_at_eos and EOS_ID in ids:
            ids = ids[: ids.index(EOS_ID)]
        text = str(self.encoders["targets"].decode(ids))
        # An answer is one line of valid text, whatever the model spells out.
        return _LINE_BREAKS.sub(" ", text).encode(errors="replace").decode()

    def _check_are_ids(self, ids: Ids) -> None:
        """An encoder would make some text of any numbers."""
        gives_labels, encoder = self.interface.gives_labels, self.encoders["targets"]
        fits = all(isinstance(number, Integral) for number in ids)
        if isinstance(encoder, LabelEncoder):
            fits = fits and all(0 <= number < len(encoder.labels) for number in ids)
        if not fits or (gives_labels and len(ids) != 1):
            shown = ", ".join(f"{number!r:.8}" for number in ids[:3]) + ", …" * (len(ids) > 3)
            raise InputError(
                f"The model's output is not {'a label' if gives_labels else 'token ids'}: "
                f"it gives {len(ids):,} values, [{shown}].",
                "Send serialized tf.Examples to its SavedModel, or have its `infer` return ids.",
            )

    def _tokens(self, feature: str, text: str, kept: int | None) -> Ids:
        encoder, needed = self.encoders[feature], kept or MOST_TOKENS + 1
        start = normalized(stripped(text)[: needed * CHARACTERS_PER_TOKEN], self.interface.spelling)
        try:
            if isinstance(encoder, SubwordEncoder):
                ids = encoder.encode(start, needed)
            else:
                ids = list(encoder.encode(start))
        except (KeyError, ValueError) as error:
            raise RefusalError(
                f"cannot be put into this model's vocabulary: {str(error)[:200]}.",
                "Write it as the training data was written.",
            ) from None
        if kept is None and len(ids) > MOST_TOKENS:
            raise RefusalError(
                f"has more tokens than the limit of {MOST_TOKENS:,}.",
                "Split it, or export with --decode-hparams max_input_size=N to cut long lines.",
            )
        return ids[:kept]

    def _picture(self, question: Question) -> Picture:
        # Only the full install has Pillow, and only it can run such a model.
        from t2tflow._data.readers.images import NotAPictureError, as_png, read_picture

        file = Path(question.strip()) if isinstance(question, str) else io.BytesIO(question)
        try:
            picture = read_picture(file, self.interface.picture_side, as_guest=True)
        except InputError as error:
            raise RefusalError("has too many pixels.", error.remedy) from None
        except NotAPictureError as error:
            if isinstance(question, bytes):
                raise RefusalError(f"{error}.", "Give the content of a picture's file.") from None
            raise RefusalError(
                f"does not name a picture: {str(file)[:200]} {error}.",
                "For an image model, give one file's path a line.",
            ) from None
        return Picture(picture.size, as_png(picture))
