"""Every error in OpenAI's shape."""

from fastapi.responses import JSONResponse

from demur.core.errors import DemurError, EngineError
from demur.core.json import JsonObject


def error_body(error: DemurError) -> JsonObject:
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}


def error_response(error: DemurError) -> JSONResponse:
    headers = {"retry-after": error.retry_after} if error.retry_after else {}
    if error.status == 401:
        headers["www-authenticate"] = "Bearer"
    if error.status in (500, 502) and not isinstance(error, EngineError):
        headers["x-should-retry"] = "false"  # the SDKs would generate it all twice more, to the same end
    return JSONResponse(error_body(error), error.status, headers)
