"""How much of a request is kept."""

import hashlib
from collections.abc import Sequence

from pydantic_core import to_json

from demur.core.json import JsonObject
from demur.core.messages import Message, is_system, shortened, text_of
from demur.text.passages import Pieces

MAX_TURNS = 12
MAX_TURN = 4_000  # characters
MAX_HISTORY = 16_000
MAX_PASSAGES = 16_000


def capped_messages(messages: Sequence[Message]) -> list[Message]:
    """The system prompt, the user's last message, and as many of the latest turns as fit."""
    places = range(len(messages))
    asked = next((at for at in reversed(places) if messages[at]["role"] == "user"), places[-1])
    kept = {at: _turn(messages[at]) for at in ([0] if is_system(messages[0]) else []) + [asked]}
    for at in reversed(places[-MAX_TURNS:]):
        if sum(len(turn["content"]) for turn in kept.values()) > MAX_HISTORY - MAX_TURN:
            break
        kept[at] = kept.get(at) or _turn(messages[at])
    return [kept[at] for at in sorted(kept)]


def capped_passages(passages: Sequence[str], reply: str) -> list[str]:
    if sum(map(len, passages)) <= MAX_PASSAGES:
        return list(passages)
    return [next(Pieces(passages, MAX_PASSAGES).bearing_on(reply))]


def thread_of(messages: Sequence[Message], users: Sequence[str]) -> str | None:
    """The same for each later turn of a chat, and None for its first."""
    replied = next((at for at, turn in enumerate(messages) if turn["role"] == "assistant"), None)
    if replied is None:
        return None
    return _digest([users, [text_of(turn) for turn in messages[: replied + 1] if not is_system(turn)]])


def _turn(message: Message) -> Message:
    content = message.get("content")
    parts = content if isinstance(content, list) else []
    lines = [text_of(message), *(_stand_in(part) for part in parts if part["type"] != "text")]
    if calls := message.get("tool_calls"):
        lines.append(to_json(calls).decode())
    return {"role": message["role"], "content": shortened("\n".join(filter(None, lines)), MAX_TURN)}


def _stand_in(part: JsonObject) -> str:
    return f"[{part['type']} sha256:{_digest(part)}]"


def _digest(value: object) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()[:32]
