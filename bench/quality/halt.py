"""A HALT adapter beside its base model: python -m bench.quality.halt COMMAND --help

`demur eval` measures short answers. These are the requests that it cannot judge by itself.
"""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import typer

from bench.common import share
from bench.data.flatten import lines
from demur.config.adapters import SHIPPED
from demur.config.settings import DEFAULT_MODEL, Settings
from demur.core.messages import JsonObject
from demur.datasets.answers import PromptOptions, request_for
from demur.datasets.judges.aliases import gives_answer
from demur.datasets.rows import Row
from demur.engines.cache import cached_engines
from demur.guard.guard import Guard, collect
from demur.guard.transcript import Transcript
from demur.policy.policy import PolicyChanges
from demur.text.abstention import ABSTENTION

HERE = Path(__file__).parent
LABELS = HERE.parent / "data" / "halt" / "biography_labels.json"
app = typer.Typer()
Side = tuple[str, PolicyChanges]  # a model, and how it is served


def sides_at(thresholds: list[float] | None) -> dict[str, Side]:
    by_itself = {"The adapter, as it decodes": (SHIPPED, PolicyChanges(action="annotate", method="unsure"))}
    return by_itself | {
        f"With `unsure` at {'its default' if each is None else each}": (
            SHIPPED,
            PolicyChanges(method="unsure", threshold=each),
        )
        for each in (None, *(thresholds or ()))
    }


BASE = {"The base model": (DEFAULT_MODEL, PolicyChanges(action="annotate"))}


async def served(
    rows: Sequence[JsonObject], sides: dict[str, Side], adapter: Path | None, max_tokens: int
) -> dict[str, list[Transcript]]:
    settings, slots = Settings(adapters={SHIPPED: adapter} if adapter else {}), asyncio.Semaphore(32)
    async with cached_engines(settings) as engines:
        guard = Guard(engines, settings)

        async def reply(row: JsonObject, model: str, policy: PolicyChanges) -> Transcript:
            request = request_for(
                Row(place="", **row), PromptOptions(model, max_tokens=max_tokens), {}, guard.prompts
            )
            transcripts: list[Transcript] = []
            request = replace(request, abstention=policy)
            await collect(guard.reply(request, transcripts, keeps_text=True))
            return transcripts[0]

        async def by_each(row: JsonObject) -> list[Transcript]:
            async with slots:
                return [await reply(row, *side) for side in sides.values()]

        replies = await asyncio.gather(*map(by_each, rows))
    return {name: [each[at] for each in replies] for at, name in enumerate(sides)}


def shown(transcript: Transcript) -> list[str]:
    """The claims that reach the reader whole. One that the limit on tokens cut short is left out."""
    fragments = transcript.fragments
    if len(fragments) > 1 and transcript.deltas[-1].finish_reason == "length" and not transcript.was_cut:
        fragments = fragments[:-1]
    return [each.claim.fragment.text.strip() for each in fragments if each.claim.spans and not each.removed]


def abstains(transcript: Transcript) -> bool:
    return ABSTENTION in "".join(transcript.released)


def print_beside_base(name: str, verdicts: Sequence[bool], base_right: int) -> None:
    print(f"{name}\n  correctness {share(verdicts)}; {sum(verdicts) / base_right:.0%} as many right ones")


@app.command()
def passages(
    file: Path, limit: int = 300, adapter: Path | None = None, threshold: list[float] | None = None
) -> None:
    """FILE is SQuAD 2, from `bench.data.flatten`."""
    rows, base_right = lines(file)[:limit], 0
    sides = BASE | sides_at(threshold) | {"As served by default, with `support`": (SHIPPED, PolicyChanges())}
    for name, replies in asyncio.run(served(rows, sides, adapter, 48)).items():
        pairs = list(zip(rows, replies, strict=True))
        verdicts = [gives_answer(" ".join(shown(each)), row["answer"]) for row, each in pairs if shown(each)]
        print_beside_base(name, verdicts, base_right := base_right or sum(verdicts))
        for has_answer in (True, False):
            abstained = [abstains(each) for row, each in pairs if bool(row["answer"]) == has_answer]
            print(f"  abstains where the passage {'has' if has_answer else 'lacks'} it: {share(abstained)}")


@app.command()
def biographies(
    file: Path, limit: int = 40, adapter: Path | None = None, threshold: list[float] | None = None
) -> None:
    """FILE is from `bench.data.flatten`. Sentences with no label are printed as JSON, to be labelled."""
    rows, base_right = lines(file)[:limit], 0
    labels = json.loads(LABELS.read_bytes())
    for name, replies in asyncio.run(served(rows, BASE | sides_at(threshold), adapter, 112)).items():
        claims = [
            (row["question"], text) for row, each in zip(rows, replies, strict=True) for text in shown(each)
        ]
        for question, text in (claim for claim in claims if claim[1] not in labels.get(claim[0], {})):
            print(json.dumps({"question": question, "sentence": text}))
        found = [labels.get(question, {}).get(text) for question, text in claims]
        if verdicts := [label == "right" for label in found if label in ("right", "wrong")]:
            print_beside_base(name, verdicts, base_right := base_right or sum(verdicts))


@app.command()
def chat(
    system: str | None = None, adapter: Path | None = None, threshold: list[float] | None = None
) -> None:
    """How often it abstains where there is nothing to get wrong."""
    prompts = (HERE / "prompts_not_factual.txt").read_text(encoding="utf-8").splitlines()
    rows = [{"question": prompt, "system": system} for prompt in prompts]
    for name, replies in asyncio.run(served(rows, sides_at(threshold), adapter, 32)).items():
        print(f"{name}: abstains on {share(list(map(abstains, replies)))}")


if __name__ == "__main__":
    app()
