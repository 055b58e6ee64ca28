"""Reads each fragment of a reply for what it claims."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from demur.text.alignment import PlacedToken
from demur.text.blocks import Kind
from demur.text.fragments import Fragment
from demur.text.lexicon import Role
from demur.text.question import Question
from demur.text.spans import Span, SpanKind, find_spans
from demur.text.words import Word, read_words

# Courtesies, questions and announcements. Only their names and numbers can be wrong.
_CONVERSATIONAL = re.compile(
    r"\W*+(?:(?:sure|certainly|of course|hello|hi|hey|okay|well|sorry)\b\W*+)?"
    r"(?:I(?! (?:think|believe|guess|would say))|my|thanks?|please|let|here(?!.*: *\w)|feel free|as an AI"
    r"|you['’]re welcome|(?:that['’]s a )?(?:good|great) (?:question|morning|afternoon|evening|luck))\b"
    r"|.*[?:？：][\s*_]*+$",
    re.IGNORECASE,
)
_HARD_FACTS = (SpanKind.NAME, SpanKind.NUMBER, SpanKind.UNIT, SpanKind.VERDICT)
_MAX_TERSE_SPANS = 3  # in a sentence with no more phrases than this, its term is its point


@dataclass(frozen=True, slots=True)
class Claim:
    """A fragment, read. It has no spans if nothing in it can be wrong."""

    fragment: Fragment
    tokens: Sequence[PlacedToken]
    words: Sequence[Word] = ()
    spans: Sequence[Span] = ()
    given: frozenset[str] = frozenset()  # the stems of the question
    repeated: frozenset[int] = frozenset()  # where the words start that the question or the reply has had
    is_answer: bool = False  # it is where the reply first says something new to a question

    @property
    def is_prose(self) -> bool:
        return self.fragment.kind in (Kind.PROSE, Kind.HEADING, Kind.ROW)

    def is_new(self, word: Word) -> bool:
        return word.start not in self.repeated

    def facts(self) -> list[Span]:
        """The spans that carry the claim, as against its wording."""
        new = [span for span in self.spans if any(map(self.is_new, span.words))]
        denial = [span for span in new[:1] if span.kind is SpanKind.NEGATION and self.is_answer]
        if hard := [span for span in new if span.kind in _HARD_FACTS]:
            return denial + hard
        terms = [span for span in new if span.kind is SpanKind.TERM]
        # In "a type of fish", the fact comes after the "of".
        terms = [
            span for span in terms if span is terms[-1] or not self.fragment.text.startswith(" of ", span.end)
        ]
        if self.is_answer:
            return denial + terms or new
        return terms if len(self.spans) <= _MAX_TERSE_SPANS else []

    def whole(self) -> Span:
        start, end = self.words[0].start, self.words[-1].end
        return Span(SpanKind.WHOLE, tuple(self.words), start, end, start)


class ClaimReader:
    def __init__(self, question: Question, marker: str) -> None:
        self._marker = marker
        self._given = question.given
        self._said: set[str] = set()
        self._awaits_answer = not question.is_open_ended

    def read(self, fragment: Fragment, tokens: Sequence[PlacedToken]) -> Claim:
        text = fragment.text
        is_comment = fragment.kind is Kind.CODE and text.lstrip().startswith(("# ", "//", "/*", "-- "))
        if fragment.kind is Kind.LAYOUT or is_comment or not any(map(str.isalnum, text)):
            return Claim(fragment, tokens)
        if fragment.kind in (Kind.CODE, Kind.JSON):
            start = len(text) - len(text.lstrip())
            return Claim(fragment, tokens, spans=[Span(SpanKind.WHOLE, (), start, len(text.rstrip()), start)])

        is_title = fragment.kind is Kind.HEADING
        words = read_words(text, fragment.lead, is_title=is_title, marker=self._marker)
        repeated = frozenset(word.start for word in words if self._has_had(word))
        spans = find_spans(text, words, repeated)
        states = not is_title and not _CONVERSATIONAL.match(text, fragment.lead)
        spans = [
            span for span in spans if span.kind in _HARD_FACTS or (states and not span.words[0].in_title)
        ]
        self._said.update(word.stem for word in words)
        is_answer = states and self._awaits_answer
        if states and any(word.start not in repeated for span in spans for word in span.words):
            self._awaits_answer = False
        return Claim(fragment, tokens, words, spans, self._given, repeated, is_answer)

    def _has_had(self, word: Word) -> bool:
        if word.role in (Role.VERDICT, Role.NEGATION):
            return False
        # The same figure twice is as a rule two facts.
        return word.stem in self._given or (word.text[0].isalpha() and word.stem in self._said)
