"""The form in which a model states its ratings: what holds it to that, and a reader."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import from_json

from demur.core.errors import CheckError
from demur.core.json import JsonObject

_REASON = r"Reason: [^\n]{10,200}\n"
_PERCENT = r"(100|[1-9]?[0-9])%"
_REASON_SCHEMA = {"type": "string", "maxLength": 200}
_PERCENT_SCHEMA = {"type": "integer", "minimum": 0, "maximum": 100}


class Form(NamedTuple):
    pattern: str
    schema: JsonObject  # for an engine that knows no patterns


def uncertainty_form(*, with_reasons: bool = True) -> Form:
    fields = {"reason": _REASON_SCHEMA} if with_reasons else {}
    pattern = f"{_REASON * with_reasons}Uncertainty: {_PERCENT}"
    return Form(pattern, _object(fields | {"uncertainty": _PERCENT_SCHEMA}))


def ratings_form(phrases: Sequence[str], *, with_reasons: bool = True) -> Form:
    # Engines differ in which escapes they know, so only those are used that all of them do.
    literals = (re.sub(r"[.^$*+?()\[\]{}|]", r"\\\g<0>", phrase) for phrase in phrases)
    reason = _REASON * with_reasons
    pattern = r"\n\n".join(rf'Phrase: "{literal}"\n{reason}Confidence: {_PERCENT}' for literal in literals)
    fields: JsonObject = {}
    for number, phrase in enumerate(phrases, 1):
        fields[f"phrase_{number}"] = {"type": "string", "enum": [phrase]}
        fields |= {f"reason_{number}": _REASON_SCHEMA} if with_reasons else {}
        fields[f"confidence_{number}"] = _PERCENT_SCHEMA
    return Form(pattern, _object(fields))


def _object(fields: JsonObject) -> JsonObject:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def read_ratings(text: str, count: int) -> list[float]:
    return _percentages(text, "confidence", count)


def read_uncertainty(text: str) -> float:
    return _percentages(text, "uncertainty", 1)[0]


def _percentages(text: str, label: str, count: int) -> list[float]:
    values = _in_json(text, label) if text.lstrip().startswith("{") else _in_lines(text, label)
    if len(values) != count or not all(type(value) is int and 0 <= value <= 100 for value in values):
        raise CheckError(f"The model's stated {label} could not be read.")
    return [value / 100 for value in values]


def _in_lines(text: str, label: str) -> list[int]:
    # Only at the start of a line, so that a phrase or a reason cannot pose as a rating.
    line = rf"^[-* \t]*+{label}[*: \t]++(\d{{1,3}})[ \t]*+%?[*. \t\r]*+$"
    return [int(value) for value in re.findall(line, text, re.IGNORECASE | re.MULTILINE)]


def _in_json(text: str, label: str) -> list[int]:
    try:
        fields = from_json(text)
    except ValueError:
        return []
    names = (label, *(f"{label}_{number}" for number in range(1, len(fields) + 1)))
    return [fields[name] for name in names if name in fields]
