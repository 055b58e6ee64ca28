"""Finds a name or a term again, in another spelling or inflection."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import regex

from demur.text.languages import HAN, RUNS_TOGETHER, folded, language_of, stem_of, without_clitics
from demur.text.lexicon import Role, english_role
from demur.text.value_reader import read_values
from demur.text.values import Value, ValueKind
from demur.text.words import Word

Item = TypeVar("Item")

_PART = regex.compile(r"\p{Lu}?[\p{Ll}\p{M}]++|\p{Lu}++(?!\p{Ll})|[\p{L}\p{M}]++")
_LONGEST_ENDING = 5
_DERIVED = re.compile(r"[aeoy]s?|s|i?a?ns?|i?sh|e?se|e?sque")  # Paris, Parisian; not Frank, Frankly
_MAX_WORDS = 12
_TOKEN = regex.compile(
    rf"{RUNS_TOGETHER.pattern}|(?:(?!{RUNS_TOGETHER.pattern})[\p{{L}}\p{{M}}\p{{N}}])++(?:\+\+|#)?"
)


class _Entry(NamedTuple, Generic[Item]):
    item: Item
    needs_capital: bool


class PhraseIndex(Generic[Item]):
    """Phrases, each with an item. A search takes the same time however many there are."""

    def __init__(self) -> None:
        self._phrases: dict[tuple[str, ...], _Entry[Item]] = {}
        self._lengths: dict[str, set[int]] = defaultdict(set)  # of the phrases that start with a stem
        self._roots: dict[str, Item] = {}  # of names, which other languages give endings
        self._runs: dict[str, Item] = {}  # in scripts that write words together
        self._run_lengths: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._phrases or self._runs)

    def add(self, words: Sequence[Word], item: Item) -> None:
        if len(words) == 1 and RUNS_TOGETHER.match(words[0].text):
            self._add_run(words[0].text, item)
            return
        parts = [part for word in words for part in parts_of(word)]
        if not 0 < len(parts) <= _MAX_WORDS:
            return
        first, *rest = parts
        is_name = len(parts) == 1 and first.text[0].isupper()
        needs_capital = is_name and first.role is Role.NAME and english_role(first.text.lower()) is not None
        for stem in without_clitics(first.stem):
            self._phrases.setdefault((stem, *(part.stem for part in rest)), _Entry(item, needs_capital))
            self._lengths[stem].add(len(parts))
        if is_name and len(name := folded(first.text)) > 3:
            self._roots.setdefault(name[:-1] if len(name) > 4 and name[-1] in "aeoyаяй" else name, item)

    def find(self, words: Sequence[Word], language: str) -> Iterator[tuple[int, int, Item]]:
        """Where each known phrase starts and ends. In a link or a compound, that is a part of a word."""
        parts = [part for word in words if word.role is not Role.MARKUP for part in parts_of(word)]
        for at, part in enumerate(parts):
            for stem in (part.stem,) if part.stem.isascii() else without_clitics(part.stem):
                for length in self._lengths.get(stem, ()):
                    phrase = parts[at : at + length]
                    entry = self._phrases.get((stem, *(later.stem for later in phrase[1:])))
                    if entry and not (
                        entry.needs_capital and part.text.islower() and part.role is not Role.LINK
                    ):
                        yield part.start, phrase[-1].end, entry.item
            if self._roots and part.text[0].isupper():
                yield from self._inflected(part, language)
        if self._runs:
            yield from self._in_runs(parts)

    def _add_run(self, text: str, item: Item) -> None:
        # Where a Chinese word was cut is a guess, so any two of its characters tell.
        runs = [text[at : at + 2] for at in range(len(text) - 1)] if HAN.match(text) else [text]
        for run in (run for run in runs if len(run) > 1):
            self._runs.setdefault(run, item)
            self._run_lengths.add(len(run))

    def _inflected(self, part: Word, language: str) -> Iterator[tuple[int, int, Item]]:
        name = folded(part.text)
        for cut in range(max(4, len(name) - _LONGEST_ENDING), len(name)):
            if name[:cut] in self._roots and (language != "en" or _DERIVED.fullmatch(name, cut)):
                yield part.start, part.end, self._roots[name[:cut]]

    def _in_runs(self, parts: Sequence[Word]) -> Iterator[tuple[int, int, Item]]:
        characters = {part.start + at: each for part in parts for at, each in enumerate(part.text)}
        text = "".join(characters.get(at, " ") for at in range(parts[-1].end if parts else 0))
        for start in characters:
            for length in self._run_lengths:
                if (run := text[start : start + length]) in self._runs:
                    yield start, start + len(run), self._runs[run]


def parts_of(word: Word) -> list[Word]:
    """The words within a link, code, or a compound such as "Kerouac-like"."""
    if word.text.isalpha() or word.value or word.role is Role.FORMULA:
        return [word]
    return [
        Word(word.start + part.start(), word.start + part.end(), part[0], word.role, word.in_title)
        for part in _PART.finditer(word.text)
    ]


def canonical(text: str, language: str | None = None) -> list[str]:
    """The text as words that are equal wherever their values or their stems are."""
    words, at = [], 0
    for value in read_values(text, language or language_of(text)):
        words += [*map(stem_of, _TOKEN.findall(text, at, value.start)), *_canonical_words(text, value)]
        at = value.end
    return words + list(map(stem_of, _TOKEN.findall(text, at)))


def _canonical_words(text: str, value: Value) -> list[str]:
    """A value as words, so ordered that one that says less, such as "July 1776", is a run of them."""
    reading = value.readings[0]
    if value.kind is ValueKind.DATE:
        year, month, day = reading.split("/")
        return list(filter(None, (day, f"/{month}/", year)))
    has_its_noun = value.unit and stem_of(text[value.start : value.end].split()[-1]) == value.unit
    return [reading, value.unit] if value.is_measure or has_its_noun else [reading]
