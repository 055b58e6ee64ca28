"""The attention states of recent prompts, so that a shared prefix is computed once."""

from collections import OrderedDict
from collections.abc import Sequence

import torch

MAX_BYTES = 512 * 2**20
MAX_PROMPTS = 64

# One sequence's keys and values, two tensors a layer, each [heads, tokens, width].
States = list[torch.Tensor]


def length_of(states: States) -> int:
    return states[0].shape[1] if states else 0


def first_tokens(states: States, count: int) -> States:
    return [tensor[:, :count] for tensor in states] if count > 0 else []


def shared_length(first: Sequence[int], second: Sequence[int]) -> int:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


class PrefixCache:
    def __init__(self) -> None:
        self._states: OrderedDict[tuple[str, tuple[int, ...]], States] = OrderedDict()

    def longest(self, adapter_id: str, prompt: Sequence[int]) -> States:
        """The states of as many of the prompt's first tokens as are known."""
        lengths = {key: shared_length(key[1], prompt) for key in self._states if key[0] == adapter_id}
        if not any(lengths.values()):
            return []
        key = max(lengths, key=lengths.__getitem__)
        self._states.move_to_end(key)
        return first_tokens(self._states[key], lengths[key])

    def store(self, adapter_id: str, prompt: tuple[int, ...], states: States) -> None:
        self._states[adapter_id, prompt] = states
        # The newest always stays: the other choices of its request are about to read it.
        while len(self._states) > 1 and (len(self._states) > MAX_PROMPTS or self._bytes() > MAX_BYTES):
            self._states.popitem(last=False)

    def _bytes(self) -> int:
        return sum(tensor.nbytes for states in self._states.values() for tensor in states)
