"""Which requests are taken on: those with a key, up to a limit, and none once the gateway is stopping.

While the audit record or the shadow checks are behind, new requests wait. Those count as open, so the work
that is pending exceeds its own limit by at most `max_requests` replies.
"""

import asyncio
import hashlib
import hmac
from collections.abc import Callable, Sequence
from contextlib import suppress

from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from demur.core.errors import DemurError, RequestError
from demur.gateway.exchange import Exchange
from demur.gateway.sending import error_response
from demur.gateway.workers import Peers

_POLL_SECONDS = 0.05


def _stopping() -> DemurError:
    return DemurError("The gateway is stopping.", status=503, code="stopping", retry_after="1")


class Admission:
    def __init__(self, limit: int, peers: Peers | None = None) -> None:
        self._peers = peers
        self.open: set[Exchange] = set()
        self.delayed = 0  # requests that have had to wait
        self._limit = limit
        self._catching_up: asyncio.Task[None] | None = None
        self._is_stopping = False

    def require_running(self) -> None:
        if self._is_stopping:
            raise _stopping()

    def admit(self, exchange: Exchange) -> None:
        self.require_running()
        self.open.add(exchange)  # first, so that two workers cannot both take the last place
        if self._open_in_all() > self._limit:
            self.release(exchange)
            message = f"The gateway has {self._limit} requests open, which is its limit (`max_requests`)."
            raise DemurError(message, status=503, code="overloaded", retry_after="1")

    def release(self, exchange: Exchange) -> None:
        self.open.discard(exchange)
        self._open_in_all()

    def _open_in_all(self) -> int:
        return self._peers.open_in_all(len(self.open)) if self._peers else len(self.open)

    async def wait_while(self, is_behind: Callable[[], bool]) -> None:
        async def poll() -> None:
            while is_behind() and not self._is_stopping:  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)

        if is_behind():
            self.delayed += 1
            if not self._catching_up or self._catching_up.done():  # one polls for all that wait
                self._catching_up = asyncio.create_task(poll())
            await asyncio.shield(self._catching_up)
            self.require_running()

    async def drain(self, grace: float) -> None:
        """Waits for open replies. Those that outlast the grace end with an error, so none looks complete."""
        self._is_stopping = True
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while self.open:  # noqa: ASYNC110
                    await asyncio.sleep(_POLL_SECONDS)
        for exchange in self.open:
            exchange.interrupt(_stopping())


class Admit:
    """Admits a request before its body is read, so a refusal is quick and waiting takes little memory."""

    def __init__(self, app: ASGIApp, admission: Admission, is_behind: Callable[[], bool]) -> None:
        self._app = app
        self._is_behind = is_behind
        self._admission = admission

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        exchange = scope["state"]["exchange"]
        try:
            if scope.get("method") == "POST":
                self._admission.admit(exchange)
                await self._admission.wait_while(self._is_behind)
        except DemurError as error:
            await error_response(exchange.failed(error))(scope, receive, send)
        else:
            await self._app(scope, receive, send)
        finally:
            self._admission.release(exchange)


class RequireKey:
    """Requires a key on all of /v1, so that no route can be added without one, before the body is read."""

    def __init__(self, app: ASGIApp, keys: Sequence[SecretStr]) -> None:
        self._app = app
        self._digests = [_digest(key.get_secret_value()) for key in keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if path.startswith("/v1") and (fault := self._fault(Headers(scope=scope))):
            error = scope["state"]["exchange"].failed(RequestError(fault, status=401, code="invalid_api_key"))
            await error_response(error)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _fault(self, headers: Headers) -> str | None:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return "This gateway needs a key, in the header `Authorization: Bearer KEY`."
        given = _digest(key.strip())
        matches = [hmac.compare_digest(given, known) for known in self._digests]
        return None if any(matches) else "The key is not one of this gateway's."


def _digest(key: str) -> bytes:
    """A key's digest. All are of one length, so the time of a comparison does not tell a key's."""
    return hashlib.sha256(key.encode()).digest()
