"""Gives each request an id, and ends it with a line in the log and its counts in the metrics."""

import logging
import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from demur.core.json import JsonObject
from demur.core.logs import request_id
from demur.gateway.aftermath import Aftermath
from demur.gateway.exchange import Exchange
from demur.gateway.metrics import ROUTES, Metrics
from demur.guard.guard import Guard

log = logging.getLogger(__name__)

CLIENT_LEFT = 499
_POLLED = ("/health", "/ready", "/metrics")
_GIVEN_ID = re.compile(r"[\w.:-]{1,128}", re.ASCII)


class Observer:
    def __init__(self, app: ASGIApp, guard: Guard, metrics: Metrics, aftermath: Aftermath) -> None:
        self._aftermath = aftermath
        self._app = app
        self._guard = guard
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = Exchange(self._guard, is_recorded=self._aftermath.will_record())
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
        try:
            await self._app(scope, receive, observed)
        finally:
            status = exchange.error.status if exchange.error else started if ended else CLIENT_LEFT
            if route:
                self._metrics.count_request(exchange, route, status)
                self._aftermath.follow(exchange, headers)
            if scope["path"] not in _POLLED or status != 200:
                _log(scope, exchange, status)


def _log(scope: Scope, exchange: Exchange, status: int) -> None:
    fields: JsonObject = {"status": status, "seconds": round(exchange.seconds, 3)}
    if exchange.traces and (plan := exchange.traces[0].plan):
        decisions = [d for trace in exchange.traces for choice in trace.choices for d in choice.decisions]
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
