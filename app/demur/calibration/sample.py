"""Labelled replies, from a file or from a record, and what thresholds would show of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from demur.audit.record import ModelSnapshot
from demur.datasets.judges.base import Verdict, Verdicts
from demur.datasets.runner import Runner
from demur.guard.transcript import Transcript
from demur.policy.policy import EnforcedAction, Kind, MethodName, ProfilePolicy, margin_of
from demur.policy.profile import Certificate, Traffic


@dataclass(frozen=True, slots=True)
class Goal:
    signals: Sequence[MethodName] | None  # the costly ones to try; None leaves the choice to the data
    keep: float  # of the right claims, where there is no `max_error`
    max_error: float | None
    delta: float


@dataclass(frozen=True, slots=True)
class LabelledReply:
    transcript: Transcript | None  # None if it has been erased
    verdicts: Verdicts
    draw: float = 0  # from 0 to 1, and the same for replies that are not independent
    repeats: int = 1  # how often the sample had it
    level: int = 0  # of difficulty, for one of Demur's own questions


class FragmentTally(NamedTuple):
    """What one threshold does with a labelled fragment."""

    verdict: Verdict
    is_shown: bool
    confidence: float | None  # None unless it was rated before any cut


@dataclass(frozen=True, slots=True)
class RatedReply:
    """A labelled reply, as the profile that is being fitted has rated it."""

    labelled: LabelledReply
    checked: Transcript | None
    limit: int | None = None  # how many of its fragments could be shown at all

    @property
    def is_skipped(self) -> bool:
        return bool(self.checked and self.checked.report and self.checked.report.status == "skipped")

    def under(self, policy: ProfilePolicy) -> tuple[list[FragmentTally], int]:
        """Its labelled fragments, and how many claims the guard would read."""
        verdicts = self.labelled.verdicts
        if not self.checked or self.is_skipped:  # no threshold can withhold it
            return [FragmentTally(verdict, True, None) for verdict in verdicts.values()], len(verdicts)
        removed = self.checked.removed_under(policy.served())[: self.limit]
        read = self.checked.fragments[: len(removed)]
        tallies = [
            FragmentTally(verdict, not removed[at], read[at].confidence)
            if at < len(read)
            else FragmentTally(verdict, False, None)
            for at, verdict in verdicts.items()
        ]
        return tallies, sum(bool(fragment.claim.spans) for fragment in read)

    def as_promised(self, policy: ProfilePolicy) -> tuple[list[FragmentTally], int]:
        """The same, with all fields as one answer, as the guard counts them. Its worst shown one stands."""
        tallies, claims = self.under(policy)
        read = self.checked.fragments if self.checked else []
        fields = {at for at, each in enumerate(read) if each.claim.fragment.leaf}
        if self.is_skipped or not fields:
            return tallies, claims
        placed = list(zip(self.labelled.verdicts, tallies, strict=True))
        own = [each for at, each in placed if at in fields]
        own.sort(key=lambda each: (each.is_shown, each.verdict != "right"))
        return [each for at, each in placed if at not in fields] + own[-1:], max(1, claims - len(fields) + 1)

    def margins(self, k: float) -> list[tuple[float, bool]]:
        """For each scored claim, the base threshold that would just show it, and whether it is right."""
        return [
            (margin_of(each.confidence, each.uncertainty_so_far, k), self.labelled.verdicts[at] == "right")
            for at, each in enumerate(self.checked.fragments[: self.limit] if self.checked else ())
            if each.confidence is not None and self.labelled.verdicts.get(at, "unscored") != "unscored"
        ]


# Given the two parts and a grid, the loosest policy of it that passes. It raises NotCertifiedError.
Certify = Callable[
    [Sequence[RatedReply], Sequence[RatedReply], Sequence[ProfilePolicy], Goal],
    tuple[ProfilePolicy, Certificate],
]


@dataclass(frozen=True, slots=True)
class LabelledSample:
    tuning: Sequence[LabelledReply]  # in a random order
    test: Sequence[LabelledReply]  # empty unless a certificate is asked for
    certify: Certify  # by the test that suits the way in which the replies were drawn
    snapshot: ModelSnapshot
    traffic: Traffic
    action: EnforcedAction
    signals: Sequence[MethodName]  # the costly ones to try
    runner: Runner | None = None  # makes their calls. With none, the transcripts hold what they said.
    kind: Kind = "memory"  # of its requests
    has_logprobs: bool = True
    measured: Mapping[str, object] = field(default_factory=dict)
