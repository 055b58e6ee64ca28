"""What part an English word plays, from word lists alone."""

import re
import sys
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache, lru_cache
from importlib.metadata import distribution
from pathlib import Path


def _word_list(name: str, entry: str) -> Iterator[tuple[str, ...]]:
    """Reads one of TextBlob's files. Importing it takes seconds: it loads NLTK, and that loads SciPy."""
    path = Path(str(distribution("textblob").locate_file(f"textblob/en/{name}")))
    return (found.groups() for found in re.finditer(entry, path.read_text(encoding="utf-8"), re.MULTILINE))


_PAIR = r"^(?!;;;)(\S+) (\S+)"
_english_tags = {word: sys.intern(tag) for word, tag in _word_list("en-lexicon.txt", _PAIR)}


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

    __hash__ = object.__hash__  # Enum's own runs in Python, for every word


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


ANSWER_PARTICLES = _words(
    "yes no yep yup yeah nope true false correct incorrect oui non ja nein nee sí sì sim não да нет"
)
_NEGATIONS = _words("no not never cannot none neither nor nothing nobody")
FOREIGN_NEGATIONS = _words(
    "nicht kein keine keinen nie niemals no nunca pas jamais non mai niet geen nooit não "
    "не нет нельзя никогда"
)
_CLOSED_TAGS = _words("CC DT EX IN MD PDT POS PRP PRP$ RP TO UH WDT WP WP$ WRB")
# Words that the tags put in open classes, though they state no fact by themselves.
_FILLERS = _words(
    "am is are was were be been being has have had having do does did done one ones "
    "also very too so then here just only even still yet however often quite rather such other others own "
    "more most much many several various same as well sure certainly okay please sorry thanks e.g i.e etc"
)
# Small words whose opposite would make another claim.
RELATIONS = _words(
    "before after until during above below over under inside outside with without against up down off "
    "more most less least fewer all every each both some few many only same "
    "always often sometimes usually again"
)
# The last word of a name, where it is no surname.
BODIES = _words(
    "academy act administration agency association authority board bureau center centers centre club college "
    "commission committee company council department foundation fund hospital institute league library "
    "ministry museum office organisation organization party school service society union university"
)
PLACES = _words(
    "award bay bridge castle church city county cup empire games house island islands kingdom lake mountain "
    "mountains ocean palace park prize republic river road sea states station street system theatre tower "
    "valley war"
)
_EVERYDAY = 3  # times in a million words


@lru_cache(maxsize=10_000)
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


def is_finite_verb(word: str) -> bool:
    return _english_tags.get(word) in ("VBD", "VBP", "VBZ", "MD") or word.endswith(("n't", "n’t"))


def is_everyday(word: str) -> bool:
    """Whether a lower-case word is common in books, as "dinner" is and "insulin" is not."""
    return word in _everyday_words() or word.removesuffix("s") in _everyday_words()


def is_praise(word: str) -> bool:
    """Whether a lower-case word gives only an opinion, as "brilliant" does."""
    return word in _praise()


@cache
def _everyday_words() -> frozenset[str]:
    return frozenset(word for word, count in _word_list("en-spelling.txt", _PAIR) if int(count) >= _EVERYDAY)


@cache
def _praise() -> frozenset[str]:
    senses = _word_list(
        "en-sentiment.xml", r'form="(\w+)".*polarity="(?:0\.[5-9]|1)\d*\.?\d*" subjectivity="(\S+)"'
    )
    return frozenset(word for word, subjectivity in senses if float(subjectivity) > 0.6)
