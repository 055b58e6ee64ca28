"""Bearer keys."""

import hashlib
import hmac
from collections.abc import Sequence

from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from demur.core.errors import RequestError
from demur.gateway.errors import error_response


class RequireKey:
    """For all of /v1, so that no route can be added without it. The body is not read before it passes."""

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
    """Digests are of one length, so the time of a comparison does not tell a key's."""
    return hashlib.sha256(key.encode()).digest()
