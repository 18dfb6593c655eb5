"""The logic behind the routes: a request is read, admitted, queued and predicted, within limits."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from t2tflow._config.no_code_tasks import NO_CODE_PROBLEMS
from t2tflow._diagnostics.explanations import summarize_error
from t2tflow._inference.loading import with_features
from t2tflow._inference.model import Model, PreparedInput
from t2tflow._inference.predictions import Candidate, count_flags
from t2tflow._inference.server import protocol
from t2tflow._inference.server.admission import Admission
from t2tflow._inference.server.batching import Job, QueueFullError, Queues
from t2tflow._inference.server.metrics import Metrics
from t2tflow._inference.server.settings import DEFAULT_INPUT_TOKENS, ServerSettings
from t2tflow._inference.server.versions import LogFunction, ServedModel, VersionWatcher
from t2tflow.errors import InputError

# All requests under way may have as many bytes, and as many tokens, as this many of the largest.
_MAX_FULL_BODIES = 32
# A body up to this size is always read, so that large requests cannot lock out small ones.
_SMALL_BODY_BYTES = 16 << 10
_MAX_HITS_IN_RESPONSE = 20_000

Parsed = TypeVar("Parsed", bound=protocol.PredictRequest)
Body = dict[str, object]


@dataclass
class Service:
    """Handles the requests of one server."""

    settings: ServerSettings
    versions: VersionWatcher
    encoding_pool: Executor
    queues: Queues
    metrics: Metrics
    log: LogFunction
    _body_bytes: int = 0
    """The total size of the bodies of all requests in progress."""
    _tokens: int = 0
    """The total number of tokens that those requests have been encoded into."""

    def current_model(self) -> ServedModel:
        """Return the model that is being served, or raise a 503 error if there is none."""
        if (served := self.versions.current) is None:
            raise HTTPException(503, "The model has been rejected, and there is no other to serve.")
        return served

    def find_model(self, name: str, version: str | None = None) -> ServedModel:
        """Return the served model, or raise an HTTP error if it has another name or version."""
        served = self.current_model()
        if (version or name).endswith((":predict", ":search")):
            raise HTTPException(405, "Send the inputs with POST.", {"Allow": "POST"})
        if name != self.settings.name:
            raise HTTPException(404, f"There is no such model. This is {self.settings.name}.")
        if version not in (None, served.version):
            raise HTTPException(404, f"That version is not being served. {served.version} is.")
        return served

    def status(self, name: str, version: str | None = None) -> protocol.ModelStatus:
        """Return the status of the model `name`, or raise an HTTP error if it is not served."""
        served = self.find_model(name, version)
        interface, manifest = served.model.codec.interface, served.manifest
        task = NO_CODE_PROBLEMS.get(manifest.problem)
        targets = manifest.encoders.get("targets")
        return protocol.ModelStatus(
            model_version_status=[protocol.VersionStatus(version=served.version)],
            name=name,
            engine=served.model.engine.name,
            task=task.name if task else None,
            problem=manifest.problem,
            architecture=manifest.model,
            global_step=manifest.global_step,
            scores=served.scores,
            label_count=len(targets.labels) if targets and interface.gives_labels else None,
            takes=interface.takes,
            gives=interface.gives,
            features=interface.features,
            indexed_rows=served.search_index.record.rows if served.search_index else None,
        )

    def metadata(self, name: str, version: str | None = None) -> dict[str, object]:
        """Return the signatures of the model `name`, or raise an HTTP error if it is not served."""
        served = self.find_model(name, version)
        gives_vectors = served.model.codec.interface.gives_vectors
        return protocol.signature_metadata(name, served.version, gives_vectors=gives_vectors)

    async def predict(self, request: Request, name: str, version: str | None = None) -> Response:
        """Handle a prediction request."""
        return await self._handle(request, name, version, protocol.PredictRequest, self._predict)

    async def search(self, request: Request, name: str, version: str | None = None) -> Response:
        """Handle a search request. One version gives both the queries' vectors and the index."""
        return await self._handle(request, name, version, protocol.SearchRequest, self._search)

    async def _handle(
        self,
        request: Request,
        name: str,
        version: str | None,
        kind: type[Parsed],
        respond: Callable[[ServedModel, Parsed], Coroutine[None, None, Body]],
    ) -> Response:
        """Read a request, pass it to `respond`, and record the metrics. Errors are responses."""
        started = time.monotonic()
        try:
            served = self.find_model(name, version)
            with self._as_http_errors(), ExitStack() as until_responded:
                content = await self._read_body(request, until_responded)
                parsed = kind.parse(content, self.settings.max_queue)
                async with asyncio.timeout(self.settings.timeout):
                    body = await _run_while_connected(request, respond(served, parsed))
            response: Response = JSONResponse(body)
        except HTTPException as error:
            response = error_response(request, error)
        self.metrics.requests.labels(response.status_code).inc()
        self.metrics.seconds.observe(time.monotonic() - started)
        return response

    async def _predict(self, served: ServedModel, request: protocol.PredictRequest) -> Body:
        """Return the body of the response to a prediction request."""
        model = with_features(served.model, request.features).with_side(request.side)
        predictions = await self._encode_and_predict(request, model)
        self.metrics.truncated.inc(sum(candidates[0].cut for candidates in predictions))
        for flag, count in count_flags(candidates[0] for candidates in predictions).items():
            self.metrics.flagged.labels(flag.name.lower()).inc(count)
        return request.response_body(model, predictions)

    async def _search(self, served: ServedModel, request: protocol.SearchRequest) -> Body:
        """Return the body of the response to a search request."""
        if served.search_index is None:
            raise HTTPException(404, "This model has no index. Serve one from `t2tflow index`.")
        if len(request.values) * request.k > _MAX_HITS_IN_RESPONSE:
            raise protocol.TooLargeError(
                f"The request asks for more hits than the limit of {_MAX_HITS_IN_RESPONSE:,}.",
                "Split it, or lower k.",
            )
        model = with_features(served.model, request.features)
        predictions = await self._encode_and_predict(request, model)
        results = []
        for number, vector in enumerate(predictions):
            query = request.decode_input(number, images=False)
            # One query at a time leaves the threads to other requests in between.
            hits = await asyncio.get_running_loop().run_in_executor(
                self.encoding_pool, served.search_index.search, query, vector[0], request.k
            )
            results.append([hit._asdict() for hit in hits])
        return {request.output_field: results}

    async def _encode_and_predict(
        self, request: protocol.PredictRequest, model: Model
    ) -> list[list[Candidate]]:
        """Encode a request's inputs on the thread pool, queue them, and await their candidates."""
        admission = Admission(request, model, self.settings)
        loop = asyncio.get_running_loop()
        admission.check_response_size()
        # Encoding would be wasted on a request that the queue has no room for.
        self.queues.ordinary.check_room(len(request.values))
        inputs: list[PreparedInput] = []
        costs: list[int] = []
        tokens = 0
        try:
            while len(inputs) < len(request.values):
                prepared = await loop.run_in_executor(
                    self.encoding_pool, admission.encode_some, len(inputs)
                )
                inputs += prepared
                costs += (admission.cost(each) for item in prepared for each in item.encoded)
                added_tokens = sum(item.size for item in prepared)
                tokens += added_tokens
                self._tokens += added_tokens
                admission.check_request_tokens(tokens)
                is_full = self._tokens > _MAX_FULL_BODIES * admission.max_request_tokens
                if is_full and tokens > DEFAULT_INPUT_TOKENS:
                    raise QueueFullError
            job = Job(request, model, inputs, costs)
            self.queues.submit(job)
            return await asyncio.wrap_future(job.result)
        finally:
            self._tokens -= tokens

    @contextmanager
    def _as_http_errors(self) -> Iterator[None]:
        """Convert any exception in the block to an `HTTPException` with the matching status."""
        try:
            yield
        except InputError as error:
            status = 413 if isinstance(error, protocol.TooLargeError) else 400
            raise HTTPException(status, f"{error.cause} {error.remedy}") from None
        except QueueFullError:
            raise HTTPException(
                429, "The queue is full. Try again.", {"Retry-After": "1"}
            ) from None
        except TimeoutError:
            raise HTTPException(
                504, f"The prediction did not finish in {self.settings.timeout:g} s."
            ) from None
        except HTTPException:
            raise
        except Exception as error:
            self.log(f"A request failed. {summarize_error(error)}", warning=True)
            raise HTTPException(500, "The model failed. See the server's log.") from None

    async def _read_body(self, request: Request, until_responded: ExitStack) -> bytes:
        """Read a request's body, within the limits on its size and on the time that it takes.

        As the body arrives, it counts against the limit for all bodies until `until_responded`
        closes.
        """
        body = bytearray()
        limit = self.settings.max_request_bytes

        def release() -> None:
            self._body_bytes -= len(body)

        until_responded.callback(release)
        _check_size(int(request.headers.get("content-length", 0)), limit)
        try:
            async with asyncio.timeout(self.settings.timeout):
                async for chunk in request.stream():
                    body += chunk
                    self._body_bytes += len(chunk)
                    _check_size(len(body), limit)
                    if (
                        len(body) > _SMALL_BODY_BYTES
                        and self._body_bytes > _MAX_FULL_BODIES * limit
                    ):
                        raise QueueFullError
        except (TimeoutError, ClientDisconnect):
            message = f"The request did not arrive within {self.settings.timeout:g} s."
            raise HTTPException(408, message, {"Connection": "close"}) from None
        return bytes(body)


def _check_size(size: int, limit: int) -> None:
    """Raise `TooLargeError` if a body of `size` bytes exceeds `limit`."""
    if size > limit:
        raise protocol.TooLargeError(
            f"The request is larger than the limit of {limit:,} bytes.", "Split it."
        )


async def _run_while_connected(request: Request, work: Coroutine[None, None, Body]) -> Body:
    """Return the result of `work`. If the client disconnects, cancel it and raise a 408 error."""
    task = asyncio.create_task(work)
    try:
        while not (await asyncio.wait([task], timeout=0.5))[0]:
            if await request.is_disconnected():
                raise HTTPException(408, "The client has gone.")
        return task.result()
    finally:
        task.cancel()


def error_response(_request: Request, error: Exception) -> Response:
    """Return an `HTTPException` as a JSON response of the form `{"error": ...}`."""
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)
