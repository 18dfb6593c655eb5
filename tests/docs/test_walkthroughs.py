"""The README and the tutorial work as they are written, and print what they show.

Their blocks are typed, in order, into one real shell. Only the ports are replaced, by free ones.
"""

import os
import re
import shlex
import shutil
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from doc_examples import ROOT, code_blocks
from scheduling import deployments, ending, prefect_server, run_now

from benchmarks.harness import wait_for
from t2tflow._backends.local.backend import reserved_ports
from t2tflow._backends.local.process import GuardedProcess

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

# What each command that goes on running prints once it is ready.
READY = {
    "t2tflow serve": "http://127.0.0.1",
    "t2tflow schedule": "The next run is at",
    "prefect worker": "started!",
}


@pytest.fixture
def checkout(tmp_path):
    """A directory that is like a clone, and in which this environment is already installed."""
    clone = shutil.copytree(ROOT / "examples", tmp_path / "clone" / "examples").parent
    for name in ("Makefile", "prefect.toml", "requirements-mlflow-server.lock"):
        shutil.copy(ROOT / name, clone)
    (clone / ".venv").symlink_to(sys.prefix)
    return clone


class Shell:
    """A bash process that ends at the first command that fails, with all its output in one file."""

    def __init__(self, process, commands, log):
        self._process, self._commands, self._log = process, commands, log

    def type(self, script):
        """Run `script`, and return what it printed until it ended, or else became ready."""
        start = self._log.stat().st_size
        marker = f"finished at byte {start}."
        awaited = next((text for name, text in READY.items() if name in script), marker)
        self._commands.write(f"{{\n{script}\n}} < /dev/null\necho '{marker}'\n")

        def output():
            printed = self._log.read_bytes()[start:].decode(errors="replace")
            assert self._process.poll() is None, f"{script}\n{printed}"
            return awaited in printed and printed

        return wait_for(output, seconds=600, pause=0.3)


@contextmanager
def shell_in(directory):
    log, pipe = directory.parent / "output", directory.parent / "commands"
    os.mkfifo(pipe)
    with log.open("ab") as output:
        command = ["bash", "-e", "-o", "pipefail", str(pipe)]
        process = GuardedProcess(command, {"PYTHONUNBUFFERED": "1"}, stdout=output, stderr=output)
    try:
        with pipe.open("w", buffering=1) as commands:
            shell = Shell(process, commands, log)
            shell.type(f"cd {shlex.quote(str(directory))}")
            # An earlier test may have shared its fork server, which a worker's session cannot use.
            shell.type("unset PYTHONPATH")
            # The tests' own environment must not be installed again, and cannot test itself.
            shell.type(
                'make() { [ "$1" = test ] && set -- -n test; command make -o install "$@"; }'
            )
            yield shell
    finally:
        with suppress(ProcessLookupError):
            process.kill()


def assert_shows(printed, shown):
    """Check that each shown line was printed, with any numbers, and any text in place of `…`."""
    for line in shown.splitlines():
        parts = (re.escape(part) for part in re.split(r"…", line))
        pattern = re.sub(r"\d+", r"\\d+", ".*".join(parts))
        assert re.search(re.sub(r"(\\ )+", " +", pattern), printed), f"{line}\n\n{printed}"


def test_the_tutorial(checkout, no_server):
    with reserved_ports(1) as (port,), shell_in(checkout) as shell:
        printed = ""
        for _, kind, text in code_blocks(ROOT / "docs" / "tutorial.md"):
            if kind == "text":
                assert_shows(printed, text)
            elif kind == "yaml":
                Path(checkout, "tickets", text.split()[1]).write_text(text)
            elif kind == "python":
                printed = shell.type(f"python -c {shlex.quote(text)}")
            else:
                script = text.replace("serve first", f"serve first --port {port}")
                printed = shell.type(script.replace(":8501", f":{port}"))


def test_the_readme(checkout, no_server, tmp_path):
    with prefect_server(tmp_path) as server, shell_in(checkout) as shell:
        _diagram, *blocks = code_blocks(ROOT / "README.md")
        assert {block.kind for block in blocks} == {"sh"}
        scripts = (
            each.text.replace("http://127.0.0.1:4200/api", server.address) for each in blocks
        )
        printed = "".join(map(shell.type, scripts))
        assert_shows(printed, "100 of 100 unseen dates\ndelivery\nwinner\nkind: Job")

        nightly = deployments(server.api)["nightly"]
        assert [schedule["active"] for schedule in nightly["schedules"]] == [True]
        assert ending(run_now(server.api, nightly, {}))["name"] == "Completed"
        assert (checkout / "tickets" / "scheduled-serving" / "1").is_dir()
