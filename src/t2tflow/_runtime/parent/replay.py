"""Keeps a sample of a parent's training examples, for a child to train on beside its own.

Without them, a few hundred steps on new data erase most of what the parent could do.
"""

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from t2tflow._config.outputs import labels_in
from t2tflow._data.examples import EvalExample
from t2tflow._data.readers.reading import Example
from t2tflow._records.exports import Interface
from t2tflow._records.parent import ParentDir, ReplayedExample, ReplayedExamples

# The sample holds about this many characters of text, or bytes of images.
_MAX_SAMPLE_SIZE = 16_000_000
# A rare label keeps this many examples, even if the sample has missed them.
_MIN_EXAMPLES_PER_LABEL = 5
_MAX_REPEATS = 20


class ReplaySampler:
    """Draws the sample from a stream of examples: those with the lowest hashes, in any order."""

    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._heap: list[tuple[int, int, Example]] = []
        """Each example after its negated hash and its corpus. The next one to drop comes first."""
        self._size = 0
        self._by_label: defaultdict[str, list[Example]] = defaultdict(list)

    def observe(self, examples: Iterable[EvalExample], corpus: int) -> Iterator[EvalExample]:
        """Yield the `examples` of one of the parent's corpora, and sample from them on the way."""
        for parsed in examples:
            example = self._as_read(parsed)
            heapq.heappush(self._heap, (-parsed.exact_hash, corpus, example))
            self._size += sum(map(len, example))
            while self._size > _MAX_SAMPLE_SIZE:
                self._size -= sum(map(len, heapq.heappop(self._heap)[2]))
            for label in labels_in(example.targets, self._interface.gives):
                same_label = self._by_label[label]
                if len(same_label) < _MIN_EXAMPLES_PER_LABEL:
                    same_label.append(example)
            yield parsed

    def _as_read(self, parsed: EvalExample) -> Example:
        """Return an example from the parent's shards as a reader of user data would give it."""
        if isinstance(parsed.input, bytes):
            return Example("", parsed.reference, parsed.input, parsed.identity.decode("latin-1"))
        if self._interface.takes == "prompt":
            return Example("", parsed.identity.decode())
        return Example(parsed.input, parsed.reference)

    def write(self, parent_dir: ParentDir, weights: Sequence[float]) -> None:
        """Store the sample, unless it is empty.

        If the parent drew from its corpora by `weights`, a small corpus is repeated to match them.
        """
        sizes = Counter(corpus for _, corpus, _ in self._heap)
        shares = {corpus: weights[corpus] / size for corpus, size in sizes.items() if weights}
        repeats = Counter(dict.fromkeys(itertools.chain(*self._by_label.values()), 1))
        for _, corpus, example in self._heap:
            ratio = shares[corpus] / min(shares.values()) if shares else 1
            repeats[example] = min(round(ratio), _MAX_REPEATS)
        stored = [ReplayedExample(**example._asdict()) for example in sorted(repeats.elements())]
        if stored:
            ReplayedExamples(examples=stored).write(parent_dir.replay)


def read_replayed_examples(parent_dir: ParentDir) -> list[Example]:
    """Return the stored sample of a parent's training examples, which may be empty."""
    record = ReplayedExamples.read(parent_dir.replay)
    return [Example(**dict(example)) for example in record.examples] if record else []
