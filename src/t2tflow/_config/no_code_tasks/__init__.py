"""The tasks that need no code, which are the values of `--task`.

Each task has a file here with its defaults and its automatic settings, and a file of the same name
in `_runtime/problems/` that registers its T2T problem.
"""

from typing import TYPE_CHECKING, Literal

from t2tflow._config.no_code_tasks.base import NoCodeTask, Side
from t2tflow._config.no_code_tasks.classify import CLASSIFY
from t2tflow._config.no_code_tasks.classify_images import CLASSIFY_IMAGES
from t2tflow._config.no_code_tasks.classify_pretrained import PRETRAINED
from t2tflow._config.no_code_tasks.language_model import LANGUAGE_MODEL
from t2tflow._config.no_code_tasks.translate import TRANSLATE

NO_CODE_TASKS = {task.name: task for task in (TRANSLATE, CLASSIFY, LANGUAGE_MODEL, CLASSIFY_IMAGES)}
NO_CODE_PROBLEMS = {task.problem: task for task in (*NO_CODE_TASKS.values(), PRETRAINED)}

if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = Literal[tuple(NO_CODE_TASKS)]


def task_for(takes: Side | None, gives: Side) -> NoCodeTask:
    """Return the task that data of this kind gets without --task."""
    return next(t for t in NO_CODE_TASKS.values() if (t.takes, t.gives) == (takes, gives))
