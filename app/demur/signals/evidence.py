"""What the costly signals said of one choice, kept so that it can be decided again with no call."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from demur.policy.decision import Rating
from demur.policy.profile import Costly
from demur.signals.asking import BudgetSpentError
from demur.signals.protocol import Assessment, Signal
from demur.text.claims import Claim
from demur.text.targets import spans_to_rate

SpanRatings = dict[tuple[int, int], float]  # by where the span starts and ends in its fragment


@dataclass(slots=True)
class Evidence:
    ratings: dict[tuple[Costly, int], SpanRatings] = field(default_factory=dict)  # by the fragment's start
    uncertainty: float | None = None  # as the model stated it
    replies: dict[Costly, list[str]] = field(default_factory=dict)  # of the model that was asked


class Noted:
    def __init__(self, name: Costly, signal: Signal, evidence: Evidence) -> None:
        self.waits_for_reply = signal.waits_for_reply
        self._name = name
        self._signal = signal
        self._evidence = evidence

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        assessment = await self._signal.assess(claims, reasoned)
        for claim, ratings in zip(claims, assessment.ratings, strict=True):
            if ratings:
                noted = {(span.start, span.end): confidence for span, confidence in ratings}
                self._evidence.ratings[self._name, claim.fragment.start] = noted
        if assessment.uncertainty is not None:
            self._evidence.uncertainty = assessment.uncertainty
        return assessment


class Recalled:
    """Where the signal was not asked, it is as if the budget had been spent."""

    def __init__(self, name: Costly, evidence: Evidence) -> None:
        self.waits_for_reply = name == "taa"
        self._name = name
        self._evidence = evidence

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        stated = self._evidence.uncertainty if self._name == "taa" else None
        return Assessment([self._ratings(claim) for claim in claims], stated)

    def _ratings(self, claim: Claim) -> list[Rating]:
        noted = self._evidence.ratings.get((self._name, claim.fragment.start), {})
        spans = spans_to_rate(claim)
        ratings = [
            Rating(span, noted[span.start, span.end]) for span in spans if (span.start, span.end) in noted
        ]
        if spans and not ratings:
            raise BudgetSpentError
        return ratings
