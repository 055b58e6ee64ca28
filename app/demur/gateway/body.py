"""Reads a request's JSON body, and refuses one that would cost too much to hold or to parse."""

import asyncio

from fastapi import Request
from pydantic_core import from_json

from demur.core.errors import RequestError
from demur.core.json import JsonObject

MAX_BODY_BYTES = 32 * 2**20
MAX_VALUES = 250_000  # parsed, a body of empty lists takes twenty times its size
MAX_DEPTH = 200  # the parser's own
MAX_SILENCE = 60.0  # seconds: a body that never ends would hold one of `max_requests` for good

_PARSER_FAULTS = {
    "recursion limit": f"The body's JSON is nested more than {MAX_DEPTH} deep",
    "hex escape": "The body's JSON has half of a surrogate pair, as when text is cut inside an emoji",
}


async def read_body(request: Request) -> JsonObject:
    raw = await _received(request)
    if _has_too_many_values(raw):
        raise RequestError(f"The body's JSON has more than {MAX_VALUES:,} values.", status=413)
    try:
        body = from_json(raw, allow_inf_nan=False)
    except ValueError as error:
        faults = (fault for sign, fault in _PARSER_FAULTS.items() if sign in str(error))
        raise RequestError(f"{next(faults, 'The body is not valid JSON')}: {error}.") from None
    if not isinstance(body, dict):
        raise RequestError("The body must be a JSON object.")
    return body


async def _received(request: Request) -> bytes:
    declared = request.headers.get("content-length", "")
    _require_size(int(declared) if declared.isdecimal() else 0)
    raw, loop = bytearray(), asyncio.get_running_loop()
    try:
        async with asyncio.timeout(MAX_SILENCE) as silence:
            async for piece in request.stream():
                raw += piece
                _require_size(len(raw))
                silence.reschedule(loop.time() + MAX_SILENCE)
    except TimeoutError:
        raise RequestError(f"No more of the body came for {MAX_SILENCE:g} s.", status=408) from None
    return bytes(raw)


def _require_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise RequestError(f"The body is over the limit of {MAX_BODY_BYTES >> 20} MiB.", status=413)


def _has_too_many_values(raw: bytes) -> bool:
    """Without parsing: each value follows a comma or an opening bracket that is outside the strings."""
    if len(raw) <= MAX_VALUES or _count_marks(raw) <= MAX_VALUES:
        return False
    # A value and its key have four quotes at most, so there is no need to split further.
    pieces = raw.replace(b"\\\\", b"__").replace(b'\\"', b"__").split(b'"', 4 * MAX_VALUES)
    return _count_marks(b"".join(pieces[::2])) > MAX_VALUES


def _count_marks(raw: bytes) -> int:
    return sum(map(raw.count, b",[{"))
