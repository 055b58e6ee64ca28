"""The request fields that the embedded engine honours, and those that it must refuse."""

from typing import Annotated

from pydantic import BaseModel, Field, ValidationError, field_validator

from demur.core.errors import RequestError
from demur.core.json import JsonObject
from demur.core.validation import first_problem

# Ignoring one of these would give a reply of another kind than the client asked for.
_UNSUPPORTED = (
    "tools",
    "functions",
    "audio",
    "echo",
    "web_search_options",
    "structured_outputs",
    "use_beam_search",
    "prompt_logprobs",
    "allowed_token_ids",
    "bad_words",
)


class Params(BaseModel, allow_inf_nan=False):
    temperature: float = Field(1.0, ge=0, le=2)
    top_p: float = Field(1.0, ge=0, le=1)
    top_k: int = Field(0, ge=-1)
    seed: int | None = None
    stop: list[str] = []
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    logit_bias: dict[int, Annotated[float, Field(ge=-100, le=100)]] = {}
    response_format: JsonObject = {}
    continue_final_message: bool = False
    chat_template_kwargs: JsonObject = {}

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: object) -> object:
        return [stop] if isinstance(stop, str) else stop


def read_params(fields: JsonObject, vocabulary_size: int) -> Params:
    for name in _UNSUPPORTED:
        if fields.get(name):
            hint = " In Open WebUI, set Function Calling to Legacy." * (name == "tools")
            raise RequestError(
                f"The embedded engine does not support `{name}`. Use vLLM, with --upstream.{hint}",
                param=name,
            )
    try:
        params = Params.model_validate({name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        path, problem = first_problem(error)
        raise RequestError(f"{path}: {problem}", param=path) from error
    if not all(0 <= token_id < vocabulary_size for token_id in params.logit_bias):
        raise RequestError(f"logit_bias: token ids run from 0 to {vocabulary_size - 1}", param="logit_bias")
    return params
