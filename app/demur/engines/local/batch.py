"""Sequences that go through the network together, padded on the left to one length."""

from collections.abc import Sequence
from typing import cast

import torch
from torch.nn.functional import pad
from transformers import DynamicCache

from demur.engines.local.loading import NO_ADAPTER, LoadedModel
from demur.engines.local.prefixes import States, length_of
from demur.engines.local.states import RoomyLayer


class Batch:
    def __init__(self, model: LoadedModel, adapter_ids: Sequence[str], pasts: Sequence[States]) -> None:
        """One row for each past, which is empty for a sequence that starts afresh."""
        self._model = model
        self._adapter_ids = list(adapter_ids)
        lengths = [length_of(past) for past in pasts]
        self._mask = self._left_padded([[1] * length for length in lengths])
        self._cache = DynamicCache()
        self._cache.layer_class_to_replicate = RoomyLayer
        width, longest = max(lengths), pasts[lengths.index(max(lengths))]
        filled = [past or [tensor[:, :0] for tensor in longest] for past in pasts]
        stacked = (
            torch.stack([_padded(tensor, width) for tensor in tensors])
            for tensors in zip(*filled, strict=True)
        )
        self._cache.layers += map(RoomyLayer, stacked, stacked)

    def feed(self, token_ids: Sequence[Sequence[int]]) -> torch.Tensor:
        """Reads more tokens for each row, and returns the logprobs of each row's next token."""
        inputs = self._left_padded(token_ids)
        self._mask = torch.cat([self._mask, self._left_padded([[1] * len(row) for row in token_ids])], dim=1)
        positions = (self._mask.cumsum(dim=1) - 1).clamp(min=0)[:, -inputs.shape[1] :]
        is_adapted = set(self._adapter_ids) != {NO_ADAPTER}
        output = (self._model.network if is_adapted else self._model.bare)(
            input_ids=inputs,
            attention_mask=self._mask,
            position_ids=positions,
            cache=self._cache,
            use_cache=True,
            logits_to_keep=1,
            **({"adapter_names": self._adapter_ids} if is_adapted else {}),
        )
        return torch.log_softmax(output.logits[:, -1].float(), dim=-1)

    def states(self, row: int) -> States:
        """A copy of the row's states, without padding."""
        real = self._mask[row].nonzero()[:, 0]
        return [tensor[row].index_select(1, real) for layer in self._layers() for tensor in layer.in_use()]

    def keep(self, kept: Sequence[int]) -> list[int]:
        """Returns the rows in their new order. The last ones fill the gaps, so that few are copied."""
        movers = (row for row in kept if row >= len(kept))
        rows = [row if row in kept else next(movers) for row in range(len(kept))]
        mask = self._mask[rows]
        start = int(mask.any(dim=0).nonzero()[0])  # padding that only the other rows needed goes too
        self._mask, self._adapter_ids = mask[:, start:], [self._adapter_ids[row] for row in rows]
        for layer in self._layers():
            layer.keep(rows, start)
        return rows

    def extend(self, other: "Batch") -> None:
        width = max(self._mask.shape[1], other._mask.shape[1])
        self._mask = torch.cat([pad(mask, (width - mask.shape[1], 0)) for mask in (self._mask, other._mask)])
        self._adapter_ids += other._adapter_ids
        for ours, theirs in zip(self._layers(), other._layers(), strict=True):
            ours.extend(theirs)

    def _layers(self) -> list[RoomyLayer]:
        return cast(list[RoomyLayer], self._cache.layers)

    def _left_padded(self, rows: Sequence[Sequence[int]]) -> torch.Tensor:
        width = max(map(len, rows))
        padded = [[0] * (width - len(row)) + list(row) for row in rows]
        return torch.tensor(padded, dtype=torch.long, device=self._model.network.device)


def _padded(tensor: torch.Tensor, tokens: int) -> torch.Tensor:
    missing = tokens - tensor.shape[-2]
    return pad(tensor, (0, 0, missing, 0)) if missing else tensor
