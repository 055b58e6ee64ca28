"""Asks for Open WebUI's titles and tags of real chats: python -m bench.quality.titles OPEN_WEBUI_CONFIG_PY

It uses the engine of the settings, and Open WebUI's own templates from that file.
"""

import ast
import asyncio
import re
from pathlib import Path

import typer

from bench.common import share
from bench.data.fit_fields import WRITTEN
from bench.data.flatten import lines
from demur.config.loading import load_settings
from demur.engines.cache import cached_engines
from demur.guard.guard import Guard, collect
from demur.guard.request import GuardRequest
from demur.guard.transcript import Transcript
from demur.policy.policy import MARKER


def templates_in(config: Path) -> list[str]:
    names = [f"DEFAULT_{task}_GENERATION_PROMPT_TEMPLATE" for task in ("TITLE", "TAGS")]
    assigned = (node for node in ast.parse(config.read_bytes()).body if isinstance(node, ast.Assign))
    return [ast.literal_eval(node.value) for node in assigned if ast.unparse(node.targets[0]) in names]


async def measure(templates: list[str]) -> None:
    settings = load_settings({})
    async with cached_engines(settings) as engines:
        guard = Guard(engines, settings)

        async def ask(text: str) -> tuple[str, list[str]]:
            """The reply, and what was withheld from it."""
            kept: list[Transcript] = []
            request = GuardRequest(
                None, [{"role": "user", "content": text}], {"temperature": 0, "max_tokens": 40}
            )
            (release,), _ = await collect(guard.reply(request, kept, keeps_text=True))
            withheld = [
                each.claim.fragment.text[m.start : m.end] for each in kept[0].fragments for m in each.removed
            ]
            return release.delta.text, withheld

        async def chat(question: str) -> tuple[bool, bool]:
            reply, withheld = await ask(question)
            history = f"USER: {question}\nASSISTANT: {reply}"
            made = " ".join(
                [
                    (await ask(re.sub(r"\{\{MESSAGES[^}]*\}\}", lambda _: history, each)))[0]
                    for each in templates
                ]
            )
            return MARKER in made, any(phrase in made and phrase not in history for phrase in withheld)

        found = await asyncio.gather(*(chat(row["question"]) for row in lines(WRITTEN / "chats.jsonl")))
    print(f"Chats whose title or tags get a marker: {share([marked for marked, _ in found])}")
    print(f"Chats whose title or tags state what was withheld: {share([leaks for _, leaks in found])}")


def main(config: Path) -> None:
    asyncio.run(measure(templates_in(config)))


if __name__ == "__main__":
    typer.run(main)
