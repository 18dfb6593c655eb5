"""Tests for the benchmarks' command line and the commands that the docs show for it."""

import re
import shlex
import subprocess
import sys

import pytest

from benchmarks import cli
from benchmarks.harness import ROOT


def documented_commands():
    """Return the arguments of each benchmark command in the docs, with optional ones included."""
    commands = []
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))):
        text = page.read_text().replace("\\\n", " ")
        for line in re.findall(r"python -m benchmarks ([^`\n]+)", text):
            commands.append(shlex.split(re.sub(r"[][]", "", line), comments=True))
    return commands


@pytest.mark.parametrize("name", cli.BENCHMARKS)
def test_each_benchmark_has_help(name, capsys):
    with pytest.raises(SystemExit) as stopped:
        cli.main([name, "--help"])
    assert stopped.value.code == 0
    usage, description, *_ = capsys.readouterr().out.split("\n\n")
    assert usage.startswith(f"usage: python -m benchmarks {name} ")
    assert description.endswith(".")


def test_the_documented_commands_parse():
    commands = documented_commands()
    assert {name for name, *_ in commands} == set(cli.BENCHMARKS)
    for name, *options in commands:
        _, arguments = cli.parse(name, options)
        assert getattr(arguments, "t2tflow_options", []) in ([], ["--seed=1"])


def test_listing_imports_no_benchmark():
    command = [sys.executable, "-v", "-m", "benchmarks"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    assert re.findall(r"(?m)^  (\S+) ", done.stdout) == list(cli.BENCHMARKS)
    assert re.findall(r"(?m)^import '(benchmarks\.\w+|t2tflow)'", done.stderr) == ["benchmarks.cli"]


def test_an_unknown_name_is_refused_with_the_list(capsys):
    assert cli.main(["sped"]) == 2
    message = capsys.readouterr().err
    assert "no benchmark named 'sped'" in message and "  speed " in message


def test_only_some_benchmarks_forward_unknown_options(capsys):
    _, arguments = cli.parse("multi30k", ["corpus", "work", "--train-steps=5"])
    assert arguments.t2tflow_options == ["--train-steps=5"]
    with pytest.raises(SystemExit):
        cli.parse("sweep-replay", ["corpus", "work", "--train-steps=5"])
    assert "unrecognized arguments: --train-steps=5" in capsys.readouterr().err


@pytest.mark.parametrize(("is_met", "status"), [(True, 0), (False, 1)])
def test_a_missed_target_sets_the_exit_status(is_met, status, monkeypatch):
    command = cli.Command(cli.add_work_argument, lambda _arguments: is_met)
    monkeypatch.setattr("benchmarks.runs_table.RUNS_TABLE", command)
    assert cli.main(["runs-table", "work"]) == status
