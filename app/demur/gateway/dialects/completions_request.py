"""A request with raw prompts. What the gateway does not read goes to the engine as it came."""

from pydantic import Field, field_validator

from demur.core.errors import RequestError
from demur.core.json import JsonObject, without
from demur.gateway.dialects.fields import (
    MAX_CHOICES,
    ChoicesRequest,
    read_fields,
    require_bounded,
    require_short,
)
from demur.guard.requests import GuardRequest
from demur.text.transcript import turns_in

# The engine would answer `messages`, while the reply was checked as one to the prompt.
_UNSUPPORTED = ("suffix", "prompt_embeds", "messages", "continue_final_message")


class CompletionsRequest(ChoicesRequest):
    prompt: list[str] = Field(min_length=1)
    logprobs: int | None = Field(None, ge=0, le=20)
    best_of: int | None = None

    @field_validator("prompt", mode="before")
    @classmethod
    def _is_text(cls, prompt: object) -> object:
        prompts = prompt if isinstance(prompt, list) else [prompt]
        if not all(isinstance(text, str) for text in prompts):
            raise ValueError("must be a string or a list of strings. Token ids are not supported")
        return prompts

    @field_validator("logprobs", mode="before")
    @classmethod
    def _may_be_false(cls, logprobs: object) -> object:
        return None if logprobs is False else logprobs


def read_completions_request(body: JsonObject) -> tuple[CompletionsRequest, list[GuardRequest]]:
    fields = read_fields(body, CompletionsRequest)
    for name in _UNSUPPORTED:
        if body.get(name):
            raise RequestError(f"{name}: is not supported.", param=name)
    if (fields.best_of or 1) > (fields.n or 1):
        raise RequestError("best_of: is not supported above `n`.", param="best_of")
    if len(fields.prompt) * (fields.n or 1) > MAX_CHOICES:
        raise RequestError(f"prompt: the prompts times `n` must be at most {MAX_CHOICES}.", param="prompt")
    require_short(sum(map(len, fields.prompt)), "prompt")
    read = ("model", "prompt", "abstention", "stream", "stream_options", "logprobs", "best_of")
    params = without(body, *read, *_UNSUPPORTED)
    requests = [
        GuardRequest(
            fields.model,
            turns_in(prompt),
            params,
            fields.abstention,
            fields.logprobs,
            fields.passages,
            prompt=prompt,
        )
        for prompt in fields.prompt
    ]
    require_bounded(requests, "prompt")
    return fields, requests
