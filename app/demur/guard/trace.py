"""What the guard saw of one reply, and of each of its choices."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from demur.engines.protocol import Delta
from demur.guard.plan import Plan
from demur.guard.requests import GuardRequest
from demur.policy.decision import Mark, Rating
from demur.policy.report import Report, SkipReason
from demur.signals.asking import Spending
from demur.signals.evidence import Evidence
from demur.text.claims import Claim


class Rated(NamedTuple):
    claim: Claim
    ratings: Sequence[Rating]
    uncertainty: float | None  # as the signal stated it
    uncertainty_so_far: float | None = None
    marks: Sequence[Mark] = ()
    removed: Sequence[Mark] = ()


class Decision(NamedTuple):
    """On one fragment."""

    confidence: float
    threshold: float
    is_doubtful: bool
    is_withheld: bool


@dataclass(slots=True)
class Trace:
    spending: Spending
    # Those that hold text are None unless it is to be kept.
    rated: list[Rated] | None = None
    deltas: list[Delta] | None = None  # the engine's
    released: list[str] | None = None
    evidence: Evidence | None = None
    report: Report | None = None
    decisions: list[Decision] = field(default_factory=list)
    check_seconds: float = 0
    has_failed: bool = False
    is_cut: bool = False

    @classmethod
    def with_text(cls, spending: Spending) -> "Trace":
        return cls(spending, rated=[], deltas=[], released=[], evidence=Evidence())


@dataclass(slots=True)
class ReplyTrace:
    """Filled in as the reply goes, so that one which fails or is abandoned still counts."""

    keeps_text: bool = False
    request: GuardRequest | None = None
    model: str | None = None  # the engine's
    plan: Plan | None = None
    skip: SkipReason | None = None
    fault: str | None = None  # why its check is bound to fail
    choices: list[Trace] = field(default_factory=list)
