"""One model's answers to a test set, and their scores."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from sacrebleu.metrics.chrf import CHRF

from t2tflow._evaluation.scorer import CHUNK_SIZE, score
from t2tflow._experiments.scoring.examples import TestSet
from t2tflow._inference.model import Model, accepted, cut_notice
from t2tflow._inference.text.encoders import LabelEncoder
from t2tflow._metrics.resampling import Estimate, Measure, estimate


@dataclass
class Answers:
    texts: list[str]
    merit: Callable[[int], float]
    """How well the example at that place was answered."""
    measures: dict[str, Measure]
    warnings: list[str]
    estimates: dict[str, Estimate] = field(init=False)

    def __post_init__(self) -> None:
        self.estimates = {k: estimate(v) for k, v in self.measures.items()}


def answer_all(model: Model, test: TestSet, advance: Callable[[int], None]) -> Answers:
    """An example that the model refuses has an empty answer, and so is wrong."""
    if not test.task.takes:
        return _likelihoods(model, test, advance)
    gives_labels = test.task.gives == "label"
    scored = score(model, test.examples(), with_probabilities=gives_labels, on_progress=advance)
    best, texts, warnings = scored.predictions, scored.texts, []
    references = [reference for _, reference in test.pairs]
    if refusal := scored.first_refusal("Example"):
        if len(scored.refusals) == len(texts):
            raise refusal
        count = len(scored.refusals)
        warnings.append(f"It refuses {count:,} examples, which count as wrong. {refusal.cause}")
    if cut := sum(found.cut for found in best):
        warnings.append(cut_notice(f"{cut:,} of its answers"))
    labels = model.codec.encoders["targets"]
    if isinstance(labels, LabelEncoder) and (unknown := set(references) - set(labels.labels)):
        count = sum(reference in unknown for reference in references)
        warnings.append(
            f"{count:,} examples have a label that it cannot give, such as {min(unknown)!r}. "
            f"Its own are such as {', '.join(map(repr, labels.labels[:3]))}."
        )

    def merit(place: int) -> float:
        if gives_labels:
            is_right = texts[place] == references[place]
            return (1 + math.exp(best[place].score)) * (1 if is_right else -1)
        return float(CHRF().sentence_score(texts[place], [references[place]]).score)

    return Answers(texts, merit, scored.measures, warnings)


def _likelihoods(model: Model, test: TestSet, advance: Callable[[int], None]) -> Answers:
    """Of the second half of each text. By the character, so that vocabularies may differ."""
    outcomes = []
    for start in range(0, len(test.pairs), CHUNK_SIZE):
        chunk = test.pairs[start : start + CHUNK_SIZE]
        outcomes += model.score(chunk)
        advance(len(chunk))
    # No likelihood could stand in for a text that it refuses.
    bits = -np.array(accepted(outcomes, f"In {test.name}, example")) / math.log(2)
    letters = np.array([len(reference) + 1 for _, reference in test.pairs])
    each = bits / letters
    return Answers(
        [f"{value:.2f} bits a character" for value in each],
        lambda place: -float(each[place]),
        {
            "bits_per_character": Measure(
                lambda weights: float(weights @ bits / (weights @ letters)), len(bits)
            )
        },
        [],
    )
