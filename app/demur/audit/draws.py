"""Draws claims for labelling, uniformly: a prompt asked a hundred times is a hundred times as likely.

A stored draw holds no text, and keeps its replies from expiring.
"""

import hashlib
import heapq
import math
import secrets
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import BaseModel

from demur.audit.betting import claims_needed
from demur.audit.folder import RecordFolder
from demur.audit.population import BINS, ClaimCounts, Population, Promise, Scope, claims_in
from demur.audit.record import Summary
from demur.core.errors import DataError
from demur.core.files import read_stored
from demur.policy.policy import Kind

FORMAT = 1

TUNING_SHARE = 0.3
MIN_ROWS = 300
_COMFORT = 3  # times what would pass half the time, at the best threshold
_INTACT = 0.9
_LEAST_SHOWN = 0.1


class DrawnClaim(BaseModel, extra="forbid"):
    id: str  # in the sheet
    reply: str
    choice: int
    fragment: int


class Draw(BaseModel, extra="forbid"):
    format: Literal[1] = 1
    name: str  # and the seed of its order
    made: datetime
    since: datetime | None  # where only later replies were drawn from
    held_until: datetime
    model: str
    names: list[str]  # under which it was asked for
    kind: Kind | None = None  # if only requests of that kind were drawn from
    setups: list[str]  # of the same weights
    profile: str | None  # if only the claims shown under that were drawn from
    population: int  # the claims that it was drawn from
    chats: int  # of those, or at least that many
    tuning: int  # the first claims are for tuning, and the others for the test
    claims: list[DrawnClaim]  # in the order of the draw

    @property
    def is_independent(self) -> bool:
        """Whether there are enough chats to treat the drawn claims as independent."""
        return self.chats >= 2 * len(self.claims)


def draws_in(folder: RecordFolder) -> list[Draw]:
    """The stored draws, oldest first."""
    draws = [read_stored(path, Draw, FORMAT) for path in folder.files("draws")]
    return sorted(draws, key=lambda draw: draw.made)


def held_replies(folder: RecordFolder) -> set[str]:
    now = datetime.now(UTC)
    return {claim.reply for draw in draws_in(folder) if draw.held_until > now for claim in draw.claims}


def new_draw(folder: RecordFolder, population: Population, rows: int, hold: timedelta) -> Draw:
    name, scope = secrets.token_hex(8), population.scope
    claims = _first_claims(name, claims_in(folder, scope, population.setups), rows)
    return Draw(
        name=name,
        made=scope.until,
        since=scope.since,
        held_until=scope.until + hold,
        model=population.claim_counts.model,
        names=list(scope.names),
        kind=scope.kind,
        population=population.claim_counts.claims,
        setups=list(population.setups),
        profile=scope.promise.name if scope.promise else None,
        chats=population.claim_counts.chats,
        tuning=0 if scope.promise else math.ceil(TUNING_SHARE * len(claims)),
        claims=claims,
    )


def extended(folder: RecordFolder, draw: Draw, rows: int, hold: timedelta) -> Draw:
    """The draw with its next claims added, all for the test, so that the labels so far stay valid."""
    if draw.is_independent and draw.chats < 2 * (len(draw.claims) + rows):
        raise DataError(
            f"The sheet was drawn from {draw.chats} chats, which is enough for {draw.chats // 2} rows. It "
            f"already has {len(draw.claims)}. Ask for fewer --rows, or record more traffic for a new sheet."
        )
    promise = Promise(draw.profile, folder.profile(draw.profile)) if draw.profile else None
    drawn = {(claim.reply, claim.choice, claim.fragment) for claim in draw.claims}
    scope = Scope(draw.made, draw.since, promise, draw.names, draw.kind)
    if (left := sum(1 for _ in claims_in(folder, scope, draw.setups))) < _INTACT * draw.population:
        raise DataError(
            f"The sheet was drawn from {draw.population} claims, and only {left} are still in the record. "
            "Draw a new sheet."
        )
    claims = claims_in(folder, scope, draw.setups)
    more = _first_claims(draw.name, (pair for pair in claims if (*pair[0].key, pair[1]) not in drawn), rows)
    return draw.model_copy(update={"claims": draw.claims + more, "held_until": datetime.now(UTC) + hold})


def rows_needed(
    claim_counts: ClaimCounts, max_error: float, delta: float, *, is_for_check: bool
) -> tuple[int, str]:
    """Estimates how many rows a sheet needs, and says what that assumes."""
    if is_for_check:
        return _rounded(claims_needed(max_error / 2, max_error, delta)), "the true error is half of that"
    options, shown, wrong = [], 0, 0.0
    for level in sorted(claim_counts.probabilities, reverse=True):
        shown += claim_counts.probabilities[level]
        wrong += claim_counts.probabilities[level] * (1 - (level + 0.5) / BINS)
        if shown >= _LEAST_SHOWN * claim_counts.claims:
            options.append(claims_needed(wrong / shown, max_error, delta) * claim_counts.claims / shown)
    needed, premise = min(options, default=math.inf), "the recorded confidences are right"
    if needed == math.inf:
        share = max(claim_counts.shown / claim_counts.claims, _LEAST_SHOWN)
        needed = claims_needed(max_error / 2, max_error, delta) / share
        premise = f"a threshold that shows {share:.0%} of the claims has half that error"
        premise += ". The recorded confidences suggest that no threshold does" if options else ""
    return max(MIN_ROWS, _rounded(needed / (1 - TUNING_SHARE))), premise


def _rounded(needed: float) -> int:
    return 50 * math.ceil(_COMFORT * needed / 50)


def _first_claims(seed: str, claims: Iterable[tuple[Summary, int]], rows: int) -> list[DrawnClaim]:
    def ranked() -> Iterator[tuple[float, str, tuple[str, int], int]]:
        for reply, at in claims:
            digest = hashlib.sha256(repr((seed, (*reply.key, at))).encode()).hexdigest()
            # A reply that was recorded at half the rate stands for twice the traffic.
            yield int(digest[:13], 16) * reply.rate, digest[-12:], reply.key, at

    # An id starts with a letter, or a spreadsheet would take some for numbers.
    return [
        DrawnClaim(id=f"c{name}", reply=reply, choice=choice, fragment=fragment)
        for _, name, (reply, choice), fragment in heapq.nsmallest(rows, ranked())
    ]
