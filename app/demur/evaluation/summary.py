"""A new profile, in words."""

import json
from collections.abc import Iterator

from demur.policy.profile import Certificate, Profile, Traffic


def described(profile: Profile) -> Iterator[str]:
    measured, policy = profile.measured, profile.policy
    counted = measured["at_threshold"]
    if profile.free.features and (free := measured.get("free")):
        yield f"Free signals: AUROC {free['auroc']:.2f}, out of fold, on {free['claims']} claims."
    for name, mix in measured.get("undecided", {}).items():
        yield f"  On {mix['claims']} claims that they leave open, {name}: {mix['auroc']:.2f}"
    yield f"Costly signals kept: {', '.join(profile.signals) or 'none'}."
    yield f"Threshold: {policy.threshold:.3g}, with k = {policy.k:g}, for the action `{policy.action}`."
    shown = (f"{n['shown']} of {n['all']} {verdict}" for verdict, n in counted["claims"].items() if n["all"])
    unit = "rows" if "rows" in counted else "answers"
    yield f"Claims shown in {counted[unit]} {counted['part']} {unit}: {', '.join(shown)}."
    if profile.certificate:
        yield from _promise(profile.certificate, profile.traffic)
    else:
        yield "That is an estimate. --max-error asks for a certificate."


def _promise(promise: Certificate, traffic: Traffic) -> Iterator[str]:
    limit = f", in replies of up to {promise.max_claims} claim{'s' * (promise.max_claims != 1)}"
    yield (
        f"Certified: with probability {100 * (1 - promise.delta):g}%, at most {100 * promise.max_error:g}% "
        f"of the claims shown without a marker are wrong by the judge ({promise.judge}), on traffic like "
        f"this{limit if promise.max_claims else ''}."
    )
    if agreement := promise.agreement:
        yield (
            f"The judge model agrees with the sheet on {agreement.share:.0%} of {agreement.claims} claims, "
            f"and passed {agreement.wrong_judged_right} that the sheet calls wrong."
        )
    if traffic.system_digest:
        yield "To be `certified`, a request needs the system prompt that these had, or none if they had none."
    if traffic.system is not None:
        yield f"To be `certified`, a request needs {'the same' if traffic.system else 'no'} system prompt."
    if traffic.sampling is not None:
        yield f"To be `certified`, a request needs the sampling settings {json.dumps(traffic.sampling)}."
