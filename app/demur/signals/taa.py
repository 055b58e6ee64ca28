"""Threshold-adaptive abstention: the model states its confidence in each span, and its uncertainty."""

import asyncio
import re
from collections.abc import Sequence

from demur.core.errors import ContextLengthError
from demur.core.messages import Message
from demur.core.prompts import as_text
from demur.engines.protocol import NO_THINKING, Generation
from demur.policy.decision import Rating
from demur.signals.asking import Asker
from demur.signals.protocol import Assessment
from demur.signals.stated import Form, ratings_form, read_ratings, read_uncertainty, uncertainty_form
from demur.signals.turns import QuotedTurns, Turn
from demur.text.claims import Claim
from demur.text.spans import Span
from demur.text.targets import spans_to_rate

MAX_SPANS_PER_CALL = 24
_MAX_QUOTED_PHRASE = 80
_PARAMS = {"temperature": 0} | NO_THINKING


class TaaSignal:
    waits_for_reply = True

    def __init__(self, asker: Asker, messages: Sequence[Message], *, with_reasons: bool = True) -> None:
        self._asker = asker
        self._turns = QuotedTurns(messages)
        self._with_reasons = with_reasons

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        targets = [(at, span) for at, claim in enumerate(claims) for span in spans_to_rate(claim)]
        ratings: list[list[Rating]] = [[] for _ in claims]
        if not targets:
            return Assessment(ratings)
        batches = [targets[at : at + MAX_SPANS_PER_CALL] for at in range(0, len(targets), MAX_SPANS_PER_CALL)]
        try:
            async with asyncio.TaskGroup() as calls:
                uncertainty = calls.create_task(self._uncertainty(claims))
                confidences = [calls.create_task(self._confidences(claims, batch)) for batch in batches]
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        for batch, task in zip(batches, confidences, strict=True):
            for (at, span), confidence in zip(batch, task.result(), strict=True):
                ratings[at].append(Rating(span, confidence))
        return Assessment(ratings, uncertainty.result())

    async def _confidences(self, claims: Sequence[Claim], batch: Sequence[tuple[int, Span]]) -> list[float]:
        phrases = [_quoted(claims[at].fragment.text[span.start : span.end]) for at, span in batch]
        reply = _text(claims[: batch[-1][0] + 1])
        form = ratings_form(phrases, with_reasons=self._with_reasons)
        return read_ratings(await self._ask("taa_confidence", form, reply, phrases), len(phrases))

    async def _uncertainty(self, claims: Sequence[Claim]) -> float:
        form = uncertainty_form(with_reasons=self._with_reasons)
        return read_uncertainty(await self._ask("taa_uncertainty", form, _text(claims), []))

    async def _ask(self, template: str, form: Form, reply: str, phrases: Sequence[str]) -> str:
        async def ask(turns: Sequence[Turn]) -> str:
            prompt = self._asker.prompts.render(
                template, turns=turns, reply=reply, phrases=phrases, reasons=self._with_reasons
            )
            messages = [{"role": "user", "content": prompt}]
            generation = Generation(
                self._asker.model, messages, _PARAMS, None, form.pattern, schema=form.schema
            )
            stated = (await self._asker.complete(generation)).first
            if stated.finish_reason == "length":
                raise ContextLengthError("The ratings did not fit.")
            return stated.answer

        return await self._turns.ask(ask)


def _quoted(phrase: str) -> str:
    return as_text(re.sub(r'[\s"\\\x00-\x1f]+', " ", phrase[:_MAX_QUOTED_PHRASE]).strip())


def _text(claims: Sequence[Claim]) -> str:
    return "".join(claim.fragment.text for claim in claims).strip()
