"""`demur audit check`"""

import asyncio
import heapq
import random
from collections import Counter
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.table import Table
from typer import Exit, Option

from demur.audit.betting import Standing
from demur.audit.drift import MIN_REPLIES, Spread, drift_from
from demur.audit.finding import with_ids
from demur.audit.folder import Folder
from demur.audit.labelled import Labelled, labelled
from demur.audit.overview import LATEST, Overview, Served, Traffic, margins_of, overview_of
from demur.audit.record import Summary
from demur.audit.replaying import policy_of, replayed
from demur.audit.service import in_service, promise_to_check
from demur.cli import audit_options, options, run_options
from demur.cli.output import plain
from demur.config.loading import load_settings
from demur.core.errors import DataError
from demur.core.messages import last_user_text, shortened
from demur.policy.profile import Profile

_VERDICTS: dict[Standing, tuple[str, int]] = {
    "holds": ("The promise holds.", 0),
    "broken": ("The promise is broken. Calibrate again, on a new sheet.", 3),
    "undecided": ("There are too few labels to tell.", 4),
}


def check(
    record: audit_options.Dir,
    labels: audit_options.Labels = None,
    profile: Annotated[
        Path | None, Option(metavar="FILE", help="Only what was served under this profile.")
    ] = None,
    since: audit_options.Since = None,
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="One more to try, also in the examples.")
    ] = None,
    examples: Annotated[int, Option(min=0, max=1000, help="Print so many replies that it would change.")] = 0,
    judge_model: run_options.JudgeModel = None,
    judge_upstream: run_options.JudgeUpstream = None,
    config: options.Config = None,
) -> None:
    """Show what each threshold would withhold, or with --labels whether the promise holds.

    With --labels, the exit status is 0 if it holds, 3 if it is broken, and 4 if it is too early to tell.
    """
    folder, name = Folder.open(record), audit_options.recorded_name(profile)
    if labels:
        if since:
            raise DataError(
                "--since: a sheet covers the time that it was drawn from. Give it to `audit sample`."
            )
        settings = load_settings({"judge_model": judge_model, "judge_upstream": judge_upstream}, config)
        raise Exit(_judge_promise(folder, asyncio.run(labelled(folder, labels, settings)), name))
    overview = overview_of(folder, since, threshold)
    chosen = {
        served: traffic for served, traffic in overview.traffic.items() if name in (None, served.profile)
    }
    if not chosen:
        raise DataError(
            f"{record} holds no reply{f' under {profile}' * bool(profile)}{' since then' * bool(since)}."
        )
    for served, traffic in chosen.items():
        _describe(served, traffic)
        _tabulate(traffic)
        _compare(traffic)
        if examples:
            tried = traffic.policy.threshold if threshold is None else threshold
            asyncio.run(_exemplify(folder, served, traffic, tried, examples, since))
        print()
    _count_lost(overview)


def _judge_promise(folder: Folder, sheet: Labelled, name: str | None) -> int:
    draw = sheet.draw
    overview = overview_of(folder, draw.since)
    promise = promise_to_check(overview, draw.model, name or draw.profile)
    certificate, result = promise.profile.certificate, in_service(sheet, promise)
    assert certificate
    traffic = overview.traffic[served := Served(draw.model, promise.name, "profile")]
    _describe(served, traffic)
    _compare(traffic)
    if others := sum(
        each.replies for key, each in overview.traffic.items() if key != served and each.last > traffic.first
    ):
        print(
            f"Beside these, {others} replies had another model, method or profile, and so not this promise."
        )
    _count_lost(overview)
    print("", sheet.described(), sep="\n")
    if agreement := sheet.agreement:
        print(f"The judge model agrees with the sheet on {agreement.share:.0%} of {agreement.claims} claims.")
    counts = Counter(result.outcomes)
    wrong, right, unknown = counts["wrong"], counts["right"], counts["unknown"]
    if wrong + right:
        low, high = result.interval
        print(
            f"Wrong: {wrong / (wrong + right):.1%}, or {wrong} of {wrong + right} claims that were shown "
            "unmarked. "
            f"The true rate is from {low:.1%} to {high:.1%}, each end with probability "
            f"{100 * (1 - certificate.delta):g}%."
        )
    else:
        print(
            "No labelled claim was shown under this promise. Draw a sheet for it, with `audit sample "
            "--profile`."
        )
    if unknown:
        print(f"{unknown} more are blank, can't tell or erased. They widen that range.")
    if not draw.is_independent:
        print(
            f"The sheet has {len(draw.claims)} rows from {draw.chats} chats, and a test needs twice as "
            "many chats."
        )
    verdict, status = _VERDICTS[result.standing]
    print(f"Promised: at most {100 * certificate.max_error:g}%. {verdict}")
    return status


def _describe(served: Served, traffic: Traffic) -> None:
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


def _tabulate(traffic: Traffic) -> None:
    if not traffic.fragments:
        return
    table = Table("Threshold", "Fragments withheld", "Replies changed", "", box=None, pad_edge=False)
    for threshold, withheld in traffic.withheld.items():
        shares = f"{withheld / traffic.fragments:.1%}", f"{traffic.touched[threshold] / traffic.replies:.1%}"
        table.add_row(f"{threshold:g}", *shares, "as set" * (threshold == traffic.policy.threshold))
    Console().print("", table, "")


def _compare(traffic: Traffic) -> None:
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
        f"{drift.fitted_share_under:.0%} when the "
        "profile was fitted. The traffic has changed, so label a new sheet."
    )


def _count_lost(overview: Overview) -> None:
    print(f"Records lost: {overview.lost} ({overview.lost / (overview.lost + overview.replies):.1%}).")


async def _exemplify(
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
