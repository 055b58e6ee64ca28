"""Finds a request's statements by their words and values."""

import html
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import pairwise

from demur.text.identifiers import addresses_in, spellings_in
from demur.text.languages import language_of
from demur.text.statements import Passage, statements_in
from demur.text.terms import roots_in, synonyms_of
from demur.text.topic import INSTRUCTION
from demur.text.units import with_unit_of
from demur.text.value_reader import read_values
from demur.text.values import Value, ValueKind
from demur.text.vocabulary import vocabulary_of

_MAX_POSTINGS = 200  # statements that are looked at for one word


class StatementIndex:
    def __init__(self, passages: Sequence[Passage]) -> None:
        self.statements = [statement for passage in passages for statement in statements_in(passage)]
        # By the bulk of the text, since the instructions are often in another language than the documents.
        lengths: Counter[str] = Counter()
        for text in [each.text[:300] for each in self.statements[:40] if not each.key][:16]:
            lengths[language_of(text, "")] += 0 if INSTRUCTION.match(text) else len(text)
        self.language = max(filter(None, lengths), key=lengths.__getitem__, default="en")
        self.pairs: set[tuple[str, str]] = set()
        self.truths: dict[str, set[bool | None]] = defaultdict(
            set
        )  # of JSON's flags, by their keys' last words
        self._by_root: dict[str, list[int]] = defaultdict(list)
        self._rarities: dict[str, float] = {}
        self._by_form: dict[str, list[tuple[int, Value]]] = defaultdict(list)
        contexts: dict[str, tuple[frozenset[str], list[Value]]] = {}
        for at, statement in enumerate(self.statements):
            if statement.context not in contexts:
                roots = frozenset(roots_in(statement.context, self.language))
                values = [
                    replace(comparable(each), start=0)
                    for each in read_values(statement.context, self.language)
                ]
                contexts[statement.context] = roots, values
            statement.context_roots, context_values = contexts[statement.context]
            statement.text = html.unescape(statement.text)
            statement.roots = roots_in(statement.text, self.language)
            statement.values = [
                comparable(with_unit_of(statement.key, value))
                for value in read_values(statement.text, self.language)
            ]
            self.pairs.update(pairwise(statement.roots))
            for root in statement.context_roots.union(statement.roots):
                self._by_root[root].append(at)
            for value in (*statement.values, *context_values):
                for form in value.states():
                    self._by_form[form].append((at, value))
            if statement.key and (not statement.truth or statement.text.lower() == "true"):
                words = statement.key.split()
                for root in roots_in(" ".join([*words[-1:], "".join(words[-2:])]), self.language):
                    self.truths[root].add(statement.truth)

    def __contains__(self, root: str) -> bool:
        return root in self._by_root

    @cached_property
    def figures(self) -> set[str]:
        return {run.lstrip("0") for each in self.statements for run in re.findall(r"\d+", each.text)}

    @cached_property
    def openings(self) -> set[str]:
        """The first four letters of each word, and the first capital of each pair, such as a state's code."""
        pairs = (
            pair for each in self.statements for pair in re.findall(r"\b[A-Z]{2}\b(?<![AP]M)", each.text)
        )
        return {root[:4] for root in self._by_root} | {pair[0] for pair in pairs}

    def known_as(self, root: str) -> str | None:
        """The root or a synonym of it, if a statement has one."""
        return root if root in self._by_root else next(filter(self.__contains__, synonyms_of(root)), None)

    def rarity(self, root: str) -> float:
        """How much a word tells statements apart. One that none has tells the most."""
        if not (rarity := self._rarities.get(root)):
            rarity = self._rarities[root] = math.log(
                1 + len(self.statements) / len(self._by_root.get(root) or [0])
            )
        return rarity

    def holding(self, root: str) -> list[int]:
        return self._by_root.get(root, [])[:_MAX_POSTINGS]

    def bearing_out(self, value: Value) -> list[tuple[int, Value]]:
        forms = sorted(comparable(value).needs())
        found = [found for form in forms for found in self._by_form.get(form, ())[:_MAX_POSTINGS]]
        is_code = value.kind is ValueKind.IDENTIFIER or (not value.unit and len(value.readings[0]) > 5)
        if not found and is_code and (spelt := self._spellings.get("#" + value.readings[0].lstrip("#"))):
            return [(spelt[0], replace(value, start=spelt[1]))]
        return [(at, each) for at, each in found if each.is_rate_like(value)]

    @cached_property
    def _spellings(self) -> dict[str, tuple[int, int]]:
        return {
            code: (at, start)
            for at, each in enumerate(self.statements)
            if each.values
            for start, code in spellings_in(each.text)
        }

    @cached_property
    def addresses(self) -> dict[str, list[tuple[int, int]]]:
        """With the sites and folders that they are in. One in a tag is placed at its passage's end."""
        texts = {id(each.passage): (at, each.passage.text) for at, each in enumerate(self.statements)}
        found: dict[str, list[tuple[int, int]]] = {}
        for at, text in (*texts.values(), *enumerate(each.text for each in self.statements)):
            for address in addresses_in(text):
                ends = (cut.start() for cut in re.finditer("[/?#]", address[:200]))
                found |= {address[:end]: [(at, 0)] for end in (*ends, None)}
        return found

    def closest(self, roots: Iterable[str], count: int, values: Iterable[Value] = ()) -> list[int]:
        """The statements that share the rarest words and values with a text, the closest first."""
        scores: dict[int, float] = defaultdict(float)
        for root in dict.fromkeys(roots):
            rarity = self.rarity(root)
            for at in self.holding(root):
                scores[at] += rarity
        for value in values:
            for at in {at for at, _ in self.bearing_out(value)}:
                scores[at] += 1
        return sorted(scores, key=scores.__getitem__, reverse=True)[:count]


def comparable(value: Value) -> Value:
    """Whether 320 counts staff or employees is a matter of wording. "30 working days" are still days."""
    if not value.unit or value.is_measure or value.kind is not ValueKind.NUMBER:
        return value
    if value.unit == "things" or value.unit in _units():
        return value
    return Value(value.kind, value.start, value.end, value.readings, "things", per=value.per)


@cache
def _units() -> frozenset[str]:
    return frozenset(vocabulary_of("en").units.values())


def excerpt(passages: Sequence[str], about: str, length: int) -> list[str]:
    """The passages, or if they are longer than `length` their sentences that bear most on a text."""
    if sum(map(len, passages)) <= length:
        return list(passages)
    index, kept = StatementIndex([Passage(text) for text in passages]), set()
    closest = index.closest(roots_in(about, index.language), length // 20) or range(len(index.statements))
    for at in (
        near for own in closest for near in (own, own - 1, own + 1) if 0 <= near < len(index.statements)
    ):
        length -= 0 if at in kept else len(index.statements[at].in_full()) + 1
        if length < 0:
            break
        kept.add(at)
    return ["\n".join(index.statements[at].in_full() for at in sorted(kept))]
