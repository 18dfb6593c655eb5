"""Copies of results and records for Prefect and MLflow, without the user's examples.

What ties a directory to its counterpart in MLflow.
"""

import csv
import io
import json
import re
from datetime import datetime
from typing import TypeVar, cast

from t2tflow._diagnostics.redaction import without_examples
from t2tflow._records.record import Record
from t2tflow._records.run_dir import LEADERBOARD, REPORT, RunRecord
from t2tflow.results import RunResult, SweepResult

Result = TypeVar("Result", bound=RunResult | SweepResult)
# A report has these comments around each part that shows examples. The second holds a substitute.
PRIVATE_PART = "<!--private-->{}<!--shared:{}-->"
_PRIVATE_PARTS = re.compile(PRIVATE_PART.format(".*?", "(.*?)"), re.DOTALL)
_HAS_PRIVATE_PARTS_MARKED = '<meta name="examples" content="marked">'


def _redacted(value: object, key: str = "") -> object:
    if isinstance(value, dict):
        return {name: _redacted(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [] if key == "samples" else [_redacted(item, key) for item in value]
    is_message = isinstance(value, str) and key in ("error", "warnings")
    return without_examples(str(value)) if is_message else value


def shareable_result(result: Result) -> Result:
    """Return a copy without sample predictions, whose messages cite no data."""
    return cast(Result, type(result).model_validate(_redacted(result.model_dump())))


def shareable_file(name: str, content: str) -> str | None:
    """Return a run's report, leaderboard or record without examples, or None if that cannot be."""
    if name == REPORT:
        return _PRIVATE_PARTS.sub(r"\1", content) if _HAS_PRIVATE_PARTS_MARKED in content else None
    if name == LEADERBOARD:
        rows = csv.reader(io.StringIO(content))
        # The last column has a trial's error.
        csv.writer(text := io.StringIO()).writerows(
            [*row[:-1], without_examples(row[-1])] for row in rows
        )
        return text.getvalue()
    return json.dumps(_redacted(json.loads(content)), indent=1, ensure_ascii=False) + "\n"


class Tracked(RunRecord):
    """Written before the server is first asked, so that no outage can lead to a second run."""

    file_name = "mlflow.json"
    key: str
    """The MLflow run has it as a tag."""
    experiment: str
    began: datetime
    directory: str
    """Where it was last seen. It tells a copy from a directory that has moved."""


class Registered(Record):
    """In a serving directory, for a rollback to know that an alias follows it."""

    file_name = "mlflow-model.json"
    name: str
