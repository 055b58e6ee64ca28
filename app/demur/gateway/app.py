"""The ASGI app: its HTTP routes, and the middleware around them."""

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from demur.config.settings import Settings
from demur.core.errors import DemurError, EngineUnavailableError, RequestError, UnknownModelError
from demur.core.messages import JsonObject
from demur.engines.base import ModelInfo
from demur.gateway import playground
from demur.gateway.admission import Admission, Admit, RequireKey
from demur.gateway.dialects.chat import chat_completion
from demur.gateway.dialects.check import check
from demur.gateway.dialects.completions import completion
from demur.gateway.dialects.fields import read_body
from demur.gateway.dialects.responses.reply import model_response
from demur.gateway.metrics import Metrics
from demur.gateway.observer import CLIENT_LEFT, Observe, PostReplyTasks
from demur.gateway.playground.route import previewed_chat
from demur.gateway.sending import error_response
from demur.gateway.workers import Peers
from demur.guard.guard import Guard


class Gateway:
    def __init__(self, guard: Guard, peers: Peers | None = None) -> None:
        self.admission = Admission(guard.settings.max_requests, peers)
        metrics = self.metrics = Metrics(guard.catalog, self.admission, peers)
        self.post_reply = PostReplyTasks(guard, metrics)
        routes = Admit(_routes(guard, metrics, self.admission), self.admission, self.post_reply.is_behind)
        self._app = Observe(_with_middleware(routes, guard.settings), guard, metrics, self.post_reply)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._app(scope, receive, send)


def _with_middleware(app: ASGIApp, settings: Settings) -> ASGIApp:
    if settings.api_keys:
        app = RequireKey(app, settings.api_keys)
    if settings.cors_origins:  # outside the keys, since a preflight has none
        app = CORSMiddleware(
            app,
            allow_origins=settings.cors_origins,
            allow_methods=("GET", "POST"),
            allow_headers=("*",),
            expose_headers=("retry-after", "x-request-id", "x-should-retry"),
        )
    return app


def _routes(guard: Guard, metrics: Metrics, admission: Admission) -> FastAPI:
    # FastAPI's own telemetry would export exceptions' messages, if an injected agent set up a provider.
    app = FastAPI(
        title="Demur", openapi_url=None, telemetry={"tracing": False, "metrics": False, "logs": False}
    )
    for kind in (DemurError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _on_error)

    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        return await chat_completion(request.state.exchange, await read_body(request))

    @app.post("/v1/completions")
    async def completions(request: Request) -> Response:
        return await completion(request.state.exchange, await read_body(request))

    @app.post("/v1/responses")
    async def responses(request: Request) -> Response:
        return await model_response(request.state.exchange, await read_body(request))

    @app.post("/v1/check")
    async def check_text(request: Request) -> Response:
        return await check(request.state.exchange, await read_body(request))

    @app.get("/v1/models")
    async def models() -> JsonObject:
        return {"object": "list", "data": [_model(info) for info in await guard.catalog.listing()]}

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> JsonObject:
        listed = {info.name: info for info in await guard.catalog.listing()}
        if name not in listed:
            raise UnknownModelError(name, list(listed))
        return _model(listed[name])

    @app.get("/health")
    async def health() -> JsonObject:
        return {"status": "ok"}

    @app.get("/ready")
    async def ready() -> JsonObject:
        admission.require_running()
        try:
            await guard.catalog.refresh()
        except DemurError as error:
            raise EngineUnavailableError(error.own_words) from error
        return {"status": "ready"}

    @app.get("/metrics")
    async def scrape() -> Response:
        return Response(await metrics.scrape(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    if guard.settings.playground:
        app.include_router(playground.router)

        @app.post("/v1/preview")
        async def preview(request: Request) -> Response:
            return previewed_chat(guard, request.state.exchange, await read_body(request))

    return app


def _model(info: ModelInfo) -> JsonObject:
    known = {"parent": info.parent, "max_model_len": info.context_length}
    fields = {"id": info.name, "object": "model", "created": info.created, "owned_by": "demur"}
    return fields | {name: value for name, value in known.items() if value}


async def _on_error(request: Request, error: Exception) -> Response:
    headers: dict[str, str] = {}
    if isinstance(error, HTTPException):
        hint = "" if request.url.path.startswith("/v1/") else " A client's base URL must end in /v1."
        headers.update(error.headers or {})
        message = f"{error.detail}: {request.method} {request.url.path}.{hint}"
        error = RequestError(message, status=error.status_code)
    elif isinstance(error, ClientDisconnect):
        error = RequestError("The request's body broke off.", status=CLIENT_LEFT)
    response = error_response(request.state.exchange.failed(error))
    response.headers.update(headers)
    return response
