"""Reads a raw prompt as a chat, to learn what was asked. The engine still gets the prompt as it is."""

import re

from demur.core.messages import Message
from demur.text.question import is_open_ended

# As LlamaIndex and LangChain write a chat, and as ChatML and Llama's template do.
_TURN = re.compile(
    r"(?:^|<\|im_start\|>|<\|start_header_id\|>)(system|user|human|assistant|ai|tool)"
    r"(?::(?: |$)|(?<=[a-z])\n|<\|end_header_id\|>)",
    re.IGNORECASE | re.MULTILINE,
)
_END_OF_TURN = re.compile(r"<\|(?:im_end|eot_id|begin_of_text)\|>")
_ROLES = {"human": "user", "ai": "assistant"}


def turns_in(prompt: str) -> list[Message]:
    """A prompt that is no transcript is one message of the user's."""
    preamble, *parts = (_END_OF_TURN.sub("", part).strip() for part in _TURN.split(prompt))
    roles = [_ROLES.get(role.lower(), role.lower()) for role in parts[::2]]
    if "user" not in roles or roles[-1] != "assistant":
        return [{"role": "user", "content": prompt}]
    turns = zip(("system", *roles), (preamble, *parts[1::2]), strict=True)
    return [{"role": role, "content": text} for role, text in turns if text or role == "user"]


def breaks_off(prompt: str) -> bool:
    """Whether it may be a text to continue. "The poem Ozymandias is by" asks for no poem."""
    is_closed = prompt.rstrip().endswith((".", "!", "?")) or len(turns_in(prompt)[0]["content"]) < len(prompt)
    return not (is_closed or is_open_ended(prompt))
