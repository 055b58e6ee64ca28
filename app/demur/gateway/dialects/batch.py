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
    accepted = asyncio.Barrier(len(replies))

    async def once_all_accepted(reply: AsyncGenerator[GuardEvent, None]) -> AsyncGenerator[GuardEvent, None]:
        async with aclosing(reply):
            first = await anext(reply)
            await accepted.wait()
            yield first
            async for event in reply:
                yield event

    read, written = [0] * len(replies), [0] * len(replies)
    async with aclosing(merged(list(map(once_all_accepted, replies)))) as events:
        async for at, event in events:
            if not isinstance(event, ReplyInfo):
                yield replace(event, delta=replace(event.delta, index=at * choices + event.delta.index))
            elif event.usage:
                read[at], written[at] = (
                    event.usage.get(name, 0) for name in ("prompt_tokens", "completion_tokens")
                )
                yield ReplyInfo(usage_of(sum(read), sum(written)), event.fingerprint)
            else:
                yield ReplyInfo()
