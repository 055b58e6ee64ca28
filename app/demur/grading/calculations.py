"""Checks a step's arithmetic against a solution that marks its calculations, as in <<4*7=28>>."""

import ast
import math
import operator
import re
from collections.abc import Callable

_MARKED = re.compile(r"<<[^<>=]*=\s*(-?\d*\.?\d+)\s*>>")
_NUMBER = r"\d*\.?\d+"
_CALCULATION = re.compile(
    rf"(?<![\d.)])(\(*{_NUMBER}(?:\)*[-+*/]\(*{_NUMBER}){{1,12}}\)*)=(-?{_NUMBER})(?![\d/*+-])"
)
_SIGNS = str.maketrans({"×": "*", "÷": "/", "−": "-", "–": "-"})
_OPERATIONS: dict[type, Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def marked_results(solution: str) -> list[float]:
    return [float(result) for result in _MARKED.findall(solution)]


def keeps_to(step: str, marked: list[float]) -> bool:
    """Whether each of its calculations is true, and gives one of the marked results."""
    signs = re.sub(r"(?<![a-z])x(?![a-z])", "*", step.lower()).translate(_SIGNS)
    bare = re.sub(
        r"/[a-z]+|[a-z]+|[$£€\s]|,(?=\d{3})", "", re.sub(r"(?<=\d) [a-z ]+(?=[$£€]?\d)", ";", signs)
    )
    for left, right in _CALCULATION.findall(bare):
        try:
            value = _value(ast.parse(left, mode="eval").body)
        except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
            value = float(right)  # unreadable, so only its result is held against the solution
        if not (_is_near(value, float(right)) and any(_is_near(float(right), result) for result in marked)):
            return False
    return True


def _is_near(first: float, second: float) -> bool:
    return math.isclose(first, second, abs_tol=0.01)


def _value(node: ast.expr) -> float:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.BinOp(left=left, op=sign, right=right):
            return _OPERATIONS[type(sign)](_value(left), _value(right))
    raise ValueError("no arithmetic")
