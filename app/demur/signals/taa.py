"""Threshold-adaptive abstention: the model states its confidence in each span, and its uncertainty."""

import asyncio
import re
from collections.abc import Sequence
from contextlib import aclosing

from demur.core.errors import CheckError, ContextLengthError, DemurError, EngineUnavailableError
from demur.core.messages import Message, text_of
from demur.core.prompts import Prompts, as_text
from demur.engines.protocol import Delta, Engine, Generation
from demur.policy.decision import Rating
from demur.signals.protocol import Assessment
from demur.signals.stated import UNCERTAINTY_PATTERN, ratings_pattern, read_ratings, read_uncertainty
from demur.text.claims import Claim
from demur.text.spans import Span, SpanKind

MAX_SPANS_PER_CALL = 24
_MAX_QUOTED_PHRASE = 80
_PARAMS = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}


class TaaSignal:
    waits_for_reply = True

    def __init__(
        self, engine: Engine, model: str, messages: Sequence[Message], prompts: Prompts, timeout: float
    ) -> None:
        self._engine = engine
        self._model = model
        self._turns = [(message["role"], text) for message in messages if (text := text_of(message))]
        self._prompts = prompts
        self._timeout = timeout
        self.check_tokens = 0

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        targets = [(at, span) for at, claim in enumerate(claims) for span in _spans_to_rate(claim)]
        ratings: list[list[Rating]] = [[] for _ in claims]
        if not targets:
            return Assessment(ratings)
        batches = [targets[at : at + MAX_SPANS_PER_CALL] for at in range(0, len(targets), MAX_SPANS_PER_CALL)]
        try:
            async with asyncio.timeout(self._timeout), asyncio.TaskGroup() as calls:
                uncertainty = calls.create_task(self._uncertainty(claims))
                confidences = [calls.create_task(self._confidences(claims, batch)) for batch in batches]
        except TimeoutError:
            raise CheckError(
                f"The model's ratings took more than {self._timeout:g} s (`check_timeout`)."
            ) from None
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        for batch, task in zip(batches, confidences, strict=True):
            for (at, span), confidence in zip(batch, task.result(), strict=True):
                ratings[at].append(Rating(span, confidence))
        return Assessment(ratings, uncertainty.result())

    async def _confidences(self, claims: Sequence[Claim], batch: Sequence[tuple[int, Span]]) -> list[float]:
        phrases = [_quoted(claims[at].fragment.text[span.start : span.end]) for at, span in batch]
        reply = _text(claims[: batch[-1][0] + 1])
        return read_ratings(
            await self._ask("taa_confidence", ratings_pattern(phrases), reply, phrases), len(phrases)
        )

    async def _uncertainty(self, claims: Sequence[Claim]) -> float:
        return read_uncertainty(await self._ask("taa_uncertainty", UNCERTAINTY_PATTERN, _text(claims), []))

    async def _ask(self, template: str, pattern: str, reply: str, phrases: Sequence[str]) -> str:
        turns = self._turns
        while True:
            prompt = self._prompts.render(template, turns=turns, reply=reply, phrases=phrases)
            try:
                return await self._complete(prompt, pattern)
            except ContextLengthError:
                if len(turns) <= 1:
                    raise CheckError(
                        "The last message and the reply are too long for the model to rate."
                    ) from None
                turns = turns[len(turns) // 2 :]
            except DemurError as error:
                # The engine's own words could quote the prompt, which holds the unchecked reply.
                status = error.status if isinstance(error, EngineUnavailableError) else None
                message = f"The engine did not rate the reply ({error.code})."
                raise CheckError(message, status=status, retry_after=error.retry_after) from None

    async def _complete(self, prompt: str, pattern: str) -> str:
        generation = Generation(self._model, [{"role": "user", "content": prompt}], _PARAMS, pattern=pattern)
        text = ""
        async with aclosing(self._engine.generate(generation)) as events:
            async for event in events:
                if isinstance(event, Delta):
                    text += event.text
                    if event.finish_reason == "length":
                        raise ContextLengthError("The ratings did not fit.")
                elif event.usage:
                    self.check_tokens += event.usage.get("total_tokens", 0)
        return text


def _spans_to_rate(claim: Claim) -> list[Span]:
    """The spans that bring something new, or else the whole claim."""
    if not claim.is_prose:
        return list(claim.spans)
    if not claim.spans:
        return []
    return [span for span in claim.facts() if span.kind is not SpanKind.ACTION] or [claim.whole()]


def _quoted(phrase: str) -> str:
    return as_text(re.sub(r'[\s"\\\x00-\x1f]+', " ", phrase[:_MAX_QUOTED_PHRASE]).strip())


def _text(claims: Sequence[Claim]) -> str:
    return "".join(claim.fragment.text for claim in claims).strip()
