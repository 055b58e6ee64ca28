"""Every error in OpenAI's shape."""

import logging

from fastapi.responses import JSONResponse

from demur.core.errors import DemurError, EngineError
from demur.core.json import JsonObject

log = logging.getLogger(__name__)


def reported(error: Exception) -> DemurError:
    """Logs what is not the client's fault, and hides what was not foreseen."""
    if not isinstance(error, DemurError):
        # The exception's own message could quote the reply, so only its place is logged.
        log.error(
            "A request failed with %s",
            type(error).__name__,
            exc_info=(Exception, Exception(), error.__traceback__),
        )
        return DemurError("The gateway failed. Its log has the cause.")
    if error.status >= 500:
        log.warning("A request failed: %s", error.message)
    return error


def error_body(error: DemurError) -> JsonObject:
    kind = (
        "rate_limit_error"
        if error.status == 429
        else "server_error"
        if error.status >= 500
        else "invalid_request_error"
    )
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}


def error_response(error: DemurError) -> JSONResponse:
    headers = {"retry-after": error.retry_after} if error.retry_after else {}
    if error.status >= 500 and not isinstance(error, EngineError):
        headers["x-should-retry"] = "false"  # the SDKs would generate it all twice more, to the same end
    return JSONResponse(error_body(error), error.status, headers)
