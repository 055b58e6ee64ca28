"""Cuts JSON into fragments as it streams, so that each ends with one leaf.

Joined, the fragments are the text, and they do not depend on how the stream was cut. Nothing is refused: what
is not JSON, such as a comment, passes as part of the syntax before the next leaf.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from demur.text.lexicon import is_everyday

MAX_DEPTH = 200  # deeper leaves are still checked, under the path of their ancestor at this depth

JsonPath = tuple[str | int, ...]
Scalar = str | int | float | bool | None

_TOKEN = re.compile(r"""["{}\[\],:]|(?:-?\d|(?<!\w)(?:true|false|null|True|False|None))[\w.+-]*+""")
_STRING_PART = re.compile(r'(?:[^"\\]++|\\.)*+', re.DOTALL)
_CHARACTER = re.compile(r"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\u[0-9a-fA-F]{4}|\\.|.", re.DOTALL)
_WORD_SO_FAR = re.compile(r"(?<![\w.+-])[\w.+-]++\Z")
_KEY_OR_FENCE = re.compile(r'"(?:[^"\\]++|\\.)*+(?:"\s*+:|"?\s*+\Z)|(?:```|~~~)\w*+', re.DOTALL)
_CONSTANTS: dict[str, Scalar] = {"True": True, "False": False, "None": None}


@dataclass(frozen=True)
class Leaf:
    path: JsonPath
    raw: str  # as it is written. It ends its fragment.
    is_key: bool = False  # one that holds a name or a number, and so may be a claim
    is_whole: bool = True  # or else the reply broke off in it
    call: int | None = None  # the index of the tool call whose argument it is

    @property
    def is_string(self) -> bool:
        return self.raw.startswith('"')

    @property
    def key(self) -> str:
        return next((step for step in reversed(self.path) if isinstance(step, str)), "")

    @cached_property
    def value(self) -> Scalar:
        if self.is_string:
            return "".join(map(_decoded, _CHARACTER.findall(self._body))) if "\\" in self.raw else self._body
        with suppress(ValueError):
            return _CONSTANTS[self.raw] if self.raw in _CONSTANTS else json.loads(self.raw)
        return self.raw

    def place(self, at: int) -> int:
        """Where a character of a string's value stands in `raw`."""
        return 1 + (self._starts[at] if "\\" in self.raw else at)

    @cached_property
    def _starts(self) -> list[int]:
        return [*(each.start() for each in _CHARACTER.finditer(self._body)), len(self._body)]

    @property
    def _body(self) -> str:
        return self.raw[1:-1] if self.is_whole else self.raw[1:]


@dataclass(frozen=True, slots=True)
class Piece:
    text: str
    leaf: Leaf | None = None
    ends_value: bool = False  # the outermost one


def pointer(path: JsonPath) -> str:
    return "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path)


def leaves_in(text: str) -> list[Leaf]:
    return [piece.leaf for piece in JsonSplitter().feed(text, flush=True) if piece.leaf]


def has_stray_words(text: str, leaf: Leaf | None) -> bool:
    """Whether a piece has words that are no key and no leaf, as in a comment. Nothing rates those."""
    return bool(re.search(r"\w", _KEY_OR_FENCE.sub("", text.removesuffix(leaf.raw) if leaf else text)))


class JsonSplitter:
    def __init__(self, call: int | None = None) -> None:
        self._call = call
        self._syntax: list[str] = []  # since the last piece
        self._string: list[str] | None = None  # the parts of one that is open
        self._rest = ""  # a word or an escape that may go on
        self._path: list[str | int] = []  # a step for each open container
        self._awaits_key = False
        self._is_half_read = False  # the open string began in a prefill

    @classmethod
    def after(cls, prefill: str) -> "JsonSplitter":
        """For a reply that goes on from JSON that the request began."""
        splitter = cls()
        deque(splitter.feed(re.sub(r"\A[^{\[]*+", "", prefill.rpartition("```")[2])), maxlen=0)
        if not splitter._path:
            return cls()
        splitter._syntax, splitter._rest = [], ""
        if splitter._string is not None:
            splitter._string, splitter._is_half_read = [], True
        return splitter

    @property
    def is_open(self) -> bool:
        return bool(self._path or self._string or any(self._syntax) or self._rest)

    def feed(self, text: str, *, flush: bool = False) -> Iterator[Piece]:
        """With `flush`, the JSON ends here, whole or not."""
        text, self._rest, at = self._rest + text, "", 0
        while at < len(text):
            if self._string is not None:
                part = _STRING_PART.match(text, at)
                assert part
                self._string.append(part[0])
                at = part.end()
                if not text.startswith('"', at):
                    self._rest = text[at:]
                    break
                at += 1
                yield from self._string_ends('"')
                continue
            token = _TOKEN.search(text, at)
            if not flush and (not token or (token.end() == len(text) and token[0][-1] not in '"{}[],:')):
                word = _WORD_SO_FAR.search(text, max(at, len(text) - 400))
                held = min((found.start() for found in (word, token) if found), default=len(text))
                self._syntax.append(text[at:held])
                self._rest = text[held:]
                break
            self._syntax.append(text[at : token.start() if token else len(text)])
            at = token.end() if token else len(text)
            yield from self._read(token[0]) if token else ()
        if flush:
            if self._string is not None:
                yield from self._string_ends(self._rest, is_whole=False)
            if any(self._syntax) or self._path:
                yield self._piece(ends_value=True)
            self._rest, self._path, self._awaits_key = "", [], False

    def _read(self, token: str) -> Iterator[Piece]:
        if token == '"':
            self._string = [token]
        elif token not in "{}[],:":
            yield self._piece(Leaf(self._here(), token, call=self._call), ends_value=not self._path)
        else:
            self._syntax.append(token)
            if token in "{[":
                self._path.append("" if token == "{" else 0)
            elif token in "}]" and self._path:
                self._path.pop()
                yield from [self._piece(ends_value=True)] if not self._path else ()
            elif token == "," and self._path and isinstance(index := self._path[-1], int):
                self._path[-1] = index + 1
            self._awaits_key = token in "{," and bool(self._path) and isinstance(self._path[-1], str)

    def _string_ends(self, end: str, *, is_whole: bool = True) -> Iterator[Piece]:
        raw, self._string = "".join([*(self._string or ()), end]), None
        if self._is_half_read:
            self._is_half_read = self._awaits_key = False
            self._syntax.append(raw)
            return
        if not self._awaits_key:
            yield self._piece(Leaf(self._here(), raw, False, is_whole, self._call), ends_value=not self._path)
            return
        key = self._path[-1] = str(Leaf((), raw, is_whole=is_whole).value)
        self._awaits_key = False
        if _may_be_a_claim(key):
            yield self._piece(Leaf(self._here(), raw, True, is_whole, self._call))
        else:
            self._syntax.append(raw)

    def _here(self) -> JsonPath:
        return tuple(self._path[:MAX_DEPTH])

    def _piece(self, leaf: Leaf | None = None, *, ends_value: bool = False) -> Piece:
        text, self._syntax = "".join(self._syntax) + (leaf.raw if leaf else ""), []
        return Piece(text, leaf, ends_value)


def _decoded(character: str) -> str:
    """Always one character, so that offsets hold."""
    if len(character) == 1:
        return character
    with suppress(ValueError):
        decoded = str(json.loads(f'"{character}"'))
        return decoded if not "\ud800" <= decoded <= "\udfff" else "\ufffd"
    return character[-1]


def _may_be_a_claim(key: str) -> bool:
    names = re.findall(r"(?<![^\s(])[^\W\d_a-z][^\W\d_A-Z]{2,}+(?![^\s,.)])", key)
    return bool(re.search(r"\d{3}", key)) or not all(is_everyday(name.lower()) for name in names)
