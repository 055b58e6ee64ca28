"""Measures masking on short questions. docs/results.md has the method.

python -m bench.quality.masking FILE [--limit N] [--model M] [--temperature T] [--method M] [--threshold T]...

FILE is from bench/data/flatten.py.
"""

import asyncio
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import track

from bench.common import share
from demur.config.settings import DEFAULT_MODEL, Settings
from demur.core.errors import CheckError
from demur.datasets.judges.aliases import gives_answer, is_echo, telling_aliases
from demur.datasets.rows import Layout, read_rows
from demur.engines.cache import cached_engines
from demur.guard.choice import Release
from demur.guard.guard import Guard, collect
from demur.guard.request import GuardRequest
from demur.policy.policy import MARKER, ActionName, MethodName, PolicyChanges

AT_ONCE = 32
QUEUE_SECONDS = 3600  # on a CPU, a rating waits long behind the others


@dataclass(frozen=True)
class Outcome:
    question: str
    aliases: list[str]
    original: str
    masked: str
    confidences: list[float]

    @property
    def is_right(self) -> bool:
        return gives_answer(self.original, self.aliases)

    @property
    def is_marked(self) -> bool:
        return self.masked != self.original

    @property
    def share_replaced(self) -> float:
        left = [word for word in self.masked.split() if MARKER not in word]
        return 1 - len(left) / len(self.original.split())


def main(
    file: Path,
    limit: int | None = None,
    model: str = DEFAULT_MODEL,
    temperature: float = 0.0,
    method: MethodName = "logprob",
    threshold: Annotated[list[float] | None, typer.Option()] = None,
    all_aliases: Annotated[bool, typer.Option(help="Count aliases that the question itself has.")] = False,
) -> None:
    rows = read_rows(file, Layout())[:limit]

    async def outcome(guard: Guard, seed: int, slots: asyncio.Semaphore) -> Outcome | None:
        row = rows[seed]
        question, aliases = row.question or "", row.answer

        async def reply(action: ActionName) -> Release:
            messages = [
                {"role": "system", "content": row.system or ""},
                {"role": "user", "content": question},
            ]
            params = {"temperature": temperature or 0, "max_tokens": 64} | (
                {"seed": seed} if temperature else {}
            )
            request = GuardRequest(model, messages, params, PolicyChanges(action=action))
            return (await collect(guard.reply(request)))[0][0]

        try:
            async with slots:
                annotated, masked = await reply("annotate"), await reply("mask")
        except CheckError:
            return None
        assert annotated.report
        aliases = aliases if all_aliases else telling_aliases(question, aliases)
        confidences = [span.confidence for span in annotated.report.spans]
        return Outcome(question, aliases, annotated.delta.text, masked.delta.text, confidences)

    async def run() -> None:
        slots = asyncio.Semaphore(AT_ONCE)
        async with cached_engines(Settings(model=model)) as engines:
            bases: Sequence[float | None] = threshold or [None]
            for base in bases:
                guard = Guard(engines, Settings(method=method, threshold=base, check_timeout=QUEUE_SECONDS))
                tasks = [asyncio.create_task(outcome(guard, seed, slots)) for seed in range(len(rows))]
                outcomes = [await task for task in track(tasks, "Answering", transient=True)]
                print(f"\n{model}, {method} at {base or 'its default'}, temperature {temperature}")
                report([outcome for outcome in outcomes if outcome], len(rows), method)

    asyncio.run(run())


def report(outcomes: Sequence[Outcome], asked: int, method: MethodName) -> None:
    answers = [outcome for outcome in outcomes if not is_echo(outcome.original, outcome.question)]
    right = [answer for answer in answers if answer.is_right]
    wrong = [answer for answer in answers if not answer.is_right]
    missed = [gives_answer(a.masked.replace(MARKER, " masked "), a.aliases) for a in right if a.is_marked]
    replaced = [answer.share_replaced for answer in answers if answer.is_marked]
    print("  replies checked       ", share([at < len(outcomes) for at in range(asked)]))
    print("  echoes, left out      ", len(outcomes) - len(answers))
    print("  wrong, marked         ", share([answer.is_marked for answer in wrong]))
    print("  right, untouched      ", share([not answer.is_marked for answer in right]))
    print("  marker missed the fact", share(missed))
    print("  words replaced        ", mean(replaced))
    print("  wrong before masking  ", share([not answer.is_right for answer in answers]))
    print(
        "  wrong among unmarked  ", share([not answer.is_right for answer in answers if not answer.is_marked])
    )
    if method == "taa":
        stated = Counter(round(100 * value) for outcome in outcomes for value in outcome.confidences)
        several = [outcome.confidences for outcome in outcomes if len(outcome.confidences) > 1]
        print("  stated confidences    ", dict(stated.most_common()))
        print("  differ within a reply ", share([len(set(values)) > 1 for values in several]))


def mean(values: Sequence[float]) -> str:
    if len(values) < 2:
        return "too few"
    centre, margin = statistics.fmean(values), 1.96 * statistics.stdev(values) / len(values) ** 0.5
    return f"{centre:.1%} ({centre - margin:.0%} to {centre + margin:.0%}), n = {len(values)}"


if __name__ == "__main__":
    typer.run(main)
