"""A few evaluation inputs, to check each part of a new export with."""

import itertools

from t2tflow._inference.codec import Question
from t2tflow._records.manifest import Interface
from t2tflow._runtime.experiment import Experiment
from t2tflow._runtime.export.held_out import held_out_examples

_PROBES = 4
# Without spaces only the second limit holds, and an unknown character takes seven tokens.
_PROBE_WORDS, _PROBE_CHARACTERS = 20, 200


def probe_pairs(experiment: Experiment, interface: Interface) -> list[tuple[Question, str]]:
    """Short questions, with their right answers."""
    items = (item for item in held_out_examples(experiment, interface, 100) if item.input.strip())
    return [
        (_short(item.input) if isinstance(item.input, str) else item.input, _short(item.reference))
        for item in itertools.islice(items, _PROBES)
    ]


def _short(text: str) -> str:
    return " ".join(text.strip()[:_PROBE_CHARACTERS].split()[:_PROBE_WORDS])
