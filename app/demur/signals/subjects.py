"""Measures whether a claim's value stands with the claim's subject in the passages, or with another thing.

Small models seldom invent a value. They give another product's real price.
"""

import bisect
import re
from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from demur.signals.arithmetic import is_worked_out
from demur.text.dates import days_in
from demur.text.index import StatementIndex, comparable
from demur.text.lexicon import Role, english_role
from demur.text.spans import Span
from demur.text.statements import clause_starts
from demur.text.terms import Term
from demur.text.value_reader import read_values
from demur.text.values import Value, ValueKind
from demur.text.words import Word

NAME = 2.0  # the weight of a name or a number as a subject
# How much a word counts as a value's subject, by where it stands.
_IN_CLAUSE, _CONTEXT, _SHARED, _NEARBY, _ANOTHERS = 1.0, 0.9, 0.8, 0.45, 0.25
_CLOSEST = 8
_FEW_TERMS = 8
_FEW_LEAVES = 8
_MAX_OPERANDS = 14
_REFERS_BACK = re.compile(
    r"\W*+(?:\w++ ){0,3}?(?:[Ii]ts?|[Hh]e|[Ss]he|[Hh]is|[Hh]er|[Tt]hey|[Tt]heir|This|These|That)\b"
)
_SHOWS_WORKING = re.compile(r"(?i)total|altogether|comes to|[=×]|\d x \W?\d|:\d\d ?(?:[-–]|to) ?\d")

Weights = Mapping[str, float]  # of roots


@dataclass(slots=True)
class Item:
    """A value or a name of a claim."""

    span: Span
    words: Sequence[Word]
    value: Value | None
    roots: Set[str]
    places: list[tuple[int, int]] = field(default_factory=list)  # its statements, and where in each it starts
    is_worked_out: bool = False
    is_new_name: bool = False  # and no other form of one that the passages have
    features: dict[str, float] = field(default_factory=dict)  # of its subject, if it has places and a subject

    @property
    def is_missing(self) -> bool:
        return not (self.places or self.is_worked_out)


class _Place(NamedTuple):
    """Where a value stands in a statement."""

    statement: int
    near: Weights
    fit: float  # how much of the claim's subject stands there
    covered: float  # how much of what stands there the claim has

    def score(self) -> float:
        return self.fit + self.covered


def weight_of(text: str, term: Term) -> float:
    """How firmly a word tells one thing from another."""
    word = text[term.start : term.end]
    opens = not text[max(0, term.start - 3) : term.start].strip(' -*•"“')
    role = english_role(word.lower())
    if any(map(str.isdigit, word)) or (word.lower() != word and not (opens and role)):
        return NAME
    return 0.5 if role is Role.VERB else 1


class Subjects:
    def __init__(self, index: StatementIndex, question: str, asked_values: Sequence[Value]) -> None:
        self._index = index
        self._question = question
        self._asked_values = asked_values
        self._near: dict[Hashable, dict[str, float]] = {}  # claims on one subject ask of the same places

    def place(
        self,
        item: Item,
        text: str,
        terms: Sequence[Term],
        items: Sequence[Item],
        asked: Weights,
        carried: Weights,
    ) -> None:
        """Fills in the item's measures. Its subject is in its clause, in `asked`, or else in `carried`."""
        if not (item.value or asked or len(terms) <= _FEW_TERMS):  # a long sentence joins names too freely
            return
        index, start, clauses = self._index, item.words[0].start, clause_starts(text)
        peers = [
            each.words[0].start for each in items if each is not item and _is_alike(item.value, each.value)
        ]
        own = {
            term.root: weight_of(text, term)
            for term in terms
            if _nearness(clauses, start, term.start, peers) >= _SHARED and term.root not in item.roots
        }
        implied = asked if asked and not peers else carried if max(own.values(), default=0) < NAME else {}
        cues = {
            known: weight
            for root, weight in {**implied, **own}.items()
            if root not in item.roots and (known := index.known_as(root))
        }
        others = [term.root for term in terms if term.root not in item.roots]
        nearest = index.closest([*cues, *others], _CLOSEST)
        if item.value and item.value.kind is ValueKind.NUMBER:
            subject = {**asked, **carried, **{term.root: weight_of(text, term) for term in terms}}
            item.is_worked_out = self._is_worked_out(item.value, items, subject, nearest, text)
        elif item.value and item.value.kind is ValueKind.WEEKDAY and not item.places:
            near = (index.statements[at].in_full() for at in nearest)
            item.is_worked_out = any(
                item.value.readings[0] in days_in(each, read_values(each, index.language)) for each in near
            )
        if item.places and cues and not (item.is_worked_out and self._is_converted(item)):
            said = {index.known_as(root) for root in (*others, *asked)} if not peers else set(cues)
            before = [term.root for term in terms if term.end <= start][-2:]
            after = [term.root for term in terms if term.start >= item.words[-1].end][:2]
            item.features = self._weighed(item, cues, nearest, [*before, *after], said) | {
                "holder_gap": self._gap(item, [*others, *(asked if len(others) < 4 else ())], nearest),
                "peers": len(peers),
            }

    def _is_converted(self, item: Item) -> bool:
        """Whether "two weeks" can only be the passages' "14 days", since no 2 there has its unit."""
        unit = comparable(item.value).unit if item.value else ""
        stated = (
            each
            for at, start in item.places
            for each in self._index.statements[at].values
            if each.start == start
        )
        return unit not in ("", "things") and all(each.unit != unit for each in stated)

    def _gap(self, item: Item, roots: Sequence[str], nearest: Sequence[int]) -> float:
        """How much more of the claim the closest statement has than the closest one with the item."""
        weights = {root: self._index.rarity(root) for root in roots if root in self._index}

        def held(at: int) -> float:
            statement = self._index.statements[at]
            return sum(
                weights[root]
                for root in weights
                if root in statement.roots or root in statement.context_roots
            )

        gap = max(map(held, nearest), default=0) - max(held(at) for at, _ in item.places[:40])
        return gap / (sum(weights.values()) or 1)

    def beside(self, at: int, start: int, value: Value | None = None) -> dict[str, float]:
        """How near each word stands to a place in a statement."""
        key = at, start, value and (value.kind, comparable(value).unit)
        if key not in self._near:
            self._near[key] = self._beside(at, start, value)
        return self._near[key]

    def _beside(self, at: int, start: int, value: Value | None) -> dict[str, float]:
        statements, near = self._index.statements, dict[str, float]()
        statement = statements[at]
        for other in (
            statements[max(0, at - 6) : at + 7] if statement.key else statements[max(0, at - 2) : at]
        ):
            if other.group == statement.group and other.passage is statement.passage:
                near |= dict.fromkeys(other.roots, _NEARBY)
        if at and not statement.key and _REFERS_BACK.match(statement.text):
            near |= dict.fromkeys(statements[at - 1].roots, _SHARED)
        near |= dict.fromkeys(statement.context_roots, _CONTEXT)
        clauses, values = statement.clauses(), statement.values if value else ()
        peers = [other.start for other in values if other.start != start and _is_alike(value, other)]
        for term in statement.terms(self._index.language):
            if (nearness := _nearness(clauses, start, term.start, peers)) > near.get(term.root, 0):
                near[term.root] = nearness
        return near

    def _weighed(
        self,
        item: Item,
        cues: Weights,
        nearest: Sequence[int],
        neighbours: Sequence[str],
        said: Set[str | None],
    ) -> dict[str, float]:
        index = self._index
        weights = {root: weight * index.rarity(root) for root, weight in cues.items()}
        total, known = sum(weights.values()), {*item.roots, *cues}

        def measured(at: int, start: int) -> _Place:
            near, statement = self.beside(at, start, item.value), index.statements[at]
            spelled = {start}.union(*(range(each.start, each.end) for each in statement.values))
            spelling = {term.root for term in statement.terms(index.language) if term.start in spelled}
            own = {
                root: index.rarity(root)
                for root in near
                if near[root] >= _CONTEXT and root not in spelling and root not in item.roots
            }
            return _Place(
                at,
                near,
                sum(weight * near.get(root, 0) for root, weight in weights.items()) / total,
                sum(rarity for root, rarity in own.items() if root in said) / (sum(own.values()) or 1),
            )

        places = sorted(item.places, key=lambda place: place[0] not in nearest)[:8]
        at, near, fit, covered = max((measured(*place) for place in places), key=_Place.score)
        rivals = (measured(each, start) for each in nearest[:4] for start in self._rivals(each, item, known))
        rival_at, rival, rival_fit, rival_covered = max(
            rivals, key=_Place.score, default=_Place(-1, {}, 0, 0)
        )
        names = [root for root, weight in cues.items() if weight >= NAME]
        leads = {root: rival.get(root, 0) - near.get(root, 0) for root in cues}
        return {
            "fit": fit,
            "covered": covered,
            "rival_fit": rival_fit,
            "rival_lead": rival_fit - fit,
            "covered_lead": rival_covered - covered,
            "both_lead": rival_fit - fit + rival_covered - covered,
            "rival_is_beside": rival_at == at,
            "is_topic": not item.value and item.places[0][0] == 0,
            "word_lead": max(leads.values()),
            "word_lag": min(leads.values()),
            "name_lead": max((leads[root] for root in names), default=0),
            "name_missed": max((1 - near.get(root, 0) for root in names), default=0),
            "names_beside": sum(near.get(root, 0) >= _SHARED and not root.isdigit() for root in names),
            "other_names": sum(near.get(term.root, 0) >= _SHARED for term in self.names_in(at, known)),
            "neighbours": fmean([near.get(root, 0) for root in neighbours] or [1]),
            "is_cell": bool(self._index.statements[at].key),
            "is_value": bool(item.value),
            "is_worked_out": item.is_worked_out,
            "places": len(item.places),
            "cues": len(cues),
        }

    def names_in(self, at: int, known: Set[str]) -> list[Term]:
        statement = self._index.statements[at]
        return [
            term
            for term in statement.terms(self._index.language)
            if term.root not in known and not term.root.isdigit() and weight_of(statement.text, term) >= NAME
        ]

    def _rivals(self, at: int, item: Item, known: Set[str]) -> list[int]:
        """Where the statement has another value of the item's kind, or another name."""
        if not item.value:
            return [term.start for term in self.names_in(at, known)][:8]
        alike = (each.start for each in self._index.statements[at].values if _is_alike(item.value, each))
        return [start for start in alike if (at, start) not in item.places][:8]

    def _is_worked_out(
        self, value: Value, items: Sequence[Item], subject: Weights, nearest: Sequence[int], text: str
    ) -> bool:
        """From numbers of the statements that are closest to the claim, or that have a name which it has."""
        index, unit = self._index, comparable(value).unit
        names = [root for root, weight in subject.items() if weight >= NAME and not root.isdigit()]
        named = [*nearest[:3], *(at for name in names[:4] for at in index.holding(name)[:6])]
        following = (at + 1 for at in named if at + 1 < len(index.statements))
        named += [at for at in following if _REFERS_BACK.match(index.statements[at].text)]
        if len(index.statements) <= _FEW_LEAVES:  # a tool's result seldom has the question's words
            named += [at for at, each in enumerate(index.statements) if each.key]
        stated = [each for at in dict.fromkeys(named) for each in index.statements[at].values]
        stated = [
            *(each.value for each in items if each.value and each.places and each.value is not value),
            *stated,
        ]
        stated.sort(key=lambda each: comparable(each).unit != unit)
        own = [each for each in self._asked_values[:_MAX_OPERANDS] if each.readings != value.readings]
        # A claim that shows its working, as in "$1,420 each for 36", may multiply as the user's numbers do.
        if _SHOWS_WORKING.search(text):
            own += [each.value for each in items if each.value and each.places and each.value is not value][
                :4
            ]
        return is_worked_out(value, stated[:_MAX_OPERANDS], own, self._question, text)


def _nearness(clauses: Sequence[int], place: int, term: int, peers: Sequence[int]) -> float:
    """A word belongs to the value in its own clause. In a clause with none, it is shared."""
    clause = bisect.bisect(clauses, term)
    if not peers:
        return _IN_CLAUSE if clause == bisect.bisect(clauses, place) else _SHARED
    if clause == bisect.bisect(clauses, place):
        is_cut_off = any(min(place, term) < peer < max(place, term) for peer in peers)
        return _SHARED if is_cut_off else _IN_CLAUSE
    return _ANOTHERS if any(bisect.bisect(clauses, peer) == clause for peer in peers) else _SHARED


def _is_alike(one: Value | None, other: Value | None) -> bool:
    if not (one and other):
        return one is other
    units = {comparable(one).unit, comparable(other).unit}
    return one.kind is other.kind and (len(units) == 1 or "" in units)
