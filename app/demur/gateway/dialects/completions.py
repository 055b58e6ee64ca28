"""`/v1/completions`: the guard's events as a text completion, or as its chunks."""

import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence
from dataclasses import asdict

from fastapi import Response

from demur.core.json import JsonObject
from demur.engines.protocol import Delta
from demur.gateway.dialects.batch import as_one_reply
from demur.gateway.dialects.choices import Chunks, in_batches, whole_reply
from demur.gateway.dialects.completions_request import CompletionsRequest, read_completions_request
from demur.gateway.exchange import Exchange
from demur.gateway.sending import EventStream, JsonReply
from demur.guard.choice import Release
from demur.guard.collect import collect
from demur.guard.guard import GuardEvent


async def completion(exchange: Exchange, body: JsonObject) -> Response:
    fields, requests = read_completions_request(body)
    envelope = {
        "id": exchange.name_reply("cmpl-"),
        "object": "text_completion",
        "created": int(time.time()),
        "model": await exchange.model_name(fields.model),
    }
    replies = [exchange.reply(request) for request in requests]
    events = replies[0] if len(replies) == 1 else as_one_reply(replies, fields.n or 1)
    writer = _Writer(events, envelope, fields)
    return EventStream(exchange, writer) if fields.stream else JsonReply(exchange, writer.whole)


class _Writer(Chunks):
    def __init__(
        self, events: AsyncGenerator[GuardEvent, None], envelope: JsonObject, fields: CompletionsRequest
    ) -> None:
        super().__init__(
            events, envelope, len(fields.prompt) * (fields.n or 1), wants_usage=fields.wants_usage
        )
        self._wants_logprobs = fields.logprobs is not None
        self._logprobs: dict[int, _Logprobs] = defaultdict(_Logprobs)

    async def whole(self) -> JsonObject:
        releases, info = await collect(self._events)
        return whole_reply(self._envelope, [self._choice(release) for release in releases], info)

    def _choices_of(self, release: Release) -> Iterator[JsonObject]:
        return map(self._choice, in_batches(release))

    def _empty_choice(self, index: int) -> JsonObject:
        return self._choice(Release(Delta(index)))

    def _choice(self, release: Release) -> JsonObject:
        delta, logprobs = release.delta, None
        if self._wants_logprobs:
            logprobs = self._logprobs[delta.index].columns(delta.text, delta.logprob_entries)
        choice = {"index": delta.index, "text": delta.text, "logprobs": logprobs}
        report = {"abstention": asdict(release.report)} if release.report else {}
        return choice | {"finish_reason": delta.finish_reason} | delta.choice_fields | report


class _Logprobs:
    """Of one choice. Offsets are in the text as shown: the engine's would measure a masked span."""

    def __init__(self) -> None:
        self._rest = ""  # of that text, from the end of the last token
        self._offset = 0

    def columns(self, text: str, entries: Sequence[JsonObject]) -> JsonObject:
        self._rest += text
        offsets, at = [], 0
        for entry in entries:
            found = self._rest.find(entry["token"], at)
            offsets.append(self._offset + max(at, found))
            at = at if found < 0 else found + len(entry["token"])
        self._rest, self._offset = self._rest[at:], self._offset + at
        return {
            "text_offset": offsets,
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [
                {listed["token"]: listed["logprob"] for listed in (entry, *(entry.get("top_logprobs") or ()))}
                for entry in entries
            ],
        }
