"""Tests of the sample of a parent's examples that a child replays."""

from collections import Counter
from types import SimpleNamespace

from t2tflow._data.examples import make_example, text_identity
from t2tflow._records.parent import ParentDir
from t2tflow._runtime.parent import replay


def sample(directory, corpora, weights=(), gives_labels=False):
    gives = "label" if gives_labels else "text"
    interface = SimpleNamespace(takes="text", gives=gives, gives_labels=gives_labels)
    sampler = replay.ReplaySampler(interface)
    for index, pairs in enumerate(corpora):
        examples = [make_example(text, target, text_identity(text)) for text, target in pairs]
        assert list(sampler.observe(examples, index)) == examples
    sampler.write(ParentDir(directory), weights)
    return replay.read_replayed_examples(ParentDir(directory))


def pairs(target, count):
    return [(f"{target} {number:04}", target) for number in range(count)]


def test_a_sample_is_bounded_and_keeps_rare_labels(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "_MAX_SAMPLE_SIZE", 700)
    examples = sample(tmp_path, [pairs("a", 5000) + pairs("b", 2)], gives_labels=True)
    counts = Counter(example.targets for example in examples)
    assert 98 <= counts["a"] <= 105 and counts["b"] == 2


def test_a_sample_keeps_the_proportions_of_a_mixture(tmp_path):
    examples = sample(tmp_path, [pairs("new", 10), pairs("old", 140)], weights=[0.3, 0.7])
    assert Counter(example.targets for example in examples) == {"new": 60, "old": 140}
