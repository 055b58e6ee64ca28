"""Separates a leading `<think>` block from the answer, for servers that leave it in the content."""

from enum import Enum, auto

_OPEN, _CLOSE = "<think>", "</think>"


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

    def feed(self, text: str, *, flush: bool = False) -> tuple[str, str]:
        """The next of the block, with its tags and the whitespace after it, and the next of the answer."""
        if self._phase is _Phase.ANSWER:
            return "", text
        if self._phase is _Phase.START and not (self._held or text.strip() or flush):
            self._blanks.append(text)  # apart, or a long run of them would be read again at each token
            return "", ""
        text, self._held, thinking = "".join((*self._blanks, self._held, text)), "", ""
        self._blanks.clear()
        if self._phase is _Phase.START:
            if text.lstrip().startswith(_OPEN):
                self._phase = _Phase.THINKING
            elif _OPEN.startswith(text.lstrip()) and not flush:
                self._held, text = text, ""
            else:
                self._phase = _Phase.ANSWER
        if self._phase is _Phase.THINKING:
            before, close, text = text.partition(_CLOSE)
            thinking = before + close
            if close:
                self._phase = _Phase.CLOSED
            elif not flush:
                thinking, self._held = before[: 1 - len(_CLOSE)], before[1 - len(_CLOSE) :]
        if self._phase is _Phase.CLOSED:
            answer = text.lstrip()
            thinking, text = thinking + text[: len(text) - len(answer)], answer
            if answer:
                self._phase = _Phase.ANSWER
        return thinking, text
