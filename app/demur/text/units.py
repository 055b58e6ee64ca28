"""Converts between units and between periods, and reads a unit from a column's name."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache

from demur.text.values import Value, ValueKind
from demur.text.vocabulary import vocabulary_of

_DIGITAL = ("byte", "kilobyte", "megabyte", "gigabyte", "terabyte")
# Units of one measure, with their sizes. A month has no one length, so periods stand in several rows.
_SIZES: tuple[dict[str, float], ...] = (
    {"kilometer": 1e3, "meter": 1, "centimeter": 0.01, "millimeter": 1e-3, "micrometer": 1e-6}
    | {"nanometer": 1e-9, "mile": 1609.344, "yard": 0.9144, "foot": 0.3048, "inch": 0.0254},
    {"square-kilometer": 1e6, "hectare": 1e4, "square-meter": 1}
    | {"square-mile": 2_589_988, "acre": 4046.856, "square-foot": 0.092903},
    {"cubic-meter": 1e3, "liter": 1, "milliliter": 1e-3, "gallon": 3.785412, "fluid-ounce": 0.029574},
    {
        "gallon": 768,
        "pint": 96,
        "cup": 48,
        "fluid-ounce": 6,
        "tablespoon": 3,
        "teaspoon": 1,
        "milliliter": 0.2,
    },
    {"tonne": 1e6, "ton": 1e6, "kilogram": 1e3, "gram": 1, "milligram": 1e-3, "microgram": 1e-6}
    | {"pound": 453.59237, "ounce": 28.349523125},
    {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1, "millisecond": 1e-3},
    {"century": 1200, "decade": 120, "year": 12, "month": 1},
    {"year": 365, "day": 1},
    {"year": 52, "week": 1},
    {"month": 30, "day": 1},
    {"kilometer-per-hour": 1, "meter-per-second": 3.6, "mile-per-hour": 1.609344, "knot": 1.852},
    *({unit: step**power for power, unit in enumerate(_DIGITAL)} for step in (1000, 1024)),
    {"megawatt": 1e6, "kilowatt": 1e3, "watt": 1, "horsepower": 745.7},
    {"gigahertz": 1e9, "megahertz": 1e6, "hertz": 1},
    {"kilocalorie": 1, "calorie": 1},  # as on food
    *({currency: 100, "cent": 1} for currency in "$€"),
)
_ROUNDING = 0.05  # the most by which a converted value may be rounded, as a share of it
_FITS_IN = {
    ("hour", "day"): 24,
    ("day", "week"): 7,
    ("day", "month"): 30,
    ("day", "year"): 365,
    ("week", "month"): 4,
    ("week", "year"): 52,
    ("month", "year"): 12,
    ("minute", "hour"): 60,
}
_PERIODS = {"ho": "hour", "hr": "hour", "da": "day", "we": "week", "wk": "week", "mo": "month"}
_RATE = re.compile(r"(?i)(?:\b(?=\w+(?:ly|al)\b)|per |/ ?)(hour|da[iy]|week|mo(?:nth|\b)|year|annual)")
_SCALES = {"k": 3, "thousands": 3, "m": 6, "millions": 6, "b": 9, "bn": 9, "billions": 9}  # powers of ten
# In a key these name a date's part or a minimum.
_NO_UNITS = frozenset("year month week day hour minute second min s".split())


def period_in(word: str) -> str:
    """Of a word such as "monthly", "mo" or "annum"."""
    return _PERIODS.get(word[:2].lower(), "year")


def rate_factors(per: str, to: str) -> Iterator[float]:
    """What turns an amount for one period into that for another."""
    for periods, count in _FITS_IN.items():
        yield from [count] if periods == (per, to) else [1 / count] if periods == (to, per) else ()


def with_unit_of(key: str, value: Value) -> Value:
    """A number under "Storage (GB)", "weight kg", "Revenue ($M)" or "Monthly price"."""
    if not key or value.kind is not ValueKind.NUMBER:
        return value
    if not value.per and (rate := _RATE.search(key)):
        value = replace(value, per=period_in(rate[1]))
    if value.unit:
        return value
    unit, power = _named_in(key)
    scaled = [f"{Decimal(value.readings[0]).scaleb(power):f}"] if power else []
    return replace(value, readings=(*scaled, *value.readings), unit=unit, is_measure=bool(unit))


@lru_cache(maxsize=1_000)
def _named_in(key: str) -> tuple[str, int]:
    units, bracket = vocabulary_of("en").units, re.search(r"\(([^()]*)\)\W*$", key)
    words = re.findall(r"[$€£%]|°?[^\W\d]+", (bracket[1] if bracket else key).lower())
    if not bracket:
        last = words[-1] if words[1:] or (words and words[0][3:].endswith("s")) else ""
        last = "" if last in _NO_UNITS else last
        return units.get(f"°{last}" if last in ("c", "f") and "temp" in key else last, "") * (
            " per " not in key
        ), 0
    if len(words) == 1 and words[0] in units:
        return units[words[0]], 0
    scales = [
        _SCALES[word] for word in words if word in _SCALES and (len(word) > 1 or words[0] in ("$", "€", "£"))
    ]
    return (units.get(words[0], ""), scales[0]) if scales else ("", 0)


def is_conversion(one: Value, other: Value, *, is_rough: bool = False) -> bool:
    """Whether `other` is `one` in another unit, rounded to as many places as it has."""
    wanted, places = float(other.readings[0]), len(other.readings[0].partition(".")[2])
    return one.unit != other.unit and any(
        (is_rough or round(exact, places) == wanted) and math.isclose(exact, wanted, rel_tol=_ROUNDING)
        for exact in _converted(float(one.readings[0]), one.unit, other.unit)
    )


def _converted(amount: float, unit: str, to: str) -> Iterator[float]:
    if (unit, to) == ("celsius", "fahrenheit"):
        yield amount * 1.8 + 32
    elif (unit, to) == ("fahrenheit", "celsius"):
        yield (amount - 32) / 1.8
    yield from (amount * sizes[unit] / sizes[to] for sizes in _SIZES if unit in sizes and to in sizes)
