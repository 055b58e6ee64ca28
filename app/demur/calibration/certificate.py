"""Certifies a threshold by Learn-then-Test, with one of two betting tests.

A file's answers are tested in fixed groups. A record's claims are tested one by one, in the order of their
draw, so that labelling can stop at any row.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp
from scipy.stats import binom

from demur.audit.betting import BETS, evidence_needed, is_at_most
from demur.audit.labels import LabelledSheet
from demur.calibration.ranking import Flags, Floats
from demur.calibration.sample import Goal, RatedReply
from demur.core.errors import DemurError
from demur.datasets.judges.base import Verdict
from demur.policy.policy import ProfilePolicy
from demur.policy.profile import Certificate

_BETS = np.array(BETS)
_SHARES_COVERED = (1, 0.99, 0.95, 0.9, 0.8)  # of the answers, by K
_COMFORT = 2  # times the evidence that the test needs
Counts = NDArray[np.int64]


class NotCertifiedError(DemurError):
    """The data does not bear the promise out."""

    def __init__(self, goal: Goal, *reasons: str) -> None:
        target = f"{100 * (goal.max_error or 0):g}%"
        refusal = f"An error of at most {target} could not be certified."
        super().__init__("\n".join((refusal, *reasons)))


@dataclass(frozen=True, slots=True)
class Tallies:
    """Each has a row for each threshold, strictest first, and a column for each answer."""

    shown: Counts
    wrong: Counts  # of those shown, with the unscored
    claims: Counts
    groups: Counts  # of each answer, numbered from 0

    @classmethod
    def of(cls, replies: Sequence[RatedReply], grid: Sequence[ProfilePolicy]) -> "Tallies":
        def tally(reply: RatedReply, policy: ProfilePolicy) -> tuple[int, int, int]:
            fragments, claims = reply.as_promised(policy)
            shown = [fragment.verdict for fragment in fragments if fragment.is_shown]
            return len(shown), len(shown) - shown.count("right"), claims

        counts = np.array([[tally(reply, policy) for reply in replies] for policy in grid])
        _, groups = np.unique([reply.labelled.draw for reply in replies], return_inverse=True)
        return cls(counts[..., 0], counts[..., 1], counts[..., 2], groups)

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
class TestPlan:
    """What the tuning part decides, before the other part is looked at."""

    max_claims: int
    start: int
    growth: float  # of the log of the evidence, expected from each unit


@dataclass(frozen=True, slots=True)
class DrawnClaims:
    """Single claims of a record, in the order of their draw."""

    shown: Flags  # with a row for each threshold, strictest first
    verdicts: Sequence[Verdict]
    tuning: int  # how many of them, from the first
    is_checked: Flags | bool = True  # or of a reply that was skipped

    def tallies(self) -> Tallies:
        shown = (self.shown & self.is_checked)[:, : self.tuning].astype(np.int64)
        is_wrong = np.array([verdict != "right" for verdict in self.verdicts[: self.tuning]])
        return Tallies(shown, shown * is_wrong, np.ones_like(shown), np.arange(self.tuning))

    def plan(self, max_error: float, delta: float) -> TestPlan:
        # With one claim to a unit, the size of the test does not move the start, so labelling can go on.
        return plan_test(self.tallies(), max_error, delta, test_units=1)

    def loosest_passing(self, max_error: float, delta: float) -> int | None:
        """It must pass without the skipped replies too, which an operator may come to refuse."""
        passing = None
        for at in range(self.plan(max_error, delta).start, len(self.shown)):
            parts = (shown[self.tuning :] for shown in (self.shown[at], self.shown[at] & self.is_checked))
            tested = (list(compress(self.verdicts[self.tuning :], part)) for part in parts)
            if not all(is_at_most(verdicts, max_error, delta) for verdicts in tested):
                break
            passing = at
        return passing


def certify_in_groups(
    judge: str,
    tuning: Sequence[RatedReply],
    test: Sequence[RatedReply],
    grid: Sequence[ProfilePolicy],
    goal: Goal,
) -> tuple[ProfilePolicy, Certificate]:
    assert goal.max_error
    rate, delta, tuned, tested = (
        goal.max_error,
        goal.delta,
        Tallies.of(tuning, grid),
        Tallies.of(test, grid),
    )
    plan = plan_test(tuned, rate, delta, tested.units)
    slack = sum(
        tallies.slack(rate, plan.max_claims, [reply.labelled.repeats for reply in replies])
        for tallies, replies in ((tuned, tuning), (tested, test))
    )
    if (passing := loosest_passing(tested, plan, rate, delta, slack)) is not None:
        return grid[passing], Certificate(
            max_error=rate,
            delta=delta,
            max_claims=plan.max_claims,
            answers=tested.units,
            judge=judge,
        )
    if loosest_passing(tested, plan, rate, delta) is not None:
        raise NotCertifiedError(
            goal,
            "Some frequent prompts get a wrong answer. The target is met if each prompt counts once, but "
            "not if its repeats count too. Run `demur eval` to find those prompts.",
        )
    raise NotCertifiedError(
        goal, *_estimates(tuned, plan, goal, tested.units, len(tuning) + len(test), "answers")
    )


def certify_in_order(
    sheet: LabelledSheet,
    tuning: Sequence[RatedReply],
    test: Sequence[RatedReply],
    grid: Sequence[ProfilePolicy],
    goal: Goal,
) -> tuple[ProfilePolicy, Certificate]:
    assert goal.max_error
    rate, delta, rows = goal.max_error, goal.delta, [*tuning, *test]
    verdicts = [verdict for row in rows for verdict in row.labelled.verdicts.values()]
    is_checked = np.array([not row.is_skipped for row in rows])
    claims = DrawnClaims(Tallies.of(rows, grid).shown > 0, verdicts, len(tuning), is_checked)
    if (passing := claims.loosest_passing(rate, delta)) is not None:
        return grid[passing], Certificate(
            max_error=rate,
            delta=delta,
            max_claims=None,
            answers=len(test),
            judge=sheet.judge,
            agreement=sheet.agreement,
        )
    advice = list(
        _estimates(claims.tallies(), claims.plan(rate, delta), goal, max(len(test), 1), len(rows), "labels")
    )
    if unscored := verdicts[len(tuning) :].count("unscored"):
        advice.append(f"{unscored} test rows count as wrong: they are blank, can't tell or erased.")
    if left := len(sheet.draw.claims) - len(sheet.claims):
        advice.append(f"Label the remaining {left} rows, and run this again.")
    elif room := sheet.draw.chats // 2 - len(sheet.draw.claims):
        advice.append(f"`demur audit sample --more` can add up to {room} rows to this sheet.")
    else:
        advice.append(
            "The record has too few chats for more rows. Record more traffic, and draw a new sheet."
        )
    raise NotCertifiedError(goal, *advice)


def _estimates(
    tuning: Tallies, plan: TestPlan, goal: Goal, test_units: int, total: int, noun: str
) -> Iterator[str]:
    reach = target_within_reach(tuning, goal.delta, test_units)
    if reach and reach > (goal.max_error or 0):
        yield f"Estimate: with these {total} {noun}, a target of about {reach:.0%} is within reach."
    if needed := units_needed(plan, goal.delta):
        # Twice what would pass half the time; and more than there are, since these did not.
        enough = max(2 * needed * total / test_units, 1.5 * total)
        yield f"Estimate: this target needs about {math.ceil((enough - total) / 50) * 50} more {noun}."
    else:
        yield f"Estimate: no threshold meets this target, so more {noun} are unlikely to help."


def plan_test(tuning: Tallies, max_error: float, delta: float, test_units: int) -> TestPlan:
    """Of the Ks that should pass, the one that promises the most claims. A smaller K covers fewer replies,
    but lets each count for more. The start is the threshold that is likeliest to pass."""
    needed = evidence_needed(delta) / test_units
    limits = np.quantile(np.maximum(tuning.claims[-1], 1), _SHARES_COVERED, method="inverted_cdf")
    promised = {}
    for max_claims in sorted(set(limits.astype(int).tolist()), reverse=True):
        growth = _growth(tuning, max_error, max_claims)
        plan = TestPlan(max_claims, int(growth.argmax()), float(growth.max()))
        shown = tuning.within(max_claims)[0].sum(axis=1)
        promised[plan] = shown[growth >= needed].max() if plan.growth >= _COMFORT * needed else 0
    return max(promised, key=lambda plan: (promised[plan], plan.growth))


def loosest_passing(
    test: Tallies, plan: TestPlan, max_error: float, delta: float, slack: Floats | float = 0
) -> int | None:
    """Stopping at the first failure is what lets every threshold be tested at the whole of δ.

    The test counts a popular prompt once, so a threshold also fails where the whole sample has no `slack`.
    """
    if plan.max_claims == 1 and test.units == len(test.groups):
        shown, wrong = (counts.sum(axis=1) for counts in test.within(1))
        passes = binom.cdf(wrong, shown, max_error) <= delta
    else:
        log_wealth = np.log1p(test.gains(max_error, plan.max_claims)[..., None] * _BETS).sum(axis=1)
        passes = logsumexp(log_wealth, axis=1) >= evidence_needed(delta)
    passed = int(np.cumprod((passes & (slack >= 0))[plan.start :]).sum())
    return plan.start + passed - 1 if passed else None


def target_within_reach(tuning: Tallies, delta: float, test_units: int) -> float | None:
    """An estimate: the lowest, in whole percent, that a test of this size should pass."""
    for percent in range(1, 100):
        needed = units_needed(plan_test(tuning, percent / 100, delta, test_units), delta)
        if needed and needed <= test_units:
            return percent / 100
    return None


def units_needed(plan: TestPlan, delta: float) -> int | None:
    """An estimate, for the test part. None where no threshold seems to meet the target at all."""
    return math.ceil(evidence_needed(delta) / plan.growth) if plan.growth > 0 else None


def _growth(tuning: Tallies, max_error: float, max_claims: int) -> Floats:
    """How fast the evidence would grow for each threshold, at its best bet."""
    gains = tuning.gains(max_error, max_claims)
    # An imagined wrong claim keeps a lucky streak among a few answers from looking best.
    gains = np.column_stack([gains, np.full(len(gains), -1 / max_claims)])
    growth: Floats = np.log1p(gains[..., None] * _BETS).mean(axis=1).max(axis=1)
    return growth
