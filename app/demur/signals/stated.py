"""The form in which a model states its ratings: a pattern to hold it to, and a reader."""

import re
from collections.abc import Sequence

from demur.core.errors import CheckError

_REASON = r"Reason: [^\n]{10,200}\n"
_PERCENT = r"(100|[1-9]?[0-9])%"


def uncertainty_pattern(*, with_reasons: bool = True) -> str:
    return f"{_REASON * with_reasons}Uncertainty: {_PERCENT}"


def ratings_pattern(phrases: Sequence[str], *, with_reasons: bool = True) -> str:
    # Engines differ in which escapes they know, so only those are used that all of them do.
    literals = (re.sub(r"[.^$*+?()\[\]{}|]", r"\\\g<0>", phrase) for phrase in phrases)
    reason = _REASON * with_reasons
    return r"\n\n".join(rf'Phrase: "{literal}"\n{reason}Confidence: {_PERCENT}' for literal in literals)


def read_ratings(text: str, count: int) -> list[float]:
    return _percentages(text, "confidence", count)


def read_uncertainty(text: str) -> float:
    return _percentages(text, "uncertainty", 1)[0]


def _percentages(text: str, label: str, count: int) -> list[float]:
    # Only at the start of a line, so that a phrase or a reason cannot pose as a rating.
    line = rf"^[-* \t]*+{label}[*: \t]++(\d{{1,3}})[ \t]*+%?[*. \t\r]*+$"
    values = [int(value) for value in re.findall(line, text, re.IGNORECASE | re.MULTILINE)]
    if len(values) != count or max(values) > 100:
        raise CheckError(f"The model's stated {label} could not be read.")
    return [value / 100 for value in values]
