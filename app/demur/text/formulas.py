"""TeX formulas, which are replaced whole or not at all."""

import re

_NUMBER = re.compile(r"(?<![\w^.])\d++(?:[.,]\d++)*+")


def has_open_formula(text: str) -> bool:
    """Whether the text ends inside a display formula."""
    return text.count("$$") % 2 == 1 or text.rfind("\\[") > text.rfind("\\]")


def result_of(formula: str) -> str | None:
    """The number that a formula comes to, as in `x = 42` or `\\boxed{42}`."""
    numbers = _NUMBER.findall(formula.rpartition("=")[2])
    return numbers[0] if len(numbers) == 1 else None
