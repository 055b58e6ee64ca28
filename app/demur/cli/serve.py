"""`demur serve`"""

import asyncio
import logging
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import aclosing, suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Annotated

import uvloop
from typer import Argument, Option

from demur.audit.folder import RecordFolder
from demur.cli import options
from demur.config.settings import Settings
from demur.core.errors import ConfigError, DemurError
from demur.core.log import start_logging
from demur.engines.opening import Engines, open_engines
from demur.engines.remote.vllm_process import running_vllm
from demur.gateway.server import bound, serve_until_cancelled
from demur.gateway.tracing import check_tracing
from demur.gateway.workers import Peers, obey, other_workers
from demur.guard.guard import Guard
from demur.guard.startup import check_and_describe

log = logging.getLogger(__name__)


def serve(
    serving: options.ServingOptions,
    vllm_flags: Annotated[
        list[str] | None, Argument(metavar="[-- VLLM FLAGS]", help="With --vllm, more flags for it.")
    ] = None,
    vllm: Annotated[
        bool,
        options.engine_option(
            "--vllm", help="Start vLLM, from PATH or `vllm_program`, with the model and the adapters."
        ),
    ] = False,
    audit: Annotated[
        Path | None, Option(metavar="DIR", help="Keep a record of each reply, unmasked, in this folder.")
    ] = None,
    shadow: Annotated[
        bool, Option("--shadow", help="Send replies untouched, and only try the policy on them.")
    ] = False,
    host: Annotated[str | None, Option(help="The address to bind, 127.0.0.1 by default.")] = None,
    port: Annotated[int | None, Option(help="The port, 8000 by default.")] = None,
    workers: Annotated[
        int | None, Option(help="Processes behind the port, one for each core to use.")
    ] = None,
    allow_no_key: Annotated[
        bool, Option("--allow-no-key", help="Bind beyond loopback though DEMUR_API_KEYS is not set.")
    ] = False,
) -> None:
    switches = {"vllm": vllm, "vllm_flags": vllm_flags, "allow_no_key": allow_no_key, "shadow": shadow}
    given = {name: value for name, value in switches.items() if value}
    settings = serving.settings(host=host, port=port, workers=workers, audit=audit, **given)
    if vllm_flags and not settings.vllm:
        raise ConfigError(f"{vllm_flags[0]!r} is no option of Demur's. Flags for vLLM need --vllm.")
    if settings.workers > 1 and not (settings.upstream or settings.vllm):
        raise ConfigError("workers: each would load the model again. Add --upstream or --vllm, or use one.")
    check_tracing()  # before a model is loaded
    _start_logging(settings)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # a container's first process has no default for it
    if settings.audit:
        RecordFolder.create(settings.audit)
    # The port first, so that nobody waits for a download only to hear that it is taken.
    with bound(settings) as listener, suppress(asyncio.CancelledError):
        if settings.vllm:
            uvloop.run(_with_vllm(settings, listener))
        else:
            uvloop.run(_alone(open_engines(settings), settings, listener))


async def _alone(engines: Engines, settings: Settings, listener: socket.socket) -> None:
    _stop_on_signals()
    await _serve(engines, settings, listener)


async def _with_vllm(settings: Settings, listener: socket.socket) -> None:
    stop = _stop_on_signals()
    async with running_vllm(settings) as vllm:
        # Not in a task group, which would pass on only the first of two signals.
        death = asyncio.create_task(vllm.death())
        death.add_done_callback(lambda _: death.cancelled() or stop())
        try:
            await vllm.until_it_answers()
            await _serve(open_engines(vllm.settings), vllm.settings, listener)
        finally:
            if not death.cancel():
                raise death.result()


async def _serve(engines: Engines, settings: Settings, listener: socket.socket) -> None:
    async with aclosing(engines):
        guard = Guard(engines, settings)
        await check_and_describe(guard)
        announce = partial(_announce, settings, listener)
        if settings.workers == 1:
            await serve_until_cancelled(guard, listener, announce)
            return
        async with other_workers(_work, settings, listener) as others:
            await others.beside(serve_until_cancelled(guard, listener, announce, others.peers))


def _work(settings: Settings, listener: socket.socket, peers: Peers, line: Connection) -> None:
    """A further worker. The first has checked the settings against the engine."""

    async def work() -> None:
        obey(line)
        async with aclosing(open_engines(settings)) as engines:
            guard = Guard(engines, settings)
            with suppress(DemurError):  # a request will ask again
                await guard.catalog.refresh()
            await serve_until_cancelled(guard, listener, partial(line.send, "ready"), peers)

    _start_logging(settings)
    with suppress(asyncio.CancelledError):
        uvloop.run(work())


def _announce(settings: Settings, listener: socket.socket) -> None:
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    url = f"http://{host}:{listener.getsockname()[1]}"
    log.info(
        "Ready. Point an OpenAI client at %s/v1 %s", url, f"or open {url}/" if settings.playground else ""
    )


def _start_logging(settings: Settings) -> None:
    is_for_a_person = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
    start_logging(as_json=not is_for_a_person)


def _stop_on_signals() -> Callable[[], bool]:
    task = asyncio.current_task()
    assert task
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    return task.cancel
