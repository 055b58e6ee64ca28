"""From labelled claims of a record to a profile. The unit is the single claim, and nothing is generated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

import numpy as np

from demur.audit.betting import Outcome
from demur.audit.drift import Spread
from demur.audit.labelled import Labelled, LabelledClaim
from demur.audit.record import Setup
from demur.audit.replaying import policy_of, replayed
from demur.core.errors import DataError
from demur.evaluation.certificate import DrawnClaims
from demur.evaluation.goal import Goal, NotCertifiedError, require_telling, shared
from demur.evaluation.outcomes import withheld_from
from demur.evaluation.recorded_confidence import fit_to_record, recorded_signals
from demur.evaluation.thresholds import grid_over
from demur.guard.trace import Rated
from demur.policy.calibration import sampling_of
from demur.policy.decision import weakest_of
from demur.policy.policy import Fitted, Policy
from demur.policy.profile import Certificate, Profile, Traffic


@dataclass(frozen=True, slots=True)
class _Row:
    outcome: Outcome
    fragment: int = 0
    rated: Sequence[Rated] | None = None  # of its reply. None if no threshold can withhold it
    is_skipped: bool = False

    @property
    def confidence(self) -> float | None:
        ratings = self.rated[self.fragment].ratings if self.rated and self.fragment < len(self.rated) else ()
        return weakest_of(ratings) if ratings else None

    def is_read(self, fitted: Fitted) -> bool:
        return self.fragment < len(withheld_from(Policy.default(fitted), self.rated or ()))

    def is_shown(self, fitted: Fitted) -> bool:
        if self.rated is None:
            return True
        withheld = withheld_from(Policy.default(fitted), self.rated[: self.fragment + 1])
        return self.fragment < len(withheld) and not withheld[self.fragment]


async def calibrate_from_record(
    sheet: Labelled, setups: Sequence[Setup], goal: Goal, served: Fitted
) -> Profile:
    """`served` has the action."""
    _require_fit(sheet, goal)
    parts = [
        [claim for claim in part if claim.label != "no claim" and not is_left_out(claim, goal)]
        for part in (sheet.claims[: sheet.draw.tuning], sheet.claims[sheet.draw.tuning :])
    ]
    profile = await _fitted(parts, setups, goal, served)
    tuning, test = [[await _row(claim, profile) for claim in part] for part in parts]
    grid = grid_over([row.confidence for row in tuning if row.confidence is not None], served)
    if goal.max_error:
        fitted, part = _certified(sheet, tuning, test, grid, goal), test
        profile.certificate = Certificate(
            max_error=goal.max_error,
            delta=goal.delta,
            max_claims=None,
            answers=len(test),
            judge=sheet.judge,
            agreement=sheet.agreement,
        )
    else:
        part = tuning + test
        right = np.array([_shown(part, fitted).count("right") for fitted in grid])
        fitted = grid[int((right >= goal.keep * right[-1]).argmax())]
    spread = Spread()
    for row in tuning + test:
        spread.add([row.confidence] if row.confidence is not None and row.is_read(fitted) else [])
    shown, outcomes = _shown(part, fitted), [row.outcome for row in part]
    counts = {
        name: {"all": outcomes.count(name), "shown": shown.count(name)}
        for name in ("right", "wrong", "unknown")
    }
    measured = {
        "at_threshold": {
            "part": "test" if goal.max_error else "labelled",
            "rows": len(part),
            "claims": counts,
        }
    }
    if sheet.agreement and not goal.max_error:
        measured["agreement"] = sheet.agreement.model_dump()
    return profile.model_copy(
        update={"policy": fitted, "confidences": spread.stored(), "measured": profile.measured | measured}
    )


def _require_fit(sheet: Labelled, goal: Goal) -> None:
    draw = sheet.draw
    if draw.profile:
        raise DataError("The sheet holds only claims that a profile showed. Draw one without --profile.")
    if goal.max_error and not draw.is_independent:
        raise NotCertifiedError(
            f"{goal.refusal()}\nThe sheet has {len(draw.claims)} rows from {draw.chats} chats, and a "
            "certificate needs twice as many chats as rows. Record more traffic, or draw fewer rows."
        )
    if goal.max_error and {is_left_out(claim, goal) for claim in sheet.claims if claim.record} == {True}:
        raise NotCertifiedError(
            f"{goal.refusal()}\nThese replies were served under `cut`, which kept the rest of a doubtful one "
            "from being written. Record a shadow trial."
        )
    if goal.max_error and len(sheet.claims) <= draw.tuning:
        raise NotCertifiedError(
            f"{goal.refusal()}\nThe sheet's first {draw.tuning} rows are for tuning, and no later one "
            "has a label."
        )


def is_left_out(claim: LabelledClaim, goal: Goal) -> bool:
    """What followed a cut was never written, and a looser threshold would show it. The replies that escaped
    the cut are the confident ones, so they cannot stand for the others in a certificate."""
    return bool(claim.record and (claim.record.could_be_cut if goal.max_error else claim.record.was_cut))


async def _fitted(
    parts: Sequence[list[LabelledClaim]], setups: Sequence[Setup], goal: Goal, served: Fitted
) -> Profile:
    """With its threshold still to be chosen."""
    identity = require_telling(setups[0].model)
    tuning, test = parts
    records = [claim.record for claim in tuning + test if claim.record]
    signals = recorded_signals(records, setups)
    if missing := set(goal.signals or ()) - set(signals):
        raise DataError(
            f"`{min(missing)}` was not recorded for every fragment. Run a shadow trial with that method."
        )
    tuning = tuning if goal.max_error else tuning + test
    model = await fit_to_record(tuning, signals if goal.signals is None else goal.signals, setups[0])
    traffic = Traffic(
        system=None,
        raw_prompts=shared([record.is_raw for record in records]),
        system_digest=shared([record.system for record in records]),
        sampling=shared([sampling_of(record.params) for record in records]),
    )
    return model.profile(identity, served, traffic)


async def _row(claim: LabelledClaim, profile: Profile) -> _Row:
    record = claim.record
    if not record:
        return _Row("unknown")
    if record.skip or (record.report and record.report.status == "skipped"):
        return _Row(claim.outcome, is_skipped=True)
    reading = replace(policy_of(record), action="annotate", method="profile", fitted=profile.policy)
    rated = (await replayed(record, profile, reading)).rated or ()
    # Under this profile, an adapter's abstention stands.
    kept = takewhile(lambda each: not (each.claim.unsure and each.claim.unsure.did == "resume"), rated)
    return _Row(claim.outcome, claim.fragment, list(kept))


def _shown(rows: Sequence[_Row], fitted: Fitted) -> list[Outcome]:
    return [row.outcome for row in rows if row.is_shown(fitted)]


def _certified(
    sheet: Labelled, tuning: Sequence[_Row], test: Sequence[_Row], grid: Sequence[Fitted], goal: Goal
) -> Fitted:
    assert goal.max_error
    rows = [*tuning, *test]
    shown = np.array([[row.is_shown(fitted) for row in rows] for fitted in grid])
    claims = DrawnClaims(
        shown, [row.outcome for row in rows], len(tuning), ~np.array([row.is_skipped for row in rows])
    )
    if (passing := claims.loosest_passing(goal.max_error, goal.delta)) is not None:
        return grid[passing]
    trial = claims.trial(goal.max_error, goal.delta)
    advice = goal.advice(claims.tallies(), trial, max(len(test), 1), len(rows), "labels")
    if unknown := sum(row.outcome == "unknown" for row in test):
        advice += f"\n{unknown} test rows count as wrong: they are blank, can't tell or erased."
    draw = sheet.draw
    if left := len(draw.claims) - len(sheet.claims):
        advice += f"\nLabel the remaining {left} rows, and run this again."
    elif room := draw.chats // 2 - len(draw.claims):
        advice += f"\n`demur audit sample --more` can add up to {room} rows to this draw."
    else:
        advice += "\nThis record bears no more rows. Record more traffic, and draw a new sheet."
    raise NotCertifiedError(advice)
