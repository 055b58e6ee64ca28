"""`demur audit show`"""

import asyncio
import math
from collections.abc import Iterator
from datetime import datetime
from typing import Annotated

from rich.console import Console
from rich.text import Text
from typer import Argument, Option

from demur.audit.capture import decides_alike, question_in, transcript_of
from demur.audit.folder import RecordFolder
from demur.audit.query import Query, latest
from demur.audit.record import Record, RecordedFragment
from demur.cli import options
from demur.cli.output import plain
from demur.core.errors import DataError
from demur.core.messages import shortened
from demur.guard.choice import check_again
from demur.guard.transcript import RatedFragment
from demur.policy.report import ReportedSpan
from demur.text.index import excerpt

_MAX_PASSAGES = 2_000  # characters


def show(
    record: options.Dir,
    reply_id: Annotated[str | None, Argument(metavar="[ID]", help="The id that the client got.")] = None,
    user: options.User = None,
    chat: options.Chat = None,
    since: options.Since = None,
    until: Annotated[
        datetime | None, Option(parser=options.a_time, metavar="TIME", help="Only replies before this time.")
    ] = None,
    phrase: Annotated[
        str | None, Option(metavar="TEXT", help="Text to find in a message or the reply, ignoring case.")
    ] = None,
    limit: Annotated[int, Option(min=1, help="How many of the latest replies to list.")] = 20,
    as_json: Annotated[bool, Option("--json", help="Print the records as they are stored.")] = False,
) -> None:
    folder, console = RecordFolder.open(record), Console(highlight=False)
    found = latest(folder, Query(reply_id and reply_id.strip(), user, chat, since, until, phrase), limit)
    if not found:
        raise DataError(
            "No recorded reply matches. It may have been left out by `audit_rate`, or been erased."
        )
    for each in found:
        if as_json:
            print(each.model_dump_json(ensure_ascii=True))
        elif len({each.id for each in found}) == 1:
            asyncio.run(_explain(console, folder, each))
        else:
            doubtful = sum(span.doubtful for fragment in each.fragments for span in fragment.spans)
            console.print(
                plain(f"{each.time:%Y-%m-%d %H:%M:%S}  {each.id}  {doubtful} doubtful"), soft_wrap=True
            )
            for text in (question_in(each), each.text or "".join(part.text for part in each.fragments)):
                console.print(plain(f"  {shortened(' '.join(text.split()), 100)}"), soft_wrap=True)


async def _explain(console: Console, folder: RecordFolder, record: Record) -> None:
    for name, value in _facts(record):
        console.print(
            Text(f"{name:<11}", style="bold") + plain(value.replace("\n", "\n" + " " * 11)), soft_wrap=True
        )
    if not any(fragment.spans for fragment in record.fragments):
        console.print("No span was scored.\n")
        return
    stored = transcript_of(record, folder.profile(record.profile) if record.profile else None)
    by_logprob = await check_again(stored, stored.plan.only_rating("logprob"))
    read = {rated.claim.fragment.start: rated for rated in by_logprob.fragments}
    console.print("\nConfidence  Threshold  Span", style="bold")
    for fragment in record.fragments:
        for span in fragment.spans:
            decision = "left" if not span.doubtful else "doubtful" if fragment.shown else "withheld"
            phrase = fragment.text[span.start : span.end]
            name = f"{fragment.field.name} " if fragment.field else ""
            line = f"{span.confidence:<12.3f}{span.threshold:<11.3f}{name}«{phrase}» {decision}"
            line += f" ({span.reason})" if span.reason else ""
            console.print(plain(line, "bold red" if span.doubtful else ""), soft_wrap=True)
            signals = "; ".join(_signals(fragment, span, read.get(fragment.start)))
            console.print(plain(" " * 23 + signals, "dim"), soft_wrap=True)
    console.print()
    for check in record.checks:
        console.print(
            Text(f"The model's reply to {check.signal}: ", style="bold") + plain(check.reply.strip()),
            soft_wrap=True,
        )
    is_alike = decides_alike(record, await check_again(stored, stored.plan))
    console.print(f"A replay gives {'the same' if is_alike else 'other'} decisions.\n")


def _facts(record: Record) -> Iterator[tuple[str, str]]:
    policy, report = record.policy, record.report
    yield "Reply", f"{record.id}, choice {record.choice}, {record.time:%Y-%m-%d %H:%M:%S} UTC"
    yield (
        "Model",
        record.model
        + (f" as {record.asked_model}" if record.asked_model not in (None, record.model) else ""),
    )
    method = policy.method + (f" {record.profile}" if record.profile else "")
    moves = f"adaptive with k = {policy.k:g}" if policy.k else "fixed"
    yield "Policy", f"{policy.action} by {method}, threshold {policy.threshold:.3g}, {moves}"
    if report:
        calibration = f", {report.calibration}" if report.calibration != "none" else ""
        yield "Status", report.status + calibration + (f" ({report.reason})" if report.reason else "")
    else:
        yield "Status", f"unfinished ({record.error or 'the client left'})"
    yield "Question", question_in(record)
    if record.passages:
        yield (
            "Passages",
            "\n".join(each.strip() for each in excerpt(record.passages, record.text, _MAX_PASSAGES)),
        )
    yield "Engine", record.text
    for function in (call["function"] for call in record.tool_calls):
        yield "Tool call", f"{function.get('name')}({function['arguments']})"
    if record.was_discarded:
        yield "Discarded", record.sequel
    yield "Client got", "the same, in a shadow trial" if record.shadow else record.released
    if record.would_release is not None and not (record.was_discarded and policy.action == "escalate"):
        yield "Would get", record.would_release


def _signals(fragment: RecordedFragment, span: ReportedSpan, read: RatedFragment | None) -> Iterator[str]:
    def overlaps(start: int, end: int) -> bool:
        return start < span.end and span.start < end

    if fragment.confidence is None or span.confidence < fragment.confidence:
        yield "repeats a withheld phrase" if span.source == "gateway" else "the adapter abstained"
    if fragment.evidence:
        yield f"held against “{' '.join(fragment.evidence.split())}”"
    yield from (
        f"{each.signal} {each.confidence:.2f}" for each in fragment.signals if overlaps(each.start, each.end)
    )
    if not read:
        return
    free = [each.confidence for each in read.ratings if overlaps(each.span.start, each.span.end)]
    if free and not fragment.field:  # which no method of prose rates
        yield f"logprob {min(free):.2f}"
    if read.claim.unsure:
        yield f"unsure {read.claim.unsure.confidence:.2f}"
    placed = (
        each for each in read.claim.tokens if overlaps(each.start - fragment.start, each.end - fragment.start)
    )
    if token := min((each.token for each in placed), key=lambda token: token.logprob, default=None):
        rivals = [
            f"{text.strip()!r} {math.exp(min(value, 0)):.2f}"
            for text, value in token.rivals
            if text != token.text
        ]
        yield (
            f"least likely token {token.text.strip()!r} {token.probability:.2f}"
            + (f" against {' and '.join(rivals[:2])}" if rivals else "")
        )
