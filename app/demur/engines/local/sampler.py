"""Picks the next token of one choice."""

from collections import Counter

import torch

from demur.engines.local.grammar import Grammar
from demur.engines.local.params import Params

_GREEDY_BELOW = 1e-4  # dividing by less would overflow


class Sampler:
    def __init__(self, params: Params, index: int, grammar: Grammar | None) -> None:
        self._params = params
        self._grammar = grammar
        self._counts: Counter[int] = Counter()
        # A generator of its own makes a seeded choice independent of its neighbours in the batch.
        self._random = torch.Generator()
        if params.seed is None:
            self._random.seed()
        else:
            self._random.manual_seed((params.seed + index) % 2**63)

    def pick(self, logprobs: torch.Tensor) -> int:
        scores = self._biased(logprobs)
        if self._grammar:
            scores = self._grammar.restrict(scores)
        token_id = int(scores.argmax()) if self._params.temperature < _GREEDY_BELOW else self._draw(scores)
        if self._grammar:
            self._grammar.advance(token_id)
        self._counts[token_id] += 1
        return token_id

    def _biased(self, scores: torch.Tensor) -> torch.Tensor:
        params = self._params
        bias = dict(params.logit_bias)
        if params.presence_penalty or params.frequency_penalty:
            for token_id, count in self._counts.items():
                penalty = params.presence_penalty + params.frequency_penalty * count
                bias[token_id] = bias.get(token_id, 0.0) - penalty
        if not bias:
            return scores
        ids = torch.tensor(list(bias), device=scores.device)
        return scores.index_add(0, ids, scores.new_tensor(list(bias.values())))

    def _draw(self, scores: torch.Tensor) -> int:
        params = self._params
        weights = torch.softmax(scores / params.temperature, dim=-1)
        if params.top_p == 1 and params.top_k <= 0:
            return self._position(weights)
        weights, ids = weights.topk(min(params.top_k, len(weights)) if params.top_k > 0 else len(weights))
        running = weights.cumsum(0)
        kept = int((running < params.top_p * running[-1]).sum()) + 1
        return int(ids[self._position(weights[:kept])])

    def _position(self, weights: torch.Tensor) -> int:
        return int(torch.multinomial(weights.cpu(), 1, generator=self._random))
