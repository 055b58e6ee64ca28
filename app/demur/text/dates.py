"""Reads dates, weekdays and times of day."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from itertools import pairwise

import regex

from demur.text.lexicon import Role, english_role
from demur.text.neighbours import EDGE, FLAGS, word_before, words_after
from demur.text.values import Value, ValueKind
from demur.text.vocabulary import Vocabulary, spelled

_NUMERIC_DATE = regex.compile(
    r"""(?: (?P<year>\d{4}) (?P<mark>[-/.]) (?P<month>\d\d?) (?P=mark) (?P<day>\d\d?) (?:T(?=\d)|(?![\d-]))
      | (?P<first>\d\d?) (?P<mark>[-/.]) (?P<second>\d\d?) (?P=mark)
        (?P<year>\d{4}|(?<=/|\d\d\.\d\d\.)\d\d) (?![\d-]|\.\d)
      | (?P<month>0?[1-9]|1[012])/(?P<year>20\d\d) (?![\d/]) | (?P<year>20[1-9]\d)-(?P<month>0[1-9]) (?![\d-])
      | (?=0\d/|\d++/(?!16|32|20|25)(?:1[3-9]|[23]\d))  # as no fraction or score is written
        (?P<month>\d\d?)/(?P<day>\d\d) (?![\d/])
      | (?=\d++[年년]\ ?\d++[月월]|\d\d?[月월]\ ?\d++[日일号])
        (?:(?P<year>\d{4})[年년]\ ?)? (?P<month>\d\d?)[月월] (?:\ ?(?P<day>\d\d?)[日일号])? )""",
    FLAGS,
)
_TIME = regex.compile(
    rf"""(?P<hour>\d\d?) (?: (?:[:.](?P<minute>[0-5]\d)(?::[0-5]\d)?)?
        (?:\s?(?P<half>[ap])(?:\.m\.|\.?m)|\ in\ the\ (?P<half>morning|afternoon|evening))
      | :(?P<minute>[0-5]\d) (?::[0-5]\d(?:\.\d++)?(?:(?<=T[\d:.]+)[-+]\d\d:\d\d)?)? (?:Z|\ Uhr)? (?!:\d)
      | (?:h|\ h\ (?=\d\d(?!\ ?m)))(?P<minute>[0-5]\d) | (?<=12)\ noon
      | [時点시](?![間间간])(?:\ ?(?P<minute>[0-5]\d)[分분])?
      | (?:\.(?P<minute>[0-5]\d))?\ (?:Uhr|o['’]clock) ){EDGE}""",
    FLAGS,
)
_AFTER_SHORT_DAY = re.compile(r"\.?\s*+(?:$|[-–,:/&|\d]|(?:to|through|and|bis) [A-Z]|from \d)")
_THROUGH = re.compile(r"\.?,? ?(?:[-–—]|to|through|thru|until|bis|au?|al) ?", re.IGNORECASE)
_DAYS = (
    (re.compile(r"(?i)weekday|(?:business|working) day"), range(5)),
    (re.compile(r"(?i)weekend"), (5, 6)),
    (re.compile(r"(?i)daily|every ?day|(?:7|seven) days a week|24/7"), range(7)),
)


def read_date(text: str, start: int, vocabulary: Vocabulary) -> Value | None:
    found = _NUMERIC_DATE.match(text, start) or _written_date(vocabulary).match(text, start)
    if not found:
        return None
    parts = {name: part.lower() for name, part in found.groupdict().items() if part}
    year, day, month = (parts.get(name, "") for name in ("year", "day", "month"))
    years = [f"20{year}", f"19{year}"] if len(year) == 2 else [year]
    if "first" in parts:
        orders = [(parts["second"], parts["first"]), (parts["first"], parts["second"])]
        orders = orders[::-1] if vocabulary.language == "en" and parts["mark"] != "." else orders[:1]
    else:
        if not month.isdigit():
            if not _is_month(found, vocabulary):
                return None
            month = str(vocabulary.months.get(month) or vocabulary.short_months.get(month, 0))
        if day and not day.isdigit():
            number = spelled(day, "en")
            day = str(number[0]) if number else "0"
        orders = [(month, day)]
    readings = tuple(
        f"{year and int(year)}/{int(month)}/{day and int(day)}"
        for year in years
        for month, day in orders
        if 0 < int(month) <= 12 and 0 < int(day or 1) <= 31
    )
    if re.fullmatch(r"(?:0[1-9]|1[012])/[23]\d", found[0]):  # or a card's expiry
        readings += (f"20{day}/{int(month)}/",)
    return Value(ValueKind.DATE, start, found.end(), readings) if readings else None


def _is_month(found: regex.Match[str], vocabulary: Vocabulary) -> bool:
    """Whether a word is a month, unlike the verbs "may" and "march", and the names Jan and Theresa May."""
    month, text = found["month"], found.string
    if found["year"] or (found["day"] and month not in ("may", "march")):
        return True
    if month.lower() not in vocabulary.months or (vocabulary.language == "en" and month.islower()):
        return False
    before, after = word_before(text, found.start()), "".join(words_after(text, found.end())[:1])
    in_name = after[:1].isupper() or (
        before[:1].isupper() and english_role(before.lower()) is not Role.FUNCTION
    )
    return not in_name and (month != "May" or bool(before) or after in ("", "is", "was", "has"))


@cache
def _written_date(vocabulary: Vocabulary) -> regex.Pattern[str]:
    names = sorted({*vocabulary.months, *vocabulary.short_months}, key=len, reverse=True)
    month = rf"(?P<month>{'|'.join(map(regex.escape, names))}){EDGE}"
    day = (
        r"(?:(?P<day>\d\d?)(?:st|nd|rd|th|er|º)?|(?P<day>(?:\w+ty-)?(?:first|second|third|\w+(?<!wi|bo)th)))"
    )
    year = r"(?:(?:\.?,?\ (?:of\ |de\ )?|-)(?P<year>[12]\d{3}|(?<=\d-\w{3}-)\d\d)(?![\d]|[.,]\d))?"
    return regex.compile(
        rf"""{day}\.?[- ](?:(?:day\ )?of\ |de\ )?{month}{year}
          | {month}(?:\.?\ (?:the\ )?{day}{EDGE}(?![.,:]\d))?{year}""",
        FLAGS,
    )


def read_weekday(text: str, start: int, end: int, vocabulary: Vocabulary) -> Value | None:
    """A short name counts only in a list, a range or a date, unlike "the Sun" and "Sat down"."""
    word = text[start:end].lower()
    day = vocabulary.weekdays.get(word)
    if day is None and text[start].isupper() and word_before(text, start).lower() != "the":
        day = vocabulary.short_weekdays.get(word) if _AFTER_SHORT_DAY.match(text, end) else None
    return None if day is None else Value(ValueKind.WEEKDAY, start, end, (f"day {day}",))


def days_in(text: str, values: Sequence[Value]) -> set[str]:
    """The weekdays that a text covers without naming them, as "Monday to Friday" and a date do."""
    days = {day for pattern, covered in _DAYS if pattern.search(text) for day in covered}
    for first, last in pairwise(each for each in values if each.kind is ValueKind.WEEKDAY):
        if _THROUGH.fullmatch(text, first.end, last.start):
            begin, stop = (int(each.readings[0][-1]) for each in (first, last))
            days |= {(begin + step) % 7 for step in range((stop - begin) % 7)}
    for reading in (reading for each in values if each.kind is ValueKind.DATE for reading in each.readings):
        with suppress(ValueError):  # as for a date with no year
            days.add(datetime.strptime(reading, "%Y/%m/%d").weekday())
    return {f"day {day}" for day in days}


def read_time(text: str, start: int) -> Value | None:
    if not (found := _TIME.match(text, start)) or (hour := int(found["hour"])) > 24:
        return None
    if found["half"]:
        hours = [hour % 12 + (0 if found["half"].lower() in ("a", "morning") else 12)]
    else:
        is_exact = "uhr" in found[0].lower() or text[start - 1 : start] == "T"
        is_open = 0 < hour < 12 and found["hour"][0] != "0" and not is_exact
        hours = [hour, hour + 12] if is_open else [hour % 24]
    readings = tuple(f"{hour:02}:{int(found['minute'] or 0):02}" for hour in hours)
    return Value(ValueKind.TIME, start, found.end(), readings)
