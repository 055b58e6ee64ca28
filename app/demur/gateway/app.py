"""The routes."""

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from demur.core.errors import DemurError, EngineUnavailableError, RequestError, UnknownModelError
from demur.core.json import JsonObject
from demur.engines.protocol import ModelInfo
from demur.gateway.body import read_body
from demur.gateway.chat import chat_completion
from demur.gateway.errors import error_response, reported
from demur.guard.guard import Guard


def create_app(guard: Guard) -> FastAPI:
    app = FastAPI(title="Demur", openapi_url=None)
    for kind in (DemurError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _on_error)

    @app.post("/v1/chat/completions")
    async def chat(request: Request) -> Response:
        return await chat_completion(guard, await read_body(request))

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
        try:
            await guard.catalog.refresh()
        except DemurError as error:
            raise EngineUnavailableError(error.message) from error
        return {"status": "ready"}

    return app


def _model(info: ModelInfo) -> JsonObject:
    known = {"parent": info.parent, "max_model_len": info.context_length}
    fields = {"id": info.name, "object": "model", "created": info.created, "owned_by": "demur"}
    return fields | {name: value for name, value in known.items() if value}


async def _on_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        hint = "" if request.url.path.startswith("/v1/") else " A client's base URL must end in /v1."
        message = f"{error.detail}: {request.method} {request.url.path}.{hint}"
        response = error_response(RequestError(message, status=error.status_code))
        response.headers.update(error.headers or {})
        return response
    is_cut_short = isinstance(error, ClientDisconnect)
    return error_response(RequestError("The request's body broke off.") if is_cut_short else reported(error))
