"""Prepares earlier turns for the model: no reports in them, and no markers for it to copy."""

from collections.abc import Sequence

from demur.core.json import without
from demur.core.messages import Message, with_text_changed
from demur.core.prompts import Prompts
from demur.policy.policy import ABSTENTION
from demur.text.fragments import Splitter


def without_reports(messages: Sequence[Message]) -> list[Message]:
    """OpenAI's Python client sends a message's extra fields back."""
    return [without(message, "abstention") for message in messages]


def without_markers(messages: Sequence[Message], marker: str, prompts: Prompts) -> list[Message]:
    """Leaves out each fragment with a marker. A fact that the user asks for again is then generated afresh,
    with nothing in the context to make it likelier, and is checked like any other."""

    def is_marked(text: str) -> bool:
        return marker in text or ABSTENTION in text

    def rewritten(text: str) -> str:
        if not is_marked(text):
            return text
        kept = ""
        for fragment in Splitter().feed(text, flush=True):
            if not is_marked(fragment.text):
                kept += fragment.text
            elif fragment.text.endswith("\n") and kept and not kept.endswith("\n"):
                kept = kept.rstrip() + "\n"
        return kept.strip() or prompts.render("withheld_turn")

    return [with_text_changed(turn, rewritten) if turn["role"] == "assistant" else turn for turn in messages]
