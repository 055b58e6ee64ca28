"""Finds the numbers, dates, times and identifiers in a text, and reads each into one canonical form."""

import re
from dataclasses import replace
from decimal import Decimal
from functools import cache, lru_cache
from typing import TypeVar
from unicodedata import numeric

import regex

from demur.text.languages import RUNS_TOGETHER, UNSPACED, folded, stem_of
from demur.text.lexicon import Role, english_role, is_instruction
from demur.text.ranges import LINK, with_ranges_completed
from demur.text.values import Value, ValueKind
from demur.text.vocabulary import HAN_NUMERALS, Vocabulary, spelled, vocabulary_of

Item = TypeVar("Item")

_LETTER = rf"[[\p{{L}}\p{{M}}]--[{UNSPACED}\p{{Hangul}}]]"
_EDGE = rf"(?!{_LETTER}|\d)"
_FLAGS = regex.VERBOSE | regex.VERSION1 | regex.IGNORECASE
_START = regex.compile(
    rf"(?P<word>{_LETTER}++)(?P<code>[-_]?+\d)?|[\d\p{{Sc}}¼½¾⅓⅔+(−{HAN_NUMERALS}-]", regex.VERSION1
)
_WORD = regex.compile(rf"{_LETTER}++(?:-{_LETTER}++)*+", regex.VERSION1)
_ASCII_WORD = re.compile(r"([A-Za-z][a-z]++|a(?= ))(?![A-Z\d$]|[-_]\d)|[A-Za-z\d$+(-]")
_PLAIN_TEXT = re.compile(r"[\x00-\x7f‘’“”–—…°]*+")
_WORD_BY_WORD = regex.compile(rf"\G[- ]?{_LETTER}++", regex.VERSION1)
_NUMERIC_DATE = regex.compile(
    r"""(?: (?P<year>\d{4}) (?P<mark>[-/.]) (?P<month>\d\d?) (?P=mark) (?P<day>\d\d?) (?:T(?=\d)|(?![\d-]))
      | (?P<first>\d\d?) (?P<mark>[-/.]) (?P<second>\d\d?) (?P=mark) (?P<year>\d{4}|(?<=/)\d\d) (?![\d-])
      | (?=\d++[年년]\ ?\d++[月월]|\d\d?[月월]\ ?\d++[日일号])
        (?:(?P<year>\d{4})[年년]\ ?)? (?P<month>\d\d?)[月월] (?:\ ?(?P<day>\d\d?)[日일号])? )""",
    _FLAGS,
)
_TIME = regex.compile(
    rf"""(?P<hour>\d\d?) (?: (?:[:.](?P<minute>[0-5]\d)(?::00)?)? \s?(?P<half>[ap])(?:\.m\.|\.?m)
      | :(?P<minute>[0-5]\d)(?::00)?(?:Z|\ Uhr)? (?!:\d) | h(?P<minute>[0-5]\d)
      | [時点시](?![間间간])(?:\ ?(?P<minute>[0-5]\d)[分분])?
      | (?:\.(?P<minute>[0-5]\d))?\ (?:Uhr|o['’]clock) ){_EDGE}""",
    _FLAGS,
)
_PHONE = regex.compile(
    r"(?:\+\d{1,3}[-. ]?)?(?:\(\d{1,5}\)[-. ]?)?\d{1,12}+(?:[-. ]\d{2,8}+){0,5}+(?![\d,]\d|\w)"
)
_PHONE_SIGN = re.compile(r"^[+(0]|^\d{3}-\d{4}$|\d-\d++-\d|^\d{3}([. ])\d{3}\1\d{4}$")
_COUNTRY_CODE = re.compile(r"^(?:\+|00)(?:[17]|2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]|\d{3})")
_VERSION = regex.compile(r"v?\d++(?:\.\d++){2,}+", _FLAGS)
_CODE = regex.compile(r"[a-z\d]++(?:[-_/.](?=[a-z]*+\d|(?-i:[A-Z]++)\b)[a-z\d]++)*+", _FLAGS)
_DIGITS = regex.compile(
    r"""(?: (?P<whole>\d{1,3}\ )? (?P<over>\d{1,2})/(?P<under>[1-9]\d?)(?![\d/])
        | (?P<whole>\d{1,3}\ ?)?(?P<part>[¼½¾⅓⅔])
      | (?P<spaced>\d{1,3}(?:[\ \u00a0\u202f'’]\d{3}(?!\d))++(?:[.,]\d++)?)
      | (?P<marked>\d{1,3}(?:[.,]\d{2,3}(?=[.,]\d{3}(?!\d)))*+(?:[.,]\d{3}(?!\d))++(?:[.,]\d++)?
        | \d{1,40}+(?:[.,]\d{1,40}+)?) )""",
    _FLAGS,
)
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_MONEY_SIGN = regex.compile(
    r"(?:(?-i:[A-Z]{1,2}))?(\p{Sc})\ ?(?=\d)|(?-i:(USD|EUR|GBP|JPY|CNY|INR|RUB|CHF))\ ?(?=\d)", _FLAGS
)
_ORDINAL_ENDING = regex.compile(rf"(?:st|nd|rd|th|º|ª|er|ème){_EDGE}", _FLAGS)
_GAP = regex.compile(r"[*_]*+[-\ \u00a0\u202f]?+[*_]*+")
_NEXT_WORDS = regex.compile(rf"(?:{_GAP.pattern}({_LETTER}++)){{1,3}}", regex.VERSION1)
_UNIT_END = regex.compile(rf"(?<=[^\s/-]){_EDGE}", regex.VERSION1)
_ASCII_UNIT_END = re.compile(r"(?<=[^\s/-])(?![A-Za-z\d])")
_WORD_BEFORE = regex.compile(rf"(?r)(?:({_LETTER}++)\ \#?)?", regex.VERSION1)
_HAN_COUNT = regex.compile(rf"[{HAN_NUMERALS}]++(?=[个颗年月日天岁次人名位条只种倍小分秒米公元美毫克片粒周])")
_MINUTES = re.compile(r",? (?:and )?(\d\d?) ?min(?:ute)?s?\b")
_LONGEST_UNIT = 24
_MULTIPLES = {"once": 1, "twice": 2, "thrice": 3}
_HOURS = {"noon": "12:00", "midday": "12:00", "midnight": "00:00"}
_SHORT_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9}
# Words that number a thing, as in "week 20". With a capital, most nouns do.
_LABELS = frozenset(
    "week day year step page chapter section article version level room line type stage grade floor gate "
    "platform route pier item".split()
)
_POINTERS = ("all", "these", "those", "both")  # after which a number can be the subject
_RESULTS = frozenset("answer result total sum number value".split())
_ARTICLES = frozenset("ein eine un une uno una unos unas um uma een en et".split())


def read_values(text: str, language: str = "en", at: int = 0) -> list[Value]:
    """A text's values, in order and apart. The language decides what "16.181" and "03/04/2019" are."""
    vocabulary, values = vocabulary_of(language), []
    is_plain = text.isascii() or _PLAIN_TEXT.fullmatch(text)
    while found := _START.search(text, _next_opening(text, at, language) if is_plain else at):
        start = found.start()
        if not found["word"]:
            value = _in_digits(text, start, vocabulary)
        elif found["code"] or text[found.end() : found.end() + 1] in ("$", "£") or found[0].isupper():
            value = _number(text, start, vocabulary) or _code(text, start)
            value = value or _in_words(text, start, vocabulary)
        else:
            value = _in_words(text, start, vocabulary) if _may_open(found[0].lower(), language) else None
        if value:
            values.append(value)
        at = value.end if value else found.end("word") if found["word"] else found.end()
    return with_ranges_completed(text, values) if len(values) > 1 else values


def _next_opening(text: str, at: int, language: str) -> int:
    """Passes quickly over the plain words, which are most of any text."""
    for word in _ASCII_WORD.finditer(text, at):
        if not word[1] or _may_open(word[1].lower(), language):
            return word.start()
    return len(text)


@lru_cache(maxsize=10_000)
def _may_open(word: str, language: str) -> bool:
    return word in _openers(language) or spelled(word, language) is not None


@cache
def _openers(language: str) -> frozenset[str]:
    known = vocabulary_of(language)
    return frozenset(
        (*known.months, *known.short_months, *known.weekdays, *_MULTIPLES, *_HOURS, "half", "dozen")
    )


def _in_digits(text: str, start: int, vocabulary: Vocabulary) -> Value | None:
    if text[start] in HAN_NUMERALS:
        found = _HAN_COUNT.match(text, start)
        number = spelled(found[0], "zh") if found and found[0] != "一" else None
        return _with_unit(text, start, found.end(), number[0], vocabulary) if found and number else None
    if text[start - 1 : start].isdigit():  # the rest of something that is no value
        return None
    if not text[start].isdigit():
        return _phone(text, start, vocabulary) if text[start] in "+(" else _number(text, start, vocabulary)
    return (
        _date(text, start, vocabulary)
        or _time(text, start)
        or _phone(text, start, vocabulary)
        or _version(text, start)
        or _number(text, start, vocabulary)
    )


def _in_words(text: str, start: int, vocabulary: Vocabulary) -> Value | None:
    found = _WORD.match(text, start)
    assert found
    word, end = found[0].lower(), found.end()
    if date := _date(text, start, vocabulary):
        return date
    if word in vocabulary.weekdays:
        return Value(ValueKind.WEEKDAY, start, end, (f"day {vocabulary.weekdays[word]}",))
    if word in _HOURS:
        return Value(ValueKind.TIME, start, end, (_HOURS[word],))
    following = _words_after(text, end)
    if word in _MULTIPLES:
        is_count = word != "once" or following[:1] in (["a"], ["per"], ["every"], ["daily"], ["weekly"], [])
        return Value(ValueKind.NUMBER, start, end, (str(_MULTIPLES[word]),), "time") if is_count else None
    if word == "dozen":
        return _with_unit(text, start, end, Decimal(12), vocabulary)
    if word == "half":
        article = following[0] if following[:1] in (["a"], ["an"]) else None
        return (
            _with_unit(text, start, end + len(article) + 1, Decimal("0.5"), vocabulary) if article else None
        )
    return _spelled_number(text, start, vocabulary)


def _spelled_number(text: str, start: int, vocabulary: Vocabulary) -> Value | None:
    number, end, misses = None, start, 0
    for last in _WORD_BY_WORD.finditer(text, start):
        longer = spelled(text[start : last.end()].lower(), vocabulary.language)
        number, end, misses = (longer, last.end(), 0) if longer else (number, end, misses + 1)
        if misses > 1:  # one may be the "and" of "a hundred and five"
            break
    if not number:
        return None
    amount, is_ordinal = number
    if is_ordinal:
        return Value(ValueKind.ORDINAL, start, end, (_plain(amount),), "th")
    value = _with_unit(text, start, end, amount, vocabulary)
    word = text[start:end].lower()
    if word in _ARTICLES and not value.is_measure:
        return None
    if word == "one":  # also a pronoun
        before = _word_before(text, start).lower()
        is_result = before in ("is", "was", "has", "only", "just") and not _words_after(text, end)
        counts = value.end > end and before not in ("the", "a", "an", "your", "no", "any", "this", "that")
        return value if counts or is_result or not (before or _words_after(text, end)) else None
    return value


def _date(text: str, start: int, vocabulary: Vocabulary) -> Value | None:
    found = _NUMERIC_DATE.match(text, start) or _written_date(vocabulary).match(text, start)
    if not found:
        return None
    parts = {name: part.lower() for name, part in found.groupdict().items() if part}
    year, day, month = (parts.get(name, "") for name in ("year", "day", "month"))
    years = [year]
    if "first" in parts:
        orders = [(parts["second"], parts["first"]), (parts["first"], parts["second"])]
        orders = orders[::-1] if vocabulary.language == "en" and parts["mark"] != "." else orders[:1]
        years = [f"20{year}", f"19{year}"] if len(year) == 2 else years
    else:
        if not month.isdigit():
            if not _is_month(found, vocabulary):
                return None
            month = str((vocabulary.short_months | vocabulary.months)[month])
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
    return Value(ValueKind.DATE, start, found.end(), readings) if readings else None


def _is_month(found: regex.Match[str], vocabulary: Vocabulary) -> bool:
    """Whether a word is a month, unlike the verbs "may" and "march", and the names Jan and Theresa May."""
    month, text = found["month"], found.string
    if found["year"] or (found["day"] and month not in ("may", "march")):
        return True
    if month.lower() not in vocabulary.months or (vocabulary.language == "en" and month.islower()):
        return False
    before, after = _word_before(text, found.start()), "".join(_words_after(text, found.end())[:1])
    in_name = after[:1].isupper() or (
        before[:1].isupper() and english_role(before.lower()) is not Role.FUNCTION
    )
    return not in_name and (month != "May" or bool(before) or after in ("", "is", "was", "has"))


@cache
def _written_date(vocabulary: Vocabulary) -> regex.Pattern[str]:
    names = sorted({*vocabulary.months, *vocabulary.short_months}, key=len, reverse=True)
    month = rf"(?P<month>{'|'.join(map(regex.escape, names))}){_EDGE}"
    day = (
        r"(?:(?P<day>\d\d?)(?:st|nd|rd|th|er|º)?|(?P<day>(?:\w+ty-)?(?:first|second|third|\w+(?<!wi|bo)th)))"
    )
    year = r"(?:\.?,?\ (?:of\ |de\ )?(?P<year>[12]\d{3})(?![\d]|[.,]\d))?"
    return regex.compile(
        rf"""{day}\.?[- ](?:of\ |de\ )?{month}{year}
          | {month}(?:\.?\ (?:the\ )?{day}{_EDGE}(?![.,:]\d))?{year}""",
        _FLAGS,
    )


def _time(text: str, start: int) -> Value | None:
    if not (found := _TIME.match(text, start)) or (hour := int(found["hour"])) > 24:
        return None
    if found["half"]:
        hours = [hour % 12 + (12 if found["half"].lower() == "p" else 0)]
    else:
        is_open = 0 < hour < 12 and found["hour"][0] != "0" and "uhr" not in found[0].lower()
        hours = [hour, hour + 12] if is_open else [hour % 24]
    readings = tuple(f"{hour:02}:{int(found['minute'] or 0):02}" for hour in hours)
    return Value(ValueKind.TIME, start, found.end(), readings)


def _phone(text: str, start: int, vocabulary: Vocabulary) -> Value | None:
    found = _PHONE.match(text, start)
    digits = re.sub(r"\D", "", found[0]) if found else ""
    if not (found and len(digits) >= 7 and _PHONE_SIGN.search(found[0]) and found[0][:2] != "0."):
        return None
    if re.fullmatch(r"[1-9]\d\d-[1-9]\d{3}", found[0]) and (
        _longest(text, found.end(), vocabulary.units) or re.fullmatch(r"..0-..00", found[0])
    ):
        return None  # "500-1000 mg"
    national = _COUNTRY_CODE.sub("", "+" * (text[start] == "+") + digits).lstrip("0")[-10:]
    return Value(ValueKind.IDENTIFIER, start, found.end(), (f"#{national}",))


def _version(text: str, start: int) -> Value | None:
    found = _VERSION.match(text, start)
    if not found or all(len(part) == 3 for part in found[0].split(".")[1:]):
        return None
    return Value(ValueKind.IDENTIFIER, start, found.end(), (f"#{found[0].lower().lstrip('v')}",))


def _code(text: str, start: int) -> Value | None:
    """Reads letters with digits, as in B12 and ORD-4821."""
    found = _CODE.match(text, start)
    if not (found and re.search(r"\d", found[0])) or re.match(r"[a-z]{2,}-\d", found[0]):  # "mid-1990s"
        return None
    reading = "#" + re.sub(r"[-_/]", "", folded(found[0]))
    return _version(text, start) or Value(ValueKind.IDENTIFIER, start, found.end(), (reading,))


def _number(text: str, start: int, vocabulary: Vocabulary) -> Value | None:
    is_negative = text[start] in "-−"
    if is_negative and (text[start - 1 : start].isalnum() or text[start - 1 : start] in (")", "%", "-")):
        return None
    sign = _MONEY_SIGN.match(text, start + is_negative)
    if not (digits := _DIGITS.match(text, sign.end() if sign else start + is_negative)):
        return None
    amount, end = _amount(digits, vocabulary.decimal_mark) * (-1 if is_negative else 1), digits.end()
    if ordinal := _ORDINAL_ENDING.match(text, end):
        return Value(ValueKind.ORDINAL, start, ordinal.end(), (_plain(amount),), "th")
    suffix = _WORD.match(text, end)
    if suffix and (suffix[0] == "k" or (sign and suffix[0].lower() in _SHORT_SCALES)):
        amount, end = amount * _SHORT_SCALES[suffix[0].lower()], suffix.end()
    if not sign:
        return _with_unit(text, start, end, amount, vocabulary)
    amount, end = _scaled(text, end, amount, vocabulary)
    currency = sign[1] or sign[2]
    unit = vocabulary.units.get(currency.lower(), currency)
    return Value(ValueKind.NUMBER, start, end, (_plain(amount),), unit, is_measure=True)


def _amount(digits: regex.Match[str], decimal_mark: str) -> Decimal:
    if digits["over"] or digits["part"]:
        part = numeric(digits["part"]) if digits["part"] else int(digits["over"]) / int(digits["under"])
        return int(digits["whole"] or 0) + round(Decimal(part), 6)
    text = re.sub(r"[^\d.,]", "", digits[0])
    marks = re.findall(r"[.,]", text)
    if not marks:
        return Decimal(text)
    is_ambiguous = _GROUPED.fullmatch(text)
    has_decimals = marks[0] == decimal_mark if is_ambiguous else marks.count(marks[-1]) == 1
    whole, _, decimals = text.rpartition(marks[-1]) if has_decimals else (text, "", "")
    return Decimal(f"{re.sub('[.,]', '', whole)}.{decimals}")


def _plain(amount: Decimal) -> str:
    text = f"{amount:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def _scaled(text: str, end: int, amount: Decimal, vocabulary: Vocabulary) -> tuple[Decimal, int]:
    while (scale := _longest(text, end, vocabulary.scales)) and amount < 10**15:
        amount, end = amount * scale[0], scale[1]
    return amount, end


def _with_unit(text: str, start: int, end: int, amount: Decimal, vocabulary: Vocabulary) -> Value:
    is_year = 1000 <= amount < 2100 and end - start == 4
    if text.startswith(" and a half ", end):
        amount, end = amount + Decimal("0.5"), end + len(" and a half")
    amount, end = _scaled(text, end, amount, vocabulary)
    bare = Value(ValueKind.NUMBER, start, end, (_plain(amount),))
    measure = _longest(text, end, vocabulary.units)
    if measure and not (is_year and measure[0] in ("year", "second")):  # 1990s, 2019年
        if measure[0] == "hour" and (minutes := _MINUTES.match(text, measure[1])):
            total = _plain(60 * amount + int(minutes[1]))
            return replace(bare, end=minutes.end(), readings=(total,), unit="minute", is_measure=True)
        return replace(bare, end=measure[1], unit=measure[0], is_measure=True)
    if not is_year and (link := LINK.match(text, end)) and _DIGITS.match(text, link.end()):
        return bare  # the range's other end has the noun
    if is_year or vocabulary.language != "en":  # with no parts of speech, a verb could pass for a unit
        return bare
    return _counting(text, bare) or _numbering(text, bare, vocabulary) or bare


def _counting(text: str, bare: Value) -> Value | None:
    """Reads a number with the noun after it, as in "3 moons" and "3 small moons"."""
    found = _NEXT_WORDS.match(text, bare.end)
    for place, (word, end) in enumerate(zip(found.captures(1), found.ends(1), strict=True) if found else ()):
        role = english_role(word.lower())
        if word.lower() in ("degree", "degrees"):  # of no stated scale
            return replace(bare, end=bare.end if place else end)
        if word.islower() and (role in (Role.NOUN, None) or (role is Role.VERB and word.endswith("s"))):
            is_noun = role is not Role.VERB or _word_before(text, bare.start).lower() not in _POINTERS
            return replace(bare, unit=stem_of(word), end=bare.end if place else end) if is_noun else None
        if not (role is Role.ADJECTIVE or (word.istitle() and role is not Role.FUNCTION)):
            break
    return None


def _numbering(text: str, bare: Value, vocabulary: Vocabulary) -> Value | None:
    """Reads a number with the noun before it, as in "week 20" and "Windows 10"."""
    label = _word_before(text, bare.start)
    word = label.lower()
    is_name = label != word and english_role(word) in (Role.NOUN, None) and not is_instruction(word)
    if word in _LABELS or (is_name and word not in _RESULTS):
        return replace(bare, unit=vocabulary.units.get(word) or stem_of(word))
    return None


def _longest(text: str, at: int, names: dict[str, Item]) -> tuple[Item, int] | None:
    """The longest of the names that follows, and where it ends."""
    gap = _GAP.match(text, at)
    assert gap
    window = text[gap.end() : gap.end() + _LONGEST_UNIT + 1]
    is_unspaced = not window.isascii() and RUNS_TOGETHER.match(window)
    unit_end = _ASCII_UNIT_END if window.isascii() else _UNIT_END
    ends = range(1, 6) if is_unspaced else [found.start() for found in unit_end.finditer(window)]
    for name in (window[:end] for end in reversed(ends)):
        for spelling in (name, name.replace("-", " ")) if "-" in name else (name,):
            if (item := names.get(spelling.lower())) is not None:
                return item, gap.end() + len(name)
    return None


def _word_before(text: str, at: int) -> str:
    found = _WORD_BEFORE.match(text, max(0, at - 40), at)
    return (found and found[1]) or ""


def _words_after(text: str, at: int) -> list[str]:
    found = _NEXT_WORDS.match(text, at)
    return found.captures(1) if found else []
