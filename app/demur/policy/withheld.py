"""Remembers what was withheld from one reply, and finds it when the model says it again."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Generic, TypeVar

from demur.text.claims import Claim
from demur.text.languages import language_of, root_of, stem_of
from demur.text.lexicon import BODIES, PLACES, Role, english_role, is_everyday
from demur.text.markdown import BlockKind
from demur.text.markup import numbers_in
from demur.text.phrases import PhraseIndex, parts_of
from demur.text.spans import Span, SpanKind
from demur.text.stretches import overlapping
from demur.text.units import is_conversion
from demur.text.value_reader import read_values
from demur.text.values import Value, ValueIndex, ValueKind
from demur.text.words import Word, has_text, read_words

Cause = TypeVar("Cause")

_GENERIC = BODIES | PLACES
_SUFFIXES = frozenset("inc ltd corp llc plc gmbh jr sr".split())
_MEASURES = 16  # the latest that are known in other units too, so that the cost of a word has a bound
# With these, a sentence says yes or no in other words.
_JUDGEMENT = re.compile(
    r"""\b(?: (?:un)?safe(?:ly)? | fine | ok(?:ay)? | alright | harm(?:less|ful) | dangerous | (?:non-?)?toxic
        | poisonous | allowed | permitted | (?:il)?legal | prohibited | forbidden | (?:im)?possible | true
        | false
        | (?:in)?correct | myth | indeed | (?:in)?eligible | (?:in)?compatible | required | necessary
        | go\ ahead
        | feel\ free | no\ (?:need|problem|risk) | (?:you|it|they|he|she|we)\ (?:\w+ly\ )?
          (?: can | cannot | can['’]t | may |
        (?:do|does|did|is|are|was|were|will|should|must)(?:n['’]t|\ not|(?=[.!]))
            | (?:need|have)\ to ) )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_KEY = re.compile(r"""[\s{,\[-]*+(?:"[^"]*+"|[\w .-]++):(?!\S)|(?<=[{,])\s*+"[^"]*+"\s*+:|^\s*+"[^"]*+":""")
_ATTRIBUTE = re.compile(r"""=(?P<quote>["'])(?P<value>.*?)(?P=quote)""")


class WithheldText(Generic[Cause]):
    def __init__(self) -> None:
        self._values: ValueIndex[Cause] = ValueIndex()
        self._phrases: PhraseIndex[Cause] = PhraseIndex()
        self._names: PhraseIndex[Cause] = PhraseIndex()  # those that mean the same in code
        self._first_names: PhraseIndex[Cause] = PhraseIndex()  # which also start the names of others
        self._measures: list[tuple[Value, Cause]] = []
        self._verdict: Cause | None = None
        self._verdict_at: int | None = (
            None  # where its fragment starts, until the next sentence has been read
        )

    def add(self, claim: Claim, span: Span, cause: Cause) -> None:
        if (
            span.kind is SpanKind.VERDICT and claim.fragment.kind is not BlockKind.ROW
        ):  # each cell has its own question
            self._verdict, self._verdict_at = cause, claim.fragment.start
        if span.kind in (SpanKind.VERDICT, SpanKind.NEGATION):
            return
        words = [word for word in overlapping(claim.words, span.start, span.end) if span.start <= word.start]
        if not words:
            return
        for word in words if span.kind is not SpanKind.WHOLE else ():
            if word.value:
                self._values.add(word.value, cause)
        if span.kind is SpanKind.NUMBER and (value := words[0].value):
            if value.is_measure:
                self._measures = [*self._measures[1 - _MEASURES :], (value, cause)]
            return
        for own in (words, *_other_forms(claim, span)):
            self._add_phrase(claim, span, own, cause)

    def _add_phrase(self, claim: Claim, span: Span, words: Sequence[Word], cause: Cause) -> None:
        telling = [word for word in _telling_words(span, words) if claim.is_new(word)]
        for phrase in (words, *([word] for word in telling)):
            is_first_name = (
                phrase is not words
                and span.kind is SpanKind.NAME
                and any(word.start > phrase[0].start for word in telling)
                and not phrase[0].text.isupper()
            )
            if any(word.role is not Role.FUNCTION for word in phrase):
                (self._first_names if is_first_name else self._phrases).add(phrase, cause)
            if any(word.role is Role.NAME or not is_everyday(word.text.lower()) for word in phrase):
                self._names.add(phrase, cause)

    def repeats(self, claim: Claim) -> Iterator[tuple[int, int, Cause]]:
        if self._verdict and has_text(claim.words) and claim.fragment.start != self._verdict_at:
            if _answers_again(claim, follows_verdict=self._verdict_at is not None):
                yield claim.words[0].start, claim.words[-1].end, self._verdict
            self._verdict_at = None
        if not (self._values or self._phrases) or claim.fragment.for_program:
            return
        text = claim.fragment.text
        if claim.fragment.kind in (BlockKind.JSON, BlockKind.YAML, BlockKind.CODE):
            # A key of JSON is a leaf of its own, and one in code is the program's.
            keys = (
                [] if claim.fragment.kind is BlockKind.YAML else [key.span() for key in _KEY.finditer(text)]
            )
            found = self._in_code(text, 0, len(text))
            yield from (each for each in found if not any(first <= each[0] < last for first, last in keys))
        prose = [word for word in claim.words if word.role is not Role.CODE]
        for start, end, cause in self._phrases.find(prose, claim.language):
            touched = overlapping(prose, start, end)
            if any(word.role is not Role.FUNCTION for word in touched):  # "may" is no repeat of "May"
                yield touched[0].start, touched[-1].end, cause
        for start, end, cause in self._first_names.find(prose, claim.language) if self._first_names else ():
            if not any(
                word.start == end + 1 and word.role is Role.NAME and text[end] == " " for word in prose
            ):
                yield start, end, cause
        for word in claim.words:
            if word.role is Role.CODE and word.text.startswith("`"):
                yield from self._in_code(text, word.start + 1, word.end - 1)
            elif word.role is Role.MARKUP:
                for value in _ATTRIBUTE.finditer(text, word.start, word.end):
                    yield from self._in_code(text, *value.span("value"))
            elif word.value or word.role in (Role.LINK, Role.FORMULA):
                yield from ((word.start, word.end, cause) for cause in islice(self._in_word(claim, word), 1))

    def _in_word(self, claim: Claim, word: Word) -> Iterator[Cause]:
        """What a value gives away, or a link or a formula, which goes whole."""
        text, values = claim.fragment.text, [word.value] if word.value else []
        if word.role in (Role.LINK, Role.FORMULA):
            yield from (cause for *_, cause in self._in_code(word.text, 0, len(word.text)))
            values += read_values("; ".join(numbers_in(word.text))) if word.role is Role.FORMULA else ()
        elif word is claim.words[0] and word.in_title and text.startswith((". ", ") "), word.end):
            return  # it numbers a heading
        for value in values:
            if (cause := self._values.given_away_by(value)) is not None:
                yield cause
            if value.is_measure:
                yield from (cause for measure, cause in self._measures if is_conversion(measure, value))

    def _in_code(self, text: str, start: int, end: int) -> Iterator[tuple[int, int, Cause]]:
        """Finds repeats in code: only names, and values that are too particular to be there by chance."""
        code = Word(start, end, text[start:end], Role.CODE, in_title=False)
        yield from self._names.find(parts_of(code), language_of(code.text))
        for value in read_values(text[:end], "en", start):
            if (cause := self._values.given_away_by(_counting_its_key(text, value))) is not None:
                yield value.start, value.end, cause


def _counting_its_key(text: str, value: Value) -> Value:
    """Gives a small number in code the name before it as its unit, as in `"moons": 3`."""
    if value.unit or value.kind is not ValueKind.NUMBER or len(value.readings[0]) > 2:
        return value
    names = re.findall(r"[^\W\d_]++", text[: value.start])
    return replace(value, unit=stem_of(names[-1]) if names else "code")


def _other_forms(claim: Claim, span: Span) -> Iterator[Sequence[Word]]:
    """The name's initials, or the name that they stand for, where the same sentence has both."""
    for other in claim.spans if span.kind is SpanKind.NAME else ():
        for short, long in ((span, other), (other, span)):
            if (
                other.kind is SpanKind.NAME
                and len(long.words) > 1
                and _stands_for(short.words[0].text, long.words)
            ):
                yield other.words


def _stands_for(letters: str, words: Sequence[Word]) -> bool:
    """It may leave words out, as CDC does."""
    initials = (word.text[0] for word in words)
    return (
        len(letters) > 1
        and letters.isupper()
        and letters[0] == words[0].text[0]
        and all(letter in initials for letter in letters)
    )


def _telling_words(span: Span, words: Sequence[Word]) -> list[Word]:
    """The words that give a phrase away alone: a surname or the initials, but not "University"."""
    first = words[0]
    if first.role is Role.LINK:
        label = first.text.partition("](")[0] if first.text.startswith("[") else ""
        return [
            replace(word, start=first.start) for word in read_words(label, "en") if word.role is Role.NAME
        ]
    if span.kind not in (SpanKind.NAME, SpanKind.TERM):
        return []
    words = words[:-1] if len(words) > 1 and words[-1].text.lower() in _SUFFIXES else words
    own = [word for word in words if word.role is not Role.FUNCTION and word.text.lower() not in _GENERIC]
    own = [word for word in own if len(word.text) > 1 + word.text.isascii() and not word.value]
    telling = [word for word in own if word is words[-1] or english_role(word.text.lower()) is None]
    initials = "".join(word.text[0] for word in words if word.role is Role.NAME)
    return [*telling, replace(first, text=initials, role=Role.NAME)] if len(initials) > 2 else telling


def _answers_again(claim: Claim, *, follows_verdict: bool) -> bool:
    """Whether the claim repeats a withheld yes or no, as "Lyon is the capital" and "It is safe" would."""
    stated = [word for word in claim.words if word.start not in claim.talk]
    content = [word for word in stated if word.role not in (Role.FUNCTION, Role.NEGATION, Role.MARKUP)]
    roots = {
        root_of(stem) for stem in claim.given if stem.isalpha() and english_role(stem) is not Role.FUNCTION
    }
    asked = [word for word in content if root_of(word.stem) in roots]
    if content and (len(asked) == len(content) or (len(asked) > 1 and 3 * len(asked) >= 2 * len(roots))):
        return True
    judgement = _JUDGEMENT.search(claim.fragment.text)
    if judgement and any(word.start < judgement.end() <= word.end for word in stated):
        return True
    # The next sentence as a rule gives the reason, unless it turns to another name or number.
    is_about_it = (
        asked or claim.language != "en" or any(word.stem in ("it", "them", "they") for word in stated)
    )
    turns = any(word.role in (Role.NAME, Role.NUMBER) and claim.is_new(word) for word in content)
    return bool(follows_verdict and is_about_it and not turns)
