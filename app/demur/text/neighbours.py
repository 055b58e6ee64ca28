"""Finds the words on either side of a value, in any script."""

import re
from typing import TypeVar

import regex

from demur.text.languages import RUNS_TOGETHER, UNSPACED

Item = TypeVar("Item")

LETTER = rf"[[\p{{L}}\p{{M}}]--[{UNSPACED}\p{{Hangul}}]]"
EDGE = rf"(?!{LETTER}|\d)"
FLAGS = regex.VERBOSE | regex.VERSION1 | regex.IGNORECASE
_GAP = regex.compile(r"[*_]*+[-\ \u00a0\u202f]?+[*_]*+")
NEXT_WORDS = regex.compile(rf"(?:{_GAP.pattern}({LETTER}++)){{1,3}}", regex.VERSION1)
_UNIT_END = regex.compile(rf"(?<=[^\s/-]){EDGE}", regex.VERSION1)
_ASCII_UNIT_END = re.compile(r"(?<=[^\s/-])(?![A-Za-z\d])")
_WORD_BEFORE = regex.compile(rf"(?r)(?:({LETTER}++)\ \#?)?", regex.VERSION1)
_LONGEST_UNIT = 24


def name_after(text: str, at: int, names: dict[str, Item]) -> tuple[Item, int] | None:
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


def word_before(text: str, at: int) -> str:
    found = _WORD_BEFORE.match(text, max(0, at - 40), at)
    return (found and found[1]) or ""


def words_after(text: str, at: int) -> list[str]:
    found = NEXT_WORDS.match(text, at)
    return found.captures(1) if found else []
