"""A chat request. What the gateway does not read goes to the engine as it came."""

from pydantic import Field, field_validator

from demur.core.errors import RequestError
from demur.core.json import JsonObject, without
from demur.core.messages import MessageShape
from demur.gateway.dialects.fields import MAX_MESSAGES, ChoicesRequest, read_fields, require_bounded
from demur.guard.requests import GuardRequest


class ChatRequest(ChoicesRequest):
    messages: list[MessageShape] = Field(min_length=1, max_length=MAX_MESSAGES, fail_fast=True)
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=20)
    max_tokens: int | None = None
    max_completion_tokens: int | None = None

    @field_validator("max_tokens", "max_completion_tokens")
    @classmethod
    def _leaves_room(cls, limit: int | None) -> int | None:
        if limit == 0:  # -1 is no limit to llama.cpp and Ollama
            raise ValueError("must be at least 1")
        return limit


def read_chat_request(body: JsonObject) -> tuple[ChatRequest, GuardRequest]:
    chat = read_fields(body, ChatRequest)
    if chat.top_logprobs and not chat.logprobs:
        raise RequestError("top_logprobs: needs `logprobs` to be true", param="top_logprobs")
    params = without(
        body, "model", "messages", "abstention", "stream", "stream_options", "logprobs", "top_logprobs"
    )
    rivals = (chat.top_logprobs or 0) if chat.logprobs else None
    request = GuardRequest(chat.model, body["messages"], params, chat.abstention, rivals, chat.passages)
    require_bounded([request], "messages")
    return chat, request
