"""`/v1/chat/completions`: the guard's events as a completion or as chunks."""

import time
import uuid
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import asdict, replace

from fastapi import Response

from demur.core.json import JsonObject
from demur.engines.protocol import Delta, ReplyInfo
from demur.gateway.chat_request import ChatRequest, read_chat_request
from demur.gateway.responses import EventStream, JsonReply
from demur.guard.choice import Release
from demur.guard.collect import collect
from demur.guard.guard import Guard, GuardEvent

_MAX_ENTRIES_PER_CHUNK = 32  # with 20 rivals each, well under the 128 KiB that frontends allow a line


async def chat_completion(guard: Guard, body: JsonObject) -> Response:
    chat, request = read_chat_request(body)
    envelope = {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "created": int(time.time()),
        "model": chat.model or await guard.catalog.default_name(),
    }
    if not chat.stream:
        return JsonReply(lambda: _completion(guard.reply(request), envelope, chat))
    chunks = _Chunks(envelope, chat)
    return EventStream(chunks.of(guard.reply(request)), chunks.heartbeat, guard.settings.heartbeat)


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
    return _reply_fields(info) | envelope | {"object": "chat.completion", "choices": choices} | usage


class _Chunks:
    def __init__(self, envelope: JsonObject, chat: ChatRequest) -> None:
        self._envelope = envelope | {"object": "chat.completion.chunk"}
        self._chat = chat
        self._unfinished = list(range(chat.n or 1))
        self._reply_fields: JsonObject = {}  # for the next chunk

    async def of(self, events: AsyncGenerator[GuardEvent, None]) -> AsyncGenerator[JsonObject, None]:
        usage, opened = None, False
        async with aclosing(events):
            async for event in events:
                if not opened:
                    opened = True
                    for index in self._unfinished:
                        yield self._chunk(
                            [_choice(Delta(index), "delta", {"role": "assistant", "content": ""})]
                        )
                if isinstance(event, ReplyInfo):
                    usage = event.usage or usage
                    self._reply_fields |= _reply_fields(event)
                    continue
                for chunk in self._released(event):
                    yield chunk
        if usage and self._chat.wants_usage:
            yield self._chunk([]) | {"usage": usage}

    def heartbeat(self) -> JsonObject | None:
        return self._chunk([_choice(Delta(self._unfinished[0]), "delta", {})]) if self._unfinished else None

    def _released(self, release: Release) -> Iterator[JsonObject]:
        delta = release.delta
        text = {"content": delta.text} if delta.text else {}
        if text and delta.tool_calls:
            yield self._chunk([_choice(Delta(delta.index), "delta", text)])
            text = {}
        entries = delta.logprob_entries
        while len(entries) > _MAX_ENTRIES_PER_CHUNK:
            batch, entries = entries[:_MAX_ENTRIES_PER_CHUNK], entries[_MAX_ENTRIES_PER_CHUNK:]
            yield self._chunk([_choice(Delta(delta.index, logprob_entries=batch), "delta", text)])
            text = {}
        message = text | _message_fields(release)
        if delta.finish_reason:
            self._unfinished.remove(delta.index)
        if message or entries or any(delta.choice_fields.values()):
            yield self._chunk([_choice(replace(delta, logprob_entries=entries), "delta", message)])

    def _chunk(self, choices: list[JsonObject]) -> JsonObject:
        fields, self._reply_fields = self._reply_fields, {}
        return fields | self._envelope | {"choices": choices}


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


def _reply_fields(info: ReplyInfo) -> JsonObject:
    return info.fields | ({"system_fingerprint": info.fingerprint} if info.fingerprint else {})
