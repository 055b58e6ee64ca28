"""What a record tells without labels, gathered in one pass and in a size that does not grow with it."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from demur.audit.drift import Spread
from demur.audit.folder import Folder
from demur.audit.population import Promise, departures_of
from demur.audit.record import RecordedPolicy, Summary
from demur.policy.threshold import adapted_threshold

LATEST = 300  # replies that are compared apart, so that a long past does not hide a new change
_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


class Served(NamedTuple):
    model: str
    profile: str | None
    method: str


@dataclass(slots=True)
class Traffic:
    """The replies of one model under one method or profile."""

    policy: RecordedPolicy  # of the first one
    promise: Promise | None
    first: datetime
    last: datetime
    replies: int = 0
    in_shadow: int = 0
    unchecked: Counter[str] = field(default_factory=Counter)
    outside: Counter[str] = field(default_factory=Counter)  # the promise, by the first reason
    fragments: int = 0  # that were scored
    withheld: Counter[float] = field(default_factory=Counter)  # fragments, by threshold
    touched: Counter[float] = field(default_factory=Counter)  # replies
    spread: Spread = field(default_factory=Spread)
    _latest: list[tuple[datetime, list[float]]] = field(default_factory=list)

    def latest_spread(self) -> Spread:
        spread = Spread()
        for _, confidences in self._latest:
            spread.add(confidences)
        return spread

    def count(self, reply: Summary, thresholds: list[float]) -> None:
        self.first, self.last = min(self.first, reply.time), max(self.last, reply.time)
        self.replies += 1
        self.in_shadow += reply.shadow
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
    traffic: dict[Served, Traffic] = field(default_factory=dict)
    lost: int = 0

    @property
    def replies(self) -> int:
        return sum(traffic.replies for traffic in self.traffic.values())


def overview_of(folder: Folder, since: datetime | None = None, threshold: float | None = None) -> Overview:
    overview, tried = Overview(), {}
    for reply in folder.records(Summary):
        if since and reply.time < since:
            continue
        served = Served(reply.model, reply.profile, reply.policy.method)
        if served not in overview.traffic:
            promise = Promise(reply.profile, folder.profile(reply.profile)) if reply.profile else None
            overview.traffic[served] = Traffic(reply.policy, promise, reply.time, reply.time)
            tried[served] = sorted({*_THRESHOLDS, reply.policy.threshold, threshold or _THRESHOLDS[0]})
        overview.traffic[served].count(reply, tried[served])
        overview.lost += reply.lost_before
    overview.lost += folder.damaged
    return overview


def margins_of(reply: Summary) -> Iterator[float]:
    """For each scored fragment, the base threshold over which it is withheld."""
    least = math.inf
    for fragment in reply.fragments:
        if fragment.confidence is not None:
            margin = adapted_threshold(fragment.confidence, fragment.uncertainty or 0, -reply.policy.k)
            least = min(least, margin)
            yield least if reply.policy.action == "cut" else margin
