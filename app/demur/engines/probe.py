"""Finds an engine whose logprobs cannot be read as confidence."""

import math
import time
from collections import defaultdict

from demur.core.errors import RequestError
from demur.core.prompts import Prompts
from demur.engines.completion import complete
from demur.engines.probe_lock import ProbeLock
from demur.engines.protocol import Engine, Generation
from demur.text.tokens import Token

_COOL = 0.25
_RIVALS = 5


class LogprobProbes:
    """A pass is remembered for good, and a fault for a while."""

    def __init__(self, engine: Engine, prompts: Prompts, interval: float) -> None:
        self._engine = engine
        self._prompts = prompts
        self._interval = interval
        self._found: dict[str, tuple[str | None, float]] = {}  # with until when it holds
        self._locks: dict[str, ProbeLock] = defaultdict(ProbeLock)

    async def fault_of(self, model: str) -> str | None:
        async with self._locks[model]:
            fault, until = self._found.get(model, (None, -math.inf))
            if time.monotonic() >= until:
                fault = await _logprob_fault(self._engine, model, self._prompts)
                self._found[model] = fault, time.monotonic() + (self._interval if fault else math.inf)
        return fault and (
            f"For {model}, the engine {fault}, so a method that reads them cannot work. "
            "`consistency` and `taa` need no logprobs: try --method consistency."
        )


async def _logprob_fault(engine: Engine, model: str, prompts: Prompts) -> str | None:
    """What is wrong with the model's logprobs, if anything. An engine that does not answer raises."""
    messages = [{"role": "user", "content": prompts.render("probe")}]

    async def tokens_at(temperature: float, count: int) -> list[Token]:
        generation = Generation(model, messages, {"temperature": temperature, "max_tokens": count}, _RIVALS)
        return (await complete(engine.generate(generation))).first.tokens

    try:
        tokens = await tokens_at(0, 8)
        cooled = await tokens_at(_COOL, 1) if tokens else []
    except RequestError as error:
        if error.status == 404:
            raise
        return f"refuses a request for logprobs ({error.message})"
    logprobs = [token.logprob for token in tokens]
    if not logprobs:
        return "sends no logprobs"
    if not all(map(math.isfinite, logprobs)):
        return "sends logprobs that are not numbers"
    # Under speculative decoding, some servers get only the first one right.
    later = logprobs[1:] if len(logprobs) > 3 else logprobs
    if len(later) > 1 and len(set(later)) == 1:
        return "gives every token the same logprob, as some do under speculative decoding"
    if cooled and _spread(cooled[0]) > 2 * _spread(tokens[0]) + 0.5:
        return (
            "applies the temperature to its logprobs, which makes a guess look certain (for SGLang, set "
            "SGLANG_RETURN_ORIGINAL_LOGPROB=1; for vLLM, leave out --logprobs-mode)"
        )
    return None


def _spread(token: Token) -> float:
    """Of its rivals' logprobs. A temperature divides it."""
    listed = sorted((rival.logprob for rival in token.rivals), reverse=True)[:_RIVALS]
    return listed[0] - listed[-1] if len(listed) > 1 else math.nan
