"""`demur serve`"""

import asyncio
import logging
import socket
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from typing import Annotated

import uvicorn
from typer import Option

from demur.cli import options
from demur.config.settings import Settings
from demur.core.errors import ConfigError
from demur.engines.opening import Engines, open_engines
from demur.gateway.app import create_app
from demur.guard.guard import Guard
from demur.guard.startup import check_and_describe

log = logging.getLogger(__name__)

GRACE_SECONDS = 20  # for open requests, once the process is told to stop


def serve(
    model: options.Model = None,
    upstream: options.Upstream = None,
    adapters: options.Adapters = None,
    checker: options.Checker = None,
    profile: options.ProfileOption = None,
    method: options.MethodOption = None,
    threshold: options.Threshold = None,
    config: options.Config = None,
    host: Annotated[str | None, Option(help="The address to bind, 127.0.0.1 by default.")] = None,
    port: Annotated[int | None, Option(help="The port, 8000 by default.")] = None,
) -> None:
    """Serve the OpenAI API, with doubtful facts withheld."""
    flags = {"profile": profile, "method": method, "threshold": threshold, "host": host, "port": port}
    settings = options.settings_from(config, model, upstream, adapters, checker, flags)
    # The port first, so that nobody waits for a download only to hear that it is taken.
    with _bound(settings) as listener:
        asyncio.run(_run(open_engines(settings), settings, listener))


async def _run(engines: Engines, settings: Settings, listener: socket.socket) -> None:
    async with aclosing(engines):
        guard = Guard(engines, settings)
        await check_and_describe(guard)
        app = create_app(guard)
        config = uvicorn.Config(app, log_config=None, lifespan="off", timeout_graceful_shutdown=GRACE_SECONDS)
        with _port_faults(settings):
            listener.listen()
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        log.info("Ready. Point an OpenAI client at http://%s:%d/v1", host, listener.getsockname()[1])
        await uvicorn.Server(config).serve([listener])


def _bound(settings: Settings) -> socket.socket:
    with _port_faults(settings):
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = found[0]
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    return listener


@contextmanager
def _port_faults(settings: Settings) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f"{settings.host}:{settings.port}"
        raise ConfigError(f"Cannot listen on {where}: {error.strerror}. See --host and --port.") from None
