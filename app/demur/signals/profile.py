"""The probability that a fragment is right, by a profile. Costly signals are asked only where it is open."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from demur.policy.decision import Rating, weakest_of
from demur.policy.profile import Costly, Profile
from demur.signals.asking import BudgetSpentError
from demur.signals.features import FeatureReader
from demur.signals.protocol import Assessment, Signal
from demur.text.claims import Claim
from demur.text.targets import spans_to_rate

_LEAST = 1e-9


class ProfileSignal:
    def __init__(self, profile: Profile, costly: Mapping[Costly, Signal]) -> None:
        """Without its `costly` signals, the profile's free stage decides alone."""
        self.waits_for_reply = any(signal.waits_for_reply for signal in costly.values())
        self._free = profile.free
        self._stage = profile.costly if costly else None
        self._costly = costly
        self._features = FeatureReader() if profile.free.features else None

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        if self._features:
            self._features.remember(reasoned)
        free = [self._rate_freely(claim) for claim in claims]
        if not (stage := self._stage):
            return Assessment(free)
        # A signal still reads a claim that is settled, as context, but finds nothing in it to rate.
        asked = [
            claim if ratings and stage.is_open(weakest_of(ratings)) else replace(claim, spans=())
            for claim, ratings in zip(claims, free, strict=True)
        ]
        try:
            found = {name: await signal.assess(asked, reasoned) for name, signal in self._costly.items()}
        except BudgetSpentError:
            return Assessment(free, note="budget_spent")
        for at in (at for at, claim in enumerate(asked) if claim.spans):
            ratings = {name: assessment.ratings[at] for name, assessment in found.items()}
            confidences = {name: weakest_of(rated) for name, rated in ratings.items()}
            free[at] = _shared_out(
                stage.probability(weakest_of(free[at]), confidences), free[at], *ratings.values()
            )
        return Assessment(free)

    def _rate_freely(self, claim: Claim) -> list[Rating]:
        if not claim.spans:
            return []
        if self._features:
            ratings, features = self._features.read(claim)
        else:
            ratings, features = [Rating(span, 0.5) for span in spans_to_rate(claim)], {}
        return _shared_out(self._free.probability(features, is_answer=claim.is_answer), ratings)


def _shared_out(confidence: float, *opinions: Sequence[Rating]) -> list[Rating]:
    """The most doubted span gets the fragment's confidence, and one with half its doubt the root of that."""
    doubts = dict.fromkeys((span for ratings in opinions for span, _ in ratings), _LEAST)
    for span, rated in (rating for ratings in opinions for rating in ratings):
        doubts[span] -= math.log(max(rated, _LEAST))
    worst = max(doubts.values())
    return [Rating(span, confidence ** (doubt / worst)) for span, doubt in doubts.items()]
