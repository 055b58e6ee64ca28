"""Once a reply's calls are spent, its logprobs decide."""

import math
from collections.abc import Sequence

from demur.policy.decision import Rating
from demur.policy.policy import DEFAULT_THRESHOLDS, Method
from demur.policy.profile import logit
from demur.policy.threshold import with_odds_times
from demur.signals.asking import BudgetSpentError
from demur.signals.logprob import LogprobSignal
from demur.signals.protocol import Assessment, Signal
from demur.text.claims import Claim


class WithinBudget:
    def __init__(self, signal: Signal, method: Method) -> None:
        self.waits_for_reply = signal.waits_for_reply
        self._signal = signal
        self._free = LogprobSignal()
        # The threshold is on the method's scale, so the two defaults are made to meet.
        self._odds = math.exp(logit(DEFAULT_THRESHOLDS[method]) - logit(DEFAULT_THRESHOLDS["logprob"]))

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        self._free.remember(reasoned)
        try:
            return await self._signal.assess(claims, reasoned)
        except BudgetSpentError:
            ratings = [
                [Rating(span, with_odds_times(free, self._odds)) for span, free in self._free.rate(claim)]
                for claim in claims
            ]
            return Assessment(ratings, note="budget_spent")
