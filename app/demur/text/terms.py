"""The words that carry content, as roots that can be compared, with their synonyms and opposites."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import regex

from demur.core.files import shipped_folder
from demur.text.languages import RUNS_TOGETHER, folded, is_function_word, root_of, stem_of
from demur.text.lexicon import FOREIGN_NEGATIONS, Role, english_role

# Scripts with no spaces are compared by pairs of characters, which needs no dictionary.
_TOKEN = regex.compile(
    rf"(?P<run>{RUNS_TOGETHER.pattern}++)|(?:(?!{RUNS_TOGETHER.pattern})[\p{{L}}\p{{M}}\d])++(?:['’]\p{{L}}++)?"
)
_ASCII_TOKEN = re.compile(r"[A-Za-z0-9]++(?:'[A-Za-z]++)?")
_HIRAGANA = regex.compile(r"\p{Hiragana}++|[的是了在和与]")
_IN_ADDRESSES = {"st": "street", "ave": "avenue", "blvd": "boulevard", "rd": "road", "apt": "apartment"}
_FOREIGN_ROOT = 6  # letters


class Term(NamedTuple):
    start: int
    end: int
    root: str


class _Relations(NamedTuple):
    irregular: dict[str, str]
    synonyms: dict[str, list[str]]  # the groups that each root is in
    opposites: dict[str, list[str]]


def terms_in(text: str, language: str) -> list[Term]:
    return [
        Term(start, end, root) for start, end, word in _tokens(text) if (root := content_root(word, language))
    ]


def roots_in(text: str, language: str) -> list[str]:
    words = _ASCII_TOKEN.findall(text) if text.isascii() else [word for _, _, word in _tokens(text)]
    return [root for word in words if (root := content_root(word, language))]


@lru_cache(maxsize=10_000)
def content_root(word: str, language: str) -> str | None:
    """None for a function word or a negation."""
    is_acronym = word.isupper() and len(word) > 1
    spelling = folded(word).removesuffix("'s")
    if language != "en":
        is_small = is_function_word(word.lower(), language) or word.lower() in FOREIGN_NEGATIONS
        return (
            None if is_small and not word.isdigit() else stem_of(spelling.rpartition("'")[2])[:_FOREIGN_ROOT]
        )
    if english_role(spelling) in (Role.FUNCTION, Role.NEGATION) and not is_acronym:
        return None
    spelling = _IN_ADDRESSES.get(spelling, spelling)
    return root_of(_relations().irregular.get(spelling, spelling))


def synonyms_of(root: str) -> Iterator[str]:
    return (other for group in _relations().synonyms.get(root, ()) for other in group.split())


def opposites_of(root: str) -> list[str]:
    return _relations().opposites.get(root, [])


def _tokens(text: str) -> Iterator[tuple[int, int, str]]:
    if text.isascii():
        yield from ((*found.span(), found[0]) for found in _ASCII_TOKEN.finditer(text))
        return
    for found in _TOKEN.finditer(text):
        start, end = found.span()
        if not found["run"]:
            yield start, end, found[0]
            continue
        run = _HIRAGANA.sub(lambda small: " " * len(small[0]), found[0])
        for piece in re.finditer(r"\S+", run):
            for at in range(start + piece.start(), start + max(piece.start() + 1, piece.end() - 1)):
                pair = text[at : min(at + 2, start + piece.end())]
                yield at, at + len(pair), pair


@cache
def _relations() -> _Relations:
    stored = json.loads((shipped_folder("models") / "support" / "words.json").read_bytes())
    synonyms, opposites = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for group in stored["synonyms"]:
        for root in group.split():
            synonyms[root].append(group)
    for pair in stored["opposites"]:
        one, other = map(str.split, pair.split("|"))
        for roots, against in ((one, other), (other, one)):
            for root in roots:
                opposites[root] += against
    return _Relations(stored["irregular"], dict(synonyms), dict(opposites))
