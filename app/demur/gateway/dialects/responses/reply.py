"""The guard's events as a response, or as the events of its stream."""

import itertools
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict

from fastapi import Response

from demur.core.errors import DemurError
from demur.core.json import JsonObject
from demur.gateway.dialects.responses.output import Output
from demur.gateway.dialects.responses.request import read_responses_request
from demur.gateway.errors import error_body
from demur.gateway.exchange import Exchange
from demur.gateway.sending import EventStream, JsonReply, data_line
from demur.guard.choice import Release
from demur.guard.collect import collected
from demur.guard.guard import GuardEvent

_CUT_SHORT = {"length": "max_output_tokens", "content_filter": "content_filter"}


async def model_response(exchange: Exchange, body: JsonObject) -> Response:
    fields, request = read_responses_request(body)
    named = {"id": exchange.name_reply("resp_"), "model": await exchange.model_name(fields.model)}
    envelope = named | fields.repeated()
    writer = _Writer(exchange.reply(request), exchange.id, envelope, streams=bool(fields.stream))
    return EventStream(exchange, writer) if fields.stream else JsonReply(exchange, writer.whole)


class _Writer:
    def __init__(
        self, events: AsyncGenerator[GuardEvent, None], reply_id: str, envelope: JsonObject, *, streams: bool
    ) -> None:
        self._events = events
        self._streams = streams
        self._numbers = itertools.count()
        self._unsent: list[bytes] = []
        self._output = Output(reply_id, self._emit)
        self._response: JsonObject = {
            "object": "response",
            "created_at": int(time.time()),
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "output": self._output.items,
        } | envelope

    async def whole(self) -> JsonObject:
        async with aclosing(self.events()) as steps:
            async for _ in steps:
                pass
        return self._response

    async def events(self) -> AsyncGenerator[bytes, None]:
        seen: list[GuardEvent] = []
        async with aclosing(self._events):
            async for event in self._events:
                if not seen:
                    self._tell("created")
                    self._tell("in_progress")
                seen.append(event)
                if isinstance(event, Release):
                    self._output.add(event.delta)
                if self._unsent:
                    yield self._taken()
        (release,), info = collected(seen)
        self._end(release, info.usage)
        yield self._taken()

    def heartbeat(self) -> bytes:
        """It holds the output so far, since the SDK for Node replaces its own snapshot with it."""
        if self._response["status"] == "in_progress":
            self._tell("in_progress")
        return self._taken()

    def failure(self, error: DemurError) -> bytes:
        """OpenAI's SDKs raise only on an event with an `error` key, which its own schema lacks."""
        body = error_body(error)
        self._emit("error", {"code": error.code, "message": error.message, "param": error.param} | body)
        self._output.abandon()
        self._response |= {"status": "failed", "error": {"code": "server_error", "message": error.message}}
        self._tell("failed")
        return self._taken()

    def _end(self, release: Release, usage: JsonObject | None) -> None:
        assert release.report
        reason = _CUT_SHORT.get(release.delta.finish_reason or "")
        status = "incomplete" if reason else "completed"
        if usage:
            self._response["usage"] = _usage(usage)
        self._output.end(release.delta, release.report, status)
        ending = {"incomplete_details": {"reason": reason}} if reason else {"completed_at": int(time.time())}
        self._response |= {"status": status, "abstention": asdict(release.report), **ending}
        self._tell(status)

    def _tell(self, stage: str) -> None:
        self._emit(f"response.{stage}", {"response": self._response})

    def _emit(self, kind: str, fields: JsonObject) -> None:
        if self._streams:
            event = {"type": kind, "sequence_number": next(self._numbers)} | fields
            self._unsent.append(b"event: %b\n%b" % (kind.encode(), data_line(event)))

    def _taken(self) -> bytes:
        unsent, self._unsent = self._unsent, []
        return b"".join(unsent)


def _usage(usage: JsonObject) -> JsonObject:
    read, written = (usage.get(f"{side}_tokens_details") or {} for side in ("prompt", "completion"))
    return {
        "input_tokens": usage.get("prompt_tokens") or 0,
        "input_tokens_details": {
            name: read.get(name) or 0 for name in ("cached_tokens", "cache_write_tokens")
        },
        "output_tokens": usage.get("completion_tokens") or 0,
        "output_tokens_details": {"reasoning_tokens": written.get("reasoning_tokens") or 0},
        "total_tokens": usage.get("total_tokens") or 0,
    }
