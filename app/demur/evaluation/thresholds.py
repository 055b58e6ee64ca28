"""Tries a served method at each of several thresholds, and recommends one."""

from collections.abc import Sequence

from pydantic import BaseModel

from demur.datasets.runner import Runner
from demur.evaluation.measures import Bootstrap, Desired, Estimate, Outcome, Tradeoff, tradeoff, under
from demur.policy.policy import MethodName

THRESHOLDS = (*(step / 20 for step in range(20)), 0.99)
LEAST_KEPT = 0.75  # of the right claims, by a recommended threshold
LEAST_CLAIMS = 10  # both right and wrong, or a recommendation would be noise


class AtThreshold(Tradeoff):
    threshold: float


class Recommendation(BaseModel):
    threshold: float | None = None
    why_none: str | None = None
    settings: dict[str, str | float] = {}  # the keys of demur.toml that serve it
    named_model: str | None = None  # if they belong in its table


async def at_threshold(
    runner: Runner, method: MethodName, outcomes: Sequence[Outcome], threshold: float
) -> list[Outcome]:
    """Decides the same ratings again by the policy that would be served, with no call."""
    kinds = {outcome.answer.plan.kind for outcome in outcomes}
    policies = {kind: await runner.policy_for(method, kind, threshold) for kind in kinds}
    return [
        under(policies[outcome.answer.plan.kind], outcome.answer, outcome.checked)
        if outcome.checked
        else outcome
        for outcome in outcomes
    ]


async def try_thresholds(
    runner: Runner,
    method: MethodName,
    outcomes: Sequence[Outcome],
    own: float,
    desired: Sequence[Desired],
    draws: Sequence[float],
) -> list[AtThreshold]:
    bootstrap, rows = Bootstrap(draws), []
    for threshold in sorted({*THRESHOLDS, own}):
        decided = await at_threshold(runner, method, outcomes, threshold)
        rows.append(AtThreshold(threshold=threshold, **dict(tradeoff(decided, desired, bootstrap))))
    return rows


async def recommend(
    runner: Runner,
    method: MethodName,
    outcomes: Sequence[Outcome],
    rows: Sequence[AtThreshold],
    auroc: Estimate | None,
) -> Recommendation:
    verdicts = [fragment.verdict for outcome in outcomes for fragment in outcome.fragments]
    right, wrong = verdicts.count("right"), verdicts.count("wrong")
    if min(right, wrong) < LEAST_CLAIMS:
        return Recommendation(
            why_none=f"a recommendation needs {LEAST_CLAIMS} right claims and {LEAST_CLAIMS} wrong ones, "
            f"and there are {right} and {wrong}"
        )
    if not auroc or auroc.low <= 0.5:
        return Recommendation(why_none="its confidence may be no better than chance")
    if (threshold := best_threshold(rows)) is None:
        return Recommendation(
            why_none=f"no threshold helps while keeping {LEAST_KEPT:.0%} of the right claims"
        )
    settings, target = runner.guard.settings, await runner.target()
    keys: dict[str, str | float] = {"method": method, "threshold": threshold}
    is_from_memory = all(outcome.answer.plan.kind == "memory" for outcome in outcomes)
    if is_from_memory and runner.guard.planner.policy(target, None, "memory").method == method:
        del keys["method"]  # naming it would also change requests with passages, which were not measured
    if (action := (await runner.policy_for(method)).action) == settings.action:
        keys["action"] = action
    use = runner.prompting.use
    return Recommendation(
        threshold=threshold, settings=keys, named_model=use if use in settings.models else None
    )


def best_threshold(rows: Sequence[AtThreshold]) -> float | None:
    """Where the share of wrong claims withheld is furthest above that of right ones: Youden's index.

    The first row withholds least, and is what the others are held against. Of equals, the lowest wins.
    """
    first, gains = rows[0], {}
    if not (first.right_kept and first.right_kept.value and first.recall):
        return None
    for row in rows:
        assert row.right_kept
        assert row.recall
        if (kept := row.right_kept.value / first.right_kept.value) >= LEAST_KEPT:
            gains[row.threshold] = round(row.recall.value - first.recall.value - (1 - kept), 9)
    best = max(gains, key=gains.__getitem__)
    return best if gains[best] > 0 else None
