"""python -m bench.speed [PART]..., or `make bench`"""

import asyncio
import platform
import shutil
from collections.abc import Callable, Coroutine
from enum import StrEnum, auto
from importlib.util import find_spec
from typing import Annotated

import psutil
import typer

from demur.gateway.server import allow_many_connections

from . import crowd, features, growth, proxies, real, servers
from .figures import heading, row


class Part(StrEnum):
    PROXIES = auto()
    WORKERS = auto()
    FEATURES = auto()
    GROWTH = auto()
    CROWD = auto()
    VLLM = auto()
    EMBEDDED = auto()


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="All, by default.")] = None,
    litellm: Annotated[str | None, typer.Option(help="Its program, if that is not on PATH.")] = None,
    vllm: Annotated[str | None, typer.Option(help="The URL of one that runs, with /v1 and no key.")] = None,
    model: Annotated[str, typer.Option(help="For the engines that this starts.")] = (
        "HuggingFaceTB/SmolLM2-135M-Instruct"
    ),
    rounds: Annotated[int, typer.Option(min=1)] = 5,
) -> None:
    """Measure what Demur costs, beside its peers."""
    allow_many_connections()
    print(f"{psutil.cpu_count()} cores, {platform.platform()}, Python {platform.python_version()}")
    print(f"A figure is the median of {rounds} rounds, with the least and the greatest.")
    runs: dict[Part, Callable[[], Coroutine[None, None, None]]] = {
        Part.PROXIES: lambda: proxies.compare(litellm or shutil.which("litellm"), rounds),
        Part.WORKERS: lambda: proxies.workers(rounds),
        Part.FEATURES: lambda: features.compare(rounds),
        Part.GROWTH: lambda: growth.compare(rounds),
        Part.CROWD: crowd.measure,
        Part.VLLM: lambda: _on_vllm(vllm, model, rounds),
        Part.EMBEDDED: lambda: _embedded(model, rounds),
    }
    for part in parts or Part:
        asyncio.run(runs[part]())


async def _on_vllm(url: str | None, model: str, rounds: int) -> None:
    if url:
        await real.compare(url.rstrip("/"), rounds)
    elif program := shutil.which("vllm"):
        async with servers.vllm(program, model) as vllm:
            await real.compare(vllm.url, rounds)
    else:
        heading("Whole replies, the first text and the costly methods on vLLM")
        row("Demur / vLLM", "not measured: there is no vLLM. Give --vllm URL, or put it on PATH.")


async def _embedded(model: str, rounds: int) -> None:
    if find_spec("transformers"):
        from . import embedded

        await embedded.compare(model, rounds)
    else:
        heading("Tokens a second from the embedded engine")
        row("Demur / generate", "not measured: the extra `local` is not installed.")


typer.run(main)
