"""`demur eval`"""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer import Argument, Option, format_filename

from demur.cli import options
from demur.cli.output import require_writable
from demur.core.errors import ConfigError, needs_extra
from demur.core.files import write_whole

if TYPE_CHECKING:
    from demur.evaluation.results import Results


def evaluate(
    data: Annotated[Path, Argument(help="Questions and references: CSV, TSV, .xlsx, JSON or JSON lines.")],
    run: options.RunOptions,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the report.")] = Path("demur-eval"),
    methods: Annotated[
        list[str] | None,
        Option(
            "--method",
            help="A method, or a group: free, ours, baselines or ablations. Repeatable; all by default.",
        ),
    ] = None,
    echoes: Annotated[bool, Option(help="Count replies that only restate the question.")] = True,
    uses: Annotated[
        list[str] | None,
        Option(
            "--use",
            metavar="NAME",
            help="An adapter or named model to ask. Repeatable; each --adapter by default.",
        ),
    ] = None,
    temperature: options.Temperature = None,
    adapters: options.Adapters = None,
    profile: options.ProfileOption = None,
    action: options.ServedAction = None,
    threshold: Annotated[
        float | None, options.policy_option(help="From 0 to 1. Overrides the threshold of Demur's methods.")
    ] = None,
    fallback_model: Annotated[
        str | None,
        options.engine_option(metavar="MODEL", help="Measure `escalate`, with this model as the fallback."),
    ] = None,
) -> None:
    with needs_extra("eval", "`demur eval`"):
        from demur.evaluation.compare import answer_with_each, compare
        from demur.evaluation.methods import select
        from demur.evaluation.page import render_page

    settings = run.settings(
        adapters=adapters, profile=profile, action=action, threshold=threshold, fallback_model=fallback_model
    )
    chosen, rows = select(methods or ()), run.read(data, settings)
    if threshold is not None and not any(method.served for method in chosen):
        raise ConfigError(
            "--threshold: none of these methods takes one. Add a method that does, such as --method logprob."
        )
    for name in ("results.json", "report.html"):
        require_writable(out / name, data)

    async def compared() -> "Results":
        async with run.open(settings, temperature=temperature) as runner:
            runner.scores_given = any(method.reads_logprobs for method in chosen)
            names = uses or [pair.partition("=")[0] for pair in adapters or ()]
            return await compare(
                await answer_with_each(runner, rows, names, keep_echoes=echoes),
                chosen,
                format_filename(data.name),
                threshold,
            )

    results = asyncio.run(compared())
    write_whole(out / "results.json", results.model_dump_json())
    write_whole(out / "report.html", render_page(results))
    _show(results)
    print(f"The report is {out / 'report.html'}, and its figures are in {out / 'results.json'}.")


def _show(results: "Results") -> None:
    from demur.evaluation.report import (
        COLUMN_SETS,
        PAPER_COLUMN_SETS,
        advice,
        cell,
        escalated_of,
        escalation_table,
        headline_of,
        notes,
    )

    console = Console(highlight=False)
    for columns in (*COLUMN_SETS, *PAPER_COLUMN_SETS):
        table = Table("Method", *(column.title for column in columns), box=None, pad_edge=False)
        table.columns[0].no_wrap = True
        for method in results.methods:
            table.add_row(
                Text(method.label), *(" ".join(cell(method.measures, column)) for column in columns)
            )
        console.print(table, "")
    for method in escalated_of(results)[:1]:
        words, titles, rows = escalation_table(method)
        table = Table(*titles, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*row)
        console.print(Text(words), table, "")
    for note in notes(results):
        console.print(Text(note))
    if headline := headline_of(results):
        console.print(Text("\n" + "\n".join(advice(headline))))
