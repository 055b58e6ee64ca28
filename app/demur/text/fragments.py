"""Cuts a stream of text into fragments: sentences, list items, table rows and lines of code.

Joined, the fragments are the text. None is longer than MAX_FRAGMENT, or crosses a line's end except in a
formula. They do not depend on how the stream was cut.
"""

import re
from dataclasses import dataclass

import sentencex

from demur.text.json_leaves import Leaf
from demur.text.lexicon import ANSWER_PARTICLES
from demur.text.markdown import BlockKind, Blocks
from demur.text.markup import has_open_formula

MAX_FRAGMENT = 400
_LAST_BREAKS = tuple(
    re.compile(f".{{{MAX_FRAGMENT // 2},}}{mark}") for mark in (r"(?:[,;:] |[，、；])", r"\s")
)

# A stop, the marks and citations that close with it, and the next word.
_CANDIDATE = re.compile(
    r"(?P<stop>[.!?।؟])(?:[\"'”’»)\]*_]|\[\^?\d{1,3}\])*+[ \t]++(?=(?P<next>[^\s。！？]++)[\s。！？])"
    r"|[。！？][」』”）*_]*+[ \t]*+(?=[^\s。！？])"
)
_MAY_END = re.compile(r"[.!?।؟。！？\n]")
_JSON_AFTER_PROSE = re.compile(r'[:.] (?=\[?\{ ?"[^"]*+" ?:)')
_PAIRS = (("(", ")"), ("[", "]"), ("“", "”"))
# The sentence after a bare yes or no says the same again, so they stand or fall together.
_BARE_ANSWER = re.compile(rf"\W*+(?:{'|'.join(ANSWER_PARTICLES)})\W*+", re.IGNORECASE)
_GERMAN_ORDINAL = re.compile(r"(?i)\b(?:[ai]m|de[rnms]|[vz][ou]m|zur|seit|ab|bis) \d\d?\. +$")
_ITALIC_MARK = re.compile(r"(?<![*\s])\*(?!\*)|(?<!\*)\*(?![*\s])|\b_|_\b")

Stop = tuple[str, str | None]  # the text up to it, and the next word


@dataclass(slots=True)
class Fragment:
    start: int
    text: str
    kind: BlockKind
    lead: int  # length of the indent and marks before its words
    starts_line: bool
    closer: str  # the line that would close the fence around it
    for_program: bool = False  # it is part of a tool call, or of code in tags
    leaf: Leaf | None = None  # in JSON
    ends_value: bool = False  # the outermost one of JSON

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Splitter:
    def __init__(self, start: int = 0, prefill: str = "", *, asks_for_number: bool = False) -> None:
        """`prefill` is the start of a reply that is being continued, perhaps inside a fence."""
        self._text = ""
        self._start = start - len(prefill)
        self._blocks = Blocks(last_number=-2 if asks_for_number else 0)  # then even "1." may answer
        self._starts_line = True
        self._ruled_out: set[Stop] = set()  # in the open fragment
        self._has_stop = False  # that waits for its next word
        self.feed(prefill, flush=True)

    def feed(self, text: str, *, flush: bool = False) -> list[Fragment]:
        """The fragments that are now complete. With `flush`, the rest is one too."""
        if not (flush or self._has_stop or _MAY_END.search(text)) and len(self._text + text) < MAX_FRAGMENT:
            self._text += text
            return []
        text, at = self._text + text, 0
        fragments = []
        while at < len(text) and (fragment := self._cut(text[at : at + MAX_FRAGMENT], flush)):
            fragments.append(fragment)
            at += len(fragment.text)
        self._text = text[at:]
        judged = [candidate.end() for candidate in _CANDIDATE.finditer(self._text)]
        self._has_stop = bool(_MAY_END.search(self._text, judged[-1] if judged else 0))
        return fragments

    def _cut(self, window: str, flush: bool) -> Fragment | None:
        if not (flush or len(window) == MAX_FRAGMENT or "\n" in window or may_end_sentence(window)):
            return None
        line = window[: window.find("\n") + 1] or window
        blocks = self._blocks.after(line) if self._starts_line else self._blocks
        kind, lead = blocks.kind, blocks.lead if self._starts_line else 0
        ends_line = line.endswith("\n")
        if kind is BlockKind.PROSE:
            line, ends_line = _through_formula(window)
        is_whole = ends_line or (flush and len(line) < MAX_FRAGMENT)
        json = _JSON_AFTER_PROSE.search(line, lead) if kind is BlockKind.PROSE and "{" in line else None
        prose = line[lead : json.end()] + "{ " if json else line[lead:] + ("\n" if is_whole else "")
        if kind is BlockKind.PROSE and (sentence := sentence_end(prose, self._ruled_out)):
            end = lead + sentence
        elif json:
            end = json.end()
        elif is_whole:
            end = len(line)
        elif len(line) == MAX_FRAGMENT:
            end = next((found.end() for mark in _LAST_BREAKS if (found := mark.match(line))), MAX_FRAGMENT)
        else:
            return None
        closer, for_program = blocks.closer, blocks.for_program
        if blocks.program_end:
            blocks, end = blocks.through_program(line[:end])
        elif kind is BlockKind.JSON and not closer:
            blocks, end = blocks.through_json(line[:end])
        fragment = Fragment(
            self._start, line[:end], kind, min(lead, end), self._starts_line, closer, for_program
        )
        self._blocks, self._start = blocks, fragment.end
        self._starts_line = fragment.text.endswith("\n") or bool(json and end == json.end())
        self._ruled_out.clear()
        return fragment


def _through_formula(window: str) -> tuple[str, bool]:
    """The first line, with the next ones while a formula is open, and whether its end has been seen."""
    start = 0
    while end := window.find("\n", start) + 1:
        if not (has_open_formula(window[:end]) and window[start:end].strip()):
            return window[:end], True
        start = end
    return window, False


def may_end_sentence(text: str) -> bool:
    """Whether the text could hold a sentence's end: a quick test, which most tokens fail."""
    return bool(_CANDIDATE.search(text))


def sentence_end(text: str, ruled_out: set[Stop]) -> int | None:
    """Where the second sentence starts, if the text shows that. `ruled_out` saves judging a stop twice."""
    for candidate in _CANDIDATE.finditer(text):
        seen = text[: candidate.end()], candidate["next"]
        if seen not in ruled_out and _ends_sentence(text, candidate):
            return candidate.end()
        ruled_out.add(seen)
    return None


def _ends_sentence(text: str, candidate: re.Match[str]) -> bool:
    sentence = text[: candidate.end()]
    if (candidate["next"] or "").lstrip("[").startswith("Unsure"):
        return True  # a HALT adapter's, even after "vitamin D."
    if _is_open(sentence) or _BARE_ANSWER.fullmatch(sentence) or _GERMAN_ORDINAL.search(sentence[-12:]):
        return False
    if not candidate["stop"]:
        return True
    following = " " + candidate["next"].lstrip("*_")
    parts = sentencex.segment("en", text[: candidate.end("stop")] + following)
    return len(parts) > 1 and len(parts[-1]) < len(following)


def _is_open(text: str) -> bool:
    """Whether a cut here would fall inside emphasis, code, a formula, brackets or a quotation."""
    marks = (text.count("**"), text.count("`"), text.count('"'), len(_ITALIC_MARK.findall(text)))
    is_unpaired = any(count % 2 for count in marks) or any(text.count(a) > text.count(b) for a, b in _PAIRS)
    return is_unpaired or has_open_formula(text)
