"""A chat request. Only what the gateway reads is validated; the rest goes to the engine as it came."""

from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from demur.core.errors import RequestError
from demur.core.json import JsonObject, without
from demur.core.validation import first_problem
from demur.guard.requests import GuardRequest
from demur.policy.policy import PolicyChanges

MAX_CHOICES = 128


class _Part(BaseModel):
    type: str
    text: str | None = None

    @model_validator(mode="after")
    def _has_its_text(self) -> Self:
        if self.type == "text" and self.text is None:
            raise ValueError("a part of type text needs `text`")
        return self


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: list[_Part] | None = None

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: object) -> object:
        if not isinstance(content, str | list | None):
            raise ValueError("must be a string, a list of parts or null")
        return [] if isinstance(content, str) else content


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _ResponseFormat(BaseModel):
    type: str


class ChatRequest(BaseModel):
    model: str | None = None
    messages: list[_Message] = Field(min_length=1)
    abstention: PolicyChanges | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=20)
    n: int | None = Field(None, ge=1, le=MAX_CHOICES)
    response_format: _ResponseFormat | None = None

    @property
    def wants_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)


def read_chat_request(body: JsonObject) -> tuple[ChatRequest, GuardRequest]:
    try:
        chat = ChatRequest.model_validate(body, strict=True)
    except ValidationError as error:
        path, problem = first_problem(error)
        raise RequestError(f"{path}: {problem}", param=path) from None
    if chat.top_logprobs and not chat.logprobs:
        raise RequestError("top_logprobs: needs `logprobs` to be true", param="top_logprobs")
    params = without(
        body, "model", "messages", "abstention", "stream", "stream_options", "logprobs", "top_logprobs"
    )
    top_logprobs = (chat.top_logprobs or 0) if chat.logprobs else None
    return chat, GuardRequest(chat.model, body["messages"], params, chat.abstention, top_logprobs)
