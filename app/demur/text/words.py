"""Reads a fragment as words. A link, a formula or inline code is one word, since it cannot go in part."""

from dataclasses import dataclass
from itertools import zip_longest

import regex

from demur.text.lexicon import (
    ANSWER_PARTICLES,
    Role,
    english_role,
    is_foreign_function_word,
    is_instruction,
    is_known_name,
)

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]"
_WORD = regex.compile(
    rf"""
      (?P<CODE> ``[^`].{{0,400}}?`` | `[^`]{{1,400}}+` )
    | (?P<LINK> !?\[[^\[\]]{{0,400}}+\]\((?:[^()]|\([^()]*+\)){{0,400}}+\)
        | <https?://[^\s>]++>
        | (?:https?://|www\.)(?:[^\s<>()\[\]|*"`，。]|\([^\s()]*+\))+(?<![.,;:!?'_])
        | (?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++ )
    | (?P<FORMULA> \$\$.{{1,400}}?\$\$ | \\\(.{{1,400}}?\\\) | \\\[.{{1,400}}?\\\]
        | \$(?![\s\d][^$=^\\]*+\$\d)[^\s$][^$]{{0,400}}+(?<!\s)\$(?!\d) )
    | (?P<MARKUP> \[\^?\d{{1,3}}(?:[,–-]\ ?\d{{1,3}})*+\] | </?[a-zA-Z][^<>]{{0,100}}+> | &\#?\w{{1,10}}; )
    | (?P<NUMBER> (?:(?<![\w)])[-−])?\p{{Sc}}?\d++(?:[.,:/]\d++)*+(?:\ ?[%°])?{_LETTER}*+ )
    | (?P<FOREIGN> [\p{{Han}}--[的是]]++ | [\p{{Katakana}}ー]++ | [\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}]++ )
    | (?P<FUNCTION> \p{{Hiragana}}++ | [的是] | (?<={_LETTER})['’]s\b )
    | (?:\p{{Lu}}\.){{2,}}+ | {_LETTER}++(?:(?:[-&._]|['’](?!s\b)){_LETTER}++)*+[+\#]{{0,2}}
    """,
    regex.VERBOSE | regex.VERSION1,
)
UNSPACED_SCRIPT = regex.compile(f"[{_UNSPACED}]")
_OPENS_CLAUSE = regex.compile(r"[:|!?—]|(?<=\w{5}|\W|Yes|No)\. | [-–] ")
_LABEL = regex.compile(r"[^:.]{1,60}+:(?!/)|\*\*[^*]++\*\*(?=\s*+(?:[-–—:|]|$))")
_TITLE_LINE = regex.compile(r"[^.!?:,]{1,60}+$")
_INITIAL = regex.compile(r"\p{Lu}\. \p{Lu}")
_DERIVED = regex.compile(r"\w{3}(?:ing|i[sz]e|[st]ion|ment|ness|ity|[ae]ncy|ly|ed|able)s?$")


@dataclass(frozen=True, slots=True)
class Word:
    start: int
    end: int
    text: str
    role: Role
    in_title: bool  # in a heading or a label, which names a topic and states nothing

    @property
    def stem(self) -> str:
        return stem_of(self.text)


def stem_of(word: str) -> str:
    """Enough to tell that a word repeats another."""
    word = word.lower()
    return word[:-1] if len(word) > 3 and word.endswith("s") else word


def stems_in(text: str) -> set[str]:
    return {stem_of(part) for found in _WORD.finditer(text) for part in (found[0], *found[0].split("-"))}


def read_words(text: str, start: int = 0, *, is_title: bool = False, marker: str = "") -> list[Word]:
    """The words from `start` on."""
    matches = list(_WORD.finditer(text, start))
    foreign = _is_foreign([found[0].lower() for found in matches])
    title_end = len(text) if is_title else _title_end(text, start, matches)
    markers = [found.span() for found in regex.finditer(regex.escape(marker), text)] if marker else []

    words: list[Word] = []
    for found, following in zip_longest(matches, matches[1:]):
        opens = not words or bool(_OPENS_CLAUSE.search(text, words[-1].end, found.start()))
        next_word = following[0] if following and text[found.end() : following.start()] == " " else ""
        if any(begin <= found.start() < end for begin, end in markers):
            role = Role.MARKUP
        elif found.lastgroup:
            role = Role[found.lastgroup]
        elif opens and not next_word and found[0].lower() in ANSWER_PARTICLES:
            role = Role.VERDICT
        elif foreign:
            role = _foreign_role(found[0], opens=opens)
        elif found[0] != "I" and _INITIAL.match(text, found.start()):
            role = Role.NAME
        elif found[0] == "I":
            role = Role.NAME if not opens and words[-1].role is Role.NAME else Role.FUNCTION  # Henry I
        elif found.start() < title_end:
            role = _uncased_role(found[0])
        else:
            next_word = ":" if text.startswith(":", found.end()) and words else next_word
            role = _opening_role(found[0], next_word) if opens else _cased_role(found[0])
        words.append(Word(found.start(), found.end(), found[0], role, found.start() < title_end))
    return words


def _title_end(text: str, start: int, matches: list[regex.Match[str]]) -> int:
    """Where the Title Case ends that says nothing about names."""
    if matches and is_instruction(matches[0][0].lower()) and _TITLE_LINE.match(text, start):
        return len(text)
    label = _LABEL.match(text, start)
    if not label or all(is_known_name(found[0]) for found in matches if found.start() < label.end()):
        return 0
    return label.end()


def _is_foreign(words: list[str]) -> bool:
    english = sum(english_role(word) is Role.FUNCTION for word in words)
    return sum(english_role(word) is None and is_foreign_function_word(word) for word in words) > english


def _foreign_role(word: str, *, opens: bool) -> Role:
    if is_foreign_function_word(word.lower().split("'")[-1]):
        return Role.FUNCTION
    return Role.NAME if word[0].isupper() and (not opens or is_known_name(word)) else Role.FOREIGN


def _cased_role(word: str) -> Role:
    """Inside a sentence, a capital makes a name."""
    if word != word.lower() and not word.startswith(("I'", "I’")):
        return Role.NAME
    return english_role(word.lower()) or (Role.RARE if word.isascii() else Role.FOREIGN)


def _uncased_role(word: str) -> Role:
    """Where any word could have a capital, only the word lists tell a name."""
    known = english_role(word.lower())
    if word == word.lower() or (len(word) > 1 and word.isupper() and known is not Role.NEGATION):
        return _cased_role(word)
    return known or (Role.NOUN if _DERIVED.search(word) and not is_known_name(word) else Role.NAME)


def _opening_role(word: str, next_word: str) -> Role:
    role = _uncased_role(word)
    if role is Role.NAME and next_word in ("the", "a", "an", "your") and not is_known_name(word):
        return Role.VERB  # "Preheat the oven"
    if role in (Role.NOUN, Role.ADJECTIVE, Role.VERB) and word[0].isupper():
        is_subject = is_known_name(word) and next_word in ("", "is", "was", "has", "had")  # "Mars has"
        starts_name = next_word[:1].isupper() and (role is Role.NOUN or is_known_name(word))  # "Jack London"
        return Role.NAME if is_subject or starts_name else role
    return role
