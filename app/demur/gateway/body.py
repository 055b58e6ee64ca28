"""Reads a request's JSON body."""

from fastapi import Request
from pydantic_core import from_json

from demur.core.errors import RequestError
from demur.core.json import JsonObject

MAX_BODY_BYTES = 32 * 2**20


async def read_body(request: Request) -> JsonObject:
    raw = bytearray()
    async for piece in request.stream():
        raw += piece
        if len(raw) > MAX_BODY_BYTES:
            raise RequestError(f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB.", status=413)
    try:
        body = from_json(raw, allow_inf_nan=False)
    except ValueError as error:
        raise RequestError(f"The body is not valid JSON: {error}.") from None
    if not isinstance(body, dict):
        raise RequestError("The body must be a JSON object.")
    return body
