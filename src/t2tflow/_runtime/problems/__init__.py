"""The T2T problem, default model, optimizer and hparams set of each no-code task.

Importing this package registers all of them with T2T.
"""

import importlib

from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._runtime.problems import muon  # noqa: F401

for _task in NO_CODE_PROBLEMS.values():
    importlib.import_module(f"{__name__}.{_task.module}")
