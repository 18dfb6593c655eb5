"""The tasks that need no code, which are the values of `--task`.

Each task has a file here with its defaults and its automatic settings, and a file of the same name
in `_runtime/problems/` that registers its T2T problem.
"""

from typing import TYPE_CHECKING, Literal

from t2tflow._config.no_code_tasks.base import InputKind, NoCodeTask
from t2tflow._config.no_code_tasks.classify import CLASSIFY
from t2tflow._config.no_code_tasks.classify_images import CLASSIFY_IMAGES
from t2tflow._config.no_code_tasks.embed import EMBED
from t2tflow._config.no_code_tasks.language_model import LANGUAGE_MODEL
from t2tflow._config.no_code_tasks.multi_label import MULTI_LABEL
from t2tflow._config.no_code_tasks.translate import TRANSLATE
from t2tflow._config.outputs import Output

_TASKS = (TRANSLATE, CLASSIFY, MULTI_LABEL, EMBED, LANGUAGE_MODEL, CLASSIFY_IMAGES)

NO_CODE_TASKS = {task.name: task for task in _TASKS}
# Maps the name of each task that takes --pretrained to what it becomes with that option.
PRETRAINED_TASKS = {task.name: task.pretrained for task in _TASKS if task.pretrained}
NO_CODE_PROBLEMS = {task.problem: task for task in (*_TASKS, *PRETRAINED_TASKS.values())}

if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = Literal[tuple(NO_CODE_TASKS)]


def task_for(takes: InputKind | None, gives: Output) -> NoCodeTask:
    """Return the task that data of this kind gets without --task."""
    return next(t for t in NO_CODE_TASKS.values() if (t.takes, t.gives) == (takes, gives))
