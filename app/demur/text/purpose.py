"""Tells whether a message asks for invention or a rewrite, whose reply cannot be wrong.

A miss only puts a marker into a poem, while a false match lets facts through unchecked. So three things must
hold: the message names a kind of writing or a change to a text, it shows no sign of a question about the
world, and a linear model over its words agrees. `bench/fit_purpose.py` writes that model's weights.
"""

import json
import re
from importlib.resources import files
from itertools import pairwise

MIN_SCORE = 0  # in log odds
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
_WEIGHTS: dict[str, float] = json.loads(files(__package__).joinpath("purpose.json").read_bytes())


def asks_for_invention(message: str) -> bool:
    return (
        could_be_invention(message)
        and sum(_WEIGHTS.get(name, 0) for name in features_of(message)) >= MIN_SCORE
    )


def could_be_invention(message: str) -> bool:
    has_cue = any(word.startswith(_CUES) for word in _words_at_the_ends(message))
    return has_cue and not _ABOUT_THE_WORLD.search(message)


def features_of(message: str) -> list[str]:
    """Words, their first five letters, and pairs of them. "^" is always there, and so is the intercept."""
    words = ["^", *_words_at_the_ends(message), "$"]
    return sorted({*words, *(f"{word[:5]}-" for word in words[1:-1]), *map(" ".join, pairwise(words))})


def _words_at_the_ends(message: str) -> list[str]:
    words = ["0" if word.isdigit() else word for word in _WORD.findall(message.lower())]
    return words[:_END_WORDS] + words[_END_WORDS:][-_END_WORDS:]
