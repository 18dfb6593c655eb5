"""What makes a function a stage's task."""

import functools
import inspect
import itertools
import typing
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar, cast

from prefect import Task, unmapped
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture

from t2tflow._diagnostics.redaction import redacting_errors
from t2tflow._prefect.internals import with_class_of
from t2tflow.errors import InputError
from t2tflow.tasks._open_run import Run

P = ParamSpec("P")
Result = TypeVar("Result")


def stage_task(body: Callable[P, Result]) -> Task[P, Result]:
    """Reuse goes by the records on disk, so Prefect's cache is off."""
    signature, kinds = inspect.signature(body), typing.get_type_hints(body)

    @functools.wraps(body)
    def checked(*args: P.args, **kwargs: P.kwargs) -> Result:
        arguments = signature.bind(*args, **kwargs).arguments
        for name, value in arguments.items():
            if not isinstance(value, kinds[name]):
                raise InputError(
                    f"{body.__name__} was given a {type(value).__name__} as its {name}.",
                    "Give it the run of `with open_run(...) as run`, and then the right result.",
                )
        with redacting_errors(share_examples=arguments["run"].params.share_examples):
            return body(*args, **kwargs)

    def name(parameters: dict[str, Any]) -> str:
        return f"{body.__name__}-{getattr(parameters['run'], '_name', '')}"

    made = _StageTask(checked, cache_policy=NO_CACHE, task_run_name=cast(Any, name))
    return cast(Task[P, Result], made)


class _StageTask(Task[..., Any]):
    """It tells a run of each future, so that the run can wait for it."""

    def submit(self, *args: Any, **kwargs: Any) -> Any:
        future = super().submit(*args, **kwargs)
        self._note([args[0] if args else kwargs.get("run")], [future])
        return future

    def map(self, *args: Any, **kwargs: Any) -> Any:
        futures, runs = super().map(*args, **kwargs), args[0] if args else kwargs["run"]
        runs = runs.value if isinstance(runs, unmapped) else runs
        self._note(runs if isinstance(runs, Iterable) else itertools.repeat(runs), futures)
        return futures

    def with_options(self, **options: Any) -> "_StageTask":
        return with_class_of(self, super().with_options(**options))

    def _note(self, runs: Iterable[object], futures: Iterable[object]) -> None:
        for run, future in zip(runs, futures, strict=False):
            if isinstance(run, Run) and isinstance(future, PrefectFuture):
                run._futures.append((self.fn.__name__, future))
