"""Prints what a record tells without labels."""

import heapq
import random
from collections import Counter
from dataclasses import replace
from datetime import datetime

from rich.console import Console
from rich.table import Table

from demur.audit.drift import MIN_REPLIES, Spread, drift_from
from demur.audit.finding import with_ids
from demur.audit.folder import Folder
from demur.audit.overview import LATEST, Overview, Served, Traffic, margins_of
from demur.audit.record import Summary
from demur.audit.replaying import policy_of, replayed
from demur.cli.output import plain
from demur.core.messages import last_user_text, shortened
from demur.policy.profile import Profile


def describe(served: Served, traffic: Traffic) -> None:
    method = served.method + f" {served.profile}" * bool(served.profile)
    shadow = f", {traffic.in_shadow} in a shadow trial" * bool(traffic.in_shadow)
    period = f"{traffic.first:%Y-%m-%d %H:%M} to {traffic.last:%Y-%m-%d %H:%M} UTC"
    print(f"{served.model}, by {method}: {traffic.replies} replies{shadow}, from {period}.")
    print(f"Not checked: {_shares(traffic.unchecked, traffic.replies)}.")
    if traffic.promise and traffic.promise.profile.certificate:
        print(f"Outside the promise: {_shares(traffic.outside, traffic.replies)}.")


def _shares(reasons: Counter[str], total: int) -> str:
    listed = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common())
    return f"{reasons.total() / total:.1%}" + f" ({listed})" * bool(listed)


def tabulate(traffic: Traffic) -> None:
    if not traffic.fragments:
        return
    table = Table("Threshold", "Fragments withheld", "Replies changed", "", box=None, pad_edge=False)
    for threshold, withheld in traffic.withheld.items():
        shares = f"{withheld / traffic.fragments:.1%}", f"{traffic.touched[threshold] / traffic.replies:.1%}"
        table.add_row(f"{threshold:g}", *shares, "as set" * (threshold == traffic.policy.threshold))
    Console().print("", table, "")


def compare(traffic: Traffic) -> None:
    profile = traffic.promise.profile if traffic.promise else None
    if not (profile and profile.confidences):
        why = "The profile does not say which it was fitted on" if profile else "No profile was served"
        print(f"Confidences: not compared. {why}.")
        return
    print(f"Confidences: {_movement(profile, traffic.spread)}")
    if traffic.spread.replies > LATEST:
        print(f"In the latest {LATEST} replies: {_movement(profile, traffic.latest_spread())}")


def _movement(profile: Profile, spread: Spread) -> str:
    served = spread.stored()
    if not (profile.confidences and served and spread.replies >= MIN_REPLIES):
        return "too few replies to compare."
    drift = drift_from(profile.confidences, served)
    if not drift.has_moved:
        return "like those that the profile was fitted on."
    return (
        f"MOVED. {drift.share_under:.0%} are under {drift.level:g}, against "
        f"{drift.fitted_share_under:.0%} when the profile was fitted. The traffic has changed, so label a "
        "new sheet."
    )


def count_lost(overview: Overview) -> None:
    print(f"Records lost: {overview.lost} ({overview.lost / (overview.lost + overview.replies):.1%}).")


async def exemplify(
    folder: Folder, served: Served, traffic: Traffic, threshold: float, count: int, since: datetime | None
) -> None:
    changed = (
        reply.key
        for reply in folder.records(Summary)
        if (reply.model, reply.profile, reply.policy.method) == served
        and reply.time >= (since or reply.time)
        and any(margin < threshold for margin in margins_of(reply))
    )
    keys = set(heapq.nsmallest(count, changed, key=lambda _: random.random()))
    console = Console(highlight=False, soft_wrap=True)
    for record in (each for each in with_ids(folder, {reply for reply, _ in keys}) if each.key in keys):
        policy = replace(policy_of(record), threshold=threshold)
        policy = policy if policy.enforces else replace(policy, action="mask")
        trace = await replayed(record, traffic.promise.profile if traffic.promise else None, policy)
        texts = last_user_text(record.messages), record.text, "".join(trace.released or ())
        console.print(f"\n{record.id}")
        for label, text in zip(("Question", "Engine", f"At {threshold:g}"), texts, strict=True):
            console.print(plain(f"  {label:<10}{shortened(' '.join(text.split()), 600)}"))
