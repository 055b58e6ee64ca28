"""What a record tells: without labels in one pass, and with them whether a profile's promise holds."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from demur.audit.betting import TestResult, interval, standing
from demur.audit.folder import RecordFolder
from demur.audit.labels import LabelledSheet
from demur.audit.population import BINS, Promise, bin_of, departures_of
from demur.audit.record import Summary
from demur.core.errors import DataError
from demur.datasets.judges.base import Verdict
from demur.policy.actions import ACTIONS
from demur.policy.policy import Kind, Policy, margin_of
from demur.policy.profile import Confidences

_LEAST_GAP = 0.1  # in a long record, any difference at all would be significant
_CRITICAL = 1.63  # Kolmogorov and Smirnov's, at 1%
MIN_REPLIES = 30

LATEST = 300  # replies that are compared apart, so that a long past does not hide a new change
_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


@dataclass(slots=True)
class ConfidenceHistogram:
    replies: int = 0
    counts: Counter[int] = field(default_factory=Counter)

    def add(self, confidences: Iterable[float]) -> None:
        """Counts the confidences of one reply. Its claims are alike, so they are one piece of evidence."""
        bins = list(map(bin_of, confidences))
        self.replies += bool(bins)
        self.counts.update(bins)

    def stored(self) -> Confidences | None:
        if not self.replies:
            return None
        under = accumulate(self.counts[level] for level in range(BINS - 1))
        shares = [round(count / self.counts.total(), 4) for count in under]
        return Confidences(replies=self.replies, shares_under=shares)


@dataclass(frozen=True, slots=True)
class Drift:
    has_moved: bool
    level: float  # the confidence at which the two differ most
    share_under: float
    fitted_share_under: float


def drift_from(fitted: Confidences, served: Confidences) -> Drift:
    pairs = list(zip(served.shares_under, fitted.shares_under, strict=True))
    at = max(range(len(pairs)), key=lambda at: abs(pairs[at][0] - pairs[at][1]))
    noise = _CRITICAL * math.sqrt(1 / fitted.replies + 1 / served.replies)
    return Drift(abs(pairs[at][0] - pairs[at][1]) > max(noise, _LEAST_GAP), (at + 1) / BINS, *pairs[at])


class TrafficKey(NamedTuple):
    model: str
    profile: str | None
    method: str


@dataclass(slots=True)
class TrafficSummary:
    """The replies of one model under one method or profile."""

    policy: Policy  # of the first one
    promise: Promise | None
    first: datetime
    last: datetime
    replies: int = 0
    in_shadow: int = 0
    discarded: Counter[str] = field(default_factory=Counter)  # by what came of it
    unchecked: Counter[str] = field(default_factory=Counter)
    outside: Counter[str] = field(default_factory=Counter)  # the promise, by the first reason
    fragments: int = 0  # that were scored
    withheld: Counter[float] = field(default_factory=Counter)  # fragments, by threshold
    touched: Counter[float] = field(default_factory=Counter)  # replies
    spread: ConfidenceHistogram = field(default_factory=ConfidenceHistogram)
    _latest: list[tuple[datetime, list[float]]] = field(default_factory=list)

    def latest_spread(self) -> ConfidenceHistogram:
        spread = ConfidenceHistogram()
        for _, confidences in self._latest:
            spread.add(confidences)
        return spread

    def count(self, reply: Summary, thresholds: list[float]) -> None:
        self.first, self.last = min(self.first, reply.time), max(self.last, reply.time)
        self.replies += 1
        self.in_shadow += reply.shadow
        if reply.was_discarded:
            self.discarded[reply.sequel] += 1
        report = reply.report
        if not report or report.status != "checked":
            is_skipped = report and report.status == "skipped"
            self.unchecked[str(report.reason) if report and is_skipped else "failed or unfinished"] += 1
        if self.promise:
            self.outside.update(departures_of(reply, self.promise.profile)[:1])
        margins = list(margins_of(reply))
        self.fragments += len(margins)
        for threshold in thresholds:
            withheld = sum(margin < threshold for margin in margins)
            self.withheld[threshold] += withheld
            self.touched[threshold] += bool(withheld)
        confidences = [each.confidence for each in reply.fragments if each.confidence is not None]
        self.spread.add(confidences)
        if confidences:
            push = heapq.heappush if len(self._latest) < LATEST else heapq.heappushpop
            push(self._latest, (reply.time, confidences))


@dataclass(slots=True)
class Overview:
    traffic: dict[TrafficKey, TrafficSummary] = field(default_factory=dict)
    lost: int = 0

    @property
    def replies(self) -> int:
        return sum(traffic.replies for traffic in self.traffic.values())


def overview_of(
    folder: RecordFolder,
    since: datetime | None = None,
    threshold: float | None = None,
    kind: Kind | None = None,
) -> Overview:
    overview, tried = Overview(), {}
    for reply in folder.records(Summary):
        if (since and reply.time < since) or kind not in (None, reply.kind):
            continue
        served = TrafficKey(reply.model, reply.profile, reply.policy.method)
        if served not in overview.traffic:
            promise = Promise(reply.profile, folder.profile(reply.profile)) if reply.profile else None
            overview.traffic[served] = TrafficSummary(reply.policy, promise, reply.time, reply.time)
            tried[served] = sorted({*_THRESHOLDS, reply.policy.threshold, threshold or _THRESHOLDS[0]})
        overview.traffic[served].count(reply, tried[served])
        overview.lost += reply.lost_before
    overview.lost += folder.damaged
    return overview


def margins_of(reply: Summary) -> Iterator[float]:
    """For each scored fragment, the base threshold over which it is withheld."""
    action = ACTIONS[reply.policy.action]
    margins = [
        margin_of(fragment.confidence, fragment.uncertainty, reply.policy.k)
        for fragment in reply.fragments
        if fragment.confidence is not None
    ]
    if action.holds_reply:
        yield from [min(margins, default=1)] * len(margins)
    else:
        yield from accumulate(margins, min) if action.ends_reply else margins


@dataclass(frozen=True, slots=True)
class PromiseCheck:
    verdicts: list[Verdict]  # of the claims that were shown under the promise
    interval: tuple[float, float]
    standing: TestResult


def promise_to_check(overview: Overview, model: str, name: str | None) -> Promise:
    """The promise of the named profile, or else of the certified one that was served last."""
    served = sorted(overview.traffic.items(), key=lambda pair: pair[1].last, reverse=True)
    for key, traffic in served:
        promise = traffic.promise
        if promise and promise.profile.certificate and name in (None, promise.name) and model == key.model:
            return promise
    raise DataError(
        f"No recorded reply was served under {'that' if name else 'a'} certified profile, so there is no "
        "promise to check. Make such a profile with `demur calibrate --max-error`."
    )


def check_promise(sheet: LabelledSheet, promise: Promise) -> PromiseCheck:
    certificate = promise.profile.certificate
    assert certificate
    # An erased claim may have been shown, and wrong.
    verdicts = [
        claim.verdict
        for claim in sheet.claims
        if claim.label != "no claim"
        and (
            not claim.record
            or (promise.covers(claim.record) and claim.record.fragments[claim.fragment].shown)
        )
    ]
    if not sheet.draw.is_independent:
        return PromiseCheck(verdicts, (0, 1), "undecided")
    rate, delta = certificate.max_error, certificate.delta
    return PromiseCheck(verdicts, interval(verdicts, delta), standing(verdicts, rate, delta))
