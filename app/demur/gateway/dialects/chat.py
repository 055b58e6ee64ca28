"""`/v1/chat/completions`: the guard's events as a completion or as chunks."""

import time
from collections.abc import AsyncGenerator, Iterator
from dataclasses import asdict, replace

from fastapi import Response

from demur.core.json import JsonObject
from demur.engines.protocol import Delta, ReplyInfo
from demur.gateway.dialects.chat_request import ChatRequest, read_chat_request
from demur.gateway.dialects.choices import Chunks, in_batches, reply_fields, whole_reply
from demur.gateway.exchange import Exchange
from demur.gateway.sending import EventStream, JsonReply
from demur.guard.choice import Release
from demur.guard.collect import collect
from demur.guard.guard import GuardEvent


async def chat_completion(exchange: Exchange, body: JsonObject) -> Response:
    chat, request = read_chat_request(body)
    envelope = {
        "id": exchange.name_reply("chatcmpl-"),
        "created": int(time.time()),
        "model": await exchange.model_name(chat.model),
    }
    if chat.stream:
        envelope["object"] = "chat.completion.chunk"
        chunks = _ChatChunks(exchange.reply(request), envelope, chat.n or 1, wants_usage=chat.wants_usage)
        return EventStream(exchange, chunks)
    return JsonReply(exchange, lambda: _completion(exchange.reply(request), envelope, chat))


async def _completion(
    events: AsyncGenerator[GuardEvent, None], envelope: JsonObject, chat: ChatRequest
) -> JsonObject:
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
    return whole_reply(envelope | {"object": "chat.completion"}, choices, info)


class _ChatChunks(Chunks):
    def _opening(self) -> bytes:
        role = {"role": "assistant", "content": ""}
        return b"".join(self._chunk(_choice(Delta(index), "delta", role)) for index in self._unfinished)

    def _fields_of(self, info: ReplyInfo) -> JsonObject:
        return reply_fields(info)

    def _empty_choice(self, index: int) -> JsonObject:
        return _choice(Delta(index), "delta", {})

    def _choices_of(self, release: Release) -> Iterator[JsonObject]:
        delta = release.delta
        if delta.text and delta.tool_calls:
            yield _choice(Delta(delta.index), "delta", {"content": delta.text})
            release = replace(release, delta=replace(delta, text=""))
        for part in in_batches(release):
            message = ({"content": part.delta.text} if part.delta.text else {}) | _message_fields(part)
            if message or part.delta.logprob_entries or any(part.delta.choice_fields.values()):
                yield _choice(part.delta, "delta", message)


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
