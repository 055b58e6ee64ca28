"""One choice of a reply, with what its check made of it.

Serving, the shadow trial, the audit record, `eval`, `calibrate` and `halt build` all make or read this. The
guard only writes to it, as the reply goes, so a reply that fails or is abandoned has one too.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from demur.core.messages import JsonObject, whole_calls
from demur.engines.base import Delta
from demur.guard.given_calls import given_calls
from demur.guard.packed import PackedDeltas
from demur.guard.plan import Plan
from demur.policy.actions import ACTIONS, Wording
from demur.policy.decision import Decider, Mark, Rating, weakest_of
from demur.policy.policy import Policy
from demur.policy.report import Report
from demur.signals.checker import CallBudget
from demur.signals.costly import Evidence
from demur.text.claims import Claim
from demur.text.words import has_text


class RatedFragment(NamedTuple):
    claim: Claim
    ratings: Sequence[Rating]
    stated_uncertainty: float | None
    uncertainty_so_far: float | None
    marks: Sequence[Mark]
    removed: Sequence[Mark] = ()

    @property
    def confidence(self) -> float | None:
        return weakest_of(self.ratings) if self.ratings else None

    def in_brief(self) -> "RatedFragment":
        """Without its tokens, and with just enough to tell its confidence and whether it may claim."""
        claim = self.claim
        words = claim.words[:1] if has_text(claim.words[:1]) else claim.words
        weakest = sorted(self.ratings, key=lambda rating: rating.confidence)[:1]
        spans = [rating.span for rating in weakest] or claim.spans[:1]
        return self._replace(
            claim=Claim(claim.fragment, (), words, spans, unsure=claim.unsure), ratings=weakest
        )


class Decision(NamedTuple):
    """What the metrics count of one fragment."""

    confidence: float
    threshold: float
    is_doubtful: bool
    is_withheld: bool
    is_field: bool


@dataclass(slots=True)
class Transcript:
    plan: Plan
    deltas: list[Delta] | PackedDeltas = field(default_factory=list)  # the engine's
    keeps_text: bool = (
        True  # or else the deltas, the fragments, the evidence and the released text stay empty
    )
    is_brief: bool = False  # the fragments keep only what a record holds of them
    fragments: list[RatedFragment] = field(default_factory=list)
    evidence: Evidence = field(default_factory=Evidence)
    released: list[str] = field(default_factory=list)
    report: Report | None = None  # None if the reply did not finish, or was refused
    decisions: list[Decision] = field(default_factory=list)
    check_seconds: float = 0
    has_failed: bool = False
    was_cut: bool = False
    was_discarded: bool = False  # for the notice, or for the fallback's answer
    fallback_failed: bool = False
    held_calls: int = 0
    tokens: int = 0  # read and written, where a run has generated the reply
    budget: CallBudget = field(init=False)

    def __post_init__(self) -> None:
        self.budget = CallBudget(self.plan.options.max_calls)

    @classmethod
    def for_record(cls, plan: Plan) -> "Transcript":
        """One that takes little memory, since a thousand may be open at once."""
        return cls(plan, PackedDeltas(), is_brief=True)

    @classmethod
    def of_text(cls, plan: Plan, text: str) -> "Transcript":
        if calls := given_calls(text, plan.generation.params):
            return cls(plan, [Delta(0, tool_calls=calls, finish_reason="tool_calls")])
        return cls(plan, [Delta(0, text, finish_reason="stop")])

    def claims(self) -> list[Claim]:
        """Every fragment of the reply, also where the check skipped it or ended early."""
        reader = self.plan.reader()
        steps = (reader.feed(d.text, d.reasoning, d.tokens, flush=d.ends_prose) for d in self.deltas)
        claims = [claim for step in steps for claim in step.claims]
        return claims + [claim for call in reader.arguments(self.calls()) for claim in call]

    def calls(self) -> list[JsonObject]:
        return whole_calls(call for delta in self.deltas for call in delta.tool_calls if call)

    def removed_under(self, policy: Policy) -> list[Sequence[Mark]]:
        """What another policy would withhold of each fragment, up to the one that ends the reply."""
        decider, editor = Decider(policy), ACTIONS[policy.action].editor(Wording())
        removed: list[Sequence[Mark]] = []
        for claim, ratings, uncertainty, *_ in self.fragments:
            marks = decider.decide(claim, ratings, uncertainty)
            if claim.fragment.leaf:  # a doubtful one that has to stay is not shown as right either
                removed.append([mark for mark in marks if mark.doubtful])
                continue
            edit = editor.edit(claim, marks)
            removed.append(edit.removed)
            if edit.ends_reply:
                break
        return removed
