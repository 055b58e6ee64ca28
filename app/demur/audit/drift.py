"""Whether confidences have moved away from those that a profile was fitted on."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate

from demur.audit.population import BINS, bin_of
from demur.policy.profile import Confidences

_LEAST_GAP = 0.1  # in a long record, any difference at all would be significant
_CRITICAL = 1.63  # Kolmogorov and Smirnov's, at 1%
MIN_REPLIES = 30


@dataclass(slots=True)
class Spread:
    replies: int = 0
    counts: Counter[int] = field(default_factory=Counter)

    def add(self, confidences: Iterable[float]) -> None:
        """Of one reply. Its claims are alike, so they count as one piece of evidence."""
        bins = list(map(bin_of, confidences))
        self.replies += bool(bins)
        self.counts.update(bins)

    def stored(self) -> Confidences | None:
        if not self.replies:
            return None
        under = accumulate(self.counts[level] for level in range(BINS - 1))
        shares = [round(count / self.counts.total(), 4) for count in under]
        return Confidences(replies=self.replies, shares_under=shares)


@dataclass(frozen=True, slots=True)
class Drift:
    has_moved: bool
    level: float  # the confidence at which the two differ most
    share_under: float
    fitted_share_under: float


def drift_from(fitted: Confidences, served: Confidences) -> Drift:
    pairs = list(zip(served.shares_under, fitted.shares_under, strict=True))
    at = max(range(len(pairs)), key=lambda at: abs(pairs[at][0] - pairs[at][1]))
    noise = _CRITICAL * math.sqrt(1 / fitted.replies + 1 / served.replies)
    return Drift(abs(pairs[at][0] - pairs[at][1]) > max(noise, _LEAST_GAP), (at + 1) / BINS, *pairs[at])
