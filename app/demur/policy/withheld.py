"""Remembers the phrases withheld from one reply, and finds them when the model repeats them."""

from collections.abc import Iterator
from typing import Generic, TypeVar

from demur.text.claims import Claim
from demur.text.lexicon import Role, english_role
from demur.text.spans import Span, SpanKind
from demur.text.words import UNSPACED_SCRIPT, Word

Cause = TypeVar("Cause")

_STEM_LENGTH = 5  # a phrase this long gives itself away at the start of a longer word: Paris, Parisian


class Withheld(Generic[Cause]):
    def __init__(self) -> None:
        self._causes: dict[tuple[str, bool], Cause] = {}  # by phrase, and whether a repeat needs a capital

    def add(self, claim: Claim, span: Span, cause: Cause) -> None:
        self._causes.setdefault((_folded(claim.fragment.text[span.start : span.end]), False), cause)
        for word in _telling_words(span):
            if claim.is_new(word):
                is_common = word.role is Role.NAME and english_role(word.text.lower()) is not None
                spelling = word.text if word.role is Role.NAME else word.stem
                self._causes.setdefault((_folded(spelling), is_common), cause)
        initials = "".join(word.text[0] for word in span.words if word.role is Role.NAME)
        if span.kind is SpanKind.NAME and len(initials) > 2:
            self._causes.setdefault((_folded(initials), True), cause)

    def repeats(self, claim: Claim) -> Iterator[tuple[int, int, Cause]]:
        """Each repeat, widened to whole words."""
        text = _folded(claim.fragment.text)
        for (phrase, needs_capital), cause in self._causes.items():
            at = text.find(phrase, claim.fragment.lead)
            while at >= 0:
                end = at + len(phrase)
                if _stands_alone(text, at, end) and not (needs_capital and claim.fragment.text[at].islower()):
                    words = [word for word in claim.words if word.start < end and at < word.end]
                    if any(_is_repeat(word, phrase, claim) for word in words):
                        yield words[0].start, words[-1].end, cause
                at = text.find(phrase, at + 1)


def _telling_words(span: Span) -> list[Word]:
    """The words that give a phrase away alone: a surname or a year, but not "University" or a unit."""
    first, last = span.words[0], span.words[-1]
    if span.kind is SpanKind.NUMBER:
        return [
            word for word in span.words if word.role is Role.NUMBER and (word is first or len(word.text) > 2)
        ]
    if span.kind not in (SpanKind.NAME, SpanKind.TERM):
        return []
    return [w for w in span.words if len(w.text) > 2 and (w is last or english_role(w.text.lower()) is None)]


def _is_repeat(word: Word, phrase: str, claim: Claim) -> bool:
    if word.stem in claim.given and len(word.stem) > len(phrase) and "-" not in word.text:
        return False  # the question's own "Nielsen" is no repeat of "Niels"
    if word.role is Role.CODE:
        return _folded(word.text.strip("` ")) == phrase
    return word.role not in (Role.FUNCTION, Role.MARKUP)  # "may" is no repeat of "May"


def _stands_alone(text: str, start: int, end: int) -> bool:
    def joins(inside: str, outside: str) -> bool:
        both = inside + outside
        return (both.isdigit() or both.isalpha()) and outside != "" and not UNSPACED_SCRIPT.search(both)

    before, after = text[max(0, start - 2) : start].rjust(2), text[end : end + 2].ljust(2)
    if text[start].isdigit() and before[1] in ".," and before[0].isdigit():
        return False
    if text[end - 1].isdigit():
        return not (
            joins(text[start], before[1]) or after[0].isdigit() or (after[0] in ".," and after[1].isdigit())
        )
    may_go_on = end - start >= _STEM_LENGTH or (after[0] == "s" and not after[1].isalpha())
    return not joins(text[start], before[1]) and (may_go_on or not joins(text[end - 1], after[0]))


def _folded(text: str) -> str:
    """Lower case of the same length: İ is the one letter that would grow."""
    return text.replace("İ", "I").lower()
