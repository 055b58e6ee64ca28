"""Keeps a special token that somebody typed from ending a turn, or from starting one in another role.

An engine's tokens cannot be listed through its API, so they are known by their shape. `<s>`, `<think>` and
`<tool_call>` are left alone: they are also HTML, or markup that prompts use on purpose.
"""

import re
from typing import Any

_ANGLED = re.compile(
    r"""<(?= \|[\w▁.:/-]{2,64}+\|> | ｜[\w▁ ]{1,64}+｜> | \|[a-z_]{3,32}+> | [a-z_]{3,32}+\|>
        | (?:start|end)_of_(?:turn|image|audio)> | [be]os> )""",
    re.VERBOSE,
)
_SQUARE = re.compile(r"\[(?=/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS)\])")


def with_tokens_as_text(value: Any) -> Any:
    """JSON, with `<|im_end|>` as `< |im_end|>` in each of its strings."""
    if isinstance(value, str):
        return _SQUARE.sub("[ ", _ANGLED.sub("< ", value)) if "<" in value or "[" in value else value
    if isinstance(value, list):
        return [with_tokens_as_text(item) for item in value]
    if isinstance(value, dict):
        return {with_tokens_as_text(name): with_tokens_as_text(item) for name, item in value.items()}
    return value
