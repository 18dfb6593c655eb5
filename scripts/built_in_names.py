"""Rewrites the list of built-in names, after a change to the bridge or to T2T's version."""

import json
from pathlib import Path

from t2tflow._runtime import compat

LIST = Path(__file__).parents[1] / "src/t2tflow/_run/planning/built_in_names.json"


def render() -> str:
    compat.install()
    from t2tflow._runtime import registries
    from t2tflow._runtime.compat.unbridged import missing_dependencies

    lists = {
        kind: {
            "registered": [
                name for name in registries.registered_names(kind) if "t2tflow_" not in name
            ],
            "unbridged": missing_dependencies(kind),
        }
        for kind in ("problems", "models", "hparams-sets")
    }
    return json.dumps(lists, indent=1, sort_keys=True) + "\n"


if __name__ == "__main__":
    LIST.write_text(render())
