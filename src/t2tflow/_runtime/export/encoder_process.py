"""Runs the encoders of an export's own problem for `_inference.text.own_encoders`."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from t2tflow._diagnostics.explanations import summarize
from t2tflow._records.exports import PROBLEM_CODE, PROBLEM_DATA
from t2tflow._runtime import compat


def _load_encoders(export: Path, problem_name: str, package: str) -> dict[str, Any]:
    compat.install()
    from tensor2tensor.utils import registry

    from t2tflow._runtime import registries

    registries.load_usr_dir(export / PROBLEM_CODE / package if package else None)
    problem = registry.problem(problem_name)
    encoders = dict(problem.feature_encoders(str(export / PROBLEM_DATA)))
    return dict(problem.maybe_reverse_and_copy(encoders))


def main() -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    # Whatever T2T or the user's code prints is no reply.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def reply(**content: object) -> None:
        print(json.dumps(content), file=replies, flush=True)

    try:
        encoders = _load_encoders(Path(sys.argv[1]), *sys.argv[2:])
    except Exception as error:
        reply(error=summarize(error))
        return
    reply()
    for feature, method, argument in map(json.loads, sys.stdin):
        try:
            result = getattr(encoders[feature], method)(argument)
            reply(result=str(result) if method == "decode" else _as_ids(result))
        except Exception as error:
            reply(error=summarize(error))


def _as_ids(encoded: Any) -> list[int]:
    """A label's encoder gives one number."""
    return [int(n) for n in encoded] if hasattr(encoded, "__iter__") else [int(encoded)]


if __name__ == "__main__":
    main()
