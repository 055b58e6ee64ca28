"""Remembers the phrases withheld from one reply, and finds them when the model repeats them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Generic, TypeVar

from demur.text.blocks import Kind
from demur.text.claims import Claim
from demur.text.lexicon import Role, english_role
from demur.text.spans import Span, SpanKind
from demur.text.words import UNSPACED_SCRIPT, Word, read_words

Cause = TypeVar("Cause")

_WORD_ENDING = re.compile(
    r"(?:e?s|i?a?ns?|ish|ese|esque)?(?![^\W\d_])"
)  # Paris, Parisian; not Frank, Frankly
_DIGITS_FOLLOW = re.compile(r"[.,]?\d")
_DIGITS_PRECEDE = re.compile(r"\d[.,]?$")
# The last word of a name, where it is no surname.
_GENERIC = frozenset(
    "academy act association award bay bridge castle center centre church city club college company council "
    "county cup empire games hospital house institute island islands kingdom lake league library mountain "
    "mountains museum ocean palace park party prize republic river road school sea society states station "
    "street system theatre tower union university valley war".split()
)


class Withheld(Generic[Cause]):
    def __init__(self) -> None:
        self._causes: dict[tuple[str, bool], Cause] = {}  # by phrase, and whether a repeat needs a capital
        self._verdict: Cause | None = None

    def add(self, claim: Claim, span: Span, cause: Cause) -> None:
        if span.kind is SpanKind.VERDICT:
            if claim.fragment.kind is Kind.ROW:
                return  # each cell answers a question of its own
            self._verdict = cause
        self._add(claim.fragment.text[span.start : span.end], cause)
        for word in filter(claim.is_new, _telling_words(span)):
            is_name = word.role is Role.NAME
            is_also_common = is_name and english_role(word.text.lower()) is not None
            self._add(word.text if is_name else word.stem, cause, needs_capital=is_also_common)
        initials = "".join(word.text[0] for word in span.words if word.role is Role.NAME)
        if span.kind is SpanKind.NAME and len(initials) > 2:
            self._add(initials, cause, needs_capital=True)

    def repeats(self, claim: Claim) -> Iterator[tuple[int, int, Cause]]:
        """Each repeat, widened to whole words."""
        if self._verdict and claim.only_restates:  # "Lyon is the capital" says yes again
            yield claim.words[0].start, claim.words[-1].end, self._verdict
        text = _folded(claim.fragment.text)
        for (phrase, needs_capital), cause in self._causes.items():
            at = text.find(phrase, claim.fragment.lead)
            while at >= 0:
                end = at + len(phrase)
                if _stands_alone(text, at, end) and not (needs_capital and claim.fragment.text[at].islower()):
                    words = [word for word in claim.words if word.start < end and at < word.end]
                    if any(_is_repeat(word, phrase) for word in words):
                        yield words[0].start, words[-1].end, cause
                at = text.find(phrase, at + 1)

    def _add(self, phrase: str, cause: Cause, *, needs_capital: bool = False) -> None:
        self._causes.setdefault((_folded(phrase), needs_capital), cause)


def _telling_words(span: Span) -> list[Word]:
    """The words that give a phrase away alone: a surname or a year, but not "University" or a unit."""
    first, last = span.words[0], span.words[-1]
    if first.role is Role.FORMULA:
        return [first]
    if first.role is Role.LINK:
        label = first.text.partition("](")[0] if first.text.startswith("[") else ""
        return [replace(word, start=first.start) for word in read_words(label) if word.role is Role.NAME]
    if span.kind is SpanKind.NUMBER:
        figures = [word for word in span.words if word.role is Role.NUMBER and not word.text.isalpha()]
        return [word for word in figures if len(word.text) > (1 if word is first else 2)]
    if span.kind not in (SpanKind.NAME, SpanKind.TERM):
        return []
    words = [word for word in span.words if len(word.text) > 2 and word.text.lower() not in _GENERIC]
    return [word for word in words if word is last or english_role(word.text.lower()) is None]


def _is_repeat(word: Word, phrase: str) -> bool:
    if word.role is Role.CODE:
        return _folded(word.text.strip("` ")) == phrase
    return word.role not in (Role.FUNCTION, Role.MARKUP)  # "may" is no repeat of "May"


def _stands_alone(text: str, start: int, end: int) -> bool:
    def runs_on(pair: str) -> bool:
        return len(pair) == 2 and pair.isalpha() and not UNSPACED_SCRIPT.search(pair)

    if text[start].isdigit() and _DIGITS_PRECEDE.search(text, max(0, start - 2), start):
        return False
    if text[end - 1].isdigit() and _DIGITS_FOLLOW.match(text, end):
        return False
    if runs_on(text[max(0, start - 1) : start + 1]):
        return False
    return not runs_on(text[end - 1 : end + 1]) or (end - start > 3 and bool(_WORD_ENDING.match(text, end)))


def _folded(text: str) -> str:
    """Lower case of the same length: İ is the one letter that would grow."""
    return text.replace("İ", "I").lower()
