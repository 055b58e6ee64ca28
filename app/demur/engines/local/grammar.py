"""Constrains a reply to a regular expression or to JSON."""

from functools import cached_property
from typing import Any

import torch
from llguidance import LLMatcher, LLTokenizer
from llguidance.hf import from_tokenizer

from demur.core.errors import EngineError, RequestError
from demur.core.json import JsonObject
from demur.engines.local.loading import LoadedModel


class Grammar:
    """The state of one choice within its grammar."""

    def __init__(self, matcher: LLMatcher) -> None:
        self._matcher = matcher

    def copy(self) -> "Grammar":
        return Grammar(self._matcher.deep_copy())

    def restrict(self, scores: torch.Tensor) -> torch.Tensor:
        allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
        return scores.masked_fill(allowed[: len(scores)].to(scores.device) == 0, -torch.inf)

    def advance(self, token_id: int) -> None:
        if not self._matcher.consume_token(token_id):
            raise EngineError("The reply could not be kept within its format.")


class GrammarCompiler:
    def __init__(self, model: LoadedModel) -> None:
        self._model = model

    @cached_property
    def _vocabulary(self) -> LLTokenizer:
        model = self._model
        return from_tokenizer(model.tokenizer, n_vocab=model.vocabulary_size, eos_token=sorted(model.end_ids))

    def compile(self, pattern: str | None, response_format: JsonObject) -> Grammar | None:
        if pattern is None and response_format.get("type", "text") == "text":
            return None
        source = _json_grammar(response_format) if pattern is None else LLMatcher.grammar_from_regex(pattern)
        matcher = LLMatcher(self._vocabulary, source, log_level=0)
        if matcher.is_error():
            raise _bad_format(matcher.get_error())
        return Grammar(matcher)


def _json_grammar(response_format: JsonObject) -> str:
    match response_format:
        case {"type": "json_object"}:
            schema: JsonObject = {"type": "object"}
        case {"type": "json_schema", "json_schema": {"schema": dict(schema)}}:
            pass
        case _:
            raise _bad_format("expected the type text, json_object, or json_schema with `json_schema.schema`")
    # Given free whitespace, a small model can write nothing else until its tokens run out.
    spacing: Any = {
        "whitespace_flexible": False,
        "item_separator": ", ",
        "key_separator": ": ",
    }
    try:
        return LLMatcher.grammar_from_json_schema(schema, overrides=spacing)
    except ValueError as error:
        raise _bad_format(str(error)) from error


def _bad_format(problem: str) -> RequestError:
    return RequestError(f"response_format: {problem}", param="response_format")
