"""What follows a request: its log line, metrics and span, a shadow trial's check, and the record."""

import asyncio
import logging
import re
import time
from collections.abc import Mapping

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from demur.audit.folder import RecordFolder
from demur.audit.writer import Recorder
from demur.core.errors import log_unforeseen
from demur.core.log import request_id
from demur.core.messages import JsonObject
from demur.gateway.exchange import Exchange
from demur.gateway.metrics import ROUTES, Metrics
from demur.gateway.tracing import ReplySpan, Tracing, check_tracing
from demur.guard.choice import check_again
from demur.guard.guard import Guard

log = logging.getLogger(__name__)

MAX_PENDING = 512  # replies that wait for a check or a probe, from which on new requests wait
_SECONDS_TO_WRITE = 5

CLIENT_LEFT = 499
_POLLED = ("/health", "/ready", "/metrics")
_GIVEN_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


class PostReplyTasks:
    def __init__(self, guard: Guard, metrics: Metrics) -> None:
        self.tracing = Tracing() if check_tracing() else None
        audit = guard.settings.audit
        self._recorder = Recorder(guard, RecordFolder.create(audit)) if audit else None
        self._guard = guard
        self._metrics = metrics
        self._pending: set[asyncio.Task[None]] = set()
        if self._recorder:
            metrics.watch(self._recorder.writer)

    def will_record(self) -> bool:
        return bool(self._recorder and self._recorder.is_sampled())

    def is_behind(self) -> bool:
        return len(self._pending) >= MAX_PENDING or bool(self._recorder and self._recorder.writer.is_behind)

    def follow(self, exchange: Exchange, headers: Mapping[str, str], span: ReplySpan | None) -> None:
        """Counts a reply, and queues its shadow check and record. Admission bounds the queue."""
        is_shadow = bool(exchange.plan and exchange.plan.is_shadow)
        if not is_shadow:
            self._metrics.count_checks(exchange)
        if any(transcript.deltas for transcript in exchange.transcripts):  # they are kept only for this
            task = asyncio.create_task(self._follow(exchange, headers, is_shadow=is_shadow))
            self._pending.add(task)
            task.add_done_callback(self._pending.discard)
            if span and is_shadow:  # its figures come with the check
                task.add_done_callback(lambda _: span.send(exchange))
                return
        if span:
            span.send(exchange)

    async def aclose(self, grace: float) -> None:
        ends_at = time.monotonic() + grace
        if self._pending:
            try:
                await asyncio.wait(self._pending, timeout=grace)
            except asyncio.CancelledError:  # the operator has said it twice, and the records still go out
                ends_at = time.monotonic()
        if self._pending:
            log.warning("The grace ended before the checks or probes of %d replies.", len(self._pending))
        for task in self._pending:
            task.cancel()
        await asyncio.gather(*self._pending, return_exceptions=True)
        if self._recorder:
            seconds = max(ends_at - time.monotonic(), _SECONDS_TO_WRITE)
            await asyncio.to_thread(self._recorder.writer.close, seconds)
        if self.tracing:
            await asyncio.to_thread(self.tracing.close)

    async def _follow(self, exchange: Exchange, headers: Mapping[str, str], *, is_shadow: bool) -> None:
        try:
            try:
                if is_shadow:
                    for choices in exchange.prompts:
                        for at, served in enumerate(choices):
                            choices[at] = await check_again(served, served.plan, self._guard.signal_for)
                    self._metrics.count_checks(exchange)
                await self._record(exchange, headers, with_setup=True)
            except asyncio.CancelledError:  # the grace is over, so the reply is recorded as it stands
                await self._record(exchange, headers, with_setup=False)
                raise
        except Exception as error:
            log_unforeseen(log, error)
            if self._recorder and exchange.is_recorded:
                self._recorder.writer.lose("backlog", len(exchange.transcripts), "the gateway failed")

    async def _record(self, exchange: Exchange, headers: Mapping[str, str], *, with_setup: bool) -> None:
        if self._recorder and exchange.is_recorded:
            error = exchange.error.code if exchange.error else None
            await self._recorder.record(
                exchange.prompts, exchange.reply_id, exchange.time, headers, error, with_setup=with_setup
            )


class Observe:
    def __init__(self, app: ASGIApp, guard: Guard, metrics: Metrics, post_reply: PostReplyTasks) -> None:
        self._post_reply = post_reply
        self._app = app
        self._guard = guard
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(self._guard, is_recorded=self._post_reply.will_record())
        scope.setdefault("state", {})["exchange"] = exchange
        headers = Headers(scope=scope)
        given = headers.get("x-request-id", "")
        request_id.set(given if _GIVEN_ID.fullmatch(given) else exchange.id)
        started, ended = 0, False

        async def observed(message: Message) -> None:
            nonlocal started, ended
            if message["type"] == "http.response.start":
                started = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request_id.get().encode())]
            ended = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        route = ROUTES.get(scope["path"]) if scope.get("method") == "POST" else None
        tracing = self._post_reply.tracing
        span = tracing.start(scope["path"], route, headers) if tracing and route else None
        try:
            await self._app(scope, receive, observed)
        finally:
            status = exchange.error.status if exchange.error else started if ended else CLIENT_LEFT
            if span:
                span.end(exchange, status)
            if route:
                self._metrics.count_request(exchange, route, status)
                self._post_reply.follow(exchange, headers, span)
            if scope["path"] not in _POLLED or status != 200:
                _log(scope, exchange, status)


def _log(scope: Scope, exchange: Exchange, status: int) -> None:
    fields: JsonObject = {"status": status, "seconds": round(exchange.seconds, 3)}
    if plan := exchange.plan:
        decisions = [decision for transcript in exchange.transcripts for decision in transcript.decisions]
        fields |= {
            "reply_id": exchange.reply_id,
            "model_name": plan.generation.model,
            "action": "shadow" if plan.is_shadow else plan.policy.action,
        }
        if not plan.is_shadow:  # which is yet to be checked
            fields |= {"fragments": len(decisions), "doubtful": sum(each.is_doubtful for each in decisions)}
    if error := exchange.error:
        # A 400's message can quote the request.
        fields |= {"code": error.code} | ({"error": error.own_words} if status >= 500 else {})
    level = logging.WARNING if status >= 500 else logging.INFO
    log.log(level, "%s %s", scope.get("method"), scope["raw_path"][:200].decode(), extra={"fields": fields})
