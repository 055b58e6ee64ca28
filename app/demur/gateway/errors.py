"""Every error in OpenAI's shape."""

import logging

from fastapi.responses import JSONResponse

from demur.core.errors import DemurError, EngineError, log_unforeseen
from demur.core.json import JsonObject

log = logging.getLogger(__name__)


def reported(error: Exception) -> DemurError:
    """Logs what is not the client's fault, and hides what was not foreseen."""
    if not isinstance(error, DemurError):
        log_unforeseen(log, error)
        return DemurError("The gateway failed. Its log has the cause.")
    if error.status >= 500:
        log.warning("A request failed: %s", error.message)
    return error


def error_body(error: DemurError) -> JsonObject:
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}


def error_response(error: DemurError) -> JSONResponse:
    headers = {"retry-after": error.retry_after} if error.retry_after else {}
    if error.status in (500, 502) and not isinstance(error, EngineError):
        headers["x-should-retry"] = "false"  # the SDKs would generate it all twice more, to the same end
    return JSONResponse(error_body(error), error.status, headers)
