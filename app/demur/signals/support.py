"""The method `support`: whether a request's passages bear a claim out, by its text alone and at no call.

Boosted trees weigh what `comparison.py` measures. models/support/README.md is their card.
"""

import asyncio
import bisect
import json
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from demur.core.files import shipped_folder
from demur.policy.decision import Rating
from demur.policy.profile import sigmoid
from demur.policy.report import Note, Reason
from demur.signals.base import Assessment
from demur.signals.comparison import Comparer, Comparison
from demur.signals.subjects import Item
from demur.text.claims import Claim
from demur.text.index import StatementIndex, comparable
from demur.text.lexicon import Role
from demur.text.passages import Sources
from demur.text.spans import CONTRASTS, Span, SpanKind
from demur.text.statements import Statement, clause_starts
from demur.text.values import ValueKind
from demur.text.words import Word

SUPPORT_THRESHOLD = 0.5
_ANOTHERS = 0.4
_AT_FAULT = 0.9 * SUPPORT_THRESHOLD  # the most for a claim that invents a value, or reverses a statement
_BORNE_OUT, _COPIED, _WORKED_OUT = 0.99, 0.7, 0.6
_ALSO_FOR_ITEMS = (
    "is_answer",
    "terms",
    "statements",
    "closest",
    "found_values",
    "found_names",
    "asked_lead",
    "asked_beside",
    "asked_name_missing",
    "new_pairs",
    "asked_nouns_missing",
    "asked_known",
    "new_nouns",
)
_indexers = ThreadPoolExecutor(4, "demur-index")

# A leaf's score, or a list: a feature, its bound, and the branches for values up to that and over it.
Tree = float | list[Any]


@dataclass(frozen=True, slots=True)
class SupportWeights:
    claims: list[Tree]  # whose scores add up to the log odds that a claim is supported
    answers: list[Tree]  # the same for the claim that answers a question
    items: list[Tree]  # the same for a value or a name: that it is this subject's
    roots: dict[str, float]  # how much a word speaks against a claim

    def claim_features(self, comparison: Comparison) -> dict[str, float]:
        doubts = [self.roots.get(term.root, 0) for term, _ in comparison.new]
        style = sum(self.roots.get(word, 0) for word in set(comparison.style))
        return comparison.features | {
            "wording": sum(doubts),
            "worst_wording": max(doubts, default=0),
            "style": style,
        }


def item_features(item: Item, comparison: Comparison) -> dict[str, float]:
    return item.features | {name: comparison.features[name] for name in _ALSO_FOR_ITEMS}


def probability(trees: Sequence[Tree], features: Mapping[str, float]) -> float:
    score = 0.0
    node: Any
    for node in trees:
        while type(node) is list:
            name, bound, low, high = node
            node = low if features[name] <= bound else high
        score += node
    return sigmoid(score)


@cache
def shipped_weights() -> SupportWeights:
    return SupportWeights(**json.loads((shipped_folder("models") / "support" / "weights.json").read_bytes()))


class PassageIndex:
    """Made in a thread while the engine reads the prompt, and shared by the request's choices."""

    _in_use: ClassVar[WeakValueDictionary[int, "PassageIndex"]] = WeakValueDictionary()

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._made = _indexers.submit(StatementIndex, [*sources.passages, *sources.context])

    @classmethod
    def of(cls, sources: Sources) -> "PassageIndex":
        return cls._in_use.get(id(sources)) or cls._in_use.setdefault(id(sources), cls(sources))

    async def ready(self) -> StatementIndex:
        return (
            self._made.result()
            if self._made.done()
            else await asyncio.shield(asyncio.wrap_future(self._made))
        )


@dataclass(frozen=True, slots=True)
class Support:
    """What the passages say of one claim."""

    ratings: list[Rating]  # of the words that are at fault if any are
    closest: Sequence[Statement] = ()
    is_settled: bool = True  # it is copied, has a wrong value, or has only values to compare


class SupportSignal:
    def __init__(self, sources: Sources) -> None:
        self._index = PassageIndex.of(sources)
        self._comparer: Comparer | None = None
        self.note: Note | None = None

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        return Assessment([(await self.read(claim)).ratings for claim in claims], note=self.note)

    async def read(self, claim: Claim) -> Support:
        if not claim.is_prose:
            self.note = "unchecked_code" if claim.spans else self.note
            return Support([])
        self._comparer = self._comparer or Comparer(await self._index.ready(), self._index.sources)
        comparison = self._comparer.compare(claim) if claim.words else None
        if not (comparison and claim.spans):
            return Support([])
        self.note = "values_only" if comparison.values_only else self.note
        return judged(claim, comparison, shipped_weights())


def judged(claim: Claim, comparison: Comparison, weights: SupportWeights) -> Support:
    evidence = comparison.closest[0].evidence() if comparison.closest else None
    invented = [item for item in comparison.items if _is_invented(item, comparison)]
    trees = weights.answers if is_short_answer(comparison) else weights.claims
    whole = probability(trees, weights.claim_features(comparison))
    if comparison.is_copied or (comparison.values_only and not invented):
        # A copied sentence is true, and yet it may answer another question.
        least = (
            _COPIED + (1 - _COPIED) * whole
            if comparison.features["is_answer"] and comparison.is_copied
            else _BORNE_OUT
        )
        return Support([Rating(claim.stretch(_stated(claim)), least, "unsupported", evidence)])
    if comparison.features["worked_out"] and comparison.features["new"] <= 2:
        whole = max(whole, _WORKED_OUT)
    if invented or _says_the_opposite(comparison.features) or _has_no_source(comparison):
        whole = min(whole, _AT_FAULT * (1 + whole) / 2)
    ratings = [Rating(_span_of(claim, item), whole, "unsupported", evidence) for item in invented]
    for item in (item for item in comparison.items if item.features and not comparison.values_only):
        own = probability(weights.items, item_features(item, comparison))
        own = min(own, _AT_FAULT) if _has_another_owner(item, comparison) else own
        if _is_the_answer(comparison):
            ratings.append(Rating(_span_of(claim, item), own, "contradicted", evidence))
        elif own < _ANOTHERS:  # in a long reply such doubt is less sure, and lesser doubt is noise
            ratings.append(
                Rating(_span_of(claim, item), 0.8 * SUPPORT_THRESHOLD + 0.2 * own, "contradicted", evidence)
            )
    # A value that is likelier to be at fault than the wording takes the blame alone.
    if not (invented or any(rating.confidence < min(whole + 0.2, SUPPORT_THRESHOLD) for rating in ratings)):
        ratings += [Rating(span, whole, why, evidence) for span, why in _suspects(claim, comparison)]
    return Support(ratings, comparison.closest, is_settled=bool(invented))


def _says_the_opposite(features: Mapping[str, float]) -> bool:
    """Whether it repeats a statement with one word reversed, or with a denial more or less."""
    is_turned = bool(features["reversed"]) != bool(features["clash"])
    return (
        is_turned
        and features["in_closest"] >= (0.7 if features["is_answer"] else 0.9)
        and (features["terms"] <= 10 or features["in_closest"] >= 0.95)
    )


def _has_no_source(comparison: Comparison) -> bool:
    """Whether an answer has more new words than a paraphrase would. The trees have seen few such."""
    features = comparison.features
    is_new = features["new"] >= 6 and features["new_share"] >= 0.75
    return is_new and is_short_answer(comparison) and not (features["has_declined"] or comparison.values_only)


def is_short_answer(comparison: Comparison) -> bool:
    features = comparison.features
    return bool(features["is_answer"]) and features["terms"] <= 18 and not features["is_lead_in"]


def _is_invented(item: Item, comparison: Comparison) -> bool:
    """A value that the passages lack, or a real one that is given to a subject which they lack."""
    if item.is_missing:
        return _must_be_stated(item, comparison)
    features, own = comparison.features, item.features
    if (
        not (item.value and item.places and _is_the_answer(comparison))
        or comparison.values_only
        or comparison.is_copied
    ):
        return False
    if features["asked_name_missing"] and own.get("other_names") and not own["names_beside"]:
        return True
    return (
        bool(features["asked_nouns_missing"])
        and not own.get("fit")
        and not item.is_worked_out
        and not features["asked_known"]
    )


def _has_another_owner(item: Item, comparison: Comparison) -> bool:
    """Whether a terse answer gives a named thing the value that stands with another name, and not with it."""
    own = item.features
    is_terse = _is_the_answer(comparison) and comparison.features["terms"] <= 4 and not item.is_worked_out
    return bool(
        item.value
        and is_terse
        and own["other_names"]
        and own["name_missed"] >= 0.5
        and not own["names_beside"]
    )


def _must_be_stated(item: Item, comparison: Comparison) -> bool:
    """As against the "two" of "two options", which a reply can count for itself."""
    if not item.value:
        is_acronym = all(word.text.rstrip("s").isupper() and len(word.text) < 6 for word in item.words)
        is_telling = not is_acronym and (comparison.values_only or _is_the_answer(comparison))
        return is_telling or item.words[0].role is Role.LINK or _takes_a_names_place(item, comparison)
    if (item.value.readings[0], item.value.unit) in (("7", "day"), ("24", "hour")) and not _is_the_answer(
        comparison
    ):
        return False
    is_small_count = (
        item.value.kind in (ValueKind.NUMBER, ValueKind.ORDINAL) and len(item.value.readings[0]) < 2
    )
    is_bare = comparable(item.value).unit in ("", "things")
    return not (is_small_count and is_bare) or (_is_the_answer(comparison) and not comparison.values_only)


def _takes_a_names_place(item: Item, comparison: Comparison) -> bool:
    """Whether the claim repeats a statement, but with a wholly new name where that has another."""
    own = {word.start for word in item.words}
    others_new = sum(word.start not in own for _, word in comparison.new)
    is_close = others_new <= 1 + comparison.features["terms"] // 8
    return item.is_new_name and comparison.swaps_a_name and is_close


def _is_the_answer(comparison: Comparison) -> bool:
    return (
        bool(comparison.features["is_answer"])
        and comparison.features["terms"] <= 12
        and not comparison.features["is_lead_in"]
    )


def _span_of(claim: Claim, item: Item) -> Span:
    return item.span if item.span.kind in (SpanKind.NAME, SpanKind.NUMBER) else claim.stretch(item.words)


def _suspects(claim: Claim, comparison: Comparison) -> list[tuple[Span, Reason]]:
    """The words to blame if the claim is unsupported. Where none stands out, its clause."""
    features, items = comparison.features, comparison.items
    clauses = _clauses(claim)
    if opposed := [span for span in clauses if set(span.words).intersection(comparison.opposed)]:
        return [(span, "contradicted") for span in opposed]
    if features["clash"] and features["in_closest"] >= 0.5:
        return [(claim.stretch(_stated(claim)), "contradicted")]
    if features["new"] <= 1 and (missing := [item for item in items if item.is_missing]):
        return [(_span_of(claim, item), "unsupported") for item in missing]
    if features["asked_name_missing"] and (values := [item for item in items if item.value]):
        return [(_span_of(claim, item), "unsupported") for item in values]
    new = {word.start for _, word in comparison.new}
    counts = [sum(word.start in new for word in clause.words) for clause in clauses]
    if not new:
        spans = [_span_of(claim, item) for item in items] if features["is_answer"] else []
        return [(span, "unsupported") for span in spans or [claim.stretch(_stated(claim))]]
    return [
        (span, "unsupported") for span, count in zip(clauses, counts, strict=True) if 2 * count >= max(counts)
    ]


def _stated(claim: Claim) -> list[Word]:
    stated = [word for word in claim.words if word.start not in claim.talk and word.role is not Role.MARKUP]
    return stated or list(claim.words)


def _clauses(claim: Claim) -> list[Span]:
    """Each from its first word of content. A word that turns the sentence, such as "but", stays."""
    starts = clause_starts(claim.fragment.text)
    runs = (list(run) for _, run in groupby(_stated(claim), lambda word: bisect.bisect(starts, word.start)))
    trimmed = (run[1:] if run[0].text.lower() in (*CONTRASTS, "and", "or", "while") else run for run in runs)
    return [claim.stretch(run) for run in trimmed if run] or [claim.whole()]
