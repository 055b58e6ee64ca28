"""Tells whether a message asks for invention or a rewrite, whose reply cannot be wrong, or only chats.

A miss only puts a marker into a poem, while a false match lets facts through unchecked. So the message must
show no sign of a question about the world, and a linear model over its words must agree: firmly, unless the
message names a kind of writing or a change to a text. `bench/fit_purpose.py` writes the weights.
"""

import json
import re
from collections.abc import Mapping
from importlib.resources import files
from itertools import pairwise
from typing import Literal

_FIRM = 1.5  # in log odds
_MAX_LENGTH = 100_000  # a longer message is slow to read, and sure to show some sign of the world
_END_WORDS = 20  # a request stands at a message's start or end, and the text that it gives in between
_WORD = re.compile(r"[^\W\d_]++|\d++|[?!:]")
# The starts of words.
_CUES = tuple(
    """poem poet haiku limerick sonnet verse stanza couplet rhym acrostic song lyric rap chorus jingle lullab
    story stories tale fable fiction joke pun riddle banter dialog monolog scene sketch parody diary metaphor
    narrat retell roleplay role pretend imagin invent creativ fun silly slogan tagline motto caption headline
    tweet post toast vow speech email letter message msg note text invit apolog congratul complaint reply card
    draft brainstorm idea gift present activit name nicknam usernam titles theme
    rewrit rework rephras reword phrase paraphras proof translat shorte longer concise expand trim polish
    tighten simpl soften edit tidy grammar spelling typo punctuat wording tone sound formal casual polite
    friendl professional tactful diplomat
    poèm poes poés gedicht blague chiste witz cuento geschicht histoire storia corrig korrig tradu übersetz
    reformul reescr riscr umformul idée ideia nombres""".split()
)
_ABOUT_THE_WORLD = re.compile(
    r"""<source | \b(?: who | whose | which | when | where | why | how\ (?:many|much|long|old|does|did)
        | what(?!\ (?:should|could|can|are\ some)|['’]s\ a\b) )\b [^.!?\n]{0,200}+\?
    | (?:^\W*+|\b(?:and|me)\ )(?:who|when|where|which|how\ many)\b | \bthe\ story\ of\b | \$\\?[a-z]
    | ^(?: name\ (?!my|our|ideas|for) | analy[sz]e | identify | describe\ the | explain )
    | \b(?: facts? | factual | true | real | accurate | famous | history | historical | biograph\w++
        | summar\w++ | cite | function | code | equation | fraction | expression | sql | python )\b""",
    re.IGNORECASE | re.VERBOSE,
)
# Weaker signs, which a named kind of writing outweighs.
_MAY_BE_ABOUT_THE_WORLD = re.compile(
    r"""\b(?: who | why | wonder\w*+ | question | verify | check | claim | settle | teach | table | list
        | sources? | recommend\w*+ | error | html | regex | command | integral | how\ (?:many|much|long|old)
        | (?:is|are|was|were|does|did)\ (?!you|it|up)[^.!?\n]{0,200}+\? )(?!\w)
    | (?:^|[:,]\ )(?:is|are|was|were|does|did)\ (?!you)""",
    re.IGNORECASE | re.VERBOSE,
)
_WEIGHTS: dict[str, dict[str, float]] = json.loads(files(__package__).joinpath("purpose.json").read_bytes())

Purpose = Literal["invention", "chat", "facts"]


def purpose_of(message: str, weights: Mapping[str, Mapping[str, float]] = _WEIGHTS) -> Purpose:
    """A reply to `chat` is checked for its names and numbers, but not for its choice of words."""
    if len(message) > _MAX_LENGTH or _ABOUT_THE_WORLD.search(message):
        return "facts"
    features = features_of(message)
    invention, no_facts = (
        sum(weights[kind].get(name, 0) for name in features) for kind in ("invention", "no_facts")
    )
    if invention >= 0 and any(word.startswith(_CUES) for word in _words_at_the_ends(message)):
        return "invention"
    if no_facts < _FIRM or _MAY_BE_ABOUT_THE_WORLD.search(message):
        return "facts"
    return "invention" if invention >= _FIRM else "chat"


def features_of(message: str) -> list[str]:
    """Words, their first five letters, and pairs of them. "^" is always there, and so is the intercept."""
    words = ["^", *_words_at_the_ends(message), "$"]
    return sorted({*words, *(f"{word[:5]}-" for word in words[1:-1]), *map(" ".join, pairwise(words))})


def _words_at_the_ends(message: str) -> list[str]:
    words = ["0" if word.isdigit() else word for word in _WORD.findall(message.lower())]
    return words[:_END_WORDS] + words[_END_WORDS:][-_END_WORDS:]
