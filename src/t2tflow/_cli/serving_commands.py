"""`rollback`."""

import argparse
import json

from t2tflow._cli.printing import print_line, printable
from t2tflow._params.tracking import Tracking
from t2tflow._records.serving_dir import ServingDir
from t2tflow._records.verdicts import note_rollback
from t2tflow._storage import locate
from t2tflow._tracking.rollbacks import move_alias, warn_of_alias
from t2tflow._tracking.sender import require_client
from t2tflow.errors import InputError

# The other fields of the record are private.
_PRINTED = {"made", "kind", "source", "gate", "restores"}


def rollback(arguments: argparse.Namespace) -> int:
    serving = ServingDir(locate(arguments.serving_dir))
    if mlflow := Tracking(mlflow=arguments.mlflow).mlflow:
        require_client()
    decisions = serving.decisions() if arguments.list else [serving.roll_back(arguments.to)]
    if not arguments.list:
        note_rollback(serving, decisions[0])
    if not decisions:
        raise InputError(f"No decision is on record in {serving.path}.", "Give a --serving-dir.")
    versions = serving.versions()
    for decision in decisions:
        gate = decision.gate
        outcome = decision.kind.replace("_", " ")
        outcome += f" as version {gate.version}" if gate.version else ""
        outcome += ", which is not there" * bool(gate.version and gate.version not in versions)
        now = serving.export_now(decision)
        source = now or f"an export that is gone from {decision.source}"
        line = f"{decision.made:%Y-%m-%d %H:%M:%S} UTC  {outcome}: {source}. {gate.reason}"
        printed = decision.model_dump(mode="json", include=_PRINTED, exclude_none=True)
        printed |= {"source": str(now)} if now else {"source_is_gone": True}
        print(json.dumps(printed) if arguments.json else printable(line))
    if mlflow:
        move_alias(mlflow, serving, print_line)
    elif not arguments.list:
        warn_of_alias(serving, print_line)
    return 0
