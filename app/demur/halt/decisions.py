"""The `soft` recipe's targets: where a reply could abstain, and how likely it is to be right from there."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple, Self

from pydantic import BaseModel, Field, model_validator

from demur.halt.options import LONG
from demur.halt.samples import Sample, Sampled
from demur.text.abstention import ABSTENTION

_MAX_BOLDNESS = 3.0


class Decision(NamedTuple):
    at: int  # where in the reply the abstention would start
    right: float  # the probability to answer that is taught


class SoftTarget(BaseModel, extra="forbid"):
    reply: str
    decisions: list[Decision]
    is_taught: bool = False  # or else the adapter is held to the base model on the reply's words
    boldness: float = Field(1, gt=0, allow_inf_nan=False)  # the factor on the odds of answering

    @model_validator(mode="after")
    def _decides_inside(self) -> Self:
        if not all(0 <= at < len(self.reply) and 0 <= right <= 1 for at, right in self.decisions):
            raise ValueError("a decision is a place in `reply` and a share from 0 to 1")
        return self


def soft_targets(prompts: Sequence[tuple[Sampled, str]]) -> list[SoftTarget]:
    """For the prompts of one domain, each with the reply that the paper's recipe trains on.

    Where the model is mostly wrong, the true odds would teach it never to answer. They are then raised
    towards even, which also lets one threshold serve all domains.
    """
    targets = [_soft_target(*pair) for pair in prompts]
    right = fmean([decision.right for target in targets for decision in target.decisions] or [1])
    boldness = round(min(max((1 - right) / (right or 1e-9), 1), _MAX_BOLDNESS), 2)
    return [target.model_copy(update={"boldness": boldness}) for target in targets]


def _soft_target(prompt: Sampled, usual: str) -> SoftTarget:
    if prompt.domain == "chat" or (prompt.domain == "passages" and prompt.reference):
        # A passage makes its answer known, so teaching it teaches no guessing.
        return SoftTarget(reply=usual, decisions=[Decision(0, 1)], is_taught=prompt.domain == "passages")
    graded = prompt.graded
    decided = [list(_decisions(sample, prompt)) for sample in graded]
    share = round(fmean(own[0].right if own else 0 for own in decided), 3)  # a refusal is not knowing
    # The first sample and not the best, whose later claims would be right too often.
    sample, own = next((pair for pair in zip(graded, decided, strict=True) if pair[1]), (None, []))
    if not sample:
        return SoftTarget(reply=ABSTENTION, decisions=[Decision(0, 0)])
    decisions = [own[0]._replace(right=share), *own[1:]]
    last = decisions[-1]
    reply = sample.text if last.right else sample.text[: last.at] + ABSTENTION
    return SoftTarget(reply=reply, decisions=decisions)


def _decisions(sample: Sample, prompt: Sampled) -> Iterator[Decision]:
    """One at each graded claim. The first is at the reply's first claim, which may only lead up to it."""
    text = "".join(piece.text for piece in sample.pieces)
    starts = accumulate((len(piece.text) for piece in sample.pieces), initial=len(text.lstrip()) - len(text))
    # A right result vouches for the steps to it. A sentence that nobody labelled has no such proof.
    has_result = prompt.is_dependent and prompt.domain not in LONG
    first_unsound = len(sample.sound_steps())
    opening, has_decided = None, False
    for number, (piece, start) in enumerate(zip(sample.pieces, starts, strict=False)):
        if not piece.verdict:
            continue
        at = max(0, start + piece.lead)
        opening = at if opening is None else opening
        if has_result:
            yield Decision(at, float(number < first_unsound))
            if number >= first_unsound:
                return
        elif piece.chance is not None:
            yield Decision(at if has_decided else opening, piece.chance)
            has_decided = True
            if prompt.is_dependent and piece.verdict == "wrong":
                return
