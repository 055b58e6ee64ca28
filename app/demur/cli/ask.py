"""`demur ask`"""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument, Option

from demur.cli import options
from demur.cli.output import plain
from demur.config.settings import Settings
from demur.core.errors import ConfigError
from demur.core.messages import text_of
from demur.core.prompts import Prompts
from demur.engines.opening import Engines, open_engines
from demur.guard.choice import Release
from demur.guard.guard import Guard, collect
from demur.guard.request import GuardRequest
from demur.guard.startup import verified_models
from demur.policy.policy import PolicyChanges
from demur.policy.report import Report


def ask(
    question: Annotated[str, Argument(help="What to ask.")],
    serving: options.ServingOptions,
    files: Annotated[
        list[Path] | None,
        Option("--file", metavar="FILE", help="A text to answer from, in UTF-8. Repeatable."),
    ] = None,
    system: options.System = None,
    use: options.Use = None,
    max_tokens: Annotated[int, Option(min=1, help="The most tokens in the answer.")] = 256,
) -> None:
    settings = serving.settings().for_operator().without_fallback()
    turns = [{"role": "system", "content": system}] if system else []
    documents = [_text_of(path) for path in files or ()]
    if documents:
        question = (
            Prompts(settings.prompts).render("sources", passages=documents).rstrip() + f"\n\n{question}"
        )
    request = GuardRequest(
        model=use,
        messages=[*turns, {"role": "user", "content": question}],
        params={"temperature": 0, "max_tokens": max_tokens},
        abstention=PolicyChanges(action="annotate", method=serving.method, threshold=serving.threshold),
        passages=documents or None,
        is_preview=True,
    )
    answer = asyncio.run(_answer(open_engines(settings), settings, request))
    assert answer.report
    _show(plain(answer.delta.text).plain, answer.report, request)


def _text_of(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"--file: cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise ConfigError(f"--file: {path} is not text in UTF-8. Save it as UTF-8.") from None
    if not text.strip() or "\0" in text:
        raise ConfigError(f"--file: {path} is empty, or is not text in UTF-8.")
    return text


async def _answer(engines: Engines, settings: Settings, request: GuardRequest) -> Release:
    async with aclosing(engines):
        guard = Guard(engines, settings)
        await verified_models(guard)
        params = await guard.room.added_to(request.params, (await guard.catalog.target(request.model)).model)
        releases, _ = await collect(guard.reply(replace(request, params=params)))
    return releases[0]


def _show(reply: str, report: Report, request: GuardRequest) -> None:
    console = Console(highlight=False)
    doubtful = [span for span in report.spans if span.doubtful]
    text, at = Text(), 0
    table = Table("Doubtful span", "Confidence", "Threshold", "Reason", box=None, pad_edge=False)
    for span in doubtful:
        text.append(reply[at : span.start]).append(f"«{reply[span.start : span.end]}»", style="bold red")
        whose = " (the model's own doubt)" if span.source == "model" else ""
        table.add_row(
            Text(reply[span.start : span.end] + whose),
            f"{span.confidence:.2f}",
            f"{span.threshold:.2f}",
            span.reason,
        )
        at = span.end
    console.print(text.append(reply[at:]), "", sep="\n", soft_wrap=True)
    if report.reason == "unfinished_reasoning":
        console.print(
            "The reply ended inside its reasoning. Raise --max-tokens or the engine's context size."
        )
    elif report.confidence is None:
        console.print(Text(f"Not checked: {report.reason}"))
    elif doubtful:
        console.print(table)
        for quoted in dict.fromkeys(_quoted(request, span.evidence) for span in doubtful if span.evidence):
            console.print(plain(f"Held against: {quoted}"), soft_wrap=True)
    else:
        console.print(f"Nothing is doubtful. The lowest confidence is {report.confidence:.2f}.")


def _quoted(request: GuardRequest, place: dict[str, int]) -> str:
    documents = request.passages or ()
    text = (
        documents[place["document"]] if "document" in place else text_of(request.messages[place["message"]])
    )
    return " ".join(text[place["start"] : place["end"]].split())
