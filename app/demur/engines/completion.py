"""A whole reply, for the questions that Demur itself asks."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field

from demur.engines.protocol import Delta, EngineEvent
from demur.text.thinking import ThinkingFilter
from demur.text.tokens import Token


@dataclass(slots=True)
class Completed:
    text: str = ""
    tokens: list[Token] = field(default_factory=list)
    finish_reason: str | None = None

    @property
    def answer(self) -> str:
        """The text past any `<think>` block."""
        return ThinkingFilter().feed(self.text, flush=True)[1]


@dataclass(slots=True)
class Completion:
    choices: dict[int, Completed] = field(default_factory=dict)
    prompt_tokens: int = 0
    total_tokens: int = 0

    @property
    def first(self) -> Completed:
        return self.choices[0]


async def complete(stream: AsyncGenerator[EngineEvent, None]) -> Completion:
    completion = Completion()
    async with aclosing(stream) as events:
        async for event in events:
            if isinstance(event, Delta):
                choice = completion.choices.setdefault(event.index, Completed())
                choice.text += event.text
                choice.tokens += event.tokens
                choice.finish_reason = event.finish_reason or choice.finish_reason
            elif event.usage:
                completion.prompt_tokens = event.usage.get("prompt_tokens", 0)
                completion.total_tokens = event.usage.get("total_tokens", 0)
    return completion
