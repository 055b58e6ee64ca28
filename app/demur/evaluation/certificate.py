"""Learn-then-Test with a betting test.

The unit is the answer, all the answers on one passage, or a drawn claim.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp
from scipy.stats import binom

from demur.audit import betting
from demur.evaluation.ranking import Flags, Floats

BETS = np.array(betting.BETS)
_SHARES_COVERED = (1, 0.99, 0.95, 0.9, 0.8)  # of the answers, by K
_COMFORT = 2  # times the evidence that the test needs
Counts = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Tallies:
    """Each has a row for each threshold, strictest first, and a column for each answer."""

    shown: Counts
    wrong: Counts  # of those shown, with the unscored
    claims: Counts
    groups: Counts  # of each answer, numbered from 0

    @property
    def units(self) -> int:
        return int(self.groups.max()) + 1

    def within(self, max_claims: int) -> tuple[Counts, Counts]:
        covered = self.claims <= max_claims
        return self.shown * covered, self.wrong * covered

    def gains(self, max_error: float, max_claims: int) -> Floats:
        """With a column for each group: the mean of its answers."""
        shown, wrong = self.within(max_claims)
        gains = np.maximum((max_error * shown - wrong) / ((1 - max_error) * max_claims), -1)
        return np.array([np.bincount(self.groups, row) for row in gains]) / np.bincount(self.groups)

    def slack(self, max_error: float, max_claims: int, repeats: Sequence[int]) -> Floats:
        """How many more wrong claims each threshold could show, counting each row as often as it came."""
        shown, wrong = self.within(max_claims)
        slack: Floats = (max_error * shown - wrong) @ np.array(repeats)
        return slack


@dataclass(frozen=True, slots=True)
class Trial:
    """What the tuning part decides, before the other part is looked at."""

    max_claims: int
    start: int
    growth: float  # of the log of the evidence, expected from each unit


@dataclass(frozen=True, slots=True)
class DrawnClaims:
    """Single claims of a record, in the order of their draw."""

    shown: Flags  # with a row for each threshold, strictest first
    outcomes: Sequence[betting.Outcome]
    tuning: int  # how many of them, from the first
    is_checked: Flags | bool = True  # or of a reply that was skipped

    def tallies(self) -> Tallies:
        shown = (self.shown & self.is_checked)[:, : self.tuning].astype(np.int64)
        is_wrong = np.array([outcome != "right" for outcome in self.outcomes[: self.tuning]])
        return Tallies(shown, shown * is_wrong, np.ones_like(shown), np.arange(self.tuning))

    def trial(self, max_error: float, delta: float) -> Trial:
        # With one claim to a unit, the size of the test does not move the start, so labelling can go on.
        return plan_trial(self.tallies(), max_error, delta, test_units=1)

    def loosest_passing(self, max_error: float, delta: float) -> int | None:
        """It must pass without the skipped replies too, which an operator may come to refuse."""
        passing = None
        for at in range(self.trial(max_error, delta).start, len(self.shown)):
            parts = (shown[self.tuning :] for shown in (self.shown[at], self.shown[at] & self.is_checked))
            tested = (list(compress(self.outcomes[self.tuning :], part)) for part in parts)
            if not all(betting.is_at_most(outcomes, max_error, delta) for outcomes in tested):
                break
            passing = at
        return passing


def plan_trial(tuning: Tallies, max_error: float, delta: float, test_units: int) -> Trial:
    """Of the Ks that should pass, the one that promises the most claims. A smaller K covers fewer replies,
    but lets each count for more. The start is the threshold that is likeliest to pass."""
    needed = _evidence_needed(delta) / test_units
    limits = np.quantile(np.maximum(tuning.claims[-1], 1), _SHARES_COVERED, method="inverted_cdf")
    promised = {}
    for max_claims in sorted(set(limits.astype(int).tolist()), reverse=True):
        growth = _growth(tuning, max_error, max_claims)
        trial = Trial(max_claims, int(growth.argmax()), float(growth.max()))
        shown = tuning.within(max_claims)[0].sum(axis=1)
        promised[trial] = shown[growth >= needed].max() if trial.growth >= _COMFORT * needed else 0
    return max(promised, key=lambda trial: (promised[trial], trial.growth))


def loosest_passing(
    test: Tallies, trial: Trial, max_error: float, delta: float, slack: Floats | float = 0
) -> int | None:
    """Stopping at the first failure is what lets every threshold be tested at the whole of δ.

    The test counts a popular prompt once, so a threshold also fails where the whole sample has no `slack`.
    """
    if trial.max_claims == 1 and test.units == len(test.groups):
        shown, wrong = (counts.sum(axis=1) for counts in test.within(1))
        passes = binom.cdf(wrong, shown, max_error) <= delta
    else:
        log_wealth = np.log1p(test.gains(max_error, trial.max_claims)[..., None] * BETS).sum(axis=1)
        passes = logsumexp(log_wealth, axis=1) - math.log(len(BETS)) >= -math.log(delta)
    passed = int(np.cumprod((passes & (slack >= 0))[trial.start :]).sum())
    return trial.start + passed - 1 if passed else None


def target_within_reach(tuning: Tallies, delta: float, test_units: int) -> float | None:
    """An estimate: the lowest, in whole percent, that a test of this size should pass."""
    for percent in range(1, 100):
        needed = units_needed(plan_trial(tuning, percent / 100, delta, test_units), delta)
        if needed and needed <= test_units:
            return percent / 100
    return None


def units_needed(trial: Trial, delta: float) -> int | None:
    """An estimate, for the test part. None where no threshold seems to meet the target at all."""
    return math.ceil(_evidence_needed(delta) / trial.growth) if trial.growth > 0 else None


def _growth(tuning: Tallies, max_error: float, max_claims: int) -> Floats:
    """For each threshold, at its best bet."""
    gains = tuning.gains(max_error, max_claims)
    # An imagined wrong claim keeps a lucky streak among a few answers from looking best.
    gains = np.column_stack([gains, np.full(len(gains), -1 / max_claims)])
    growth: Floats = np.log1p(gains[..., None] * BETS).mean(axis=1).max(axis=1)
    return growth


def _evidence_needed(delta: float) -> float:
    return math.log(len(BETS) / delta)
