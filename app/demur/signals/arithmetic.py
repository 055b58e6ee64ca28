"""Whether a number that the passages lack follows in one step from numbers that they have."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import permutations

from demur.text.index import comparable
from demur.text.units import is_conversion, rate_factors
from demur.text.values import Value, ValueKind
from demur.text.vocabulary import CURRENCIES

_MINUTES = {"minute": 1, "hour": 60}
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
_ROUGHLY = re.compile(r"(?i)(?:about|around|approx\w*\.?|roughly|nearly|almost|over|under|than|[~≈])\W*$")
_DOWNWARDS = re.compile(
    r"(?i)\b(?:down|f[ae]ll|drop|decl|decr|los[st]|discount|off\b|below|negative|owe|overdr|refund|credit|debit)"
    r"|\b(?:paid|pay|spen[dt]|charge|transaction|purchase)"
)
_WAITS = ("hour", "day", "week", "month")
_MONEY = frozenset(CURRENCIES.values())


def is_worked_out(
    value: Value, stated: Sequence[Value], own: Sequence[Value], question: str, claim: str
) -> bool:
    """`stated` belong to the claim's subject in the passages. `own` are the user's, which can multiply."""
    wanted, is_rough = (
        float(value.readings[0]),
        bool(_ROUGHLY.search(claim[max(0, value.start - 20) : value.start])),
    )
    numbers = [each for each in (*stated, *own) if each.kind is ValueKind.NUMBER and each.is_rate_like(value)]
    return wanted != 0 and (
        any(abs(result - wanted) < 0.006 for result in _results(value, stated, own, f"{question} {claim}"))
        or any(
            is_conversion(each, value, is_rough=is_rough) or _rounds_to(each, value, is_rough=is_rough)
            for each in numbers
        )
    )


def _rounds_to(exact: Value, value: Value, *, is_rough: bool) -> bool:
    """Whole tens and whole prices count as rounded only where the claim says so."""
    wanted, unit = Decimal(value.readings[0]).normalize(), comparable(value).unit
    if comparable(exact).unit not in (unit, ""):
        return False
    amount, places = Decimal(exact.readings[0]), -int(wanted.as_tuple().exponent)
    is_plain = wanted >= 10**6 or (
        unit != "things" and (places > 0 or (value.is_measure and unit not in _MONEY))
    )
    step = Decimal(10) ** -(places if is_rough or wanted >= 10**6 else max(places, 0))
    return (
        amount != wanted
        and (is_rough or is_plain)
        and abs(amount - wanted) <= min(step / 2, abs(amount) / 20)
    )


def _results(value: Value, stated: Sequence[Value], own: Sequence[Value], wording: str) -> Iterator[float]:
    numbers = [each for each in (*stated, *own) if each.kind is ValueKind.NUMBER]
    unit = comparable(value).unit
    for one in numbers:
        amount = float(one.readings[0])
        if amount < 0 and one.unit in (unit, "") and _DOWNWARDS.search(wording):
            yield -amount
        if not one.unit and value.is_measure:  # programs keep shares as fractions, and money in cents
            yield amount * 100 if unit == "percent" else amount / (100 if unit in _MONEY else 1000)
        if comparable(one).unit in (unit, ""):
            yield from (amount * factor for factor in rate_factors(one.per, value.per))
    combines, counts = _COMBINES.search(wording), list(map(comparable, own))
    for one, other in permutations(map(comparable, numbers), 2) if combines or own else ():
        # Two chairs cost twice as much, but do not take twice as long to come.
        is_count = other in counts and bool(combines or one.per or unit not in _WAITS)
        if is_count or combines:
            yield from _of_two(one, other, unit, is_count=is_count)
    if unit in _MINUTES and (combines or sum(each.kind is ValueKind.TIME for each in own) > 1):
        clocks = [each.clocks()[0] for each in (*stated, *own) if each.kind is ValueKind.TIME]
        yield from ((late - early) / _MINUTES[unit] for early, late in permutations(clocks, 2))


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
