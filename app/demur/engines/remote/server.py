"""A pooled connection to a server with OpenAI's API."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager, suppress

import httpx2
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from demur.core.errors import EngineError, EngineUnavailableError
from demur.core.json import JsonObject
from demur.engines.protocol import EngineEvent
from demur.engines.remote.chunks import ChunkReader
from demur.engines.remote.faults import refusal

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_DRAIN = 0.1
_KEEP_ALIVE = 3.0  # vLLM closes an idle connection after 5 s, and one that is closing must not be reused


class ListedModel(BaseModel):
    id: str
    created: int | None = None
    owned_by: str | None = None
    parent: str | None = None
    max_model_len: int | None = None


class _ModelList(BaseModel):
    data: list[ListedModel] | None  # null from an Ollama that has none


class Server:
    def __init__(self, url: str, key: str | None, connect_timeout: float, idle_timeout: float) -> None:
        self._client = httpx2.AsyncClient(
            base_url=url,
            trust_env=httpx2.URL(url).host not in _LOOPBACK,  # a proxy has another loopback
            headers={"content-type": "application/json"}
            | ({"authorization": f"Bearer {key}"} if key else {}),
            timeout=httpx2.Timeout(idle_timeout, connect=connect_timeout),
            limits=httpx2.Limits(
                max_connections=None, max_keepalive_connections=64, keepalive_expiry=_KEEP_ALIVE
            ),
        )
        self._key = key
        self._connect_timeout = connect_timeout

    async def generate(
        self, body: JsonObject, *, omits_reasoning: bool = False
    ) -> AsyncGenerator[EngineEvent, None]:
        chunks = ChunkReader(body.get("n") or 1, self._key, omits_reasoning=omits_reasoning)
        route = "chat/completions" if "messages" in body else "completions"
        with _transport_faults():
            # Leaving this block early closes the connection, which is how the engine is told to abort.
            async with self._client.stream("POST", route, content=to_json(body)) as reply:
                await self._raise_if_refused(reply)
                async with aclosing(_events(reply) if body["stream"] else _whole(reply)) as payloads:
                    async for payload in payloads:
                        for event in chunks.read(payload):
                            yield event
        chunks.end()

    async def models(self) -> list[ListedModel]:
        with _transport_faults():
            reply = await self._client.get("models", timeout=self._connect_timeout)
        await self._raise_if_refused(reply)
        try:
            return _ModelList.model_validate_json(reply.content).data or []
        except ValidationError:
            raise EngineError("The engine's /models is not a model list. Check `upstream`.") from None

    async def aclose(self) -> None:
        await self._client.aclose()

    async def _raise_if_refused(self, reply: httpx2.Response) -> None:
        if reply.status_code != 200:
            raise refusal(reply.status_code, await reply.aread(), self._key, reply.headers.get("retry-after"))


async def _whole(reply: httpx2.Response) -> AsyncGenerator[bytes, None]:
    yield await reply.aread()


async def _events(reply: httpx2.Response) -> AsyncGenerator[bytes, None]:
    async with aclosing(aiter(httpx2.EventSource(reply))) as events:  # type: ignore[type-var]
        async for event in events:
            if event.data == "[DONE]":
                await _drain(events)
                break
            if event.data:
                yield event.data.encode()


async def _drain(events: AsyncIterator[object]) -> None:
    """Reads to the response's end, so that its connection can be used again. The reply is already whole."""
    with suppress(TimeoutError, httpx2.RequestError):
        async with asyncio.timeout(_DRAIN):
            async for _ in events:
                pass


@contextmanager
def _transport_faults() -> Iterator[None]:
    try:
        yield
    except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
        raise EngineUnavailableError("The engine cannot be reached.") from error
    except httpx2.TimeoutException as error:
        raise EngineUnavailableError(
            "The engine has gone silent.", status=504, code="engine_timeout"
        ) from error
    except httpx2.SSEError as error:
        raise EngineError("The engine's reply is no stream of events. Check `upstream`.") from error
    except httpx2.RequestError as error:
        raise EngineError(f"The engine's reply broke off ({type(error).__name__}).") from error
