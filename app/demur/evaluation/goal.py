"""What a calibration is to reach, and what to say when it does not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from demur.core.errors import DataError, DemurError
from demur.evaluation import certificate
from demur.evaluation.certificate import Tallies, Trial
from demur.policy.fingerprint import Identity
from demur.policy.profile import Costly

Value = TypeVar("Value")


class NotCertifiedError(DemurError):
    """The data does not bear the promise out."""


@dataclass(frozen=True, slots=True)
class Goal:
    signals: Sequence[Costly] | None  # to try; None leaves the choice to the data
    keep: float  # of the right claims, where there is no `max_error`
    max_error: float | None
    delta: float

    def refusal(self) -> str:
        assert self.max_error
        return (
            f"An error of at most {100 * self.max_error:g}% could not be certified, so no profile was "
            "written."
        )

    def advice(self, tuning: Tallies, trial: Trial, test_units: int, total: int, noun: str) -> str:
        assert self.max_error
        lines = [self.refusal()]
        reach = certificate.target_within_reach(tuning, self.delta, test_units)
        if reach and reach > self.max_error:
            lines.append(f"Estimate: with these {total} {noun}, about {reach:.0%} is within reach.")
        if needed := certificate.units_needed(trial, self.delta):
            # Twice what would pass half the time; and more than there are, since these did not.
            enough = max(2 * needed * total / test_units, 1.5 * total)
            lines.append(
                f"Estimate: this target needs about {math.ceil((enough - total) / 50) * 50} more {noun}."
            )
        else:
            lines.append(f"Estimate: no threshold meets this target, so more {noun} are unlikely to help.")
        return "\n".join(lines)


def require_telling(identity: Identity) -> Identity:
    if not identity.matches(identity):
        raise DataError(
            f"The engine lists no logprobs for {identity.name}, so a profile could not tell it from another."
        )
    return identity


def shared(values: Sequence[Value]) -> Value | None:
    return values[0] if all(value == values[0] for value in values) else None
