"""Which of the data sets of the same files a run takes."""

from types import SimpleNamespace as Namespace

import pytest
from unspaced import sentences

from t2tflow._run import vocabularies


def dataset(name, digest, splits_runs, sampled=False):
    statistics = Namespace(
        train_digest=digest,
        splits_runs=splits_runs,
        sampled=sampled,
        vocabulary={"vocab.subwords": None},
    )
    return Namespace(id=name, statistics=statistics)


OLD, NEW = dataset("old", "whole", False), dataset("new", "split", True)
CHANGED, SAMPLED = dataset("changed", "other", True), dataset("sampled", "part", False, True)


def run_on(trained_on, directory=None):
    settings = trained_on and Namespace(
        dataset=trained_on.id, train_digest=trained_on.statistics.train_digest
    )
    data = Namespace(datasets=lambda _: [OLD, NEW, CHANGED, SAMPLED], shards_of=lambda _: directory)
    found = Namespace(settings=settings, has_trained=bool(trained_on))
    said = []
    return Namespace(
        plan=Namespace(found=found, data=data, stages=("train",)),
        recipe=Namespace(own_data=True, parent=None),
        description=Namespace(base_problem="p"),
        say=lambda text, warning: said.append(text),
        said=said,
    )


@pytest.mark.parametrize(
    ("trained_on", "found", "taken", "to_keep"),
    [
        (None, [OLD], [OLD], None),
        (None, [OLD, NEW], [NEW, OLD], None),
        (OLD, [NEW, OLD], [OLD], "whole"),
        (OLD, [NEW], [], "whole"),
        (OLD, [SAMPLED], [], "whole"),
        (NEW, [OLD], [], None),
        (SAMPLED, [OLD], [], None),
        (NEW, [CHANGED, NEW], [NEW, CHANGED], None),
    ],
)
def test_a_run_keeps_its_kind_of_vocabulary(trained_on, found, taken, to_keep):
    run = run_on(trained_on)
    assert (vocabularies.in_order(run, found), vocabularies.digest_to_keep(run)) == (taken, to_keep)


@pytest.mark.parametrize(("language", "warnings"), [("Chinese", 1), ("English", 0)])
def test_a_vocabulary_of_whole_clauses_is_warned_of(tmp_path, language, warnings):
    entries = (word for text in sentences(language) for word in text[:-1].split())
    (tmp_path / "vocab.subwords").write_text("".join(f"'{entry}_'\n" for entry in entries))
    vocabularies.warn_of_whole_runs(run := run_on(None, tmp_path), OLD)
    assert sum("whole clauses" in text for text in run.said) == warnings
