"""What the guard saw of one reply, and of each of its choices."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from demur.guard.plan import Plan
from demur.policy.decision import Rating
from demur.policy.report import Report
from demur.signals.asking import Spending
from demur.text.claims import Claim


class Rated(NamedTuple):
    claim: Claim
    ratings: Sequence[Rating]
    uncertainty: float | None  # as the signal stated it


class Decision(NamedTuple):
    """On one fragment."""

    confidence: float
    threshold: float
    is_doubtful: bool
    is_withheld: bool


@dataclass(slots=True)
class Trace:
    spending: Spending
    rated: list[Rated] | None = None  # None keeps no text
    report: Report | None = None
    decisions: list[Decision] = field(default_factory=list)
    check_seconds: float = 0
    has_failed: bool = False

    def note(self, rated: Rated) -> None:
        if self.rated is not None:
            self.rated.append(rated)


@dataclass(slots=True)
class ReplyTrace:
    """Filled in as the reply goes, so that one which fails or is abandoned still counts."""

    model: str | None = None  # the engine's
    plan: Plan | None = None
    choices: list[Trace] = field(default_factory=list)
