"""A server as an engine. vLLM is asked in its own terms, and any other in OpenAI's alone."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from demur.engines.protocol import EngineEvent, Generation, ModelInfo
from demur.engines.remote.bodies import vllm_body
from demur.engines.remote.other import OtherServer
from demur.engines.remote.server import Server


class RemoteEngine:
    def __init__(self, url: str, key: str | None, connect_timeout: float, idle_timeout: float) -> None:
        self._server = Server(url, key, connect_timeout, idle_timeout)
        self._other = OtherServer(self._server)
        self._is_vllm: dict[str, bool] = {}  # by model, since a router can have several kinds behind it

    async def generate(self, generation: Generation) -> AsyncGenerator[EngineEvent, None]:
        if generation.model not in self._is_vllm:
            await self.models()
        if self._is_vllm.get(generation.model):
            omits = generation.params.get("include_reasoning") is False
            stream = self._server.generate(vllm_body(generation), omits_reasoning=omits)
        else:
            stream = self._other.generate(generation)
        async with aclosing(stream) as events:
            async for event in events:
                yield event

    async def models(self) -> list[ModelInfo]:
        listed = await self._server.models()
        self._is_vllm = {model.id: model.owned_by == "vllm" for model in listed}
        models = [
            ModelInfo(
                model.id, model.created or 0, model.parent, model.max_model_len, self._is_vllm[model.id]
            )
            for model in listed
        ]
        return sorted(models, key=lambda model: model.parent is not None)

    async def aclose(self) -> None:
        await self._server.aclose()
