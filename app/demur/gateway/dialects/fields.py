"""What the dialects' requests share. Only what the gateway reads is validated."""

from typing import TypeVar

from pydantic import BaseModel, Field, ValidationError, field_validator

from demur.core.errors import RequestError
from demur.core.json import JsonObject
from demur.core.validation import first_problem
from demur.policy.policy import PolicyChanges

MAX_CHOICES = 128
MAX_PASSAGE_CHARACTERS = 500_000


class Abstention(PolicyChanges):
    passages: list[str] | None = None

    @field_validator("passages")
    @classmethod
    def _is_bounded(cls, passages: list[str] | None) -> list[str] | None:
        if passages and sum(len(text) + 1 for text in passages) > MAX_PASSAGE_CHARACTERS:
            raise ValueError(f"must hold at most {MAX_PASSAGE_CHARACTERS:,} characters in all")
        return passages


class AnyRequest(BaseModel):
    model: str | None = None
    abstention: Abstention | None = None
    stream: bool | None = None
    temperature: float | None = Field(None, ge=0)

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


Shape = TypeVar("Shape", bound=BaseModel)


def read_fields(body: JsonObject, shape: type[Shape]) -> Shape:
    try:
        return shape.model_validate(body, strict=True)
    except ValidationError as error:
        path, problem = first_problem(error)
        raise RequestError(f"{path}: {problem}", param=path) from None
