"""A model that needs no training, for testing the code around an inference engine."""

from t2tflow._inference.codec import Codec
from t2tflow._inference.encoders import ByteEncoder
from t2tflow._inference.engines.base import Hypothesis, InputRejectedError
from t2tflow._inference.model import Model
from t2tflow._records.exports import Interface


class Echo:
    """An engine that returns its input. It rejects a batch with a `!`, and crashes on a `?`."""

    name = "echo"

    def __init__(self):
        self.batches = []

    def searches_slowly(self, beam_size, n_best):
        return False

    def search(self, inputs, beam_size, n_best, is_cancelled):
        self.batches.append(len(inputs))
        for sign, error in (("!", InputRejectedError), ("?", RuntimeError)):
            if any(ord(sign) + 2 in ids for ids in inputs):
                raise error
        return [[Hypothesis(ids, -1.0)] for ids in inputs]


def echoing():
    """Return a byte-level text model that runs on the `Echo` engine."""
    interface = Interface(
        takes="text",
        feature="inputs",
        fillers={},
        stops_at_eos=True,
        max_input_size=-1,
        batch_size=3,
        returns_beams=False,
    )
    return Model(Codec(interface, dict.fromkeys(("inputs", "targets"), ByteEncoder(2))), Echo(), 1)
