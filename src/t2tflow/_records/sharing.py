"""What is shared with Prefect and MLflow.

This module makes copies of results, reports and records without the user's examples. It also
defines the records that link a directory to its MLflow run or registered model.
"""

import csv
import io
import json
import re
from datetime import datetime
from typing import TypeVar, cast

from t2tflow._diagnostics.redaction import redact_examples
from t2tflow._records.record import Record
from t2tflow._records.run_dir import LEADERBOARD, REPORT, RunRecord
from t2tflow.results import RunResult, SweepResult

Result = TypeVar("Result", bound=RunResult | SweepResult)
# A report encloses each part that shows examples in these two comments. The second comment holds
# the text that replaces the part in a shared copy.
PRIVATE_PART = "<!--private-->{}<!--shared:{}-->"
_PRIVATE_PARTS = re.compile(PRIVATE_PART.format(".*?", "(.*?)"), re.DOTALL)
_PRIVATE_PARTS_MARKER = '<meta name="examples" content="marked">'


def _redact(value: object, key: str = "") -> object:
    """Return a JSON value, stored under `key`, without samples or data quoted in messages."""
    if isinstance(value, dict):
        return {name: _redact(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [] if key == "samples" else [_redact(item, key) for item in value]
    is_message = isinstance(value, str) and key in ("error", "warnings")
    return redact_examples(str(value)) if is_message else value


def shareable_result(result: Result) -> Result:
    """Return a copy of `result` without sample predictions, or user data in its messages."""
    return cast(Result, type(result).model_validate(_redact(result.model_dump())))


def shareable_file(name: str, content: str) -> str | None:
    """Return the content of a run's report, leaderboard or record without the user's examples.

    Return None for a report whose examples are not marked, and so cannot be removed.
    """
    if name == REPORT:
        return _PRIVATE_PARTS.sub(r"\1", content) if _PRIVATE_PARTS_MARKER in content else None
    if name == LEADERBOARD:
        rows = csv.reader(io.StringIO(content))
        text = io.StringIO()
        # The last column has a trial's error.
        csv.writer(text).writerows([*row[:-1], redact_examples(row[-1])] for row in rows)
        return text.getvalue()
    return json.dumps(_redact(json.loads(content)), indent=1, ensure_ascii=False) + "\n"


class MlflowRunLink(RunRecord):
    """Links an output directory to its MLflow run.

    It is written before the first request to the server, so that an outage cannot lead to a
    duplicate run.
    """

    file_name = "mlflow.json"
    key: str
    """Identifies the MLflow run, which has it as a tag."""
    experiment: str
    began: datetime
    directory: str
    """The directory's last known path, which distinguishes a copy from a moved directory."""


class MlflowModelLink(Record):
    """Links a serving directory to its registered model, so a rollback can move the alias."""

    file_name = "mlflow-model.json"
    name: str
