"""Reads what a server sends: its errors, and its stream as engine events. A whole reply is one chunk."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from msgspec import MsgspecError, Struct, convert
from msgspec.json import Decoder
from msgspec.structs import asdict
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from demur.core.errors import (
    ContextLengthError,
    DemurError,
    EngineError,
    EngineUnavailableError,
    RequestError,
)
from demur.core.messages import JsonObject, without
from demur.engines.base import CannotScoreError, Delta, EngineEvent, NoRouteError, ReplyInfo, usage_of
from demur.text.tokens import Rival, Token

_new_tuple = tuple.__new__  # a NamedTuple's own constructor runs in Python
_MAX_MESSAGE = 1000
MAX_EVENT_BYTES = 2**20
_REASONING = ("reasoning", "reasoning_content")
_TOO_LONG = re.compile("context (length|size|window)|maximum model length")
_ENVELOPE = ("id", "object", "created", "model", "choices", "usage", "system_fingerprint")
# The server's own words are left out: once it has generated, they could quote unchecked text.
_BROKEN_OFF = "The engine failed in mid-reply. Its own log has the cause."


def refusal(status: int, body: bytes, key: str | None, retry_after: str | None = None) -> DemurError:
    """The error for a request that the server refused before it generated anything."""
    try:
        payload = from_json(body)
    except ValueError:
        payload = None
    match payload:
        case {"error": {"message": str(message)} as detail} | ({"message": str(message)} as detail):
            param, code = detail.get("param"), detail.get("code")
        case {"error": str(message)} | {"detail": str(message)}:
            param = code = None
        case _:
            message, param, code = "It gave no reason.", None, None
    message = (message.replace(key, "[key]") if key else message)[:_MAX_MESSAGE]
    param = param.removeprefix("body.") if isinstance(param, str) else None
    if status == 200 and isinstance(code, int):  # an error event at the head of a stream
        status = code

    if "max_lora_rank" in message:
        return EngineError(
            "Start vLLM with a --max-lora-rank of at least the adapter's rank.", quoting=message
        )
    # OpenAI's answer for a model without logprobs, and OpenRouter's where no provider takes every field.
    if (status == 403 and "logprobs" in message) or (status == 404 and "requested parameters" in message):
        return RequestError(message, param=param)
    if status in (401, 403):
        return EngineError("The engine refused the gateway's key. Check `upstream_key`.")
    if status == 404 and ("model" in message.lower() or code == "DeploymentNotFound"):
        return RequestError(message, param="model", status=404, code="model_not_found")
    if status == 404:
        return NoRouteError("The engine has no such route. `upstream` must be its base URL, with /v1.")
    if status in (400, 413, 422):
        kind = ContextLengthError if _TOO_LONG.search(message) else RequestError
        return kind(message, param=param)
    if status in (429, 503):
        return EngineUnavailableError(
            "The engine is busy.", quoting=message, status=status, retry_after=retry_after
        )
    if status in (502, 504):  # from a proxy in front of it
        return EngineUnavailableError("The engine cannot be reached.")
    return EngineError(f"The engine failed with status {status}.", quoting=message)


class EventReader:
    def __init__(self) -> None:
        self._line = bytearray()  # that has not ended
        self._data: list[bytes] = []
        self._size = 0
        self._follows_cr = False

    def feed(self, piece: bytes) -> Iterable[bytes]:
        """The data of each event that is now whole."""
        is_one_event = piece.find(b"\n") == len(piece) - 2 < MAX_EVENT_BYTES and piece.endswith(b"}\n\n")
        if is_one_event and not self._size and piece.startswith(b"data: ") and b"\r" not in piece:
            self._follows_cr = False
            return (piece[6:-2],)  # as for nearly every token
        return self._by_lines(piece)

    def _by_lines(self, piece: bytes) -> Iterator[bytes]:
        # Bytes split only at CR and LF. Text would at U+2028 too, which JSON may hold.
        lines = (piece.removeprefix(b"\n") if self._follows_cr else piece).splitlines(keepends=True)
        self._follows_cr = piece.endswith(b"\r")
        for ended in lines:
            self._size += len(ended)
            if self._size > MAX_EVENT_BYTES:
                raise EngineError(f"The engine sent an event of over {MAX_EVENT_BYTES} bytes.")
            line = ended.rstrip(b"\r\n")
            if len(line) == len(ended):
                self._line += line
                return
            if self._line:
                line, self._line = bytes(self._line) + line, bytearray()
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line:
                data, self._data, self._size = b"\n".join(self._data), [], 0
                if data:
                    yield data


class _Usage(Struct):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int = 0
    prompt_tokens_details: JsonObject | None = None
    completion_tokens_details: JsonObject | None = None


class _Function(Struct):
    name: str | None = None
    arguments: str | None = None


class _Call(Struct):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Entry(Struct, gc=False):
    token: str
    logprob: float | None  # JSON has no NaN
    top_logprobs: "list[_Entry] | None" = None


class _Logprobs(Struct, gc=False):
    content: list[_Entry] | None = None
    # A raw prompt's come as columns.
    tokens: list[str] | None = None
    token_logprobs: list[float | None] | None = None
    top_logprobs: list[dict[str, float | None] | None] | None = None


class _Message(Struct, gc=False):
    content: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[JsonObject] | None = None
    refusal: Any = None
    function_call: Any = None


class _Choice(Struct, gc=False):
    index: int = 0
    delta: _Message | None = None
    message: _Message | None = None  # of a whole reply
    text: str | None = None  # after a raw prompt
    logprobs: _Logprobs | float | None = None  # Together's is a number
    finish_reason: str | None = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Any = None
    system_fingerprint: Any = None
    error: Any = None


_decoded = Decoder(_Chunk).decode


class ChunkReader:
    def __init__(self, choices: int, key: str | None, *, omits_reasoning: bool, passes_fields: bool) -> None:
        self._unfinished = set(range(choices))
        self._key = key
        self._omits_reasoning = omits_reasoning
        self._passes_fields = passes_fields
        self._written: dict[int, int] = {}
        self._started = False

    def read(self, data: bytes) -> list[EngineEvent]:
        try:
            chunk, whole = self._parsed(data)
            if chunk.error:
                raise EngineError(_BROKEN_OFF) if self._started else refusal(200, data, self._key)
            self._started = True
            return self._events(chunk, whole)
        except (MsgspecError, OverflowError, TypeError, ValueError):
            raise EngineError("The engine sent an event that is not a completion chunk.") from None

    def end(self) -> None:
        if self._unfinished:
            raise EngineError("The engine's stream ended before the reply did.")

    def _parsed(self, data: bytes) -> tuple[_Chunk, JsonObject | None]:
        """What Demur reads, and the whole chunk if that may be passed on."""
        if not self._passes_fields:
            try:
                return _decoded(data), None
            except (MsgspecError, UnicodeError):
                pass  # some servers write NaN, or half a character
        whole = from_json(data.decode(errors="replace"))
        return convert(whole, _Chunk), whole if self._passes_fields else None

    def _events(self, chunk: _Chunk, whole: JsonObject | None) -> list[EngineEvent]:
        choices, usage = chunk.choices or (), chunk.usage and _counts(chunk.usage)
        if usage and len(choices) == 1:  # a running count covers only its own choice
            self._written[choices[0].index] = usage["completion_tokens"]
            usage = usage | usage_of(usage["prompt_tokens"], sum(self._written.values()))
        fields = without(whole, *_ENVELOPE) if whole else {}
        has_info = usage or chunk.system_fingerprint or fields
        events: list[EngineEvent] = (
            [ReplyInfo(usage or None, chunk.system_fingerprint, fields)] if has_info else []
        )
        for at, choice in enumerate(choices):
            delta = self._delta(choice, whole["choices"][at] if whole else None)
            if delta.index in self._unfinished:
                if delta.finish_reason:
                    self._unfinished.remove(delta.index)
                events.append(delta)
        return events

    def _delta(self, choice: _Choice, whole: JsonObject | None) -> Delta:
        message = choice.delta or choice.message or _Message(choice.text)
        text, thought = message.content or "", message.reasoning or message.reasoning_content or ""
        entries = _entries(choice.logprobs, text or thought) if choice.logprobs is not None else ()
        tokens = list(map(_token, entries))
        delta = Delta(choice.index, text, thought, _respelled(tokens, text or thought))
        if reason := choice.finish_reason:
            if reason in ("abort", "error"):
                raise EngineError(_BROKEN_OFF)
            delta.finish_reason = "stop" if reason == "eos" else reason  # Together's word
        if calls := message.tool_calls:
            convert(calls, list[_Call])
            delta.tool_calls = calls if choice.delta else [c | {"index": at} for at, c in enumerate(calls)]
        if whole or thought or message.refusal or message.function_call:
            sent = (whole.get("delta") or whole.get("message") or {}) if whole else _given(message)
            delta.message_fields = without(sent, "role", "content", "tool_calls", *_REASONING)
            if not self._omits_reasoning:
                delta.reasoning_fields = {name: sent[name] for name in _REASONING if name in sent}
        if whole:
            delta.choice_fields = without(
                whole, "index", "delta", "message", "text", "logprobs", "finish_reason"
            )
            is_chat = isinstance(choice.logprobs, _Logprobs) and entries is choice.logprobs.content
            delta.logprob_entries = whole["logprobs"]["content"] if is_chat else list(map(_as_sent, entries))
        return delta


def _given(message: _Message) -> JsonObject:
    return {name: value for name, value in asdict(message).items() if value is not None}


def _counts(usage: JsonObject) -> JsonObject | None:
    """The token counts, or None if they are malformed. A reply is worth having without them."""
    try:
        convert(usage, _Usage)
    except MsgspecError:
        return None
    return usage


def _entries(logprobs: _Logprobs | float, text: str) -> Sequence[_Entry]:
    """The logprobs in a chat's shape."""
    if not isinstance(logprobs, _Logprobs):
        return [_Entry(text, logprobs)] if text else ()
    if logprobs.tokens is None:
        return logprobs.content or ()
    tops = logprobs.top_logprobs or [None] * len(logprobs.tokens)
    return [
        _Entry(token, logprob, [_Entry(*rival) for rival in (top or {}).items()])
        for token, logprob, top in zip(logprobs.tokens, logprobs.token_logprobs or (), tops, strict=True)
    ]


def _as_sent(entry: _Entry) -> JsonObject:
    rivals = [{"token": rival.token, "logprob": rival.logprob} for rival in entry.top_logprobs or ()]
    return {"token": entry.token, "logprob": entry.logprob, "bytes": None, "top_logprobs": rivals}


def _respelled(tokens: list[Token], text: str) -> list[Token]:
    """Ollama spells each piece of a split character U+FFFD. As on vLLM, the last piece gets the whole."""
    if len(tokens) == 1 and tokens[0].text == text:
        return tokens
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


def _token(entry: _Entry) -> Token:
    """What is no logprob becomes NaN, which a check refuses, and which no sum overflows on."""
    own, *rivals = [
        _new_tuple(
            Rival, (each.token, math.nan if each.logprob is None or each.logprob > 1 else each.logprob)
        )
        for each in (entry, *(entry.top_logprobs or ()))
    ]
    return Token(*own, tuple(rivals))


class _PromptToken(BaseModel):
    logprob: float
    decoded_token: str | None = None


class _Scored(BaseModel):
    prompt_logprobs: list[dict[str, _PromptToken] | None]  # the prompt's own token first, and then its rivals


def prompt_tokens(body: bytes, reply: str) -> list[Token]:
    """The last tokens of a prompt that ends with the reply."""
    try:
        steps = [step for step in _Scored.model_validate_json(body).prompt_logprobs if step]
    except ValidationError:
        raise CannotScoreError from None
    tokens, left = [], len("".join(reply.split()))
    while steps and left > 0:
        own, *others = (Rival(each.decoded_token or "", each.logprob) for each in steps.pop().values())
        tokens.append(Token(*own, tuple(sorted([own, *others], key=lambda rival: -rival.logprob))))
        left -= len("".join(own.text.split()))
    return tokens[::-1]
