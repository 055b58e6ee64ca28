"""What the guard saw of one choice."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from demur.policy.decision import Rating
from demur.policy.report import Report
from demur.signals.asking import Spending
from demur.text.claims import Claim


class Rated(NamedTuple):
    claim: Claim
    ratings: Sequence[Rating]
    uncertainty: float | None  # as the signal stated it


@dataclass(slots=True)
class Trace:
    spending: Spending
    rated: list[Rated] | None = None  # None keeps no text
    report: Report | None = None

    def note(self, rated: Rated) -> None:
        if self.rated is not None:
            self.rated.append(rated)
