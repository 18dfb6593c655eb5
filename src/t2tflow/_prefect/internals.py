"""All code that relies on Prefect's private API or undocumented behaviour.

Each part states its reason and has a test. Prefect is imported inside the functions, because it
loads t2tflow's plugin while it is itself being imported.
"""

import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, TypeVar, cast

T = TypeVar("T")
_DRAIN_SECONDS = 10
# In an async flow, the functions that make artifacts would otherwise return a coroutine.
BLOCKING: dict[str, Any] = {"_sync": True}


def create_api_app() -> Any:
    """Return Prefect's API as an ASGI application, to be served from a thread.

    Prefect's own temporary server is a separate process, which is slow and outlives a killed flow.
    """
    from prefect.server.api.server import create_app

    return create_app(ephemeral=True)


def drain_logs_and_events() -> None:
    """Send Prefect's queued logs and events to the server, and wait for that.

    Prefect would do so at exit, when an embedded server's threads accept no more work.
    """
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=_DRAIN_SECONDS)
    EventsWorker.drain_all(timeout=_DRAIN_SECONDS)


def restore_subclass(original: T, copy: object) -> T:
    """Give `copy` the class of `original`, and return it.

    `with_options` returns a plain flow or task, whichever subclass it is called on.
    """
    copy.__class__ = type(original)
    return cast(T, copy)


def make_name_unique(function: Callable[..., T]) -> Callable[..., T]:
    """Append a random suffix to a subflow function's name, so that Prefect never skips it.

    Prefect identifies a subflow by its function's name and its position in the call order, and
    skips a known one on a retry. Subflows that start in threads have no fixed order.
    """
    function.__qualname__ += f"_{uuid.uuid4().hex}"
    return function


def end_flow_run_as_cancelled(message: str) -> None:
    """Force the current flow run into the Cancelled state.

    No exception ends a flow run as cancelled, but Prefect's engine leaves a final state alone.
    """
    from prefect.client.orchestration import get_client
    from prefect.context import FlowRunContext
    from prefect.states import Cancelled

    context = FlowRunContext.get()
    state: Any = Cancelled(message=message)
    if context and context.flow_run:
        with get_client(sync_client=True) as client:
            client.set_flow_run_state(context.flow_run.id, state, force=True)
        context.flow_run.state = state


def ignore_lost_concurrency_lease() -> None:
    """Patch Prefect so that a run continues if it cannot renew its deployment's concurrency lease.

    A deployment's concurrency limit is a lease, and the engine crashes a run that fails to renew
    it. A server that restarts forgets its leases, and no setting makes the engine continue. It does
    continue if the patched hook returns True.
    """

    def is_harmless(_error: object, _lease: object, flow_run: uuid.UUID | None) -> bool:
        """Return True for a deployment's lease, the only kind that comes with a flow run id."""
        return flow_run is not None

    with suppress(ImportError):
        from prefect.concurrency import _leases

        vars(_leases)["_lease_released_by_final_flow_run"] = is_harmless


def flow_run_id_from_environment(environment: Mapping[str, str]) -> uuid.UUID | None:
    """Return the id of the flow run that a worker's child process executes, or None.

    The worker itself does not report which flow runs it is executing.
    """
    run_id = environment.get("PREFECT__FLOW_RUN_ID")
    return uuid.UUID(run_id) if run_id else None


def add_prefect_command(
    name: str, help_text: str, command: Callable[[tuple[str, ...]], None]
) -> None:
    """Add a subcommand to `prefect` that passes its raw arguments to `command`.

    Prefect has no public way for a plugin to extend its command line.
    """
    import cyclopts
    from prefect.cli._app import _app

    def pass_arguments(
        *arguments: Annotated[str, cyclopts.Parameter(allow_leading_hyphen=True)],
    ) -> None:
        command(arguments)

    if name not in _app:
        _app.command(pass_arguments, name=name, help=help_text, help_flags=[])
