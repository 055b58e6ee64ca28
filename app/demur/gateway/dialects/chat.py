"""`/v1/chat/completions`: the guard's events as a completion or as chunks."""

import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import asdict, replace

from fastapi import Response

from demur.core.errors import DemurError
from demur.core.json import JsonObject
from demur.engines.protocol import Delta, ReplyInfo
from demur.gateway.dialects.chat_request import ChatRequest, read_chat_request
from demur.gateway.errors import error_body
from demur.gateway.exchange import Exchange
from demur.gateway.sending import DONE, EventStream, JsonReply, data_line
from demur.guard.choice import Release
from demur.guard.collect import collect
from demur.guard.guard import GuardEvent

_MAX_ENTRIES_PER_CHUNK = 32  # with 20 rivals each, well under the 128 KiB that frontends allow a line


async def chat_completion(exchange: Exchange, body: JsonObject) -> Response:
    chat, request = read_chat_request(body)
    envelope = {
        "id": exchange.name_reply("chatcmpl-"),
        "created": int(time.time()),
        "model": await exchange.model_name(chat.model),
    }
    if chat.stream:
        return EventStream(exchange, _Chunks(exchange.reply(request), envelope, chat))
    return JsonReply(exchange, lambda: _completion(exchange.reply(request), envelope, chat))


async def _completion(
    events: AsyncGenerator[GuardEvent, None], envelope: JsonObject, chat: ChatRequest
) -> JsonObject:
    async with aclosing(events):
        releases, info = await collect(events)
    choices = []
    for release in releases:
        delta = release.delta
        content = None if not delta.text and (delta.tool_calls or delta.reasoning_fields) else delta.text
        message = {"role": "assistant", "content": content, "refusal": None} | _message_fields(release)
        choice = _choice(delta, "message", message)
        if chat.logprobs and not choice["logprobs"]:
            choice["logprobs"] = {"content": [], "refusal": None}
        choices.append(choice)
    usage = {"usage": info.usage} if info.usage else {}
    return reply_fields(info) | envelope | {"object": "chat.completion", "choices": choices} | usage


class _Chunks:
    def __init__(
        self, events: AsyncGenerator[GuardEvent, None], envelope: JsonObject, chat: ChatRequest
    ) -> None:
        self._events = events
        self._envelope = envelope | {"object": "chat.completion.chunk"}
        self._chat = chat
        self._unfinished = list(range(chat.n or 1))
        self._reply_fields: JsonObject = {}  # for the next chunk

    async def events(self) -> AsyncGenerator[bytes, None]:
        usage, opened = None, False
        async with aclosing(self._events):
            async for event in self._events:
                if not opened:
                    opened = True
                    role = {"role": "assistant", "content": ""}
                    yield b"".join(self._chunk(Delta(index), role) for index in self._unfinished)
                if isinstance(event, ReplyInfo):
                    usage = event.usage or usage
                    self._reply_fields |= reply_fields(event)
                elif chunks := b"".join(self._released(event)):
                    yield chunks
        if usage and self._chat.wants_usage:
            yield data_line(self._reply_fields | self._envelope | {"choices": [], "usage": usage})
        yield DONE

    def heartbeat(self) -> bytes:
        return self._chunk(Delta(self._unfinished[0]), {}) if self._unfinished else b""

    def failure(self, error: DemurError) -> bytes:
        return data_line(error_body(error)) + DONE

    def _released(self, release: Release) -> Iterator[bytes]:
        delta = release.delta
        if delta.text and delta.tool_calls:
            yield self._chunk(Delta(delta.index), {"content": delta.text})
            release = replace(release, delta=replace(delta, text=""))
        if delta.finish_reason:
            self._unfinished.remove(delta.index)
        for part in in_batches(release):
            message = ({"content": part.delta.text} if part.delta.text else {}) | _message_fields(part)
            if message or part.delta.logprob_entries or any(part.delta.choice_fields.values()):
                yield self._chunk(part.delta, message)

    def _chunk(self, delta: Delta, message: JsonObject) -> bytes:
        fields, self._reply_fields = self._reply_fields, {}
        return data_line(fields | self._envelope | {"choices": [_choice(delta, "delta", message)]})


def in_batches(release: Release) -> Iterator[Release]:
    """With few enough logprobs in each for one line of a stream."""
    delta = release.delta
    text, entries = delta.text, delta.logprob_entries
    while len(entries) > _MAX_ENTRIES_PER_CHUNK:
        yield Release(Delta(delta.index, text, logprob_entries=entries[:_MAX_ENTRIES_PER_CHUNK]))
        text, entries = "", entries[_MAX_ENTRIES_PER_CHUNK:]
        release = replace(release, delta=replace(delta, text=text, logprob_entries=entries))
    yield release


def _message_fields(release: Release) -> JsonObject:
    fields = release.delta.message_fields | release.delta.reasoning_fields
    if release.delta.tool_calls:
        fields["tool_calls"] = release.delta.tool_calls
    if release.report:
        fields["abstention"] = asdict(release.report)
    return fields


def _choice(delta: Delta, key: str, message: JsonObject) -> JsonObject:
    logprobs = {"content": delta.logprob_entries, "refusal": None} if delta.logprob_entries else None
    return {
        "index": delta.index,
        key: message,
        "logprobs": logprobs,
        "finish_reason": delta.finish_reason,
    } | delta.choice_fields


def reply_fields(info: ReplyInfo) -> JsonObject:
    return info.fields | ({"system_fingerprint": info.fingerprint} if info.fingerprint else {})
