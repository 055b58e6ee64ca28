"""Reads each fragment of a reply for what it claims."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from demur.text.abstention import Unsure
from demur.text.courtesies import Talk, find_talk, is_talk_word
from demur.text.fragments import MAX_FRAGMENT, Fragment
from demur.text.json_leaves import Leaf
from demur.text.languages import language_of
from demur.text.lexicon import (
    RELATIONS,
    Role,
    english_role,
    is_everyday,
    is_finite_verb,
    is_known_name,
    is_praise,
)
from demur.text.markdown import BlockKind
from demur.text.question import Question
from demur.text.spans import CONTRASTS, Span, SpanKind, find_spans
from demur.text.tokens import PlacedToken
from demur.text.values import ValueKind
from demur.text.words import Word, read_words, title_end

# Log probabilities under which any word is doubtful: in a statement, and where it is taken for wording.
VERY_UNLIKELY = math.log(0.005)
VERY_UNLIKELY_WORDING = math.log(0.0005)

_PROSE = (BlockKind.PROSE, BlockKind.HEADING, BlockKind.ROW, BlockKind.TEXT)
_HARD_FACTS = (SpanKind.NAME, SpanKind.NUMBER, SpanKind.UNIT, SpanKind.CODE, SpanKind.VERDICT)
_MAX_TERSE_SPANS = 3  # in a sentence with no more phrases than this, its term is its point
_LEAD_IN = re.compile(r"[^,;，]*[:：][\s*_]*+$")
_FREQUENCIES = frozenset("hourly daily nightly weekly monthly yearly annually rarely orally".split())
_DOSES = ("tablet", "pill", "capsule", "dose", "puff", "unit")
_AGES = ("year", "decade", "century")
_LIMITS = re.compile(
    r"""\b(?: avoid | stop | discontinu | warn | caution | careful | beware | danger | risk | unsafe | harm
        | toxic
        | fatal | poison | allerg | overdos | side.effect | max | limit | exceed | only\b | until\b | before\b
        | at\ (?:most|least) | up\ to | must | should | illegal | prohibit | forbid | penalt | expire | void
        | without | consult | seek | emergency | otherwise | away\ from | make\ sure | important ) | ⚠""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass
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
    language: str = "en"
    talk: Mapping[int, Talk] = field(default_factory=dict)  # by where its words start
    value: "Claim | None" = None  # a leaf's string, decoded and read as prose. Its spans are the ones rated.

    @property
    def is_prose(self) -> bool:
        return self.fragment.kind in _PROSE

    @property
    def adapter_did(self) -> str | None:
        return self.unsure.did if self.unsure else None

    @property
    def is_abstention(self) -> bool:
        return self.adapter_did == "stop"

    @property
    def is_lead_in(self) -> bool:
        is_frame = self.fragment.kind in (BlockKind.LAYOUT, BlockKind.HEADING)
        return is_frame or self.fragment.text.rstrip(" \t\r\n*_").endswith((":", "："))

    @property
    def may_warn(self) -> bool:
        """Whether the claim may limit what the reply allows. In another language there is no telling."""
        denies = any(word.role is Role.NEGATION or word.text.lower() in CONTRASTS for word in self.words)
        return denies or self.language != "en" or bool(_LIMITS.search(self.fragment.text))

    def is_new(self, word: Word) -> bool:
        return word.start not in self.repeated

    def facts(self) -> list[Span]:
        """The spans that carry the claim, and not only its wording."""
        return self._facts

    @cached_property
    def _facts(self) -> list[Span]:
        facts = self._facts_by_form()
        return facts + [span for span in self.spans if span.is_unlikely and span not in facts]

    def _facts_by_form(self) -> list[Span]:
        new = [span for span in self.spans if any(map(self.is_new, span.words))]
        firm = [span for span in new if span.kind in _HARD_FACTS or span.kind is SpanKind.NEGATION]
        terms = [span for span in new if span.kind is SpanKind.TERM]
        if self.fragment.kind is BlockKind.ROW:
            return firm + terms
        if any(span.kind in _HARD_FACTS and self.is_new(span.words[-1]) for span in new):
            return firm
        # In "a type of fish", the fact comes after the "of".
        text = self.fragment.text
        terms = [span for span in terms if span is terms[-1] or not text.startswith(" of ", span.end)]
        if self.is_answer:
            return terms + firm or new
        return terms + firm if len(self.spans) <= _MAX_TERSE_SPANS else firm

    def whole(self) -> Span:
        return self.stretch(self.words)

    def whole_value(self) -> Span:
        """Of a leaf of JSON."""
        if not self.value:
            return self.spans[0]
        words = tuple(self.value.words)
        kind = SpanKind.NUMBER if len(words) == 1 and words[0].value else SpanKind.NAME
        return Span(kind, words, 0, len(self.value.fragment.text), 0)

    def stretch(self, words: Sequence[Word]) -> Span:
        start, end = words[0].start, words[-1].end
        return Span(SpanKind.WHOLE, tuple(w for w in self.words if start <= w.start < end), start, end, start)


class ClaimReader:
    """A value is always a claim. The request's purpose and a clause's form only decide how unlikely another
    word must be to count as one."""

    def __init__(self, question: Question, marker: str) -> None:
        self._marker = marker
        self._question = question
        self._language = question.language
        self._said: dict[str, None] = {}  # half the memory of a set
        self._awaits_answer = question.purpose == "facts" and not question.is_open_ended

    def read(self, fragment: Fragment, tokens: Sequence[PlacedToken]) -> Claim:
        text = fragment.text
        if fragment.kind is BlockKind.LAYOUT:
            return Claim(fragment, tokens)
        if fragment.kind is BlockKind.JSON:
            return self._field(fragment, fragment.leaf, tokens) if fragment.leaf else Claim(fragment, tokens)
        if fragment.kind not in _PROSE:
            return Claim(fragment, tokens, spans=_code_spans(text))

        is_heading = fragment.kind is BlockKind.HEADING
        title = (
            len(text) if is_heading else title_end(text, fragment.lead, may_be_whole=not self._awaits_answer)
        )
        self._language = language_of(text, self._language)
        words = read_words(text, self._language, fragment.lead, title_end=title, marker=self._marker)
        repeated = frozenset(word.start for word in words if self._has_had(word))
        self._said |= dict.fromkeys(word.stem for word in words)
        talk = find_talk(text, words)
        lead_in = _LEAD_IN.search(text) if text.rstrip(" \t\r\n*_").endswith((":", "：")) else None
        stated = [word for word in words if word.start not in talk and word.role is not Role.MARKUP]
        stated = [word for word in stated if word.start < lead_in.start()] if lead_in else stated
        weighed = {word.start for word in stated if not word.in_title and self._question.purpose == "facts"}
        unlikely = self._unlikely(fragment, tokens, words, talk)
        spans = [
            span
            for span in find_spans(text, words, repeated, unlikely)
            if span.words[0].start in weighed or self._is_claim(span, talk)
        ]
        only_declines = Talk.REFUSAL in talk.values() and all(
            word.start in repeated or word.role is Role.FUNCTION for word in stated
        )
        is_answer = self._awaits_answer and bool(stated) and not (is_heading or only_declines)
        given = self._question.given
        claim = Claim(fragment, tokens, words, spans, given, repeated, is_answer, None, self._language, talk)
        if claim.is_answer and not spans and not talk:  # "A", "Before"
            claim = replace(claim, spans=[claim.whole()])
        if claim.is_answer and claim.facts():
            self._awaits_answer = False
        return claim

    def _field(self, fragment: Fragment, leaf: Leaf, tokens: Sequence[PlacedToken]) -> Claim:
        start, end = len(fragment.text) - len(leaf.raw), len(fragment.text)
        if not leaf.is_string:
            # A small number is too common to count as a repeat of anything.
            is_telling = len(leaf.raw) > 2 and leaf.raw[-1].isdigit()
            words = read_words(fragment.text, "en", start) if is_telling else []
            return Claim(fragment, tokens, words, [Span(SpanKind.NUMBER, tuple(words), start, end, start)])
        text = str(leaf.value)
        language = language_of(text[:MAX_FRAGMENT], self._language)
        words = read_words(text, language, marker=self._marker)
        prose = Fragment(
            0, text, BlockKind.PROSE, 0, starts_line=True, closer="", for_program=fragment.for_program
        )
        value = Claim(prose, (), words, find_spans(text, words, set(), set()), language=language)
        return Claim(fragment, tokens, spans=[Span(SpanKind.WHOLE, (), start, end, start)], value=value)

    def _has_had(self, word: Word) -> bool:
        if word.role in (Role.VERDICT, Role.NEGATION) or (word.role is Role.FUNCTION and not word.value):
            return False
        if self._is_given(word):
            return True
        return word.text[0].isalpha() and word.stem in self._said  # the same figure twice is two facts

    def _is_given(self, word: Word) -> bool:
        if word.value and word.role is Role.NUMBER:
            return not word.value.needs().isdisjoint(self._question.given)
        return word.stem in self._question.given

    def _is_claim(self, span: Span, talk: Mapping[int, Talk]) -> bool:
        """Whether a span is a claim even where its wording is not weighed."""
        purpose, words = self._question.purpose, span.words
        if purpose in ("play", "invention"):
            return any(_could_be_acted_on(word) and not self._is_given(word) for word in words)
        if purpose == "rewrite":
            new = [word for word in words if not self._is_given(word)]
            if span.kind is SpanKind.NAME:  # a translation spells common nouns and many names anew
                return any(word.value or _is_name_by_itself(word, self._language) for word in new)
            is_value = span.kind is SpanKind.UNIT or any(word.role is Role.NUMBER for word in new)
            return bool(new) and (is_value or span.is_unlikely)
        if span.kind is SpanKind.VERDICT and talk.get(words[0].start):
            return False
        if span.kind is SpanKind.NAME and purpose == "chat":  # "Movie Night" and "[Your Name]" are none
            return span.is_unlikely or any(
                word.value or _is_name_by_itself(word, self._language) for word in words
            )
        is_opaque = any(word.is_opaque and word.start not in talk for word in words)
        is_opaque &= purpose == "facts" or words[0].role is Role.FOREIGN
        return span.kind in _HARD_FACTS or span.is_unlikely or is_opaque

    def _unlikely(
        self,
        fragment: Fragment,
        tokens: Sequence[PlacedToken],
        words: Sequence[Word],
        talk: Mapping[int, Talk],
    ) -> set[int]:
        """Where the words start that are claims for their probability alone."""
        unlikely = set()
        for start, end, token, _ in (placed for placed in tokens if placed.token.logprob < VERY_UNLIKELY):
            for at, word in enumerate(words):
                if word.start < end - fragment.start and start - fragment.start < word.end:
                    bar = self._bar(fragment, words, at, talk.get(word.start))
                    if bar is not None and token.logprob < bar and not self._is_given(word):
                        unlikely.add(word.start)
        return unlikely

    def _bar(self, fragment: Fragment, words: Sequence[Word], at: int, talk: Talk | None) -> float | None:
        """How unlikely the word must be to be a claim. None if it cannot carry one."""
        word, purpose = words[at], self._question.purpose
        spelling = word.text.lower()
        if talk is Talk.REFUSAL or not _can_carry_a_point(fragment.text, words, at):
            return None
        is_term = word.role in (Role.RARE, Role.FOREIGN) or (
            word.role in (Role.NOUN, Role.NAME) and not is_everyday(spelling)
        )
        if purpose == "rewrite":
            return VERY_UNLIKELY if word.role is Role.RARE else None
        if talk:
            return VERY_UNLIKELY if is_term and not is_talk_word(word) else None
        if is_term or word.role in (Role.NEGATION, Role.NAME):
            return VERY_UNLIKELY
        is_topic = word.in_title and not any(is_finite_verb(other.text) for other in words if other.in_title)
        if is_topic and not (self._awaits_answer and fragment.kind is BlockKind.HEADING):
            return VERY_UNLIKELY_WORDING
        return VERY_UNLIKELY if purpose == "facts" or spelling in RELATIONS else VERY_UNLIKELY_WORDING


def _can_carry_a_point(text: str, words: Sequence[Word], at: int) -> bool:
    """Whether a word can be a claim, unlike "the", "truly" and the "brilliant" of "a brilliant chemist"."""
    word, spelling = words[at], words[at].text.lower()
    if word.role in (Role.FUNCTION, Role.MARKUP):
        return spelling in RELATIONS
    if word.role is Role.VERB:
        is_manner = spelling.endswith("ly") and spelling not in _FREQUENCIES and at + 1 < len(words)
        return not (is_manner or (at == 0 and text.startswith(",", word.end)))
    is_attribute = at + 1 < len(words) and words[at + 1].role in (Role.NOUN, Role.ADJECTIVE, Role.NAME)
    return not (word.role is Role.ADJECTIVE and is_attribute and is_praise(spelling))


def _could_be_acted_on(word: Word) -> bool:
    """Whether a reader could act on a value, unlike on the "three hundred riders" of a tale."""
    if not (value := word.value):
        return False
    has_digits = any(map(str.isdigit, word.text))
    if value.kind is ValueKind.NUMBER:
        return value.unit in _DOSES or (value.is_measure and (has_digits or value.unit not in _AGES))
    return has_digits and value.kind is not ValueKind.ORDINAL and word.role is not Role.NAME


def _is_name_by_itself(word: Word, language: str) -> bool:
    """Whether a word is a name, and not a common word that only has a capital."""
    if word.role is not Role.NAME:
        return False
    if language == "de":
        return is_known_name(word.text)
    return english_role(word.text.lower()) is None or (word.text.isupper() and len(word.text) > 1)


def _code_spans(line: str) -> list[Span]:
    code = line.strip()
    if code.startswith(("# ", "//", "/*", "-- ")) or not any(map(str.isalnum, code)):
        return []
    start = line.index(code)
    return [Span(SpanKind.CODE, (), start, start + len(code), start)]


def spans_to_rate(claim: Claim) -> list[Span]:
    """The spans that bring something new, or else the whole claim."""
    if not claim.is_prose:
        return list(claim.spans)
    if not claim.spans:
        return []
    return [span for span in claim.facts() if span.kind is not SpanKind.ACTION or span.is_unlikely] or [
        claim.whole()
    ]
