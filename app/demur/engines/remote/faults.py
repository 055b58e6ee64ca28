"""Turns the many shapes of a server's errors into ours."""

import re

from pydantic_core import from_json

from demur.core.errors import (
    ContextLengthError,
    DemurError,
    EngineError,
    EngineUnavailableError,
    RequestError,
)

_MAX_MESSAGE = 1000


def refusal(status: int, body: bytes, key: str | None, retry_after: str | None = None) -> DemurError:
    """The error for a request that the server refused before it generated anything."""
    try:
        payload = from_json(body)
    except ValueError:
        payload = None
    match payload:
        case {"error": {"message": str(message)} as detail} | ({"message": str(message)} as detail):
            param, code = detail.get("param"), detail.get("code")
        case {"error": str(message)} | {"detail": str(message)}:
            param = code = None
        case _:
            message, param, code = "It gave no reason.", None, None
    message = (message.replace(key, "[key]") if key else message)[:_MAX_MESSAGE]
    param = param.removeprefix("body.") if isinstance(param, str) else None
    if status == 200 and isinstance(code, int):  # an error event at the head of a stream
        status = code

    if "max_lora_rank" in message:
        return EngineError(
            "Start vLLM with a --max-lora-rank of at least the adapter's rank.", quoting=message
        )
    if status in (401, 403):
        return EngineError("The engine refused the gateway's key. Check `upstream_key`.")
    if status == 404 and "model" in message.lower():
        return RequestError(message, param="model", status=404, code="model_not_found")
    if status == 404:
        return EngineError("The engine has no such route. `upstream` must be its base URL, with /v1.")
    if status in (400, 413, 422):
        kind = ContextLengthError if re.search("context (length|size|window)", message) else RequestError
        return kind(message, param=param)
    if status in (429, 503):
        return EngineUnavailableError(
            "The engine is busy.", quoting=message, status=status, retry_after=retry_after
        )
    if status in (502, 504):  # from a proxy in front of it
        return EngineUnavailableError("The engine cannot be reached.")
    return EngineError(f"The engine failed with status {status}.", quoting=message)
