"""What the dialects' requests share. Only what the gateway reads is validated."""

from collections.abc import Sequence
from itertools import islice
from typing import TypeVar

from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator

from demur.core.errors import ContextLengthError, RequestError
from demur.core.json import JsonObject
from demur.core.messages import shortened, text_length
from demur.core.validation import first_problem
from demur.guard.requests import GuardRequest, prefill_of
from demur.policy.policy import PolicyChanges

MAX_CHOICES = 128
MAX_MESSAGES = 10_000
MAX_TEXT = 5_000_000  # characters, or over a million tokens
MAX_PREFILL = 100_000  # characters, times `n`, since each choice reads it
MAX_PASSAGE_CHARACTERS = 500_000
_MAX_NAME = 512


class Abstention(PolicyChanges):
    passages: list[str] | None = Field(None, fail_fast=True)

    @model_validator(mode="before")
    @classmethod
    def _stops_at_an_unknown_key(cls, keys: object) -> object:
        """pydantic would make an error of each."""
        return dict(islice(keys.items(), len(cls.model_fields) + 1)) if isinstance(keys, dict) else keys

    @field_validator("passages")
    @classmethod
    def _is_bounded(cls, passages: list[str] | None) -> list[str] | None:
        if passages and sum(len(text) + 1 for text in passages) > MAX_PASSAGE_CHARACTERS:
            raise ValueError(f"must hold at most {MAX_PASSAGE_CHARACTERS:,} characters in all")
        return passages


class AnyRequest(BaseModel):
    model: str | None = Field(None, max_length=_MAX_NAME)
    abstention: Abstention | None = None
    stream: bool | None = None
    temperature: float | None = Field(None, ge=0, allow_inf_nan=False)

    @property
    def passages(self) -> list[str] | None:
        return self.abstention.passages if self.abstention else None


class _StreamOptions(BaseModel):
    include_usage: bool | None = None


class _ResponseFormat(BaseModel):
    type: str


class ChoicesRequest(AnyRequest):
    """For a chat or a raw prompt."""

    stream_options: _StreamOptions | None = None
    n: int | None = Field(None, ge=1, le=MAX_CHOICES)
    response_format: _ResponseFormat | None = None

    @property
    def wants_usage(self) -> bool:
        return bool(self.stream_options and self.stream_options.include_usage)


class _PassedOn(BaseModel):
    """The engine's fields that the guard reads too. vLLM takes "false" for false, and Python for true."""

    continue_final_message: bool | None = None
    include_reasoning: bool | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None
    structured_outputs: JsonObject | None = None


Shape = TypeVar("Shape", bound=BaseModel)


def read_fields(body: JsonObject, shape: type[Shape]) -> Shape:
    try:
        return shape.model_validate(body, strict=True)
    except ValidationError as error:
        path, problem = first_problem(error)
        path = shortened(path, _MAX_NAME)
        raise RequestError(f"{path}: {problem}", param=path) from None


def require_bounded(requests: Sequence[GuardRequest], param: str) -> None:
    """`param` is the dialect's field for the messages. The requests differ in nothing else."""
    first, messages = requests[0], [message for request in requests for message in request.messages]
    read_fields(first.params, _PassedOn)
    if len(messages) > MAX_MESSAGES:
        raise RequestError(f"{param}: must hold at most {MAX_MESSAGES:,} turns.", param=param)
    require_short(text_length(messages), param)
    require_short(sum(map(len, first.passages or ())) * len(requests), "abstention.passages")
    if len(prefill_of(first) or "") * (first.params.get("n") or 1) > MAX_PREFILL:
        problem = f"a reply to continue, times `n`, must be at most {MAX_PREFILL:,} characters."
        raise RequestError(f"{param}: {problem}", param=param)


def require_short(characters: int, param: str) -> None:
    """Agents know this error, and shorten their history when they get it."""
    if characters > MAX_TEXT:
        raise ContextLengthError(f"{param}: must hold at most {MAX_TEXT:,} characters of text.", param=param)
