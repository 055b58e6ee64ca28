"""Rates the sentences of a long answer, by weights that ship and serve any model.

A name or a number that is very unlikely tells against itself. Otherwise a wrong sentence shows less in any
one token than in how widely the model spread its bets, there and in the sentences before.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from demur.core.files import read_stored, shipped_folder
from demur.policy.decision import Rating
from demur.policy.profile import Linear
from demur.signals.base import Assessment, Signal
from demur.signals.logprob import TOP_LOGPROBS, TokenDoubts
from demur.text.claims import Claim
from demur.text.spans import SpanKind

LONG_FEATURES = ("spread", "doubt_so_far", "numbers", "value_doubt", "tokens", "is_first")
_LEAST_WORDS = 6
_MAX_DOUBT = 10.0  # so that no one token outweighs all else
_BY_ITSELF = 0.05  # under this confidence, a fact is doubtful whatever its sentence's is
_BLAMED = 3  # spans at most, and one for every two that the sentence has


@cache
def shipped_long_weights() -> Linear:
    return read_stored(shipped_folder("models") / "long_answers.json", Linear)


class LongAnswerReader:
    """One instance follows one choice."""

    def __init__(self) -> None:
        self._doubt_sum = 0.0
        self._count = 0
        self._calculates = False

    def features(self, claim: Claim) -> dict[str, float] | None:
        """None for a claim that these weights are not for: a short answer, a step of a sum, or code."""
        if not (claim.is_prose and claim.spans and claim.tokens):
            return None
        doubts, tokens = TokenDoubts(claim), [placed.token for placed in claim.tokens]
        self._doubt_sum -= sum(max(token.logprob, -_MAX_DOUBT) for token in tokens) / len(tokens)
        self._count += 1
        self._calculates |= "=" in claim.fragment.text
        listed = [token.rivals[:TOP_LOGPROBS] for token in tokens if len(token.rivals) >= TOP_LOGPROBS]
        is_statement = len(claim.words) >= _LEAST_WORDS and len(claim.spans) > len(claim.talk)
        if claim.is_answer or self._calculates or not (is_statement and listed):
            return None
        values = [
            span
            for span in claim.spans
            if span.kind in (SpanKind.NAME, SpanKind.NUMBER) and any(map(claim.is_new, span.words))
        ]
        return {
            "spread": 1
            - sum([math.exp(rival.logprob) for rivals in listed for rival in rivals]) / len(listed),
            "doubt_so_far": self._doubt_sum / self._count,
            "numbers": math.log1p(sum(span.kind is SpanKind.NUMBER for span in values)),
            "value_doubt": math.log1p(sum(sum(doubts.raw(span)) for span in values)),
            "tokens": math.log(len(tokens)),
            "is_first": self._count == 1,
        }


class WithLongAnswers:
    """A free signal, whose ratings of a long answer's sentences give way to those of the shipped weights."""

    def __init__(self, signal: Signal) -> None:
        self._signal = signal
        self._reader = LongAnswerReader()

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        found = await self._signal.assess(claims, reasoned)
        ratings = []
        for claim, own in zip(claims, found.ratings, strict=True):
            features = self._reader.features(claim)
            ratings.append(
                blamed(claim, own, shipped_long_weights().probability(features)) if features and own else own
            )
        return replace(found, ratings=ratings)


def blamed(claim: Claim, own: Sequence[Rating], confidence: float) -> list[Rating]:
    """The sentence's doubt goes to its least likely phrases together, since it is seldom only one."""
    ranked, facts = sorted(own, key=lambda rating: rating.confidence), claim.facts()
    count = min(_BLAMED, (len(ranked) + 1) // 2)
    blamed = [
        each.at(
            min(
                confidence if at < count else max(confidence, each.confidence, 0.5),
                each.confidence if each.confidence < _BY_ITSELF and each.span in facts else 1,
            )
        )
        for at, each in enumerate(ranked)
    ]
    return sorted(blamed, key=lambda rating: rating.span.start)
