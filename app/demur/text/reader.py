"""Reads one choice as it streams: text and tokens in, claims out."""

import re
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import accumulate

from demur.core.messages import JsonObject
from demur.text.abstention import ABSTENTION, UNSURE_TAG, Style, Unsure, abstention_in, probability_of
from demur.text.claims import Claim, ClaimReader
from demur.text.fragments import Fragment, Splitter
from demur.text.json_leaves import JsonSplitter, Leaf, Piece
from demur.text.markdown import BlockKind
from demur.text.question import Question
from demur.text.tokens import MAX_GAP, Aligner, PlacedToken, Token

CLOSING_TAGS = {"<think>": "</think>", "[THINK]": "[/THINK]", "<|channel>thought": "<channel|>"}
OPENING_TAGS = tuple(CLOSING_TAGS)
_SEARCHED = 2_000  # characters of tokens, for the next argument of a tool call
_WORDS_AFTER_JSON = re.compile(r'[^"{}\[\]]*?\w[^"{}\[\]]*+')


class _Phase(Enum):
    START = auto()
    THINKING = auto()
    CLOSED = auto()
    ANSWER = auto()


class ThinkingFilter:
    def __init__(self) -> None:
        self._phase = _Phase.START
        self._blanks: list[str] = []  # that open the content
        self._held = ""
        self._close = ""

    def feed(self, text: str, *, flush: bool = False) -> tuple[str, str]:
        """Splits new text into reasoning, with its tags and the whitespace after it, and answer."""
        if self._phase is _Phase.ANSWER:
            return "", text
        if self._phase is _Phase.START and not (self._held or text.strip() or flush):
            self._blanks.append(text)  # apart, or a long run of them would be read again at each token
            return "", ""
        text, self._held, thinking = "".join((*self._blanks, self._held, text)), "", ""
        self._blanks.clear()
        if self._phase is _Phase.START:
            if tag := next(filter(text.lstrip().startswith, OPENING_TAGS), None):
                self._phase, self._close = _Phase.THINKING, CLOSING_TAGS[tag]
            elif any(tag.startswith(text.lstrip()) for tag in OPENING_TAGS) and not flush:
                self._held, text = text, ""
            else:
                self._phase = _Phase.ANSWER
        if self._phase is _Phase.THINKING:
            before, close, text = text.partition(self._close)
            thinking = before + close
            if close:
                self._phase = _Phase.CLOSED
            elif not flush:
                thinking, self._held = before[: 1 - len(self._close)], before[1 - len(self._close) :]
        if self._phase is _Phase.CLOSED:
            answer = text.lstrip()
            thinking, text = thinking + text[: len(text) - len(answer)], answer
            if answer:
                self._phase = _Phase.ANSWER
        return thinking, text


@dataclass(slots=True)
class ReaderStep:
    """What one step of the stream added."""

    thinking: str  # of a block of reasoning in the content
    answer: str  # the rest of the content
    claims: list[Claim]  # of the answer, complete and with their tokens
    reasoned: list[Claim]  # of the reasoning


class SkimReader:
    """Reads a reply that nothing rates: it only sets the block of reasoning apart."""

    def __init__(self) -> None:
        self._thinking = ThinkingFilter()

    def feed(
        self, content: str, reasoning: str, tokens: Sequence[Token], *, flush: bool = False
    ) -> ReaderStep:
        return ReaderStep(*self._thinking.feed(content, flush=flush), claims=[], reasoned=[])


class ReplyReader:
    """Turns deltas into claims. Logprobs cover the reasoning too, so offsets count it before the answer."""

    def __init__(
        self,
        question: Question,
        marker: str,
        style: Style | None = None,
        *,
        awaits_tokens: bool = True,
        has_tools: bool = False,
    ) -> None:
        self._awaits_tokens = awaits_tokens
        self._has_tools = has_tools
        self._thinking = ThinkingFilter()
        self._aligner = Aligner()
        self._reasoning = _Part(ClaimReader(question, marker), Splitter(), start=0)
        self._answer: _Part | None = None
        self._answer_claims = (
            UnsureReader(question, marker, style) if style else ClaimReader(question, marker)
        )
        self._question = question
        self._unspelled = ""  # reasoning for which no token has come; some servers send none
        self._has_tokens = False
        self._tokens: list[Token] = []  # all of them, since those of a tool call come unlabelled

    def feed(
        self, content: str, reasoning: str, tokens: Sequence[Token], *, flush: bool = False
    ) -> ReaderStep:
        thinking, answer = self._thinking.feed(content, flush=flush)
        aligned = ""
        if self._has_tools:
            self._tokens += tokens
        if self._answer is None:
            self._has_tokens |= bool(thinking or (tokens and (reasoning or not answer)))
            self._unspelled += reasoning + thinking
            if self._has_tokens:
                aligned, self._unspelled = self._unspelled, ""
            self._reasoning.add(aligned, flush=flush or bool(answer))
            if answer:
                start, question = self._reasoning.end, self._question
                splitter = Splitter(start, question.prefill, asks_for_number=question.asks_for_number)
                self._answer = _Part(self._answer_claims, _WithLeaves(splitter, start, question), start)
        if self._answer:
            self._answer.add(answer, flush=flush)
        self._aligner.feed(aligned + answer, tokens, flush=flush or not self._awaits_tokens)
        reasoned = self._reasoning.ready(self._aligner) if self._reasoning.waiting else []
        claims = self._answer.ready(self._aligner) if self._answer and self._answer.waiting else []
        return ReaderStep(thinking, answer, claims, reasoned)

    def arguments(self, calls: Sequence[JsonObject]) -> list[list[Claim]]:
        """The claims of each tool call, once the reply is whole. Their offsets go on from the text's end."""
        spelled, starts = "".join(token.text for token in self._tokens), [0]
        starts += accumulate(len(token.text) for token in self._tokens)
        offset = self._answer.end if self._answer else self._reasoning.end
        at, read = max(0, min(offset, len(spelled)) - MAX_GAP), []
        for number, call in enumerate(calls):
            claims = []
            for piece in JsonSplitter(number).feed(call["function"]["arguments"], flush=True):
                fragment = _fragment_of(piece, offset)
                offset, placed = fragment.end, []
                if piece.leaf and (found := _spelled_at(piece.leaf, spelled, at)):
                    (begin, at), shift = (
                        found,
                        fragment.end - len(piece.leaf.raw) + piece.leaf.is_string - found[0],
                    )
                    own = range(
                        bisect_right(starts, begin) - 1, min(bisect_right(starts, at), len(self._tokens))
                    )
                    placed = [
                        PlacedToken(starts[n] + shift, starts[n + 1] + shift, self._tokens[n], n) for n in own
                    ]
                claims.append(ClaimReader.read(self._answer_claims, fragment, placed))
            read.append(claims)
        return read


def _spelled_at(leaf: Leaf, spelled: str, at: int) -> tuple[int, int] | None:
    """Where the tokens spell a value, after its key. Each family of models has a syntax of its own."""
    window = spelled[at : at + _SEARCHED + len(leaf.raw)]
    after = (
        max(0, window.find(leaf.key)) + len(leaf.key)
        if leaf.path and not isinstance(leaf.path[-1], int) and leaf.key in window and not leaf.is_key
        else 0
    )
    for text in (leaf.raw.strip('"'), str(leaf.value)):
        if text and (begin := window.find(text, after)) >= 0:
            return at + begin, at + begin + len(text)
    return None


def _fragment_of(piece: Piece, start: int, like: Fragment | None = None) -> Fragment:
    closer, for_program = (like.closer, like.for_program) if like else ("", False)
    return Fragment(
        start, piece.text, BlockKind.JSON, 0, False, closer, for_program, piece.leaf, piece.ends_value
    )


class _WithLeaves:
    """A splitter that cuts JSON at its leaves."""

    def __init__(self, splitter: Splitter, start: int, question: Question) -> None:
        self._splitter = splitter
        self._json = JsonSplitter()
        self._prefill = question.prefill
        self._last: Fragment | None = None  # of the JSON that is open
        self._start = start
        self._is_all_json: bool | None = (
            None if question.forces_json else False
        )  # an engine may ignore the format
        self._blank = ""

    def feed(self, text: str, *, flush: bool = False) -> list[Fragment]:
        if self._is_all_json is None:
            if not (text.strip() or flush):
                self._blank += text
                return []
            text, self._is_all_json = self._blank + text, text.lstrip()[:1] in tuple('{["-0123456789tfn')
        if self._is_all_json:  # so a value need not wait for its line's end
            return self._leaves(text, flush=flush)
        fragments = []
        for fragment in self._splitter.feed(text, flush=flush):
            if self._prefill and fragment.kind is BlockKind.JSON:
                self._json = JsonSplitter.after(self._prefill)
            self._prefill = ""
            if fragment.kind is BlockKind.JSON:
                self._start, self._last = self._start if self._json.is_open else fragment.start, fragment
                fragments += self._leaves(fragment.text, flush=False)
            else:
                fragments += [*self._leaves("", flush=True), fragment] if self._json.is_open else [fragment]
        return fragments + self._leaves("", flush=True) if flush and self._json.is_open else fragments

    def _leaves(self, text: str, *, flush: bool) -> list[Fragment]:
        fragments = []
        for piece in self._json.feed(text, flush=flush):
            fragment = _fragment_of(piece, self._start, self._last)
            is_prose = self._is_all_json and not piece.leaf and _WORDS_AFTER_JSON.fullmatch(piece.text)
            fragments.append(replace(fragment, kind=BlockKind.PROSE) if is_prose else fragment)
            self._start = fragment.end
        return fragments


class _Part:
    def __init__(self, reader: ClaimReader, splitter: "Splitter | _WithLeaves", start: int) -> None:
        self._reader = reader
        self._splitter = splitter
        self.waiting: deque[Fragment] = deque()  # for their tokens
        self.end = start

    def add(self, text: str, *, flush: bool) -> None:
        if text or flush:
            self.end += len(text)
            self.waiting += self._splitter.feed(text, flush=flush)

    def ready(self, aligner: Aligner) -> list[Claim]:
        claims = []
        while self.waiting and self.waiting[0].end <= aligner.settled:
            fragment = self.waiting.popleft()
            claims.append(self._reader.read(fragment, aligner.take(fragment.end)))
        return claims


class UnsureReader(ClaimReader):
    """Adds a HALT adapter's doubt to each claim. None has more confidence than one before it: once a reply
    is under way, the adapter no longer shows what it doubted at the start."""

    def __init__(self, question: Question, marker: str, style: Style) -> None:
        super().__init__(question, marker)
        self._tags = style == "add_on"
        self._carried = Unsure(1.0)

    def read(self, fragment: Fragment, tokens: Sequence[PlacedToken]) -> Claim:
        text = fragment.text
        if fragment.kind is not BlockKind.JSON and (phrase := abstention_in(text, fragment.lead)):
            doubt = probability_of(ABSTENTION, _from(fragment, tokens, phrase[0])) if tokens else 1
            return Claim(fragment, tokens, unsure=Unsure(1 - doubt, "stop"))
        if self._tags and UNSURE_TAG in text:
            blanked = replace(fragment, text=text.replace(UNSURE_TAG, " " * len(UNSURE_TAG)))
            claim = replace(super().read(blanked, tokens), fragment=fragment)
            claim = replace(claim, spans=[claim.whole()]) if claim.words and not claim.spans else claim
            doubt = (
                probability_of(UNSURE_TAG, _from(fragment, tokens, text.index(UNSURE_TAG))) if tokens else 1
            )
            own = Unsure(1 - doubt, "tag")
        else:
            claim, own = super().read(fragment, tokens), self._at_start(fragment, tokens)
        did = self._carried.did if own.did == "answer" else own.did
        unsure = Unsure(min(own.confidence, self._carried.confidence), did)
        # What the adapter did before "Here is the code:" is about the claim that follows.
        self._carried = Unsure(unsure.confidence) if claim.spans and not claim.is_lead_in else unsure
        return replace(claim, unsure=unsure)

    def _at_start(self, fragment: Fragment, tokens: Sequence[PlacedToken]) -> Unsure:
        # The next fragment's first token can start with this one's last space.
        own = [placed.token for placed in tokens if placed.end <= fragment.end]
        if resumed := [token.resumed_at for token in own if token.resumed_at is not None]:
            return Unsure(min(resumed), "resume")
        indent = len(fragment.text) - len(fragment.text.lstrip())
        starts = {indent, max(indent, fragment.lead)} if fragment.text.strip() else set()
        phrase = UNSURE_TAG if self._tags else ABSTENTION
        return Unsure(max(0, 1 - sum(probability_of(phrase, _from(fragment, tokens, at)) for at in starts)))


def _from(fragment: Fragment, tokens: Sequence[PlacedToken], at: int) -> list[Token]:
    return [placed.token for placed in tokens if placed.end > fragment.start + at]
