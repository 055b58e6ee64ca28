"""Sends mixed requests, a tenth of them broken, and fails unless memory, sockets and tasks stay flat.

python -m bench.load.soak [--requests N] [--no-audit] [--shadow]
"""

import asyncio
import json
import random
import sys
import time
from collections import Counter

import httpx2
import typer

from bench.load.rig import WITHHELD, Rig, rig
from demur.core.messages import JsonObject
from demur.gateway.dialects.fields import MAX_BODY_BYTES

AT_ONCE = 16
ROUNDS = 10
MAX_GROWTH_MB = 5  # over the second half, when caches are full
IDLE_TIMEOUT = 2
METHODS = ("logprob", "logprob", "logprob", "taa", "p_true", "consistency", "grounding", "support")
ENGINE_FAULTS = ("refuses", "hangs", "fails", "breaks off", "omits logprobs")  # see tests/fuzz/engine.py
CLIENT_FAULTS = ("bad JSON", "bad field", "unknown model", "too large", "half a body", "leaves")


def request(draw: random.Random, method: str, *, shadow: bool) -> tuple[str, JsonObject]:
    """No two are alike, so that a cache with no bound would show."""
    word = "".join(draw.choices("bcdfghklmnprstaeiou", k=9))
    question = f"Who wrote the novel Stoner, {word}?"
    earlier = [
        {"role": "assistant", "content": f"It is about {word}. It is by [Uncertain]."}
    ] * draw.randrange(3)
    turns = [*earlier, {"role": "user", "content": question}]
    dialects: dict[str, JsonObject] = {
        "chat/completions": {"messages": turns, "n": draw.choice((1, 1, 2)), "logprobs": draw.random() < 0.2},
        "completions": {"prompt": [question] * draw.choice((1, 1, 2))},
        "responses": {"input": turns},
    }
    route = draw.choice(("chat/completions", *dialects))
    action = None if shadow else draw.choice(("mask", "mask", "cut", "drop", "replace", "escalate"))
    policy = {"method": method, "action": action, "passages": [f"It is about {word}."]}
    if method == "support" and draw.random() < 0.5:
        given = {"messages": turns, "reply": "It is by Jack Kerouac."}
        return "/v1/check", given | {"abstention": policy | {"action": "mask"}}
    if method == "support" and route == "chat/completions":
        dialects[route] |= {"response_format": {"type": "json_object"}}
    return f"/v1/{route}", dialects[route] | {"stream": draw.random() < 0.5, "abstention": policy}


async def send(http: httpx2.AsyncClient, seed: int, *, shadow: bool) -> str:
    draw = random.Random(seed)
    fault = draw.choice(ENGINE_FAULTS + CLIENT_FAULTS) if seed % 10 == 0 else None
    path, body = request(draw, "logprob" if fault else draw.choice(METHODS), shadow=shadow)
    changes: dict[str | None, JsonObject] = {
        "bad field": {"stream": "yes"},
        "unknown model": {"model": str(seed)},
        "leaves": {"user": "hangs", "stream": True},
    }
    content = json.dumps(body | changes.get(fault, {"user": fault or str(seed)})).encode()
    if fault in ("too large", "half a body", "leaves"):
        length = {"too large": MAX_BODY_BYTES + 1, "half a body": 2 * len(content)}.get(fault, len(content))
        reader, writer = await asyncio.open_connection(http.base_url.host, http.base_url.port)
        writer.write(
            f"POST {path} HTTP/1.1\r\nhost: a\r\ncontent-length: {length}\r\n\r\n".encode() + content
        )
        await (writer.drain() if fault == "half a body" else reader.read(1))
        writer.close()
        return fault
    reply = await http.post(path, content=content[:-1] if fault == "bad JSON" else content)
    has_failed = b'"error":{' in reply.content
    if b"internal_error" in reply.content or (WITHHELD in reply.content and not shadow):
        return "WRONG"
    return "WRONG" if has_failed != bool(fault) and not (shadow and fault) else fault or "sound"


async def send_all(gateway: Rig, seeds: range, *, shadow: bool) -> Counter[str]:
    waiting = iter(seeds)
    async with httpx2.AsyncClient(base_url=gateway.url, timeout=60, trust_env=False) as http:

        async def client() -> Counter[str]:
            return Counter([await send(http, seed, shadow=shadow) for seed in waiting])

        return sum(await asyncio.gather(*(client() for _ in range(AT_ONCE))), Counter())


def main(requests: int = 20_000, audit: bool = True, shadow: bool = False) -> None:
    outcomes: Counter[str] = Counter()
    rows, step = [], requests // ROUNDS
    print("requests  MB  sockets  tasks")
    settings = {
        "shadow": shadow,
        "idle_timeout": IDLE_TIMEOUT,
        "fallback_model": "tuned",
    }  # which always fails
    with rig(cpu_seconds=3600, audit=audit, **settings) as gateway:
        for sent in range(0, requests, step):
            outcomes += asyncio.run(send_all(gateway, range(sent, sent + step), shadow=shadow))
            time.sleep(6)  # until idle connections to the engine have expired,
            httpx2.get(f"{gateway.url}/ready", trust_env=False)  # which a pool notices when it is used
            time.sleep(0.2)
            rows.append((gateway.megabytes(), gateway.sockets(), gateway.tasks()))
            print("{:8} {:3} {:8} {:6}".format(sent + step, *rows[-1]), flush=True)
        unforeseen = gateway.log.read_text().count("Failed with")
    print(dict(outcomes), f"and {unforeseen} unforeseen errors in the log")
    memory, sockets, tasks = (
        last - first for first, last in zip(rows[ROUNDS // 2 - 1], rows[-1], strict=True)
    )
    sys.exit(bool(outcomes["WRONG"] or unforeseen or memory > MAX_GROWTH_MB or sockets > 0 or tasks > 0))


if __name__ == "__main__":
    typer.run(main)
