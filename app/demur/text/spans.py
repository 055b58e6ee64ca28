"""Groups a fragment's words into the phrases that can carry a fact."""

import re
from collections.abc import Sequence, Set
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile

from demur.text.languages import HAN, RUNS_TOGETHER
from demur.text.lexicon import BODIES, Role, english_role, is_finite_verb, is_instruction, is_known_name
from demur.text.values import ValueKind
from demur.text.words import Word


class SpanKind(Enum):
    NAME = auto()
    NUMBER = auto()  # with its unit, or a date
    TERM = auto()
    ACTION = auto()  # a verb, an adverb or a preposition
    VERDICT = auto()  # a yes or a no, with the whole sentence, which would repeat it
    NEGATION = auto()  # with its clause, from the "but" on
    UNIT = auto()  # a link or a formula
    CODE = auto()  # a line of it, or inline
    WHOLE = auto()  # a claim with no other span


@dataclass(slots=True)
class Span:
    kind: SpanKind
    words: tuple[Word, ...]
    start: int  # within the fragment
    end: int
    committed_at: int  # where the function words that lead up to it begin
    is_unlikely: bool = False  # a word of it is so unlikely that it counts as a fact, whatever its kind

    def __hash__(self) -> int:
        return self.start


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
_NAME_JOINERS = frozenset("of the de del della der di du da la le van von bin al upon d' d’".split())
_ABBREVIATED = frozenset("Dr Mr Mrs Ms Prof St Mt Gen Capt Lt Col Rev Jr Sr".split())
_TITLE = re.compile(
    r"""(?<=["“])[^"”]{1,100}+(?=["”])|(?<=['‘]).{1,100}?(?=['’](?!\w))|(?<=\*)[^*]{1,100}+(?=\*)"""
)
_CELL_BREAK = re.compile(r"[|\n]")
_CLAUSE_BREAK = re.compile(r"[,;:|(—\n]| [-–] ")
# They tell the reader that a limit followed.
CONTRASTS = frozenset(
    "but unless except although though however yet provided if aber außer jedoch mais sauf pero salvo "
    "excepto ma tranne maar behalve mas но кроме однако".split()
)
_CONVERSION = re.compile(r"[*_]*+ ?[(\[](?:[a-z.~≈]++ ?){0,3}")
_ERAS = ("AD", "BC", "BCE", "CE")
_MAX_LEAD_IN = 3


def find_spans(text: str, words: Sequence[Word], repeated: Set[int], unlikely: Set[int]) -> list[Span]:
    """A fragment's spans. The sets hold the starts of the words that are not new, and the very unlikely."""
    spans = []
    at = 0
    while at < len(words):
        title_end = _title_end(text, words, at)
        kind = SpanKind.NAME if title_end else _KINDS.get(words[at].role)
        if not (kind := kind or (SpanKind.ACTION if words[at].start in unlikely else None)):
            at += 1
            continue
        end = title_end or at + 1
        while step := _extension(text, words, at, end, kind):
            # In "President of Uganda" and "studies insects", the question's part is not the answer's.
            was_new = any(word.start not in repeated for word in words[at:end])
            is_divisible = kind is SpanKind.TERM or step > 1
            if is_divisible and not was_new and words[end + step - 1].start not in repeated:
                break
            end += step
        members = tuple(words[at:end])
        first, last = _extent(text, words, at, end, kind)
        is_clause = kind in (SpanKind.VERDICT, SpanKind.NEGATION)
        committed_at = members[0].start if is_clause else _committed_at(text, words, at)
        is_unlikely = bool(unlikely) and any(word.start in unlikely for word in members)
        spans.append(Span(kind, members, words[first].start, words[last].end, committed_at, is_unlikely))
        at = end
    return spans


def _extent(text: str, words: Sequence[Word], at: int, end: int, kind: SpanKind) -> tuple[int, int]:
    """The first and the last word that go when the span `words[at:end]` does."""
    if kind is SpanKind.VERDICT:
        return _clause(text, words, at, _CELL_BREAK)
    if kind is SpanKind.NEGATION:
        return _denied(text, words, at)
    if kind is SpanKind.NUMBER:
        return at, _through_conversion(text, words, end - 1)
    if words[at].role is Role.FOREIGN and words[at].is_opaque:
        return at, _through_name(text, words, end - 1)
    return at, end - 1


def _denied(text: str, words: Sequence[Word], at: int) -> tuple[int, int]:
    """The words that go with a negation. A limit leaves its "but", or with none takes what it limits."""
    first, last = _clause(text, words, at, _CLAUSE_BREAK)
    for place in reversed(range(max(0, first - 1), at)):
        if words[place].text.lower() in CONTRASTS:
            return place + 1, last
    opening, _ = _clause(text, words, at, _CELL_BREAK)
    is_verb = (word.role is Role.VERB or is_finite_verb(word.text) for word in words[opening:first])
    limits_a_clause = first - opening > 1 and not words[first - 1].in_title
    is_foreign = any(word.role is Role.FOREIGN for word in words[opening:first])
    return opening if limits_a_clause and (is_foreign or any(is_verb)) else first, last


def _through_conversion(text: str, words: Sequence[Word], last: int) -> int:
    """Extends a span over a conversion: in "50 miles (80 km)", the second value gives the first away."""
    value = words[last].value
    opening = _CONVERSION.match(text, words[last].end) if value and value.unit else None
    close = re.compile(r"[)\]]").search(text, opening.end()) if opening else None
    if not (opening and close):
        return last
    inside = [at for at in range(last + 1, len(words)) if opening.end() <= words[at].start < close.start()]
    converted = words[inside[0]].value if inside else None
    return inside[-1] if converted and converted.unit else last


def _through_name(text: str, words: Sequence[Word], last: int) -> int:
    """Extends a span over the words that may be the rest of a name, where no capitals tell."""
    word = words[last]
    if HAN.match(word.text) or not RUNS_TOGETHER.match(word.text):
        rest = words[last + 1 : last + 3]
        ends_clause = len(rest) == 1 or (rest and text[rest[0].end : rest[1].start] != " ")
        is_surname = rest and rest[0].role is Role.FOREIGN and text[word.end : rest[0].start] == " "
        return last + bool(is_surname and ends_clause and not rest[0].text.startswith(("ال", "و")))
    for at in range(last + 1, min(last + 3, len(words))):  # Thai cuts a foreign name into syllables
        if (
            words[at].role is not Role.FOREIGN
            or words[at].start > words[at - 1].end
            or HAN.match(words[at].text)
        ):
            break
        last = at
    return last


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
        return int(
            _KINDS.get(word.role) is SpanKind.TERM and end - first < 3 and _is_one_term(last, gap, word)
        )
    if kind is not SpanKind.NUMBER:
        return 0
    if last.value and word.value is last.value:
        return 1
    if word.role is Role.NUMBER:
        return int(gap in (" ", "", "-", "–", " – ", "\u00a0", "\u202f"))
    if word.text in _ERAS:
        return int(gap == " ")
    if last.role is not Role.NUMBER:
        return int(gap == "/")
    return int(
        gap in (" ", "-")
        and word.role is Role.NOUN
        and bool(last.value and last.value.kind is ValueKind.ORDINAL)
    )


def _is_one_term(last: Word, gap: str, word: Word) -> bool:
    if last.role is not Role.FOREIGN:
        return gap in (" ", "")
    if gap in ("·", "・", "‧"):  # between the parts of a foreign name
        return True
    # Elsewhere a capital or the lack of any leaves it open whether this is a name, and the next its verb.
    return gap == " " and (last.text.islower() or "가" <= last.text[0] <= "힣")


def _name_extension(text: str, words: Sequence[Word], first: int, end: int) -> int:
    last, word = words[end - 1], words[end]
    gap = text[last.end : word.start]
    if word.role is Role.NAME:
        is_initial = len(last.text) == 1 and not _ends_sentence(words, first, end)
        return int(gap in (" ", " & ") or (gap in (". ", ".") and (is_initial or last.text in _ABBREVIATED)))
    if word.role is Role.NUMBER:
        return int(
            gap in (" ", "-") and len(word.text) <= 2 and not (word.value and word.value.end > word.end)
        )
    for at in range(end, min(end + 3, len(words))):
        if text[words[at - 1].end : words[at].start] not in (" ", ""):
            break
        if words[at].role is Role.NAME:
            return 0 if words[end].text == "the" else at - end + 1
        if words[at].text not in _NAME_JOINERS and not _joins_a_body(words, first, at):
            break
    return 0


def _joins_a_body(words: Sequence[Word], first: int, at: int) -> bool:
    """As in "Food and Drug Administration" and "Centers for Disease Control and Prevention"."""
    if words[at].text not in ("and", "for"):
        return False
    before = [word.text.lower() for word in words[first:at]]
    after = [word.text.lower() for word in takewhile(lambda word: word.role is Role.NAME, words[at + 1 :])]
    if not (after and english_role(after[0])):
        return False
    if words[at].text == "for":
        return before[-1] in BODIES
    return before[-1] not in BODIES and not BODIES.isdisjoint(before + after)


def _ends_sentence(words: Sequence[Word], first: int, end: int) -> bool:
    """Whether the letter before `end` is no initial, as in "The answer is B. Italy is in Europe"."""
    following = next((word for word in words[end:] if word.role is not Role.NAME), None)
    has_verb = following and (is_finite_verb(following.text) or is_instruction(following.text))
    is_common = english_role(words[end].text.lower()) and not is_known_name(words[end].text)
    return bool(has_verb or is_common) and any(is_finite_verb(word.text) for word in words[:first])


def _clause(text: str, words: Sequence[Word], at: int, breaks: re.Pattern[str]) -> tuple[int, int]:
    def is_break(left: int) -> bool:
        return bool(breaks.search(text, words[left].end, words[left + 1].start))

    first = last = at
    while first > 0 and not is_break(first - 1):
        first -= 1
    while last + 1 < len(words) and not is_break(last):
        last += 1
    return first, last


def _committed_at(text: str, words: Sequence[Word], at: int) -> int:
    first = at
    while first > 0 and at - first < _MAX_LEAD_IN and words[first - 1].role is Role.FUNCTION:
        if text[words[first - 1].end : words[first].start].strip(' "“*_'):
            break
        first -= 1
    return words[first].start
