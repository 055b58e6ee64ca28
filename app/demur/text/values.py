"""A number, a date, a time or an identifier in its canonical form, and which of them are the same.

Two values are compared through their forms. "March 4, 2019" *states* that day, that month and that year. It
*needs* the whole day, so "2019" does not bear it out. A bare "3" needs only the amount, and so "3 moons"
bears it out, while "10 seconds" and "10 minutes" have nothing in common.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto
from typing import Generic, TypeVar

Item = TypeVar("Item")
_PERIODS = ("hour", "day", "week", "month", "year")


class ValueKind(Enum):
    NUMBER = auto()
    ORDINAL = auto()
    DATE = auto()
    WEEKDAY = auto()
    TIME = auto()
    IDENTIFIER = auto()


@dataclass(slots=True, unsafe_hash=True)
class Value:
    kind: ValueKind
    start: int
    end: int
    readings: tuple[str, ...]  # several where the text leaves it open, as "7:30" and "03/04/2019" do
    unit: str = ""  # or the thing that is counted or numbered
    is_measure: bool = False  # its unit is one of money or measurement
    per: str = ""  # the period of a rate, or its unit

    def clocks(self) -> list[int]:
        """The readings of a time, in minutes from midnight."""
        return [60 * int(each[:2]) + int(each[3:]) for each in self.readings]

    def is_rate_like(self, other: "Value") -> bool:
        """False for $49 a month beside $49 a year. One that names no period may be either."""
        are_alike = self.per and other.per and (self.per in _PERIODS) == (other.per in _PERIODS)
        return not are_alike or self.per == other.per

    def states(self) -> set[str]:
        forms = self._exact()
        for reading in self.readings:
            if self.kind in (ValueKind.NUMBER, ValueKind.ORDINAL):
                forms.add(f"{reading} *")
            elif self.kind is ValueKind.DATE:
                year, month, day = reading.split("/")
                forms |= {f"{year}/{month}/", f"/{month}/{day}", f"/{month}/", f"{year} *"} - {" *"}
            elif self.kind is ValueKind.IDENTIFIER:  # "order 4821" for ORD-4821
                forms |= {f"{digits} *" for digits in re.findall(r"\d{3,}", reading)}
                numbered = re.findall(r"^#[a-z]+([\d.]+)$|^#(\d+)[a-z]{2}$", reading)  # TLS1.3 and 48MP
                forms |= {f"{after or before} things" for after, before in numbered}
                forms |= {f"{quarter} th" for quarter in re.findall(r"^#q([1-4])$", reading)}
        return forms

    def needs(self) -> set[str]:
        """The forms of which another value must have one to bear this one out."""
        if self.kind is ValueKind.TIME:  # timetables write 18.45
            dotted = (each.replace(":", ".").strip("0") for each in self.readings if each[3:] != "00")
            return self._exact() | {f"{each} " for each in dotted}
        if self.kind is ValueKind.ORDINAL:  # "floor 4"
            return self._exact() | {f"{self.readings[0]} {unit}" for unit in ("", "things")}
        if self.kind is not ValueKind.NUMBER:
            return self._exact()
        return self._exact() | {f"{reading} {'' if self.unit else '*'}" for reading in self.readings}

    def _exact(self) -> set[str]:
        if self.kind in (ValueKind.NUMBER, ValueKind.ORDINAL):
            return {f"{reading} {self.unit}" for reading in self.readings}
        return set(self.readings)


class ValueIndex(Generic[Item]):
    """Values, each with an item. A look-up takes the same time however many there are."""

    def __init__(self) -> None:
        self._by_stated: dict[str, Item] = {}
        self._by_needed: dict[str, Item] = {}
        self._by_large_count: dict[str, Item] = {}  # "92,000 people" comes back as "92,000 residents"

    def __bool__(self) -> bool:
        return bool(self._by_stated)

    def add(self, value: Value, item: Item) -> None:
        for index, forms in ((self._by_stated, value.states()), (self._by_needed, value.needs())):
            for form in forms:
                index.setdefault(form, item)
        for count in _large_counts(value):
            self._by_large_count.setdefault(count, item)

    def bearing_out(self, value: Value) -> Item | None:
        """The item of a value that says all that this one does: the strict comparison."""
        return _first(self._by_stated, value.needs())

    def given_away_by(self, value: Value) -> Item | None:
        """The item of a value that says all that this one does, or a part: the generous comparison."""
        searches = (
            (self._by_stated, value.needs()),
            (self._by_needed, value.states()),
            (self._by_large_count, _large_counts(value)),
        )
        return next((item for search in searches if (item := _first(*search)) is not None), None)


def _large_counts(value: Value) -> set[str]:
    is_count = value.kind is ValueKind.NUMBER and not value.is_measure
    return {reading for reading in value.readings if is_count and len(reading) > 3}


def _first(index: dict[str, Item], forms: set[str]) -> Item | None:
    return next((index[form] for form in sorted(forms) if form in index), None)
