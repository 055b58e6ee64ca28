"""Holds one claim against a request's statements, and measures what is not borne out.

It asks three things. Are the claim's values there? Do they stand there with the same subject? Is the rest of
its wording there, and not negated or reversed? A change here needs `bench.data.fit_support` to be run again.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from statistics import fmean

from demur.signals.polarity import WordTerm, clash, has_denial, reversed_words, unstated_keys
from demur.signals.subjects import NAME, Item, Subjects, weight_of
from demur.text.claims import Claim
from demur.text.courtesies import Talk
from demur.text.identifiers import addresses_in
from demur.text.index import StatementIndex, comparable
from demur.text.languages import language_of, root_of
from demur.text.lexicon import Role, english_role, is_everyday, is_known_name
from demur.text.passages import Sources, is_yes_or_no
from demur.text.question import is_open_ended
from demur.text.statements import Statement
from demur.text.terms import Term, content_root, opposites_of, roots_in, synonyms_of, terms_in
from demur.text.value_reader import read_values
from demur.text.values import Value, ValueIndex, ValueKind
from demur.text.words import Word

_CLOSEST = 4
_OTHER_SCRIPTS = ("ru", "zh", "ja", "ko", "ar", "th", "hi")
_NOUNS = (Role.NOUN, Role.RARE, Role.FOREIGN, Role.NAME)
_ATTRIBUTIONS = frozenset(
    root_of(word)
    for word in """passage source context document text article excerpt provided given based according
        mentioned stated information answer question says note summary summarize data overview structured
        reported listed http https www mailto""".split()
)
_OF_OWN_LENGTH = _ATTRIBUTIONS | set(map(root_of, "sure word count total length approximately".split()))
_NUMBERS_A_SOURCE = re.compile(r"(?i)(?:passage|source|document|context|step)s? ?#?(?:\d,? ?(?:and |& )?)*$")
_CITED = re.compile(r"\W*+(?:\^?\d{1,2}\]:? \S++(?: \S++){0,5}\s*+$|Sources?:)")
_REFERRAL = re.compile(r"(?i)\b(?:contact|ask|check|consult|reach|refer|visit|speak)")
_GREETING = re.compile(r"(?i)\W*+(?:hello|hi|hey|dear|thanks|thank you|welcome|good \w+)\b[^,]*,?[^,]{0,30}$")


@dataclass(slots=True)
class Comparison:
    features: dict[str, float]
    style: list[str]  # its first word and its function words, which tell an aside from a fact
    closest: list[Statement]
    items: list[Item]
    new: list[WordTerm]  # what the request lacks
    opposed: list[Word]  # those that say the opposite of the closest statement, or affirm a false key
    is_copied: bool
    values_only: bool  # its wording cannot be compared
    swaps_a_name: bool  # it has a new one, and lacks one of the closest statement


class Comparer:
    """One instance follows one choice."""

    def __init__(self, index: StatementIndex, sources: Sources) -> None:
        self._index = index
        self._language = index.language
        self._values_only = sources.values_only
        question = self._question = sources.question[-2000:]
        self._question_language = language_of(question, index.language)
        terms = [term for term in terms_in(question, index.language) if term.root not in _ATTRIBUTIONS]
        self._asked = {term.root: weight_of(question, term) for term in terms}
        values = read_values(question, self._question_language)
        self._subjects = Subjects(index, question, values)
        # "Is it $149?" bears nothing out, while the 3 of "What do 3 users pay?" is the user's own.
        self._takes_as_given = not is_yes_or_no(question)
        self._given: ValueIndex[bool] = ValueIndex()
        for value in values if self._takes_as_given else ():
            self._given.add(comparable(value), True)
        self._is_open_ended = is_open_ended(question)
        self._new_so_far = 0
        self._novelty_sum = self._last_novelty = 0.0
        self._count = 0
        self._carried: dict[
            str, float
        ] = {}  # the last sentence's or heading's subject, for one that has none
        self._has_declined = False

    def compare(self, claim: Claim) -> Comparison | None:
        """None if the claim states nothing: it is a courtesy, a refusal or an attribution."""
        text, index = claim.fragment.text, self._index
        self._has_declined |= Talk.REFUSAL in claim.talk.values()
        words = [word for word in claim.words if _states(claim, word)]
        pairs = [(term, word) for word in words for term in self._terms_of(word)]
        terms, roots = [term for term, _ in pairs], [term.root for term, _ in pairs]
        is_frame = _is_frame(claim, words, is_first=not self._count)
        plain = [pair for pair in pairs if not (is_frame or pair[1].value or pair[1].start in claim.talk)]
        new = [pair for pair in plain if pair[0].root not in index and pair[0].root not in self._asked]
        novelty = len(new) / max(1, len(plain))
        is_translated = {claim.language, self._question_language} != {self._language} and novelty > 0.5
        items = self._items(claim, words, pairs, is_translated=is_translated)
        is_referral = self._has_declined and _REFERRAL.search(text)
        if is_frame:  # "We offer two plans:" counts its own list
            items = [
                item for item in items if (not _is_small_count(item.value) if item.value else item.is_missing)
            ]
        if not (items or (plain and not is_referral) or any(word.role is Role.VERDICT for word in words)):
            self._carried = dict.fromkeys(roots, 1.0) or self._carried
            return None

        answers = claim.is_answer or not self._count
        asked = self._asked if answers and not self._is_open_ended else {}
        values = [item.value for item in items if item.value]
        nearest = index.closest([*roots, *(asked if len(roots) < 4 else ())], _CLOSEST, values)
        closest = [index.statements[at] for at in nearest]
        for item in (item for item in items if item.words[0].start not in claim.talk):
            if item.is_missing or not is_frame:
                self._subjects.place(item, text, terms, items, asked, self._carried)
        turned = reversed_words(words, pairs, closest[0]) if closest else []
        false_words, null_words = unstated_keys(text, pairs, index)
        unlike = [word for term, word in new if not index.known_as(term.root)]
        features = {
            "terms": len(plain),
            "unknown": len(new),
            "novelty": novelty,
            "new": len(unlike),
            "new_share": len(unlike) / max(1, len(plain)),
            "new_nouns": sum(word.role in _NOUNS for word in unlike),
            "asked_nouns_missing": sum(
                term.root in asked and word.role in _NOUNS and not index.known_as(term.root)
                for term, word in plain
            ),
            "new_rare": sum(not is_everyday(word.text.lower()) for _, word in new),
            "new_run": max(
                (len(list(run)) for is_new, run in groupby(plain, new.__contains__) if is_new), default=0
            ),
            "new_pairs": fmean([pair not in index.pairs for pair in pairwise(roots)] or [0]),
            "reversed": len(turned),
            "in_closest": _share_in([term.root for term, word in pairs if word not in turned], closest[:1]),
            "denies": has_denial(text),
            "clash": bool(closest) and clash(text, terms, closest[0], self._language),
            "false_keys": len(false_words),
            "null_keys": len(null_words),
            "is_answer": bool(asked),
            "new_so_far": self._new_so_far,
            "is_lead_in": is_frame,
            "is_item": claim.fragment.lead > 0,
            "place": self._count,
            "last_novelty": self._last_novelty if self._count else novelty,
            "mean_novelty": self._novelty_sum / self._count if self._count else novelty,
            "has_declined": self._has_declined,
            "statements": math.log1p(len(index.statements)),
            "is_data": bool(closest and closest[0].key),
            **self._coverage([term.root for term, _ in plain], closest),
            **_of_items(items),
            **self._of_question(roots, items, asked),
        }
        self._count, self._last_novelty = self._count + 1, novelty
        self._novelty_sum += novelty
        self._new_so_far += len(unlike)
        self._carried = {term.root: 1.0 for term, word in pairs if word.role is Role.NAME} or self._carried
        bare = _bare(text[claim.words[0].start : claim.words[-1].end])
        is_copied = len(roots) > 1 and any(
            bare == _bare(each.text) for each in closest if not each.key or len(roots) > 3
        )
        has_new_name = any(item.is_new_name for item in items)
        swaps_a_name = bool(
            has_new_name and closest and self._subjects.names_in(nearest[0], {*roots, *self._asked})
        )
        opposed = turned + false_words + null_words
        style = [
            f"^{claim.words[0].text.lower()}",
            *(f"_{word.text.lower()}" for word in words if word.role is Role.FUNCTION),
        ]
        return Comparison(
            features,
            style,
            closest,
            items,
            new,
            opposed,
            is_copied,
            self._values_only or is_translated,
            swaps_a_name,
        )

    def _terms_of(self, word: Word) -> list[Term]:
        whole = content_root(word.text.replace("-", ""), self._language) if "-" in word.text else None
        if whole and whole in self._index:  # Wi-Fi
            return [Term(word.start, word.end, whole)]
        found = (term for term in terms_in(word.text, self._language) if term.root not in _ATTRIBUTIONS)
        return [Term(word.start + start, word.start + end, root) for start, end, root in found]

    def _items(
        self, claim: Claim, words: Sequence[Word], pairs: Sequence[WordTerm], *, is_translated: bool
    ) -> list[Item]:
        """Its values and names, less those that the question gave."""
        items, stated = [], {word.start for word in words}
        is_loose = is_translated or self._values_only
        spells_alike = not is_loose or (self._language in _OTHER_SCRIPTS) == (
            claim.language in _OTHER_SCRIPTS
        )
        for span in claim.spans:
            for value, run in groupby(
                (each for each in span.words if each.start in stated), lambda each: each.value
            ):
                group = list(run)
                is_value = value and (
                    value.kind is not ValueKind.ORDINAL
                    or group[0].text[0].isdigit()
                    or self._index.bearing_out(value)
                    or (claim.is_answer and value.readings[0] not in ("1", "2"))  # "first" is also wording
                )
                group = (
                    group
                    if is_value
                    else [each for each in group if _is_name(each, claim.language, is_loose)]
                )
                own = [pair for pair in pairs if group and group[0].start <= pair[1].start <= group[-1].start]
                roots = {term.root for term, _ in own}
                if value and is_value and not self._given.bearing_out(comparable(value)):
                    places = [(at, found.start) for at, found in self._index.bearing_out(value)]
                    if places or not (is_loose and self._has_the_figures(value, claim.fragment.text)):
                        items.append(Item(span, group, value, roots, places))
                elif group and group[0].role is Role.LINK and (addresses := addresses_in(group[0].text)):
                    places = self._index.addresses.get(addresses[-1], [])
                    if places or addresses[-1] not in self._question.lower():
                        items.append(Item(span, group, None, roots, places))
                elif (
                    roots
                    and spells_alike
                    and not is_value
                    and not (self._takes_as_given and roots <= self._asked.keys())
                ):
                    places = self._places_of_name(own)
                    items.append(
                        Item(span, group, None, roots, places, is_new_name=not places and self._is_new(group))
                    )
        return items

    def _has_the_figures(self, value: Value, text: str) -> bool:
        """For a translation, in which a unit has another name and a time another form."""
        if value.kind is ValueKind.NUMBER and self._index.bearing_out(replace(value, unit="")):
            return True
        if value.kind is ValueKind.TIME:
            clocks = [
                reading.replace("00:", "24:", reading == "00:00").split(":") for reading in value.readings
            ]
            return any(
                all(part.lstrip("0") in {"", *self._index.figures} for part in clock) for clock in clocks
            )
        spelling = text[value.start : value.end].lower()
        if spelling.startswith("one ") or any(
            root_of(spelling[:n]) in self._index for n in (3, 4) if spelling.isalpha()
        ):  # "Tues"
            return True
        if value.kind is ValueKind.WEEKDAY:  # which many languages inflect past recognition
            return self._language != "en" and not any(
                each.kind is value.kind for s in self._index.statements[:200] for each in s.values
            )
        figures = re.findall(r"\d+", spelling)
        if value.kind is ValueKind.NUMBER and "." in value.readings[0]:  # 5,95 is no 5 and 95
            return False
        return bool(figures) and all(figure.lstrip("0") in self._index.figures for figure in figures)

    def _is_new(self, name: Sequence[Word]) -> bool:
        """Unlike "Korean" for Korea and "California" for CA. Initials may stand for anything."""
        last, openings = name[-1].text, self._index.openings
        is_plain = english_role(last.lower()) and is_everyday(last.lower())
        if is_plain or not last.isalpha() or any(word.text.isupper() for word in name):
            return False
        return last[:4].lower() not in openings and name[0].text[0] not in openings

    def _places_of_name(self, pairs: Sequence[WordTerm]) -> list[tuple[int, int]]:
        index = self._index
        lacking = [word for term, word in pairs if term.root not in index and term.root not in self._asked]
        is_telling = 2 * len(lacking) >= len(pairs) or not all(
            is_everyday(each.text.lower()) for each in lacking
        )
        if len(lacking) == len(pairs) or (
            is_telling and self._language == "en"
        ):  # other languages inflect names
            return []
        rarest = max((term.root for term, _ in pairs if term.root in index), key=index.rarity, default="")
        return [
            (
                at,
                next(
                    (
                        each.start
                        for each in index.statements[at].terms(self._language)
                        if each.root == rarest
                    ),
                    0,
                ),
            )
            for at in index.holding(rarest)[:20]
        ]

    def _coverage(self, roots: Sequence[str], closest: Sequence[Statement]) -> dict[str, float]:
        """How much of the claim the closest statements hold, by the rarity of its words."""
        weights = {root: self._index.rarity(root) for root in roots}
        held, shares = set[str](), []
        for statement in closest[:3]:
            held.update(statement.roots, statement.context_roots)
            lacking = sum(weight for root, weight in weights.items() if root not in held)
            shares.append(1 - lacking / (sum(weights.values()) or 1))
        like = fmean([root in held or not held.isdisjoint(synonyms_of(root)) for root in weights] or [1])
        return {
            "closest": min(shares, default=0),
            "three_closest": max(shares, default=0),
            "like_closest": like,
        }

    def _of_question(
        self, roots: Sequence[str], items: Sequence[Item], asked: dict[str, float]
    ) -> dict[str, float]:
        """Whether the statement that has the answer also has the question."""
        index = self._index
        if not (asked and index.statements) or self._question_language != self._language:
            return {"asked_known": 1, "asked_beside": 1} | dict.fromkeys(
                (
                    "asked_name_missing",
                    "asked_lead",
                    "asked_clash",
                    "asked_reversed",
                    "echo_missing",
                    "echo_apart",
                    "echo_pairs",
                ),
                0,
            )
        weights = {root: index.rarity(root) for root in asked}

        def share(at: int) -> float:
            near = self._subjects.beside(at, 0)
            held = (
                weight
                * (
                    near.get(root)
                    or 0.7 * max((near.get(other, 0) for other in synonyms_of(root)), default=0)
                )
                for root, weight in weights.items()
            )
            return sum(held) / sum(weights.values())

        own = {root for root in roots if root not in asked}
        values = [item.value for item in items if item.value]
        candidates = index.closest(sorted(own), 4, values) + index.closest([*sorted(own), *asked], 4, values)
        holder = max(
            candidates or [0], key=lambda at: (len(own.intersection(index.statements[at].roots)), share(at))
        )
        theirs, beside = index.statements[holder], share(holder)
        echoed, near = asked.keys() & set(roots), self._subjects.beside(holder, 0)
        return {
            "asked_known": fmean(bool(index.known_as(root)) for root in asked),
            "asked_beside": beside,
            "asked_name_missing": sum(
                asked[root] >= NAME and root not in index for root in asked.keys() & set(roots)
            ),
            "asked_lead": max(map(share, index.closest(asked, 3)), default=0) - beside,
            "asked_clash": has_denial(self._question) and not has_denial(theirs.text),
            "asked_reversed": sum(
                root not in theirs.roots and not set(theirs.roots).isdisjoint(opposites_of(root))
                for root in asked
            ),
            "echo_missing": sum(asked[root] for root in echoed if not index.known_as(root)),
            "echo_apart": sum(weights[root] for root in echoed if root not in near) / sum(weights.values()),
            "echo_pairs": fmean(
                [pair not in index.pairs for pair in pairwise(roots) if set(pair) <= echoed] or [0]
            ),
        }


def _is_frame(claim: Claim, words: Sequence[Word], *, is_first: bool) -> bool:
    """Whether its wording claims nothing: a heading, a lead-in, a greeting, a wish or a line of sources."""
    text = claim.fragment.text
    is_cheer = len(words) < 7 and (_GREETING.match(text) or (text.rstrip().endswith("!") and not is_first))
    is_aside = all(word.in_title or word.start in claim.talk for word in words)
    return bool(claim.is_lead_in or is_cheer or is_aside or _CITED.match(text))


def _is_small_count(value: Value) -> bool:
    return value.kind is ValueKind.NUMBER and not value.is_measure and len(value.readings[0]) < 2


def _states(claim: Claim, word: Word) -> bool:
    if word.role in (Role.MARKUP, Role.CODE) or claim.talk.get(word.start) is Talk.REFUSAL:
        return False
    if not (value := word.value) or value.is_measure:
        return True
    text = claim.fragment.text
    if value.unit == "word":  # not a reply's own length, as in "a summary in 50 words"
        return not (claim.is_lead_in or _OF_OWN_LENGTH.issuperset(roots_in(text[: value.start], "en")))
    return not _NUMBERS_A_SOURCE.search(text[max(0, value.start - 24) : value.start])  # the 2 of "passage 2"


def _is_name(word: Word, language: str, is_loose: bool) -> bool:
    """`is_loose` is for a translation or a rewrite, which spells many names anew."""
    if word.role is not Role.NAME or word.in_title:
        return word.role is Role.LINK
    if is_loose:
        return is_known_name(word.text) and not english_role(word.text.lower())
    return language != "de" or is_known_name(word.text)


def _bare(sentence: str) -> str:
    return " ".join(sentence.casefold().split()).strip(" .!。-*•")


def _share_in(roots: Sequence[str], closest: Sequence[Statement]) -> float:
    held = {root for statement in closest for root in (*statement.roots, *statement.context_roots)}
    return fmean([root in held or 0.8 * (not held.isdisjoint(synonyms_of(root))) for root in roots] or [0])


def _of_items(items: Sequence[Item]) -> dict[str, float]:
    placed = [item.features for item in items if item.features]
    return {
        "missing_values": sum(item.is_missing for item in items if item.value),
        "missing_names": sum(item.is_missing for item in items if not item.value),
        "found_values": sum(not item.is_missing for item in items if item.value),
        "found_names": sum(not item.is_missing for item in items if not item.value),
        "worked_out": sum(item.is_worked_out and not item.places for item in items),
        "fit": min((each["fit"] for each in placed), default=1),
        "rival_lead": max((each["rival_lead"] for each in placed), default=-1),
        "holder_gap": max((each["holder_gap"] for each in placed), default=0),
    }
