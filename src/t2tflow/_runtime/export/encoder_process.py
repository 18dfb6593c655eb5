"""A subprocess that runs the custom encoders of an export's problem.

`_inference.user_encoders` starts it with three arguments: the export's directory, the problem's
name, and the name of the user's package, which may be empty. The process writes one JSON line once
it has loaded the encoders. It then reads lines of the form `[feature, method, argument]`, and
replies to each with a line that holds `result` or `error`.
"""

import json
import os
import sys
from pathlib import Path
from typing import Any

from t2tflow._diagnostics.explanations import summarize_error
from t2tflow._records.exports import MANIFEST, PROBLEM_CODE, PROBLEM_DATA, CodeFlags, Manifest
from t2tflow._runtime import compat


def main() -> None:
    """Load the encoders, and serve requests until the standard input is closed."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    # Whatever T2T or the user's code prints goes to stderr, so that it is not read as a reply.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def reply(**content: object) -> None:
        print(json.dumps(content), file=replies, flush=True)

    try:
        encoders = _load_encoders(Path(sys.argv[1]), *sys.argv[2:])
    except Exception as error:
        reply(error=summarize_error(error))
        return
    reply()

    for feature, method, argument in map(json.loads, sys.stdin):
        try:
            result = getattr(encoders[feature], method)(argument)
            reply(result=str(result) if method == "decode" else _to_id_list(result))
        except Exception as error:
            reply(error=summarize_error(error))


def _load_encoders(export: Path, problem_name: str, package: str) -> dict[str, Any]:
    """Import the problem's code from the export, and return its encoders by feature name."""
    compat.install()
    from tensor2tensor.utils import registry

    from t2tflow._runtime import registries
    from t2tflow._runtime.compat import command_line

    usr_dir = export / PROBLEM_CODE / package if package else None
    stored = CodeFlags.read(export / CodeFlags.file_name) if package else None
    settings = {"problem": problem_name, "data_dir": str(export / PROBLEM_DATA)}
    if manifest := Manifest.read(export / MANIFEST):
        settings |= {"model": manifest.model, "hparams_set": manifest.hparams_set}
    flags = stored.flags if stored else {}
    registries.load_user_code(usr_dir, command_line.DECODER, settings, flags)
    problem = registry.problem(problem_name)
    encoders = dict(problem.feature_encoders(str(export / PROBLEM_DATA)))
    return dict(problem.maybe_reverse_and_copy(encoders))


def _to_id_list(encoded: Any) -> list[int]:
    """Return an encoder's result as a list of ids. A label encoder returns a single number."""
    if hasattr(encoded, "__iter__"):
        return [int(token_id) for token_id in encoded]
    return [int(encoded)]


if __name__ == "__main__":
    main()
