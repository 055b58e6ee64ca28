"""Overrides a HALT adapter's abstention where it is confident enough, so that the reply goes on.

The likeliest token that starts no abstention takes the phrase's place, and the engine continues from it.
Unlike a ban on the phrase, that leaves the adapter free to write "Uncle", and to stop at a later fragment.

Training also makes "Unsure" a little likely everywhere, which is enough to win where any word would do, as in
a list of ideas. Such a slip is taken out in the same way.
"""

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import partial

from demur.core.errors import RequestError
from demur.core.messages import text_of, without
from demur.engines.base import Delta, Engine, EngineEvent, Generation, ReplyInfo, usage_of
from demur.signals.checker import CallBudget
from demur.text.abstention import ABSTENTION, PHRASE, likeliest_way_on, probability_of
from demur.text.reader import OPENING_TAGS
from demur.text.tokens import Token

Resumes = Callable[[float, bool], bool]  # given the confidence, and whether the reply has no text yet
_FIRST_WORD = ABSTENTION.split()[0]
_LIMITS = ("max_tokens", "max_completion_tokens")


class AbstentionBuffer:
    """Holds back one choice's abstention. One that it cannot take out cleanly passes, and stands."""

    def __init__(
        self, index: int, stops: Sequence[str], goes_on: Callable[[float, int], bool], *, mends_slips: bool
    ) -> None:
        """`goes_on` takes the confidence, and the number of tokens before the phrase."""
        self.index = index
        self.text = ""  # that has passed
        self.written = 0  # tokens that have passed
        self.way_on: Delta | None = None  # in place of the held deltas
        self.discarded = 0  # tokens of the phrase and after it
        self.rambles = False  # it writes on after the phrase
        self._stops = stops
        self._goes_on = goes_on
        self._mends_slips = mends_slips
        self._held: list[Delta] = []
        self._is_watching = True
        self._has_finished = False

    @property
    def is_done(self) -> bool:
        return self._has_finished or self.way_on is not None

    def feed(self, delta: Delta) -> list[Delta]:
        if self.way_on:
            self.discarded += len(delta.tokens)
            self.rambles |= any(map(str.isalnum, delta.text))
            return []
        self._held.append(delta)
        text = "".join(held.text for held in self._held)
        # A continuation would lack the reasoning, and cannot take up a tool call.
        if (
            delta.reasoning.strip()
            or delta.tool_calls
            or (self.text[:32] + text).lstrip().startswith(OPENING_TAGS)
        ):
            self._is_watching = False
        tokens = [token for held in self._held for token in held.tokens]
        sought = _FIRST_WORD if self._mends_slips else ABSTENTION
        start = _start_of(sought, tokens) if self._is_watching else None
        if start is None:
            return self._released()
        spelled = "".join(token.text for token in tokens[start:]).lstrip()
        is_open = ABSTENTION.startswith(spelled) and ABSTENTION not in self.text[-len(ABSTENTION) :] + text
        if is_open and not delta.finish_reason:
            return []
        self.way_on = self._way_on(text, tokens, start)
        return [] if self.way_on else self._released()

    def go_on(self) -> Delta:
        assert self.way_on
        self._held, self.way_on, self.discarded, self.rambles = [self.way_on], None, 0, False
        return self._released()[0]

    def give_up(self) -> list[Delta]:
        self.way_on = None
        self._held[-1] = replace(self._held[-1], finish_reason="stop")
        return self._released()

    def _way_on(self, text: str, tokens: Sequence[Token], start: int) -> Delta | None:
        context = self.text[-1:]
        phrase = PHRASE.search(context + text, len(context))
        fork = likeliest_way_on(tokens[start:], self._stops)
        confidence = 1 - probability_of(ABSTENTION, tokens[start:]) if phrase else 1
        rest = text[text.find(_FIRST_WORD) :]
        is_cut_short = rest != ABSTENTION and ABSTENTION.startswith(rest)  # by the limit on tokens
        is_slip = self._mends_slips and _FIRST_WORD in text and not is_cut_short
        if not ((phrase or is_slip) and fork and self._goes_on(confidence, self.written + start)):
            self._is_watching = not phrase
            return None
        at, first = start + fork.after, tokens[start].text
        begin = phrase.start() - len(context) if phrase else text.index(_FIRST_WORD)
        before = text[:begin].removesuffix(first[: len(first) - len(first.lstrip())])
        taken = Token(fork.rival.text, fork.rival.logprob, tokens[at].rivals, confidence if phrase else None)
        entries = [entry for held in self._held for entry in held.logprob_entries][: at + 1]
        if entries:
            spelled = {"token": taken.text, "logprob": taken.logprob, "bytes": list(taken.text.encode())}
            entries[-1] = entries[-1] | spelled
        self.discarded = len(tokens) - at
        written = before + "".join(token.text for token in tokens[start:at]) + taken.text
        return Delta(self.index, written, tokens=[*tokens[:at], taken], logprob_entries=entries)

    def _released(self) -> list[Delta]:
        released, self._held = self._held, []
        self.text += "".join(delta.text for delta in released)
        self.written += sum(len(delta.tokens) for delta in released)
        self._has_finished = bool(released[-1].finish_reason)
        return released


def _start_of(sought: str, tokens: Sequence[Token]) -> int | None:
    """The first of the tokens that spell it, or as much of it as there are tokens."""
    for at, token in enumerate(tokens):
        if token.text.lstrip().startswith(sought[0]):
            spelled = "".join(later.text for later in tokens[at:]).lstrip()
            if sought.startswith(spelled[: len(sought)]):
                return at
    return None


class AbstentionOverride:
    """Streams one request as the engine would, continuing each choice past overridden abstentions."""

    def __init__(
        self, engine: Engine, generation: Generation, resumes: Resumes, budgets: Sequence[CallBudget]
    ) -> None:
        self._engine = engine
        self._generation = generation
        self._resumes = resumes
        self._budgets = budgets
        self._read = self._written = 0

    async def events(self) -> AsyncGenerator[EngineEvent, None]:
        stop = self._generation.params.get("stop")
        stops = [text for text in (stop if isinstance(stop, list) else [stop]) if isinstance(text, str)]
        asked = self._generation.prompt or " ".join(map(text_of, self._generation.messages))
        is_spoken_of = _FIRST_WORD.lower() in asked.lower()
        buffers = [
            AbstentionBuffer(index, stops, partial(self._goes_on, budget), mends_slips=not is_spoken_of)
            for index, budget in enumerate(self._budgets)
        ]
        async with aclosing(self._engine.generate(self._generation)) as events:
            async for event in events:
                if isinstance(event, ReplyInfo):
                    if event.usage:
                        self._read = event.usage.get("prompt_tokens", 0)
                        self._written = event.usage.get("completion_tokens", 0)
                    yield event
                    continue
                for delta in buffers[event.index].feed(event):
                    yield delta
                if buffers[event.index].rambles and all(buffer.is_done for buffer in buffers):
                    break
        for buffer, budget in zip(buffers, self._budgets, strict=True):
            while buffer.way_on:
                async with aclosing(self._resumed(buffer, budget)) as events:
                    async for event in events:
                        yield event

    def _goes_on(self, budget: CallBudget, confidence: float, written: int) -> bool:
        has_room = all(written + 1 < limit for limit in self._limits().values())
        return has_room and budget.calls < budget.max_calls and self._resumes(confidence, not written)

    async def _resumed(
        self, buffer: AbstentionBuffer, budget: CallBudget
    ) -> AsyncGenerator[EngineEvent, None]:
        budget.start_call()
        async with aclosing(self._engine.generate(self._continuation(buffer))) as events:
            try:
                event: EngineEvent | None = await anext(events)
            except RequestError:  # the engine continues no reply, or has no room for more
                for delta in buffer.give_up():
                    yield delta
                return
            budget.tokens += buffer.discarded
            before, is_charged = self._written + 1 - buffer.discarded, False
            yield buffer.go_on()
            while event and not buffer.rambles:
                if isinstance(event, Delta):
                    for delta in buffer.feed(replace(event, index=buffer.index)):
                        yield delta
                elif event.usage:
                    budget.tokens += 0 if is_charged else event.usage.get("prompt_tokens", 0)
                    self._written, is_charged = before + event.usage.get("completion_tokens", 0), True
                    yield ReplyInfo(usage_of(self._read, self._written))
                event = await anext(events, None)

    def _continuation(self, buffer: AbstentionBuffer) -> Generation:
        assert buffer.way_on
        generation, start = self._generation, buffer.text + buffer.way_on.text
        written = buffer.written + len(buffer.way_on.tokens)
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
