"""A chat request. Only what the gateway reads is validated; the rest goes to the engine as it came."""

from pydantic import BaseModel, Field, ValidationError, field_validator

from demur.core.errors import RequestError
from demur.core.json import JsonObject, without
from demur.core.messages import MessageShape
from demur.core.validation import first_problem
from demur.guard.requests import GuardRequest
from demur.policy.policy import PolicyChanges

MAX_CHOICES = 128
MAX_PASSAGE_CHARACTERS = 500_000


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _ResponseFormat(BaseModel):
    type: str


class _Abstention(PolicyChanges):
    passages: list[str] | None = None

    @field_validator("passages")
    @classmethod
    def _is_bounded(cls, passages: list[str] | None) -> list[str] | None:
        if passages and sum(len(text) + 1 for text in passages) > MAX_PASSAGE_CHARACTERS:
            raise ValueError(f"must hold at most {MAX_PASSAGE_CHARACTERS:,} characters in all")
        return passages


class ChatRequest(BaseModel):
    model: str | None = None
    messages: list[MessageShape] = Field(min_length=1)
    abstention: _Abstention | None = None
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
    passages = chat.abstention.passages if chat.abstention else None
    return chat, GuardRequest(chat.model, body["messages"], params, chat.abstention, top_logprobs, passages)
