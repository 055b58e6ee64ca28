"""`demur audit check`"""

import asyncio
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from demur.audit.betting import Standing
from demur.audit.folder import Folder
from demur.audit.labelled import Labelled, labelled
from demur.audit.overview import Served, overview_of
from demur.audit.service import in_service, promise_to_check
from demur.cli import audit_options, options, run_options
from demur.cli.audit_overview import compare, count_lost, describe, exemplify, tabulate
from demur.config.loading import load_settings
from demur.core.errors import DataError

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
        describe(served, traffic)
        tabulate(traffic)
        compare(traffic)
        if examples:
            tried = traffic.policy.threshold if threshold is None else threshold
            asyncio.run(exemplify(folder, served, traffic, tried, examples, since))
        print()
    count_lost(overview)


def _judge_promise(folder: Folder, sheet: Labelled, name: str | None) -> int:
    draw = sheet.draw
    overview = overview_of(folder, draw.since)
    promise = promise_to_check(overview, draw.model, name or draw.profile)
    certificate, result = promise.profile.certificate, in_service(sheet, promise)
    assert certificate
    traffic = overview.traffic[served := Served(draw.model, promise.name, "profile")]
    describe(served, traffic)
    compare(traffic)
    if others := sum(
        each.replies for key, each in overview.traffic.items() if key != served and each.last > traffic.first
    ):
        print(
            f"Beside these, {others} replies had another model, method or profile, and so not this promise."
        )
    count_lost(overview)
    print("", sheet.described(), sep="\n")
    if agreement := sheet.agreement:
        print(f"The judge model agrees with the sheet on {agreement.share:.0%} of {agreement.claims} claims.")
    counts = Counter(result.outcomes)
    wrong, right, unknown = counts["wrong"], counts["right"], counts["unknown"]
    if wrong + right:
        low, high = result.interval
        print(
            f"Wrong: {wrong / (wrong + right):.1%}, or {wrong} of {wrong + right} claims that were shown "
            f"unmarked. The true rate is from {low:.1%} to {high:.1%}, each end with probability "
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
