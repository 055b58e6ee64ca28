"""The method `profile`: the probability that a fragment is right, from features weighed for one model.

Profiles hold weights for these. A change to one, or to the `logprob` signal under it, needs a new version.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Protocol

from demur.policy.decision import Rating, weakest_of
from demur.policy.policy import Kind, MethodName
from demur.policy.profile import Profile, logit
from demur.policy.report import Note
from demur.signals.base import Assessment, Signal
from demur.signals.checker import BudgetSpentError
from demur.signals.logprob import LogprobSignal, TokenDoubts
from demur.text.claims import Claim, spans_to_rate
from demur.text.lexicon import Role
from demur.text.spans import Span, SpanKind

FEATURE_VERSION = 2
# Few, so that what is learned from short answers carries over to the sentences of a long one.
GENERAL_FEATURES = ("doubt", "log_doubt", "calculations", "unsure")
FEATURES = (
    *GENERAL_FEATURES,
    *("fact_doubt", "spelling", "lead_doubt", "closing", "total_doubt"),
    *("is_name", "is_term", "is_echo", "new_words", "question_words", "has_passage"),
)
FEATURES_OF: dict[Kind, tuple[str, ...]] = {
    "memory": FEATURES,
    "passages": ("support",),
    "fields": ("field",),
}

_MAX_DOUBT = 10.0  # so that no one token outweighs all else
_CALCULATION = re.compile(r"\d\W{0,2} ?[-+*/x×÷] ?\W?\d[^=\n]{0,60}=")

_LEAST = 1e-9


Reading = tuple[list[Rating], dict[str, float]]  # a claim's ratings by a free method, and its features


class FreeEvidence(Protocol):
    """What a profile's free stage weighs. One instance follows one choice."""

    note: Note | None

    async def readings(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> list[Reading]: ...


class NoEvidence:
    note: Note | None = None

    async def readings(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> list[Reading]:
        return [([Rating(span, 0.5) for span in spans_to_rate(claim)], {}) for claim in claims]


class SignalEvidence:
    """A free signal's confidence, as the one feature of a kind of request."""

    note: Note | None = None

    def __init__(self, signal: Signal, kind: Kind) -> None:
        self._signal = signal
        (self._feature,) = FEATURES_OF[kind]

    async def readings(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> list[Reading]:
        assessment = await self._signal.assess(claims, reasoned)
        self.note = assessment.note
        return [
            (list(each), {self._feature: logit(weakest_of(each))} if each else {})
            for each in assessment.ratings
        ]


class FeatureReader:
    note: Note | None = None

    def __init__(self) -> None:
        self._logprob = LogprobSignal()
        self._calculations = 0

    async def readings(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> list[Reading]:
        self._logprob.remember(reasoned)
        return [self.read(claim) if claim.spans else ([], {}) for claim in claims]

    def read(self, claim: Claim) -> Reading:
        """A claim that is no answer has only the general features."""
        doubts = TokenDoubts(claim)
        ratings = self._logprob.rate(claim, doubts)
        doubt = -math.log(max(weakest_of(ratings), math.exp(-_MAX_DOUBT)))
        self._calculations += (
            claim.is_prose and "=" in (text := claim.fragment.text) and bool(_CALCULATION.search(text))
        )
        general = {
            "doubt": doubt,
            "log_doubt": math.log(doubt + 0.05),
            "calculations": math.log1p(self._calculations),
            "unsure": -math.log(max(claim.unsure.confidence, math.exp(-_MAX_DOUBT))) if claim.unsure else 0,
        }
        if not claim.is_answer:
            return ratings, general
        facts = claim.facts()
        fact = facts[0] if facts else ratings[0].span
        fact_doubts = doubts.raw(fact)
        lead = [
            -placed.token.logprob
            for placed in claim.tokens
            if placed.end <= claim.fragment.start + fact.start
        ]
        return ratings, general | {
            "fact_doubt": min(max(fact_doubts, default=0), _MAX_DOUBT),
            "spelling": min(sum(fact_doubts[1:]), _MAX_DOUBT) if fact.kind is SpanKind.NAME else 0,
            "lead_doubt": min(max(lead, default=0), _MAX_DOUBT),
            "total_doubt": math.log1p(sum(min(-placed.token.logprob, _MAX_DOUBT) for placed in claim.tokens)),
            "new_words": math.log1p(
                sum(claim.is_new(w) and w.role is not Role.FUNCTION for w in claim.words)
            ),
            "question_words": math.log1p(sum(map(str.isalnum, claim.given))),
            "has_passage": float(not claim.given),
            "closing": min(-claim.tokens[-1].token.logprob, _MAX_DOUBT),
            "is_name": float(fact.kind is SpanKind.NAME),
            "is_term": float(fact.kind is SpanKind.TERM),
            "is_echo": float(not facts),
        }


class ProfileSignal:
    def __init__(self, profile: Profile, evidence: FreeEvidence, costly: Mapping[MethodName, Signal]) -> None:
        """Without its `costly` signals, the profile's free stage decides alone."""
        self._free = profile.free
        self._stage = profile.costly if costly else None
        self._evidence = evidence
        self._costly = costly

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        readings = await self._evidence.readings(claims, reasoned)
        free = [
            _shared_out(self._free.probability(features, is_answer=claim.is_answer), ratings)
            if ratings
            else []
            for claim, (ratings, features) in zip(claims, readings, strict=True)
        ]
        if not (stage := self._stage):
            return Assessment(free, note=self._evidence.note)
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
            ratings = {
                name: [each._replace(reason=name) for each in assessment.ratings[at] or free[at]]
                for name, assessment in found.items()
            }
            confidences = {name: weakest_of(rated) for name, rated in ratings.items()}
            free[at] = _shared_out(
                stage.probability(weakest_of(free[at]), confidences), free[at], *ratings.values()
            )
        return Assessment(free, note=self._evidence.note)


def _shared_out(confidence: float, *opinions: Sequence[Rating]) -> list[Rating]:
    """The most doubted span gets the fragment's confidence, and one with half its doubt the root of that."""
    doubts: dict[Span, float] = {}
    weakest: dict[Span, Rating] = {}  # whose reason stands
    for rating in (rating for ratings in opinions for rating in ratings):
        doubts[rating.span] = doubts.get(rating.span, _LEAST) - math.log(max(rating.confidence, _LEAST))
        if rating.confidence < weakest.setdefault(rating.span, rating).confidence:
            weakest[rating.span] = rating
    worst = max(doubts.values())
    return [weakest[span].at(confidence ** (doubt / worst)) for span, doubt in doubts.items()]
