"""Guesses whether a question is about a text that came with it. `bench/data/fit_guesses.py` fits the weights.

A persona, a chatty preface, an unrelated tool's result and the background to a request for advice are texts
that it is not about.
"""

import re
from collections.abc import Set
from statistics import fmean

from demur.text.languages import language_of
from demur.text.markup import spelled_out
from demur.text.purpose import cues_in, features_of, guess_weights, shares_of
from demur.text.terms import roots_in

# How likely it may be that the question is apart from the text, by what else speaks for the text.
_TOLD, _USUAL, _WEAK = 0.97, 0.45, 0.2
# The starts of words, and with a $ whole words.
_CUES = {
    "advice": """should advi tip$ tips suggest recommend idea improv prepar negotia worr feedback thought help
        best$ better cope$ mistake worth good$ way$ ways$ general usual typical normal deal$ handle avoid
        rat$ tipp conseil consej mejor besser mieux""",
    "trade": """cost price fee$ fees pay charg refund return ship deliver order book plan$ plans open close
        hours cancel account discount warrant polic includ allow accept offer deadline due$ limit contact
        password error kost preis prix coût cuesta precio""",
    "world": """why$ warum pourquoi explain defin ever$ world earth histor invent discover wrote paint capital
        planet animal human sun$ moon ocean countr war$ cause mean$ difference largest longest highest""",
    "ours": "my$ our$ your$ we$ you$ this$ these$ here$ she$ he$ they$ mein unser mon$ notre mi$ nuestr",
}
_BACKGROUND = re.compile(r"(?i)\b(?:background|the user|user['’]s|for context|patient context|on file)\b")
_SEEKS_ADVICE = re.compile(
    r"""\b(?: advice | tips | how\ (?:do|can|could|should)\ (?:I|we)
        | (?:what|where)\ (?:can|do|should)\ (?:I|we)\ (?:do|begin|start) | ^should\ (?:I|we) )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_ASKS_AGAIN = re.compile(r"(?i)\b(?:say|again|repeat|sure|guess|tell|really|check|answer|try|please|just)\b")
_LEAST_DOCUMENT = 200  # characters
MATERIAL = r"""(?: context | documents? | documentation | notes | passages? | sources? | text | information
    | excerpts? | articles? | polic(?:y|ies) | faq | knowledge | data | results? | material | content | facts
    | reference | manual | handbook | background | list | sheet | below | above | following )\b"""
POINTS_AT_IT = re.compile(
    rf"""\b(?: summar\w+ | tl;?dr | recap | extract | according\ to | mention\w* | key\ (?:points|takeaways)
        | gist | (?:it|this|they)\ (?:says?|about) | compare\ (?:the|these|both)
        | (?:this|these|the|that)\ (?:\w++\ )?(?: {MATERIAL} | e-?mail | letter | report | table | contract
          | message | memo | invoice | transcript | page | file ) )""",
    re.IGNORECASE | re.VERBOSE,
)
ASKS_FOR_REWRITE = re.compile(
    r"""\b(?: translat\w+ | rewrit\w+ | rephras\w+ | reword\w* | paraphras\w+ | proofread | shorten
        | simplify | polish | tidy | tighten | übersetz\w* | tradu[cziç]\w* | перев[ео]д\w*
        | (?:fix|correct)\ (?:the|my)\ \w++ | (?:make|put|turn|say|convert|render)\ (?:this|that|it|these)
        | plain\ (?:english|language)
        | (?:in|into|to)\ (?-i:[A-Z][a-z]+(?:ish|ese|an|ch|ic))\W*+(?:please|pls|$) )\b | 翻译 | 翻訳""",
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)
INSTRUCTION = re.compile(
    r"""\W*+(?: you(?:r|['’]re)?\ (?: are | name | job | role | task | goal | tone | must | should | will
          | never | always | speak | answer )
        | be | keep | never | always | do\ not | don['’]t | answer | respond | reply | stay | speak | avoid
        | use )\b""",
    re.IGNORECASE | re.VERBOSE,
)
SENTENCE = re.compile(r"\S(?:[^.!?？。\n]|[.!?](?![\s\"”]|$))*+[.!?？。]*+")
_FIRST_PERSON = re.compile(r"\b(?:I|[Mm]y|me|I['’](?:m|ve|d))\b")
_SECOND_PERSON = re.compile(r"(?i)\b(?:your?|du|dein\w*|tu|eres|vous|ты)\b")
QUOTES = re.compile(r': ["“„«]|(?:says?|reads?|wrote): ')
_FIGURE = re.compile(r"\d[\d.,:]*+")
_PARTS = re.compile(r"\? |,? and (?=wh|how|tell|remind|also)|[.;] (?=Also|And|While|By the)")
_EXERCISE = re.compile(r"(?m)^\W?[A-D][.)] .*\n\W?[B-D][.)] |^A: .*\n+Q: |\$[^$\s\\^=]*+[\\^=][^$]*+\$")
_NAME = re.compile(r"(?<=[a-z] )[A-Z][a-z]{2,}+(?<!day)")


def is_about(question: str, text: str, role: str, tool: str, *, is_latest: bool, is_told: bool) -> bool:
    """Of one message's text. `is_told` says that the prompt has the model answer from its material."""
    is_tool, points = role in ("tool", "function"), bool(POINTS_AT_IT.search(question))
    if role == "user" and (ASKS_FOR_REWRITE.search(question) or (is_told and not question)):
        return True
    if not question or (
        role == "user" and not is_told and (_EXERCISE.search(text) or (_is_chatty(text) and not points))
    ):
        return False
    text = spelled_out(f"{tool} {text}") if is_tool else text
    language = language_of(text[:2000])
    held = set(roots_in(text, language))
    parts = [part for part in _PARTS.split(question, maxsplit=8) if has_a_subject(part, language)] or [
        question
    ]
    weights = guess_weights("topic")
    apart = max(shares_of(weights, topic_features(part, text, held, language))["apart"] for part in parts)
    overlap = min(_overlap(part, held, language) for part in parts)
    is_own = (role == "user" and (not is_told or _is_chatty(text))) or bool(
        _BACKGROUND.search(text[:300])
    )  # the user's, and not the operator's
    if is_own and _SEEKS_ADVICE.search(question) and overlap <= 0.5 and not (points or apart < _WEAK / 4):
        return False
    is_persona = role == "system" and _is_persona(text)
    if is_told and (is_latest or not is_tool):
        return apart < (_USUAL if is_tool or is_persona else _TOLD)
    if points and role != "system":
        return apart < _TOLD
    if _is_document(text) and not is_persona:
        return apart < (_WEAK if is_tool and not is_latest else _USUAL)
    # A few words can answer only what shares some of them.
    return overlap >= (0.5 if is_persona else 0.2) and apart < (_WEAK if is_persona else _USUAL)


def has_a_subject(question: str, language: str = "en") -> bool:
    """As against "Are you sure?" and "And on Sundays?", which take theirs from the question before."""
    return len(question) > 60 or len(roots_in(_ASKS_AGAIN.sub("", question), language)) > 1


def topic_features(question: str, text: str, held: Set[str], language: str) -> list[str]:
    """`held` are the text's roots."""
    roots, names = set(roots_in(question, language)), _NAME.findall(question)
    measures = {
        "overlap": round(4 * _overlap(question, held, language)),
        "shared": min(len(roots & held), 4),
        "lacking": min(len(roots - held), 6),
        "names": "none" if not names else "known" if any(name in text for name in names) else "new",
        "language": language_of(question, language) == language,
    }
    steps = [f"<overlap over {at}>" for at in range(int(measures["overlap"]))]
    return [
        *features_of(question),
        *cues_in(question, _CUES),
        *steps,
        *(f"<{name} {value}>" for name, value in measures.items()),
    ]


def _overlap(question: str, held: Set[str], language: str) -> float:
    return fmean([root in held for root in set(roots_in(question, language))] or [0])


def _is_document(text: str) -> bool:
    return len(text) > _LEAST_DOCUMENT or len(_FIGURE.findall(text)) > 2


def _is_chatty(text: str) -> bool:
    return not QUOTES.search(text) and len(_FIRST_PERSON.findall(text)) >= max(1, len(text.split()) / 20)


def _is_persona(text: str) -> bool:
    """Whether it mostly tells the model how to be, and has few facts to answer from."""
    sentences = SENTENCE.findall(text)
    facts = [each for each in sentences if not (INSTRUCTION.match(each) or _SECOND_PERSON.search(each))]
    return len(_FIGURE.findall(" ".join(facts))) < 2 and 3 * len(facts) < 2 * len(sentences)
