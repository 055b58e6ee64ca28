"""The replies to several prompts as one reply, with the choices numbered through."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

from demur.engines.merging import merged
from demur.engines.protocol import ReplyInfo, usage_of
from demur.guard.guard import GuardEvent


async def as_one_reply(
    replies: Sequence[AsyncGenerator[GuardEvent, None]], choices: int
) -> AsyncGenerator[GuardEvent, None]:
    """`choices` is the number in each. The first event waits until the engine has accepted them all."""
    usages = [usage_of(0, 0) for _ in replies]
    accepted = asyncio.Barrier(len(replies))

    async def numbered(at: int) -> AsyncGenerator[GuardEvent, None]:
        async with aclosing(replies[at]) as events:
            first = await anext(events)
            await accepted.wait()
            yield first
            async for event in events:
                if not isinstance(event, ReplyInfo):
                    yield replace(event, delta=replace(event.delta, index=at * choices + event.delta.index))
                elif event.usage:
                    usages[at] = event.usage
                    totals = (
                        sum(each[name] for each in usages) for name in ("prompt_tokens", "completion_tokens")
                    )
                    yield ReplyInfo(usage_of(*totals), event.fingerprint)

    async with aclosing(merged([numbered(at) for at in range(len(replies))])) as events:
        async for event in events:
            yield event
