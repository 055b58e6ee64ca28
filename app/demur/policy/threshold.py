"""The adaptive threshold: logit τ = logit τ₀ + k · (U − ½)."""

import math


def adapted_threshold(base: float, uncertainty: float, k: float = 1) -> float:
    return with_odds_times(base, math.exp(k * (uncertainty - 0.5)))


def with_odds_times(probability: float, factor: float) -> float:
    # In odds rather than logits, so that 0 and 1 need no case of their own.
    weight = probability * factor
    return weight / (weight + (1 - probability))
