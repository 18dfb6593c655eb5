"""The decorator that turns a stage's function into a Prefect task."""

import functools
import inspect
import itertools
import types
import typing
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar, cast

from prefect import Task, unmapped
from prefect.cache_policies import NO_CACHE
from prefect.futures import PrefectFuture

from t2tflow._diagnostics.redaction import redact_errors
from t2tflow._prefect.internals import restore_subclass
from t2tflow.errors import InputError
from t2tflow.tasks._open_run import Run

P = ParamSpec("P")
Result = TypeVar("Result")


def stage_task(body: Callable[P, Result]) -> Task[P, Result]:
    """Wrap `body` in a Prefect task that checks its arguments' types and redacts its errors.

    Prefect's cache is off, because the records on disk decide whether a stage is reused.
    """
    signature = inspect.signature(body)
    type_hints = typing.get_type_hints(body)

    @functools.wraps(body)
    def checked(*args: P.args, **kwargs: P.kwargs) -> Result:
        """Call `body`, or raise InputError if an argument has the wrong type."""
        arguments = signature.bind(*args, **kwargs).arguments
        for name, value in arguments.items():
            if not isinstance(value, _classes_of(type_hints[name])):
                raise InputError(
                    f"{body.__name__} was given a {type(value).__name__} as its {name}.",
                    "Give it the run of `with open_run(...) as run`, and then the right result.",
                )
        with redact_errors(share_examples=arguments["run"].params.share_examples):
            return body(*args, **kwargs)

    def task_run_name(parameters: dict[str, Any]) -> str:
        """Return the stage's name joined to the output directory's, such as `train-wide`."""
        return f"{body.__name__}-{getattr(parameters['run'], '_name', '')}"

    task = _StageTask(checked, cache_policy=NO_CACHE, task_run_name=cast(Any, task_run_name))
    return cast(Task[P, Result], task)


def _classes_of(annotation: Any) -> tuple[type, ...]:
    """Return the classes that an annotation allows, without their type arguments."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    members = typing.get_args(annotation) if is_union else (annotation,)
    classes = tuple(typing.get_origin(member) or member for member in members)
    return (*classes, int) if float in classes else classes


class _StageTask(Task[..., Any]):
    """A task that registers each of its futures with the run, so that the run can wait for them."""

    def submit(self, *args: Any, **kwargs: Any) -> Any:
        """Submit the task as Prefect does, and register the future with its run."""
        future = super().submit(*args, **kwargs)
        self._register_futures([args[0] if args else kwargs.get("run")], [future])
        return future

    def map(self, *args: Any, **kwargs: Any) -> Any:
        """Map the task as Prefect does, and register each future with its run."""
        futures = super().map(*args, **kwargs)
        runs = args[0] if args else kwargs["run"]
        if isinstance(runs, unmapped):
            runs = runs.value
        self._register_futures(
            runs if isinstance(runs, Iterable) else itertools.repeat(runs), futures
        )
        return futures

    def with_options(self, **options: Any) -> "_StageTask":
        """Return a copy with other options that is still a `_StageTask`."""
        return restore_subclass(self, super().with_options(**options))

    def _register_futures(self, runs: Iterable[object], futures: Iterable[object]) -> None:
        """Add each future to the corresponding run's list of submitted tasks."""
        for run, future in zip(runs, futures, strict=False):
            if isinstance(run, Run) and isinstance(future, PrefectFuture):
                run._futures.append((self.fn.__name__, future))
