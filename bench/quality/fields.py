"""Measures the check of fields.

python -m bench.quality.fields [--snips FILE] [--written train|test] [--calls DIR]

--calls needs real vLLM at DEMUR_UPSTREAM, and a folder with bfcl/ and when2call/.
"""

import asyncio
import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import typer

import demur
from bench.common import share
from bench.data.fit_fields import WRITTEN, answers_to
from bench.data.flatten import lines
from bench.data.support_sets import Labelled
from bench.quality.support import with_interval
from demur.calibration.ranking import auroc
from demur.config.loading import load_settings
from demur.config.settings import Settings
from demur.datasets.answers import Answer, PromptOptions, request_for
from demur.datasets.judges.fields import FieldJudge
from demur.datasets.rows import Row
from demur.engines.base import Delta
from demur.engines.cache import cached_engines
from demur.guard.choice import check_again
from demur.guard.guard import Guard
from demur.guard.request import GuardRequest
from demur.guard.transcript import RatedFragment, Transcript
from demur.text.tokens import Rival, Token

_TOKEN = re.compile(r"«[^«»]*»| ?\w{1,6}|[^\w«»]")
_TODAY = "You are a helpful assistant. Now: Wednesday, 2025-06-11 10:30."
_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


async def filled_in(answer: Answer) -> list[tuple[RatedFragment, bool]]:
    """The leaves that are not null, each with whether it is right."""
    checked = await check_again(answer.transcript, answer.plan)
    return [
        (each, answer.verdicts[at] == "right")
        for at, each in enumerate(checked.fragments)
        if at in answer.verdicts
        and each.ratings
        and (leaf := each.claim.fragment.leaf)
        and leaf.value is not None
    ]


def summed_logprobs(rated: RatedFragment) -> float:
    fragment = rated.claim.fragment
    assert fragment.leaf
    return sum(
        each.token.logprob
        for each in rated.claim.tokens
        if each.end > fragment.end - len(fragment.leaf.raw) + 1
    )


def area(scores: Any, is_right: Any, places: Any) -> float:
    return auroc(scores[places], is_right[places])


async def on_snips(guard: Guard, file: Path) -> None:
    values = [
        (answer.row.place, *pair)
        for answer in await answers_to(guard, file)
        for pair in await filled_in(answer)
    ]
    groups, is_right = (
        [Labelled(place, "", (), "", ()) for place, *_ in values],
        np.array([each[2] for each in values]),
    )
    for name, score in (("Demur", lambda each: each.confidence), ("Summed logprobs", summed_logprobs)):
        scores = np.array([score(rated) for _, rated, _ in values])
        print(f"{name}, {len(values)} values: AUROC {with_interval(partial(area, scores, is_right), groups)}")
    gone = np.array([bool(rated.removed) for _, rated, _ in values])
    print(f"Right values kept {share(~gone[is_right])}; wrong ones withheld {share(gone[~is_right])}")


def scripted(reply: str) -> list[Delta]:
    """A token in «» has the probability 0.0025, and every other is near certain."""
    tokens = [
        (text.strip("«»"), math.log(0.0025 if text[0] == "«" else 0.99)) for text in _TOKEN.findall(reply)
    ]
    steps = [
        Delta(0, text, tokens=[Token(text, logprob, (Rival(text, logprob),))]) for text, logprob in tokens
    ]
    return [*steps, Delta(0, finish_reason="stop")]


async def on_written(guard: Guard, part: str, shows: bool) -> None:
    async def checked(row: dict[str, Any]) -> Transcript:
        plan = await guard.planner.plan(GuardRequest(None, row["messages"], row["request"]))
        return await check_again(Transcript(plan, scripted(row["reply"])), plan)

    changed = []
    for row in lines(WRITTEN / f"no_fact_{part}.jsonl"):
        text = "".join((await checked(row)).released)
        changed.append(text != re.sub("[«»]", "", row["reply"]))
        if shows and changed[-1]:
            print(
                row["kind"],
                [turn["content"][:150] for turn in row["messages"]],
                re.findall(r".{0,30}\[Uncertain\]", text)[:3],
            )
    print(f"JSON with no fact to check, changed: {share(changed)}")
    for kind in ("extract", "memory"):
        fields = [
            (field, field.path in row["wrong"], row)
            for row in lines(WRITTEN / f"facts_{part}.jsonl")
            if row["kind"] == kind and (report := (await checked(row)).report)
            for field in report.fields
        ]
        wrong, right = (
            [each.doubtful for each, is_wrong, _ in fields if is_wrong == side] for side in (True, False)
        )
        print(
            f"Written facts, {kind}: doubtful among the wrong {share(wrong)}, "
            f"and among the right {share(right)}"
        )
        for field, is_wrong, row in fields if shows else ():
            if is_wrong != field.doubtful:
                print(
                    " ",
                    is_wrong,
                    field.path,
                    round(field.confidence, 2),
                    re.findall(re.escape(field.path.split("/")[-1]) + r'": .{0,30}', row["reply"])[:1],
                )


def on_normalised() -> None:
    """Values as good models write them, such as ISO dates, with no logprobs."""

    def doubted(row: dict[str, Any], values: dict[str, Any]) -> list[tuple[str, bool]]:
        if tool := row.get("tool"):
            chat = [{"role": "system", "content": _TODAY}, {"role": "user", "content": row["text"]}]
            result = demur.check(chat, {"name": tool, "arguments": values}, tools=[{"name": tool}])
        else:
            asked = f"Extract the {row['thing']} as JSON.\n\n{row['text']}"
            result = demur.check([{"role": "user", "content": asked}], json.dumps(values))
        return [(each["path"].split("/")[1], each["doubtful"]) for each in result["abstention"]["fields"]]

    rows = lines(WRITTEN / "normalised_test.jsonl")
    right = [flag for row in rows for _, flag in doubted(row, row["right"])]
    wrong = [
        any(flag for key, flag in doubted(row, row["right"] | row["wrong"]) if key in row["wrong"])
        for row in rows
    ]
    print(f"Normalised values: doubtful among the wrong {share(wrong)}, and among the right {share(right)}")


def as_json_schema(node: Any) -> Any:
    if isinstance(node, dict):
        return {
            key: _TYPES.get(each, each) if key == "type" and isinstance(each, str) else as_json_schema(each)
            for key, each in node.items()
        }
    return list(map(as_json_schema, node)) if isinstance(node, list) else node


def call_row(question: str, tool: dict[str, Any], answers: Sequence[dict[str, Any]]) -> Row:
    """The trial model's template leaves tools out, so the system prompt has the description."""
    tool = as_json_schema(tool)
    tool["name"], tool["parameters"]["additionalProperties"] = tool["name"].replace(".", "_"), False
    tool["strict"] = True  # or vLLM does not hold the call to its schema
    system = f"Call this function for the user: {tool['description']}"
    return Row(
        place="",
        question=question,
        system=system,
        tools=[tool],
        answer=list(map(json.dumps, answers)),
        max_tokens=80,
    )


def call_rows(data: Path) -> Iterator[tuple[str, Row, str | None]]:
    """With the argument that the request lacks."""
    files = (data / "bfcl" / folder / "BFCL_v4_simple_python.json" for folder in ("", "possible_answer"))
    for row, truth in list(zip(*map(lines, files), strict=True))[:100]:
        (options,) = truth["ground_truth"][0].values()
        answers = [{name: value} for name, values in options.items() for value in values if value != ""]
        yield "BFCL", call_row(row["question"][0][0]["content"], row["function"][0], answers), None
    for row in lines(data / "when2call" / "when2call_test_llm_judge.jsonl"):
        if row["correct_answer"] == "request_for_info":
            arguments = json.loads(row["answers"]["tool_call"])["arguments"]
            yield (
                "When2Call",
                call_row(row["question"], json.loads(row["target_tool"]), [arguments]),
                row["held_out_param"],
            )


async def on_calls(guard: Guard, data: Path) -> None:
    slots = asyncio.Semaphore(32)

    async def judged(name: str, row: Row, lacking: str | None) -> list[tuple[str, str, bool]]:
        async with slots:
            plan = await guard.planner.plan(request_for(row, PromptOptions(), {}, guard.prompts))
            answer = Answer.read(row, await guard.generate(plan))
        answer = replace(answer, verdicts=await FieldJudge().grade(row, "", answer.fragments))
        return [
            (
                name,
                "invented" if leaf.path[:1] == (lacking,) else "right" if is_right else "otherwise wrong",
                any(mark.doubtful for mark in rated.marks),
            )
            for rated, is_right in await filled_in(answer)
            if (leaf := rated.claim.fragment.leaf)
        ]

    found = [
        each for own in await asyncio.gather(*(judged(*each) for each in call_rows(data))) for each in own
    ]
    for name, kind in sorted({each[:2] for each in found}):
        print(
            f"{name}, {kind} arguments that are doubtful: "
            f"{share([each[2] for each in found if each[:2] == (name, kind)])}"
        )


def main(
    snips: Path | None = None, written: str | None = None, calls: Path | None = None, shows: bool = False
) -> None:
    async def run() -> None:
        settings = load_settings({}) if calls else Settings()
        async with cached_engines(settings) as engines:
            guard = Guard(engines, settings)
            if snips:
                await on_snips(guard, snips)
            if written:
                await on_written(guard, written, shows)
            if calls:
                await on_calls(guard, calls)

    asyncio.run(run())
    if written == "test":
        on_normalised()


if __name__ == "__main__":
    typer.run(main)
