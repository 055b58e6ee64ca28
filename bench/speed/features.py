"""The CPU time of every feature through every interface, on an input and on one ten times as large."""

import asyncio
import json
import os
import resource
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import get_args

import aiohttp

import demur
from demur.core.messages import JsonObject
from demur.policy.policy import ActionName

from . import loads, servers
from .client import session
from .engine import MODEL
from .figures import heading, in_turns, ratio, row, spread
from .script import LANGUAGES, QUESTION

TOKENS = 250
CPU_SECONDS = 0.3  # at least, for each figure: the clock ticks every 10 ms
_CHAT = "chat/completions"
Load = Callable[[int], JsonObject]


def _with(load: Load, **fields: object) -> Load:
    return lambda tokens: load(tokens) | fields


def _cases() -> dict[str, tuple[str, Load]]:
    dialects: dict[str, Load] = {
        _CHAT: loads.chat,
        "completions": loads.raw_prompt,
        "responses": loads.response,
    }
    cases = {
        f"/v1/{route}{'' if stream else ', not streamed'}": (route, _with(load, stream=stream))
        for route, load in dialects.items()
        for stream in (True, False)
    }
    for action in get_args(ActionName)[1:]:
        # At a threshold of 0 no action ends the reply early, which would flatter it.
        policy = {"action": action} | ({"threshold": 0} if action in ("cut", "replace", "escalate") else {})
        cases[f"The action {action}"] = _CHAT, _with(loads.chat, abstention=policy)
    cases["With logprobs for the client"] = _CHAT, _with(loads.chat, logprobs=True, top_logprobs=5)
    cases |= {f"Prose in {code}": (_CHAT, partial(loads.chat, script=code)) for code in LANGUAGES}
    return cases | {
        "Passages": (_CHAT, loads.on_passages),
        "JSON": (_CHAT, loads.for_json),
        "/v1/check": ("check", loads.given),
    }


async def compare(rounds: int) -> None:
    heading(f"CPU time for a reply of {TOKENS} tokens in a burst; and for ten times the input, over that")
    fallback = {"DEMUR_FALLBACK_MODEL": MODEL}
    async with (
        servers.scripted_engine() as engine,
        servers.demur(engine.url, variables=fallback) as gateway,
        session() as http,
    ):
        for name, (route, load) in _cases().items():
            await _row(
                name, partial(_post, http, f"{gateway.url}/{route}", load), gateway.cpu_seconds, rounds
            )
        await _row("demur.check", _in_process, time.process_time, rounds)
        await _commands(engine.url, rounds)


async def _row(
    name: str, run: Callable[[int], Awaitable[None]], clock: Callable[[], float], rounds: int
) -> None:
    async def cpu_ms(tokens: int) -> float:
        began, runs = clock(), 0
        while clock() - began < CPU_SECONDS:
            await run(tokens)
            runs += 1
        return 1000 * (clock() - began) / runs

    await run(TOKENS)  # to warm up
    figures = await in_turns({"usual": TOKENS, "large": 10 * TOKENS}, cpu_ms, rounds)
    row(name, f"{spread(figures['usual'], ' ms')}; {ratio(figures['large'], figures['usual'], at_most=12)}")


async def _post(http: aiohttp.ClientSession, url: str, load: Load, tokens: int) -> None:
    async with http.post(url, json=(body := load(tokens))) as response:
        reply = await response.read()
    is_off = body.get("abstention", {}).get("action") == "off"
    assert (b'"status":"skipped"' if is_off else b'"status":"checked"') in reply, reply[-800:]


async def _in_process(tokens: int) -> None:
    checked = await asyncio.to_thread(partial(demur.check, **loads.given(tokens)))
    assert checked["abstention"]["status"] == "checked"


async def _commands(upstream: str, rounds: int) -> None:
    heading("CPU time of the commands, start-up included; and for ten times the rows, over that")
    with TemporaryDirectory() as name:
        folder = Path(name)

        def on_rows(command: str, row_of: Callable[[int], JsonObject], rows: int) -> list[str]:
            data = folder / f"{len(list(folder.iterdir()))}.jsonl"
            data.write_text("".join(f"{json.dumps(row_of(number))}\n" for number in range(rows)))
            asking = ["--cache", f"{data}.cache", "--out", f"{data}.out", "--max-tokens", "30"]
            return [*command.split(), str(data), "--upstream", upstream, *asking * (command != "check")]

        def question(number: int) -> JsonObject:
            return {
                "question": f"Where does the river number {number} rise?",
                "answer": "hills" if number % 2 else "sea",
            }

        for label, arguments in (("--help", ["--help"]), ("ask", ["ask", QUESTION, "--upstream", upstream])):
            row(f"demur {label}", spread([await _cpu_of(arguments) for _ in range(rounds)], " s"))
        for command, row_of in (
            ("check", lambda _: loads.given(TOKENS)),
            ("eval --method free", question),
            ("calibrate --signal free", question),
            ("halt build --samples 1 --chat 0", question),
        ):
            usual, large = [[await _cpu_of(on_rows(command, row_of, rows))] for rows in (100, 1000)]
            row(f"demur {command}, 100 rows", f"{usual[0]:.2f} s; {ratio(large, usual, at_most=12)}")


async def _cpu_of(arguments: list[str]) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "demur", *arguments),
        env=os.environ | {"DEMUR_CONFIG": os.devnull},
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.PIPE,
    )
    _, errors = await process.communicate()
    assert process.returncode == 0, errors.decode()
    return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
