"""Reads the chunks of one stream into engine events. A whole reply reads as a single chunk."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from demur.core.errors import EngineError
from demur.core.json import JsonObject, without
from demur.engines.protocol import Delta, EngineEvent, ReplyInfo, usage_of
from demur.engines.remote.faults import refusal
from demur.text.tokens import Rival, Token

_REASONING = ("reasoning", "reasoning_content")
_ENVELOPE = ("id", "object", "created", "model", "choices", "usage", "system_fingerprint")
# The server's own words are left out: once it has generated, they could quote unchecked text.
_BROKEN_OFF = "The engine failed in mid-reply. Its own log has the cause."


class _Usage(BaseModel, strict=True):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int = 0
    prompt_tokens_details: JsonObject | None = None
    completion_tokens_details: JsonObject | None = None


class _Function(BaseModel, strict=True):
    name: str | None = None
    arguments: str | None = None


class _Call(BaseModel, strict=True):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class ChunkReader:
    def __init__(self, choices: int, key: str | None, *, omits_reasoning: bool) -> None:
        self._unfinished = set(range(choices))
        self._key = key
        self._omits_reasoning = omits_reasoning
        self._written: dict[int, int] = {}
        self._started = False

    def read(self, data: bytes) -> list[EngineEvent]:
        try:
            chunk = from_json(data.decode(errors="replace"))
            if chunk.get("error"):
                raise EngineError(_BROKEN_OFF) if self._started else refusal(200, data, self._key)
            self._started = True
            return list(self._events(chunk))
        except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
            raise EngineError("The engine sent an event that is not a completion chunk.") from None

    def end(self) -> None:
        if self._unfinished:
            raise EngineError("The engine's stream ended before the reply did.")

    def _events(self, chunk: JsonObject) -> Iterator[EngineEvent]:
        choices, usage = chunk.get("choices") or [], _counts(chunk.get("usage"))
        if usage and len(choices) == 1:  # a running count covers only its own choice
            self._written[choices[0].get("index", 0)] = usage["completion_tokens"]
            usage = usage | usage_of(usage["prompt_tokens"], sum(self._written.values()))
        fingerprint, fields = chunk.get("system_fingerprint"), without(chunk, *_ENVELOPE)
        if usage or fingerprint or fields:
            yield ReplyInfo(usage, fingerprint, fields)
        for choice in choices:
            delta = self._delta(choice)
            if delta.index in self._unfinished:
                if delta.finish_reason:
                    self._unfinished.remove(delta.index)
                yield delta

    def _delta(self, choice: JsonObject) -> Delta:
        message = choice.get("delta") or _as_delta(choice)
        finish_reason = _string(choice.get("finish_reason")) or None
        if finish_reason in ("abort", "error"):
            raise EngineError(_BROKEN_OFF)
        entries = _entries(choice.get("logprobs") or {})
        reasoning = {name: message[name] for name in _REASONING if name in message}
        text, thought = _string(message.get("content")), _string(next(filter(None, reasoning.values()), None))
        return Delta(
            index=int(choice.get("index", 0)),
            text=text,
            reasoning=thought,
            tokens=_respelled([_token(entry) for entry in entries], text or thought),
            tool_calls=[_call(call) for call in message.get("tool_calls") or ()],
            finish_reason=finish_reason,
            logprob_entries=entries,
            reasoning_fields={} if self._omits_reasoning else reasoning,
            message_fields=without(message, "role", "content", "tool_calls", *_REASONING),
            choice_fields=without(choice, "index", "delta", "message", "text", "logprobs", "finish_reason"),
        )


def _counts(usage: JsonObject | None) -> JsonObject | None:
    """A reply is worth having without them."""
    try:
        return usage if usage and _Usage.model_validate(usage) else None
    except ValidationError:
        return None


def _call(call: JsonObject) -> JsonObject:
    _Call.model_validate(call)
    return call


def _as_delta(choice: JsonObject) -> JsonObject:
    """Of a raw prompt's choice, or of a whole reply's."""
    message: JsonObject = choice.get("message") or {"content": choice.get("text")}
    calls = [call | {"index": at} for at, call in enumerate(message.get("tool_calls") or ())]
    return message | {"tool_calls": calls}


def _entries(logprobs: JsonObject) -> Sequence[JsonObject]:
    """In a chat's shape. A raw prompt's come as columns."""
    if "tokens" not in logprobs:
        return logprobs.get("content") or ()
    tops = logprobs.get("top_logprobs") or [None] * len(logprobs["tokens"])
    return [
        {
            "token": token,
            "logprob": logprob,
            "top_logprobs": [{"token": rival, "logprob": value} for rival, value in (top or {}).items()],
        }
        for token, logprob, top in zip(logprobs["tokens"], logprobs["token_logprobs"], tops, strict=True)
    ]


def _respelled(tokens: list[Token], text: str) -> list[Token]:
    """Ollama spells each piece of a split character U+FFFD. As on vLLM, the last piece gets the whole."""
    broken = [at for at, token in enumerate(tokens) if "\ufffd" in token.text]
    if not broken:
        return tokens
    before, pieces, after = tokens[: broken[0]], tokens[broken[0] : broken[-1] + 1], tokens[broken[-1] + 1 :]
    head, tail = ("".join(token.text for token in part) for part in (before, after))
    whole = text.removeprefix(head).removesuffix(tail)
    if not whole or head + whole + tail != text:
        return tokens
    return [
        *before,
        *(replace(piece, text="") for piece in pieces[:-1]),
        replace(pieces[-1], text=whole),
        *after,
    ]


def _token(entry: JsonObject) -> Token:
    rivals = tuple(map(_rival, entry.get("top_logprobs") or ()))
    return Token(*_rival(entry), rivals)


def _rival(entry: JsonObject) -> Rival:
    logprob = entry["logprob"]
    if not isinstance(text := entry["token"], str):
        raise TypeError
    return Rival(text, math.nan if logprob is None else float(logprob))  # JSON has no NaN


def _string(value: object) -> str:
    if isinstance(value, str):
        return value
    if value is not None:
        raise TypeError
    return ""
