"""More processes behind one port. The first one starts the others, serves beside them, and stops them."""

import asyncio
import multiprocessing
import signal
import socket
from collections.abc import AsyncIterator, Callable, Coroutine, MutableSequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

from demur.config.settings import Settings
from demur.core.errors import DemurError

_HEAD_START = 0.002  # seconds, for a worker with fewer open requests
_PATIENCE = 5  # seconds for a worker to tell its metrics


@dataclass(frozen=True, slots=True)
class Peers:
    """What one worker shares with the others."""

    number: int
    open_requests: MutableSequence[int]  # in shared memory. Each worker writes only its own.
    folder: Path  # of the sockets on which they tell their metrics

    def open_in_all(self, own: int) -> int:
        self.open_requests[self.number] = own
        return sum(self.open_requests)

    async def accept(self, listener: socket.socket, protocol: Callable[[], asyncio.Protocol]) -> None:
        """Takes connections until it is cancelled. The kernel would give most of them to one worker."""
        listener.setblocking(False)
        while True:
            await _readable(listener)
            if self.open_requests[self.number] > min(self.open_requests):
                await asyncio.sleep(_HEAD_START)
            try:
                while True:
                    connection, _ = listener.accept()
                    await asyncio.get_running_loop().connect_accepted_socket(protocol, connection)
                    if self.open_requests[self.number] > min(self.open_requests):
                        break
            except (BlockingIOError, ConnectionError):
                pass  # another worker was quicker, or the client has left
            except OSError:  # out of files
                await asyncio.sleep(1)

    async def tell_metrics(self, metrics: Callable[[], bytes]) -> asyncio.Server:
        def tell(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            writer.write(metrics())
            writer.close()

        return await asyncio.start_unix_server(tell, self.folder / str(self.number))

    async def others_metrics(self) -> list[bytes]:
        """Raises if one is silent, since a sum without it would look like a counter's reset."""
        others = (number for number in range(len(self.open_requests)) if number != self.number)
        try:
            async with asyncio.timeout(_PATIENCE):
                return await asyncio.gather(*map(self._metrics_of, others))
        except OSError:
            raise DemurError("A worker does not answer.", status=503) from None

    async def _metrics_of(self, number: int) -> bytes:
        reader, writer = await asyncio.open_unix_connection(self.folder / str(number))
        try:
            return await reader.read()
        finally:
            writer.close()


Work = Callable[[Settings, socket.socket, Peers, Connection], None]


class OtherWorkers:
    def __init__(self, peers: Peers, lines: list[Connection]) -> None:
        self.peers = peers
        self._lines = lines

    async def beside(self, serve: Coroutine[None, None, None]) -> None:
        """Serves, and passes each order to stop on. If a worker dies all stop, as one process would."""
        serving = asyncio.create_task(serve)
        tasks = {serving, *(asyncio.create_task(_readable(line)) for line in self._lines)}
        is_stopping = has_failed = False
        while tasks:
            with suppress(asyncio.CancelledError):
                _, tasks = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                if is_stopping:
                    continue
                has_failed = True
            is_stopping = True
            serving.cancel()
            for line in self._lines:
                with suppress(OSError):
                    line.send("stop")
        if has_failed and serving.cancelled():
            raise DemurError("A worker has died, so the others were stopped.")
        serving.result()


@asynccontextmanager
async def other_workers(
    work: Work, settings: Settings, listener: socket.socket
) -> AsyncIterator[OtherWorkers]:
    """Starts them, and yields once all are ready. None outlives the block, or this process."""
    context = multiprocessing.get_context("spawn")
    with TemporaryDirectory(prefix="demur-") as folder:
        peers = Peers(0, context.RawArray("q", settings.workers), Path(folder))
        lines, processes = [], []
        try:
            for number in range(1, settings.workers):
                ours, theirs = context.Pipe()
                arguments = settings, listener, replace(peers, number=number), theirs
                lines.append(ours)
                processes.append(context.Process(target=work, args=arguments))
                processes[-1].start()
                theirs.close()
            for line in lines:
                await _readable(line)
                try:
                    line.recv()
                except EOFError:
                    raise DemurError("A worker could not start. The log has the cause.") from None
            yield OtherWorkers(peers, lines)
        finally:
            for line in lines:
                line.close()
            for process in filter(lambda process: process.pid, processes):
                await asyncio.to_thread(process.join)


def obey(line: Connection) -> None:
    """Cancels the current task at each order to stop, and when the first worker is gone.

    Signals are left to the first worker. A terminal sends them to all, and two would end the grace.
    """
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task

    def on_order() -> None:
        try:
            line.recv()
        except (EOFError, OSError):
            loop.remove_reader(line.fileno())
            if task.cancelling():
                return
        task.cancel()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    loop.add_reader(line.fileno(), on_order)


async def _readable(line: Connection | socket.socket) -> None:
    """A worker's line is readable once when it is ready, and again when it ends."""
    loop, is_readable, number = asyncio.get_running_loop(), asyncio.Event(), line.fileno()
    loop.add_reader(number, is_readable.set)
    try:
        await is_readable.wait()
    finally:
        loop.remove_reader(number)
