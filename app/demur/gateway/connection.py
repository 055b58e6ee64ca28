"""A client's connection."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol


def dropped_when_stalled(seconds: float) -> type[asyncio.Protocol]:
    """A client that reads nothing for that long counts as one that has left, which frees all that it held."""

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
