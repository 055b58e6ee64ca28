"""What the rest of Demur knows of an engine, and how to collect and merge its streams."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Protocol, TypeVar

from demur.core.errors import EngineError, RequestError
from demur.core.messages import JsonObject, Message
from demur.text.reader import ThinkingFilter
from demur.text.tokens import Token

NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}  # in vLLM's terms

Event = TypeVar("Event")


@dataclass(frozen=True, slots=True)
class ModelInfo:
    name: str
    created: int
    parent: str | None = None  # an adapter's base model
    context_length: int | None = None
    continues_replies: bool = True  # it honours `continue_final_message`


@dataclass(frozen=True, slots=True)
class Generation:
    """A request to an engine."""

    model: str
    messages: Sequence[Message]
    params: JsonObject = field(default_factory=dict)  # the other fields of an OpenAI chat request
    top_logprobs: int | None = None  # None asks for no logprobs at all
    pattern: str | None = None  # a regular expression that the reply must match
    running_usage: bool = False  # count tokens along the way, since the reader may stop before the end
    prompt: str | None = None  # a raw one, to be continued in place of the messages
    schema: JsonObject | None = (
        None  # in place of `pattern`, for an engine that can only hold a reply to JSON
    )
    passes_fields: bool = True  # the engine's unread fields are wanted. Keeping them triples a token's cost.

    @property
    def choices(self) -> int:
        return self.params.get("n") or 1


@dataclass(slots=True)
class Delta:
    """A step of one choice. Its tokens need not spell its text: only whole choices line up."""

    index: int
    text: str = ""
    reasoning: str = ""
    tokens: Sequence[Token] = ()
    tool_calls: Sequence[JsonObject] = ()
    finish_reason: str | None = None
    # The engine's own fields, unread. They may hold the text, so they go out only where nothing is enforced.
    logprob_entries: Sequence[JsonObject] = ()  # one for each of `tokens`
    reasoning_fields: JsonObject = field(default_factory=dict)  # `reasoning`, under the engine's name for it
    message_fields: JsonObject = field(default_factory=dict)
    choice_fields: JsonObject = field(default_factory=dict)

    @property
    def calls_tool(self) -> bool:
        return bool(self.tool_calls or self.message_fields.get("function_call"))

    @property
    def ends_prose(self) -> bool:
        """Whether the choice ends or calls a tool here. Held text goes out before a tool call does."""
        return bool(self.finish_reason or ((self.tool_calls or self.message_fields) and self.calls_tool))


@dataclass(frozen=True, slots=True)
class ReplyInfo:
    """What concerns the whole reply."""

    usage: JsonObject | None = None
    fingerprint: str | None = None
    fields: JsonObject = field(default_factory=dict)  # unread, like a delta's


EngineEvent = Delta | ReplyInfo


def usage_of(read: int, written: int) -> JsonObject:
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def is_placeholder(token: Token) -> bool:
    """Whether the logprob may stand in for one that is not known. Real certainty shows in the rivals."""
    return token.logprob == 0 and not any(rival.logprob < 0 for rival in token.rivals)


def has_placeholders(tokens: Sequence[Token]) -> bool:
    """Whether some logprobs are not real. Where an engine lists no rivals at all, a 0 may well be."""
    return any(is_placeholder(token) for token in tokens if not token.logprob) and any(
        len(token.rivals) > 1 for token in tokens
    )


class CannotScoreError(RequestError):
    code = "cannot_score"

    def __init__(self) -> None:
        super().__init__(
            "The engine cannot give the logprobs of a reply that it did not write. Send passages with the "
            "request, or name the method `consistency`, which needs none.",
            param="abstention.method",
        )


class NoRouteError(EngineError):
    """The server lacks the route, as most hosted ones lack that for raw prompts."""


class Engine(Protocol):
    def generate(self, generation: Generation) -> AsyncGenerator[EngineEvent, None]:
        """Streams a reply. Every choice ends with a finish reason, or this raises. Closing it aborts."""

    async def score(self, generation: Generation, reply: str) -> list[Token]:
        """The tokens of a given reply, as if the model had written it. Raises CannotScoreError."""

    async def models(self) -> list[ModelInfo]:
        """The models that the engine serves. Base models come before their adapters."""

    async def aclose(self) -> None: ...


class Entailment(Protocol):
    async def entails(self, passage: str, statement: str) -> tuple[float, int]:
        """The probability of entailment, and how many tokens were read. Raises ContextLengthError."""


@dataclass(slots=True)
class Completed:
    text: str = ""
    tokens: list[Token] = field(default_factory=list)
    finish_reason: str | None = None
    reasoning: str = ""  # what the engine has set apart from the text

    @property
    def answer(self) -> str:
        """The text past any `<think>` block."""
        return ThinkingFilter().feed(self.text, flush=True)[1]

    @property
    def ends_in_reasoning(self) -> bool:
        """Whether the limit came before any answer. Some engines show nothing of the reasoning."""
        return self.finish_reason == "length" and not self.answer

    @property
    def has_reasoned(self) -> bool:
        return bool(self.reasoning) or self.answer != self.text or self.ends_in_reasoning

    def add(self, delta: Delta) -> None:
        self.text += delta.text
        self.reasoning += delta.reasoning
        self.tokens += delta.tokens
        self.finish_reason = delta.finish_reason or self.finish_reason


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
                completion.choices.setdefault(event.index, Completed()).add(event)
            elif event.usage:
                completion.prompt_tokens = event.usage.get("prompt_tokens", 0)
                completion.total_tokens = event.usage.get("total_tokens", 0)
    return completion


async def merged(streams: Sequence[AsyncGenerator[Event, None]]) -> AsyncGenerator[tuple[int, Event], None]:
    """Each event as it comes, with its stream's number. The first failure, or closing this, closes all."""
    queue: asyncio.Queue[tuple[int, Event] | Exception | None] = asyncio.Queue(len(streams))

    async def pump(number: int, stream: AsyncGenerator[Event, None]) -> None:
        try:
            async with aclosing(stream):
                async for event in stream:
                    await queue.put((number, event))
            await queue.put(None)
        except Exception as error:
            await queue.put(error)

    pumps = [asyncio.create_task(pump(*numbered)) for numbered in enumerate(streams)]
    try:
        for _ in pumps:
            while (event := await queue.get()) is not None:
                if isinstance(event, Exception):
                    raise event
                yield event
    finally:
        for task in pumps:
            task.cancel()
        await asyncio.gather(*pumps, return_exceptions=True)
