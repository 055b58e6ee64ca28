"""Tests of an error rate from claims in the order of their draw. They hold however often one looks.

A gambler who bets against a true hypothesis ever multiplies their stake by 1/δ with probability at most δ.
"""

import math
from collections.abc import Callable, Sequence
from typing import Literal

from demur.datasets.judges.base import Verdict

TestResult = Literal["holds", "broken", "undecided"]

BETS = (0.2, 0.4, 0.6, 0.8, 0.95)
_BETS_ON_ERRORS = (0.02, 0.05, 0.1, 0.2, 0.4)  # an error pays many times the stake, so less is staked


def is_at_most(verdicts: Sequence[Verdict], rate: float, delta: float) -> bool:
    """Whether the error is shown to be at most `rate`, also over all labels. Unscored counts as wrong."""
    known = [verdict == "wrong" for verdict in verdicts if verdict != "unscored"]
    wins = [verdict == "right" for verdict in verdicts]
    return sum(known) <= rate * len(known) and _reaches(wins, 1 - rate, BETS, delta)


def is_over(verdicts: Sequence[Verdict], rate: float, delta: float) -> bool:
    """Whether the error is shown to be over `rate`. An unscored claim counts as right."""
    wins = [verdict == "wrong" for verdict in verdicts]
    known = sum(verdict != "unscored" for verdict in verdicts)
    return sum(wins) > rate * known and _reaches(wins, rate, _BETS_ON_ERRORS, delta)


def standing(verdicts: Sequence[Verdict], rate: float, delta: float) -> TestResult:
    if is_over(verdicts, rate, delta):
        return "broken"
    return "holds" if is_at_most(verdicts, rate, delta) else "undecided"


def interval(verdicts: Sequence[Verdict], delta: float) -> tuple[float, float]:
    """The rates that neither test rules out. Each end holds with probability 1 - δ."""
    low = _turning_point(lambda rate: not is_over(verdicts, rate, delta))
    return low, _turning_point(lambda rate: is_at_most(verdicts, rate, delta))


def evidence_needed(delta: float) -> float:
    """The log of the wealth at which the bets, taken together, reject."""
    return math.log(len(BETS) / delta)


def claims_needed(error: float, rate: float, delta: float) -> float:
    """Estimates how many shown claims of that true error make `is_at_most` pass half the time."""
    growth = max((1 - error) * math.log1p(bet * rate / (1 - rate)) + error * math.log1p(-bet) for bet in BETS)
    return evidence_needed(delta) / growth if growth > 0 else math.inf


def _reaches(wins: Sequence[bool], chance: float, bets: Sequence[float], delta: float) -> bool:
    """Whether bets at fair odds on an event of that chance ever make 1/δ, on average."""
    gains = [(math.log1p(-bet), math.log1p(bet * (1 - chance) / chance)) for bet in bets]
    won = 0
    for played, is_won in enumerate(wins, 1):
        won += is_won
        if (
            is_won
            and sum(math.exp((played - won) * loss + won * gain) for loss, gain in gains) >= len(bets) / delta
        ):
            return True
    return False


def _turning_point(is_past: Callable[[float], bool]) -> float:
    low, high = 0.0, 1.0
    while high - low > 1e-4:
        middle = (low + high) / 2
        low, high = (low, middle) if is_past(middle) else (middle, high)
    return (low + high) / 2
