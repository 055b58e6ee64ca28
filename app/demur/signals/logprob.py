"""The method `logprob`: confidence from the probabilities of a span's tokens and their rivals.

A token's doubt is minus its log probability. A span's confidence is exp(-weight * doubt), where the weight
says how much of that doubt is about a fact and how much about wording.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from demur.core.errors import CheckError
from demur.engines.base import has_placeholders, is_placeholder
from demur.policy.decision import Rating
from demur.signals.base import Assessment
from demur.text.claims import Claim
from demur.text.languages import stem_of
from demur.text.lexicon import Role, english_role
from demur.text.markdown import BlockKind
from demur.text.spans import Span, SpanKind
from demur.text.tokens import MAX_GAP, Token
from demur.text.words import Word

TOP_LOGPROBS = 5
LOGPROB_THRESHOLD = 0.25

# The first five were chosen on TriviaQA's train part, and the others by reading long replies.
FURTHER_TOKEN = 0.4  # each token of a span besides its most doubtful
REPEATED_WORD = 0.5
ANSWER_TERM = 0.8
SIDE_TERM = 0.3  # another term of the answer
ECHO = 1.5  # an answer with nothing new in it
LONE_TERM = 0.5  # a technical term, a cell, a negation, or the point of a terse sentence
IGNORANCE = 0.45  # any noun, where no token at all was likely
FREE_CHOICE = 0.4  # the first token of a list's entry: many entries would do
UNLIKELY = 0.7  # any other word, where it was very unlikely
CODE = 0.5
WORDING = 0.1

_POLAR = (Role.VERDICT, Role.NEGATION)
_SOFT = (SpanKind.TERM, SpanKind.ACTION, SpanKind.NEGATION)

GAP_PROBABILITY = 0.05  # for text that has no token, which is no evidence that it is right
MAX_HARMLESS = 0.5  # "the" or a quotation mark can open another fact too, so not all such rivals are harmless
_LEAST = 1e-12


def joint_doubt(doubts: Sequence[float]) -> float:
    """That of several tokens: the worst in full, and the others in part."""
    worst = max(doubts, default=0)
    return worst + FURTHER_TOKEN * (sum(doubts) - worst)


class TokenDoubts:
    def __init__(self, claim: Claim) -> None:
        self._text = claim.fragment.text
        self._given = claim.given
        self._opens_reply = claim.fragment.start == 0
        offset = claim.fragment.start
        self._tokens = [(start - offset, end - offset, token) for start, end, token, _ in claim.tokens]
        self._as_sent = [token for _, _, token in self._tokens]
        self._starts, self._ends = (
            [start for start, _, _ in self._tokens],
            [end for _, end, _ in self._tokens],
        )
        self._is_unbroken = bool(self._tokens) and self._starts[1:] == self._ends[:-1]
        if has_placeholders(self._as_sent):  # no more evidence than a token that is missing
            unknown = math.log(GAP_PROBABILITY)
            self._tokens = [
                (start, end, replace(token, logprob=unknown, rivals=()) if is_placeholder(token) else token)
                for start, end, token in self._tokens
            ]

    def require_sound(self) -> None:
        tokens = self._as_sent
        if not tokens or self._gap(0, len(self._text)) > MAX_GAP:
            raise CheckError(
                "The engine's logprobs are missing, or out of step with its text. `consistency` needs none."
            )
        if not all(token.logprob <= 1e-3 for token in tokens):
            raise CheckError("The engine sent logprobs that are not log probabilities.")
        # Under speculative decoding, some servers get only a reply's first logprob right.
        later = tokens[1:] if self._opens_reply and len(tokens) > 3 else tokens
        if all(map(is_placeholder, later)):
            raise CheckError("The engine gives every token a logprob of 0, as under speculative decoding.")

    def raw(self, span: Span) -> list[float]:
        return [-min(token.logprob, 0) for token in self._within(span.start, span.end)]

    def of(self, word: Word) -> list[float]:
        tokens = self._within(word.start, word.end)
        probabilities = [token.probability for token in tokens]
        if tokens:
            same, harmless = self._rival_shares(tokens[0], word)
            probabilities[0] = (probabilities[0] + same) / (1 - harmless)
        if self._gap(word.start, word.end):
            probabilities.append(GAP_PROBABILITY)
        return [_doubt(probability) for probability in probabilities]

    def ignorance(self, word: Word) -> float:
        """The doubt of the likeliest token at the word's start, whichever was sampled."""
        tokens = self._within(word.start, word.end)
        options = [tokens[0].logprob, *(rival.logprob for rival in tokens[0].rivals)] if tokens else [0]
        return -min(0, max(options))

    def before(self, span: Span) -> list[float]:
        """The doubts of the function words before the span. "The" can already rule out France."""
        first = span.words[0]
        lead_in = self._tokens[
            bisect_right(self._ends, span.committed_at) : bisect_right(self._ends, first.start)
        ]
        return [_doubt(token.probability + sum(self._rival_shares(token, first))) for *_, token in lead_in]

    def _within(self, start: int, end: int) -> list[Token]:
        return [
            each[2] for each in self._tokens[bisect_right(self._ends, start) : bisect_left(self._starts, end)]
        ]

    def _gap(self, start: int, end: int) -> int:
        """How many letters and digits have no token."""
        if self._is_unbroken and self._starts[0] <= start and end <= self._ends[-1]:
            return 0
        missing, at = "", start
        for begin, stop, _ in self._tokens:
            if stop > at and begin < end:
                missing, at = missing + self._text[at : max(at, begin)], stop
        return sum(map(str.isalnum, missing + self._text[at:end]))

    def _rival_shares(self, token: Token, word: Word) -> tuple[float, float]:
        """The probability of the rivals that start the same word, and of those that start no other fact."""
        same = harmless = 0.0
        spelling, is_polar = word.text.lower(), word.role in _POLAR
        for written, logprob in token.rivals:
            text, stem, may_be_start, is_small = _form_of(written)
            if written == token.text or not text or not logprob <= 0:
                continue
            if stem == word.stem or (may_be_start and spelling.startswith(text)):
                same += math.exp(logprob)
            elif not is_polar and (is_small or stem in self._given):
                harmless += math.exp(logprob)
        return same, min(harmless, MAX_HARMLESS)


@lru_cache(maxsize=10_000)
def _form_of(rival: str) -> tuple[str, str, bool, bool]:
    """Its letters, its stem, whether it can start a word, and whether it states nothing."""
    text = rival.strip().lower()
    is_punctuation = text.isascii() and not any(map(str.isalnum, text))
    is_small = is_punctuation or english_role(text) is Role.FUNCTION
    return text, stem_of(text), len(text) > 2 and text.isalpha(), is_small


class LogprobSignal:
    def __init__(self) -> None:
        self._reasoned: dict[str, list[float]] = {}  # each word's doubts where the reasoning first had it

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        self.remember(reasoned)
        return Assessment([self.rate(claim) for claim in claims])

    def remember(self, reasoned: Sequence[Claim]) -> None:
        for claim in reasoned:
            doubts = TokenDoubts(claim)
            lead_ins = {span.words[0]: doubts.before(span) for span in claim.spans if span.words}
            for word in claim.words:
                if word.role is not Role.FUNCTION and word.key not in self._reasoned and claim.is_new(word):
                    self._reasoned[word.key] = [*lead_ins.get(word, ()), *doubts.of(word)]

    def rate(self, claim: Claim, doubts: TokenDoubts | None = None) -> list[Rating]:
        if not claim.spans:
            return []
        doubts = doubts or TokenDoubts(claim)
        doubts.require_sound()
        facts = claim.facts()
        if claim.is_answer and not facts:
            return [self._rating(claim, doubts, claim.whole(), ECHO)]
        return [self._rating(claim, doubts, span, _weight(claim, span, facts)) for span in claim.spans]

    def _rating(self, claim: Claim, doubts: TokenDoubts, span: Span, weight: float) -> Rating:
        if span.kind is SpanKind.CODE:
            return Rating(span, math.exp(-CODE * max(doubts.raw(span), default=0)))
        words = list(span.words)
        if span.kind is SpanKind.WHOLE:
            words = [word for word in words if word.start not in claim.talk] or words
            words = [word for word in words if word.role not in (Role.FUNCTION, Role.MARKUP)] or words
        is_entry = _is_entry(claim, span) and not span.is_unlikely
        parts = doubts.before(span) if any(map(claim.is_new, words)) and not is_entry else []
        floor = 0.0
        for word in words:
            own = doubts.of(word)
            if is_entry and word is words[0]:
                own[:1] = [FREE_CHOICE * doubt for doubt in own[:1]]
            elif word.role is Role.NOUN and claim.is_new(word):
                floor = max(floor, IGNORANCE * doubts.ignorance(word))
            # Having written a word in its reasoning, a model repeats it with certainty.
            if self._reasoned and (reasoned := self._reasoned.get(word.key)):
                own = max(own, reasoned, key=lambda doubts: max(doubts, default=0))
            if word.role in (Role.FOREIGN, Role.FORMULA):  # their many pieces are spelling, not facts
                own = sorted(own)[-1:]
            is_claimed = claim.is_new(word) or span.kind is SpanKind.WHOLE
            parts += own if is_claimed else [doubt * REPEATED_WORD for doubt in own]
        return Rating(span, math.exp(-max(floor, weight * joint_doubt(parts))))


def _weight(claim: Claim, span: Span, facts: Sequence[Span]) -> float:
    if span.is_unlikely and span.kind in _SOFT:
        return ANSWER_TERM if claim.is_answer and span is facts[0] else UNLIKELY
    if not claim.is_answer and not any(map(claim.is_new, span.words)):
        return SIDE_TERM  # "Curie" in place of "she"
    if span.kind not in _SOFT:
        return 1
    if claim.is_answer and span is facts[0]:
        return LONE_TERM if span.words[0].role is Role.FOREIGN else ANSWER_TERM
    is_the_point = span in facts and (span.kind is SpanKind.NEGATION or not claim.is_answer)
    if is_the_point or any(word.is_opaque for word in span.words):
        return LONE_TERM
    return SIDE_TERM if claim.is_answer and span.kind is not SpanKind.ACTION else WORDING


def _is_entry(claim: Claim, span: Span) -> bool:
    """Whether the span opens a list's item or a table's row."""
    fragment = claim.fragment
    is_listed = fragment.kind is BlockKind.ROW or (fragment.kind is BlockKind.PROSE and fragment.lead > 0)
    return (
        is_listed
        and span is claim.spans[0]
        and span.kind in (SpanKind.NAME, SpanKind.TERM)
        and (span.committed_at == claim.words[0].start)
    )


def _doubt(probability: float) -> float:
    return -math.log(min(1.0, probability) if probability > _LEAST else _LEAST)
