"""Reads server-sent events out of bytes, however they are cut."""

from collections.abc import Iterator

from demur.core.errors import EngineError

MAX_EVENT_BYTES = 2**20


class EventReader:
    def __init__(self) -> None:
        self._line = bytearray()  # that has not ended
        self._data: list[bytes] = []
        self._size = 0
        self._follows_cr = False

    def feed(self, piece: bytes) -> Iterator[bytes]:
        """The data of each event that is now whole."""
        # Bytes split only at CR and LF. Text would at U+2028 too, which JSON may hold.
        lines = (piece.removeprefix(b"\n") if self._follows_cr else piece).splitlines(keepends=True)
        self._follows_cr = piece.endswith(b"\r")
        for ended in lines:
            self._size += len(ended)
            if self._size > MAX_EVENT_BYTES:
                raise EngineError(f"The engine sent an event of over {MAX_EVENT_BYTES} bytes.")
            line = ended.rstrip(b"\r\n")
            if len(line) == len(ended):
                self._line += line
                return
            if self._line:
                line, self._line = bytes(self._line) + line, bytearray()
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line:
                data, self._data, self._size = b"\n".join(self._data), [], 0
                if data:
                    yield data
