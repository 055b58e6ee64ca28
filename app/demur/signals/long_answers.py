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
from demur.policy.policy import with_odds_times
from demur.policy.profile import Linear
from demur.signals.base import Assessment, Signal
from demur.signals.logprob import TOP_LOGPROBS, TokenDoubts
from demur.text.claims import Claim
from demur.text.spans import SpanKind

LONG_FEATURES = ("spread", "doubt_so_far", "numbers", "value_doubt", "tokens", "is_first")
_MAX_DOUBT = 10.0  # so that no one token outweighs all else
_LEAST_WORDS = 6
_BY_ITSELF = 0.05  # under this confidence, a fact is doubtful whatever its sentence's is
_SHARE_OF_DOUBT = 0.25  # of the most doubted span's, under which another is no suspect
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
        tokens = [placed.token for placed in claim.tokens]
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
        doubts = TokenDoubts(claim)
        inside = sum([math.exp(logprob) for rivals in listed for _, logprob in rivals]) / len(listed)
        return {
            "spread": 1 - inside,
            "doubt_so_far": self._doubt_sum / self._count,
            "numbers": math.log1p(sum(span.kind is SpanKind.NUMBER for span in values)),
            "value_doubt": math.log1p(sum(sum(doubts.raw(span)) for span in values)),
            "tokens": math.log(len(tokens)),
            "is_first": self._count == 1,
        }


class WithLongAnswers:
    """A free signal, whose ratings of a long answer's sentences give way to those of the shipped weights."""

    def __init__(self, signal: Signal, even_odds: float = 0.5) -> None:
        """`even_odds` is the confidence, on the signal's scale, of a sentence as likely wrong as right."""
        self._signal = signal
        self._odds = even_odds / (1 - even_odds)
        self._reader = LongAnswerReader()

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        found = await self._signal.assess(claims, reasoned)
        ratings = []
        for claim, own in zip(claims, found.ratings, strict=True):
            if (features := self._reader.features(claim)) and own:
                own = blamed(
                    claim, own, with_odds_times(shipped_long_weights().probability(features), self._odds)
                )
            ratings.append(own)
        return replace(found, ratings=ratings)


def blamed(claim: Claim, own: Sequence[Rating], confidence: float) -> list[Rating]:
    """The sentence's doubt goes to its least likely phrases together, since it is seldom only one."""
    ranked, facts = sorted(own, key=lambda rating: rating.confidence), claim.facts()
    most = ranked[: min(_BLAMED, (len(ranked) + 1) // 2)]
    suspects = [each.span for each in most if each.confidence <= ranked[0].confidence ** _SHARE_OF_DOUBT]
    at_fault = [span for span in suspects if span in facts or any(word.is_opaque for word in span.words)]
    ratings = [
        each.at(
            min(
                confidence if each.span in at_fault else max(confidence, each.confidence, 0.5),
                each.confidence if each.confidence < _BY_ITSELF and each.span in facts else 1,
            )
        )
        for each in own
    ]
    if not at_fault:  # markers on scattered everyday words would leave a riddle
        words = sorted((word for span in suspects for word in span.words), key=lambda word: word.start)
        ratings.append(Rating(claim.stretch(words), confidence))
    return ratings
