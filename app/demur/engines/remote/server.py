"""A server with OpenAI's API."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager, suppress

import aiohttp
from aiohttp.http import HttpProcessingError
from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json

from demur.core.errors import EngineError, EngineUnavailableError
from demur.core.messages import JsonObject
from demur.engines.base import EngineEvent
from demur.engines.remote.chunks import ChunkReader, EventReader, refusal
from demur.engines.remote.connections import Connections

_DRAIN = 0.1


class ListedModel(BaseModel):
    id: str
    created: int | None = None
    owned_by: str | None = None
    parent: str | None = None
    max_model_len: int | None = None
    canonical_slug: str | None = None  # OpenRouter's


class _ModelList(BaseModel):
    data: list[ListedModel] | None  # null from an Ollama that has none


_LISTED: TypeAdapter[_ModelList | list[ListedModel]] = TypeAdapter(_ModelList | list[ListedModel])


class Server:
    def __init__(self, url: str, key: str | None, connect_timeout: float, idle_timeout: float) -> None:
        self._connections = Connections(url, key, connect_timeout, idle_timeout)
        self._key = key

    async def generate(
        self, body: JsonObject, *, omits_reasoning: bool = False, passes_fields: bool = True
    ) -> AsyncGenerator[EngineEvent, None]:
        chunks = ChunkReader(
            body.get("n") or 1, self._key, omits_reasoning=omits_reasoning, passes_fields=passes_fields
        )
        route = "chat/completions" if "messages" in body else "completions"
        with _transport_faults():
            # Leaving this block early closes the connection, which is how the engine is told to abort.
            async with await self._connections.request(route, to_json(body)) as reply:
                await self._raise_if_refused(reply)
                if not body["stream"]:
                    for event in chunks.read(await reply.read()):
                        yield event
                elif reply.content_type != "text/event-stream":
                    raise EngineError("The engine's reply is no stream of events. Check `upstream`.")
                stream, is_done = EventReader(), False
                while not is_done and (piece := await reply.content.readany()):
                    for data in stream.feed(piece):
                        if is_done := data == b"[DONE]":
                            await _drain(reply)
                            break
                        for event in chunks.read(data):
                            yield event
        chunks.end()

    async def whole(self, body: JsonObject) -> bytes:
        """The reply to a chat request that is not streamed."""
        with _transport_faults():
            async with await self._connections.request("chat/completions", to_json(body)) as reply:
                await self._raise_if_refused(reply)
                return await reply.read()

    async def models(self) -> list[ListedModel]:
        with _transport_faults():
            try:
                reply = await self._connections.request("models")
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError) as error:
                # A forwarded port accepts and hangs up while the engine behind it loads.
                raise EngineUnavailableError("The engine cannot be reached.") from error
            async with reply:
                await self._raise_if_refused(reply)
                listed = await reply.read()
        try:
            models = _LISTED.validate_json(listed)
        except ValidationError:
            raise EngineError("The engine's /models is not a model list. Check `upstream`.") from None
        return models if isinstance(models, list) else models.data or []  # Together's is a bare array

    async def aclose(self) -> None:
        await self._connections.aclose()

    async def _raise_if_refused(self, reply: aiohttp.ClientResponse) -> None:
        if reply.status != 200:
            raise refusal(reply.status, await reply.read(), self._key, reply.headers.get("retry-after"))


async def _drain(reply: aiohttp.ClientResponse) -> None:
    """Reads to the response's end, so that its connection can be used again. The reply is already whole."""
    with suppress(TimeoutError, aiohttp.ClientError, HttpProcessingError):
        async with asyncio.timeout(_DRAIN):
            while await reply.content.readany():
                pass


@contextmanager
def _transport_faults() -> Iterator[None]:
    try:
        yield
    except (
        aiohttp.ClientConnectorError,
        aiohttp.ConnectionTimeoutError,
        aiohttp.ClientHttpProxyError,
    ) as error:
        raise EngineUnavailableError("The engine cannot be reached.") from error
    except TimeoutError as error:
        raise EngineUnavailableError(
            "The engine has gone silent.", status=504, code="engine_timeout"
        ) from error
    except (aiohttp.ClientError, HttpProcessingError) as error:
        raise EngineError(f"The engine's reply broke off ({type(error).__name__}).") from error
