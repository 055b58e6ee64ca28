"""Reads each fragment of a reply for what it claims."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from demur.text.abstention import Unsure
from demur.text.alignment import PlacedToken
from demur.text.blocks import Kind
from demur.text.fragments import Fragment
from demur.text.lexicon import Role
from demur.text.question import Question
from demur.text.spans import Span, SpanKind, find_spans
from demur.text.words import Word, has_text, read_words, title_end

# Courtesies, questions and announcements. Only their names and numbers can be wrong.
_CONVERSATIONAL = re.compile(
    r"""\W*+(?:(?: sure | certainly | of\ course | absolutely | hello | hi | hey | ok | okay | well | sorry
        | oh | wow | however )(?:\ there)?\b\W*+){0,2}
    (?: $
      | (?: I['’]m | I['’]ll | I\ (?:am|can|cannot|do|don|will|hope|apologi[sz]e|need|understand)
          | I(?:['’]d|\ would)\ (?:be|love) | my\ (?:name|purpose|apologies|pleasure|training)
          | as\ an\ AI | thanks? | please | let | here(?!.*:\ *\w) | feel\ free | you['’]re\ welcome
          | no\ (?:need|problem) | cheers | congratulations | (?:good)?bye | take\ care
          | (?:that['’]s\ a\ )?(?:good|great)\ (?:question|morning|afternoon|evening|night|luck) )\b )
    | .*[?:？：][\s*_]*+$""",
    re.IGNORECASE | re.VERBOSE,
)
_HARD_FACTS = (SpanKind.NAME, SpanKind.NUMBER, SpanKind.UNIT, SpanKind.CODE, SpanKind.VERDICT)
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
    unsure: Unsure | None = None  # for a HALT adapter

    @property
    def is_prose(self) -> bool:
        return self.fragment.kind in (Kind.PROSE, Kind.HEADING, Kind.ROW)

    @property
    def is_abstention(self) -> bool:
        return self.unsure is not None and self.unsure.did == "stop"

    @property
    def is_lead_in(self) -> bool:
        is_frame = self.fragment.kind in (Kind.LAYOUT, Kind.HEADING)
        return is_frame or self.fragment.text.rstrip(" \t\r\n*_").endswith((":", "："))

    def is_new(self, word: Word) -> bool:
        return word.start not in self.repeated

    def facts(self) -> list[Span]:
        """The spans that carry the claim, as against its wording."""
        new = [span for span in self.spans if any(map(self.is_new, span.words))]
        firm = [span for span in new if span.kind in _HARD_FACTS or span.kind is SpanKind.NEGATION]
        terms = [span for span in new if span.kind is SpanKind.TERM]
        if self.fragment.kind is Kind.ROW:
            return firm + terms
        if any(span.kind in _HARD_FACTS and self.is_new(span.words[-1]) for span in new):
            return firm
        # In "a type of fish", the fact comes after the "of".
        text = self.fragment.text
        terms = [span for span in terms if span is terms[-1] or not text.startswith(" of ", span.end)]
        if self.is_answer:
            return terms + firm or new
        return terms + firm if len(self.spans) <= _MAX_TERSE_SPANS else firm

    @property
    def only_restates(self) -> bool:
        """Whether all that it says is the question again, affirmed or denied."""
        words = [word for span in self.spans if span.kind is not SpanKind.NEGATION for word in span.words]
        return bool(words) and all(word.stem in self.given for word in words)

    def whole(self) -> Span:
        start, end = self.words[0].start, self.words[-1].end
        return Span(SpanKind.WHOLE, tuple(self.words), start, end, start)


class ClaimReader:
    def __init__(self, question: Question, marker: str) -> None:
        self._marker = marker
        self._given = question.given
        self._weighs_wording = question.purpose != "chat"
        self._said: set[str] = set()
        self._awaits_answer = self._weighs_wording and not question.is_open_ended

    def read(self, fragment: Fragment, tokens: Sequence[PlacedToken]) -> Claim:
        text = fragment.text
        if fragment.kind is Kind.LAYOUT:
            return Claim(fragment, tokens)
        if fragment.kind in (Kind.CODE, Kind.JSON):
            return Claim(fragment, tokens, spans=_code_spans(text))

        is_heading = fragment.kind is Kind.HEADING
        title = (
            len(text) if is_heading else title_end(text, fragment.lead, may_be_whole=not self._awaits_answer)
        )
        words = read_words(text, fragment.lead, title, self._marker)
        repeated = frozenset(word.start for word in words if self._has_had(word))
        self._said.update(word.stem for word in words)
        states = has_text(words) and not is_heading and not _CONVERSATIONAL.match(text, fragment.lead)
        spans = [
            span
            for span in find_spans(text, words, repeated)
            if span.kind in _HARD_FACTS or (states and self._weighs_wording and not span.words[0].in_title)
        ]
        claim = Claim(fragment, tokens, words, spans, self._given, repeated, states and self._awaits_answer)
        if claim.is_answer and not spans:  # "A", "Before"
            claim = replace(claim, spans=[claim.whole()])
        if claim.is_answer and claim.facts():
            self._awaits_answer = False
        return claim

    def _has_had(self, word: Word) -> bool:
        if word.role in (Role.VERDICT, Role.NEGATION, Role.FUNCTION):
            return False
        # The same figure twice is as a rule two facts.
        return word.stem in self._given or (word.text[0].isalpha() and word.stem in self._said)


def _code_spans(line: str) -> list[Span]:
    code = line.strip()
    if code.startswith(("# ", "//", "/*", "-- ")) or not any(map(str.isalnum, code)):
        return []
    start = line.index(code)
    return [Span(SpanKind.CODE, (), start, start + len(code), start)]
