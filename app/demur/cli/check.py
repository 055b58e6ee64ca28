"""`demur check`"""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from demur.cli import options
from demur.cli.output import print_note, require_writable
from demur.config.settings import Settings
from demur.core.errors import DataError, RequestError
from demur.core.files import write_whole
from demur.core.messages import JsonObject
from demur.datasets.answers import PromptOptions, request_for
from demur.datasets.rows import Row, read_rows
from demur.engines.cache import cached_engines
from demur.engines.opening import Engines
from demur.guard.given import EngineNeededError, NoEngine, check_reply
from demur.guard.guard import Guard
from demur.guard.startup import verified_models
from demur.policy.policy import ActionName, PolicyChanges

_AT_ONCE = 32


def check_file(
    data: Annotated[Path, Argument(help="Rows with a `reply`: CSV, TSV, .xlsx, JSON or JSON lines.")],
    serving: options.ServingOptions,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the JSON lines here, instead of printing them.")
    ] = None,
    columns: options.Columns = None,
    use: options.Use = None,
    action: Annotated[
        ActionName | None, options.policy_option(help="What to do with doubtful spans.")
    ] = None,
) -> None:
    settings = serving.settings(action=action).for_operator()
    rows = read_rows(data, options.layout_of(columns), print_note, needs_truth=False)
    if lacking := next((row for row in rows if row.reply is None), None):
        raise DataError(f"{data}: {lacking.place} has no `reply`. Name the column with --column reply=NAME.")
    if out:
        require_writable(out, data)
    # As a request's own, the threshold holds for questions on passages too.
    results = asyncio.run(_checked(rows, settings, use, PolicyChanges(threshold=serving.threshold)))
    lines = "".join(
        json.dumps({"place": row.place} | result) + "\n" for row, result in zip(rows, results, strict=True)
    )
    if out:
        write_whole(out, lines)
    else:
        print(lines, end="")
    reports = [result["abstention"] for result in results]
    doubtful = sum(map(_has_doubt, reports))
    unchecked = sum(report["status"] != "checked" for report in reports)
    print_note(f"Replies: {len(rows)}. With something doubtful: {doubtful}. Not checked: {unchecked}.")


def _has_doubt(report: JsonObject) -> bool:
    was_discarded = report["escalated_to"] or "replaced" in (report["reason"] or "").split(", ")
    return bool(was_discarded) or any(each["doubtful"] for each in (*report["spans"], *report["fields"]))


async def _checked(
    rows: Sequence[Row], settings: Settings, use: str | None, changes: PolicyChanges
) -> list[JsonObject]:
    """An engine is opened only if a row needs one."""
    results: dict[int, JsonObject] = {}
    slots = asyncio.Semaphore(_AT_ONCE)

    async def check(guard: Guard, at: int) -> None:
        row = rows[at]
        request = replace(request_for(row, PromptOptions(use), {}, guard.prompts), abstention=changes)
        async with slots:
            try:
                results[at] = await check_reply(guard, request, row.reply or "")
            except EngineNeededError:
                pass
            except RequestError as error:
                raise DataError(f"{row.place}: {error.message}") from None

    alone = Guard(Engines(NoEngine()), settings)
    await asyncio.gather(*(check(alone, at) for at in range(len(rows))))
    if left := [at for at in range(len(rows)) if at not in results]:
        async with cached_engines(settings) as engines:
            guard = Guard(engines, settings)
            await verified_models(guard)
            await asyncio.gather(*(check(guard, at) for at in left))
    return [results[at] for at in range(len(rows))]
