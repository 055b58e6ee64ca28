"""Cuts what a request says into statements.

A statement is a sentence, a cell of a table or a leaf of JSON. Each has a context, which says what it is
about where it does not say so itself: its heading, its row and column, or its keys.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import sentencex

from demur.text.markup import spelled_out
from demur.text.terms import Term, terms_in
from demur.text.values import Value

_MAX_STATEMENT = 600  # characters
_MAX_CONTEXT = 200  # characters of a heading, a key or a row's name, which many statements repeat
_WINDOW = 4_000  # characters that are split at once: with unclosed quotes, the splitter's time is quadratic
_JSON_OPENING = re.compile(r"""(?m)(?:^|(?<=[:>]))[ \t]*+(?=(?:\[\s*+){0,8}+\{\s*+["'])""")
_JSON_TOKEN = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[{}\[\],:]|[^\s{}\[\],:]++""")
_TRUTHS = {"true": True, "false": False, "no": False, "none": None, "null": None, "": None}
_NAMING_KEYS = re.compile(
    r"(?i)name|title|^id$|_id$|sku|type|^(?:plan|product|item|city|day|date|code|label)$"
)
_LINE = re.compile(r"[^\n]++")
_TAG = re.compile(r"</?[a-zA-Z_][\w:-]*+(?:\s[^<>]{0,400}+)?/?>")
# An empty cell keeps its place, or the later ones would fall under the wrong columns.
_CELLS = {mark: re.compile(f"(?<![^{mark}])[^{mark}]*+") for mark in "|\t;,"}
_RULE = re.compile(r"[-=_*|:+ \t\r]*+")
_STOP = re.compile(r"[.!?。！？]\s*+\S")
_PIECE = re.compile(rf"\S(?:.{{0,{_MAX_STATEMENT}}}(?<=\S)(?!\S)|.{{{_MAX_STATEMENT}}}|)")
_HEADING = re.compile(r"\s*+(?:#{1,6} .*|[^.!?|]{1,80}:\W*+|\W{0,2}[^\W\d][^.!?|:\d]{0,60}+)")
_ITEM = re.compile(r"\s*+(?:[-*+•]|\d{1,3}[.)]) ")
_SHORT_MINUTES = re.compile(r"\b(\d\d?):(\d)\b")  # as programs write them
_CLAUSE_BREAK = re.compile(
    r"[;()]|,(?!\d| \d{4}\b)|[，；、]| [-–—] "
    r"|\s(?=(?:and|but|while|whereas|or|und|aber|y|pero|et|mais|и|а)\s)"
)


@dataclass(frozen=True, slots=True)
class Passage:
    """A stretch of the request. It stands in a message, or else it is one of the request's documents."""

    text: str
    message: int | None = None
    document: int | None = None
    start: int = 0


class Quotation(NamedTuple):
    place: dict[str, int]  # in the request, as the report gives it
    text: str


@dataclass(slots=True)
class Statement:
    passage: Passage
    start: int  # in the passage
    end: int
    text: str
    context: str = ""
    group: int = 0  # the same for the sentences of a line, the cells of a row and the leaves of an object
    key: str = ""  # in JSON, or a cell's column
    truth: bool | None = True  # False for a JSON leaf that is false, and None for one that is null
    roots: Sequence[str] = ()
    context_roots: frozenset[str] = frozenset()
    values: Sequence[Value] = ()
    _terms: list[Term] | None = field(default=None, repr=False)
    _clauses: list[int] | None = field(default=None, repr=False)

    def evidence(self) -> Quotation:
        passage = self.passage
        where = (
            {"document": passage.document or 0} if passage.message is None else {"message": passage.message}
        )
        return Quotation(
            where | {"start": passage.start + self.start, "end": passage.start + self.end}, self.in_full()
        )

    def terms(self, language: str) -> list[Term]:
        if self._terms is None:
            self._terms = terms_in(self.text, language)
        return self._terms

    def clauses(self) -> list[int]:
        if self._clauses is None:
            self._clauses = clause_starts(self.text)
        return self._clauses

    def in_full(self) -> str:
        """As a sentence that can stand alone."""
        return f"{self.context}: {self.text}" if self.key else self.text


def clause_starts(text: str) -> list[int]:
    return [0, *(found.end() for found in _CLAUSE_BREAK.finditer(text))]


def statements_in(passage: Passage) -> Iterator[Statement]:
    text, at = passage.text, 0
    while opening := _JSON_OPENING.search(text, at):
        yield from _in_prose(passage, at, opening.end())
        leaves, at = _in_json(passage, opening.end())
        yield from leaves
    yield from _in_prose(passage, at, len(text))


def _in_prose(passage: Passage, start: int, end: int) -> Iterator[Statement]:
    heading, header, mark = "", list[str](), ""
    plain = _TAG.sub(_untagged, passage.text[start:end])
    lines = [line for line in _LINE.finditer(plain) if not _RULE.fullmatch(line[0])]
    for line, following in zip(lines, [*lines[1:], None], strict=False):
        text = line[0]
        if not (mark and _is_row(text, mark, len(header))):
            mark = next(
                (each for each in _CELLS if following and _starts_table(text, following[0], each)), ""
            )
            header = [_as_context(cell[0]) for cell in _cells(text, mark)] if mark else []
        else:
            columns = zip(header, _cells(text, mark), strict=True)
            cells = [(column, cell) for column, cell in columns if cell[0].strip()]
            row = _as_context(cells[0][1][0]) if cells else ""
            for column, cell in cells:
                context = f"{heading} {row} {column}".strip()
                for at, part in _sentences(cell[0]) if len(cell[0]) > _MAX_STATEMENT else [(0, cell[0])]:
                    begin = start + line.start() + cell.start() + at
                    yield Statement(passage, begin, begin + len(part), part, context, line.start(), column)
            continue
        # An item's label, as in "Team plan: ...", is the subject of all its sentences.
        label = text.partition(": ")[0] if ": " in text[:60] else ""
        for at, sentence in _sentences(text):
            begin = start + line.start() + at
            context = f"{heading} {label}".strip() if at else heading
            yield Statement(passage, begin, begin + len(sentence), sentence, context, line.start())
        if (
            _HEADING.fullmatch(text)
            and not (_ITEM.match(text) and not text.rstrip().endswith(":"))
            and not mark
        ):
            heading = _as_context(text.strip(" #*:"))


def _as_context(text: str) -> str:
    return text.strip()[:_MAX_CONTEXT]


def _untagged(tag: re.Match[str]) -> str:
    """As long as the tag. Of its attributes, names and titles stay, on a line of their own."""
    names = " ".join(re.findall(r'="((?:[^\w"\n]|\d)*+[^\W\d][^"\n]*+)"', tag[0]))
    is_inline = tag[0].strip("</>") in ("b", "i", "em", "strong", "u", "span", "code", "a")
    return " " * len(tag[0]) if is_inline else f"\n{names}".ljust(len(tag[0]) - 1) + "\n"


def _cells(line: str, mark: str) -> list[re.Match[str]]:
    cells = list(_CELLS[mark].finditer(line))
    if mark != "|":
        return cells
    # Markdown's outer bars are optional.
    return cells[not cells[0][0].strip() : len(cells) - (not cells[-1][0].strip())]


def _starts_table(line: str, following: str, mark: str) -> bool:
    cells = [cell[0] for cell in _cells(line, mark)] if mark in line else []
    is_terse = mark in "|\t" or not any(cell.startswith(" ") or len(cell) > 30 for cell in cells)
    return sum(bool(cell.strip()) for cell in cells) > 1 and is_terse and _is_row(following, mark, len(cells))


def _is_row(line: str, mark: str, width: int) -> bool:
    return mark in line and len(_cells(line, mark)) == width


def _sentences(line: str) -> Iterator[tuple[int, str]]:
    start = 0
    while start < len(line):
        found = list(_pieces(line[start : start + _WINDOW]))
        # The window's end may cut its last one short, so the next window begins there.
        is_cut = start + _WINDOW < len(line) and found and found[-1][0]
        step = found.pop()[0] if is_cut else _WINDOW
        yield from ((start + at, sentence) for at, sentence in found)
        start += step


def _pieces(text: str) -> Iterator[tuple[int, str]]:
    at = 0
    for sentence in sentencex.segment("en", text) if _STOP.search(text) else [text]:
        at = max(at, text.find(sentence, at))
        yield from ((at + piece.start(), piece[0]) for piece in _PIECE.finditer(sentence))
        at += len(sentence)


@dataclass(slots=True)
class _Container:
    keys: str  # that lead to it
    first: int = 0  # the place of its first leaf
    names: list[str] = field(default_factory=list)  # of the thing that it describes
    key: str = ""
    start: int = 0


def _in_json(passage: Passage, start: int) -> tuple[list[Statement], int]:
    """Its leaves, and where it ends. Python's way to write it is read too, and so is JSON that breaks off."""
    stack, leaves, end, last = [_Container("")], list[Statement](), len(passage.text), None
    for token in _JSON_TOKEN.finditer(passage.text, start):
        inner = stack[-1]
        if token[0] in "{[":
            stack.append(
                _Container(f"{inner.keys} {inner.key}"[-_MAX_CONTEXT:], len(leaves), start=token.start())
            )
        elif token[0] == ":":
            inner.key = spelled_out(_as_context(_decoded(last[0]))) if last else ""
            last = None
        elif token[0] in ",]}":
            if last:
                leaves += _leaves(passage, last, inner)
                if _NAMING_KEYS.search(inner.key.replace(" ", "_")) and len(last[0]) < 60:
                    inner.names.append(_decoded(last[0]))
            last = None
            if token[0] != ",":
                _close(stack, leaves)
            if len(stack) == 1:
                end = token.end()
                break
        elif last:  # two values in a row: a retriever's chunk ended in the JSON, and prose follows
            break
        else:
            last = token
    while len(stack) > 1:
        _close(stack, leaves)
    return leaves, last.start() if last else end


def _close(stack: list[_Container], leaves: list[Statement]) -> None:
    inner = stack.pop()
    if inner.names and len(stack) < 8:
        names = " ".join(inner.names[:3])
        for leaf in leaves[inner.first :]:
            leaf.context = f"{names} {leaf.context}"


def _leaves(passage: Passage, token: re.Match[str], inner: _Container) -> Iterator[Statement]:
    text, key = _SHORT_MINUTES.sub(r"\1:0\2", _decoded(token[0])), inner.key or inner.keys.rpartition("  ")[2]
    context = f"{inner.keys} {inner.key} {inner.key.replace(' ', '')}".strip()
    truth = _TRUTHS.get(text.lower(), True)
    for _, sentence in (
        each for line in text.splitlines() or [""] for each in list(_sentences(line)) or [(0, "")]
    ):
        yield Statement(passage, *token.span(), sentence, context, inner.start, key or " ", truth)


def _decoded(token: str) -> str:
    if token[0] == '"':
        with suppress(ValueError):
            # An escape may spell half of a surrogate pair, which the sentence splitter refuses.
            return str(json.loads(token, strict=False)).encode(errors="replace").decode()
    return token[1:-1].replace("\\n", "\n").replace("\\'", "'") if token[0] in "'\"" else token
