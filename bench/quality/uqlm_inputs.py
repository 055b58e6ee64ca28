"""Adds what UQLM's scorers need to the answers of an eval: 15 rivals for each token, and five samples.

python -m bench.quality.uqlm_inputs FILE RESULTS > inputs.json

FILE is the data of the eval, and RESULTS its results.json. bench/quality/uqlm_scores.py reads the output.
"""

import asyncio
import json
from dataclasses import replace
from pathlib import Path

import typer

from demur.config.settings import Settings
from demur.core.messages import JsonObject
from demur.core.prompts import Prompts
from demur.datasets.answers import PromptOptions, request_for
from demur.datasets.rows import Layout, read_rows
from demur.engines.base import Engine, Generation, complete
from demur.engines.cache import cached_engines
from demur.evaluation.results import AnswerResult, Results
from demur.signals.consistency import sampling_for

RIVALS, SAMPLES = 15, 5  # UQLM's defaults


async def inputs(
    engine: Engine, generation: Generation, answer: AnswerResult, *, samples: bool
) -> JsonObject:
    reply = (await complete(engine.generate(replace(generation, top_logprobs=RIVALS)))).first
    assert reply.text == "".join(fragment.text for fragment in answer.fragments), answer.place
    at = next(at for at, fragment in enumerate(answer.fragments) if fragment.verdict in ("right", "wrong"))
    confidence = answer.methods["profile"].confidence[at]
    others = replace(generation, params=sampling_for(generation.params, SAMPLES, is_another_model=False))
    return {
        "reply": reply.text,
        "is_right": answer.fragments[at].verdict == "right",
        "demur": 1 if confidence is None else confidence,
        "logprobs": [
            {"logprob": token.logprob, "top_logprobs": [{"logprob": rival.logprob} for rival in token.rivals]}
            for token in reply.tokens
        ],
        "samples": [c.text for c in (await complete(engine.generate(others))).choices.values()]
        if samples
        else [],
    }


def main(file: Path, results_file: Path, sampled: int = 200) -> None:
    results = Results.model_validate_json(results_file.read_bytes())
    prompting = PromptOptions(max_tokens=results.settings["max_tokens"])
    requests = {row.place: request_for(row, prompting, {}, Prompts()) for row in read_rows(file, Layout())}
    scored = [a for a in results.answers if any(f.verdict in ("right", "wrong") for f in a.fragments)]

    async def run() -> list[JsonObject]:
        async with cached_engines(Settings(model=results.model)) as engines:
            generations = (
                Generation(results.model, requests[a.place].messages, requests[a.place].params)
                for a in scored
            )
            return await asyncio.gather(
                *(
                    inputs(engines.served, g, scored[at], samples=at < sampled)
                    for at, g in enumerate(generations)
                )
            )

    print(json.dumps(asyncio.run(run())))


if __name__ == "__main__":
    typer.run(main)
