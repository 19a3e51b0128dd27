"""The FastAPI application and its routes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.responses import HTMLResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.types import ASGIApp, Receive, Scope, Send

from wenlei import __version__
from wenlei.inference.model import Model, load
from wenlei.inference.prediction_output import compute_prediction_columns
from wenlei.reports.html import render_template
from wenlei.server.schemas import ErrorResponse, HealthResponse, Limits, build_response_schema
from wenlei.server.service import PredictionService
from wenlei.utils.atomic_write import AnyPath

_ERROR_DESCRIPTIONS = {
    401: "The API key is missing or incorrect.",
    408: "The body was not received before the timeout.",
    413: "The body, a text or the response exceeds a size limit.",
    422: "The body does not match the schema.",
    503: "The server is overloaded. Retry later.",
}
_METRICS_RESPONSES: dict[int | str, Any] = {200: {"content": {"text/plain": {}}}, 401: {"model": ErrorResponse}}


def create_app(model: AnyPath | Model, api_key: str | None = None, limits: Limits | None = None) -> FastAPI:
    """Build the ASGI application. The model is warmed up first, so it is ready as soon as ``/health`` responds.

    Args:
        model: A Model, or its directory.
        api_key: The key that ``/predict`` and ``/metrics`` require. None disables authentication.
        limits: The request limits. None selects the defaults.

    Returns:
        A FastAPI application, to run with any ASGI server or to mount in another application.
    """
    model = load(model)
    limits = limits or Limits()
    has_classes = model.label_space.task.is_classification
    compute_prediction_columns(model, ["文类"], ["文类"] if model.manifest.pairs else None, explain=has_classes)
    service = PredictionService(model, api_key, limits)
    page = render_template(
        "serve.html",
        task=model.task,
        has_pairs=model.manifest.pairs,
        has_classes=has_classes,
        requires_api_key=bool(api_key),
        max_explained_characters=limits.max_explained_characters,
    )

    # FastAPI's documentation pages would load scripts from another site, and its telemetry could export texts.
    telemetry: Any = dict.fromkeys(["tracing", "metrics", "logs"], False)
    app = FastAPI(title="wenlei", version=__version__, docs_url=None, redoc_url=None, telemetry=telemetry)
    security = [Depends(HTTPBearer(auto_error=False))] if api_key else []
    body_schema = service.request_schema.model_json_schema()
    # This declaration generates the OpenAPI entry. Requests bypass it through _RouterBypassMiddleware, so a dependency
    # added here does not run: put such logic in PredictionService.predict. Middleware added to `app` later does run.
    app.add_api_route(
        "/predict",
        service.predict,
        methods=["POST"],
        dependencies=security,
        response_model=build_response_schema(model),
        responses={code: {"model": ErrorResponse, "description": text} for code, text in _ERROR_DESCRIPTIONS.items()},
        openapi_extra={"requestBody": {"required": True, "content": {"application/json": {"schema": body_schema}}}},
    )
    app.add_middleware(_RouterBypassMiddleware, predict=service.predict)

    @app.get("/health", name="health")
    async def get_health() -> HealthResponse:
        return HealthResponse()

    @app.get("/metrics", name="metrics", response_class=Response, dependencies=security, responses=_METRICS_RESPONSES)
    async def get_metrics(request: Request) -> Response:
        """Return the metrics in the Prometheus text format."""
        service.check_api_key(request)
        return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def get_page() -> HTMLResponse:
        return HTMLResponse(page)

    return app


class _RouterBypassMiddleware:
    """Calls the ``POST /predict`` handler directly. FastAPI's routing costs more than a linear model's prediction."""

    def __init__(self, app: ASGIApp, predict: Callable[[Request], Awaitable[Response]]) -> None:
        self._app = app
        self._predict = predict

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope.get("method") == "POST" and scope["path"] == "/predict":
            app = await self._predict(Request(scope, receive))
        await app(scope, receive, send)
