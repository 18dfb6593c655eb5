"""What quantization costs: the same evaluation examples, scored before and after."""

from collections.abc import Sequence

from t2tflow._evaluation.scorer import score
from t2tflow._inference.model import Model
from t2tflow._metrics.identity import EvalExample
from t2tflow._records.conversion import QuantizationCost


def quantization_cost(
    exact: Model, quantized: Model, items: Sequence[EvalExample]
) -> QuantizationCost:
    # A continuation has no one right answer to be scored against.
    translates = exact.codec.interface.takes == "text"
    measure = _bleu if translates else _neg_log_perplexity
    return QuantizationCost(
        metric="bleu" if translates else "neg_log_perplexity",
        examples=len(items),
        before=measure(exact, items),
        after=measure(quantized, items),
    )


def _bleu(model: Model, items: Sequence[EvalExample]) -> float:
    return score(model, items).points("bleu")


def _neg_log_perplexity(model: Model, items: Sequence[EvalExample]) -> float:
    outcomes = model.score([(item.input, item.reference) for item in items])
    scored = [(s, i) for s, i in zip(outcomes, items, strict=True) if isinstance(s, float)]
    tokens = sum(len(model.codec.encode_answer(item.reference)) for _, item in scored)
    return sum(value for value, _ in scored) / max(tokens, 1)
