"""A choice's tokens with their probabilities, and where they stand in its text.

The text is the truth. Tokens may run ahead of it or behind, be missing, or spell things that the text lacks:
special tokens, tool calls, the rest of a stop string. No placement is made until more input could not change
it, so the result does not depend on how the stream was cut.
"""

import math
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

_SPECIAL = re.compile(r"<[^\s<>]+>|\[/?[A-Z_]+\]")

MAX_GAP = 40  # characters without a token, past which text and tokens do not find each other again
_ANCHOR = 10  # characters that must agree after a mismatch
_UNSPELLED = re.compile(r"[\s\ufffd]*")  # parsers strip whitespace, and U+FFFD has an empty token


class Rival(NamedTuple):
    """An entry of a token's top list, which may be the token itself."""

    text: str
    logprob: float


@dataclass(slots=True)
class Token:
    """A generated token. `text` is empty for a piece of a character that a later token completes."""

    text: str
    logprob: float
    rivals: tuple[Rival, ...] = ()
    resumed_at: float | None = None  # the confidence of an adapter that had abstained in this token's place

    @property
    def probability(self) -> float:
        return math.exp(self.logprob)


def is_special(spelling: str) -> bool:
    """Whether a token looks like `<|im_end|>` or `[/INST]`."""
    return bool(_SPECIAL.fullmatch(spelling))


def is_wordless(spelling: str) -> bool:
    return is_special(spelling) or not any(map(str.isalnum, spelling))


class PlacedToken(NamedTuple):
    start: int
    end: int
    token: Token
    number: int  # its position among all of the choice's tokens


class Aligner:
    def __init__(self) -> None:
        self._text = ""
        self._offset = 0  # of `_text` in the whole text
        self._at = 0  # in `_text`; all before it is settled
        self._unspelled_to = 0  # in the whole text, so that a long run is read once
        self._waiting: deque[tuple[int, Token]] = deque()
        self._pieces: list[tuple[int, Token]] = []  # of a character that the next token completes
        self._placed: deque[PlacedToken] = deque()
        self._count = 0

    @property
    def settled(self) -> int:
        """The offset in the text before which all tokens are placed."""
        return self._offset + self._at

    def feed(self, text: str, tokens: Sequence[Token], *, flush: bool = False) -> None:
        """Takes more text and tokens. With `flush`, it settles all text so far with the tokens so far."""
        is_in_step = not (self._waiting or self._pieces) and self._at == len(self._text)
        if is_in_step and len(tokens) == 1 and text and tokens[0].text == text:  # as nearly always
            start = self._offset + self._at
            self._offset += len(text)
            self._placed.append(PlacedToken(start, start + len(text), tokens[0], self._count))
            self._count += 1
            return
        self._text, self._offset, self._at = self._text[self._at :] + text, self.settled, 0
        for token in tokens:
            self._waiting.append((self._count, token))
            self._count += 1
        while self._waiting and self._at < len(self._text) and self._step(flush):
            pass
        if flush:
            self._at = len(self._text)

    def take(self, end: int) -> list[PlacedToken]:
        """The tokens that start before `end`. One that reaches past it is returned again next time."""
        taken = []
        while self._placed and self._placed[0].start < end:
            taken.append(self._placed.popleft())
        self._placed.extendleft(placed for placed in reversed(taken) if placed.end > end)
        return taken

    def _step(self, flush: bool) -> bool:
        spelling = self._waiting[0][1].text
        if not spelling:
            self._pieces.append(self._waiting.popleft())
            return True
        if self._text.startswith(spelling, self._at):
            self._place(self._at, self._at + len(spelling))
            return True
        unspelled = _UNSPELLED.match(self._text, max(self._at, self._unspelled_to - self._offset))
        assert unspelled
        self._unspelled_to = self._offset + unspelled.end()
        for start, wanted in ((self._at, spelling), (unspelled.end(), spelling.strip())):
            found = self._text[start : start + len(wanted)]
            if wanted.startswith(found):
                if found != wanted and not flush:
                    return False
                self._place(start, start + len(found))
                return True
        if is_special(spelling):
            self._skip()
            return True
        return self._find_again(flush)

    def _find_again(self, flush: bool) -> bool:
        """Skips text if the next tokens turn up a little further on, and otherwise skips one token."""
        window = self._text[self._at : self._at + MAX_GAP + _ANCHOR]
        anchor = ""
        for _, token in self._waiting:
            anchor = (anchor + ("" if is_special(token.text) else token.text)).lstrip()
            if len(anchor) >= _ANCHOR:
                break
        if not flush and (len(anchor) < _ANCHOR or len(window) < MAX_GAP + _ANCHOR):
            return False
        gap = window.find(anchor[:_ANCHOR].rstrip())
        if gap > 0:
            self._at += gap
        else:
            self._skip()
        return True

    def _place(self, start: int, end: int) -> None:
        self._pieces.append(self._waiting.popleft())
        if end > start:
            for number, token in self._pieces:
                self._placed.append(PlacedToken(self._offset + start, self._offset + end, token, number))
            self._at = end
        self._pieces.clear()

    def _skip(self) -> None:
        self._waiting.popleft()
        self._pieces.clear()
