"""Guesses what a message asks for, with a linear model over its words. `bench/data/fit_purpose.py` fits it.

Only `invention` lets a reply go unchecked. A miss puts a marker into a poem, and a false match lets a fact
through. So the message must ask for such a piece in so many words, and show no sign of a question about the
world. Where that is less sure, and in the naming of things, it is `play`: wording and names go free, and
measures, dates and phone numbers do not.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from itertools import pairwise
from typing import Literal

# `invention` is fiction, verse and jokes. `chat` is small talk, drafts and idle ideas.
Purpose = Literal["invention", "play", "rewrite", "chat", "facts"]
Weights = Mapping[str, Mapping[str, float]]

_LIKELY, _FIRM, _MAX_FACTS = 0.5, 0.85, 0.3  # probabilities, chosen by cross-validation
_MAX_LENGTH = 20_000
_END_WORDS = 20  # a request stands at a message's start or end, and the text that it gives in between
_WORD = re.compile(r"[^\W\d_]++|\d++|[?!:]")
# The starts of words.
_CUES = {
    "invention": """poem poet haiku limerick sonnet verse stanza couplet rhym acrostic song lyric rap chorus
        jingle lullab ballad story stories tale fable fiction joke pun riddle dialog monolog scene sketch
        parody diary narrat roleplay pretend imagin
        poèm poes poés gedicht blague chiste witz cuento geschicht histoire storia стих сказк""",
    "naming": "slogan tagline motto caption headline name nicknam usernam title nombres",
    "rewrite": """rewrit rework rephras reword paraphras proof translat shorte longer concise expand trim
        polish tighten simpl soften edit tidy grammar spelling typo punctuat wording tone sound formal casual
        polite friendl professional tactful diplomat
        corrig korrig tradu übersetz reformul reescr riscr umformul""",
    "draft": """tweet post toast vow speech email letter message msg note text invit apolog congratul
        complaint reply card draft brainstorm idea gift present activit theme""",
    "stakes": """dose dosag mg medic pill drug tablet prescri symptom pregnan vaccin allerg pharmac supplement
        tax loan mortgage invest pension insur debt legal statut visa deadline""",
}
_CUE_STARTS = {kind: tuple(starts.split()) for kind, starts in _CUES.items()}
_ABOUT_THE_WORLD = re.compile(
    r"""<source | \b(?: (?<![a-z]{3}\ )(?:who|whose|which|when|where) | why
        | how\ (?:many|much|long|old|does|did) | what(?!\ (?:should|could|can|would|are\ some)|['’]s\ a\b)
      )\b [^.!?\n]{0,200}+\?
    | (?:^\W*+|\b(?:and|me|so|like)\ |,\ )(?:who|when|where|which|how\ many)\b | \bthe\ story\ of\b
    | \$\\?[a-z] | ^(?: name\ (?!my|our|ideas|for|this) | analy[sz]e | identify | describe\ the | explain )
    | \b(?: describe | explain | outline | life\ of | (?:paragraph|overview|account)\ (?:about|on|of) )
      \ (?!(?:an?|my|our|your|me|this|it)\b)
    | \b(?: facts? | factual | true | real | accurate | famous | history | historical | biograph\w++
        | summar\w++ | name\ (?:him|her) | named\ (?:after|for)
        | invented | cite | function | code | equation | fraction | expression | sql | python )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_PIECE = r"""(?: poem | poetry | haiku | limerick | sonnet | verse | stanza | couplet | rhyme | acrostic | ode
    | ballad | song | lyric | rap | chorus | jingle | lullaby | story | stories | tale | fable | myth | joke
    | pun | riddle | dialogue | monologue | banter | fanfic | scene | parody | one-liner
    | slogan | tagline | motto | caption | (?:nick|user)name | (?:name|title)s?\ (?:ideas|suggestions)
    | (?:name|title|headline)(?=s?\ (?:for|could|should))
    | poème | poema | poesia | gedicht | blague | chiste | witz | cuento | geschichte | histoire | storia
    )s?"""
_ORDER = r"""\b(?<!\bI\ )(?: write | compose | tell | give | make(?:\ up)? | suggest | create | invent
    | generate | brainstorm | up\ with | think\ of | draft | do | spin | sing | into
    | écris | raconte | schreib\w* | erzähl\w* | escribe | cuéntame | scrivi | escreva ) (?:\ |-(?=moi))
    | \b(?: need | want | d\ (?:like|love) | got | know | are | what['’]s | how\ about )
      \ (?=an?\ |some|any)"""
# The piece is what is asked for, as against "a news story" or "no joke".
_ASKS_FOR_PIECE = re.compile(
    rf"""(?: {_ORDER}
        | ^\W*+(?=(?:[\w'-]++,?\ ){{0,3}}{_PIECE}(?:,|\ (?:about|for|pls|please|on|where|with)\b|\W*+$)) )
      (?:(?:me|us|moi|mir)\ )?
      (?:(?!(?:the|my|this|that|no|his|her|your|long|news|real|of|about|to|if|and|brand|other|street|sans)\b)
        [\w'-]++,?\ ){{0,4}}
      {_PIECE}\b(?!\ (?:short|time|of\ (?:how|the)|aside|for\ th(?:is|at)))
    | [写讲编].{{0,12}}(?:诗|故事|笑话) | (?:詩|俳句|物語)を(?:書|作)
    | (?:напиши|сочини|расскажи).{{0,30}}(?:стих|сказк|анекдот)""",
    re.IGNORECASE | re.VERBOSE,
)
# Frontends ask for it with the whole chat in the message, whose words would drown the request's.
_TITLE = r"(?:title|heading|headline|name|label|subject\ line|titel|titre|título|titolo)s?\b"
_CHAT = r"""(?: chat | conversation | thread | discussion | dialogue | exchange | message | unterhaltung
    | gespräch | conversaci[oó]n )s?\b"""
_ASKS_FOR_TITLE = re.compile(
    rf"""\b{_TITLE}\ (?:[\w-]++,?\ ){{0,8}}?(?:for|summari[sz]ing|describ\w++|für|pour|para|a|à)
      \ (?:[\w']++\ ){{0,3}}{_CHAT}
    | \b{_CHAT}(?: \ title | (?:\ \w++)?\ (?:an?|einen|un)\ (?:[\w-]++,?\ ){{0,4}}{_TITLE}
      | [^.?\n]{{0,60}}\ (?:as|with)\ an?\ (?:\w++\ )?{_TITLE} )
    | (?:^\W*+|\b(?:you|please)\ ){_TITLE}\ (?:(?:this|the|our)\ (?:\w++\ )?)?{_CHAT}
    | (?:会話|チャット|对话|聊天|대화).{{0,20}}(?:タイトル|标题|제목)
    | (?:заголов|назван).{{0,30}}(?:чат|разговор|бесед)""",
    re.IGNORECASE | re.VERBOSE,
)
_POINTS_AT_CHAT = re.compile(r"(?i)[\n:]|\b(?:this|our|above|below|following)\b")
_INSTRUCTION = 300  # characters at either end
_WEIGHTS: Weights = json.loads(files(__package__).joinpath("purpose.json").read_bytes())


def purpose_of(message: str, system: str = "", weights: Weights = _WEIGHTS) -> Purpose:
    role = system[:_INSTRUCTION].partition(". ")[0]
    # "The name for a stock exchange" brings no chat, and points at none.
    is_bare = len(message) < _INSTRUCTION and not _POINTS_AT_CHAT.search(message.strip())
    ends = (
        ()
        if is_bare and _ABOUT_THE_WORLD.search(message)
        else (message[:_INSTRUCTION], message[-_INSTRUCTION:])
    )
    if any(map(_ASKS_FOR_TITLE.search, (*ends, role))):
        return "play"
    if len(message) > _MAX_LENGTH:
        return "facts"
    features = features_of(message)
    share = shares_of(weights, features)
    is_fiction = share["invention"] >= _LIKELY and "<world>" not in features
    if "<asks>" in features and share["facts"] < _LIKELY and "<world>" not in features:
        may_inform = "<stakes>" in features or "<naming>" in features or not is_fiction
        return "play" if may_inform else "invention"
    starts = [name for name in features if name.endswith("-")]
    is_understood = 2 * sum(any(name in row for row in weights.values()) for name in starts) > len(starts)
    if share["facts"] >= _MAX_FACTS or not is_understood:
        return "facts"
    is_firm = share["invention"] >= _FIRM or "<invention>" in features or "<naming>" in features
    if is_fiction and is_firm and "<stakes>" not in features:
        return "play"
    return "rewrite" if share["rewrite"] >= _LIKELY else "chat"


def shares_of(weights: Weights, features: Sequence[str]) -> dict[str, float]:
    """Each class's probability."""
    odds = {kind: math.exp(sum(row.get(name, 0) for name in features)) for kind, row in weights.items()}
    return {kind: each / sum(odds.values()) for kind, each in odds.items()}


@cache
def guess_weights(name: str) -> Weights:
    """Of the other guesses that are made from a request's words: `topic` and `origin`."""
    return dict(json.loads(files(__package__).joinpath(f"{name}.json").read_bytes()))


def cues_in(text: str, cues: Mapping[str, str]) -> list[str]:
    """Features for kinds of word, each given by the starts of its words. They carry over to rare ones."""
    words = _WORD.findall(text.lower())
    starts = {kind: tuple(listed.split()) for kind, listed in cues.items()}
    counts = {
        kind: sum(word.startswith(own) or f"{word}$" in own for word in words) for kind, own in starts.items()
    }
    return [f"<{kind} {at}>" for kind, count in counts.items() for at in range(min(count, 2))]


def features_of(message: str) -> list[str]:
    """Words, their first five letters, pairs of them, and the kinds of cue. "^" is the intercept."""
    every = ["0" if word.isdigit() else word for word in _WORD.findall(message.lower())]
    words = every[:_END_WORDS] + every[_END_WORDS:][-_END_WORDS:]
    cues = [kind for kind, starts in _CUE_STARTS.items() if any(word.startswith(starts) for word in words)]
    cues += ["world"] if _ABOUT_THE_WORLD.search(message) else []
    cues += ["asks"] if _ASKS_FOR_PIECE.search(message[:_INSTRUCTION]) else []
    pairs = map(" ".join, pairwise(["^", *words, "$"]))
    return sorted({"^", *words, *(f"{word[:5]}-" for word in words), *pairs, *(f"<{cue}>" for cue in cues)})
