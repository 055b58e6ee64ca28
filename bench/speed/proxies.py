"""Demur, masking, beside LiteLLM's proxy, which only passes the stream along."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from functools import partial
from itertools import product
from operator import sub
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import NamedTuple

import aiohttp

from demur.core.messages import JsonObject
from demur.policy.policy import MARKER
from demur.signals.logprob import TOP_LOGPROBS

from . import loads, servers
from .client import ask, body_of, session
from .figures import heading, in_turns, ratio, row, spread
from .script import QUESTION

STREAMS, TOKENS, PACE_MS = 32, 250, 20
CPU_SECONDS = 0.5  # at least, for each figure: the clock ticks every 10 ms
SHORT_TOKENS, SHORT_REPLIES = 20, 500
OURS = ("Demur", "Demur --audit")
PEERS = ("LiteLLM, text alone", "LiteLLM, with logprobs")


class Side(NamedTuple):
    server: servers.Running
    fields: JsonObject


async def compare(litellm: str | None, rounds: int) -> None:
    async with AsyncExitStack() as stack:
        start, http = stack.enter_async_context, await stack.enter_async_context(session())
        engine, record = await start(servers.scripted_engine()), stack.enter_context(TemporaryDirectory())
        sides = {
            OURS[0]: Side(await start(servers.demur(engine.url)), {}),
            OURS[1]: Side(await start(servers.demur(engine.url, "--audit", record)), {}),
        }
        for side in sides.values():
            reply = await ask(http, side.server.url, body_of(QUESTION, TOKENS))
            assert MARKER in reply.text
            assert reply.report["method"] == "profile"
        if litellm:
            peer = await start(servers.litellm(litellm, engine.url))
            sides[PEERS[0]] = Side(peer, {})
            sides[PEERS[1]] = Side(peer, {"logprobs": True, "top_logprobs": TOP_LOGPROBS})
        await in_turns(sides, partial(_tokens_per_cpu_second, http, loads.chat), 1)  # to warm up

        plain = {name: side for name, side in sides.items() if name in (OURS[0], PEERS[0])}
        paced = f"(every {PACE_MS} ms) "
        for name, load, own, targets in (
            (f"a token every {PACE_MS} ms", partial(loads.chat, pace=paced), sides, (8, 5)),
            ("in a burst", loads.chat, sides, (None, None)),
            ("on passages, paced", partial(loads.on_passages, pace=paced), plain, (5,)),
            ("of JSON, paced", partial(loads.for_json, pace=paced), plain, (5,)),
        ):
            heading(f"Streamed tokens per CPU-second: {STREAMS} streams of {TOKENS} tokens, {name}")
            rates = await in_turns(own, partial(_tokens_per_cpu_second, http, load), rounds)
            _print(rates, "", [{"at_least": target} for target in targets])

        waits = await in_turns({"direct": Side(engine, {})} | sides, partial(_latencies, http), rounds)
        direct = waits.pop("direct")
        for name, statistic in (("median", median), ("p99", lambda each: quantiles(each, n=100)[-1])):
            heading(f"Latency added to a reply of {SHORT_TOKENS} tokens, {name} of {SHORT_REPLIES}")
            added = {
                side: [statistic(ours) - statistic(bare) for ours, bare in zip(each, direct, strict=True)]
                for side, each in waits.items()
            }
            _print(added, " ms", [{"at_most": 0.5}] * 2)


async def workers(rounds: int) -> None:
    """By the busiest worker's CPU time, since the engine and the client need the cores too."""
    heading(f"Streamed tokens per CPU-second of the busiest worker: {4 * STREAMS} streams, paced")

    async def rate(gateway: servers.Running) -> float:
        body, before = loads.chat(TOKENS, pace=f"(every {PACE_MS} ms) "), gateway.cpu_by_process()

        async def stream(number: int) -> None:
            await asyncio.sleep(number / 100)
            assert MARKER in (await ask(http, gateway.url, body)).text

        async with session() as http:
            await asyncio.gather(*map(stream, range(4 * STREAMS)))
        return 4 * STREAMS * TOKENS / float(max(map(sub, gateway.cpu_by_process(), before)))

    async with (
        servers.scripted_engine() as engine,
        servers.demur(engine.url) as one,
        servers.demur(engine.url, "--workers", "2") as two,
    ):
        await in_turns(sides := {"one": one, "two": two}, rate, 1)  # to warm up
        rates = await in_turns(sides, rate, rounds)
    row("One worker", spread(rates["one"]))
    row("--workers 2 / one worker", ratio(rates["two"], rates["one"], at_least=1.8))


async def _tokens_per_cpu_second(
    http: aiohttp.ClientSession, load: Callable[[int], JsonObject], side: Side
) -> float:
    tokens, before = 0, side.server.cpu_seconds()
    while side.server.cpu_seconds() - before < CPU_SECONDS:
        bodies = [load(TOKENS) | side.fields for _ in range(STREAMS)]
        replies = await asyncio.gather(*(ask(http, side.server.url, body) for body in bodies))
        assert all(len(reply.text) > TOKENS for reply in replies)
        tokens += STREAMS * TOKENS
    await asyncio.sleep(0.3)  # for what follows a reply, such as its record
    return tokens / (side.server.cpu_seconds() - before)


async def _latencies(http: aiohttp.ClientSession, side: Side) -> list[float]:
    """In milliseconds, from the request to the stream's end, one request at a time."""
    body, replies = body_of(QUESTION, SHORT_TOKENS) | side.fields, []
    for _ in range(SHORT_REPLIES):
        replies.append(await ask(http, side.server.url, body))
        await asyncio.sleep(0.005)  # so that no reply waits for what follows the last one
    assert all(reply.text for reply in replies)
    return [1000 * reply.seconds for reply in replies]


def _print(
    figures: Mapping[str, list[float]], unit: str, targets: Sequence[Mapping[str, float | None]]
) -> None:
    """There is a target for each of our sides that took part."""
    for name, each in figures.items():
        row(name, spread(each, unit))
    if PEERS[0] not in figures:
        row("Demur / LiteLLM", "not measured: there is no LiteLLM. Give --litellm.")
    for (ours, target), peer in product(zip(OURS, targets, strict=False), PEERS):
        if peer in figures:
            row(f"{ours} / {peer}", ratio(figures[ours], figures[peer], **target))
