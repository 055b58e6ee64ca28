"""Checks a step's arithmetic against a solution that marks its calculations, as in <<4*7=28>>."""

import ast
import math
import operator
import re
from collections.abc import Callable
from contextlib import suppress

_MARKED = re.compile(r"<<[^<>=]*=\s*(-?\d*\.?\d+)\s*>>")
_NUMBER = r"\d*\.?\d+"
_CALCULATION = re.compile(
    rf"(?<![\d.)])(\(*{_NUMBER}(?:\)*[-+*/]\(*{_NUMBER}){{1,12}}\)*)=(-?{_NUMBER})(?![\d/*+-])"
)
_SPELLED_SIGN = re.compile(r"\\(?:times|cdot|div)|(?<![a-z])x(?![a-z])")
_SIGNS = str.maketrans({"×": "*", "÷": "/", "−": "-", "–": "-"})
_OPERATIONS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def marked_results(solution: str) -> list[float]:
    return [float(result) for result in _MARKED.findall(solution)]


def keeps_to(step: str, marked: list[float]) -> bool | None:
    """Whether each of its calculations is true and gives a marked result. None if it has none to read."""
    signs = _SPELLED_SIGN.sub(lambda sign: "/" if sign[0] == r"\div" else "*", step.lower()).translate(_SIGNS)
    apart = re.sub(r"(?<=\d) [a-z ]+(?=[$£€]?\d)", ";", signs)  # as in "4 tires for 28 + 2"
    bare = re.sub(r"/[a-z]+|\\\W|[a-z]+|[$£€\s]|,(?=\d{3})", "", apart)
    checks = []
    for left, right in _CALCULATION.findall(bare):
        with suppress(SyntaxError, ValueError, KeyError, ZeroDivisionError):
            is_true = _is_near(_value(ast.parse(left, mode="eval").body), float(right))
            checks.append(is_true and any(_is_near(float(right), result) for result in marked))
    return all(checks) if checks else None


def _is_near(first: float, second: float) -> bool:
    return math.isclose(first, second, abs_tol=0.01)


def _value(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.BinOp(left=left, op=sign, right=right):
            return _OPERATIONS[type(sign)](_value(left), _value(right))
    raise ValueError("no arithmetic")
