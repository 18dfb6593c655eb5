"""Runs T2T's test files, or a step of `t2t-trainer`, each in a fork of one warm process.

The original stack runs this too, so it keeps to Python 3.7. A request is a line of JSON on
standard input. Its outcomes go to the file that the request names, as JSON Lines.
"""

from __future__ import annotations

import importlib.util
import json
import os
import signal
import socket
import sys
import traceback
import unittest
import unittest.mock
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any


def stay_offline() -> None:
    """Refuse every host name look-up, since some of T2T's tests download their data."""

    def refuse(*_args: object, **_kwargs: object) -> Any:
        raise OSError("this benchmark has no network")

    socket.getaddrinfo = refuse


def each_test(suite: Any) -> Iterator[unittest.TestCase]:
    """Yield the tests of a nested suite."""
    for part in suite:
        if isinstance(part, unittest.TestSuite):
            yield from each_test(part)
        else:
            yield part


def name_of(test: unittest.TestCase) -> str:
    """Return a test's name without its parameters, which print differently in each process."""
    return test.id().partition(" (")[0]


def last_error_line(text: str) -> str:
    """Return the line of a traceback that names the last error, or else its last line."""
    lines = [line for line in text.splitlines() if "Error" in line and line[:1].isalpha()]
    return (lines or text.splitlines() or [""])[-1][:300]


def run_tests(request: dict[str, Any], record: Callable[..., None]) -> None:
    """Run the tests of one module, and record the outcome of each."""
    from absl import flags

    module = importlib.import_module(request["module"])
    flags.FLAGS(["test", "--test_tmpdir=" + os.environ["TEST_TMPDIR"]])

    class Result(unittest.TestResult):
        def stopTest(self, test: unittest.TestCase) -> None:  # noqa: N802
            tracebacks = [text for _, text in self.errors + self.failures]
            if tracebacks:
                outcome = "failed"
            elif self.skipped:
                outcome = "skipped"
            else:
                outcome = "passed"
            print(test.id(), outcome, *tracebacks, file=sys.stderr, flush=True)
            record(name_of(test), outcome, last_error_line("\n".join(tracebacks)))
            self.errors, self.failures, self.skipped = [], [], []

    found = each_test(unittest.defaultTestLoader.loadTestsFromModule(module))
    unittest.TestSuite(test for test in found if name_of(test) not in request["skip"]).run(Result())


def variables_in(directory: str) -> list[str]:
    """Return the name and shape of each variable in a directory's latest checkpoint."""
    import tensorflow.compat.v1 as tf

    return [f"{name} {shape}" for name, shape in tf.train.list_variables(directory)]


def train_a_step(request: dict[str, Any], record: Callable[..., None]) -> None:
    """Run `t2t-trainer` with the request's flags, and record the variables that it saved."""
    from tensor2tensor.bin import t2t_trainer

    t2t_trainer.FLAGS(["t2t-trainer", *request["flags"]])
    t2t_trainer.main(None)
    record(request["name"], "passed", "", variables=variables_in(t2t_trainer.FLAGS.output_dir))


def handle_request(request: dict[str, Any]) -> None:
    """Handle one request in a forked process, with its own log, directory and time limit."""

    def record(name: str, outcome: str, cause: str, **more: object) -> None:
        with Path(request["results"]).open("a") as file:
            print(json.dumps({"name": name, "outcome": outcome, "cause": cause, **more}), file=file)

    os.chdir(request["scratch"])
    os.environ["TEST_TMPDIR"] = request["scratch"]
    log = os.open(request["log"], os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    os.dup2(log, 1)
    os.dup2(log, 2)
    signal.alarm(request["seconds"])
    try:
        if "module" in request:
            run_tests(request, record)
        else:
            train_a_step(request, record)
    except BaseException:
        traceback.print_exc()
        record(request["name"], "failed", last_error_line(traceback.format_exc()))
    sys.stderr.flush()


def main() -> None:
    """Import T2T once, and then fork for each request."""
    stay_offline()
    sys.modules["mock"] = unittest.mock
    if importlib.util.find_spec("t2tflow"):
        from t2tflow._runtime.compat import install

        install()
    else:
        # AutoGraph is off, as in the bridge. It takes half a minute a model, and changes no graph.
        autograph: Any = importlib.import_module("tensorflow.python.autograph.impl.api")
        autograph.tf_convert = lambda function, *_args, **_kwargs: function
    importlib.import_module("tensor2tensor.models")
    for line in sys.stdin:
        if "flags" in json.loads(line):
            importlib.import_module("tensor2tensor.bin.t2t_trainer")
        child = os.fork()
        if not child:
            handle_request(json.loads(line))
            os._exit(0)
        print("ended", os.waitpid(child, 0)[1], flush=True)


if __name__ == "__main__":
    main()
