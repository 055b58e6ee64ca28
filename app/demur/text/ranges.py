"""Gives each end of a range what the text says only once: its unit, scale, month or half of the day."""

import re
from dataclasses import replace
from decimal import Decimal

from demur.text.neighbours import word_before
from demur.text.values import Value, ValueKind

LINK = re.compile(r" ?[-–] ?| (?:to|or|and|bis|à|a|x|×) ", re.IGNORECASE)
_FIGURE = re.compile(r"(?<![\d,.])\d{1,3}+(?:\.\d\d?)?(?![\d,.]| \d)")
_YEAR = re.compile(r",? (1\d{3}|20\d\d)\b")
_DAY_OR_HOUR = re.compile(r"(\d\d?)(?:st|nd|rd|th)?")
_LENGTHS = ("meter", "inch", "foot")
_SCALES = {10**power for power in range(3, 13)}


def with_ranges_completed(text: str, values: list[Value]) -> list[Value]:
    for at in reversed(range(len(values) - 1)):  # so that a unit passes along "55 x 40 x 20 cm"
        low, high = values[at : at + 2]
        if not LINK.fullmatch(text, low.end, high.start):
            continue
        if low.kind is high.kind is ValueKind.NUMBER:
            values[at] = _with_scale_and_unit(text, low, high)
        elif (
            text[low.end : high.start] in (" - ", " – ")
            and high.kind is not ValueKind.NUMBER
            and word_before(text, low.start).istitle()
        ):
            continue  # "Session 2 - 10:30 am"
        elif high.kind is ValueKind.TIME and (hour := _count(text, low, 24)):  # "9-11 am"
            hours = (hour, hour + 12) if hour < 12 else (hour % 24,)
            values[at] = Value(high.kind, low.start, low.end, tuple(f"{each:02}:00" for each in hours))
        elif high.kind is ValueKind.DATE and (day := _count(text, low, 31)):  # "3-5 March"
            year, month, last = high.readings[0].split("/")
            if text[high.start].isdigit() and day < int(last or 0):
                values[at] = _on_day(low, year, month, day)
        elif low.kind is ValueKind.DATE and (day := _count(text, high, 31)):  # "March 3-5, 2024"
            year, month, first = low.readings[0].split("/")
            if first and int(first) < day and not text[low.start].isdigit() and not year:
                year = stated[1] if (stated := _YEAR.match(text, high.end)) else ""
                values[at : at + 2] = _on_day(low, year, month, int(first)), _on_day(high, year, month, day)
    return values


def _with_scale_and_unit(text: str, low: Value, high: Value) -> Value:
    """As in "2 to 3 million euros". The plain amount stays a reading, for "2 and 3 million"."""
    is_year = _YEAR.fullmatch(f" {text[low.start : low.end]}")
    if is_year or (low.unit and not text[low.end - 1].isdigit()):
        return low
    amount, figure = Decimal(low.readings[0]), _FIGURE.search(text, high.start, high.end)
    if (
        figure
        and 0 < amount < Decimal(figure[0])
        and (scale := Decimal(high.readings[0]) / Decimal(figure[0])) in _SCALES
    ):
        low = replace(low, readings=(str(int(amount * scale)), *low.readings))
    is_count = text[low.end : high.start].strip() in ("x", "×") and not high.unit.endswith(
        _LENGTHS
    )  # "2 x 500 mg"
    takes_unit = high.is_measure and not is_count and not low.unit and text[high.start].isalnum()
    return replace(low, unit=high.unit, is_measure=True) if takes_unit else low


def _count(text: str, value: Value, most: int) -> int | None:
    """The value, if it is a bare whole number that could be a day or an hour."""
    found = _DAY_OR_HOUR.fullmatch(text, value.start, value.end)
    return int(found[1]) if found and int(found[1]) <= most else None


def _on_day(value: Value, year: str, month: str, day: int) -> Value:
    return Value(ValueKind.DATE, value.start, value.end, (f"{year}/{month}/{day}",))
