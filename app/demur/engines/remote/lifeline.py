"""Notices that a server may have been restarted, though no request failed.

A process that ends takes its connections with it. So one is held open and never used: while it lasts, the
process that accepted it still runs. A server that closes it for its silence only causes a false alarm.
"""

import asyncio
import socket
from contextlib import suppress

from yarl import URL

from demur.engines.remote.connections import proxy_for

# A machine that loses power closes nothing. It is missed within 11 s, before an engine could load again.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 5, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3}


class Lifeline:
    def __init__(self, url: str, connect_timeout: float) -> None:
        self._url = URL(url)
        self._is_in_reach = not proxy_for(self._url)
        self._connect_timeout = connect_timeout
        self._line: asyncio.Transport | None = None
        self._lives = 0
        self._lock = asyncio.Lock()

    async def life(self) -> int:
        """A number that grows whenever the server may have been restarted. While it has not, this is free."""
        async with self._lock:
            if self._is_in_reach and (not self._line or self._line.is_closing()):
                self._lives += 1
                with suppress(OSError):  # the next request reports it
                    self._line = await asyncio.wait_for(self._connect(), self._connect_timeout)
        return self._lives

    def close(self) -> None:
        if self._line:
            self._line.close()

    async def _connect(self) -> asyncio.Transport:
        assert self._url.host
        assert self._url.port
        loop = asyncio.get_running_loop()
        line, _ = await loop.create_connection(asyncio.Protocol, self._url.host, self._url.port)
        held = line.get_extra_info("socket")
        held.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            if hasattr(socket, name):
                held.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        return line
