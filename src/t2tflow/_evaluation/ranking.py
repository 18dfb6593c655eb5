"""Ranks the documents of a test set for each of its queries, by their vectors or by BM25.

An example's input is a query, and its reference is a document that the query should find.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from t2tflow._config.outputs import Similarity
from t2tflow._config.text import UNSEGMENTED_SCRIPTS
from t2tflow._data.examples import EvalExample
from t2tflow._inference.model import Outcome
from t2tflow._inference.predictions import Candidate, parse_vector
from t2tflow._inference.search import normalize

# Takes the index of an example, and returns how well each distinct document matches its query.
Similarities = Callable[[int], np.ndarray]

# These two are the values of Lucene and Elasticsearch.
_BM25_K1 = 1.2
_BM25_B = 0.75
# A run of letters or of digits, or one character of a script that has no spaces.
_TERM = re.compile(rf"[{UNSEGMENTED_SCRIPTS}]|\d+|[^\W\d_{UNSEGMENTED_SCRIPTS}]+")
# The places at which the words of a name such as `parseHTMLFile` meet.
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


def distinct_documents(examples: Sequence[EvalExample]) -> list[str]:
    """Return the documents that are ranked, each once."""
    return list(dict.fromkeys(example.reference for example in examples))


def rank_documents(
    examples: Sequence[EvalExample], similarities: Similarities
) -> tuple[list[float], list[Candidate]]:
    """Return the rank of each example's document from 1, and the first document for its query.

    A tie counts against the example. The other documents of the same query do not, since they are
    right too.
    """
    documents = distinct_documents(examples)
    numbers = {document: number for number, document in enumerate(documents)}
    relevant: defaultdict[int, set[int]] = defaultdict(set)
    for example in examples:
        relevant[example.exact_hash].add(numbers[example.reference])

    ranks, first = [], []
    for index, example in enumerate(examples):
        scores = similarities(index)
        is_ahead = scores >= scores[numbers[example.reference]]
        is_ahead[list(relevant[example.exact_hash])] = False
        ranks.append(1.0 + int(is_ahead.sum()))
        first.append(Candidate(documents[int(scores.argmax())], float(scores.max())))
    return ranks, first


def vector_similarities(
    queries: Sequence[Outcome], documents: Sequence[Outcome], similarity: Similarity
) -> Similarities:
    """Return the similarities of a model's vectors. A text that it refused gets one of zeros."""
    outcomes = [*queries, *documents]
    rows = {n: parse_vector(o[0].text) for n, o in enumerate(outcomes) if isinstance(o, list)}
    vectors = np.zeros((len(outcomes), max(map(len, rows.values()), default=1)), np.float32)
    for number, row in rows.items():
        vectors[number] = row
    if similarity == "cosine":
        vectors = normalize(vectors)
    return lambda index: vectors[len(queries) :] @ vectors[index]


def _keywords(text: str) -> list[str]:
    """Return the words of a text in lower case, with names in camel case taken apart."""
    return _TERM.findall(_CAMEL_CASE_BOUNDARY.sub(" ", text).lower())


def bm25_similarities(examples: Sequence[EvalExample]) -> Similarities:
    """Return the scores of BM25, a keyword search. A word that a query repeats counts once."""
    term_counts = [Counter(_keywords(text)) for text in distinct_documents(examples)]
    lengths = np.array([counts.total() for counts in term_counts])
    damping = _BM25_K1 * (1 - _BM25_B + _BM25_B * lengths * len(lengths) / max(lengths.sum(), 1))
    occurrences = defaultdict(list)
    for number, counts in enumerate(term_counts):
        for term, count in counts.items():
            occurrences[term].append((number, count))
    postings = {term: np.array(pairs).T for term, pairs in occurrences.items()}

    def score_documents(index: int) -> np.ndarray:
        scores = np.zeros(len(lengths))
        for term in dict.fromkeys(_keywords(str(examples[index].input))):
            if term in postings:
                numbers, counts = postings[term]
                idf = math.log(1 + (len(lengths) - len(numbers) + 0.5) / (len(numbers) + 0.5))
                scores[numbers] += idf * counts * (_BM25_K1 + 1) / (counts + damping[numbers])
        return scores

    return score_documents
