"""What the scripts here share."""

from collections.abc import Sequence

from scipy.stats import binomtest


def share(flags: Sequence[bool]) -> str:
    """With Wilson's 95% interval."""
    hits, n = sum(flags), len(flags)
    if not n:
        return "none"
    low, high = binomtest(hits, n).proportion_ci(method="wilson")
    return f"{hits / n:.1%} ({low:.0%} to {high:.0%}), {hits} of {n}"
