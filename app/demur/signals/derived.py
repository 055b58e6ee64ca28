"""Whether a field's value follows from the request, though the request does not spell it so.

Each test answers True, False if the request has something else in its place, or None if it cannot tell.
"""

import calendar
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from functools import cache, cached_property
from itertools import combinations, permutations

from babel import Locale
from babel.numbers import is_currency

from demur.signals.arithmetic import is_worked_out
from demur.signals.field_request import FieldRequest, key_with, spaced
from demur.text.identifiers import addresses_in
from demur.text.index import StatementIndex
from demur.text.json_leaves import Leaf
from demur.text.languages import LANGUAGES
from demur.text.markup import spelled_out
from demur.text.units import with_unit_of
from demur.text.values import Value, ValueKind
from demur.text.vocabulary import vocabulary_of

_STATEMENTS, _OPERANDS = 200, 30  # that are looked at, which bounds the cost of a value
_CODE = re.compile(r"[A-Z]{2,3}|[a-z]{2}(?:-[A-Z]{2})?")  # which stands for a name that the request may have
_DAYS_AWAY = (
    (re.compile(r" (?:today|tonight|heute|hoy|aujourd|oggi|hoje|сегодня) |今[天日]"), 0),
    (re.compile(r" (?:tomorrow|morgen|manana|demain|domani|amanha|завтра) |明[天日]"), 1),
    (re.compile(r" (?:after tomorrow|ubermorgen|pasado manana|apres demain|dopodomani) |后天"), 2),
    (re.compile(r" (?:yesterday|last night|gestern|ayer|ieri|ontem|вчера) |昨[天日]"), -1),
)
_NEAR_WEEK = re.compile(r" (?:(?:next|last|this|past|coming|of(?: the)?) week|weekend) ")
_WHOLE_MONTH = re.compile(r" (?:next|last|this|past|coming|of(?: the)?) month ")
_WHOLE_QUARTER = re.compile(r" (?:(?:next|last|this|past|coming|of(?: the)?) (?:quarter|year)|q[1-4]|ytd) ")
_LENGTHS = {
    "minute": 1,
    "hour": 60,
    "day": 1440,
    "week": 7 * 1440,
    "month": 30.44 * 1440,
    "year": 365.25 * 1440,
}

_names_total = key_with(r"(?:grand)?total | summ?e?\b | gesamt")
_names_share = key_with(r"unit | rate\b | each | per\b | average")
_names_length = key_with("duration | nights | days | hours | minutes | length")
_has_default = key_with(r"quantity | qty | count$ | page$ | offset | min\b | skip")
_names_end = key_with("end | until | finish")
_names_limit = key_with(r"limit$ | page\ size | top\ k | max\ results")
_names_place = key_with("location | city | place | destin | origin | where")
_names_country = key_with("countr | nation")
_names_symbol = key_with("symbol | ticker | (?:time)?zone | tz")
_takes_code = key_with(
    """curren | countr | nation | state | provinc | region | lang | locale | code | iso | airport | iata
    | origin | destin | depart | arriv | city | location | from | to$ | source | target | symbol | ticker
    | unit | (?:time)?zone | size"""
)


class Derivations:
    def __init__(self, request: FieldRequest, index: StatementIndex) -> None:
        self._request = request
        self._index = index
        self._earlier: list[float] = []  # the reply's own numbers that held, which a total adds up

    def text_follows(self, leaf: Leaf) -> bool | None:
        """For a string as a whole: an address, a code, or a place with its country."""
        text, request = str(leaf.value), self._request
        if " " not in text and (addresses := addresses_in(text)) and re.search(r"[@/]|^www\.", text):
            is_spelt_out = " dot " in request.text and spaced(text) in re.sub(
                " (?:at|dot)(?= )", "", request.text
            )
            return addresses[0] in self._index.addresses or is_spelt_out
        squashed = spaced(text).replace(" ", "")
        if len(squashed) > 5 and not squashed.isalpha() and squashed in self._squashed:
            return True
        town, *rest = text.split(", ")
        if _names_place(leaf) and len(rest) in (1, 2) and not re.search(r"\d", text):
            return spaced(town) in request.text or None
        if _names_symbol(leaf) and re.fullmatch(r"[A-Z]{1,5}|[A-Z]\w++/[A-Z]\w++", text):
            return True
        return self._code_follows(leaf, text)

    def value_follows(self, value: Value, leaf: Leaf) -> bool | None:
        if self._index.bearing_out(value):
            follows: bool | None = True
        elif value.kind is ValueKind.DATE:
            follows = self._date_follows(value)
        elif value.kind is ValueKind.TIME:
            follows = self._time_follows(value, leaf)
        else:
            follows = value.kind is ValueKind.NUMBER and self._number_follows(value, leaf)
        if follows and value.kind is ValueKind.NUMBER:
            self._earlier = [*self._earlier[-_OPERANDS:], abs(float(value.readings[0]))]
        return follows

    @cached_property
    def _squashed(self) -> str:
        return self._request.text.replace(" ", "")

    @cached_property
    def _stated(self) -> dict[ValueKind, list[Value]]:
        values = [value for each in self._index.statements[:_STATEMENTS] for value in each.values]
        return {kind: [each for each in values if each.kind is kind][:_OPERANDS] for kind in ValueKind}

    @cached_property
    def _minutes(self) -> list[float]:
        """The lengths of time that the request names."""
        numbers = self._stated[ValueKind.NUMBER]
        counts_days = " net " in self._request.text or " night" in self._request.text  # "Net 30"
        lengths = _LENGTHS | dict.fromkeys(("", "things") if counts_days else (), _LENGTHS["day"])
        return [float(each.readings[0]) * lengths[each.unit] for each in numbers if each.unit in lengths]

    def _code_follows(self, leaf: Leaf, text: str) -> bool | None:
        is_money = len(text) == 3 and is_currency(text.upper()) and (text.isupper() or _takes_code(leaf))
        if not (is_money or (_CODE.fullmatch(text) and _takes_code(leaf))):
            return None
        units, said = vocabulary_of("en").units, self._request.text
        if spaced(text) in said:
            return True
        if is_money and text.lower() in units:
            named = {each.unit for each in self._stated[ValueKind.NUMBER]} | set(map(units.get, said.split()))
            return units[text.lower()] in named or not any(each in named for each in ("$", "€", "pound", "¥"))
        if _names_country(leaf) and (countries := {code for name, code in _countries() if name in said}):
            return text.upper() in countries
        return True

    def _date_follows(self, value: Value) -> bool | None:
        year, month, day = (int(part or 0) for part in value.readings[0].split("/"))
        stated = {reading for each in self._stated[ValueKind.DATE] for reading in each.readings}
        years = {int(each[:4]) for each in stated if each[0] != "/"}
        if f"/{month}/{day or ''}" in stated:  # a request often leaves the year out
            return not years or any(abs(year - each) <= 1 for each in years)
        if not (year and day and day <= calendar.monthrange(year, month)[1]):
            return False
        if _is_edge(date(year, month, day), 1) and not stated.isdisjoint((f"{year}/{month}/", f"/{month}/")):
            return True
        if (month, day) in ((1, 1), (12, 31)) and self._has_number(year):
            return True
        written = re.findall(rf" 0?{day} (?:de )?(\w+) (?:de )?{year} ", self._request.text)
        return not _months()[month].isdisjoint(written) or self._is_counted_from(
            date(year, month, day), stated
        )

    def _is_counted_from(self, wanted: date, stated: set[str]) -> bool | None:
        """From another date of the request, such as today's. With none, the model can only have guessed."""
        said = self._request.text
        steps = {days for cue, days in _DAYS_AWAY if cue.search(said)}
        anchors = list(_dates(stated, wanted.year))
        # Today's own weekday often stands beside its date, and asks for nothing.
        named = sum(word in _weekdays()[wanted.weekday()] for word in said.split())
        is_named = named > any(each.weekday() == wanted.weekday() for each in anchors)
        has_its_day = any(each.readings[0] == str(wanted.day) for each in self._stated[ValueKind.ORDINAL])
        reaches = {
            14: is_named or _NEAR_WEEK.search(said),
            62: has_its_day or (_WHOLE_MONTH.search(said) and _is_edge(wanted, 1)),
            731: _WHOLE_QUARTER.search(said) and _is_edge(wanted, 3),
        }
        reach = max((days for days, applies in reaches.items() if applies), default=-1)
        if not anchors:
            return None if steps or reach > 0 else False
        lengths = [each / _LENGTHS["day"] for each in self._minutes if each >= _LENGTHS["day"]]
        return any(
            gap in steps or abs(gap) <= reach or any(abs(abs(gap) - days) <= _slack(days) for days in lengths)
            for gap in ((wanted - each).days for each in anchors)
        )

    def _time_follows(self, value: Value, leaf: Leaf) -> bool | None:
        hour, minute = map(int, value.readings[0].split(":"))
        if (hour, minute) in ((0, 0), (23, 59)):  # a whole day, in a field that wants a time
            return True
        if not minute and (self._has_number(hour) or self._has_number(hour % 12)):  # "at 3"
            return True
        starts = [clock for each in self._stated[ValueKind.TIME] for clock in _clocks(each)]
        lengths = [each for each in self._minutes if each < _LENGTHS["day"]]
        lengths = lengths or ([60] if _names_end(leaf) else [])  # as long as a meeting lasts by default
        if any(abs(60 * hour + minute - start) in lengths for start in starts):
            return True
        return None if any(cue.search(self._request.text) for cue, _ in _DAYS_AWAY) else False

    def _number_follows(self, value: Value, leaf: Leaf) -> bool | None:
        """A field's number has its unit in its key, and its sign may stand for a word."""
        key, amount = spelled_out(leaf.key).lower(), abs(float(value.readings[0]))
        has_own_unit = value.is_measure
        value, stated = with_unit_of(key, value), self._stated[ValueKind.NUMBER]
        if (amount in (0, 1) and _has_default(leaf)) or (
            leaf.call is not None and amount <= 100 and _names_limit(leaf)
        ):
            return True
        if value.unit and is_worked_out(value, stated, (), "", ""):
            return True
        if not has_own_unit and any(math.isclose(amount, each) for each in self._results(leaf, key)):
            return True
        return None if amount < 10 else False  # "a coffee", or "me and Ana"

    def _results(self, leaf: Leaf, key: str) -> Iterator[float]:
        stated = self._stated[ValueKind.NUMBER]
        amounts = [abs(float(each.readings[0])) for each in stated]
        yield from amounts
        yield from (
            amount / 100 for amount, each in zip(amounts, stated, strict=True) if each.unit == "percent"
        )
        if re.search(r"\b(?:cents|minor|pence)\b", key):
            yield from (100 * amount for amount in amounts)
        if _names_total(leaf):
            for a, b in combinations([*amounts, *self._earlier[-4:]], 2):
                yield from (a + b, a * b)
            yield from map(sum, combinations({*amounts[-6:], *self._earlier[-8:]}, 3))
        counts = [
            amount
            for amount, each in zip(amounts, stated, strict=True)
            if each.unit == "things" and amount < 10
        ]
        yield from map(sum, combinations(counts, 2))  # of adults and children
        if _names_share(leaf):
            yield from (a / b for a, b in permutations([*amounts, *self._earlier[-4:]], 2) if b)
        clocks = [clock for each in self._stated[ValueKind.TIME] for clock in _clocks(each)]
        dates = {reading for each in self._stated[ValueKind.DATE] for reading in each.readings}
        if _names_length(leaf):
            yield from ((late - early).days for early, late in permutations(_dates(dates, 2001), 2))
            yield from ((late - early) / size for early, late in permutations(clocks, 2) for size in (1, 60))
        part = key.rpartition(" ")[2]
        if part in ("hour", "minute"):
            yield from (divmod(clock, 60)[part == "minute"] for clock in clocks)
        elif part in (parts := ("year", "month", "day")):
            yield from (int(each.split("/")[parts.index(part)] or -1) for each in dates)

    def _has_number(self, number: int) -> bool:
        return any(
            each.readings[0] == str(number) and not each.is_measure for each in self._stated[ValueKind.NUMBER]
        )


def _clocks(time: Value) -> list[int]:
    """In minutes from midnight."""
    return [60 * int(each[:2]) + int(each[3:]) for each in time.readings]


def _is_edge(day: date, months: int) -> bool:
    """Whether it is the first or the last day of a month, or of a quarter."""
    is_last = day.day == calendar.monthrange(day.year, day.month)[1]
    return (day.day == 1 and (day.month - 1) % months == 0) or (is_last and day.month % months == 0)


def _slack(days: float) -> int:
    """Months differ in length, and a term may end on the day before."""
    return 0 if days.is_integer() else 3


def _dates(readings: set[str], usual_year: int) -> Iterator[date]:
    for year, month, day in (each.split("/") for each in readings):
        with suppress(ValueError):  # a month alone, or a day that it lacks
            yield date(int(year or usual_year), int(month), int(day))


@cache
def _locales() -> Sequence[Locale]:
    return [Locale.parse(code) for code in ("en", *LANGUAGES)]


@cache
def _months() -> dict[int, set[str]]:
    """In every language, since a document is often in another than its instructions."""
    names = [each.months["format"]["wide"] for each in _locales()]
    return {month: {spaced(own[month]).strip() for own in names} for month in range(1, 13)}


@cache
def _weekdays() -> dict[int, set[str]]:
    names = [each.days["format"]["wide"] for each in _locales()]
    return {day: {spaced(own[day]).strip() for own in names} for day in range(7)}


@cache
def _countries() -> list[tuple[str, str]]:
    return [(spaced(name), code) for code, name in Locale("en").territories.items() if code.isalpha()]
