"""Tests for the short help, the help topics, and tab completion in a real shell."""

import re
import subprocess

import pytest
from helpers import t2tflow

from t2tflow._cli.parser import parse
from t2tflow._config.params.base import option_for
from t2tflow.params import Params


@pytest.fixture
def helped(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")

    def text_and_options(line):
        with pytest.raises(SystemExit) as exit_info:
            parse(line.split())
        assert exit_info.value.code == 0
        text = capsys.readouterr().out
        return text, set(re.findall(r"^  (--[\w-]+)", text, re.MULTILINE))

    return text_and_options


@pytest.mark.parametrize(
    ("verb", "own"),
    [("run", "--json"), ("sweep", "--grid"), ("schedule", "--cron"), ("replica", "--job-name")],
)
def test_short_help_lists_the_commands_main_options(helped, verb, own):
    text, options = helped(f"{verb} --help")
    assert {"--train-data", "--output-dir", "--config", own} <= options and len(options) <= 20
    assert len(text.splitlines()) <= 50 and helped(f"{verb} -h")[0] == text


def test_help_topics_cover_every_option(helped):
    every = set(map(option_for, Params.model_fields))
    topics = " ".join(helped("run --help")[0].split()).rpartition("topic: ")[2][:-1].split(", ")
    found = [helped(f"run --help {topic.replace(' ', '-')}")[1] for topic in topics]
    assert set().union(*found) == every <= helped("run --help-all")[1]


def test_help_searches_by_keyword_and_suggests_a_misspelt_topic(helped):
    assert helped("run --help gpu")[1] == {"--worker-gpu", "--ps-gpu", "--image-gpu"}
    assert "Did you mean Kubernetes" in t2tflow("run", "--help", "kubernets", status=2).stderr


@pytest.fixture(scope="module")
def script():
    return t2tflow("completion", "bash").stdout


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("sw", ["sweep"]),
        ("run --determ", ["--deterministic"]),
        ("run --train-data a.csv --output-d", ["--output-dir"]),
        ("run --config se", ["settings.yaml"]),
        ("run --task classify", ["classify", "classify-images"]),
        ("run --backend t", ["tfjob"]),
        ("train --model transformer_enc", ["transformer_encoder"]),
        ("status o", ["out"]),
        ("predict out --engine c", ["ctranslate2"]),
    ],
)
def test_bash_completes(script, tmp_path, line, expected):
    (tmp_path / "settings.yaml").touch()
    (tmp_path / "out").mkdir()
    press_tab = f"""
        COMP_WORDS=(t2tflow {line}); COMP_CWORD={len(line.split())}
        $(complete -p t2tflow | sed 's/.*-F //'); echo "${{COMPREPLY[@]}}"
    """
    done = subprocess.run(
        ["bash"], input=script + press_tab, cwd=tmp_path, capture_output=True, text=True, timeout=30
    )
    assert (sorted(done.stdout.split()), done.stderr) == (expected, "")
