"""Reads a fragment as words, and gives each its role.

A link, a formula or inline code is one word, since it cannot be withheld in part.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from demur.text.languages import THAI_AND_KIN, UNSPACED, divided, is_function_word, language_of, stem_of
from demur.text.lexicon import (
    ANSWER_PARTICLES,
    FOREIGN_NEGATIONS,
    Role,
    english_role,
    is_instruction,
    is_known_name,
)
from demur.text.markup import CITATION, TAG, is_for_program, result_of
from demur.text.value_reader import read_values
from demur.text.values import Value, ValueKind

_DERIVED = re.compile(r"\w{3}(?:ing|i[sz]e|[st]ion|ment|ness|ity|[ae]ncy|ly|ed|able)s?$")
_DETERMINERS = ("the", "a", "an", "your")
_BEFORE_A_NOUN = (*_DETERMINERS, "of", "for", "with", "by", "in", "from", "as")
_SUBJECTS = ("it", "he", "she", "they", "you", "we", "there", "that")
_ENGLISH_PARTICLES = ("no", "true", "false", "correct", "incorrect")
_COMMON_ACRONYMS = ("AI", "ASAP", "DIY", "FAQ", "OK", "RSVP", "TV")

_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}\p{{Hangul}}¹²³⁰⁴-⁹]]"
_FLAGS = regex.VERBOSE | regex.DOTALL | regex.VERSION1
_WORD = regex.compile(
    rf"""
      (?P<CODE> ``[^`].{{0,400}}?`` | `[^`]{{1,400}}+` )
    | (?P<LINK> !?\[(?:\[\d++\]|[^\[\]]{{0,400}}+)\]\((?:[^()]|\([^()]*+\)){{0,400}}+\)
        | <https?://[^\s>]++> | <a\ href=[^<>]++>[^<>]*+</a>
        | (?:https?://|www\.|\b10\.\d{{4,5}}/)(?:[^\s<>()\[\]|*"`，。]|\([^\s()]*+\))+(?<![.,;:!?'_])
        | (?<![\w.+@-])(?:[\w-]++\.)++(?:com|org|net|io|gov|edu)/[^\s<>()\[\]|*"`，。]+(?<![.,;:!?'_])
        | (?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++ )
    | (?P<FORMULA> \$\$.{{1,400}}?\$\$ | \\\(.{{1,400}}?\\\) | \\\[.{{1,400}}?\\\]
        | (?<!\d)\$(?![\s\d][^$=^\\]*+\$\d | \d[^$=^\\]*\ [a-z]{{2}})[^\s$][^$]{{0,400}}+(?<!\s)\$(?!\d) )
    | (?P<CITATION> {CITATION} )
    | (?P<MARKUP> {TAG} | &\#?\w{{1,10}}; )
    | (?P<NUMBER> (?:(?<![\w)])[-−])?\p{{Sc}}?(?:10⁻?[⁰¹²³⁴-⁹]++|\d++(?:[.,:/]\d++)*+)
        (?:\ ?[%°]|\p{{Sc}}(?!\d))?{_LETTER}*+ )
    | (?P<VERDICT> [✅❌✓✔✗✘] | (?<!\w)(?:是的|不是|はい|いいえ)(?=[，、。]) | (?<![\w(])[A-E](?=\)\ ) )
    | (?P<NAME> \p{{Lu}}(?<![\w.]\p{{Lu}}|I)(?=\.\ \p{{Lu}}) )
    | (?P<RUN> \p{{Han}}++ | [{THAI_AND_KIN}]++ | \p{{Hangul}}++ )
    | (?P<FOREIGN> [\p{{Katakana}}ー]++ )
    | (?P<FUNCTION> \p{{Hiragana}}++ | (?<={_LETTER})['’]s\b
        | \b(?:[dl]|qu|[dnsa][aeu]?ll|un)['’](?=\p{{Lu}}) )
    | (?:\p{{Lu}}\.){{2,}}+ | {_LETTER}++(?:(?:[-&._]|['’](?!s\b)){_LETTER}++)*+[+\#]{{0,2}}
    """,
    _FLAGS,
)
_PLAIN_WORD = re.compile(r",? ?([A-Za-z][a-z]++)(?=[ ,]|\.\s)")
_OPENS_CLAUSE = regex.compile(r"[:|!?—\n]|(?<=\w{5}|\W|Yes|No)\. | [-–] ")
_LABEL = regex.compile(r"(?:[^\s:.]++ ?){1,5}+:(?!/)|\*\*[^*]++\*\*(?= ?[-–—:|])")
_TITLE_LINE = regex.compile(r"[^.!?:,]{1,60}+$")
_BOLD_LINE = regex.compile(r"\*\*[^*.]++\*\*\s*+$")
_FULL_NAME = regex.compile(r"\p{Lu}\p{Ll}++(?: \p{Lu}[\p{Ll}.]++)++")
# After these, "[146]" is the sentence's number, and no citation.
_AWAITS_NUMBER = re.compile(
    r"(?:\b(?:is|are|was|were|be|has|have|had|about|around|only|costs?|takes?|equals?|answer:)|=)[ *]*+$",
    re.IGNORECASE,
)
_WHOLE = (Role.CODE, Role.LINK, Role.FORMULA, Role.MARKUP)


class WordContext:
    """Where a word stands. Each part is worked out only if asked for, which for most words it is not."""

    __slots__ = ("_at", "_in_title", "_pieces", "_text", "language")

    def __init__(self, text: str, pieces: Sequence["_Piece"], at: int, language: str, in_title: bool) -> None:
        self._text, self._pieces, self._at, self._in_title = text, pieces, at, in_title
        self.language = language

    @property
    def before(self) -> str:
        """A neighbour is empty unless only a space lies between."""
        return self._pieces[self._at - 1].text if self._at and self._is_spaced(self._at) else ""

    @property
    def after(self) -> str:
        at = self._at + 1
        return self._pieces[at].text if at < len(self._pieces) and self._is_spaced(at) else ""

    @property
    def opens(self) -> bool:
        """A sentence, a cell or a quotation, so that it may have a capital for that alone."""
        start, _, word, _ = self._pieces[self._at]
        if word.islower() and word not in _ENGLISH_PARTICLES and self.language == "en":
            return False
        last = self._pieces[self._at - 1] if self._at else None
        if not last or last.role is Role.MARKUP or _OPENS_CLAUSE.search(self._text, last.end, start):
            return True
        is_quoted = self._text[start - 1] in '"“'
        return is_quoted and self.after.islower() and english_role(word.lower()) is Role.FUNCTION

    @property
    def in_title(self) -> bool:
        is_label = self._at > 0 and self._text.startswith(":", self._pieces[self._at].end) and self.opens
        return self._in_title or is_label

    def _is_spaced(self, at: int) -> bool:
        return self._text[self._pieces[at - 1].end : self._pieces[at].start] == " "


def role_of(word: str, place: WordContext) -> Role:
    if _is_verdict(word.lower(), place):
        return Role.VERDICT
    if place.language != "en":
        return _foreign_role(word, place)
    if word == "I":
        return Role.NAME if is_known_name(place.before) else Role.FUNCTION  # Henry I
    if word == word.lower() or word.startswith(("I'", "I’")) or word in _COMMON_ACRONYMS:
        return _common_role(word.lower(), place)
    if (word.isupper() and len(word) > 1) or not (place.opens or place.in_title):
        return Role.NAME
    return _capitalised_role(word, place)


def _foreign_role(word: str, place: WordContext) -> Role:
    if word.lower() in FOREIGN_NEGATIONS:
        return Role.NEGATION
    if is_function_word(word.lower().replace("’", "'"), place.language):
        return Role.FUNCTION
    is_name = word[0].isupper() and (not place.opens or is_known_name(word) or place.after[:1].isupper())
    return Role.NAME if is_name else Role.FOREIGN


def _is_verdict(word: str, place: WordContext) -> bool:
    if word in ("yes", "no"):  # "no" is also the one in "no moons"
        return word == "yes" or not place.after or (place.opens and place.after in _SUBJECTS)
    return word in ANSWER_PARTICLES and place.opens and not place.after


def _common_role(word: str, place: WordContext) -> Role:
    role = english_role(word) or (Role.RARE if word.isascii() else Role.FOREIGN)
    if role is Role.VERB and place.before in _BEFORE_A_NOUN and not place.after:
        return Role.NOUN  # "stands for lead"
    if word == "not" and place.after in ("only", "just"):
        return Role.FUNCTION
    return role


def _capitalised_role(word: str, place: WordContext) -> Role:
    """Where any word could have a capital, only the word lists tell a name."""
    role = english_role(word.lower())
    if role is None:
        if is_known_name(word):
            return Role.NAME
        if place.after in _DETERMINERS:
            return Role.VERB  # "Preheat the oven"
        return Role.NOUN if _DERIVED.search(word) else Role.NAME  # "Steeping", but not "Kuria"
    if role not in (Role.NOUN, Role.ADJECTIVE, Role.VERB):
        return role
    if place.in_title:
        neighbours = (place.before, place.after)
        return Role.NAME if is_known_name(word) and any(map(_is_only_a_name, neighbours)) else role
    is_subject = is_known_name(word) and place.after in ("", "is", "was", "has", "had")  # "Mars has"
    starts_name = place.after[:1].isupper() and (role is Role.NOUN or is_known_name(word))  # "Jack London"
    return Role.NAME if is_subject or starts_name else role


def _is_only_a_name(word: str) -> bool:
    return word[:1].isupper() and english_role(word.lower()) is None and not _DERIVED.search(word)


@dataclass(slots=True)
class Word:
    start: int
    end: int
    text: str
    role: Role
    in_title: bool  # in a heading or a label, which names a topic
    value: Value | None = None  # of which it is a part, or to which a formula comes
    stem: str = field(init=False)

    def __post_init__(self) -> None:
        self.stem = stem_of(self.text)

    @property
    def key(self) -> str:
        """A key that is the same for `$x = 42$`, "42" and "forty-two"."""
        opens_value = self.value and self.role in (Role.NUMBER, Role.FORMULA)
        return self.value.readings[0] if self.value and opens_value else self.stem

    @property
    def is_opaque(self) -> bool:
        """Whether the word could be a name: a technical term, or a word of a script with no capitals."""
        return self.role is Role.RARE or (
            self.role is Role.FOREIGN and self.text.lower() == self.text.upper()
        )

    def __hash__(self) -> int:
        return self.start


class _Piece(NamedTuple):
    start: int
    end: int
    text: str
    role: Role | None  # where its form alone decides that


def has_text(words: Iterable[Word]) -> bool:
    """Whether there is more than markup."""
    return any(word.role is not Role.MARKUP for word in words)


def stems_in(text: str, language: str | None = None) -> set[str]:
    pieces = _pieces(text, 0, len(text), language or language_of(text))
    return {stem_of(part) for piece in pieces for part in (piece.text, *piece.text.split("-"))}


def title_end(text: str, start: int, *, may_be_whole: bool) -> int:
    """Where a label or a line in Title Case ends, as in "**Water Temperature**: ..." or "Manage Stress"."""
    first = _WORD.search(text, start)
    instructs = first and is_instruction(first[0].lower()) and not is_known_name(first[0])
    if may_be_whole and instructs and _TITLE_LINE.match(text, start) and not text.split()[-1].islower():
        return len(text)
    label = _LABEL.match(text, start) or (may_be_whole and _BOLD_LINE.match(text, start))
    words = [found[0] for found in _WORD.finditer(text, start, label.end())] if label else []
    is_clause = len(words) > 2 and words[0].lower() in _SUBJECTS  # "He wrote Sapiens: A Brief History"
    # The word list has "Quick" and "Facts" for names too.
    is_name = all(map(is_known_name, words)) and not (
        words[1:] and all(english_role(word.lower()) for word in words)
    )
    return label.end() if label and not (is_clause or is_name) else 0


def read_words(text: str, language: str, start: int = 0, title_end: int = 0, marker: str = "") -> list[Word]:
    """Reads a text as words. Those before `title_end` are in a title."""
    pieces = list(_pieces(text, start, len(text), language))
    markers = (
        [found.span() for found in re.finditer(re.escape(marker), text)] if marker in text and marker else []
    )
    words = []
    for at, (begin, stop, spelling, role) in enumerate(pieces):
        in_title = begin < title_end
        if markers and any(first <= begin < last for first, last in markers):
            role = Role.MARKUP
        role = role or role_of(spelling, WordContext(text, pieces, at, language, in_title))
        words.append(Word(begin, stop, spelling, role, in_title))
    _add_values(text, words, language)
    return words


def _pieces(text: str, at: int, end: int, language: str) -> Iterator[_Piece]:
    while True:
        while plain := _PLAIN_WORD.match(text, at, end):  # in a tenth of the time
            start, at = plain.span(1)
            yield _Piece(start, at, plain[1], None)
        if not (found := _WORD.search(text, at, end)):
            return
        (start, at), group = found.span(), found.lastgroup
        if group == "RUN":
            for word, is_function in divided(found[0], language):
                yield _Piece(start, start + len(word), word, Role.FUNCTION if is_function else Role.FOREIGN)
                start += len(word)
        elif group and _only_dresses(found, language):
            yield from _pieces(text, start + 1, at - 1, language)
        elif group == "MARKUP" and (close := _end_of_call(found)):
            at = close
            yield _Piece(start, at, text[start:at], Role.CODE)
        else:
            yield _Piece(
                start, at, found[0], Role.MARKUP if group == "CITATION" else Role[group] if group else None
            )


def _only_dresses(found: regex.Match[str], language: str) -> bool:
    """Whether backticks or brackets hold a quantity or a name, and no code or citation."""
    inner, text = found[0][1:-1], found.string
    if found["CODE"]:
        values = [value for value in read_values(inner, language) if value.kind is not ValueKind.IDENTIFIER]
        rest = inner[: values[0].start] + inner[values[-1].end :] if values else inner
        is_quantity = (
            values and re.fullmatch(r"~?(?:/\w++)?", rest) and not re.search(r"[-*+/=,] |^-|=", inner)
        )
        return bool(is_quantity or _FULL_NAME.fullmatch(inner))
    if not (found["CITATION"] and found[0][0] == "[" and inner.isdigit()):
        return False
    before, after = text[max(0, found.start() - 20) : found.start()], text[found.end() :]
    counted = read_values(inner + after[:30], language)[0] if before.endswith(" ") else None
    is_counted = bool(counted and counted.end > len(inner)) and not before.rstrip().endswith((".", ",", "]"))
    return is_counted or bool(_AWAITS_NUMBER.search(before)) or not (before + after).strip(" .*\n")


def _end_of_call(tag: regex.Match[str]) -> int | None:
    """Where a tool call or code in tags ends, if it stands whole within the line."""
    if not tag["tag"] or tag[0][1] == "/" or not is_for_program(tag["tag"]):
        return None
    close = tag.string.find(f"</{tag['tag']}>", tag.end())
    return close + len(tag["tag"]) + 3 if close >= 0 else None


def _add_values(text: str, words: Sequence[Word], language: str) -> None:
    at = 0
    for value in read_values(text, language, words[0].start) if words else ():
        while words[at].end <= value.start and at + 1 < len(words):
            at += 1
        members = [word for word in words[at : at + 12] if word.start < value.end and value.start < word.end]
        if any(word.role in _WHOLE for word in members):
            continue
        for word in members:
            word.value = word.value or value
        for word in members[:1]:
            if value.kind is ValueKind.IDENTIFIER and word.text[0].isalpha():
                word.role = Role.NAME
            elif value.kind is not ValueKind.ORDINAL:
                word.role = Role.NUMBER
    for word in words:
        if word.role is Role.FORMULA and (result := result_of(word.text)):
            word.value = next(iter(read_values(result)), None)
