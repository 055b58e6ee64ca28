"""Whether a number that the passages lack follows in one step from numbers that they have."""

import re
from collections.abc import Iterator, Sequence
from itertools import permutations

from demur.text.statements import comparable
from demur.text.units import is_conversion
from demur.text.values import Value, ValueKind

_PERIODS = (7, 12, 24, 52, 60, 365)  # how many of one fit in a longer one
_SECONDS = {"minute": 60, "hour": 3600}
# Any two numbers add up to something, so the question or the claim must call for it.
_COMBINES = re.compile(
    r"""\b(?: total\w* | together | combined | both | sum | adds?\ up | (?<!no\ )(?:more|less) | fewer | extra
        | difference | \w+er\ than | left | remain\w* | sav\w+ | plus | with | altogether | in\ all | after
        | before | later | until | between | old | spans? | behind | ahead | by\ (?:how|\W?\d) | how\ long
        | and\ (?:an?|the) | insgesamt | zusammen | mehr | weniger | plus\ que | más | menos | всего | вместе
        | \w+(?:же|ше|ее) )\b
        | [=+×] | 合わせ | 合計 | [共比差]""",
    re.IGNORECASE | re.VERBOSE,
)
_PER = re.compile(
    r"(?i)\b(?:per|an?|each|in) (?:year|month|week|day|hour|minute)|annual|(?:year|month|week)ly"
)


def is_worked_out(value: Value, stated: Sequence[Value], own: Sequence[Value], wording: str) -> bool:
    """`stated` belong to the claim's subject in the passages. `own` are the user's, which can multiply."""
    wanted = float(value.readings[0])
    return wanted != 0 and any(
        abs(result - wanted) < 0.006 for result in _results(value, stated, own, wording)
    )


def _results(value: Value, stated: Sequence[Value], own: Sequence[Value], wording: str) -> Iterator[float]:
    numbers = [each for each in (*stated, *own) if each.kind is ValueKind.NUMBER]
    unit = comparable(value).unit
    for one in numbers:
        amount = float(one.readings[0])
        if not one.unit and value.is_measure:  # a cell has no unit
            yield from (amount * 100, amount / 100, amount / 1000)
        elif one.unit != value.unit:
            yield from [float(value.readings[0])] if is_conversion(one, value) else ()
        elif _PER.search(wording):
            yield from (result for factor in _PERIODS for result in (amount * factor, amount / factor))
    combines, counts = _COMBINES.search(wording), list(map(comparable, own))
    for one, other in permutations(map(comparable, numbers), 2) if combines or own else ():
        if (is_count := other in counts) or combines:
            yield from _of_two(one, other, unit, is_count=is_count)
    if combines and unit in _SECONDS:
        clocks = [each.readings[0].split(":") for each in (*stated, *own) if each.kind is ValueKind.TIME]
        seconds = [3600 * int(clock[0]) + 60 * int(clock[1]) for clock in clocks]
        yield from ((late - early) / _SECONDS[unit] for early, late in permutations(seconds, 2))


def _of_two(one: Value, other: Value, unit: str, *, is_count: bool) -> Iterator[float]:
    """What the two can give in that unit. `is_count` says that the second may be a multiplier."""
    a, b = float(one.readings[0]), float(other.readings[0])
    ours, theirs = one.unit, other.unit
    if not ours and 1000 < a < 2100 and (theirs, unit) in (("year", ""), ("", "year")):
        yield from (a + b, a - b)
    if ours not in (unit, "") and not (ours == "things" and not unit):  # a cell or a leaf has no unit
        if ours == theirs and b and unit in ("", "things", "percent"):
            yield 100 * a / b if unit == "percent" else a / b
        return
    if theirs == "percent" and ours != "percent":
        yield from (a * b / 100, a * (1 + b / 100), a * (1 - b / 100))
    elif theirs == ours or {ours, theirs} == {"", "things"}:
        yield from (a + b, a - b)
    if is_count and b and (theirs != ours or not one.is_measure):
        yield from (a * b, a / b)
