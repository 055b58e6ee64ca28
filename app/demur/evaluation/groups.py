"""Answers to one prompt, or on one passage, are not independent. They are split and resampled together."""

import hashlib
from collections.abc import Sequence

from scipy.cluster.hierarchy import DisjointSet

from demur.core.messages import prompt_key
from demur.evaluation.answers import Answer


def draws_of(answers: Sequence[Answer]) -> list[float]:
    """For each answer, a number from 0 to 1 that its group shares, whatever the order of the rows."""
    keys = [[prompt_key(answer.request.messages), *answer.plan.passages] for answer in answers]
    sets = DisjointSet(key for own in keys for key in own)
    for prompt, *passages in keys:
        for passage in passages:
            sets.merge(prompt, passage)
    draws = {sets[name]: _draw(name) for name in map(min, sets.subsets())}
    return [draws[sets[own[0]]] for own in keys]


def _draw(name: str) -> float:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6]) / 2**48
