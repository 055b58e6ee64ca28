"""Listens, serves until it is told to stop, and lets open replies finish."""

import asyncio
import gc
import ipaddress
import logging
import resource
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from demur.config.settings import Settings
from demur.core.errors import ConfigError
from demur.gateway.app import Gateway
from demur.gateway.workers import Peers
from demur.guard.guard import Guard

log = logging.getLogger(__name__)

_BACKLOG = 4096
_KEEP_ALIVE = 75  # longer than a proxy's, which would otherwise reuse a connection as it closes
_OBJECTS_PER_COLLECTION = 5000  # most tokens are then freed before a collection sees them
_OPEN_FILES = 10_240  # where there is no hard limit, as on macOS
_SECONDS_TO_SEND_ERRORS = 2


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Captures none: uvicorn would close the port at once, and end the process before its engine."""
        yield


def bound(settings: Settings) -> socket.socket:
    with _port_faults(settings):
        found = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
        family, kind, protocol, _, address = found[0]
        if not (ipaddress.ip_address(address[0]).is_loopback or settings.api_keys or settings.allow_no_key):
            raise ConfigError(
                f"On {address[0]}, anyone who reaches this machine could use the model. Set DEMUR_API_KEYS, "
                "or add --allow-no-key if that is meant."
            )
        listener = socket.socket(family, kind, protocol)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    return listener


def allow_many_connections() -> None:
    """Raises the limit on open files. A stream takes two, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(OSError, ValueError):
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


async def serve_until_cancelled(
    guard: Guard, listener: socket.socket, on_ready: Callable[[], None], peers: Peers | None = None
) -> None:
    allow_many_connections()
    gc.freeze()  # the modules and word lists, which each full collection would stop all streams to walk
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    settings = guard.settings
    gateway = Gateway(guard, peers)
    admission = gateway.admission
    connection = dropped_when_stalled(settings.idle_timeout)
    config = uvicorn.Config(
        gateway,
        http=connection,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE,
        timeout_graceful_shutdown=_SECONDS_TO_SEND_ERRORS,
    )
    with _port_faults(settings):
        listener.listen(_BACKLOG)
    telling = await peers.tell_metrics(gateway.metrics.own) if peers else None
    on_ready()
    server = _Server(config)
    serving = asyncio.create_task(server.serve([] if peers else [listener]))
    protocol = partial(connection, config, server.server_state, {})
    accepting = asyncio.create_task(peers.accept(listener, protocol)) if peers else None
    try:
        await asyncio.shield(serving)
    finally:
        log.info("Stopping. %d open requests have %g s to finish.", len(admission.open), settings.grace)
        ends_at = time.monotonic()
        try:
            await admission.drain(settings.grace)
            ends_at += settings.grace
        finally:
            await admission.drain(0)  # if the operator has said it twice
            if accepting:
                accepting.cancel()
            server.should_exit = True
            await serving
            if telling:
                telling.close()
            await gateway.post_reply.aclose(max(ends_at - time.monotonic(), 1))


@contextmanager
def _port_faults(settings: Settings) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = f"{settings.host}:{settings.port}"
        raise ConfigError(f"Cannot listen on {where}: {error.strerror}. See --host and --port.") from None
    except UnicodeError:
        raise ConfigError(f"host: {settings.host!r} is no address or name.") from None


def dropped_when_stalled(seconds: float) -> type[H11Protocol]:
    """A protocol that drops a client who reads nothing for that long, which frees all that it held."""

    # Not httptools, which is faster, but has no limit on headers and loses the body after `Upgrade: h2c`.
    class Connection(H11Protocol):
        _stall: asyncio.TimerHandle | None = None

        def pause_writing(self) -> None:
            super().pause_writing()
            self._wait_for_reader()

        def resume_writing(self) -> None:
            super().resume_writing()
            self._stop_waiting()

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            self._stop_waiting()

        def _wait_for_reader(self, unsent_before: int | None = None) -> None:
            unsent = self.transport.get_write_buffer_size()
            if unsent_before is None or unsent < unsent_before:
                self._stall = self.loop.call_later(seconds, self._wait_for_reader, unsent)
            else:
                self.transport.abort()  # `close` would wait for the rest to be read

        def _stop_waiting(self) -> None:
            if self._stall:
                self._stall.cancel()

    return Connection
