"""Grades a claim by whether a reference entails it, for a machine with no capable model to ask."""

from collections.abc import Sequence

from demur.core.errors import ContextLengthError
from demur.engines.protocol import Entailment
from demur.grading.rows import Row
from demur.grading.verdicts import Verdict, Verdicts, claims_among
from demur.signals.grounding import ENTAILMENT_PIECE, SUPPORTED
from demur.text.claims import Claim
from demur.text.passages import Pieces

_SHORT = 200  # a reference of fewer characters is an answer, which means little without its question


class EntailmentJudge:
    def __init__(self, entailment: Entailment) -> None:
        self._entailment = entailment

    async def grade(self, row: Row, question: str, fragments: Sequence[Claim]) -> Verdicts:
        references = row.answer or row.passages
        return {
            at: await self.verdict(row.question or question, references, fragments[at].fragment.text)
            for at in claims_among(fragments)
            if references
        }

    async def verdict(self, question: str, references: Sequence[str], statement: str) -> Verdict:
        for reference in references:
            premise = f"{question} {reference}" if len(reference) < _SHORT else reference
            piece = next(Pieces([premise], ENTAILMENT_PIECE).bearing_on(statement))
            try:
                probability, _ = await self._entailment.entails(piece, statement.strip())
            except ContextLengthError:
                return "unscored"
            if probability >= SUPPORTED:
                return "right"
        return "wrong"
