"""Decides, a fragment at a time, which spans of a reply are doubtful."""

from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

from demur.policy.policy import Policy, adapted_threshold
from demur.policy.report import Reason, ReportedSpan, Source
from demur.policy.withheld import WithheldText
from demur.text.abstention import Unsure, abstention_in
from demur.text.claims import Claim, spans_to_rate
from demur.text.markdown import BlockKind
from demur.text.spans import Span, SpanKind
from demur.text.statements import Quotation
from demur.text.stretches import overlapping

_SURE = Unsure(1.0)


class Rating(NamedTuple):
    span: Span
    confidence: float
    reason: Reason = "unlikely"  # if it turns out doubtful
    evidence: Quotation | None = None

    def at(self, confidence: float) -> "Rating":
        return Rating(self.span, confidence, self.reason, self.evidence)


def weakest_of(ratings: Sequence[Rating]) -> float:
    """A fragment's confidence."""
    return min(rating.confidence for rating in ratings)


@dataclass(slots=True)
class Mark:
    """A stretch of a fragment, with its confidence and the threshold that it met."""

    start: int
    end: int
    confidence: float
    threshold: float
    is_code: bool = False  # reported, and never rewritten
    by_model: bool = False  # a HALT adapter doubted it of its own accord
    stops: bool = False  # and did so by ending its reply
    reason: Reason = "unlikely"
    evidence: Quotation | None = None

    @property
    def doubtful(self) -> bool:
        return self.by_model or self.confidence < self.threshold

    @property
    def withheld(self) -> bool:
        return self.doubtful and not self.is_code

    def reported(self, offset: int = 0, *, withheld: bool, with_evidence: bool = True) -> ReportedSpan:
        start, end = offset + self.start, offset + self.end
        source: Source = "model" if self.by_model else "gateway"
        reason = "abstained" if self.by_model else self.reason if self.doubtful else None
        evidence = self.evidence.place if self.evidence and with_evidence else None
        return ReportedSpan(
            start, end, self.confidence, self.threshold, self.doubtful, source, withheld, reason, evidence
        )

    def joined(self, later: "Mark") -> "Mark":
        weaker = min(self, later, key=lambda mark: mark.confidence)
        return replace(
            weaker,
            start=self.start,
            end=max(self.end, later.end),
            is_code=self.is_code and later.is_code,
            by_model=self.by_model or later.by_model,
        )


class Decider:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._withheld: WithheldText[Mark] = WithheldText()
        self._total = 0.0
        self._count = 0
        self.weakest: float | None = None
        self.uncertainty: float | None = None

    def decide(self, claim: Claim, ratings: Sequence[Rating], stated_uncertainty: float | None) -> list[Mark]:
        """The fragment's marks, in order and apart. Without a stated U, the reply so far gives one."""
        if claim.value and (leaf := claim.fragment.leaf):
            at = len(claim.fragment.text) - len(leaf.raw)
            marks = self.decide(claim.value, ratings, stated_uncertainty)
            return [replace(m, start=at + leaf.place(m.start), end=at + leaf.place(m.end)) for m in marks]
        unsure, marks = claim.unsure or _SURE, []
        if unsure.did == "stop":
            phrase = abstention_in(claim.fragment.text, claim.fragment.lead)
            assert phrase
            threshold = self._threshold(unsure.confidence, stated_uncertainty)
            return [Mark(*phrase, unsure.confidence, threshold, by_model=True, stops=True)]
        # A threshold of 0 withholds nothing, whatever the model thinks.
        tagged = spans_to_rate(claim) if unsure.did == "tag" and self._policy.threshold else []
        if tagged:
            untagged = (rating for rating in ratings if rating.span not in tagged)
            ratings = [*untagged, *(Rating(span, unsure.confidence) for span in tagged)]
        if ratings:
            threshold = self._threshold(weakest_of(ratings), stated_uncertainty)
            for span, confidence, reason, evidence in ratings:
                is_code = span.kind is SpanKind.CODE
                marks.append(
                    Mark(
                        span.start,
                        span.end,
                        confidence,
                        threshold,
                        is_code,
                        span in tagged,
                        False,
                        reason,
                        evidence,
                    )
                )
                # Another thing's value is right where the reply comes to that thing.
                if marks[-1].withheld and reason != "contradicted":
                    self._withheld.add(claim, span, marks[-1])
        if unsure.did == "resume" and (claim.spans or not claim.is_lead_in):
            unrated = Mark(0, 0, unsure.confidence, self._policy.dial)
            weakest = min(marks, key=lambda mark: mark.confidence, default=unrated)
            if weakest.doubtful:  # the model was right to stop
                end = len(claim.fragment.text.rstrip())
                return [replace(weakest, start=claim.fragment.lead, end=end, by_model=True, stops=True)]
        wholes = [span for span in claim.spans if span.kind in (SpanKind.NAME, SpanKind.NUMBER)]
        wholes.sort(key=lambda span: span.start)
        has_code = any(mark.is_code for mark in marks)
        for start, end, original in self._withheld.repeats(claim):
            # Half a name would point at the other half.
            for span in overlapping(wholes, start, end):
                start, end = min(start, span.start), max(end, span.end)
            is_code = claim.fragment.kind is BlockKind.CODE
            if has_code and not is_code:  # the rest of inline code, or of a line of data, stays
                marks = [
                    mark for mark in marks if not (mark.is_code and mark.start < end and start < mark.end)
                ]
            marks.append(replace(original, start=start, end=end, is_code=is_code, reason="repeat"))
        return _apart(marks)

    def _threshold(self, confidence: float, stated_uncertainty: float | None) -> float:
        self._total += confidence
        self._count += 1
        self.weakest = confidence if self.weakest is None else min(self.weakest, confidence)
        self.uncertainty = 1 - self._total / self._count if stated_uncertainty is None else stated_uncertainty
        return adapted_threshold(self._policy.threshold, self.uncertainty, self._policy.k)


def _apart(marks: list[Mark]) -> list[Mark]:
    """Joins overlapping doubtful marks. A confident one gives way to any that is doubtful or shorter."""
    if all(first.start < first.end <= second.start for first, second in pairwise(marks)):
        return marks
    kept: list[Mark] = []
    for mark in sorted((mark for mark in marks if mark.doubtful), key=lambda mark: mark.start):
        if kept and mark.start < kept[-1].end:
            kept[-1] = kept[-1].joined(mark)
        else:
            kept.append(mark)
    for mark in sorted((mark for mark in marks if not mark.doubtful), key=lambda mark: mark.end - mark.start):
        if not overlapping(kept, mark.start, mark.end):
            insort(kept, mark, key=lambda mark: (mark.start, mark.end))
    return kept
