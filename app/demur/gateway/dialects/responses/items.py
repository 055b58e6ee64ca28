"""A request's input items as chat messages. They are built anew, so a report that is sent back stays out."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from demur.core.json import JsonObject
from demur.core.messages import Message, joined

_PART_NEEDS = {"input_text": "text", "output_text": "text", "reasoning_text": "text"}
_PART_NEEDS |= {"refusal": "refusal", "input_image": "image_url"}
_ITEM_NEEDS = {
    "message": ("role", "content"),
    "function_call": ("call_id", "name", "arguments"),
    "function_call_output": ("call_id", "output"),
    "reasoning": (),
}


def only(*supported: str) -> AfterValidator:
    """Unlike a `Literal`, its error names what was asked for."""

    def check(kind: str) -> str:
        if kind not in supported:
            raise ValueError(f"`{kind[:64]}` is not supported. Use one of: {', '.join(supported)}.")
        return kind

    return AfterValidator(check)


class _Part(BaseModel):
    type: Annotated[str, only(*_PART_NEEDS)]
    text: str | None = None
    refusal: str | None = None
    image_url: str | None = None
    file_id: str | None = None
    detail: str | None = None

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.file_id:
            raise ValueError("`file_id` is not supported. Send the image in `image_url`.")
        if getattr(self, _PART_NEEDS[self.type]) is None:
            raise ValueError(f"a part of type {self.type} needs `{_PART_NEEDS[self.type]}`")
        return self

    @property
    def words(self) -> str:
        return self.text or self.refusal or ""

    def for_chat(self) -> JsonObject:
        if self.type != "input_image":
            return {"type": "text", "text": self.words}
        detail = {"detail": self.detail} if self.detail in ("low", "high") else {}  # all that chat knows
        return {"type": "image_url", "image_url": {"url": self.image_url} | detail}


def _as_parts(content: object) -> object:
    if not isinstance(content, str | list | None):
        raise ValueError("must be a string or a list of parts")
    return [{"type": "input_text", "text": content}] if isinstance(content, str) else content


_Content = Annotated[list[_Part] | None, Field(fail_fast=True), BeforeValidator(_as_parts)]


class Item(BaseModel):
    type: Annotated[str, only(*_ITEM_NEEDS)] = "message"
    role: Literal["system", "developer", "user", "assistant"] | None = None
    content: _Content = None
    call_id: str | None = None
    name: str | None = None
    arguments: str | None = None
    output: _Content = None

    @model_validator(mode="before")
    @classmethod
    def _bare_id_is_a_reference(cls, item: object) -> object:
        return {"type": "item_reference"} if isinstance(item, dict) and set(item) == {"id"} else item

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        for name in _ITEM_NEEDS[self.type]:
            if getattr(self, name) is None:
                raise ValueError(f"an item of type {self.type} needs `{name}`")
        return self


def messages_of(instructions: str | None, items: Sequence[Item]) -> list[Message]:
    runs: list[list[Message]] = [[{"role": "system", "content": instructions}]] if instructions else []
    reasoning = ""
    for item in items:
        if item.type == "reasoning":  # a summary, or what OpenAI encrypted, is of no use to the engine
            reasoning += "".join(part.words for part in item.content or ())
            continue
        message = _message(item)
        if reasoning and message["role"] == "assistant":
            message["reasoning"] = reasoning
        reasoning = ""
        if runs and _is_same_turn(runs[-1], message):
            runs[-1].append(message)
        else:
            runs.append([message])
    return list(map(_as_one_turn, runs))


def _message(item: Item) -> Message:
    if item.type == "function_call":
        function = {"name": item.name, "arguments": item.arguments}
        call = {"id": item.call_id, "type": "function", "function": function}
        return {"role": "assistant", "content": None, "tool_calls": [call]}
    if item.type == "function_call_output":
        return {"role": "tool", "tool_call_id": item.call_id, "content": _content(item.output or ())}
    # Many chat templates know no developer, and leave that turn out.
    role = "system" if item.role == "developer" else item.role
    return {"role": role, "content": _content(item.content or ())}


def _content(parts: Sequence[_Part]) -> str | list[JsonObject]:
    if any(part.type == "input_image" for part in parts):
        return [part.for_chat() for part in parts]
    return "\n".join(part.words for part in parts)


def _is_same_turn(run: Sequence[Message], message: Message) -> bool:
    """Chat templates want one system message, and one message for a turn's prose and all its calls."""
    roles = {run[0]["role"], message["role"]}
    has_calls = len(run) > 1 or "tool_calls" in run[0] or "tool_calls" in message
    return roles == {"system"} or (roles == {"assistant"} and has_calls)


def _as_one_turn(run: Sequence[Message]) -> Message:
    if len(run) == 1:
        return run[0]
    if run[0]["role"] == "system":
        return joined(*run)
    spoken = [message for message in run if message["content"]]
    return {name: value for message in run for name, value in message.items()} | {
        "content": joined(*spoken)["content"] if spoken else None,
        "tool_calls": [call for message in run for call in message.get("tool_calls", ())],
    }
