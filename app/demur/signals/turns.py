"""How much of a chat a check quotes. A reply can take many checks, and each would read it all again."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from demur.core.errors import CheckError, ContextLengthError
from demur.core.messages import Message, shortened, text_of

Turn = tuple[str, str]  # a role and its text
Answer = TypeVar("Answer")

MAX_QUOTED = 12_000  # characters, or some 3,000 tokens
_MAX_TURNS = 24
_LEAST_ROOM = 500


class QuotedTurns:
    """The user's last message, and as many of the latest turns as fit."""

    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages = messages
        self._turns: list[Turn] | None = None

    async def ask(self, ask: Callable[[Sequence[Turn]], Awaitable[Answer]]) -> Answer:
        """Quotes less until the prompt fits the context, and keeps to that for the next check."""
        if self._turns is None:
            spoken = [(message["role"], text) for message in self._messages if (text := text_of(message))]
            self._turns = _latest(spoken, MAX_QUOTED)
        while True:
            turns = self._turns
            try:
                return await ask(turns)
            except ContextLengthError:
                self._turns = _fewer(turns)


def _fewer(turns: list[Turn]) -> list[Turn]:
    size = sum(len(text) for _, text in turns)
    if size >= 2 * _LEAST_ROOM:
        return _latest(turns, size // 2)
    if len(turns) <= 1:
        raise CheckError("The last message and the reply are too long for the model to rate.")
    return turns[len(turns) // 2 :]


def _latest(turns: list[Turn], room: int) -> list[Turn]:
    """Turns before the user's last go whole or not at all. Those after it are an agent's latest findings."""
    if not turns:
        return []
    places = range(len(turns))
    asked = next((at for at in reversed(places) if turns[at][0] == "user"), places[-1])
    kept = {asked: shortened(turns[asked][1], room if asked == places[-1] else room // 2)}
    room -= len(kept[asked])
    for at in (at for at in reversed(places[-_MAX_TURNS:]) if at != asked):
        text = turns[at][1]
        if len(text) > room and (at < asked or room < _LEAST_ROOM // 2):
            break
        kept[at] = shortened(text, room)
        room -= len(kept[at])
    return [(turns[at][0], kept[at]) for at in sorted(kept)]
