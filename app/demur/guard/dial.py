"""Turns a HALT adapter's dial down: where it abstains while confident enough, the reply goes on.

The likeliest token that starts no abstention takes the phrase's place, and the engine continues from it.
Unlike a ban on the phrase, that leaves the adapter free to write "Uncle", and to stop at a later fragment.
"""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace

from demur.core.errors import RequestError
from demur.core.json import without
from demur.core.messages import text_of
from demur.engines.protocol import Delta, Engine, EngineEvent, Generation, ReplyInfo, usage_of
from demur.guard.lookout import Lookout
from demur.signals.asking import Spending

Resumes = Callable[[float, bool], bool]  # given the confidence, and whether the reply has no text yet
_LIMITS = ("max_tokens", "max_completion_tokens")


class Dial:
    """For one request. To its reader, the stream is the engine's."""

    def __init__(
        self, engine: Engine, generation: Generation, resumes: Resumes, spendings: Sequence[Spending]
    ) -> None:
        self._engine = engine
        self._generation = generation
        self._resumes = resumes
        self._spendings = spendings
        self._read = self._written = 0

    async def events(self) -> AsyncGenerator[EngineEvent, None]:
        stop = self._generation.params.get("stop")
        stops = [text for text in (stop if isinstance(stop, list) else [stop]) if isinstance(text, str)]
        lookouts = [
            Lookout(index, stops, self._judge(spending)) for index, spending in enumerate(self._spendings)
        ]
        async with aclosing(self._engine.generate(self._generation)) as events:
            async for event in events:
                if isinstance(event, ReplyInfo):
                    if event.usage:
                        self._read = event.usage.get("prompt_tokens", 0)
                        self._written = event.usage.get("completion_tokens", 0)
                    yield event
                    continue
                for delta in lookouts[event.index].feed(event):
                    yield delta
                if lookouts[event.index].rambles and all(lookout.is_done for lookout in lookouts):
                    break
        for lookout, spending in zip(lookouts, self._spendings, strict=True):
            while lookout.way_on:
                async with aclosing(self._resumed(lookout, spending)) as events:
                    async for event in events:
                        yield event

    def _judge(self, spending: Spending) -> Callable[[float, int], bool]:
        def goes_on(confidence: float, written: int) -> bool:
            has_room = all(written + 1 < limit for limit in self._limits().values())
            return has_room and spending.calls < spending.max_calls and self._resumes(confidence, not written)

        return goes_on

    async def _resumed(self, lookout: Lookout, spending: Spending) -> AsyncGenerator[EngineEvent, None]:
        spending.start_call()
        async with aclosing(self._engine.generate(self._continuation(lookout))) as events:
            try:
                event: EngineEvent | None = await anext(events)
            except RequestError:  # the engine continues no reply, or has no room for more
                for delta in lookout.give_up():
                    yield delta
                return
            spending.tokens += lookout.discarded
            before, is_charged = self._written + 1 - lookout.discarded, False
            yield lookout.go_on()
            while event and not lookout.rambles:
                if isinstance(event, Delta):
                    for delta in lookout.feed(replace(event, index=lookout.index)):
                        yield delta
                elif event.usage:
                    spending.tokens += 0 if is_charged else event.usage.get("prompt_tokens", 0)
                    self._written, is_charged = before + event.usage.get("completion_tokens", 0), True
                    yield ReplyInfo(usage_of(self._read, self._written))
                event = await anext(events, None)

    def _continuation(self, lookout: Lookout) -> Generation:
        assert lookout.way_on
        generation, start = self._generation, lookout.text + lookout.way_on.text
        written = lookout.written + len(lookout.way_on.tokens)
        limits = {name: max(1, limit - written) for name, limit in self._limits().items()}
        params = without(generation.params, "n", "min_tokens") | limits
        if generation.prompt is not None:
            return replace(generation, prompt=generation.prompt + start, params=params, running_usage=True)
        messages = list(generation.messages)
        if params.get("continue_final_message") and messages[-1]["role"] == "assistant":
            start = text_of(messages.pop()) + start
        return replace(
            generation,
            messages=[*messages, {"role": "assistant", "content": start}],
            params=params | {"continue_final_message": True, "add_generation_prompt": False},
            running_usage=True,
        )

    def _limits(self) -> dict[str, int]:
        return {
            name: limit for name in _LIMITS if isinstance(limit := self._generation.params.get(name), int)
        }
