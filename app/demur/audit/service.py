"""The error rate in service, against a profile's promise."""

from dataclasses import dataclass

from demur.audit import betting
from demur.audit.betting import Outcome, Standing
from demur.audit.labelled import Labelled
from demur.audit.overview import Overview
from demur.audit.population import Promise
from demur.core.errors import DataError


@dataclass(frozen=True, slots=True)
class InService:
    outcomes: list[Outcome]  # of the claims that were shown under the promise
    interval: tuple[float, float]
    standing: Standing


def promise_to_check(overview: Overview, model: str | None, name: str | None) -> Promise:
    """The named one, or else the one that was served last."""
    served = sorted(overview.traffic.items(), key=lambda pair: pair[1].last, reverse=True)
    for key, traffic in served:
        promise = traffic.promise
        if (
            promise
            and promise.profile.certificate
            and name in (None, promise.name)
            and model in (None, key.model)
        ):
            return promise
    raise DataError(
        f"No recorded reply was served under {'that' if name else 'a'} certified profile, so there is no "
        "promise to check. `demur calibrate --max-error` makes one."
    )


def in_service(sheet: Labelled, promise: Promise) -> InService:
    certificate = promise.profile.certificate
    assert certificate
    # An erased claim may have been shown, and wrong.
    outcomes = [
        claim.outcome
        for claim in sheet.claims
        if claim.label != "no claim"
        and (
            not claim.record
            or (promise.covers(claim.record) and claim.record.fragments[claim.fragment].shown)
        )
    ]
    if not sheet.draw.is_independent:
        return InService(outcomes, (0, 1), "undecided")
    rate, delta = certificate.max_error, certificate.delta
    return InService(outcomes, betting.interval(outcomes, delta), betting.standing(outcomes, rate, delta))
