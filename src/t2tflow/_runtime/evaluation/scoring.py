"""An export's marks in the gate's tests. It is loaded as `Predictor` and the server load it."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from t2tflow._inference.codec import Question, RefusalError
from t2tflow._inference.engines.base import Threads
from t2tflow._inference.loading import LoadOptions, load_model
from t2tflow._metrics.text import bleu, chrf
from t2tflow._records.gate_test import GateExample, GateExamples
from t2tflow._runtime import speedups
from t2tflow._runtime.channel import Channel
from t2tflow._runtime.features import SCORED_TOKENS
from t2tflow._spec.cores import core_count
from t2tflow._spec.events import DECODING
from t2tflow._spec.gate import EARLIER_FILE, LEAKED_FILE, TEST_FILE, ExportScore, Marks
from t2tflow._spec.requests import ScoreExport
from t2tflow._storage import on_disk

_LINES_AT_ONCE, _BLOCKS = 512, 50


def marks_of(
    examples: Sequence[GateExample], answers: Mapping[Question, str], *, wants_labels: bool
) -> Marks:
    """An example without an answer is wrong."""

    def sides(part: Sequence[GateExample]) -> tuple[list[str], list[str]]:
        return [answers.get(e.question, "") for e in part], [e.reference for e in part]

    def score(part: Sequence[GateExample]) -> float:
        if wants_labels:
            return 100 * sum(map(str.__eq__, *sides(part))) / len(part)
        return chrf(*sides(part)).value

    # Repeats of an input share a block, so they do not pass for more evidence.
    ranks: dict[int, int] = {}
    blocks: defaultdict[int, list[GateExample]] = defaultdict(list)
    for example in examples:
        blocks[ranks.setdefault(example.exact, len(ranks)) % _BLOCKS].append(example)
    marks = Marks(score=score(examples), blocks=list(map(score, blocks.values())))
    if wants_labels:
        right = {e for e in examples if answers.get(e.question) == e.reference}
        marks.right = Counter(example.reference for example in right)
    else:
        marks.bleu = bleu(*sides(examples)).value
    return marks


def score_export(request: ScoreExport, channel: Channel) -> ExportScore:
    directory = on_disk(request.test_set)
    own, leaked, earlier = (
        GateExamples.read(directory / name) for name in (TEST_FILE, LEAKED_FILE, EARLIER_FILE)
    )
    assert own and leaked
    # The new model may know the leaked ones by heart, so it is not asked them.
    tests = filter(None, (own, earlier, None if request.is_new else leaked))
    questions = list(dict.fromkeys(e.question for test in tests for e in test.examples))
    threads = Threads(core_count(), speedups.is_on())
    options = LoadOptions(threads=threads, cut_at=SCORED_TOKENS, trust_code=request.trusts_code)
    model = load_model(request.export_dir, options)
    channel.heartbeat.activity = DECODING
    answers: dict[Question, str] = {}
    for start in range(0, len(questions), _LINES_AT_ONCE):
        asked = questions[start : start + _LINES_AT_ONCE]
        for question, outcome in zip(asked, model.answer(asked), strict=True):
            # A model refuses a line with a word that it lacks, for instance.
            if not isinstance(outcome, RefusalError):
                answers[question] = outcome[0].text
        channel.heartbeat.scored_batches += 1

    def marks(examples: Sequence[GateExample]) -> Marks:
        return marks_of(examples, answers, wants_labels=own.wants_labels)

    return ExportScore(
        own=marks(own.examples),
        with_leaked=marks(own.examples + leaked.examples) if leaked.examples else None,
        earlier=marks(earlier.examples) if earlier else None,
        asked=len(questions),
        refused=len(questions) - len(answers),
    )
