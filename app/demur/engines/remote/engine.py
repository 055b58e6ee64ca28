"""A pooled client for vLLM's chat API."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager, suppress

import httpx2
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from demur.core.errors import EngineError, EngineUnavailableError
from demur.core.json import JsonObject
from demur.engines.protocol import EngineEvent, Generation, ModelInfo
from demur.engines.remote.chunks import ChunkReader
from demur.engines.remote.faults import refusal

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_DRAIN = 0.1
_KEEP_ALIVE = 3.0  # vLLM closes an idle connection after 5 s, and one that is closing must not be reused


class _Model(BaseModel):
    id: str
    created: int | None = None
    parent: str | None = None
    max_model_len: int | None = None


class _ModelList(BaseModel):
    data: list[_Model]


class RemoteEngine:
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
        self._connect_timeout = connect_timeout

    async def generate(self, generation: Generation) -> AsyncGenerator[EngineEvent, None]:
        chunks = ChunkReader(generation)
        with _transport_faults():
            # Leaving this block early closes the connection, which is how vLLM is told to abort.
            async with self._client.stream(
                "POST", "chat/completions", content=to_json(_body(generation))
            ) as reply:
                await _raise_if_refused(reply)
                async with aclosing(aiter(httpx2.EventSource(reply))) as events:  # type: ignore[type-var]
                    async for event in events:
                        if event.data == "[DONE]":
                            await _drain(events)
                            break
                        for engine_event in chunks.read(event.data) if event.data else ():
                            yield engine_event
        chunks.end()

    async def models(self) -> list[ModelInfo]:
        with _transport_faults():
            reply = await self._client.get("models", timeout=self._connect_timeout)
        await _raise_if_refused(reply)
        try:
            listed = _ModelList.model_validate_json(reply.content).data
        except ValidationError:
            raise EngineError("The engine's /models is not a model list. Check `upstream`.") from None
        models = [
            ModelInfo(model.id, model.created or 0, model.parent, model.max_model_len) for model in listed
        ]
        return sorted(models, key=lambda model: model.parent is not None)

    async def aclose(self) -> None:
        await self._client.aclose()


def _body(generation: Generation) -> JsonObject:
    body: JsonObject = generation.params | {
        "model": generation.model,
        "messages": generation.messages,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    if generation.running_usage:
        body["stream_options"]["continuous_usage_stats"] = True
    if generation.top_logprobs is not None:
        body |= {"logprobs": True, "top_logprobs": generation.top_logprobs}
        body.pop("include_reasoning", None)  # false would make the logprobs null; ChunkReader honours it
    if generation.pattern is not None:
        body["structured_outputs"] = {"regex": generation.pattern}
    return body


async def _drain(events: AsyncIterator[object]) -> None:
    """Reads to the response's end, so that its connection can be used again. The reply is already whole."""
    with suppress(TimeoutError, httpx2.RequestError):
        async with asyncio.timeout(_DRAIN):
            async for _ in events:
                pass


async def _raise_if_refused(reply: httpx2.Response) -> None:
    if reply.status_code != 200:
        raise refusal(reply.status_code, await reply.aread(), reply.headers.get("retry-after"))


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
