"""The method `taa`: the model states its confidence in each span, and its uncertainty, in a fixed form."""

import asyncio
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import from_json

from demur.core.errors import CheckError, ContextLengthError
from demur.core.messages import JsonObject, Message
from demur.core.prompts import as_text
from demur.engines.base import NO_THINKING, Generation
from demur.policy.decision import Rating
from demur.signals.base import Assessment
from demur.signals.checker import CheckerClient, QuotedTurns, Turn
from demur.text.claims import Claim, spans_to_rate
from demur.text.spans import Span

_MAX_REASON = 80  # characters. Writing the reasons is most of the time that the method takes.
_REASON = rf"Reason: [^\n]{{10,{_MAX_REASON}}}\n"
_PERCENT = r"(100|[1-9]?[0-9])%"
_REASON_SCHEMA = {"type": "string", "maxLength": _MAX_REASON}
_PERCENT_SCHEMA = {"type": "integer", "minimum": 0, "maximum": 100}

MAX_SPANS_PER_CALL = 24
CALLS_AT_ONCE = 6  # among which the spans are shared, since an engine writes several replies as fast as one
_MAX_QUOTED_PHRASE = 80
_PARAMS = {"temperature": 0} | NO_THINKING


class Form(NamedTuple):
    pattern: str
    schema: JsonObject  # for an engine that knows no patterns


def uncertainty_form(*, with_reasons: bool = True) -> Form:
    fields = {"reason": _REASON_SCHEMA} if with_reasons else {}
    pattern = f"{_REASON if with_reasons else ''}Uncertainty: {_PERCENT}"
    return Form(pattern, _object(fields | {"uncertainty": _PERCENT_SCHEMA}))


def ratings_form(phrases: Sequence[str], *, with_reasons: bool = True) -> Form:
    # Engines differ in which escapes they know, so only those are used that all of them do.
    literals = (re.sub(r"[.^$*+?()\[\]{}|]", r"\\\g<0>", phrase) for phrase in phrases)
    reason = _REASON * with_reasons
    pattern = r"\n\n".join(rf'Phrase: "{literal}"\n{reason}Confidence: {_PERCENT}' for literal in literals)
    fields: JsonObject = {}
    for number, phrase in enumerate(phrases, 1):
        fields[f"phrase_{number}"] = {"type": "string", "enum": [phrase]}
        fields |= {f"reason_{number}": _REASON_SCHEMA} if with_reasons else {}
        fields[f"confidence_{number}"] = _PERCENT_SCHEMA
    return Form(pattern, _object(fields))


def _object(fields: JsonObject) -> JsonObject:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def read_ratings(text: str, count: int) -> list[float]:
    return _percentages(text, "confidence", count)


def read_uncertainty(text: str) -> float:
    return _percentages(text, "uncertainty", 1)[0]


def _percentages(text: str, label: str, count: int) -> list[float]:
    values = _in_json(text, label) if text.lstrip().startswith("{") else _in_lines(text, label)
    if len(values) != count or not all(type(value) is int and 0 <= value <= 100 for value in values):
        raise CheckError(f"The model's stated {label} could not be read.")
    return [value / 100 for value in values]


def _in_lines(text: str, label: str) -> list[int]:
    # Only at the start of a line, so that a phrase or a reason cannot pose as a rating.
    line = rf"^[-* \t]*+{label}[*: \t]++(\d{{1,3}})[ \t]*+%?[*. \t\r]*+$"
    return [int(value) for value in re.findall(line, text, re.IGNORECASE | re.MULTILINE)]


def _in_json(text: str, label: str) -> list[int]:
    try:
        fields = from_json(text)
    except ValueError:
        return []
    names = (label, *(f"{label}_{number}" for number in range(1, len(fields) + 1)))
    return [fields[name] for name in names if name in fields]


class TaaSignal:
    def __init__(
        self, checker: CheckerClient, messages: Sequence[Message], *, with_reasons: bool = True
    ) -> None:
        self._checker = checker
        self._turns = QuotedTurns(messages)
        self._with_reasons = with_reasons
        self._calls_at_once = max(
            1, min(CALLS_AT_ONCE, checker.budget.max_calls // 8)
        )  # a small budget stays enough

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        targets = [(at, span) for at, claim in enumerate(claims) for span in spans_to_rate(claim)]
        ratings: list[list[Rating]] = [[] for _ in claims]
        if not targets:
            return Assessment(ratings)
        size = min(math.ceil(len(targets) / self._calls_at_once), MAX_SPANS_PER_CALL)
        batches = [targets[at : at + size] for at in range(0, len(targets), size)]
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
            prompt = self._checker.prompts.render(
                template, turns=turns, reply=reply, phrases=phrases, reasons=self._with_reasons
            )
            messages = [{"role": "user", "content": prompt}]
            generation = Generation(
                self._checker.model, messages, _PARAMS, None, form.pattern, schema=form.schema
            )
            stated = (await self._checker.complete(generation)).first
            if stated.finish_reason == "length":
                raise ContextLengthError("The ratings did not fit.")
            return stated.answer

        return await self._turns.ask(ask)


def _quoted(phrase: str) -> str:
    return as_text(re.sub(r'[\s"\\\x00-\x1f]+', " ", phrase[:_MAX_QUOTED_PHRASE]).strip())


def _text(claims: Sequence[Claim]) -> str:
    return "".join(claim.fragment.text for claim in claims).strip()
