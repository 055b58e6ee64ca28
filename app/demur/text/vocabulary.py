"""The words with which a language writes values: months, weekdays, units, currencies and numerals."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, lru_cache
from itertools import pairwise

from babel import Locale
from babel.numbers import format_compact_decimal, get_currency_name, get_decimal_symbol
from babel.units import format_unit
from text_to_num import alpha2digit

_UNITS = {
    "length": "kilometer meter centimeter millimeter micrometer nanometer mile yard foot inch light-year",
    "area": "square-kilometer square-meter square-mile square-foot hectare acre",
    "volume": "liter milliliter cubic-meter gallon pint cup fluid-ounce tablespoon teaspoon",
    "mass": "tonne ton kilogram gram milligram microgram pound ounce",
    "duration": "century decade year month week day hour minute second millisecond",
    "speed": "kilometer-per-hour meter-per-second mile-per-hour knot",
    "temperature": "celsius fahrenheit kelvin",
    "digital": "terabyte gigabyte megabyte kilobyte byte",
    "power": "megawatt kilowatt watt horsepower",
    "energy": "kilowatt-hour kilocalorie calorie",
    "electric": "volt ampere",
    "frequency": "gigahertz megahertz hertz",
    "concentr": "percent",
}
# A text seldom says whose dollars it means, or whether its pounds are money.
CURRENCIES = {
    "USD": "$",
    "EUR": "€",
    "GBP": "pound",
    "JPY": "¥",
    "CNY": "¥",
    "INR": "₹",
    "RUB": "₽",
    "CHF": "CHF",
}
_SPELLINGS = {  # that the locale data lacks
    **{sign: sign for sign in "$€¥₹₽"},
    "£": "pound",
    "cents": "cent",
    "¢": "cent",
    "lbs": "pound",
    **dict.fromkeys(("mcg", "µg", "ug"), "microgram"),
    **dict.fromkeys(("kilo", "kilos", "kgs"), "kilogram"),
    **dict.fromkeys(("sqm", "sq m", "m2"), "square-meter"),
    **dict.fromkeys(("sqft", "sq. ft"), "square-foot"),
    **{f"{size[0]}ib": f"{size}byte" for size in ("kilo", "mega", "giga", "tera")},
    **dict.fromkeys(("iu", "international units"), "iu"),
    **{f"{name}n": unit for name, unit in (("tage", "day"), ("monate", "month"), ("jahre", "year"))},
    "kph": "kilometer-per-hour",
    "元": "¥",
    "円": "¥",
    **dict.fromkeys(("h", "hrs"), "hour"),
    **dict.fromkeys(("kilometres an hour", "kilometers an hour"), "kilometer-per-hour"),
    "miles an hour": "mile-per-hour",
    "mins": "minute",
    "secs": "second",
    "yrs": "year",
    "pct": "percent",
    "％": "percent",
    "° c": "celsius",
    "degrees c": "celsius",
    "celsius": "celsius",
    "℃": "celsius",
    "° f": "fahrenheit",
    "degrees f": "fahrenheit",
    "fahrenheit": "fahrenheit",
    "℉": "fahrenheit",
}
_SCALES = {
    "hundred": 100,
    "dozen": 12,
    "lakh": 10**5,
    "crore": 10**7,
    "bn": 10**9,
    "mio": 10**6,
    "mrd": 10**9,
}
_HAN_DIGITS = dict(zip("零〇一二两三四五六七八九", (0, 0, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9), strict=True))
_HAN_SCALES = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8, "億": 10**8}
HAN_NUMERALS = "".join((*_HAN_DIGITS, *_HAN_SCALES))
_SPELLED_BY_LIBRARY = ("en", "de", "es", "fr", "it", "nl", "pt", "da")
_RUSSIAN = (
    "ноль один два три четыре пять шесть семь восемь девять десять одиннадцать двенадцать тринадцать "
    "четырнадцать пятнадцать шестнадцать семнадцать восемнадцать девятнадцать",
    "двадцать тридцать сорок пятьдесят шестьдесят семьдесят восемьдесят девяносто",
    "сто двести триста четыреста пятьсот шестьсот семьсот восемьсот девятьсот",
)
_RUSSIAN_NUMERALS = {"две": 2} | {
    word: step * times
    for words, step, first in zip(_RUSSIAN, (1, 10, 100), (0, 2, 1), strict=True)
    for times, word in enumerate(words.split(), first)
}
_IN_DIGITS = re.compile(r"(\d+(?:[.,]\d+)?)(\D{0,4})")


@dataclass(frozen=True, slots=True, eq=False)
class Vocabulary:
    """One language's words for values, in lower case. English ones are known in every language."""

    language: str
    decimal_mark: str
    months: dict[str, int]
    short_months: dict[str, int]
    weekdays: dict[str, int]
    short_weekdays: dict[str, int]
    units: dict[str, str]
    scales: dict[str, int]


@cache
def vocabulary_of(language: str) -> Vocabulary:
    locales = [Locale.parse(code) for code in dict.fromkeys(("en", "en_GB", language))]

    def months(width: str) -> dict[str, int]:
        return {
            name.lower().rstrip("."): number
            for locale in locales
            for context in ("format", "stand-alone")
            for number, name in locale.months[context][width].items()
            if not name[0].isdigit()
        }

    return Vocabulary(
        language,
        decimal_mark="," if get_decimal_symbol(locales[-1]) == "," else ".",
        months=months("wide"),
        short_months=months("abbreviated"),
        weekdays={
            name.lower() + plural: day
            for each in locales
            for day, name in each.days["format"]["wide"].items()
            for plural in ("", "s")
        },
        short_weekdays={"tues": 1, "thur": 3, "thurs": 3}
        | {
            name.lower().rstrip("."): day
            for each in locales
            for day, name in each.days["format"]["abbreviated"].items()
        },
        units={name: unit for locale in locales for name, unit in _units(locale).items()} | _SPELLINGS,
        scales=_SCALES | {name: scale for locale in locales for name, scale in _scales(locale).items()},
    )


def _units(locale: Locale) -> dict[str, str]:
    names: dict[str, str] = {}
    for code, unit in CURRENCIES.items():
        words = [word for count in (1, 2, 5) for word in get_currency_name(code, count, locale).split()[-1:]]
        names |= dict.fromkeys((word.lower().rpartition("-")[2] for word in (code, *words)), unit)
    for dimension, units in _UNITS.items():
        for unit in units.split():
            for length, count in (("short", 2), ("long", 1), ("long", 2), ("long", 5)):
                phrase = format_unit(count, f"{dimension}-{unit}", length, locale=locale)  # type: ignore[arg-type]
                if name := " ".join(phrase.replace(str(count), "", 1).lower().split()).rstrip("."):
                    names[name] = unit
    # "In" is seldom an inch, and "c" seldom a cup.
    return {name: unit for name, unit in names.items() if name not in ("in", "c", "a", "t")} | {"s": "second"}


def _scales(locale: Locale) -> dict[str, int]:
    scales = {}
    for power in (3, 4, 6, 8, 9, 12):
        for count in (1, 2, 5):
            phrase = format_compact_decimal(count * 10**power, format_type="long", locale=locale)
            if found := re.fullmatch(rf"{count}\s?([^\W\d]+)", phrase):
                scales[found[1].lower()] = 10**power
    return scales


@lru_cache(maxsize=10_000)
def spelled(phrase: str, language: str) -> tuple[Decimal, bool] | None:
    """The number that lower-case words spell, and whether it is an ordinal."""
    if phrase[0] in HAN_NUMERALS:
        return Decimal(_han_number(phrase)), False
    if language == "ru":
        parts = [_RUSSIAN_NUMERALS.get(word, -1) for word in phrase.split()]
        falls = all(0 <= part < 10 ** (len(str(last)) - 1) for last, part in pairwise(parts))
        return (Decimal(sum(parts)), False) if parts[0] >= 0 and falls else None
    digits = alpha2digit(phrase, language if language in _SPELLED_BY_LIBRARY else "en", 0)
    found = _IN_DIGITS.fullmatch(digits)
    return (Decimal(found[1].replace(",", ".")), bool(found[2])) if found and " " not in digits else None


def _han_number(text: str) -> int:
    for scale in sorted(_HAN_SCALES, key=_HAN_SCALES.__getitem__, reverse=True):
        times, found, rest = text.partition(scale)
        if found:
            return (_han_number(times) or 1) * _HAN_SCALES[scale] + _han_number(rest)
    return int("".join(str(_HAN_DIGITS[digit]) for digit in text) or 0)
