"""A thousand streams, all open at once in one gateway."""

import asyncio
import re
from tempfile import TemporaryDirectory

import aiohttp

from . import servers
from .client import Reply, ask, body_of, session
from .figures import heading, row, verdict
from .script import QUESTION

STREAMS, TOKENS, PACE_MS = 1000, 250, 100
MAX_MB = 300


async def measure() -> None:
    await _measure()
    with TemporaryDirectory() as record:
        await _measure("--audit", record)


async def _measure(*flags: str) -> None:
    heading(" ".join((f"{STREAMS:,} open streams of {TOKENS} tokens, one every {PACE_MS} ms", *flags[:1])))
    async with (
        servers.scripted_engine() as engine,
        servers.demur(engine.url, *flags) as gateway,
        session() as http,
    ):
        alone = await ask(http, gateway.url, body_of(f"#0 {QUESTION}", TOKENS))
        idle = peak = gateway.process.memory_info().rss
        bodies = [body_of(f"#{n} (every {PACE_MS} ms) {QUESTION}", TOKENS) for n in range(STREAMS)]
        replies = asyncio.gather(*(ask(http, gateway.url, body) for body in bodies), return_exceptions=True)
        most_open = 0
        while not replies.done():
            peak = max(peak, gateway.process.memory_info().rss)
            most_open = max(most_open, await _open_streams(http, gateway.url))
            await asyncio.wait([replies], timeout=0.5)
    right = sum(_text(reply) == alone.text.replace("#0", f"#{n}") for n, reply in enumerate(replies.result()))
    row("Open at once", f"{most_open:,}: {verdict(most_open == STREAMS)}")
    row("Lost or crossed", f"{STREAMS - right}: {verdict(right == STREAMS)}")
    memory = f"{peak / 1e6:.0f} MB ({idle / 1e6:.0f} MB idle)"
    row("Peak resident memory", f"{memory}, under {MAX_MB}: {verdict(peak / 1e6 < MAX_MB)}")


def _text(reply: Reply | BaseException) -> str | None:
    try:
        return reply.text if isinstance(reply, Reply) else None
    except RuntimeError:
        return None


async def _open_streams(http: aiohttp.ClientSession, url: str) -> int:
    async with http.get(url.removesuffix("v1") + "metrics") as response:
        return int(re.findall(r"^demur_open_streams (\d+)", await response.text(), re.MULTILINE)[0])
