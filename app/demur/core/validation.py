"""Pydantic's errors as one sentence that names the field."""

from pydantic import ValidationError


def first_problem(error: ValidationError) -> tuple[str, str]:
    """The path of the first bad field, such as `messages[0].role`, and what is wrong with it."""
    detail = error.errors(include_url=False, include_input=False)[0]
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in detail["loc"])
    problem = "unknown key" if detail["type"] == "extra_forbidden" else detail["msg"]
    return path.removeprefix("."), problem.removeprefix("Value error, ")
