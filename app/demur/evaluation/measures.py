"""A method's measures, each with a 95% interval from resampling whole groups of answers."""

from collections.abc import Callable, Sequence

import numpy as np
from pydantic import BaseModel
from scipy.stats import binomtest

from demur.evaluation.outcomes import Outcome
from demur.evaluation.ranking import Flags, Floats, Ranking

RESAMPLES = 1000


class Estimate(BaseModel):
    value: float
    low: float
    high: float
    n: int


class Measures(BaseModel):
    """None stands for one that has no meaning for the method, or nothing to count."""

    error: Estimate | None  # wrong claims, of those shown
    shown: Estimate | None
    right_kept: Estimate | None
    precision: Estimate | None  # wrong claims, of those withheld
    recall: Estimate | None  # withheld claims, of the wrong ones
    auroc: Estimate | None
    wrong_cut: Estimate | None
    calibration_error: Estimate | None
    calls: Estimate | None  # for each answer, besides its own
    tokens: Estimate | None
    error_by_coverage: list[tuple[float, float]]
    reliability: list[tuple[float, float, int]]


class Bootstrap:
    def __init__(self, draws: Sequence[float]) -> None:
        """Answers with the same draw are one group."""
        names, group = np.unique(draws, return_inverse=True)
        counts = np.random.default_rng(0).multinomial(len(names), [1 / len(names)] * len(names), RESAMPLES)
        self._weights = counts.astype(np.int16)[:, group]

    def estimate(self, statistic: Callable[[Floats], float], n: int) -> Estimate | None:
        """`statistic` takes a weight for each answer."""
        if np.isnan(value := statistic(np.ones(self._weights.shape[1]))):
            return None
        low, high = np.nanpercentile(
            [value, *(statistic(row.astype(float)) for row in self._weights)], [2.5, 97.5]
        )
        return Estimate(value=value, low=min(low, value), high=max(high, value), n=n)

    def ratio(self, parts: Floats, wholes: Floats) -> Estimate | None:
        return self.estimate(
            lambda w: float(w @ parts / total) if (total := w @ wholes) else np.nan, int(wholes.sum())
        )

    def share(self, parts: Floats, wholes: Floats) -> Estimate | None:
        """Never narrower than Wilson's interval, since resampling sees no doubt in 0 of 10."""
        if not (estimate := self.ratio(parts, wholes)):
            return None
        hits, trials = int(parts.sum()), estimate.n
        if hits in (0, trials):  # nothing shows how far an answer's claims go together, so they count as one
            trials = int(np.count_nonzero(wholes))
            hits = trials if hits else 0
        wilson = binomtest(hits, trials).proportion_ci(method="wilson")
        return estimate.model_copy(
            update={"low": min(estimate.low, wilson.low), "high": max(estimate.high, wilson.high)}
        )


def measure(outcomes: Sequence[Outcome], right_before: Sequence[int], draws: Sequence[float]) -> Measures:
    """Over the claims that the judge scored. `right_before` counts those of each unchanged answer."""
    scored = [
        (at, s) for at, o in enumerate(outcomes) for s in o.fragments if s.verdict in ("right", "wrong")
    ]
    owner = np.array([at for at, _ in scored], dtype=int)
    right = np.array([s.verdict == "right" for _, s in scored], dtype=bool)
    shown = np.array([not s.withheld for _, s in scored], dtype=bool)
    checked = np.array([s.confidence is not None for _, s in scored], dtype=bool)
    # An unchecked claim is shown at any threshold, or in a failed reply at none.
    confidence = np.array(
        [float(not s.withheld) if s.confidence is None else s.confidence for _, s in scored]
    )

    def count(flags: Flags) -> Floats:
        return np.bincount(owner, flags, len(outcomes)).astype(float)

    bootstrap, each, before = Bootstrap(draws), np.ones(len(outcomes)), np.array(right_before, dtype=float)
    ranking, calibration = Ranking(confidence, right), Ranking(confidence[checked], right[checked])
    ranks, is_rewritten = bool(checked.any()), not np.array_equal(count(right), before)
    withholds = ranks or not shown.all()
    return Measures(
        error=bootstrap.share(count(shown & ~right), count(shown)),
        shown=bootstrap.share(count(shown), count(shown | ~shown)),
        right_kept=(bootstrap.ratio if is_rewritten else bootstrap.share)(count(shown & right), before),
        precision=bootstrap.share(count(~shown & ~right), count(~shown)),
        recall=bootstrap.share(count(~shown & ~right), count(~right)) if withholds else None,
        auroc=bootstrap.estimate(lambda w: ranking.auroc(w[owner]), len(scored)) if ranks else None,
        wrong_cut=bootstrap.estimate(lambda w: ranking.wrong_cut(w[owner]), int((~right).sum()))
        if ranks
        else None,
        calibration_error=bootstrap.estimate(
            lambda w: calibration.calibration_error(w[owner[checked]]), int(checked.sum())
        ),
        calls=bootstrap.ratio(np.array([outcome.calls for outcome in outcomes], dtype=float), each),
        tokens=bootstrap.ratio(np.array([outcome.tokens for outcome in outcomes], dtype=float), each),
        error_by_coverage=ranking.error_by_coverage() if ranks else [],
        reliability=calibration.reliability(),
    )
