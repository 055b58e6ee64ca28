"""JSON objects that are passed along more than they are read."""

from typing import Any

JsonObject = dict[str, Any]


def without(fields: JsonObject, *names: str) -> JsonObject:
    return {name: value for name, value in fields.items() if name not in names}
