"""What a method shows of an answer."""

from collections.abc import Sequence
from dataclasses import dataclass

from demur.evaluation.answers import Answer
from demur.grading.verdicts import Verdict
from demur.guard.trace import Rated, Trace
from demur.policy.actions import editor_for
from demur.policy.decision import Decider
from demur.policy.policy import MARKER, Policy
from demur.text.claims import Claim

Stretch = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Shown:
    """Of one fragment."""

    verdict: Verdict | None  # None if it is no claim
    confidence: float | None = None  # None if it was not checked
    withheld: Sequence[Stretch] = ()
    cuts: bool = False  # if it is doubtful, all later ones go with it

    @property
    def standing(self) -> float:
        """An unchecked claim is shown at any threshold, or in a failed reply at none."""
        return float(not self.withheld) if self.confidence is None else self.confidence


@dataclass(frozen=True, slots=True)
class Outcome:
    answer: Answer  # which a method may have rewritten
    fragments: Sequence[Shown]
    calls: int = 0
    tokens: int = 0
    failed: bool = False
    claims_read: int = 0  # by the guard, before any cut


def unchecked(answer: Answer, calls: int = 0, tokens: int = 0) -> Outcome:
    fragments = [Shown(answer.verdicts.get(at)) for at in range(len(answer.fragments))]
    return Outcome(answer, fragments, calls, tokens, claims_read=len(answer.verdicts))


def under(policy: Policy, answer: Answer, trace: Trace) -> Outcome:
    """Decides a trace's ratings again, so that a threshold can be tried without another call."""
    whole = [(0, len(claim.fragment.text)) for claim in answer.fragments]
    calls, tokens = trace.spending.calls, trace.spending.tokens
    if not trace.report:
        nothing = [Shown(answer.verdicts.get(at), None, [stretch]) for at, stretch in enumerate(whole)]
        return Outcome(answer, nothing, calls, tokens, failed=True)
    if not trace.rated:
        return unchecked(answer)
    withheld = withheld_from(policy, trace.rated)
    fragments = [
        Shown(
            answer.verdicts.get(at),
            0 if _did(rated.claim) == "tag" else min((r.confidence for r in rated.ratings), default=None),
            withheld[at] if at < len(withheld) else [whole[at]],
            cuts=policy.action == "cut" or _did(rated.claim) == "resume",
        )
        for at, rated in enumerate(trace.rated)
    ]
    claims_read = sum(bool(rated.claim.spans) for rated in trace.rated[: len(withheld)])
    if answer.resuming and (policy.method == "profile" or _shows_resumed(answer, fragments)):
        calls, tokens = calls + answer.resuming.calls, tokens + answer.resuming.tokens
    return Outcome(answer, fragments, calls, tokens, claims_read=claims_read)


def _shows_resumed(answer: Answer, fragments: Sequence[Shown]) -> bool:
    pairs = zip(answer.fragments, fragments, strict=False)
    return any(_did(claim) == "resume" and not shown.withheld for claim, shown in pairs)


def _did(claim: Claim) -> str | None:
    return claim.unsure.did if claim.unsure else None


def withheld_from(policy: Policy, trace: Sequence[Rated]) -> list[list[Stretch]]:
    """Of each fragment, up to the one that ends the reply."""
    decider, editor = Decider(policy), editor_for(policy.action, MARKER)
    withheld = []
    for claim, ratings, uncertainty, *_ in trace:
        edit = editor.edit(claim, decider.decide(claim, ratings, uncertainty))
        withheld.append([(mark.start, mark.end) for mark in edit.removed])
        if edit.ends_reply:
            break
    return withheld
