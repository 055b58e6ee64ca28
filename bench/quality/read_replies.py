"""Prints masked replies, and in «» what was withheld: python -m bench.quality.read_replies long, or chats."""

import asyncio
from pathlib import Path
from typing import Literal

import typer

from demur.config.settings import DEFAULT_MODEL, Settings
from demur.core.messages import JsonObject
from demur.engines.cache import cached_engines
from demur.guard.guard import Guard, collect
from demur.guard.request import GuardRequest
from demur.policy.policy import PolicyChanges


async def converse(guard: Guard, turns: list[str], params: JsonObject) -> str:
    messages, transcript = [], ""
    for turn in turns:
        messages.append({"role": "user", "content": turn})
        masked, annotated = [
            (await collect(guard.reply(GuardRequest(DEFAULT_MODEL, list(messages), params, changes))))[0][0]
            for changes in (PolicyChanges(action="mask"), PolicyChanges(action="annotate"))
        ]
        assert annotated.report
        original = annotated.delta.text
        withheld = [
            f"«{original[span.start : span.end]}»" for span in annotated.report.spans if span.doubtful
        ]
        transcript += f"> {turn}\n{masked.delta.text}\n{' '.join(withheld)}\n"
        messages.append({"role": "assistant", "content": masked.delta.text})
    return transcript


async def run(kind: str) -> None:
    file, max_tokens = ("chats.txt", 64) if kind == "chats" else ("long_prompts.txt", 256)
    lines = (Path(__file__).parent / file).read_text(encoding="utf-8").splitlines()
    async with cached_engines(Settings()) as engines:
        guard = Guard(engines, Settings())
        # Every other one is sampled, as frontends do.
        chats = (
            converse(
                guard,
                line.split(" | "),
                {"temperature": 0.7 * (at % 2), "max_tokens": max_tokens, "seed": at},
            )
            for at, line in enumerate(lines)
        )
        print(*await asyncio.gather(*chats), sep="\n")


def main(kind: Literal["long", "chats"]) -> None:
    asyncio.run(run(kind))


if __name__ == "__main__":
    typer.run(main)
