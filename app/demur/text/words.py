"""Reads a fragment as words. A link, a formula or inline code is one word, since it cannot go in part."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import regex

from demur.text.formulas import result_of
from demur.text.lexicon import Role, english_role, is_instruction, is_known_name
from demur.text.roles import Place, is_foreign, role_of

_UNSEGMENTED = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}" + _UNSEGMENTED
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
    | (?P<VERDICT> [✅❌✓✔✗✘] | (?<!\w)(?:是的|不是|はい|いいえ)(?=[，、。]) | (?<![\w(])[A-E](?=\)\ ) )
    | (?P<NAME> \p{{Lu}}(?<![\w.]\p{{Lu}}|I)(?=\.\ \p{{Lu}}) )
    | (?P<FOREIGN> [\p{{Han}}--[的是]]++ | [\p{{Katakana}}ー]++ | [{_UNSEGMENTED}]++ )
    | (?P<FUNCTION> \p{{Hiragana}}++ | [的是] | (?<={_LETTER})['’]s\b )
    | (?:\p{{Lu}}\.){{2,}}+ | {_LETTER}++(?:(?:[-&._]|['’](?!s\b)){_LETTER}++)*+[+\#]{{0,2}}
    """,
    regex.VERBOSE | regex.DOTALL | regex.VERSION1,
)
UNSPACED_SCRIPT = regex.compile(f"[{_UNSPACED}]")
_OPENS_CLAUSE = regex.compile(r"[:|!?—\n]|(?<=\w{5}|\W|Yes|No)\. | [-–] ")
_LABEL = regex.compile(r"(?:[^\s:.]++ ?){1,5}+:(?!/)|\*\*[^*]++\*\*(?= ?[-–—:|])")
_TITLE_LINE = regex.compile(r"[^.!?:,]{1,60}+$")
_BOLD_LINE = regex.compile(r"\*\*[^*.]++\*\*\s*+$")


@dataclass(slots=True)
class Word:
    start: int
    end: int
    text: str
    role: Role
    in_title: bool  # in a heading or a label, which names a topic and states nothing
    stem: str = field(init=False)

    def __post_init__(self) -> None:
        # A formula goes by its result, so that `$x = 42$` and 42 are known for the same.
        self.stem = stem_of((self.role is Role.FORMULA and result_of(self.text)) or self.text)

    def __hash__(self) -> int:
        return self.start


def stem_of(word: str) -> str:
    """Enough to tell that a word repeats another."""
    word = word.lower()
    return word[:-1] if len(word) > 3 and word.endswith("s") else word


def has_text(words: Iterable[Word]) -> bool:
    """Whether there is more than markup."""
    return any(word.role is not Role.MARKUP for word in words)


def stems_in(text: str) -> set[str]:
    return {stem_of(part) for found in _WORD.finditer(text) for part in (found[0], *found[0].split("-"))}


def title_end(text: str, start: int, *, may_be_whole: bool) -> int:
    """Where a label or a line in Title Case ends, as in "**Water Temperature**: ..." or "Manage Stress"."""
    first = _WORD.search(text, start)
    instructs = first and is_instruction(first[0].lower()) and not is_known_name(first[0])
    if may_be_whole and instructs and _TITLE_LINE.match(text, start):
        return len(text)
    label = _LABEL.match(text, start) or (may_be_whole and _BOLD_LINE.match(text, start))
    if not label or all(is_known_name(found[0]) for found in _WORD.finditer(text, start, label.end())):
        return 0
    return label.end()


def read_words(text: str, start: int = 0, title_end: int = 0, marker: str = "") -> list[Word]:
    """The words from `start` on. Those before `title_end` are in a title."""
    matches = list(_WORD.finditer(text, start))
    foreign = is_foreign([found[0].lower() for found in matches])
    markers = [found.span() for found in re.finditer(re.escape(marker), text)] if marker else []
    gaps = [text[left.end() : right.start()] for left, right in pairwise(matches)]

    words = []
    for at, found in enumerate(matches):
        in_title = found.start() < title_end
        if markers and any(begin <= found.start() < end for begin, end in markers):
            role = Role.MARKUP
        elif found.lastgroup:
            role = Role[found.lastgroup]
        else:
            before = matches[at - 1][0] if at and gaps[at - 1] == " " else ""
            after = matches[at + 1][0] if gaps[at : at + 1] == [" "] else ""
            opens = not at or bool(_OPENS_CLAUSE.search(text, matches[at - 1].end(), found.start()))
            is_quoted = text[found.start() - 1] in '"“' and after.islower()
            opens |= is_quoted and english_role(found[0].lower()) is Role.FUNCTION
            is_label = opens and at > 0 and text.startswith(":", found.end())
            role = role_of(found[0], Place(before, after, opens, in_title or is_label, foreign))
        words.append(Word(found.start(), found.end(), found[0], role, in_title))
    return words
