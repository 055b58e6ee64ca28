"""Writes models/fields.json: python -m bench.data.fit_fields SNIPS_TRAIN_JSONL

That file is what `bench.data.flatten snips` writes for the intents that models/README.md names.
"""

import asyncio
import json
import random
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import typer

from bench.data.flatten import lines
from demur.calibration.fit import LabelledFeatures, fit_linear
from demur.config.settings import Settings
from demur.core.files import shipped_folder
from demur.datasets.answers import Answer, PromptOptions, request_for
from demur.datasets.judges.fields import FieldJudge
from demur.datasets.rows import Layout, Row, read_rows
from demur.engines.cache import cached_engines
from demur.guard.choice import inputs_of
from demur.guard.guard import Guard
from demur.guard.request import GuardRequest
from demur.guard.transcript import Transcript
from demur.policy.profile import logit
from demur.signals.fields import FIELD_THRESHOLD, TEXT_FEATURES, TOKEN_FEATURES
from demur.text.json_leaves import pointer

WRITTEN = Path(__file__).with_name("fields")
KEPT = 0.95  # of the trial model's right values, at the default threshold


class Filled(NamedTuple):
    features: dict[str, float]
    is_right: bool
    is_written: bool


async def answers_to(guard: Guard, file: Path) -> list[Answer]:
    slots = asyncio.Semaphore(32)

    async def answered(row: Row) -> Answer:
        async with slots:
            plan = await guard.planner.plan(request_for(row, PromptOptions(), {}, guard.prompts))
            answer = Answer.read(row, await guard.generate(plan))
        return replace(answer, verdicts=await FieldJudge().grade(row, "", answer.fragments))

    return await asyncio.gather(*map(answered, read_rows(file, Layout())))


async def filled_in(
    transcript: Transcript, is_right: Mapping[int, bool], *, is_written: bool
) -> AsyncIterator[Filled]:
    signal = inputs_of(transcript).field_signal()
    for at, claim in enumerate(transcript.claims()):
        if at in is_right and (features := await signal.features_of_value(claim)):
            yield Filled(features, is_right[at], is_written)


async def examples(snips: Path) -> list[Filled]:
    settings, found = Settings(), []
    async with cached_engines(settings) as engines:
        guard = Guard(engines, settings)
        for answer in await answers_to(guard, snips):
            labels = {at: verdict == "right" for at, verdict in answer.verdicts.items()}
            found += [each async for each in filled_in(answer.transcript, labels, is_written=False)]
        for row in (row for row in lines(WRITTEN / "facts_train.jsonl") if row["kind"] == "extract"):
            plan = await guard.planner.plan(GuardRequest(None, row["messages"], row["request"]))
            transcript = Transcript.of_text(plan, row["reply"].replace("«", "").replace("»", ""))
            leaves = {at: claim.fragment.leaf for at, claim in enumerate(transcript.claims())}
            labels = {at: pointer(leaf.path) not in row["wrong"] for at, leaf in leaves.items() if leaf}
            found += [each async for each in filled_in(transcript, labels, is_written=True)]
    return found


def main(snips: Path) -> None:
    filled = asyncio.run(examples(snips))
    real = [each for each in filled if not each.is_written]
    # The written replies show what right values look like in documents. They have no logprobs of their own.
    draw = random.Random(0)
    rights = [each.features for each in real if each.is_right]
    wrongs = [each.features for each in real if not each.is_right]
    filled = real + [
        each._replace(features={name: draw_from[name] for name in TOKEN_FEATURES} | each.features)
        for each in filled
        if each.is_written and (draw_from := draw.choice(rights if each.is_right else rights + wrongs))
    ]
    weights = {}
    for name, features in (("full", TEXT_FEATURES + TOKEN_FEATURES), ("blind", TEXT_FEATURES)):
        linear = fit_linear([LabelledFeatures(0, each.features, each.is_right) for each in filled], features)
        level = float(np.quantile([linear.probability(each) for each in rights], 1 - KEPT))
        linear.intercept = round(linear.intercept + logit(FIELD_THRESHOLD) - logit(level), 4)
        weights[name] = linear.model_dump()
    (shipped_folder("models") / "fields.json").write_text(json.dumps(weights, indent=2) + "\n")


if __name__ == "__main__":
    typer.run(main)
