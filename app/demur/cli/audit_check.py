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

from demur.audit.betting import TestResult
from demur.audit.capture import question_in, transcript_of
from demur.audit.folder import RecordFolder
from demur.audit.labels import LabelledSheet, labelled
from demur.audit.overview import (
    LATEST,
    MIN_REPLIES,
    ConfidenceHistogram,
    Overview,
    TrafficKey,
    TrafficSummary,
    check_promise,
    drift_from,
    margins_of,
    overview_of,
    promise_to_check,
)
from demur.audit.query import with_ids
from demur.audit.record import Summary
from demur.cli import options
from demur.cli.output import plain
from demur.config.loading import load_settings
from demur.core.errors import DataError
from demur.core.messages import shortened
from demur.guard.choice import check_again
from demur.policy.actions import enforced
from demur.policy.policy import Kind
from demur.policy.profile import Profile

_VERDICTS: dict[TestResult, tuple[str, int]] = {
    "holds": ("The promise holds.", 0),
    "broken": ("The promise is broken. Calibrate again, on a new sheet.", 3),
    "undecided": ("There are too few labels to tell. Label more rows.", 4),
}


def check(
    record: options.Dir,
    labels: options.Labels = None,
    profile: Annotated[
        Path | None, Option(metavar="FILE", help="Only replies that were served under this profile.")
    ] = None,
    kind: options.KindOption = None,
    since: options.Since = None,
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="An extra threshold to try. The examples use it too.")
    ] = None,
    examples: Annotated[
        int, Option(min=0, max=1000, help="Print this many replies that the threshold would change.")
    ] = 0,
    judge_model: options.JudgeModel = None,
    judge_upstream: options.JudgeUpstream = None,
    config: options.Config = None,
) -> None:
    """With --labels, it exits with 0 if the promise holds, 3 if it is broken, and 4 if labels are too few."""
    folder, name = RecordFolder.open(record), options.recorded_name(profile, kind)
    if labels:
        if since:
            raise DataError(
                "--since cannot be used with --labels. Give --since to `demur audit sample` instead."
            )
        settings = load_settings({"judge_model": judge_model, "judge_upstream": judge_upstream}, config)
        raise Exit(_judge_promise(folder, asyncio.run(labelled(folder, labels, settings)), name, kind))
    overview = overview_of(folder, since, threshold, kind)
    chosen = {
        served: traffic for served, traffic in overview.traffic.items() if name in (None, served.profile)
    }
    if not chosen:
        raise DataError(
            f"{record} holds no reply"
            + (f" of the kind `{kind}`" if kind else "")
            + (f" under {profile}" if profile else "")
            + (" since then." if since else ".")
        )
    for served, traffic in chosen.items():
        describe(served, traffic)
        tabulate(traffic)
        compare(traffic)
        if examples:
            tried = traffic.policy.threshold if threshold is None else threshold
            asyncio.run(exemplify(folder, served, traffic, tried, examples, since, kind))
        print()
    count_lost(overview)


def _judge_promise(folder: RecordFolder, sheet: LabelledSheet, name: str | None, kind: Kind | None) -> int:
    draw = sheet.draw
    overview = overview_of(folder, draw.since, kind=kind or draw.kind)
    promise = promise_to_check(overview, draw.model, name or draw.profile)
    certificate, result = promise.profile.certificate, check_promise(sheet, promise)
    assert certificate
    traffic = overview.traffic[served := TrafficKey(draw.model, promise.name, "profile")]
    describe(served, traffic)
    compare(traffic)
    if others := sum(
        each.replies for key, each in overview.traffic.items() if key != served and each.last > traffic.first
    ):
        print(f"The promise does not cover {others} replies that had another model, method or profile.")
    count_lost(overview)
    print("", sheet.described(), sep="\n")
    if agreement := sheet.agreement:
        print(f"The judge model agrees with the sheet on {agreement.share:.0%} of {agreement.claims} claims.")
    counts = Counter(result.verdicts)
    wrong, right, unknown = counts["wrong"], counts["right"], counts["unscored"]
    if wrong + right:
        low, high = result.interval
        print(
            f"Wrong: {wrong / (wrong + right):.1%}, or {wrong} of {wrong + right} claims that were shown "
            f"unmarked. The true rate is from {low:.1%} to {high:.1%}. Each bound holds with probability "
            f"{100 * (1 - certificate.delta):g}%."
        )
    else:
        print(
            "No labelled claim was shown under this promise. Draw a new sheet with "
            "`demur audit sample --profile`."
        )
    if unknown:
        print(f"{unknown} more are blank, can't tell or erased. They widen that range.")
    if not draw.is_independent:
        print(
            f"The sheet has {len(draw.claims)} rows from {draw.chats} chats, and a test needs twice as "
            "many chats as rows. Record more traffic, or draw fewer rows."
        )
    verdict, status = _VERDICTS[result.standing]
    print(f"Promised: at most {100 * certificate.max_error:g}%. {verdict}")
    return status


def describe(served: TrafficKey, traffic: TrafficSummary) -> None:
    method = served.method + (f" {served.profile}" if served.profile else "")
    shadow = f", {traffic.in_shadow} in a shadow trial" if traffic.in_shadow else ""
    period = f"{traffic.first:%Y-%m-%d %H:%M} to {traffic.last:%Y-%m-%d %H:%M} UTC"
    print(f"{served.model}, by {method}: {traffic.replies} replies{shadow}, from {period}.")
    print(f"Not checked: {_shares(traffic.unchecked, traffic.replies)}.")
    if traffic.discarded:
        print(f"Discarded: {_shares(traffic.discarded, traffic.replies)}.")
    if traffic.promise and traffic.promise.profile.certificate:
        print(f"Outside the promise: {_shares(traffic.outside, traffic.replies)}.")


def _shares(reasons: Counter[str], total: int) -> str:
    listed = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common())
    return f"{reasons.total() / total:.1%}" + (f" ({listed})" if listed else "")


def tabulate(traffic: TrafficSummary) -> None:
    if not traffic.fragments:
        return
    table = Table("Threshold", "Fragments withheld", "Replies changed", "", box=None, pad_edge=False)
    for threshold, withheld in traffic.withheld.items():
        shares = f"{withheld / traffic.fragments:.1%}", f"{traffic.touched[threshold] / traffic.replies:.1%}"
        table.add_row(f"{threshold:g}", *shares, ("as set" if threshold == traffic.policy.threshold else ""))
    Console().print("", table, "")


def compare(traffic: TrafficSummary) -> None:
    profile = traffic.promise.profile if traffic.promise else None
    if not (profile and profile.confidences):
        why = "The profile has none to compare with" if profile else "No profile was served"
        print(f"Confidences: not compared. {why}.")
        return
    print(f"Confidences: {_movement(profile, traffic.spread)}")
    if traffic.spread.replies > LATEST:
        print(f"In the latest {LATEST} replies: {_movement(profile, traffic.latest_spread())}")


def _movement(profile: Profile, spread: ConfidenceHistogram) -> str:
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
    folder: RecordFolder,
    served: TrafficKey,
    traffic: TrafficSummary,
    threshold: float,
    count: int,
    since: datetime | None,
    kind: Kind | None,
) -> None:
    changed = (
        reply.key
        for reply in folder.records(Summary)
        if (reply.model, reply.profile, reply.policy.method) == served
        and reply.time >= (since or reply.time)
        and kind in (None, reply.kind)
        and any(margin < threshold for margin in margins_of(reply))
    )
    keys = set(heapq.nsmallest(count, changed, key=lambda _: random.random()))
    console = Console(highlight=False, soft_wrap=True)
    for record in (each for each in with_ids(folder, {reply for reply, _ in keys}) if each.key in keys):
        stored = transcript_of(record, traffic.promise.profile if traffic.promise else None)
        policy = enforced(replace(record.policy, threshold=threshold))
        tried = await check_again(stored, replace(stored.plan, policy=policy))
        texts = question_in(record), record.text, "".join(tried.released)
        console.print(f"\n{record.id}")
        for label, text in zip(("Question", "Engine", f"At {threshold:g}"), texts, strict=True):
            console.print(plain(f"  {label:<10}{shortened(' '.join(text.split()), 600)}"))
