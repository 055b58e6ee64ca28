"""Takes turns between the sides of a comparison, and prints its rows."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from statistics import median
from typing import TypeVar

Side = TypeVar("Side")
Figure = TypeVar("Figure")


async def in_turns(
    sides: Mapping[str, Side], measure: Callable[[Side], Awaitable[Figure]], rounds: int
) -> dict[str, list[Figure]]:
    """Each round measures every side, in the reverse of the last one's order, so that drift favours none."""
    figures: dict[str, list[Figure]] = {name: [] for name in sides}
    for number in range(rounds):
        for name in list(sides)[:: -1 if number % 2 else 1]:
            figures[name].append(await measure(sides[name]))
    return figures


def heading(title: str) -> None:
    print(f"\n{title}", flush=True)


def row(name: str, text: str) -> None:
    print(f"  {name:<58}{text}", flush=True)


def spread(figures: Sequence[float], unit: str = "") -> str:
    """The median, with the least and the greatest."""
    return f"{_number(median(figures))}{unit} ({_number(min(figures))} to {_number(max(figures))})"


def ratio(
    ours: Sequence[float],
    theirs: Sequence[float],
    *,
    at_least: float | None = None,
    at_most: float | None = None,
) -> str:
    """Taken round by round."""
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    text = spread(ratios, "x")
    if at_least:
        return f"{text}, at least {at_least:g}: {verdict(median(ratios) >= at_least)}"
    return f"{text}, at most {at_most:g}: {verdict(median(ratios) <= at_most)}" if at_most else text


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def _number(figure: float) -> str:
    return f"{figure:,.0f}" if figure >= 100 else f"{figure:.2f}"
