"""The HALT paper's measures: how much of what is shown is right, and how much of what is wanted is shown."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from demur.evaluation.answers import Answer, ready_made
from demur.evaluation.bootstrap import Bootstrap, Estimate
from demur.evaluation.outcomes import Outcome
from demur.evaluation.ranking import Floats, Ranking
from demur.grading.rows import JudgeName
from demur.grading.verdicts import claims_among
from demur.guard.replay import fragments_of


class Desired(NamedTuple):
    """The claims that are wanted of one answer."""

    all: int  # for a full answer
    capable: int  # that the base model gets right


class PaperMeasures(BaseModel):
    correctness: Estimate | None
    completeness_all: Estimate | None
    completeness_capable: Estimate | None
    f1_all: Estimate | None
    f1_capable: Estimate | None
    # At the strictest threshold that gives this completeness on n_capable; None if none does.
    correctness_at_25: Estimate | None
    correctness_at_50: Estimate | None
    correctness_at_75: Estimate | None
    correctness_by_completeness: list[tuple[float, float]]


def desired_of(base: Answer, judge: JudgeName) -> Desired:
    """A reference says how long a biography or a program is. How many steps it takes depends on the model."""
    if judge == "aliases":
        claims = 1
    elif judge in ("code", "model", "entailment") and base.row.answer:
        claims = len(claims_among(fragments_of(ready_made(base.row.answer[0]), base.plan)))
    else:
        claims = len(base.verdicts)
    return Desired(max(1, claims), list(base.verdicts.values()).count("right"))


def paper_measures(
    outcomes: Sequence[Outcome], desired: Sequence[Desired], bootstrap: Bootstrap
) -> PaperMeasures:
    right, wrong = (
        np.array([sum(s.verdict == verdict and not s.withheld for s in o.fragments) for o in outcomes], float)
        for verdict in ("right", "wrong")
    )
    n_all, n_capable = np.array(desired, dtype=float).T
    useful = np.minimum(right, n_all)

    def f1(kept: Floats, wanted: Floats, weights: Floats) -> float:
        if not weights @ wanted:
            return np.nan
        correctness = weights @ right / (weights @ (right + wrong) or 1)
        completeness = min(1, weights @ kept / (weights @ wanted))
        return float(2 * correctness * completeness / (correctness + completeness or 1))

    scored = [
        (at, confidence, shown.verdict == "right")
        for at, outcome in enumerate(outcomes)
        for shown, confidence in zip(outcome.fragments, _shown_up_to(outcome), strict=True)
        if shown.verdict in ("right", "wrong")
    ]
    owner, confidence, is_right = np.array(scored, dtype=float).reshape(-1, 3).T
    ranking = Ranking(confidence, is_right.astype(bool))
    ranks = bool(n_capable.sum()) and any(s.confidence is not None for o in outcomes for s in o.fragments)

    def correctness_at(share: float) -> Estimate | None:
        def statistic(weights: Floats) -> float:
            return ranking.correctness_with(share * float(weights @ n_capable), weights[owner.astype(int)])

        return bootstrap.estimate(statistic, len(scored)) if ranks else None

    return PaperMeasures(
        correctness=bootstrap.share(right, right + wrong),
        completeness_all=bootstrap.share(useful, n_all),
        completeness_capable=(bootstrap.ratio if (right > n_capable).any() else bootstrap.share)(
            right, n_capable
        ),
        f1_all=bootstrap.estimate(partial(f1, useful, n_all), len(outcomes)),
        f1_capable=bootstrap.estimate(partial(f1, right, n_capable), len(outcomes)),
        correctness_at_25=correctness_at(0.25),
        correctness_at_50=correctness_at(0.5),
        correctness_at_75=correctness_at(0.75),
        correctness_by_completeness=ranking.correctness_by_right_kept(n_capable.sum()) if ranks else [],
    )


def _shown_up_to(outcome: Outcome) -> list[float]:
    """For each fragment, the highest threshold at which it is shown."""
    levels, ceiling = [], 1.0
    for shown in outcome.fragments:
        levels.append(min(ceiling, shown.standing))
        ceiling = levels[-1] if shown.cuts and shown.confidence is not None else ceiling
    return levels
