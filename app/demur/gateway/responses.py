"""Responses that do their work while they are sent, and stop it when the client leaves."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from fastapi import Response
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from demur.core.json import JsonObject
from demur.gateway.errors import error_body, error_response, reported

_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),  # or nginx holds the stream back
]


class _WhileConnected(Response, ABC):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with asyncio.TaskGroup() as tasks:
            work = tasks.create_task(self._respond(scope, receive, send))
            watch = tasks.create_task(_disconnection(receive))
            await asyncio.wait((work, watch), return_when=asyncio.FIRST_COMPLETED)
            work.cancel()
            watch.cancel()

    @abstractmethod
    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None: ...


class JsonReply(_WhileConnected):
    def __init__(self, make: Callable[[], Awaitable[JsonObject]]) -> None:
        super().__init__()
        self._make = make

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            response = Response(_encoded(await self._make()), media_type="application/json")
        except Exception as error:
            response = error_response(reported(error))
        await response(scope, receive, send)


class EventStream(_WhileConnected):
    """The status waits for the first event, so that a refusal is still an HTTP error."""

    def __init__(
        self,
        events: AsyncGenerator[JsonObject, None],
        heartbeat: Callable[[], JsonObject | None],
        interval: float,
    ) -> None:
        super().__init__()
        self._events = events
        self._heartbeat = heartbeat
        self._interval = interval
        self._is_quiet = False

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self._events):
            try:
                first = await anext(self._events)
            except Exception as error:
                await error_response(reported(error))(scope, receive, send)
                return
            await send({"type": "http.response.start", "status": 200, "headers": _STREAM_HEADERS})
            await self._send(send, first)
            beating = asyncio.create_task(self._beat(send))
            try:
                async for event in self._events:
                    await self._send(send, event)
            except Exception as error:
                await self._send(send, error_body(reported(error)))
            finally:
                beating.cancel()
        await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})

    async def _beat(self, send: Send) -> None:
        """Clients time out on a silent stream, and some do not count comments."""
        while True:
            self._is_quiet = True
            await asyncio.sleep(self._interval)
            if self._is_quiet and (event := self._heartbeat()):
                await self._send(send, event)

    async def _send(self, send: Send, event: JsonObject) -> None:
        self._is_quiet = False
        await send(
            {"type": "http.response.body", "body": b"data: %b\n\n" % _encoded(event), "more_body": True}
        )


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


def _encoded(value: JsonObject) -> bytes:
    # ASCII, because some clients take U+2028 for the end of a line.
    return to_json(value, ensure_ascii=True, inf_nan_mode="null")
