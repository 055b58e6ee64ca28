"""95% intervals, from resampling whole groups of answers."""

from collections.abc import Callable, Sequence

import numpy as np
from pydantic import BaseModel
from scipy.stats import binomtest

from demur.evaluation.ranking import Floats

RESAMPLES = 1000


class Estimate(BaseModel):
    value: float
    low: float
    high: float
    n: int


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
