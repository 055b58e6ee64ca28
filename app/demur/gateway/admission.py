"""Which requests for a reply are taken on: up to a limit, and none once the gateway is stopping."""

import asyncio
from contextlib import suppress

from starlette.types import ASGIApp, Receive, Scope, Send

from demur.core.errors import DemurError
from demur.gateway.errors import error_response
from demur.gateway.exchange import Exchange


class Admission:
    def __init__(self, limit: int) -> None:
        self.open: set[Exchange] = set()
        self._limit = limit
        self._is_stopping = False

    def require_running(self) -> None:
        if self._is_stopping:
            raise _stopping()

    def admit(self, exchange: Exchange) -> None:
        self.require_running()
        if len(self.open) >= self._limit:
            message = f"The gateway has {self._limit} requests open, which is its limit (`max_requests`)."
            raise DemurError(message, status=503, code="overloaded", retry_after="1")
        self.open.add(exchange)

    async def drain(self, grace: float) -> None:
        """Replies that outlast the grace end with an error, so that none looks complete."""
        self._is_stopping = True
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while self.open:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
        for exchange in self.open:
            exchange.interrupt(_stopping())


class Admit:
    """Before the body is read, so that a refusal is quick."""

    def __init__(self, app: ASGIApp, admission: Admission) -> None:
        self._app = app
        self._admission = admission

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange, app = scope["state"]["exchange"], self._app
        try:
            if scope.get("method") == "POST":
                self._admission.admit(exchange)
        except DemurError as error:
            app = error_response(exchange.failed(error))
        try:
            await app(scope, receive, send)
        finally:
            self._admission.open.discard(exchange)


def _stopping() -> DemurError:
    return DemurError("The gateway is stopping.", status=503, code="stopping", retry_after="1")
