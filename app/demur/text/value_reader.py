"""Finds the numbers, dates, times and identifiers in a text, and reads each into one canonical form."""

import re
from dataclasses import replace
from decimal import Decimal
from functools import cache, lru_cache
from unicodedata import numeric

import regex
from babel.numbers import is_currency

from demur.text.dates import read_date, read_time, read_weekday
from demur.text.identifiers import read_code, read_phone, read_version
from demur.text.languages import stem_of
from demur.text.lexicon import Role, english_role, is_instruction
from demur.text.neighbours import EDGE, FLAGS, LETTER, NEXT_WORDS, name_after, word_before, words_after
from demur.text.ranges import LINK, with_ranges_completed
from demur.text.units import period_in
from demur.text.values import Value, ValueKind
from demur.text.vocabulary import HAN_NUMERALS, Vocabulary, spelled, vocabulary_of

_START = regex.compile(
    rf"(?P<word>{LETTER}++)(?P<code>[-_]?+\d)?|[\d\p{{Sc}}¼½¾⅓⅔+(−{HAN_NUMERALS}-]", regex.VERSION1
)
_WORD = regex.compile(rf"{LETTER}++(?:-{LETTER}++){{0,8}}+", regex.VERSION1)
_ASCII_WORD = re.compile(r"([A-Za-z][a-z]++|a(?= ))(?![A-Z\d$]|[-_]\d)|[A-Za-z\d$+(-]")
_PLAIN_TEXT = re.compile(r"[\x00-\x7f‘’“”–—…°]*+")
_NEXT_WORD = regex.compile(rf"[- ]?{LETTER}++", regex.VERSION1)
_DIGITS = regex.compile(
    r"""(?: (?P<whole>\d{1,3}\ )? (?P<over>\d{1,2})/(?P<under>[1-9]\d?)(?![\d/])
        | (?P<whole>\d{1,3}\ ?)?(?P<part>[¼½¾⅓⅔])
      | (?P<spaced>\d{1,3}(?:[\ \u00a0\u202f'’]\d{3}(?!\d))++(?:[.,]\d++)?)
      | (?P<marked>\d{1,3}(?:[.,]\d{2,3}(?=[.,]\d{3}(?!\d)))*+(?:[.,]\d{3}(?!\d))++(?:[.,]\d++)?
        | \d{1,40}+(?:[.,]\d{1,40}+)?) )""",
    FLAGS,
)
_DIGITS_AND_CAPITALS = re.compile(r"\d++(?!ST\b|[NR]D\b|TH\b)([A-Z]{1,2}\b|[A-Z]++\d[A-Z\d]{3,})")
_GROUPED = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_MONEY_SIGN = regex.compile(
    r"(?:(?-i:[A-Z]{1,2}))?(\p{Sc})\ ?(?=\d)|(?-i:(USD|EUR|GBP|JPY|CNY|INR|RUB|CHF))\ ?(?=\d)", FLAGS
)
_ORDINAL_ENDING = regex.compile(rf"(?:st|nd|rd|th|º|ª|er|ème){EDGE}", FLAGS)
_HAN_COUNT = regex.compile(rf"[{HAN_NUMERALS}]++(?=[个颗年月日天岁次人名位条只种倍小分秒米公元美毫克片粒周])")
_KIND_OF_DAY = re.compile(r"[- ](?:business|calendar|working|work|vacation|sick|paid|full)[- ](day|hour)s?\b")
_MINUTES = re.compile(r",? ?(?:and )?(\d\d?)(?: ?min(?:ute)?s?|m)\b")
_ONES = ("a", "an")
_ONE_PERIOD = re.compile(r" (hour|day|week|month|year)( and a half)?\b(?!-)")
_BEFORE_A_LENGTH = frozenset("within last lasts take takes took is about around than after".split())
# Within its clause, as in "$49/mo" and "25 days of paid leave per year".
_PER = re.compile(
    r"""[*_]*+ (?: (?:\ (?!billed|paid|charged)[a-z]++)??\x20
          (?P<often>hourly|daily|weekly|monthly|yearly|annually)
      | (?:[ /](?!(?:and|or|but|for|with|when|if|after|within)\b)[a-z]++){0,4}?
        (?:\ ?/\ ?|\ (?:per|an?|each|every)\ ) (?P<period>hour|hr|day|week|wk|month|mo|year|yr|annum) )\b""",
    re.VERBOSE,
)
_NAMED_RATE = re.compile(
    r"(?i)\b(hourly|daily|weekly|monthly|yearly|annual) (?:\w++ )?\w++(?::| is| of)\W++$"
)
_MULTIPLES = {"once": 1, "twice": 2, "thrice": 3}
_HOURS = {"noon": "12:00", "midday": "12:00", "midnight": "00:00"}
_SHORT_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12}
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
            value = _number(text, start, vocabulary) or read_code(text, start)
            value = value or _in_words(text, start, vocabulary)
        else:
            value = _in_words(text, start, vocabulary) if _may_open(found[0].lower(), language) else None
        if value and value.kind is ValueKind.NUMBER and (per := _rate_of(text, value, vocabulary)):
            value = replace(value, per=per)
        if value:
            values.append(value)
        at = value.end if value else found.end("word") if found["word"] else found.end()
    return with_ranges_completed(text, values) if len(values) > 1 else values


def _rate_of(text: str, value: Value, vocabulary: Vocabulary) -> str | None:
    at = value.end
    if rate := _PER.match(text, at):
        return period_in(rate["often"] or rate["period"])
    if named := _NAMED_RATE.search(text, max(0, value.start - 40), value.start):
        return period_in(named[1])
    step = 1 if text.startswith("/", at) else 4 if text.startswith(" per ", at) else 0
    unit = name_after(text, at + step, vocabulary.units) if step else None
    return unit[0] if unit else None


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
        (
            *known.months,
            *known.short_months,
            *known.weekdays,
            *known.short_weekdays,
            *_MULTIPLES,
            *_HOURS,
            *_ONES,
            "half",
            "dozen",
        )
    )


def _in_digits(text: str, start: int, vocabulary: Vocabulary) -> Value | None:
    if text[start] in HAN_NUMERALS:
        found = _HAN_COUNT.match(text, start)
        number = spelled(found[0], "zh") if found and found[0] != "一" else None
        return _with_unit(text, start, found.end(), number[0], vocabulary) if found and number else None
    if text[start - 1 : start].isdigit():  # the rest of something that is no value
        return None
    if not text[start].isdigit():
        return (
            read_phone(text, start, vocabulary) if text[start] in "+(" else _number(text, start, vocabulary)
        )
    return (
        read_date(text, start, vocabulary)
        or read_time(text, start)
        or read_phone(text, start, vocabulary)
        or read_version(text, start)
        or (read_code(text, start) if _opens_code(text, start, vocabulary) else None)
        or _number(text, start, vocabulary)
    )


def _opens_code(text: str, start: int, vocabulary: Vocabulary) -> bool:
    """Whether capitals follow the digits, as in 4D and 1Z999AA1, and are no unit."""
    found = _DIGITS_AND_CAPITALS.match(text, start)
    if not found or found[1] in ("C", "F", "K", "M", "B", "T", "X"):
        return False
    return found[1] in ("D", "G", "S") or not name_after(text, found.start(1), vocabulary.units)


def _in_words(text: str, start: int, vocabulary: Vocabulary) -> Value | None:
    found = _WORD.match(text, start)
    assert found
    word, end = found[0].lower(), found.end()
    if date := read_date(text, start, vocabulary):
        return date
    first = text[start:end].partition("-")[0]  # of "Mon-Fri"
    if weekday := read_weekday(text, start, start + len(first), vocabulary):
        return weekday
    if word in _ONES:
        return _one_period(text, start, end, vocabulary)
    if word in _HOURS:
        return Value(ValueKind.TIME, start, end, (_HOURS[word],))
    following = words_after(text, end)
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


def _one_period(text: str, start: int, end: int, vocabulary: Vocabulary) -> Value | None:
    """As in "within a week". In "twice a week" it is a rate's, and no length of time."""
    found = _ONE_PERIOD.match(text, end)
    if not found or word_before(text, start).lower() not in _BEFORE_A_LENGTH:
        return None
    return Value(
        ValueKind.NUMBER, start, found.end(), ("1.5" if found[2] else "1",), found[1], is_measure=True
    )


def _spelled_number(text: str, start: int, vocabulary: Vocabulary) -> Value | None:
    number, end, misses, at = None, start, 0, start
    while last := _NEXT_WORD.match(text, at):
        at = last.end()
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
        before = word_before(text, start).lower()
        is_result = before in ("is", "was", "has", "only", "just") and not words_after(text, end)
        counts = value.end > end and before not in ("the", "a", "an", "your", "no", "any", "this", "that")
        return value if counts or is_result or not (before or words_after(text, end)) else None
    return value


def _number(text: str, start: int, vocabulary: Vocabulary) -> Value | None:
    is_negative = text[start] in "-−"
    if is_negative and (text[start - 1 : start].isalnum() or text[start - 1 : start] in (")", "%", "-")):
        return None
    sign = _MONEY_SIGN.match(text, start + is_negative)
    if not (digits := _DIGITS.match(text, sign.end() if sign else start + is_negative)):
        return None
    amount, end = _amount(digits, vocabulary.decimal_mark), digits.end()
    before = f"  {text[max(0, start - 8) : start]}"
    amount = Decimal(f".{digits[0]}") if before.endswith(" .") and digits[0].isdecimal() else amount
    is_negative |= before.endswith(" minus ") or (before.endswith(" –") and "°" in text[end : end + 2])
    amount *= -1 if is_negative else 1
    if ordinal := _ORDINAL_ENDING.match(text, end):
        return Value(ValueKind.ORDINAL, start, ordinal.end(), (_plain(amount),), "th")
    suffix = _WORD.match(text, end)
    if suffix and suffix[0] in ("C", "F") and not sign:  # or a seat, which they tell apart as well
        unit = "celsius" if suffix[0] == "C" else "fahrenheit"
        return Value(ValueKind.NUMBER, start, suffix.end(), (_plain(amount),), unit, is_measure=True)
    if suffix and suffix[0].lower() in _SHORT_SCALES and (sign or suffix[0] not in "mbt"):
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
    while (scale := name_after(text, end, vocabulary.scales)) and amount < 10**15:
        amount, end = amount * scale[0], scale[1]
    return amount, end


def _with_unit(text: str, start: int, end: int, amount: Decimal, vocabulary: Vocabulary) -> Value:
    is_year = 1000 <= amount < 2100 and end - start == 4
    if text.startswith(" and a half ", end):
        amount, end = amount + Decimal("0.5"), end + len(" and a half")
    amount, end = _scaled(text, end, amount, vocabulary)
    bare = Value(ValueKind.NUMBER, start, end, (_plain(amount),))
    is_bracketed = text[start - 1 : start] == "(" and text.startswith(") ", end)  # "thirty (30) days"
    measure = name_after(text, end + is_bracketed, vocabulary.units)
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
    if days := _KIND_OF_DAY.match(text, bare.end):
        return replace(bare, end=days.end(), unit=days[1], is_measure=True)
    found = NEXT_WORDS.match(text, bare.end)
    for place, (word, end) in enumerate(zip(found.captures(1), found.ends(1), strict=True) if found else ()):
        role = english_role(word.lower())
        if word.lower() in ("degree", "degrees"):  # of no stated scale
            return replace(bare, end=bare.end if place else end)
        if word.isupper() and not word.endswith("D") and is_currency(word):  # which is no dollar
            return replace(bare, unit=word.lower())
        if word.islower() and (role in (Role.NOUN, None) or (role is Role.VERB and word.endswith("s"))):
            is_noun = role is not Role.VERB or word_before(text, bare.start).lower() not in _POINTERS
            return replace(bare, unit=stem_of(word), end=bare.end if place else end) if is_noun else None
        if not (role is Role.ADJECTIVE or (word.istitle() and role is not Role.FUNCTION)):
            break
    return None


def _numbering(text: str, bare: Value, vocabulary: Vocabulary) -> Value | None:
    """Reads a number with the noun before it, as in "week 20" and "Windows 10"."""
    label = word_before(text, bare.start)
    word = label.lower()
    is_name = label != word and english_role(word) in (Role.NOUN, None) and not is_instruction(word)
    if word in _LABELS or (is_name and word not in _RESULTS):
        return replace(bare, unit=vocabulary.units.get(word) or stem_of(word))
    return None
