"""The processes that are measured, each on a loopback port of its own."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import aiohttp
import psutil

from .engine import MODEL

KEY = "sk-benchmark"
HEADERS = {"authorization": f"Bearer {KEY}"}
_FETCHED = "MODEL_COST_MAP ANTHROPIC_BETA_HEADERS AUTOROUTER_PRESETS BLOG_POSTS POLICY_TEMPLATES"
_LITELLM_IN_PRODUCTION = {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
    "LITELLM_MASTER_KEY": KEY,
    **{f"LITELLM_LOCAL_{name}": "True" for name in _FETCHED.split()},
}


@dataclass(frozen=True)
class Running:
    url: str
    process: psutil.Process

    def cpu_seconds(self) -> float:
        return sum(self.cpu_by_process())

    def cpu_by_process(self) -> list[float]:
        return [sum(each.cpu_times()[:2]) for each in (self.process, *self.process.children(recursive=True))]


Starting = AbstractAsyncContextManager[Running]


def scripted_engine() -> Starting:
    return _running([sys.executable, "-m", f"{__package__}.engine"], {})


def demur(upstream: str, *flags: str, variables: Mapping[str, str] | None = None) -> Starting:
    command = [sys.executable, "-m", "demur", "serve", "--upstream", upstream, *flags, "--port"]
    return _running(command, {"DEMUR_API_KEYS": KEY, "DEMUR_CONFIG": os.devnull, **(variables or {})})


def vllm(program: str, model: str) -> Starting:
    return _running([program, "serve", model, "--host", "127.0.0.1", "--port"], {})


@asynccontextmanager
async def litellm(program: str, upstream: str) -> AsyncIterator[Running]:
    route = {"model_name": MODEL, "litellm_params": {"model": f"hosted_vllm/{MODEL}", "api_base": upstream}}
    with TemporaryDirectory() as folder:
        config = Path(folder, "config.yaml")
        config.write_text(json.dumps({"model_list": [route]}))  # noqa: ASYNC240
        flags = ["--num_workers", "1", "--telemetry", "False", "--host", "127.0.0.1", "--port"]
        async with _running([program, "--config", str(config), *flags], _LITELLM_IN_PRODUCTION) as running:
            yield running


@asynccontextmanager
async def _running(command: list[str], variables: Mapping[str, str]) -> AsyncIterator[Running]:
    """The command's last word is to be the port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}/v1"
    with TemporaryFile() as log:
        process = await asyncio.create_subprocess_exec(
            *command, str(port), env={**os.environ, **variables}, stdout=log, stderr=subprocess.STDOUT
        )
        try:
            while not await _answers(url):
                if process.returncode is not None:
                    log.seek(0)
                    sys.exit(f"{' '.join(command)} ended. It said:\n{log.read()[-3000:].decode()}")
                await asyncio.sleep(0.2)
            yield Running(url, psutil.Process(process.pid))
        finally:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()


async def _answers(url: str) -> bool:
    with suppress(aiohttp.ClientError):
        async with aiohttp.request("GET", f"{url}/models", headers=HEADERS) as response:
            return response.ok
    return False
