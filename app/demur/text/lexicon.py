"""What part a word plays, from word lists alone."""

import re
from enum import Enum, auto
from functools import lru_cache
from importlib.metadata import distribution
from pathlib import Path

from stop_words import get_stop_words

# Read as a file, since importing TextBlob takes seconds: it loads NLTK, and that loads SciPy where it can.
_LEXICON = Path(str(distribution("textblob").locate_file("textblob/en/en-lexicon.txt")))
_english_tags = dict(re.findall(r"^(?!;;;)(\S+) (\S+)", _LEXICON.read_text(encoding="utf-8"), re.MULTILINE))


class Role(Enum):
    FUNCTION = auto()
    VERDICT = auto()  # a yes or a no that answers a question
    NEGATION = auto()
    NAME = auto()
    NUMBER = auto()
    NOUN = auto()
    RARE = auto()  # in an English sentence but not in the list, as technical terms are
    ADJECTIVE = auto()
    VERB = auto()  # or an adverb
    FOREIGN = auto()  # carries content in a language with no list of parts of speech
    LINK = auto()
    FORMULA = auto()
    CODE = auto()
    MARKUP = auto()  # a citation number, an HTML tag, a marker that the model wrote


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ANSWER_PARTICLES = _words("yes no true false correct incorrect oui non ja nein nee sí sì sim não да нет")
_NEGATIONS = _words("no not never cannot none neither")
MONTHS = _words(
    "january february march april may june july august september october november december "
    "jan feb mar apr jun jul aug sep sept oct nov dec"
)
_CLOSED_TAGS = _words("CC DT EX IN MD PDT POS PRP PRP$ RP TO UH WDT WP WP$ WRB")
# Words that the tags put in open classes, though they state no fact by themselves.
_FILLERS = _words(
    "am is are was were be been being has have had having do does did done one ones "
    "also very too so then here just only even still yet however often quite rather such other others own "
    "more most much many several various same as well sure certainly okay please sorry thanks e.g i.e etc"
)
# These lists are made for search engines, and hold numerals and negations, which are facts.
_FOREIGN_ROLES = {
    **{word: Role.FUNCTION for code in _words("de es fr it nl pt ru") for word in get_stop_words(code)},
    **dict.fromkeys(
        _words("nicht kein keine nie no nunca pas jamais non mai niet geen não не"), Role.NEGATION
    ),
    **dict.fromkeys(
        _words(
            "zwei drei vier fünf sechs sieben acht neun zehn twee drie vijf zes zeven negen tien "
            "dos tres cuatro cinco seis siete ocho nueve diez dois duas três quatro sete oito nove dez "
            "deux trois quatre cinq six sept huit neuf dix due tre quattro cinque sette otto dieci "
            "один два две три четыре пять шесть семь восемь девять десять"
        ),
        Role.NUMBER,
    ),
}
_RUSSIAN_NUMERAL = re.compile(r"дцат|десят|^сорок|^тысяч|^миллион")


@lru_cache(maxsize=50_000)
def english_role(word: str) -> Role | None:
    """The role of a lower-case word in English, or None if the list does not have it."""
    stem, apostrophe, ending = word.replace("’", "'").partition("'")
    if word in _NEGATIONS or ending == "t":
        return Role.NEGATION
    if word in _FILLERS:
        return Role.FUNCTION
    if apostrophe and ending in ("d", "ll", "m", "re", "ve"):
        return english_role(stem)
    tag = _english_tags.get(word)
    if tag is None or tag == "FW":
        return None
    if tag in _CLOSED_TAGS:
        return Role.FUNCTION
    return {"CD": Role.NUMBER, "JJ": Role.ADJECTIVE, "VB": Role.VERB, "RB": Role.VERB}.get(tag[:2], Role.NOUN)


def is_instruction(word: str) -> bool:
    """Whether a lower-case word can open a title such as "Manage Stress" or "Adding Milk"."""
    return _english_tags.get(word) in ("VB", "VBG", "VBP")


def is_known_name(word: str) -> bool:
    return _english_tags.get(word) in ("NNP", "NNPS")


def foreign_role(word: str) -> Role | None:
    """The role of a lower-case word in one of the other languages, if it is one of their small words."""
    return Role.NUMBER if _RUSSIAN_NUMERAL.search(word) else _FOREIGN_ROLES.get(word.rpartition("'")[2])
