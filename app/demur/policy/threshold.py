"""The adaptive threshold: logit τ = logit τ₀ + (U − ½)."""

import math


def adapted_threshold(base: float, uncertainty: float) -> float:
    # In odds rather than logits, so that a base of 0 or 1 needs no case of its own.
    weight = base * math.exp(uncertainty - 0.5)
    return weight / (weight + (1 - base))
