"""Cuts a stream of text into fragments: sentences, list items, table rows and lines of code.

Joined, the fragments are the text. None crosses a line's end or is longer than MAX_FRAGMENT, and they do not
depend on how the stream was cut.
"""

import re
from dataclasses import dataclass

from demur.text.blocks import Blocks, Kind
from demur.text.sentences import sentence_end

MAX_FRAGMENT = 400
_LAST_BREAKS = tuple(
    re.compile(f".{{{MAX_FRAGMENT // 2},}}{mark}") for mark in (r"(?:[,;:] |[，、；])", r"\s")
)


@dataclass(frozen=True, slots=True)
class Fragment:
    start: int
    text: str
    kind: Kind
    lead: int  # length of the indent and marks before its words
    starts_line: bool
    closer: str  # the line that would close the fence around it

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Splitter:
    def __init__(self, start: int = 0) -> None:
        self._text = ""
        self._start = start
        self._blocks = Blocks()
        self._starts_line = True

    def feed(self, text: str, *, flush: bool = False) -> list[Fragment]:
        """The fragments that are now complete. With `flush`, the rest is one too."""
        text, at = self._text + text, 0
        fragments = []
        while at < len(text) and (fragment := self._cut(text[at : at + MAX_FRAGMENT], flush)):
            fragments.append(fragment)
            at += len(fragment.text)
        self._text = text[at:]
        return fragments

    def _cut(self, window: str, flush: bool) -> Fragment | None:
        line = window[: window.find("\n") + 1] or window
        blocks = self._blocks.after(line) if self._starts_line else self._blocks
        kind, lead = blocks.kind, blocks.lead if self._starts_line else 0
        is_whole = line.endswith("\n") or (flush and len(line) < MAX_FRAGMENT)
        if kind is Kind.PROSE and (sentence := sentence_end(line[lead:] + "\n" * is_whole)):
            end = lead + sentence
        elif is_whole:
            end = len(line)
        elif len(line) == MAX_FRAGMENT:
            end = next((found.end() for mark in _LAST_BREAKS if (found := mark.match(line))), MAX_FRAGMENT)
        else:
            return None
        if kind is Kind.JSON and not blocks.closer:
            blocks, end = blocks.through_json(line[:end])
        fragment = Fragment(self._start, line[:end], kind, min(lead, end), self._starts_line, blocks.closer)
        self._blocks, self._start, self._starts_line = blocks, fragment.end, fragment.text.endswith("\n")
        return fragment
