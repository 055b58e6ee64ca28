"""Rates each leaf of JSON or of a tool call, by its tokens and by whether the request has its value.

models/fields.json holds the weights, which `bench/data/fit_fields.py` fits.
"""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache
from statistics import fmean

from pydantic import TypeAdapter

from demur.core.errors import CheckError
from demur.core.files import shipped_folder
from demur.policy.decision import Rating
from demur.policy.profile import Linear
from demur.policy.report import Note, Reason
from demur.signals.base import Assessment
from demur.signals.derived import Derivations
from demur.signals.field_request import FieldRequest, Origin, key_with, spaced
from demur.signals.logprob import joint_doubt
from demur.signals.subjects import Subjects
from demur.signals.support import PassageIndex
from demur.text.claims import Claim
from demur.text.index import StatementIndex
from demur.text.json_leaves import Leaf
from demur.text.languages import RUNS_TOGETHER
from demur.text.lexicon import Role, english_role
from demur.text.markup import spelled_out
from demur.text.spans import Span, SpanKind
from demur.text.stretches import overlapping
from demur.text.terms import roots_in, terms_in
from demur.text.tokens import PlacedToken
from demur.text.value_reader import read_values
from demur.text.values import Value

FIELD_THRESHOLD = 0.25
TEXT_FEATURES = (
    "is_verbatim",
    "is_stated",
    "share_stated",
    "is_anothers",
    "is_used",
    "is_part_used",
    "is_schema_word",
    "words",
    "is_all",
)
TOKEN_FEATURES = ("doubt", "first_doubt", "closing_doubt")

_MAX_DOUBT = 12.0
_FREE_TEXT = 10  # words
_BORNE_OUT, _LACKING = 0.97, 0.1  # for a value in free text


_names_wording = key_with(
    """title | head(?:line|ing) | (?:hash)?tags?$ | keywords? | summar | quer(?:y|ies) | search | question
    | follow | reason | rationale | explan | justif | feedback | comment | critique | caption
    | topics? | subject | prompt | front$ | suggest | description | thought | notes?$ | message
    | text$ | why | tips?$ | advice | body$ | recap | repl(?:y|ies) | rewrit | (?:para|re)?phrase | alt$ | cue
    | bullet | slug | teaser | excerpt"""
)
_names_judgement = key_with(
    r"""score | rating$ | grade | label | categor | sentiment | class(?:ification)?$ | intent | confiden
    | probab | relevan | priority | severity | urgency | verdict | route\b | tone\b | emotion | toxic
    | rank$ | quality | winner | decision | spam | risk | difficulty"""
)
_names_own_view = key_with("confiden | sentiment | categor | intent | priority | urgency | label")
_names_a_post = key_with(r"(?:job|position|current)\ title")
_restates = key_with("title | (?:hash)?tags?$ | summar")  # so its values must be the text's
_NO_VALUE = re.compile(
    r"(?i)\s*+(?:|n/?a|none|null|unknown|not (?:specified|provided|given|available|stated))\s*+"
)
_FOR_AN_AGENT = [
    (key,) for key in ("action", "action_input", "tool", "tool_input", "arguments")
]  # as in ReAct
_UNNAMED = 6  # the power to which such an option's share is raised


@cache
def shipped_field_weights() -> dict[str, Linear]:
    """With the tokens' logprobs, and `blind` without."""
    return TypeAdapter(dict[str, Linear]).validate_json(
        (shipped_folder("models") / "fields.json").read_bytes()
    )


class FieldSignal:
    """One instance follows one choice."""

    note: Note | None = None

    def __init__(self, request: FieldRequest, *, only_reports: bool) -> None:
        self._request = request
        self._only_reports = only_reports
        self._index: PassageIndex | None = None
        self._derived: Derivations | None = None
        self._used: Counter[str] = Counter()  # the values so far, and their words
        self._keys: dict[str, set[str]] = {}  # under which each value has stood

    async def assess(self, claims: Sequence[Claim], reasoned: Sequence[Claim]) -> Assessment:
        return Assessment([await self.rate(claim) for claim in claims])

    async def rate(self, claim: Claim) -> list[Rating]:
        if not (leaf := claim.fragment.leaf) or not claim.spans:
            return []
        request, whole = self._request, claim.whole_value()
        origin = "given" if leaf.call is not None and not request.is_forced_call else request.origin
        if origin == "free" and request.has_material and _restates(leaf):
            origin = "given"
        is_choice = _is_choice(leaf, request)
        if is_choice or _NO_VALUE.fullmatch(str(leaf.value)):
            confidence = _by_rivals(claim, leaf, request.choices) if is_choice else _BORNE_OUT
            # A tool acts on it, so an option that nobody named must be a clear choice.
            is_picked = is_choice and leaf.is_string and leaf.call is not None and origin == "given"
            is_unnamed = is_picked and not any(
                word in request.text for word in spaced(str(leaf.value)).split()
            )
            ratings = [Rating(whole, confidence**_UNNAMED if is_unnamed else confidence)]
            is_changed = False
        else:
            self._index = self._index or PassageIndex.of(request.sources)
            index = await self._index.ready()
            is_judged = _is_judgement(claim, leaf, request) and (leaf.call is None or request.is_forced_call)
            if claim.value and not leaf.is_key and _is_free_text(claim.value, leaf, origin):
                ratings = _values_in(claim, claim.value, index, origin) or [Rating(whole, _BORNE_OUT)]
            else:
                ratings = [self._of_value(claim, leaf, whole, index, "free" if is_judged else origin)]
            is_changed = origin != "free" and not is_judged and not self._only_reports
        if is_changed and not (
            claim.fragment.for_program or (leaf.call is None and leaf.path[:1] in _FOR_AN_AGENT)
        ):
            return ratings
        return [each._replace(span=replace(each.span, kind=SpanKind.CODE)) for each in ratings]

    async def features_of_value(self, claim: Claim) -> dict[str, float] | None:
        """For fitting. None for a leaf that is rated in another way."""
        leaf, request = claim.fragment.leaf, self._request
        if not leaf or leaf.is_key or _is_choice(leaf, request) or _NO_VALUE.fullmatch(str(leaf.value)):
            return None
        self._index = self._index or PassageIndex.of(request.sources)
        is_free = claim.value and _is_free_text(claim.value, leaf, request.origin)
        return None if is_free else self._features(claim, leaf, await self._index.ready())

    def _features(self, claim: Claim, leaf: Leaf, index: StatementIndex) -> dict[str, float]:
        request, text = self._request, str(leaf.value)
        plain, values = spaced(text), read_values(text, index.language) or read_values(text)
        is_unspaced = bool(RUNS_TOGETHER.search(text))
        is_verbatim = bool(plain.strip()) and (plain.strip() if is_unspaced else plain) in request.text
        derived = self._derived = self._derived or Derivations(request, index)
        follows = [derived.value_follows(value, leaf) for value in values]
        whole = derived.text_follows(leaf) if leaf.is_string else None
        # Without their marks, 45 would be part of 45.99, and one address a run of the words of others.
        is_figure = isinstance(leaf.value, int | float) and leaf.value in derived.figures
        is_verbatim &= whole is not False and (leaf.is_string or is_figure or all(follows))
        roots = [
            term.root
            for term in terms_in(text, index.language)
            if not any(v.start <= term.start < v.end for v in values)
        ]
        held = [bool(index.known_as(root)) for root in roots] + list(map(bool, follows))
        words = [each.text for each in (claim.value.words if claim.value else ()) if not each.value]
        names = [word for word in words if word.istitle() and not english_role(word.lower())]
        has_new_name = any(root not in index for name in names for root in roots_in(name, index.language))
        has_new_name |= bool(re.fullmatch("[A-Z]{2,3}", text)) and plain not in request.described
        is_whole = is_verbatim or bool(whole)
        has_other_key = any(key != leaf.key for key in self._keys.setdefault(plain, set()))
        features = {
            "is_verbatim": is_verbatim,
            "is_stated": is_whole or (whole is None and bool(held) and all(held)),
            "share_stated": 1 if is_whole else fmean(held or [0]),
            "is_invented": not is_whole and (has_new_name or False in (whole, *follows)),
            "is_anothers": bool(values) and _is_anothers(values[0], leaf, index),
            "is_used": has_other_key and len(plain) > 4 and bool(roots),  # two dates or sums may be the same
            "is_part_used": fmean([self._used[root] > 0 for root in roots] or [0])
            * all(isinstance(step, str) for step in leaf.path),
            "is_schema_word": not is_verbatim and plain in request.described,
            "words": math.log1p(len(plain.split())),
            "is_all": is_verbatim and not (whole or values) and len(plain) > 0.7 * request.last_length,
        }
        self._keys[plain].add(leaf.key)
        self._used.update(roots)
        doubts = _doubts(claim, leaf)
        if not doubts:
            return features
        return features | {
            "doubt": math.log1p(min(sum(doubts), _MAX_DOUBT)),
            "first_doubt": min(doubts[0], _MAX_DOUBT),
            "closing_doubt": min(doubts[-1], _MAX_DOUBT),
        }

    def _of_value(
        self, claim: Claim, leaf: Leaf, span: Span, index: StatementIndex, origin: Origin
    ) -> Rating:
        features = self._features(claim, leaf, index)
        if leaf.is_key and (features["is_stated"] or features["is_schema_word"]):
            return Rating(span, _BORNE_OUT)
        doubts = _doubts(claim, leaf)
        if origin == "free" or (origin == "memory" and doubts):
            is_repeated = origin == "memory" and features["is_verbatim"]
            return Rating(span, _BORNE_OUT if is_repeated else math.exp(-joint_doubt(doubts)))
        if origin == "memory":
            raise CheckError(
                "The engine sends no logprobs, so fields from the model's memory cannot be checked."
            )
        confidence = shipped_field_weights()["full" if doubts else "blind"].probability(features)
        # A call's argument must be the user's or the tool's own default, and not one that is already used.
        is_guess = features["is_used"] or not (features["is_stated"] or features["is_schema_word"])
        if features["is_invented"] or (leaf.call is not None and is_guess):
            confidence = min(confidence, _LACKING * (1 + confidence))
        text = str(leaf.value)
        closest = index.closest(
            roots_in(f"{text} {spelled_out(leaf.key)}", index.language), 1, read_values(text, index.language)
        )
        reason: Reason = "contradicted" if features["is_stated"] else "unsupported"
        return Rating(span, confidence, reason, index.statements[closest[0]].evidence() if closest else None)


def _is_choice(leaf: Leaf, request: FieldRequest) -> bool:
    is_constant = leaf.value is None or isinstance(leaf.value, bool)
    return not leaf.is_key and (is_constant or str(leaf.value) in request.choices)


def _is_judgement(claim: Claim, leaf: Leaf, request: FieldRequest) -> bool:
    """Whether the leaf is the model's own view or wording, such as a score or a label, and so no fact."""
    words = claim.value.words if claim.value else ()
    is_plain = bool(words) and not any(word.value or word.role in (Role.NAME, Role.LINK) for word in words)
    is_small = not leaf.is_string and isinstance(leaf.value, int | float) and abs(leaf.value) <= 100
    if leaf.is_key or request.origin == "memory":
        return False
    if _names_own_view(leaf) or (_names_judgement(leaf) and (request.judges or not request.extracts)):
        return True
    return not request.extracts and (
        (is_plain and not request.is_forced_call) or (is_small and request.judges)
    )


def _is_free_text(value: Claim, leaf: Leaf, origin: Origin) -> bool:
    # A job's title is a fact, and so is a film's, where the model names it from memory.
    is_fact = (origin == "memory" and "title" in leaf.key.lower()) or _names_a_post(leaf)
    is_named = _names_wording(leaf) and not is_fact
    return is_named or value.fragment.text.endswith("?") or len(value.words) >= _FREE_TEXT


def _is_anothers(value: Value, leaf: Leaf, index: StatementIndex) -> bool:
    """Whether the key's words stand with another value of its kind, and not with this one."""
    roots = {root for root in roots_in(spelled_out(leaf.key), index.language) if root in index}
    places = index.bearing_out(value)[:8]
    if not (roots and places):
        return False
    subjects = Subjects(index, "", ())

    def fit(at: int, each: Value) -> float:
        near = subjects.beside(at, each.start, each)
        return fmean(near.get(root, 0) for root in roots)

    rivals = (
        fit(at, each)
        for at in index.closest(sorted(roots), 3)
        for each in index.statements[at].values[:8]
        if each.kind is value.kind and each.readings != value.readings
    )
    return max(rivals, default=0) - max(fit(*place) for place in places) > 0.4


def _values_in(claim: Claim, value: Claim, index: StatementIndex, origin: Origin) -> list[Rating]:
    """Free wording is not checked, but its names and numbers are."""
    leaf, ratings = claim.fragment.leaf, []
    assert leaf
    is_title = sum(word.text[0].isupper() for word in value.words) > len(value.words) / 2
    for span in (
        span for span in value.spans if span.kind in (SpanKind.NAME, SpanKind.NUMBER, SpanKind.UNIT)
    ):
        values = [word.value for word in span.words if word.value]
        names = [
            word
            for word in span.words
            if not word.value and (word.role is Role.LINK or word.role is Role.NAME)
        ]
        names = [
            word
            for word in names
            if not (english_role(word.text.lower()) and (is_title or len(span.words) == 1))
            and not word.text.isupper()
        ]
        values = [each for each in values if each.is_measure or len(each.readings[0]) > 2]
        is_stated = all(index.bearing_out(each) for each in values) and all(
            root in index for word in names for root in roots_in(word.text, index.language)
        )
        if not (values or names):
            continue
        doubts = _doubts(claim, leaf, leaf.place(span.start), leaf.place(span.end))
        if is_stated or origin == "given" or not doubts:
            ratings.append(
                Rating(span, _BORNE_OUT if is_stated or origin == "free" else _LACKING, "unsupported")
            )
        else:
            ratings.append(Rating(span, math.exp(-joint_doubt(doubts))))
    return ratings


def _own_tokens(claim: Claim, leaf: Leaf, start: int, end: int) -> list[PlacedToken]:
    offset = claim.fragment.end - len(leaf.raw)
    return list(overlapping(claim.tokens, offset + start, offset + end))


def _doubts(claim: Claim, leaf: Leaf, start: int | None = None, end: int | None = None) -> list[float]:
    """Of the value's own tokens and its closing quote. A grammar may have forced the opening one."""
    tokens = _own_tokens(claim, leaf, int(leaf.is_string) if start is None else start, end or len(leaf.raw))
    doubts = []
    for token in (each.token for each in tokens):
        # `",` and `"}` close a string alike, and a grammar may have chosen between them.
        closers = [
            rival.logprob for rival in token.rivals if rival.text.startswith('"') and rival.text != token.text
        ]
        share = (
            token.probability + sum(map(math.exp, closers))
            if token.text.startswith('"')
            else token.probability
        )
        doubts.append(-math.log(min(1, max(share, 1e-12))) if token.logprob <= 1e-3 else 0)
    return doubts


def _by_rivals(claim: Claim, leaf: Leaf, choices: Collection[str]) -> float:
    """A choice's share among the options, where the grammar allowed no other token."""
    tokens = _own_tokens(claim, leaf, int(leaf.is_string), len(leaf.raw))
    if not tokens:
        return 0.5
    token, own = tokens[0].token, str(leaf.value).lower() if leaf.is_string else leaf.raw.lower()
    ours, theirs = token.probability, 0.0
    for rival in (rival for rival in token.rivals if rival.text != token.text):
        text = rival.text.strip(' :"\n').lower()
        if text and own.startswith(text):
            ours += math.exp(rival.logprob)
        elif (leaf.value is None and rival.text.strip()) or (
            text
            and any(
                option.lower().startswith(text)
                for option in (("true", "false", "null") if not leaf.is_string else choices)
            )
        ):
            theirs += math.exp(rival.logprob)
    return ours / (ours + theirs) if ours else 0
