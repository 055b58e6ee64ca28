"""Has Ollama, llama.cpp and the like do what vLLM does in one request."""

import time
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from demur.core.errors import RequestError
from demur.core.json import JsonObject, without
from demur.engines.merging import merged
from demur.engines.probe_lock import ProbeLock
from demur.engines.protocol import Delta, EngineEvent, Generation, ReplyInfo, usage_of
from demur.engines.remote.abilities import probe_abilities
from demur.engines.remote.bodies import Abilities, plain_body
from demur.engines.remote.server import Server


class OtherServer:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._abilities: dict[str, Abilities] = {}
        self._probing: dict[str, ProbeLock] = defaultdict(ProbeLock)

    async def generate(self, generation: Generation) -> AsyncGenerator[EngineEvent, None]:
        async with self._probing[generation.model]:
            known = self._abilities.get(generation.model)
            if not known or known.holds_until < time.monotonic():
                self._abilities[generation.model] = await probe_abilities(self._server, generation.model)
        body = without(plain_body(generation, self._abilities[generation.model]), "n")
        stream = self._one(body) if generation.choices == 1 else self._several(body, generation.choices)
        async with aclosing(stream) as events:
            async for event in events:
                yield event

    async def _one(self, body: JsonObject) -> AsyncGenerator[EngineEvent, None]:
        try:
            async with aclosing(self._server.generate(body)) as events:
                async for event in events:
                    yield event
        except RequestError as error:  # which only ever comes before the first event
            if not (body.get("tools") and "logprobs" in error.message):
                raise
            # llama.cpp gives logprobs beside tools only in a reply that is not streamed.
            whole = without(body, "stream_options") | {"stream": False}
            async with aclosing(self._server.generate(whole)) as events:
                async for event in events:
                    yield event

    async def _several(self, body: JsonObject, choices: int) -> AsyncGenerator[EngineEvent, None]:
        """A request for each choice, since these servers ignore `n`, refuse it or cap it."""
        written, seed = [0] * choices, body.get("seed")
        seeds = ({"seed": seed + at} if isinstance(seed, int) and seed >= 0 else {} for at in range(choices))
        async with aclosing(merged([self._one(body | own) for own in seeds])) as events:
            async for index, event in events:
                if isinstance(event, Delta):
                    yield replace(event, index=index)
                elif event.usage:
                    written[index] = event.usage.get("completion_tokens", 0)
                    yield ReplyInfo(usage_of(event.usage.get("prompt_tokens", 0), sum(written)))
