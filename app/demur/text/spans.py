"""Groups a fragment's words into the phrases that can carry a fact."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass
from enum import Enum, auto

from demur.text.lexicon import MONTHS, Role
from demur.text.words import Word


class SpanKind(Enum):
    NAME = auto()
    NUMBER = auto()  # with its unit, or a date
    TERM = auto()
    ACTION = auto()  # a verb or an adverb
    VERDICT = auto()  # a yes or a no, with the whole sentence, which would repeat it
    NEGATION = auto()  # with its clause
    UNIT = auto()  # a link or a formula
    CODE = auto()  # a line of it, or inline
    WHOLE = auto()  # a claim with no other span


@dataclass(frozen=True, slots=True)
class Span:
    kind: SpanKind
    words: tuple[Word, ...]
    start: int  # within the fragment
    end: int
    committed_at: int  # where the function words that lead up to it begin


_KINDS = {
    Role.NAME: SpanKind.NAME,
    Role.NUMBER: SpanKind.NUMBER,
    Role.NOUN: SpanKind.TERM,
    Role.RARE: SpanKind.TERM,
    Role.ADJECTIVE: SpanKind.TERM,
    Role.FOREIGN: SpanKind.TERM,
    Role.VERB: SpanKind.ACTION,
    Role.VERDICT: SpanKind.VERDICT,
    Role.NEGATION: SpanKind.NEGATION,
    Role.LINK: SpanKind.UNIT,
    Role.FORMULA: SpanKind.UNIT,
    Role.CODE: SpanKind.CODE,
}
_NAME_JOINERS = frozenset("of the de del della der di du da la le van von bin al upon".split())
_ABBREVIATED = frozenset("Dr Mr Mrs Ms Prof St Mt Gen Capt Lt Col Rev Jr Sr".split())
_TITLE = re.compile(
    r"""(?<=["“])[^"”]{1,100}+(?=["”])|(?<=['‘]).{1,100}?(?=['’](?!\w))|(?<=\*)[^*]{1,100}+(?=\*)"""
)
_CLAUSE_BREAKS = {SpanKind.VERDICT: re.compile(r"[|\n]"), SpanKind.NEGATION: re.compile(r"[,;:|(—\n]")}
_MAX_LEAD_IN = 3


def find_spans(text: str, words: Sequence[Word], repeated: Set[int]) -> list[Span]:
    """`repeated` holds the starts of the words that are not new."""
    spans = []
    at = 0
    while at < len(words):
        title_end = _title_end(text, words, at)
        kind = SpanKind.NAME if title_end else _KINDS.get(words[at].role)
        if kind is None:
            at += 1
            continue
        end = title_end or at + 1
        while step := _extension(text, words, at, end, kind):
            # In "President of Uganda" and "studies insects", the question's part is not the answer's.
            was_new = any(word.start not in repeated for word in words[at:end])
            if (
                (kind is SpanKind.TERM or step > 1)
                and not was_new
                and words[end + step - 1].start not in repeated
            ):
                break
            end += step
            if words[end - 1].role is Role.NUMBER and words[end - 2].text.lower() in MONTHS:
                kind = SpanKind.NUMBER
        members = tuple(words[at:end])
        breaks = _CLAUSE_BREAKS.get(kind)
        start, stop = _clause(text, words, at, breaks) if breaks else (members[0].start, members[-1].end)
        committed_at = members[0].start if breaks else _committed_at(text, words, at)
        spans.append(Span(kind, members, start, stop, committed_at))
        at = end
    return spans


def _title_end(text: str, words: Sequence[Word], at: int) -> int | None:
    """Where a quoted title such as "The King and I" ends, if one starts at this word."""
    if not words[at].text[0].isupper() or not (title := _TITLE.match(text, words[at].start)):
        return None
    roles = [word.role for word in words[at:] if word.end <= title.end()]
    is_title = Role.NAME in roles and set(roles) <= {Role.NAME, Role.FUNCTION, Role.NUMBER}
    return at + len(roles) if is_title else None


def _extension(text: str, words: Sequence[Word], first: int, end: int, kind: SpanKind) -> int:
    """How many more words belong to the span `words[first:end]`."""
    if end == len(words):
        return 0
    last, word = words[end - 1], words[end]
    gap = text[last.end : word.start]
    if kind is SpanKind.NAME:
        return _name_extension(text, words, first, end)
    if kind is SpanKind.TERM:
        return int(gap in (" ", "") and _KINDS.get(word.role) is SpanKind.TERM and end - first < 3)
    if kind is not SpanKind.NUMBER:
        return 0
    if word.role is Role.NUMBER:
        in_date = gap == ", " and end - first <= 2 and any(w.text.lower() in MONTHS for w in words[first:end])
        return int(in_date or gap in (" ", "", "-", "–", " – ", "\u00a0", "\u202f"))
    if last.role is not Role.NUMBER:
        return int(gap == "/" or (gap == " " and word.text in ("Celsius", "Fahrenheit")))
    if word.text.lower() in MONTHS or word.text in ("AD", "BC", "BCE", "CE", "AM", "PM"):
        return int(gap in (" ", ". "))
    is_year = len(last.text) == 4 and last.text.isdigit() and last.text[:2] in ("16", "17", "18", "19", "20")
    is_unit = word.role in (Role.NOUN, Role.RARE) or (word.role is Role.NAME and len(word.text) <= 3)
    return int(gap in (" ", "-", " °") and is_unit and not is_year)


def _name_extension(text: str, words: Sequence[Word], first: int, end: int) -> int:
    last, word = words[end - 1], words[end]
    gap = text[last.end : word.start]
    if word.role is Role.NAME:
        return int(
            gap in (" ", " & ") or (gap in (". ", ".") and (len(last.text) == 1 or last.text in _ABBREVIATED))
        )
    if word.role is Role.NUMBER:
        return int(
            (gap in (" ", "-") and len(word.text) <= 2)
            or (gap in (" ", ". ") and last.text.lower() in MONTHS)
        )
    for at in range(end, min(end + 3, len(words))):
        if text[words[at - 1].end : words[at].start] not in (" ", ""):
            break
        if words[at].role is Role.NAME:
            return 0 if words[end].text == "the" else at - end + 1
        if words[at].text not in _NAME_JOINERS:
            break
    return 0


def _clause(text: str, words: Sequence[Word], at: int, breaks: re.Pattern[str]) -> tuple[int, int]:
    def is_break(left: int) -> bool:
        return bool(breaks.search(text, words[left].end, words[left + 1].start))

    first = last = at
    while first > 0 and not is_break(first - 1):
        first -= 1
    while last + 1 < len(words) and not is_break(last):
        last += 1
    return words[first].start, words[last].end


def _committed_at(text: str, words: Sequence[Word], at: int) -> int:
    first = at
    while first > 0 and at - first < _MAX_LEAD_IN and words[first - 1].role is Role.FUNCTION:
        if text[words[first - 1].end : words[first].start].strip(' "“*_'):
            break
        first -= 1
    return words[first].start
