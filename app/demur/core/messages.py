"""Chat messages in OpenAI's shape, whose content is a string, a list of parts or null."""

from collections.abc import Callable

from demur.core.json import JsonObject

Message = JsonObject


def text_of(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, list):
        return "\n".join(part["text"] for part in content if part["type"] == "text")
    return content or ""


def with_text_changed(message: Message, change: Callable[[str], str]) -> Message:
    content = message.get("content")
    if isinstance(content, list):
        parts = [
            part | {"text": change(part["text"])} if part["type"] == "text" else part for part in content
        ]
        return message | {"content": parts}
    return message | {"content": change(content)} if content else message


def joined(*messages: Message) -> Message:
    """The last message, with the content of them all."""
    contents = [message.get("content") or "" for message in messages]
    if all(isinstance(content, str) for content in contents):
        return messages[-1] | {"content": "\n\n".join(contents)}
    lists = [[{"type": "text", "text": text}] if isinstance(text, str) else text for text in contents]
    return messages[-1] | {"content": [part for parts in lists for part in parts]}
