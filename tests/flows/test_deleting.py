"""Tests that no command deletes user files or follows links, and that retention frees space."""

import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import as_json, contents, t2tflow
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from t2tflow import flows
from t2tflow._records.run_dir import OwnCheckpoints, RunDir, RunRecord
from t2tflow._records.run_files import RECORD_NAMES
from t2tflow.errors import T2TFlowError

EVENTS = "events.out.tfevents.1700000000.host"
# Each name resembles one that t2tflow uses.
NAMES = (
    "MODEL_CARD.md",
    "notes.json",
    "model.ckpt-80.backup.tar",
    "model.ckpt-best.index",
    f"{EVENTS}.backup",
    "my-run-1.log",
    "p-train-00000-of-00001.bak",
    "variables.index.orig",
    "history/notes.txt",
    "2020/notes.txt",
    f"eval_mine/{EVENTS}",
)
KINDS = ("file", "link to a file", "link to a folder", "broken link")
MINE = b"the user's "


class Project:
    """A warm retraining history, a periodic sweep and a plain run, with one data directory."""

    def __init__(self, root):
        self.root, self.archive = root / "project", root / "archive"
        self._source = root / "quality"

    def run(self, flow, output, quality, **more):
        self._source.write_text(str(quality))
        names = {"problem": "image_mnist", "model": "transformer"}
        places = {"data_dir": self.root / "data", "output_dir": self.root / output}
        places = {name: str(path) for name, path in places.items()}
        values = {"hparams_set": "transformer_tiny", "train_steps": 80} | names | places | more
        return flow(**values, tmp_dir=str(self._source.parent))

    def retrain(self, quality, **more):
        serving = str(self.root / "serving")
        return self.run(
            flows.retrain, "nightly", quality, serving_dir=serving, warm_start=True, **more
        )

    def sweep(self, quality, output="weekly", **more):
        return self.run(flows.sweep, output, quality, grid="quality=1,0.5", no_halving=True, **more)

    def fill(self):
        for quality in (0.1, 0.2, 0.3):
            self.retrain(quality)
        self.sweep(0.3, periodic=True)
        self.sweep(0.3, "sweep")
        for steps in (20, 40, 60, 80):
            self.run(flows.pipeline, "run", 0.3, train_steps=steps)

    def prune_checkpoints(self):
        from t2tflow._runtime import compat

        compat.install()
        from t2tflow._runtime.training.checkpointer import Checkpointer

        run = RunDir(self.root / "run")
        pruner = Checkpointer(SimpleNamespace(output_dir=run.path), None, run.staging, None)
        pruner._prunable = lambda ours: ours[:-3]
        pruner._prune(run.read(OwnCheckpoints))

    def delete_all_that_can_go(self):
        from t2tflow._run.cleaning import clean

        def cleaning():
            clean([self.root], remove=True, keep=1, forget_missing=True)

        for command in (
            self.prune_checkpoints,
            cleaning,
            lambda: self.retrain(0.4, keep_runs=1, keep_versions=1),
            lambda: self.sweep(0.4, periodic=True, keep_runs=1),
            lambda: self.sweep(0.4, "sweep", restart=True),
            lambda: self.run(flows.pipeline, "run", 0.4, restart=True),
            cleaning,
        ):
            # A command may reject the user's changes, as long as it destroys nothing.
            with suppress(T2TFlowError):
                command()


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("T2TFLOW_CACHE", str(tmp_path / "cache"))
    return Project(tmp_path)


def entries_under(root):
    """Return all files, folders and links, without going through a link."""
    walked = os.walk(root)
    return sorted(Path(top, name) for top, folders, files in walked for name in folders + files)


def plant(path, kind, outside):
    path.parent.mkdir(exist_ok=True)
    if kind == "file":
        path.write_bytes(MINE + str(path).encode())
        return
    if kind == "link to a file":
        outside.write_bytes(MINE)
    elif kind == "link to a folder":
        outside.mkdir()
        for name in ("saved_model.pb", "model.ckpt-1.index", "notes.txt"):
            (outside / name).write_bytes(MINE)
    path.symlink_to(outside)


def belongings(root):
    """Return the user's files and links, wherever --restart has moved them."""
    entries = entries_under(root)
    links = {(path.name, path.readlink()) for path in entries if path.is_symlink()}
    plain = (path for path in entries if path.is_file() and not path.is_symlink())
    return links, {path: text for path in plain if (text := path.read_bytes()).startswith(MINE)}


@pytest.mark.parametrize(
    "phase",
    [Phase.explicit, pytest.param(Phase.generate, marks=pytest.mark.slow)],
    ids=["fixed", "generated"],
)
def test_the_users_files_and_links_survive_every_command_that_deletes(project, tmp_path, phase):
    project.fill()
    for checkpoint in project.root.glob("**/model.ckpt-80.index"):
        checkpoint.with_name(EVENTS).touch()
    template = shutil.copytree(project.root, tmp_path / "template")
    ours = [path.relative_to(template) for path in entries_under(template)]
    folders = [path for path in ours if (template / path).is_dir()]
    plants = st.tuples(st.sampled_from(NAMES), st.sampled_from(KINDS))
    archivable = st.sampled_from(folders) | st.sampled_from(ours)

    @settings(max_examples=8, phases=[phase], suppress_health_check=list(HealthCheck))
    @given(
        st.lists(plants, min_size=1, max_size=4, unique_by=lambda p: p[0]),
        st.lists(archivable, max_size=3),
    )
    @example([(name, "file") for name in NAMES], [])
    @example([("MODEL_CARD.md", "file")], [min(p for p in folders if p.parent.name == "nightly")])
    def check(planted, archived):
        for directory in (project.root, project.archive):
            shutil.rmtree(directory, ignore_errors=True)
        shutil.copytree(template, project.root)
        project.archive.mkdir()
        outside = (project.archive / str(number) for number in itertools.count())
        for folder, (name, kind) in itertools.product(folders, planted):
            plant(project.root / folder / name, kind, next(outside))
        for path in (project.root / name for name in dict.fromkeys(archived)):
            if path.resolve().is_relative_to(project.root):
                path.symlink_to(path.rename(next(outside)))
        (links, files), in_archive = belongings(project.root), set(contents(project.archive))
        archived_files = belongings(project.archive)

        project.delete_all_that_can_go()

        links_now, files_now = belongings(project.root)
        assert files_now == files and belongings(project.archive) == archived_files
        # t2tflow may replace a record that the user turned into a link, but not its target.
        assert {link for link in links - links_now if not link[1].is_file()} == set()
        assert {
            link for link in links - links_now if link[0] not in {p.name for p in archived}
        } == set()
        assert in_archive <= set(contents(project.archive))
        if not archived:
            assert len(list(project.root.glob("nightly/*/model.ckpt-80.index"))) == 1
            assert len(list(project.root.glob("serving/[0-9]*/saved_model.pb"))) == 1
            assert len(list(project.root.glob("run/previous/*/model.ckpt-?0.index"))) == 1

    check()


def test_every_run_record_is_listed_in_record_names():
    import record_shapes

    record_shapes.formats()
    assert {kind.file_name for kind in RunRecord.__subclasses__()} == set(RECORD_NAMES)


@pytest.mark.slow
def test_the_disk_use_of_a_nightly_retraining_levels_off(project):
    def files_after(nights):
        for night in nights:
            project.retrain(night / 100, keep_runs=2, keep_versions=3)
        # The serving directory permanently keeps two small records of each decision.
        logs = ("decisions", "evidence")
        return [p for p in entries_under(project.root) if p.parent.name not in logs]

    # A quality of 0.01 is no better than guessing, and would be refused.
    assert len(files_after(range(2, 8))) == len(files_after(range(8, 11)))
    assert as_json("clean", project.root)["left_alone"] == []
    assert as_json("rollback", project.root / "serving")["gate"]["version"] == 10


def test_a_moved_runs_shards_are_kept_when_another_run_takes_its_path(project, tmp_path):
    project.run(flows.pipeline, "top", 0.1)
    shards = Path(project.run(flows.pipeline, "run", 0.2).data_dir)
    (project.root / "run").rename(tmp_path / "moved")
    project.run(flows.pipeline, "run", 0.3)

    assert "--forget-missing" in t2tflow("clean", project.root / "data", "--yes").stderr
    assert any(shards.iterdir())
    t2tflow("clean", project.root / "data", "--yes", "--forget-missing")
    assert not shards.exists()


def test_a_users_renumbered_copy_of_an_export_is_not_pruned(project):
    export = Path(project.retrain(0.1).export_dir)
    copied = contents(shutil.copytree(export, export.with_name("1")))
    project.retrain(0.2, keep_runs=1)
    assert not export.exists() and contents(export.with_name("1")) == copied
