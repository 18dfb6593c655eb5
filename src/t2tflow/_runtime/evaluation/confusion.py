"""Which labels a classifier takes for which."""

import base64
import io
import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from t2tflow._inference.model import Candidate
from t2tflow._metrics.identity import EvalExample
from t2tflow._readers.pictures import as_png, read_picture
from t2tflow._runtime.features import SHOWN_CHARACTERS
from t2tflow._spec.statistics import Confusion, Mistake

_WORST, _THUMBNAIL_SIDE = 12, 64


def confusion_of(items: Sequence[EvalExample], answers: Sequence[Candidate]) -> Confusion:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    wrong = []
    for item, answer in zip(items, answers, strict=True):
        counts[item.reference][answer.text] += 1
        if answer.text != item.reference:
            wrong.append((item, answer))
    wrong.sort(key=lambda pair: -(probability_of(pair[1]) or 0))
    return Confusion(
        counts={label: dict(counts[label]) for label in sorted(counts)},
        worst=[_mistake(item, answer) for item, answer in wrong[:_WORST]],
    )


def probability_of(answer: Candidate) -> float | None:
    return math.exp(answer.score) if answer.text and not math.isnan(answer.score) else None


def _mistake(item: EvalExample, answer: Candidate) -> Mistake:
    picture = None
    if isinstance(item.input, bytes):
        small = read_picture(io.BytesIO(item.input), _THUMBNAIL_SIDE)
        picture = base64.b64encode(as_png(small)).decode()
    return Mistake(
        inputs=item.display[:SHOWN_CHARACTERS],
        answer=answer.text,
        reference=item.reference,
        probability=probability_of(answer),
        picture=picture,
    )
