"""Whether two measures are the same amount in different units."""

import math
from collections.abc import Iterator

from demur.text.values import Value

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
    {"$": 100, "€": 100, "cent": 1},
)
_ROUNDING = 0.05  # the most by which a converted value may be rounded, as a share of it


def is_conversion(one: Value, other: Value) -> bool:
    """Whether `other` is `one` in another unit, rounded to as many places as it has."""
    wanted, places = float(other.readings[0]), len(other.readings[0].partition(".")[2])
    return one.unit != other.unit and any(
        round(exact, places) == wanted and math.isclose(exact, wanted, rel_tol=_ROUNDING)
        for exact in _converted(float(one.readings[0]), one.unit, other.unit)
    )


def _converted(amount: float, unit: str, to: str) -> Iterator[float]:
    if (unit, to) == ("celsius", "fahrenheit"):
        yield amount * 1.8 + 32
    elif (unit, to) == ("fahrenheit", "celsius"):
        yield (amount - 32) / 1.8
    yield from (amount * sizes[unit] / sizes[to] for sizes in _SIZES if unit in sizes and to in sizes)
