"""Made-up pairs for search, whose queries share no word with their documents."""

import itertools
import random

_draw = random.Random(0)
_WORDS = ["".join(_draw.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(40)]
_ASKED, _WRITTEN = _WORDS[:20], _WORDS[20:]
_TRIPLES = _draw.sample(list(itertools.combinations(range(20), 3)), 1100)

PAIRS = [
    (" ".join(_ASKED[n] for n in triple), " ".join(_WRITTEN[n] for n in triple))
    for triple in _TRIPLES
]
TRAINING, UNSEEN = PAIRS[:1000], PAIRS[1000:]
QUERIES, DOCUMENTS = map(list, zip(*UNSEEN, strict=True))
