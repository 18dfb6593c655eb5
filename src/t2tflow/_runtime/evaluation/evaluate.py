"""Scores a checkpoint: T2T's own metrics, and those of its answers.

The table of an evaluation's answers, for a spreadsheet.

Which labels a classifier takes for which.
"""

import base64
import csv
import io
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf

from t2tflow._config.job import DECODING, EVALUATING, Heartbeat
from t2tflow._config.requests import Evaluate
from t2tflow._config.statistics import Confusion, Mistake, Scores, Temperatures
from t2tflow._data.examples import EvalExample
from t2tflow._data.readers.images import as_png, read_picture
from t2tflow._diagnostics.spreadsheet import as_text
from t2tflow._evaluation.scorer import Scored, score
from t2tflow._inference.model import Candidate, cut_notice
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.checkpoint_files import read_values
from t2tflow._runtime.experiment import Experiment, make_experiment
from t2tflow._runtime.export.calibration import RankedLabels, sample_size
from t2tflow._runtime.export.graph import ServingGraph, model_on
from t2tflow._runtime.export.held_out import held_out_count, held_out_examples, scored_count
from t2tflow._runtime.export.interface import find_interface
from t2tflow._runtime.features import SCORED_TOKENS, SHOWN_CHARACTERS
from t2tflow._runtime.gpus import require_gpus
from t2tflow._storage import on_disk
from t2tflow.errors import RunFailedError
from t2tflow.results import Coverage, Sample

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


# A cell of Excel's holds 32,767 units of UTF-16, and the rest would spill into new rows.
_CELL_CHARACTERS = 16_000


def _cell(text: str) -> str:
    return as_text(text[:_CELL_CHARACTERS] + "…" * (len(text) > _CELL_CHARACTERS))


def write_answers(
    file: Path, items: Sequence[EvalExample], answers: Sequence[Candidate], *, gives_labels: bool
) -> None:
    """The wrong answers come first, and of those the ones that a classifier was surest of."""
    rows: list[list[str | float | None]] = []
    for item, answer in sorted(
        zip(items, answers, strict=True),
        key=lambda pair: (
            pair[1].text == pair[0].reference,
            -(probability_of(pair[1]) or 0) if gives_labels else 0,
        ),
    ):
        rows.append([*map(_cell, (item.display, item.reference, answer.text))])
        if gives_labels:
            probability = probability_of(answer)
            is_right = "yes" if answer.text == item.reference else "no"
            rows[-1] += [is_right, probability and round(probability, 4)]
    header = "input,label,answer,right,probability" if gives_labels else "input,reference,answer"
    # Excel takes a file without the mark for one in the local code page.
    with file.open("w", encoding="utf-8-sig", errors="replace", newline="") as table:
        table.write(f"{header}\r\n")
        csv.writer(table, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)


_SAMPLES = 5


def evaluate(request: Evaluate, channel: Channel) -> Scores:
    require_gpus(request.gpus, channel)
    experiment = make_experiment(request)
    checkpoint, table = on_disk(request.checkpoint), on_disk(request.answers)
    recipe = request.recipe
    return evaluate_checkpoint(
        experiment,
        checkpoint,
        channel,
        decodes=recipe.decodes,
        calibrates=recipe.calibrates,
        temperatures=request.temperatures,
        table=table,
    )


def evaluate_checkpoint(
    experiment: Experiment,
    checkpoint: Path,
    channel: Channel,
    *,
    decodes: bool,
    calibrates: bool = False,
    temperatures: Temperatures | None = None,
    table: Path | None = None,
) -> Scores:
    """Where it `calibrates` and the checkpoint has no `temperatures` yet, it fits them."""
    channel.heartbeat.activity = EVALUATING
    read_values(checkpoint)
    counter, total = _CountBatches(channel.heartbeat), held_out_count(experiment)
    scores = Scores(metrics=_t2t_metrics(experiment, checkpoint, counter))
    of_t2t = set(scores.metrics)
    scores.partial = _partial(of_t2t, counter.examples, total)
    interface = find_interface(experiment)
    if not decodes or interface is None:
        return scores
    channel.heartbeat.activity = DECODING
    # A continuation has no one right answer to be scored against.
    has_bleu = interface.takes == "text" and interface.stops_at_eos
    is_scored = has_bleu or interface.gives_labels
    count = scored_count(experiment, interface) if is_scored else _SAMPLES
    items = held_out_examples(experiment, interface, count)
    graph = ServingGraph(experiment, checkpoint)

    def counting(wanted: tuple[str, ...], inputs: Any) -> Any:
        channel.heartbeat.scored_batches += 1
        return graph.run(wanted, inputs)

    # One long example must not fail the evaluation, so it is cut where `predict` would refuse it.
    cut_at = max(SCORED_TOKENS, experiment.hparams.get("max_length") or 0)
    model = model_on(counting, experiment, interface, cut_at)
    answers: list[Candidate] = []
    if graph.gives_probabilities:
        ranked = RankedLabels(model, items[: sample_size(experiment, interface)])
        if calibrates:
            temperatures = scores.temperatures = temperatures or ranked.fit()
            graph.set_temperature(temperatures.served)
        answers, scores.calibration = ranked.answers(temperatures), ranked.measure(temperatures)
        if scores.calibration:
            scores.metrics["calibration_error"] = scores.calibration.error
    scored = Scored(items[: len(answers)], answers, interface.gives_labels)
    scored += score(model, items[len(answers) :])
    if refusal := scored.first_refusal("Evaluation example"):
        raise refusal
    answers = list(scored.predictions)
    if table and is_scored:
        write_answers(table, items, answers, gives_labels=interface.gives_labels)
    if is_scored:
        # T2T has measured the accuracy already.
        measures = {name: m for name, m in scored.measures.items() if name != "accuracy"}
        scores.metrics |= {name: measure.value for name, measure in measures.items()}
        scores.signatures = {name: m.signature for name, m in measures.items() if m.signature}
    if cut := sum(answer.cut for answer in answers):
        scores.warnings.append(cut_notice(f"Of {len(answers):,} evaluation answers, {cut:,}"))
    if interface.gives_labels:
        scores.confusion = confusion_of(items, answers)
    scores.partial |= _partial(scores.metrics.keys() - of_t2t, len(items), total)
    scores.samples = [
        Sample(
            inputs=item.display[:SHOWN_CHARACTERS],
            answer=text[:SHOWN_CHARACTERS],
            reference=item.reference[:SHOWN_CHARACTERS],
        )
        for item, text in zip(items[:_SAMPLES], scored.texts, strict=False)
        if item.display
    ]
    return scores


def _partial(metrics: Iterable[str], examples: int | None, total: int) -> dict[str, Coverage]:
    if examples is None or examples >= total:
        return {}
    return dict.fromkeys(sorted(metrics), Coverage(examples=examples, total=total))


class _CountBatches(tf.train.SessionRunHook):
    def __init__(self, heartbeat: Heartbeat) -> None:
        self._heartbeat, self._size = heartbeat, None
        self.examples: int | None = None

    def begin(self) -> None:
        """Batches differ in size, and only the input pipeline's output knows each."""
        operations = tf.get_default_graph().get_operations()
        features = (t for op in operations if op.type == "IteratorGetNext" for t in op.outputs)
        batched = next((t for t in features if t.dtype != tf.variant and t.shape.rank), None)
        if batched is not None:
            self._size, self.examples = tf.shape(batched)[0], 0

    def before_run(self, run_context: Any) -> Any:
        return None if self._size is None else tf.train.SessionRunArgs(self._size)

    def after_run(self, run_context: Any, run_values: Any) -> None:
        self._heartbeat.scored_batches += 1
        if self.examples is not None:
            self.examples += int(run_values.results)


def _t2t_metrics(
    experiment: Experiment, checkpoint: Path, counter: _CountBatches
) -> dict[str, float]:
    spec = experiment.eval_spec
    hooks = [*spec.hooks, counter]
    figures = experiment.estimator.evaluate(
        spec.input_fn, steps=spec.steps, hooks=hooks, checkpoint_path=str(checkpoint)
    )
    del figures["global_step"]
    if not math.isfinite(figures["loss"]):
        raise RunFailedError(
            f"The evaluation loss of {checkpoint} is {figures['loss']}.",
            "Train again with a lower learning rate, and --restart.",
        )
    numbers = {
        name: float(value)
        for name, value in figures.items()
        if isinstance(value, np.number) and math.isfinite(value)
    }
    # T2T calls them `metrics-PROBLEM/FEATURE/NAME`. The last part is enough where it is unique.
    uses = Counter(name.rpartition("/")[2] for name in numbers)
    return {
        (short if uses[short := name.rpartition("/")[2]] == 1 else name): value
        for name, value in numbers.items()
    }
