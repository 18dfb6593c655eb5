"""Our flows and subflows. Each of their runs is named after its output directory."""

import copy
import functools
import inspect
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypeVar, cast

from prefect import Flow
from prefect.runtime import deployment, flow_run
from prefect.states import Cancelled, Failed
from pydantic import Field

from t2tflow._config.params.base import places_in
from t2tflow._config.params.topics import capitalized, leading, topics_of
from t2tflow._diagnostics.redaction import redacting_errors
from t2tflow._prefect.cancelling import ending_flow_run_on_cancel
from t2tflow._prefect.internals import never_seen_before, with_class_of
from t2tflow._prefect.reporting import final_state
from t2tflow._prefect.server import prefect_api
from t2tflow._run.planning.groups import MODELS, FlowPlan, plan_flow
from t2tflow._storage import PREFIXES
from t2tflow.errors import InputError, RunCancelledError, T2TFlowError
from t2tflow.params import Params
from t2tflow.results import RunResult

P = ParamSpec("P")
Result = TypeVar("Result")


def t2t_flow(model: Callable[P, Params]) -> Callable[[Callable[[Any], Result]], Flow[P, Result]]:
    """A flow that takes the fields of `model`, and whose body gets the plan that they make.

    Type checkers learn its signature from the model's, so the two cannot drift.
    """

    def decorate(body: Callable[[Any], Result]) -> Flow[P, Result]:
        # The model does the checking, with messages that say what to do.
        options: dict[str, Any] = {"validate_parameters": False, "flow_run_name": _run_name}
        made = PlannedFlow(_flow_function(body), name=body.__name__, **options)
        return cast(Flow[P, Result], made.with_titles())

    return decorate


class PlannedFlow(Flow[..., Any]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if args:
            raise InputError(
                f"{self.name} takes its parameters by name.",
                'Write output_dir="out", or **dict(params) for a `Params`.',
            )
        if flow_run.id or kwargs.get("return_state") or kwargs.get("wait_for"):
            called = copy.copy(self)
            called.fn = _flow_function(inspect.unwrap(self.fn), named=kwargs.keys())
            with prefect_api(), ending_flow_run_on_cancel():
                return Flow.__call__(called, **kwargs)
        # Bad parameters need no server, and starting one takes seconds.
        values = {k: v for k, v in kwargs.items() if k not in ("return_state", "wait_for")}
        return self.carry_out(_plan(self.fn.__name__, MODELS[self.fn.__name__](**values)), values)

    def carry_out(self, plan: FlowPlan, shown: dict[str, Any]) -> Any:
        """Run the flow on a plan that has been made. Prefect records `shown` as its parameters."""
        planned = copy.copy(self)
        planned.fn = _flow_function(inspect.unwrap(self.fn), plan)
        try:
            with prefect_api():
                return Flow.__call__(planned, **shown)
        except T2TFlowError as error:
            # It has left Prefect, so the caller gets the whole message.
            error._redacted = None
            raise

    def with_options(self, **options: Any) -> "PlannedFlow":
        return with_class_of(self, super().with_options(**options)).with_titles()

    def with_titles(self) -> "PlannedFlow":
        for name, title in titles_of(MODELS[self.fn.__name__]).items():
            field = self.parameters.properties[name]
            field["title"] = title
            # With it, the form shows the word None in place of a box to type in.
            if title == name and field.get("default") is None:
                field.pop("default", None)
        return self


def titles_of(model: type[Params]) -> dict[str, str]:
    """In the order of Prefect's form, which has no headings: the main ones, then each topic."""
    first = {name: name for name in leading(model)}
    rest = topics_of(model).items()
    return first | {k: f"{capitalized(topic)}: {k}" for k, topic in rest if k not in first}


def _flow_function(
    body: Callable[[Any], Any], plan: FlowPlan | None = None, named: Collection[str] = ()
) -> Callable[..., Any]:
    """`named` are the parameters that the caller gave, where that is known."""
    model = MODELS[body.__name__]
    fields = model.model_fields

    @functools.wraps(body)
    def run_flow(**values: Any) -> Any:
        # Prefect fills in the defaults, which must not overrule a file of settings.
        at_default = {k for k, field in fields.items() if values.get(k) == field.default}
        values = {k: v for k, v in values.items() if k in named or k not in at_default}
        try:
            params = plan.params if plan else model(**values)
            with redacting_errors(share_examples=params.share_examples):
                return final_state(body(plan or _plan(body.__name__, params)))
        except RunCancelledError as error:
            return Cancelled(message=error.cause, data=error)

    parameters = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=fields[name].default,
            annotation=Annotated[
                fields[name].rebuild_annotation(), Field(description=fields[name].description)
            ],
        )
        for name in titles_of(model)
    ]
    run_flow.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    run_flow.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_flow


def _plan(flow: str, params: Params) -> FlowPlan:
    check_places_last(params)
    return plan_flow(flow, params)


def _run_name() -> str:
    place = flow_run.parameters.get("output_dir") or flow_run.parameters.get("data_dir")
    return Path(str(place or flow_run.flow_name)).absolute().name or "t2tflow"


def check_places_last(params: Params) -> None:
    """A worker runs a deployment in a temporary directory, and removes that afterwards."""
    if deployment.id and Path.cwd().parent == Path(tempfile.gettempdir()).resolve():
        for name, places in places_in(params).items():
            for place in (place for place in places if not place.startswith(("/", "~", *PREFIXES))):
                raise InputError(
                    f"{name} {place} is relative, and the worker's directory is temporary.",
                    "Give an absolute path, or a gs:// or s3:// address.",
                )


def run_as_subflow(name: str, params: Params, body: Callable[[], RunResult]) -> RunResult:
    """A trial, with a flow run of its own. Its error is raised here, as it was raised there."""
    outcomes: list[RunResult | T2TFlowError] = []

    @never_seen_before
    def trial(hparams_set: str, hparams: str, train_steps: int, output_dir: str) -> Any:
        """One trial of a sweep, up to its next rung."""
        try:
            with redacting_errors(share_examples=params.share_examples):
                outcomes.append(result := body())
        except T2TFlowError as error:
            outcomes.append(error)
            state = Cancelled if isinstance(error, RunCancelledError) else Failed
            return state(message=error._redacted or error.cause, data=error)
        return final_state(result)

    shown = params.model_dump(include=set(inspect.signature(trial).parameters))
    state = Flow(trial, name="trial", flow_run_name=lambda: name)(**shown, return_state=True)
    if not outcomes:
        state.result()
    if isinstance(outcomes[0], T2TFlowError):
        raise outcomes[0]
    return outcomes[0]
