"""Whether a field's value follows from the request, though the request does not spell it so.

Each test answers True, False if the request has something else in its place, or None if it cannot tell.
"""

import calendar
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from functools import cache, cached_property
from itertools import combinations, permutations

from babel import Locale
from babel.numbers import is_currency

from demur.signals.arithmetic import is_worked_out
from demur.signals.field_request import FieldRequest, key_with, spaced
from demur.text.identifiers import addresses_in, spellings_in
from demur.text.index import StatementIndex
from demur.text.json_leaves import Leaf
from demur.text.languages import LANGUAGES
from demur.text.markup import spelled_out
from demur.text.units import with_unit_of
from demur.text.values import Value, ValueKind
from demur.text.vocabulary import vocabulary_of

_OPERANDS = 15  # values of a kind at each end of the request, which bounds the cost of a field
_IS_ADDRESS = re.compile(r"(?:https?://|www\.|[^\s@]*+@)\S++")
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
_names_count = key_with("quantity | qty | count$")
_names_start = key_with(r"page$ | offset | min\b | skip")
_names_end = key_with("end | until | finish")
_names_limit = key_with(r"limit$ | page\ size | top\ k | max\ results")
_names_place = key_with("location | city | place | destin | origin | where")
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
        if _IS_ADDRESS.fullmatch(text) and (addresses := addresses_in(text)):
            return self._index.addresses.keys() >= set(addresses) or spaced(text) in self._spelt_out
        squashed = spaced(text).replace(" ", "")
        if len(squashed) > 5 and not squashed.isalpha() and squashed in self._codes:
            return True
        town, *rest = text.split(", ")
        if _names_place(leaf) and len(rest) in (1, 2) and not re.search(r"\d", text):
            return (spaced(town) in request.text and f"{town}," not in request.as_written) or None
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
    def figures(self) -> set[float]:
        """Each number as it is written, also in a fraction, a time or a list."""
        return set(map(float, re.findall(r"\d++(?:\.\d++)?", self._request.as_written)))

    @cached_property
    def _words(self) -> Counter[str]:
        return Counter(self._request.text.split())

    @cached_property
    def _codes(self) -> set[str]:
        return {code[1:] for _, code in spellings_in(self._request.text.upper())}

    @cached_property
    def _spelt_out(self) -> str:
        """The request without the words for an address's marks, if it has them."""
        return re.sub(" (?:at|dot)(?= )", "", self._request.text) if "dot" in self._words else ""

    @cached_property
    def _cues(self) -> set[re.Pattern[str]]:
        every = (*(cue for cue, _ in _DAYS_AWAY), _NEAR_WEEK, _WHOLE_MONTH, _WHOLE_QUARTER)
        return {cue for cue in every if cue.search(self._request.text)}

    @cached_property
    def _stated(self) -> dict[ValueKind, list[Value]]:
        """The first and the last of each kind, since a question stands before its documents or after them."""
        stated = {}
        for kind in ValueKind:
            values = [value for each in self._index.statements for value in each.values if value.kind is kind]
            stated[kind] = values[:_OPERANDS] + values[_OPERANDS:][-_OPERANDS:]
        return stated

    @cached_property
    def _dates(self) -> set[str]:
        """With those whose month is in another language than the request's."""
        written = re.findall(r" 0?(\d\d?) (?:de )?(\w+) (?:de )?(\d{4})\b", self._request.text)[:_OPERANDS]
        foreign = {f"{year}/{_months()[name]}/{day}" for day, name, year in written if name in _months()}
        return foreign | {reading for each in self._stated[ValueKind.DATE] for reading in each.readings}

    @cached_property
    def _clocks(self) -> list[int]:
        return [clock for each in self._stated[ValueKind.TIME] for clock in each.clocks()]

    @cached_property
    def _minutes(self) -> list[float]:
        """The lengths of time that the request names."""
        numbers = self._stated[ValueKind.NUMBER]
        counts_days = not self._words.keys().isdisjoint(("net", "night", "nights"))  # "Net 30"
        lengths = _LENGTHS | dict.fromkeys(("", "things") if counts_days else (), _LENGTHS["day"])
        return [float(each.readings[0]) * lengths[each.unit] for each in numbers if each.unit in lengths]

    def _code_follows(self, leaf: Leaf, text: str) -> bool | None:
        is_money = len(text) == 3 and is_currency(text.upper()) and (text.isupper() or _takes_code(leaf))
        if not (is_money or (_CODE.fullmatch(text) and _takes_code(leaf))):
            return None
        units = vocabulary_of("en").units
        if "currency" not in leaf.key.lower() or text.lower() in self._words or text.lower() not in units:
            return True
        signs = {each.unit for each in self._stated[ValueKind.NUMBER]} & {"$", "€", "pound", "¥"}
        names = (name for name, unit in units.items() if unit == units[text.lower()])
        return not signs or units[text.lower()] in signs or any(name in self._words for name in names)

    def _date_follows(self, value: Value) -> bool | None:
        year, month, day = (int(part or 0) for part in value.readings[0].split("/"))
        stated = self._dates
        years = {int(each.partition("/")[0]) for each in stated if each[0] != "/"}
        if f"/{month}/{day or ''}" in stated:  # a request often leaves the year out
            return not years or any(abs(year - each) <= 1 for each in years)
        if not (year and day and day <= calendar.monthrange(year, month)[1]):
            return False
        if _is_edge(date(year, month, day), 1) and not stated.isdisjoint((f"{year}/{month}/", f"/{month}/")):
            return True
        if (month, day) in ((1, 1), (12, 31)) and self._has_number(year):
            return True
        return value.readings[0] in stated or self._is_counted_from(date(year, month, day))

    def _is_counted_from(self, wanted: date) -> bool | None:
        """From another date of the request, such as today's. With none, the model can only have guessed."""
        steps = {days for cue, days in _DAYS_AWAY if cue in self._cues}
        anchors = list(_whole_dates(self._dates, wanted.year))
        # Today's own weekday often stands beside its date, and asks for nothing.
        named = sum(self._words[name] for name in _weekdays()[wanted.weekday()])
        is_named = named > any(each.weekday() == wanted.weekday() for each in anchors)
        has_its_day = any(each.readings[0] == str(wanted.day) for each in self._stated[ValueKind.ORDINAL])
        reaches = {
            14: is_named or _NEAR_WEEK in self._cues,
            62: has_its_day or (_WHOLE_MONTH in self._cues and _is_edge(wanted, 1)),
            731: _WHOLE_QUARTER in self._cues and _is_edge(wanted, 3),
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
        if (hour, minute) in ((0, 0), (23, 59)) and value.start:  # after a date, it stands for the whole day
            return True
        if not minute and (self._has_number(hour) or self._has_number(hour % 12)):  # "at 3"
            return True
        lengths = [each for each in self._minutes if each < _LENGTHS["day"]]
        lengths = lengths or ([60] if _names_end(leaf) else [])  # as long as a meeting lasts by default
        hours = [60 * at for at in range(24) if self._has_number(at % 12)] if _names_end(leaf) else []
        if any(60 * hour + minute - start in lengths for start in (*self._clocks, *hours)):
            return True
        return None if any(cue in self._cues for cue, _ in _DAYS_AWAY) else False

    def _number_follows(self, value: Value, leaf: Leaf) -> bool | None:
        """A field's number has its unit in its key, and its sign may stand for a word."""
        key, amount = spelled_out(leaf.key).lower(), abs(float(value.readings[0]))
        has_own_unit = value.is_measure
        value, stated = with_unit_of(key, value), self._stated[ValueKind.NUMBER]
        if _is_default(amount, leaf, has_counts=any(each.unit == "things" for each in stated)):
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
        if _names_length(leaf):
            yield from (
                (late - early).days for early, late in permutations(_whole_dates(self._dates, 2001), 2)
            )
            yield from (
                (late - early) / size for early, late in permutations(self._clocks, 2) for size in (1, 60)
            )
        part = key.rpartition(" ")[2]
        if part in ("hour", "minute"):
            yield from (divmod(clock, 60)[part == "minute"] for clock in self._clocks)
        elif part in (parts := ("year", "month", "day")):
            yield from (int(each.split("/")[parts.index(part)] or -1) for each in self._dates)

    def _has_number(self, number: int) -> bool:
        return any(
            each.readings[0] == str(number) and not each.unit for each in self._stated[ValueKind.NUMBER]
        )


def _is_default(amount: float, leaf: Leaf, *, has_counts: bool) -> bool:
    """Such as a quantity of one, the first page, or how many results a call asks for."""
    if _names_count(leaf):
        return amount == 1 and not (has_counts and leaf.call is not None)
    return (amount in (0, 1) and _names_start(leaf)) or (
        leaf.call is not None and amount <= 100 and _names_limit(leaf)
    )


def _is_edge(day: date, months: int) -> bool:
    """Whether it is the first or the last day of a month, or of a quarter."""
    is_last = day.day == calendar.monthrange(day.year, day.month)[1]
    return (day.day == 1 and (day.month - 1) % months == 0) or (is_last and day.month % months == 0)


def _slack(days: float) -> int:
    """Months differ in length, and a term may end on the day before."""
    return 0 if days.is_integer() else 3


def _whole_dates(readings: set[str], usual_year: int) -> Iterator[date]:
    for year, month, day in (each.split("/") for each in readings):
        with suppress(ValueError):  # a month alone, or a day that it lacks
            yield date(int(year or usual_year), int(month), int(day))


@cache
def _locales() -> Sequence[Locale]:
    return [Locale.parse(code) for code in ("en", *LANGUAGES)]


@cache
def _months() -> dict[str, int]:
    return {
        spaced(name).strip(): month
        for each in _locales()
        for month, name in each.months["format"]["wide"].items()
    }


@cache
def _weekdays() -> dict[int, set[str]]:
    names = [each.days["format"]["wide"] for each in _locales()]
    return {day: {spaced(own[day]).strip() for own in names} for day in range(7)}
