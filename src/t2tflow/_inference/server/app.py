"""The server's FastAPI application: its routes, and the middleware that controls access to them."""

import hmac
from importlib import resources
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import APIRouter, Depends, FastAPI, Path, Request
from fastapi.openapi.models import Example
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from t2tflow._inference.server import protocol
from t2tflow._inference.server.service import Service, error_response
from t2tflow._inference.server.settings import TOKEN_VARIABLE, ServerSettings, is_loopback

DOCS_STATIC_PATH = "/docs-files"
# These paths reveal nothing about the model, and need no token: a health probe has none, and a
# page has to load before it can ask for one.
_PUBLIC_PATHS = ("/", "/healthz", "/readyz", "/docs", "/openapi.json")


class AuthMiddleware:
    """ASGI middleware that requires the bearer token or, without one, a loopback `Host` header."""

    def __init__(self, app: ASGIApp, settings: ServerSettings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        denial = self._check_access(scope) if scope["type"] == "http" else None
        if denial is None:
            await self._app(scope, receive, send)
        else:
            await denial(scope, receive, send)

    def _check_access(self, scope: Scope) -> Response | None:
        """Return the 401 or 403 response for a request that is denied, or None if it is allowed."""
        headers = Headers(scope=scope)
        token = self._settings.token
        if token:
            scheme, _, credentials = headers.get("authorization", "").partition(" ")
            token_matches = hmac.compare_digest(credentials.strip().encode(), token.encode())
            is_public = scope["path"] in _PUBLIC_PATHS or scope["path"].startswith(
                f"{DOCS_STATIC_PATH}/"
            )
            if is_public or (token_matches and scheme.lower() == "bearer"):
                return None
            error = "The token is missing or wrong. Send the header Authorization: Bearer TOKEN."
            return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})

        # With DNS rebinding, any web page could point its name at loopback and read the responses.
        if self._settings.allow_unauthenticated or _is_loopback_host_header(headers.get("host")):
            return None
        error = (
            "Without a token, this server answers only to localhost. "
            f"Behind a proxy, set {TOKEN_VARIABLE} or give --allow-unauthenticated."
        )
        return JSONResponse({"error": error}, 403)


def _is_loopback_host_header(host: str | None) -> bool:
    """Return True if the `Host` header is missing, or names localhost or a loopback address."""
    try:
        return host is None or is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False


_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'"
)
_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "model": protocol.ErrorBody,
        "description": "400 for bad input, 401 or 403 without the token, 404 for another model or "
        "version, 408 for a slow body, 413 for a large one, and 429 while the queue is full.",
    }
}


def create_app(service: Service) -> FastAPI:
    """Return the ASGI application that exposes `service` over HTTP."""
    app = FastAPIOffline(
        title="t2tflow serve",
        description="TF Serving's REST API, which is also KServe's V1 protocol.",
        version="1",
        redoc_url=None,
        static_url=DOCS_STATIC_PATH,
        redirect_slashes=False,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.add_exception_handler(HTTPException, error_response)
    app.add_middleware(AuthMiddleware, service.settings)
    # `AuthMiddleware` checks the token. This only tells the OpenAPI page of it.
    bearer = [Depends(HTTPBearer(auto_error=False))] if service.settings.token else []
    app.include_router(_model_routes(service), dependencies=bearer, responses=_ERROR_RESPONSES)
    app.include_router(_server_routes(service))
    _add_request_schemas(app)
    return app


def _model_routes(service: Service) -> APIRouter:
    """Return the routes of TF Serving's REST API, and one in its manner for search."""
    router = APIRouter(prefix="/v1/models", tags=["model"])
    model_name = service.settings.name
    # The OpenAPI page is open to all, so behind a token it does not give the name away.
    example = Example(value=ServerSettings.name if service.settings.token else model_name)
    Name = Annotated[str, Path(openapi_examples={"name": example})]  # noqa: N806
    predict_options = _post_options(protocol.PredictRequest, protocol.PredictResponse)
    search_options = _post_options(protocol.SearchRequest, protocol.SearchResponse)

    @router.post("/{name}:predict", **predict_options)
    async def predict(request: Request, name: Name) -> Response:
        """Predict for each input."""
        return await service.predict(request, name)

    @router.post("/{name}/versions/{version}:predict", **predict_options)
    async def predict_with_version(request: Request, name: Name, version: str) -> Response:
        """Predict for each input, if this is the version that is being served."""
        return await service.predict(request, name, version)

    @router.post("/{name}:search", **search_options)
    async def search(request: Request, name: Name) -> Response:
        """Return the best hits for each query, if the model is served with an index."""
        return await service.search(request, name)

    @router.post("/{name}/versions/{version}:search", **search_options)
    async def search_with_version(request: Request, name: Name, version: str) -> Response:
        """Search, if this is the version that is being served."""
        return await service.search(request, name, version)

    @router.get("")
    async def list_models() -> dict[str, list[str]]:
        """Return the model's name, as a list of one under `models`."""
        return {"models": [model_name]}

    @router.get("/{name}")
    async def status(name: Name) -> protocol.ModelStatus:
        """Return the model's version, task and scores, and what it takes and gives."""
        return service.status(name)

    @router.get("/{name}/versions/{version}")
    async def status_of_version(name: Name, version: str) -> protocol.ModelStatus:
        """Return the status, if this is the version that is being served."""
        return service.status(name, version)

    @router.get("/{name}/metadata")
    async def metadata(name: Name) -> dict[str, object]:
        """Return the model's signatures, in TF Serving's format."""
        return service.metadata(name)

    @router.get("/{name}/versions/{version}/metadata")
    async def metadata_of_version(name: Name, version: str) -> dict[str, object]:
        """Return the signatures, if this is the version that is being served."""
        return service.metadata(name, version)

    return router


def _post_options(request: type[BaseModel], response: type[BaseModel]) -> dict[str, Any]:
    """Return the options that describe a route's request and response on the OpenAPI page.

    `Service` reads the body itself, to limit its size and to ignore the content type curl sends.
    """
    schema = {"$ref": f"#/components/schemas/{request.__name__}"}
    body = {"required": True, "content": {"application/json": {"schema": schema}}}
    return {"response_model": response, "openapi_extra": {"requestBody": body}}


def _server_routes(service: Service) -> APIRouter:
    """Return the routes for the demo page, the health probes and the Prometheus metrics."""
    router = APIRouter(tags=["server"])
    page = resources.files(__package__).joinpath("page.html").read_bytes()

    @router.get("/", response_class=HTMLResponse, include_in_schema=False)
    async def try_the_model(request: Request) -> Response:
        # KServe's protocol has its liveness check at this path.
        if request.headers.get("accept", "").startswith("application/json"):
            return JSONResponse({"status": "alive"})
        return HTMLResponse(page, headers={"Content-Security-Policy": _CONTENT_SECURITY_POLICY})

    @router.head("/healthz", include_in_schema=False)
    @router.get("/healthz")
    async def alive() -> dict[str, str]:
        """Return 200 while the server runs. Its port opens once a model has loaded."""
        return {"status": "alive"}

    @router.head("/readyz", include_in_schema=False)
    @router.get("/readyz")
    async def ready() -> dict[str, str]:
        """Return 503 while there is no model that may be served."""
        service.current_model()
        return {"status": "ready"}

    @router.get("/metrics", response_class=PlainTextResponse, responses=_ERROR_RESPONSES)
    async def metrics() -> Response:
        """Return Prometheus metrics of requests, batches, warnings, the queue and versions."""
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router


def _add_request_schemas(app: FastAPI) -> None:
    """Add the requests to the OpenAPI schema, which has only the bodies that FastAPI parses."""
    for request in (protocol.PredictRequest, protocol.SearchRequest):
        schema = request.model_json_schema(ref_template="#/components/schemas/{model}")
        schema["examples"] = [{"instances": ["A dog runs."]}]
        app.openapi()["components"]["schemas"] |= {**schema.pop("$defs"), request.__name__: schema}
