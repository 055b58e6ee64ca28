"""One layer's attention states for a batch, with room to spare.

Copying them whole for each new token or row would take longer than the network does.
"""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.cache_utils import DynamicLayer

_SPARE_TOKENS = 64


class RoomyLayer(DynamicLayer):
    def __init__(self, keys: torch.Tensor | None = None, values: torch.Tensor | None = None) -> None:
        """Each is [rows, heads, tokens, width]."""
        super().__init__()  # type: ignore[no-untyped-call]
        self._rooms = [] if keys is None or values is None else [keys, values]
        self._rows, self._start, self._end = (len(keys), 0, keys.shape[2]) if keys is not None else (0, 0, 0)
        self._show()

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        tokens = key_states.shape[2]
        if not self._rooms:
            self._rooms, self._rows = [key_states[:, :, :0], value_states[:, :, :0]], len(key_states)
        self._make_room(self._rows, before=0, after=tokens)
        for room, states in zip(self._rooms, (key_states, value_states), strict=True):
            room[: self._rows, :, self._end : self._end + tokens] = states
        self._end += tokens
        self._show()
        keys, values = self.in_use()
        return keys, values

    def keep(self, rows: Sequence[int], from_token: int) -> None:
        """A row may only move to the place of one that goes."""
        self._start += from_token
        for states in self.in_use():
            for place, row in enumerate(rows):
                if place != row:
                    states[place] = states[row]
        self._rows = len(rows)
        self._show()

    def extend(self, other: "RoomyLayer") -> None:
        """Rows end together. Whatever is left of a shorter one is masked."""
        rows, tokens = self._rows + other._rows, other._end - other._start
        self._make_room(rows, before=max(0, tokens - (self._end - self._start)), after=0)
        for room, states in zip(self._rooms, other.in_use(), strict=True):
            room[self._rows : rows, :, : self._end - tokens] = 0
            room[self._rows : rows, :, self._end - tokens : self._end] = states
        self._rows, self._start = rows, min(self._start, self._end - tokens)
        self._show()

    def in_use(self) -> list[torch.Tensor]:
        return [room[: self._rows, :, self._start : self._end] for room in self._rooms]

    def _make_room(self, rows: int, before: int, after: int) -> None:
        held_rows, _, held_tokens, _ = self._rooms[0].shape
        if rows <= held_rows and before <= self._start and self._end + after <= held_tokens:
            return
        old, end = self.in_use(), before + self._end - self._start
        self._rooms = [s.new_zeros(rows, s.shape[1], end + after + _SPARE_TOKENS, s.shape[3]) for s in old]
        self._start, self._end = before, end
        for new, states in zip(self.in_use(), old, strict=True):
            new.copy_(states)

    def _show(self) -> None:
        if self._rooms:
            self.keys, self.values = self.in_use()
            self.device, self.is_initialized = self._rooms[0].device, True
