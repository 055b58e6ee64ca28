"""Demur in front of real vLLM, beside vLLM alone."""

import asyncio
import re
import time
from functools import partial
from statistics import fmean, median
from typing import NamedTuple

import aiohttp

from demur.core.messages import JsonObject
from demur.signals.logprob import TOP_LOGPROBS

from . import servers
from .client import Reply, ask, body_of, session
from .figures import heading, in_turns, ratio, row, spread
from .script import QUESTION, prose

TOKENS = 64
SUBJECTS = [
    "Marie Curie",
    "the Danube",
    "Lisbon",
    "Saturn",
    "the violin",
    "Mount Kenya",
    "Euclid",
    "penicillin",
]
QUESTIONS = [f"Tell me about {subject}." for subject in SUBJECTS]
# An earlier turn, long enough to fill blocks of the prefix cache.
HISTORY = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": prose(300)}]
METHODS = ("taa", "p_true", "consistency")


class Side(NamedTuple):
    url: str
    fields: JsonObject


class Batch(NamedTuple):
    seconds: float
    replies: list[Reply]
    counts: dict[str, float]  # vLLM's own, meanwhile


async def compare(url: str, rounds: int) -> None:
    async with servers.demur(url) as gateway, session() as http:
        async with http.get(f"{url}/models") as response:
            model = (await response.json())["data"][0]["id"]
        run = partial(_batch, http, url, model)
        sides = {
            "vLLM": Side(url, {}),
            "vLLM with logprobs": Side(url, {"logprobs": True, "top_logprobs": TOP_LOGPROBS}),
            "Demur": Side(gateway.url, {}),
        }
        await run(QUESTIONS, sides["Demur"])  # to warm up, and so that every side finds the prompts cached
        for at_once in (1, 8):
            heading(f"Whole replies of {TOKENS} tokens from {model} on vLLM, {at_once} at once")
            batches = await in_turns(sides, partial(run, QUESTIONS[:at_once]), rounds)
            seconds = {name: [batch.seconds for batch in each] for name, each in batches.items()}
            row("vLLM, without logprobs", spread(seconds["vLLM"], " s"))
            row("vLLM with logprobs / vLLM", ratio(seconds["vLLM with logprobs"], seconds["vLLM"]))
            row("Demur / vLLM", ratio(seconds["Demur"], seconds["vLLM"], at_most=1.02))
            for name in ("vLLM", "Demur"):
                waits = [
                    median(reply.first_text_seconds for reply in batch.replies) for batch in batches[name]
                ]
                row(f"Wait for the first text, {name}", spread(waits, " s"))

        heading(f"The costly methods, on {rounds} replies of {TOKENS} tokens, one at a time")
        sides = {"vLLM": sides["vLLM"]} | {
            m: Side(gateway.url, {"abstention": {"method": m}}) for m in METHODS
        }
        await in_turns(sides, partial(run, QUESTIONS[-1:]), 1)  # so that the checks' instructions are cached
        batches = {name: [] for name in sides}
        for question in QUESTIONS[: min(rounds, len(QUESTIONS) - 1)]:
            for name, side in sides.items():
                batches[name].append(await run([question], side))
        for method in METHODS:
            _print_cost(method, batches[method], batches["vLLM"])


def _print_cost(method: str, ours: list[Batch], bare: list[Batch]) -> None:
    def mean(name: str) -> float:
        return fmean(batch.counts[name] for batch in ours)

    row(
        f"{method} / vLLM",
        ratio(
            [batch.seconds for batch in ours],
            [batch.seconds for batch in bare],
            at_most=2 if method == "taa" else None,
        ),
    )
    cached = mean("prefix_cache_hits") / (mean("prefix_cache_queries") or 1)
    row(
        f"{method}, for each reply",
        f"{mean('request_success') - 1:.1f} further sequences, "
        f"{fmean(batch.replies[0].report['check_tokens'] for batch in ours):,.0f} check tokens, "
        f"{cached:.0%} of prompt tokens from the prefix cache",
    )


async def _batch(
    http: aiohttp.ClientSession, vllm: str, model: str, questions: list[str], side: Side
) -> Batch:
    # With `min_tokens`, every side writes as much, however its batch happens to round.
    fields = {"model": model, "min_tokens": TOKENS} | side.fields
    chats = [[*HISTORY, {"role": "user", "content": question}] for question in questions]
    bodies = [body_of("", TOKENS) | {"messages": chat} | fields for chat in chats]
    before, began = await _counts(http, vllm), time.perf_counter()
    replies = await asyncio.gather(*(ask(http, side.url, body) for body in bodies))
    seconds, after = time.perf_counter() - began, await _counts(http, vllm)
    assert all(reply.text for reply in replies)
    return Batch(seconds, replies, {name: after[name] - before[name] for name in after})


async def _counts(http: aiohttp.ClientSession, vllm: str) -> dict[str, float]:
    async with http.get(vllm.removesuffix("v1") + "metrics") as response:
        text = await response.text()
    return {
        name: sum(map(float, re.findall(rf"^vllm:{name}_total\{{.*\}} (\S+)", text, re.MULTILINE)))
        for name in ("request_success", "prefix_cache_queries", "prefix_cache_hits")
    }
