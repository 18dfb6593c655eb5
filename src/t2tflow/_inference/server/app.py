"""The routes.

Who may ask.
"""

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
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from t2tflow._inference.server import protocol
from t2tflow._inference.server.service import Service, error_response
from t2tflow._inference.server.settings import TOKEN, Settings, is_loopback

DOCS_FILES = "/docs-files"
# These say nothing about the model. A probe has no token, and a page has to load to ask for it.
_OPEN = ("/", "/healthz", "/readyz", "/docs", "/openapi.json")


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app, self._settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers, token = Headers(scope=scope), self._settings.token
        if token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode(), token.encode())
            is_open = scope["path"] in _OPEN or scope["path"].startswith(f"{DOCS_FILES}/")
            if is_open or (is_right and scheme.lower() == "bearer"):
                return None
            error = "The token is missing or wrong. Send the header Authorization: Bearer TOKEN."
            return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})
        # Any web page can point a name of its own at loopback, and would then read the answers.
        if self._settings.allow_unauthenticated or _names_loopback(headers.get("host")):
            return None
        error = (
            "Without a token, this server answers only to localhost. "
            f"Behind a proxy, set {TOKEN} or give --allow-unauthenticated."
        )
        return JSONResponse({"error": error}, 403)


def _names_loopback(host: str | None) -> bool:
    try:
        return host is None or is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False


_PAGE_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "connect-src 'self'; img-src data:; form-action 'none'; frame-ancestors 'none'"
)
_ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "model": protocol.ErrorBody,
        "description": "400 for bad input, 401 or 403 without the token, 404 for another model or "
        "version, 408 for a slow body, 413 for a large one, and 429 while the queue is full.",
    }
}


def create_app(service: Service) -> FastAPI:
    app = FastAPIOffline(
        title="t2tflow serve",
        description="TF Serving's REST API, which is also KServe's V1 protocol.",
        version="1",
        redoc_url=None,
        static_url=DOCS_FILES,
        redirect_slashes=False,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.add_exception_handler(HTTPException, error_response)
    app.add_middleware(Guard, service.settings)
    # `Guard` checks the token. This only tells the OpenAPI page of it.
    bearer = [Depends(HTTPBearer(auto_error=False))] if service.settings.token else []
    app.include_router(_model_routes(service), dependencies=bearer, responses=_ERRORS)
    app.include_router(_operating_routes(service))
    _describe_request(app)
    return app


def _model_routes(service: Service) -> APIRouter:
    router, own_name = APIRouter(prefix="/v1/models", tags=["model"]), service.settings.name
    # The OpenAPI page is open to all, so behind a token it does not give the name away.
    example = Example(value=Settings.name if service.settings.token else own_name)
    Name = Annotated[str, Path(openapi_examples={"name": example})]  # noqa: N806
    schema = {"$ref": "#/components/schemas/PredictRequest"}
    # The body is read by hand: within a limit, and whatever type curl says that it has.
    predicts: dict[str, Any] = {
        "response_model": protocol.PredictResponse,
        "openapi_extra": {
            "requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}
        },
    }

    @router.post("/{name}:predict", **predicts)
    async def predict(request: Request, name: Name) -> Response:
        return await service.predict(request, name)

    @router.post("/{name}/versions/{version}:predict", **predicts)
    async def predict_with_version(request: Request, name: Name, version: str) -> Response:
        return await service.predict(request, name, version)

    @router.get("")
    async def list_models() -> dict[str, list[str]]:
        return {"models": [own_name]}

    @router.get("/{name}")
    async def status(name: Name) -> protocol.ModelStatus:
        return service.status(name)

    @router.get("/{name}/versions/{version}")
    async def status_of_version(name: Name, version: str) -> protocol.ModelStatus:
        return service.status(name, version)

    @router.get("/{name}/metadata")
    async def metadata(name: Name) -> dict[str, object]:
        return protocol.signature_metadata(name, service.find(name).version)

    @router.get("/{name}/versions/{version}/metadata")
    async def metadata_of_version(name: Name, version: str) -> dict[str, object]:
        return protocol.signature_metadata(name, service.find(name, version).version)

    return router


def _operating_routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["server"])
    page = resources.files(__package__).joinpath("page.html").read_bytes()

    @router.get("/", response_class=HTMLResponse, include_in_schema=False)
    async def try_the_model(request: Request) -> Response:
        # KServe's protocol has its sign of life here.
        if request.headers.get("accept", "").startswith("application/json"):
            return JSONResponse({"status": "alive"})
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @router.head("/healthz", include_in_schema=False)
    @router.get("/healthz")
    async def alive() -> dict[str, str]:
        return {"status": "alive"}

    @router.head("/readyz", include_in_schema=False)
    @router.get("/readyz")
    async def ready() -> dict[str, str]:
        """Gives 503 while there is no model that may be served."""
        service.served()
        return {"status": "ready"}

    @router.get("/metrics", response_class=PlainTextResponse, responses=_ERRORS)
    async def metrics() -> Response:
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router


def _describe_request(app: FastAPI) -> None:
    """FastAPI knows only the bodies that it parses itself."""
    schema = protocol.PredictRequest.model_json_schema(ref_template="#/components/schemas/{model}")
    schema["examples"] = [{"instances": ["A dog runs."]}]
    app.openapi()["components"]["schemas"] |= {**schema.pop("$defs"), "PredictRequest": schema}
