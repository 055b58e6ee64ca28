"""Whether the passages that a request brings support a fragment."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Protocol

from demur.core.errors import CheckError, ContextLengthError
from demur.engines.protocol import Entailment
from demur.policy.decision import Rating
from demur.signals.asking import Asker, Spending
from demur.signals.passage_index import index_of
from demur.signals.protocol import Assessment
from demur.text.claims import Claim
from demur.text.lexicon import Role
from demur.text.passages import beside_sources
from demur.text.targets import spans_to_rate

MAX_PIECES = 2  # for one fragment
SUPPORTED = 0.5  # no further piece is tried
ENTAILMENT_PIECE = 900  # characters: such models learn from premises of a sentence or two
_MIN_PIECE = 150
_TERSE = 4  # an answer of so few words says nothing without its question
_MAX_QUESTION = 300


class Support(Protocol):
    piece_length: int

    async def probability(self, passage: str, statement: str) -> float: ...


@dataclass
class AskedSupport:
    asker: Asker
    piece_length: int = 6000

    async def probability(self, passage: str, statement: str) -> float:
        prompt = self.asker.prompts.render("grounding", passage=passage, statement=statement)
        return await self.asker.yes_against_no(prompt)


@dataclass
class EntailedSupport:
    entailment: Entailment
    spending: Spending
    piece_length: int = ENTAILMENT_PIECE

    async def probability(self, passage: str, statement: str) -> float:
        self.spending.start_call()
        probability, tokens = await self.entailment.entails(passage, statement)
        self.spending.tokens += tokens
        return probability


class GroundingSignal:
    waits_for_reply = False

    def __init__(self, support: Support, passages: Sequence[str], question: str) -> None:
        self._support = support
        self._index = index_of(passages, support.piece_length)
        self._question = beside_sources(question)[-_MAX_QUESTION:]

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        return Assessment([await self._rate(claim) for claim in claims])

    async def _rate(self, claim: Claim) -> list[Rating]:
        if not (spans := spans_to_rate(claim)):
            return []
        statement = claim.fragment.text[claim.fragment.lead :].strip()
        if claim.is_answer and len(claim.words) <= _TERSE:
            statement = f"{self._question} {statement}"
        _, stems = await self._index.read()
        confidence = await self._supported(statement)
        # The fault is most likely in a phrase that no passage has.
        foreign = [
            span
            for span in spans
            if any(word.role is not Role.FUNCTION and word.stem not in stems for word in span.words)
        ]
        return [Rating(span, confidence) for span in foreign or spans]

    async def _supported(self, statement: str) -> float:
        pieces, _ = await self._index.read()
        best = 0.0
        try:
            for piece in islice(pieces.bearing_on(statement), MAX_PIECES):
                best = max(best, await self._support.probability(piece, statement))
                if best >= SUPPORTED:
                    break
        except ContextLengthError:
            if pieces.length < 2 * _MIN_PIECE:
                raise CheckError("A fragment is too long to check against the passages.") from None
            self._index = index_of(self._index.passages, pieces.length // 2)
            return await self._supported(statement)
        return best
