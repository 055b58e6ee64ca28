"""Probes of which weights a model has and whether its logprobs are of use, and a cache of the findings."""

import asyncio
import math
import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from typing import Generic, TypeVar, cast

from demur.core.errors import EngineError, RequestError
from demur.core.messages import JsonObject
from demur.core.prompts import Prompts
from demur.engines.base import Completed, Engine, Generation, NoRouteError, complete, has_placeholders
from demur.policy.profile import TOLERANCE, Fingerprint, Probe
from demur.text.tokens import Token

Found = TypeVar("Found")

_COOL = 0.25
_RIVALS = 5

PROBE_PARAMS = {"temperature": 0, "max_tokens": 4}
_INTO_REASONING = 24  # tokens
_NEAR = 3 * TOLERANCE  # another size of the same family is further off
_RETRIES = 2
# A space or a line break as a vocabulary writes it, or a token's number. The probe's reply is in English.
_UNDECODED = re.compile(r"[ĠĊ▁]|token_id:\d")


@dataclass(slots=True)
class _Entry(Generic[Found]):
    value: Found | None = None
    expires: float = -math.inf
    restarts: int = 0
    failure: EngineError | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class ProbeCache(Generic[Found]):
    """Remembers what probes found. One request probes for all that wait, and they share its failure too:
    otherwise each would wait out a frozen engine in its turn."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry[Found]] = defaultdict(_Entry)

    async def get(
        self, key: Hashable, probe: Callable[[], Awaitable[tuple[Found, float]]], restarts: int = 0
    ) -> Found:
        """`probe` gives a value and the seconds for which it holds. Another count of restarts ends it too."""
        entry, asked_at = self._entries[key], time.monotonic()
        earlier = entry.failure
        async with entry.lock:
            if entry.failure and entry.failure is not earlier:
                raise copy(entry.failure)
            if asked_at >= entry.expires or restarts != entry.restarts:
                try:
                    entry.value, seconds = await probe()
                except EngineError as error:
                    entry.failure = copy(error)
                    raise
                entry.expires, entry.restarts = time.monotonic() + seconds, restarts
        return cast(Found, entry.value)

    def last(self, key: Hashable) -> Found | None:
        return self._entries[key].value

    def expire(self) -> None:
        for entry in self._entries.values():
            entry.expires = -math.inf


async def logprob_fault(engine: Engine, model: str, prompts: Prompts) -> str | None:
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
    if has_placeholders(tokens):
        return "gives some tokens a logprob of 0 and no rivals, as some do under speculative decoding"
    if undecoded := next((token.text for token in tokens if _UNDECODED.match(token.text)), None):
        return (
            f"spells its tokens as in {undecoded!r}, and not as its text has them (for vLLM, leave out "
            "--return-tokens-as-token-ids)"
        )
    if cooled and _spread(cooled[0]) > 2 * _spread(tokens[0]) + 0.5:
        return (
            "applies the temperature to its logprobs, which makes a guess look certain (for SGLang, set "
            "SGLANG_RETURN_ORIGINAL_LOGPROB=1; for vLLM, leave out --logprobs-mode)"
        )
    return None


def _spread(token: Token) -> float:
    """The range of a token's rivals' logprobs. A temperature divides it."""
    listed = sorted((rival.logprob for rival in token.rivals), reverse=True)[:_RIVALS]
    return listed[0] - listed[-1] if len(listed) > 1 else math.nan


async def identify(engine: Engine, model: str) -> Fingerprint:
    prompts = [Prompts().render("probe"), *Prompts().render("fingerprint").splitlines()]
    openings = await asyncio.gather(*(opening_of(engine, model, prompt) for prompt in prompts))
    thinks = any(opening and opening.has_reasoned for opening in openings)
    texts = Prompts().lines("fingerprint_raw") if thinks else []
    raw_probes = await asyncio.gather(*(_raw_probe(engine, model, text) for text in texts))
    return Fingerprint(
        name=model,
        probes=list(map(_as_probe, prompts, openings)),
        raw_probes=raw_probes if all(any(probe.steps) for probe in raw_probes) else [],
    )


async def is_identical(engine: Engine, model: str, identity: Fingerprint) -> bool:
    probe = _raw_probe if identity.raw_probes else _chat_probe

    async def distance(known: Probe) -> float:
        return known.distance(await probe(engine, model, known.prompt))

    async def settles(known: Probe, gap: float) -> bool:
        """What else is in the engine's batch moves logprobs, so a near miss is asked again, by itself."""
        for _ in range(_RETRIES):
            if TOLERANCE < gap <= _NEAR:
                gap = await distance(known)
        return gap <= TOLERANCE

    first, *others = identity.raw_probes or identity.probes
    if not await settles(first, await distance(first)):  # another model is as a rule known by the first
        return False
    gaps = await asyncio.gather(*map(distance, others))
    return all([await settles(known, gap) for known, gap in zip(others, gaps, strict=True)])


async def has_no_effect(engine: Engine, adapter: str, base: str) -> bool:
    """Whether the adapter gives its base model's very logprobs. Asked one at a time, no batch moves them."""
    for prompt in Prompts().render("fingerprint").splitlines():
        # Twice each, since reading a prompt from the prefix cache rounds differently.
        *_, own, plain = [await _chat_probe(engine, model, prompt) for model in (adapter, base) * 2]
        if own != plain or not any(own.steps):
            return False
    return True


async def place_among(engine: Engine, fresh: Fingerprint, known: Sequence[Fingerprint]) -> int | None:
    """Which of the known fingerprints is of the same weights as one that was just taken, if any is."""
    gaps = [fresh.distance(other) for other in known]
    for at, gap in enumerate(gaps):
        if gap <= TOLERANCE:
            return at
    for at, gap in enumerate(gaps):
        if gap <= _NEAR and await is_identical(engine, fresh.name, known[at]):
            return at
    return None


async def opening_of(
    engine: Engine,
    model: str,
    prompt: str,
    *,
    rivals: int | None = _RIVALS,
    params: JsonObject = PROBE_PARAMS,
) -> Completed | None:
    """The first tokens of the greedy reply, or None if the engine refuses the request."""
    generation = Generation(model, [{"role": "user", "content": prompt}], params, top_logprobs=rivals)
    try:
        return (await complete(engine.generate(generation))).first
    except RequestError as error:
        if error.status == 404:
            raise
        return None


async def _chat_probe(engine: Engine, model: str, prompt: str) -> Probe:
    return _as_probe(prompt, await opening_of(engine, model, prompt))


async def _raw_probe(engine: Engine, model: str, text: str) -> Probe:
    """How the model continues a text. With no chat template, there is no reasoning and no date."""
    opening = None
    with suppress(RequestError, NoRouteError):
        generation = Generation(
            model, [{"role": "user", "content": text}], PROBE_PARAMS, _RIVALS, prompt=text
        )
        opening = (await complete(engine.generate(generation))).first
    if not opening or not opening.tokens or opening.reasoning or not opening.answer:
        # This engine has only chats, so the reasoning is read on, past its stock opening.
        opening = await opening_of(engine, model, text, params=PROBE_PARAMS | {"max_tokens": _INTO_REASONING})
    return _as_probe(text, opening)


def _as_probe(prompt: str, opening: Completed | None) -> Probe:
    """With no logprobs, it matches nothing."""
    steps = [
        {
            rival.text: round(rival.logprob, 4)
            for rival in sorted(token.rivals, key=lambda rival: -rival.logprob)
            if -1e4 < rival.logprob <= 1e-3
        }
        for token in (opening.tokens if opening else ())
    ]
    return Probe(prompt=prompt, steps=steps)
