"""Measures the sentences of long answers: python -m bench.quality.long_answers [--fit] [--shows N] MODEL...

--fit first writes models/long_answers.json, from the train parts. The labels are in bench/data/long_answers.
--wikibio names SelfCheckGPT's dataset.json.
"""

import asyncio
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import typer
from sklearn.metrics import cohen_kappa_score

from bench.common import share
from bench.data.flatten import lines
from bench.data.support_sets import Labelled
from bench.quality.fields import area
from bench.quality.support import with_interval
from demur.calibration.fit import LabelledFeatures, fit_linear
from demur.config.loading import SHIPPED_DEFAULT, read_profile
from demur.config.settings import Settings
from demur.core.files import shipped_folder
from demur.engines.cache import cached_engines
from demur.guard.choice import check_again
from demur.guard.guard import Guard
from demur.guard.request import GuardRequest
from demur.guard.transcript import RatedFragment, Transcript
from demur.signals.long_answers import LONG_FEATURES, LongAnswerReader

LABELS = Path(__file__).parents[1] / "data" / "long_answers"
Reply = tuple[dict[str, Any], Transcript]


async def replies_of(model: str) -> list[Reply]:
    """From the cache, if it has them. A sentence that comes out otherwise on another machine has no label."""
    settings, slots = Settings(model=model, dtype="bfloat16"), asyncio.Semaphore(32)
    async with cached_engines(settings) as engines:
        guard = Guard(engines, settings)

        async def answered(row: dict[str, Any]) -> Reply:
            request = GuardRequest(
                None, [{"role": "user", "content": row["prompt"]}], {"temperature": 0, "max_tokens": 160}
            )
            async with slots:
                return row, await guard.generate(await guard.planner.plan(request))

        return await asyncio.gather(*map(answered, lines(LABELS / f"{Path(model).name}.jsonl")))


def label_of(row: dict[str, Any], text: str) -> dict[str, Any] | None:
    return next(
        (
            each
            for each in row["sentences"]
            if each["text"] == text.strip() and each["label"] in ("right", "wrong")
        ),
        None,
    )


def examples(replies: Sequence[Reply]) -> Iterator[LabelledFeatures]:
    for row, transcript in (reply for reply in replies if reply[0]["part"] == "train"):
        reader = LongAnswerReader()
        for claim in transcript.claims():
            if (features := reader.features(claim)) and (label := label_of(row, claim.fragment.text)):
                yield LabelledFeatures(0, features, label["label"] == "right")


def covers(rated: RatedFragment, phrases: Sequence[str]) -> bool:
    starts = ((rated.claim.fragment.text.find(phrase), len(phrase)) for phrase in phrases)
    return any(
        mark.start < start + length and start < mark.end for start, length in starts for mark in rated.removed
    )


async def measure(name: str, replies: Sequence[Reply], shows: int) -> None:
    found = []
    for number, (row, transcript) in enumerate(replies):
        checked = await check_again(transcript, transcript.plan)
        found += [
            (row, each, label)
            for each in checked.fragments
            if (label := label_of(row, each.claim.fragment.text))
        ]
        if number < shows:
            print(f"\n{row['prompt']}\n{''.join(checked.released)}")
    scores = np.array([1 if each.confidence is None else each.confidence for _, each, _ in found])
    is_right, marked = (
        np.array([label["label"] == "right" for *_, label in found]),
        np.array([bool(each.removed) for _, each, _ in found]),
    )
    groups = [Labelled(row["prompt"], "", (), "", ()) for row, *_ in found]
    print(f"{name}, {len(found)} sentences: AUROC {with_interval(partial(area, scores, is_right), groups)}")
    print(
        f"  wrong ones cut while 89% of right ones stay: "
        f"{share(scores[~is_right] < np.quantile(scores[is_right], 0.11))}"
    )
    print(
        f"  as served: right ones untouched {share(~marked[is_right])}; "
        f"wrong ones marked {share(marked[~is_right])}"
    )
    hits = [
        covers(each, label["wrong"]) for _, each, label in found if each.removed and label["label"] == "wrong"
    ]
    print(f"  marked wrong ones in which a marker covers a wrong word: {share(hits)}")


def agreement(wikibio: Path) -> None:
    """Of labels that were made in the same way, with people's."""
    passages, labels = (
        json.loads(wikibio.read_bytes()),
        json.loads((LABELS / "wikibio_labels.json").read_bytes()),
    )
    places = {tuple(map(int, name.split("."))): label for name, label in labels.items() if label != "unsure"}
    ours = np.array([label == "right" for label in places.values()])
    theirs = np.array([passages[at]["annotation"][sentence] == "accurate" for at, sentence in places])
    groups = [Labelled(str(at), "", (), "", ()) for at, _ in places]
    kappa = with_interval(lambda at: cohen_kappa_score(ours[at], theirs[at]), groups)
    print(f"Cohen's kappa on {len(ours)} sentences: {kappa}")


def main(models: list[str], fit: bool = False, shows: int = 0, wikibio: Path | None = None) -> None:
    if wikibio:
        agreement(wikibio)
    replies = {model: asyncio.run(replies_of(model)) for model in models}
    if fit:
        weights = fit_linear([each for own in replies.values() for each in examples(own)], LONG_FEATURES)
        (shipped_folder("models") / "long_answers.json").write_text(weights.model_dump_json(indent=2) + "\n")
    for model, own in replies.items():
        held_back = [reply for reply in own if reply[0]["part"] == "dev"]
        served = held_back[0][1].plan
        asyncio.run(
            measure(f"{model} with no profile of the user's ({served.policy.method})", held_back, shows)
        )
        default = read_profile(SHIPPED_DEFAULT)
        for name, later in (("  The default profile", "shipped"), ("  Its weights for short answers", "own")):
            profile = default.model_copy(update={"later_sentences": later})
            plan = partial(replace, profile=profile, policy=profile.policy.served())
            asyncio.run(
                measure(name, [(row, replace(each, plan=plan(each.plan))) for row, each in held_back], 0)
            )


if __name__ == "__main__":
    typer.run(main)
