"""The decorator that builds t2tflow's Prefect flows, and the subflow that runs a sweep's trial.

Each flow run is named after its output directory.
"""

import copy
import functools
import inspect
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypeVar, cast

from prefect import Flow
from prefect.logging import get_run_logger
from prefect.runtime import deployment, flow_run
from prefect.states import Cancelled, Failed
from pydantic import Field

from t2tflow._config.params.base import path_parameters
from t2tflow._config.params.topics import capitalized, main_parameters, topic_by_parameter
from t2tflow._diagnostics.redaction import redact_errors
from t2tflow._prefect.cancelling import cancel_flow_run_on_stop
from t2tflow._prefect.internals import make_name_unique, restore_subclass
from t2tflow._prefect.reporting import final_state, hide_tracebacks_of_explained_errors
from t2tflow._prefect.server import prefect_api
from t2tflow._run.planning.flows import PARAMS_CLASS_BY_FLOW, FlowPlan, plan_flow
from t2tflow._storage import PREFIXES
from t2tflow.errors import InputError, RunCancelledError, T2TFlowError
from t2tflow.params import Params
from t2tflow.results import RunResult

P = ParamSpec("P")
Result = TypeVar("Result")

# The `output_dir` of a deployment that has none. `deploying.py` says why it is not left out.
BLANK = ""

_current_plan: ContextVar[FlowPlan | None] = ContextVar("plan", default=None)


def prepared_plan(params: object) -> FlowPlan | None:
    """Return the plan that one of t2tflow's flows has made for this very `params`, or None."""
    plan = _current_plan.get()
    return plan if plan and plan.params is params else None


def t2t_flow(model: Callable[P, Params]) -> Callable[[Callable[[Any], Result]], Flow[P, Result]]:
    """Return a decorator that makes a flow whose keyword arguments are the fields of `model`.

    The decorated function receives those arguments as a `model`, once they have been planned. Type
    checkers take the flow's signature from the model's, so the two cannot drift apart.
    """

    def decorate(body: Callable[[Any], Result]) -> Flow[P, Result]:
        """Return the flow for `body`, under the same name."""
        # The parameter model validates instead of Prefect, with messages that name a remedy.
        options: dict[str, Any] = {"validate_parameters": False, "flow_run_name": _run_name}
        flow = PlannedFlow(_make_flow_function(body), name=body.__name__, **options)
        return cast(Flow[P, Result], flow._set_form_titles())

    return decorate


class PlannedFlow(Flow[..., Any]):
    """A Prefect flow that validates and plans its parameters before its body runs."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the flow with keyword arguments.

        A subflow, or a call with `return_state` or `wait_for`, plans inside its flow run. Any other
        call plans before Prefect starts.
        """
        if args:
            raise InputError(
                f"{self.name} takes its parameters by name.",
                'Write output_dir="out", or **dict(params) for a `Params`.',
            )
        if flow_run.id or kwargs.get("return_state") or kwargs.get("wait_for"):
            subflow = copy.copy(self)
            subflow.fn = _make_flow_function(inspect.unwrap(self.fn), explicit_names=kwargs.keys())
            with prefect_api(), cancel_flow_run_on_stop():
                return Flow.__call__(subflow, **kwargs)

        # Plan first: starting a server takes seconds, and bad parameters can fail without one.
        values = {
            key: value for key, value in kwargs.items() if key not in ("return_state", "wait_for")
        }
        params = PARAMS_CLASS_BY_FLOW[self.fn.__name__](**values)
        return self.run_plan(_check_and_plan(self.fn.__name__, params), values)

    def run_plan(self, plan: FlowPlan, shown: dict[str, Any]) -> Any:
        """Run the flow with an existing plan. Prefect records `shown` as the run's parameters."""
        planned = copy.copy(self)
        planned.fn = _make_flow_function(inspect.unwrap(self.fn), plan)
        with _outside_prefect():
            return Flow.__call__(planned, **shown)

    def with_options(self, **options: Any) -> "PlannedFlow":
        """Return a copy with other options that keeps this class and the form's titles."""
        return restore_subclass(self, super().with_options(**options))._set_form_titles()

    def _set_form_titles(self) -> "PlannedFlow":
        """Set each parameter's title in the form of Prefect's UI, and return this flow."""
        for name, title in _form_titles(PARAMS_CLASS_BY_FLOW[self.fn.__name__]).items():
            field = self.parameters.properties[name]
            field["title"] = title
            # With a default of None, the form shows the word None instead of an input box.
            if title.startswith(name) and field.get("default") is None:
                field.pop("default", None)
        return self


@contextmanager
def _outside_prefect() -> Iterator[None]:
    """Provide Prefect's API for a flow that no other flow has called."""
    try:
        with prefect_api():
            yield
    except T2TFlowError as error:
        # The error has left Prefect, so the caller gets the unredacted message.
        error._redacted = None
        raise


def run_as_flow(name: str, run_name: str, body: Callable[[], RunResult]) -> RunResult:
    """Run `body`, which opens a run and calls tasks, as a flow without parameters."""
    with _outside_prefect():
        return Flow(body, name=name, flow_run_name=lambda: run_name)()


def _form_titles(model: type[Params]) -> dict[str, str]:
    """Map each parameter to its title in Prefect's form, in the order of display.

    The two directories come first, and then the other main parameters. The form has no headings,
    so the remaining titles start with their topic.
    """
    main = {name: name for name in ("output_dir", "data_dir", *main_parameters(model))}
    rest = topic_by_parameter(model).items()
    return main | {key: f"{capitalized(topic)}: {key}" for key, topic in rest if key not in main}


def _make_flow_function(
    body: Callable[[Any], Any], plan: FlowPlan | None = None, explicit_names: Collection[str] = ()
) -> Callable[..., Any]:
    """Return the function that Prefect runs: it takes the parameters, plans and calls `body`.

    It uses `plan` if one is given. `explicit_names` are the parameters that the caller passed, if
    known. They count as given even if they equal their defaults.
    """
    model = PARAMS_CLASS_BY_FLOW[body.__name__]
    fields = model.model_fields

    @functools.wraps(body)
    def run_flow(**values: Any) -> Any:
        """Plan and run the flow's body, and return its result or a final Prefect state."""
        # Prefect fills in the defaults, which must not override a settings file.
        at_default = {key for key, field in fields.items() if values.get(key) == field.default}
        # A worker calls the flow without `__call__`, which would have made a plan or given names.
        is_deployed = bool(deployment.id) and not (plan or explicit_names)
        if is_deployed:
            hide_tracebacks_of_explained_errors()
            if values.get("output_dir") == BLANK:
                at_default.add("output_dir")
        values = {
            key: value
            for key, value in values.items()
            if key in explicit_names or key not in at_default
        }
        try:
            params = plan.params if plan else model(**values)
            with redact_errors(share_examples=params.share_examples):
                current = plan or _check_and_plan(body.__name__, params)
                _current_plan.set(current)
                return final_state(body(current.params))
        except RunCancelledError as error:
            return Cancelled(message=error.cause, data=error)
        except T2TFlowError as error:
            if not is_deployed:
                raise
            get_run_logger().error(str(error))
            return Failed(message=str(error), data=error)

    parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=fields[name].default,
            annotation=Annotated[
                fields[name].rebuild_annotation(), Field(description=fields[name].description)
            ],
        )
        for name in _form_titles(model)
    ]
    run_flow.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_flow.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_flow


def _check_and_plan(flow: str, params: Params) -> FlowPlan:
    """Check that the paths outlast the flow run, and return the plan of the named flow."""
    check_paths_persist(params)
    return plan_flow(flow, params)


def _run_name() -> str:
    """Return the flow run's name: that of its output directory, its data directory or its flow."""
    path = flow_run.parameters.get("output_dir") or flow_run.parameters.get("data_dir")
    return Path(str(path or flow_run.flow_name)).absolute().name or "t2tflow"


def check_paths_persist(params: Params) -> None:
    """Raise InputError for a relative path if a worker runs the flow in a temporary directory.

    The worker removes that directory after the run.
    """
    if deployment.id and Path.cwd().parent == Path(tempfile.gettempdir()).resolve():
        relative = [
            f"{name} {path}"
            for name, paths in path_parameters(params).items()
            for path in paths
            if not path.startswith(("/", "~", *PREFIXES))
        ]
        if relative:
            verb = "is" if len(relative) == 1 else "are"
            raise InputError(
                f"{', '.join(relative)} {verb} relative, and the worker's directory is temporary.",
                "Give absolute paths, or gs:// or s3:// addresses.",
            )


def run_as_subflow(name: str, params: Params, body: Callable[[], RunResult]) -> RunResult:
    """Run a sweep's trial as a subflow called `name`, and return the result of `body`.

    An error from `body` ends the subflow, and is raised again here.
    """
    outcomes: list[RunResult | T2TFlowError] = []

    @make_name_unique
    def trial(hparams_set: str, hparams: str, train_steps: int, output_dir: str) -> Any:
        """One trial of a sweep, up to its next rung."""
        try:
            with redact_errors(share_examples=params.share_examples):
                result = body()
                outcomes.append(result)
        except T2TFlowError as error:
            outcomes.append(error)
            state = Cancelled if isinstance(error, RunCancelledError) else Failed
            return state(message=error._redacted or error.cause, data=error)
        return final_state(result)

    shown = params.model_dump(include=set(inspect.signature(trial).parameters))
    state = Flow(trial, name="trial", flow_run_name=lambda: name)(**shown, return_state=True)
    if not outcomes:
        # The subflow failed with an unexpected exception, which this raises again.
        state.result()
    if isinstance(outcomes[0], T2TFlowError):
        raise outcomes[0]
    return outcomes[0]
