"""The baseline RandomTrim: the ground truth, less a Poisson number of its last claims."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import poisson

from demur.halt.samples import Sampled
from demur.halt.targets import NOTHING, Target, stopped, whole

_BISECTIONS = 30


def trimmed_targets(prompts: Sequence[Sampled], claims_wanted: int) -> list[Target]:
    """The mean is set so that as many claims are left as HALT's targets have."""
    claims = np.array([whole(prompt.reference).claims for prompt in prompts])
    draws = np.random.default_rng(0).uniform(1e-9, 1, len(prompts))
    low, high = 0.0, 10.0 * claims.max() + 30

    def left_at(mean: float) -> list[int]:
        return [max(0, int(count)) for count in claims - poisson.ppf(draws, mean)]

    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if sum(left_at(middle)) > claims_wanted else (low, middle)
    return [_first_claims(prompt, count) for prompt, count in zip(prompts, left_at(high), strict=True)]


def _first_claims(prompt: Sampled, count: int) -> Target:
    starts = [at for at, piece in enumerate(prompt.reference) if piece.verdict]
    if count == len(starts):
        return whole(prompt.reference)
    kept, rest = prompt.reference[: starts[count]], prompt.reference[starts[count] :]
    if prompt.is_dependent:
        return stopped(kept, rest)
    return whole(kept) if count else NOTHING
