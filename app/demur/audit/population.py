"""The claims that a sheet is drawn from."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime

from demur.audit.folder import RecordFolder
from demur.audit.record import Summary
from demur.core.errors import DataError
from demur.policy.policy import Kind
from demur.policy.profile import Profile

MAX_ROWS = 10_000
BINS = 100


def bin_of(confidence: float) -> int:
    return min(int(confidence * BINS), BINS - 1)


def departures_of(reply: Summary, profile: Profile) -> list[str]:
    """Why a reply that was served under the profile falls outside its promise, if it does."""
    if reply.skip == "off":
        return ["off"]
    if reply.report and reply.report.escalated_to:
        return ["escalated"]
    if reply.report and reply.report.status == "failed":
        return ["failed"]
    if reply.report and reply.report.status == "checked":
        return reply.report.notes
    limit = profile.certificate.max_claims if profile.certificate else None
    is_long = limit and sum(fragment.may_claim for fragment in reply.fragments) > limit
    return [*reply.notes, *(["too_many_claims"] if is_long else [])]


@dataclass(frozen=True, slots=True)
class Promise:
    name: str  # of the profile, in the record
    profile: Profile

    def covers(self, reply: Summary) -> bool:
        return reply.profile == self.name and not departures_of(reply, self.profile)


@dataclass(frozen=True, slots=True)
class Scope:
    """Which claims count."""

    until: datetime
    since: datetime | None = None
    promise: Promise | None = None  # only those that were shown under it
    names: Collection[str] = ()  # of the models as clients ask for them; all, if there is none
    kind: Kind | None = None  # of request; all, if there is none

    def claims_of(self, reply: Summary) -> list[int]:
        if not (reply.setup and (self.since or reply.time) <= reply.time <= self.until):
            return []
        if (self.names and reply.name not in self.names) or (self.promise and not self.promise.covers(reply)):
            return []
        if self.kind not in (None, reply.kind):
            return []
        fragments = enumerate(reply.fragments)
        return [at for at, each in fragments if each.may_claim and (each.shown or not self.promise)]


@dataclass(slots=True)
class ClaimCounts:
    """Counts the claims and chats of one setup, in memory that does not grow with them."""

    model: str
    latest: datetime
    claims: int = 0
    shown: int = 0
    probabilities: Counter[int] = field(default_factory=Counter)  # the confidences that a profile gave
    named_chats: set[str] = field(default_factory=set)
    threads: set[str] = field(default_factory=set)
    openings: int = 0

    @property
    def chats(self) -> int:
        """A lower bound on the chats. One with no id is seen as its first turn, and again as a thread."""
        return len(self.named_chats) + max(self.openings, len(self.threads))

    def count(self, reply: Summary, claims: Collection[int]) -> None:
        self.latest = max(self.latest, reply.time)
        self.claims += len(claims)
        for fragment in (reply.fragments[at] for at in claims):
            self.shown += fragment.shown
            if reply.profile and fragment.confidence is not None:
                self.probabilities[bin_of(fragment.confidence)] += 1
        if self.chats < 2 * MAX_ROWS:
            if reply.chat:
                self.named_chats.add(reply.chat)
            elif reply.thread:
                self.threads.add(reply.thread)
            else:
                self.openings += reply.choice == 0


@dataclass(frozen=True, slots=True)
class Population:
    scope: Scope
    setups: Collection[str]  # of one model's weights
    claim_counts: ClaimCounts
    others: int  # claims by other weights under the same name
    lost: int


def claims_in(folder: RecordFolder, scope: Scope, setups: Collection[str]) -> Iterator[tuple[Summary, int]]:
    for reply in folder.records(Summary):
        if reply.setup in setups:
            yield from ((reply, at) for at in scope.claims_of(reply))


def survey(folder: RecordFolder, scope: Scope) -> Population:
    """Counts the claims of one model's latest weights. Models are never pooled, and names only on request."""
    weights, lost, of_any_name = _Weights(folder), 0, replace(scope, names=())
    counts: dict[str, ClaimCounts] = {}
    by_name: Counter[str] = Counter()
    for reply in folder.records(Summary):
        lost += reply.lost_before
        if reply.setup and (claims := of_any_name.claims_of(reply)):
            by_name[reply.name] += len(claims)
            if reply.name in (scope.names or by_name):
                claim_counts = counts.setdefault(
                    weights.first_of(reply.setup), ClaimCounts(reply.model, reply.time)
                )
                claim_counts.count(reply, claims)
    if not by_name:
        which = "that was shown under that profile's promise" if scope.promise else "to draw"
        raise DataError(
            f"{folder.path} holds no claim {which}. Replies served with the action `off` do not count."
        )
    names = scope.names or list(by_name)[:1]
    is_chosen = set(names) <= set(by_name) and (scope.names or len(by_name) == 1)
    if not is_chosen or len({claim_counts.model for claim_counts in counts.values()}) > 1:
        listed = ", ".join(f"{name} ({claims} claims)" for name, claims in by_name.most_common())
        raise DataError(f"A sheet is for one model. Choose with --model: {listed}.")
    first = max(counts, key=lambda name: counts[name].latest)
    others = sum(claim_counts.claims for name, claim_counts in counts.items() if name != first)
    return Population(replace(scope, names=names), weights.alike[first], counts[first], others, lost)


class _Weights:
    """Groups setups by their weights. Fingerprints of the same ones differ in their last digits."""

    def __init__(self, folder: RecordFolder) -> None:
        self.alike: dict[str, list[str]] = defaultdict(list)
        self._folder = folder
        self._firsts: dict[str, str] = {}

    def first_of(self, setup: str) -> str:
        if setup not in self._firsts:
            ours = self._folder.setup(setup).model
            known = ((name, self._folder.setup(name).model) for name in self.alike)
            same = (name for name, theirs in known if ours.name == theirs.name and ours.is_same_model(theirs))
            self._firsts[setup] = next(same, setup)
            self.alike[self._firsts[setup]].append(setup)
        return self._firsts[setup]
