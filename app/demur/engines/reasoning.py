"""Which models think before they answer, and the room that Demur's own limits on tokens leave for that."""

import math
from functools import partial

from demur.core.errors import RequestError
from demur.core.messages import JsonObject, without
from demur.core.prompts import Prompts
from demur.engines.base import NO_THINKING, Engine, Generation, complete
from demur.engines.probes import PROBE_PARAMS, ProbeCache, opening_of

REASONING_TOKENS = 4096
# vLLM refuses a limit that does not fit beside the prompt. A context up to this is limit enough by itself.
_SHORT_CONTEXT = 4 * REASONING_TOKENS


class ReasoningRoom:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._thinks: ProbeCache[bool] = ProbeCache()
        self._can_stop: ProbeCache[bool] = ProbeCache()
        self._is_short: ProbeCache[bool] = ProbeCache()

    async def thinks(self, model: str) -> bool:
        """Whether the model thinks when a request says nothing about that."""
        return await self._thinks.get(model, partial(self._probe_thinking, model))

    async def can_stop(self, model: str) -> bool:
        """Whether the model answers at once when it is told not to think."""
        return await self._can_stop.get(model, partial(self._probe_stopping, model))

    async def added_to(self, params: JsonObject, model: str, *, has_reasoned: bool = False) -> JsonObject:
        """The params, whose `max_tokens` is meant for the answer, with room to think if the model does."""
        if not (has_reasoned or await self.thinks(model)):
            return params
        if await self._is_short.get(model, partial(self._probe_context, model)):
            return without(params, "max_tokens")
        return params | {"max_tokens": params["max_tokens"] + REASONING_TOKENS}

    async def _probe_thinking(self, model: str) -> tuple[bool, float]:
        prompt = Prompts().render("probe")
        # The fingerprint's own request comes first, since a reply cache already has that.
        opening = await opening_of(self._engine, model, prompt)
        opening = opening or await opening_of(self._engine, model, prompt, rivals=None)
        return bool(opening and opening.has_reasoned), math.inf

    async def _probe_stopping(self, model: str) -> tuple[bool, float]:
        params = PROBE_PARAMS | NO_THINKING
        opening = await opening_of(self._engine, model, Prompts().render("probe"), rivals=None, params=params)
        return bool(opening and not opening.has_reasoned), math.inf

    async def _probe_context(self, model: str) -> tuple[bool, float]:
        length = next((info.context_length for info in await self._engine.models() if info.name == model), 0)
        return bool(length and length <= _SHORT_CONTEXT), math.inf


async def verdict_fault(engine: Engine, model: str) -> str | None:
    """Why the model's first token cannot be read as a Yes or a No, if it cannot."""
    messages = [{"role": "user", "content": Prompts().render("probe")}]
    generation = Generation(model, messages, PROBE_PARAMS | NO_THINKING, 5)
    try:
        opening = (await complete(engine.generate(generation))).first
    except RequestError as error:
        return f"refuses a check's request ({error.message})"
    if opening.has_reasoned:
        return "cannot be told not to think"
    return None if any(token.rivals for token in opening.tokens) else "lists no logprobs of rival tokens"
