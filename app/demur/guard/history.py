"""Prepares earlier turns for the model: no reports in them, and no markers for it to copy."""

from collections.abc import Sequence

from demur.core.json import without
from demur.core.messages import Message, joined, text_of, with_text_changed
from demur.text.abstention import ABSTENTION
from demur.text.fragments import Splitter


def without_reports(messages: Sequence[Message]) -> list[Message]:
    """OpenAI's Python client sends a message's extra fields back."""
    return [without(message, "abstention") for message in messages]


def without_markers(messages: Sequence[Message], marker: str) -> list[Message]:
    """Leaves out each fragment with a marker. A fact that the user asks for again is then generated afresh,
    with nothing in the context to make it likelier, and is checked like any other."""
    turns: list[Message] = []
    follows_a_gap = False
    for turn in messages:
        if has_markers([turn], marker):
            turn = with_text_changed(turn, lambda text: _unmarked(text, marker))
            # No stand-in takes the place of an empty turn: a model repeats that for the rest of the chat.
            if not (text_of(turn).strip() or turn.get("tool_calls")):
                follows_a_gap = True
                continue
        if follows_a_gap and turns and turns[-1]["role"] == turn["role"] == "user":
            # Many chat templates insist that the roles alternate.
            turn = joined(turns.pop(), turn)
        turns.append(turn)
        follows_a_gap = False
    return turns or list(messages)


def has_markers(messages: Sequence[Message], marker: str) -> bool:
    return any(turn["role"] == "assistant" and _is_marked(text_of(turn), marker) for turn in messages)


def _is_marked(text: str, marker: str) -> bool:
    return marker in text or ABSTENTION in text


def _unmarked(text: str, marker: str) -> str:
    kept = ""
    for fragment in Splitter().feed(text, flush=True):
        if not _is_marked(fragment.text, marker):
            kept += fragment.text
        elif fragment.text.endswith("\n") and kept and not kept.endswith("\n"):
            kept = kept.rstrip() + "\n"
    return kept.strip()
