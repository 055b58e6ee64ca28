"""Errors, classed by whose fault they are."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # `demur --help` does without pydantic
    from pydantic import ValidationError


class DemurError(Exception):
    """An error of Demur's own. Its message is meant for a person, and never holds text of a reply."""

    status = 500
    code = "internal_error"

    def __init__(
        self,
        message: str,
        *,
        param: str | None = None,
        status: int | None = None,
        code: str | None = None,
        retry_after: str | None = None,
        quoting: str = "",
    ) -> None:
        """`quoting` is the engine's own message. It may repeat a prompt, so the log gets `own_words`."""
        self.own_words = message
        self.message = f"{message} {quoting}".strip()
        super().__init__(self.message)
        self.param = param
        self.status = status or self.status
        self.code = code or self.code
        self.retry_after = retry_after


class RequestError(DemurError):
    """The client's fault."""

    status = 400
    code = "invalid_request"


class UnknownModelError(RequestError):
    status = 404
    code = "model_not_found"

    def __init__(self, model: str, known: list[str]) -> None:
        super().__init__(f"There is no model {model!r}. Use one of: {', '.join(known)}.", param="model")


class ContextLengthError(RequestError):
    code = "context_length_exceeded"


class ConfigError(DemurError):
    """The operator's fault."""

    code = "bad_configuration"


class AdapterError(ConfigError):
    def __init__(self, adapter: str, fault: str) -> None:
        super().__init__(f"Adapter {adapter!r} {fault}")
        self.adapter = adapter


class DataError(ConfigError):
    """The fault of a file of questions."""

    code = "bad_data"


class EngineError(DemurError):
    """The engine's fault."""

    status = 502
    code = "engine_error"


class EngineUnavailableError(EngineError):
    """The engine cannot be reached or is busy, which may pass."""

    status = 503
    code = "engine_unavailable"


class CheckError(DemurError):
    """The reply arrived, but could not be checked."""

    status = 502
    code = "check_failed"


def log_unforeseen(log: logging.Logger, error: Exception) -> None:
    """Logs where an error was raised. Its message is left out, since that could quote a reply."""
    log.error("Failed with %s", type(error).__name__, exc_info=(Exception, Exception(), error.__traceback__))


@contextmanager
def needs_extra(extra: str, what: str, otherwise: str = "") -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"{what} needs the `{extra}` extra ({error.name} is missing). "
            f'In a clone of Demur, run: pip install -c constraints.txt ".[{extra}]"\n{otherwise}'.strip()
        ) from error


def first_problem(error: "ValidationError") -> tuple[str, str]:
    """The path of the first bad field, such as `messages[0].role`, and what is wrong with it."""
    detail = error.errors(include_url=False, include_input=False)[0]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in detail["loc"])
    problem = "unknown key" if detail["type"] == "extra_forbidden" else detail["msg"]
    return path.removeprefix("."), problem.removeprefix("Value error, ")
