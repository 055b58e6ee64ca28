"""Runs a reply that is already there through the guard."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from demur.engines.protocol import Delta, EngineEvent
from demur.guard.choice import ChoiceGuard
from demur.guard.plan import Plan
from demur.guard.trace import Trace
from demur.policy.report import SkipReason
from demur.signals.protocol import Signal
from demur.text.claims import Claim

_DELTAS_AT_A_TIME = 64


async def replay(
    plan: Plan, signal: Signal | SkipReason, trace: Trace, events: Sequence[EngineEvent]
) -> None:
    """Of one choice. What comes of it is in the trace."""
    choice = ChoiceGuard(replace(plan, top_logprobs=None), signal, trace)
    for count, event in enumerate(events, 1):
        if isinstance(event, Delta) and (release := await choice.feed(event)) and release.report:
            break
        if count % _DELTAS_AT_A_TIME == 0:
            await asyncio.sleep(0)  # in a shadow trial, other replies are streaming


def fragments_of(events: Sequence[EngineEvent], plan: Plan) -> list[Claim]:
    """As the guard reads them, though it may skip the reply or cut it short."""
    reader = plan.reader()
    deltas = (event for event in events if isinstance(event, Delta))
    return [
        claim
        for delta in deltas
        for claim in reader.feed(delta.text, delta.reasoning, delta.tokens, flush=delta.ends_prose).claims
    ]
