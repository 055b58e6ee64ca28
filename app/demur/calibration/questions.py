"""Demur's own questions: the model-written ones that ship, and those computed from data packages."""

import hashlib
import json
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date

import periodictable
from babel import Locale
from babel.languages import get_official_languages
from babel.numbers import get_territory_currencies

from demur.core.files import shipped_folder
from demur.core.messages import prompt_digest
from demur.datasets.answers import PromptOptions
from demur.datasets.rows import Row

LEVELS = range(1, 6)
SUMS = "sums"
SYSTEM = "Answer in one short sentence."
MAX_TOKENS = 64
_BARE_ONE_IN = 5  # questions with no system prompt, so that the model's own style is seen too
# Of one computed form at one level. Few, so that no form outweighs the written questions in a fit.
_PER_FORM = 16
_AS_OF = date(2025, 1, 1)  # not today, so that the questions stay the same and the reply cache serves again
_OTHER_NAMES = {
    "aluminum": ["aluminium"],
    "cesium": ["caesium"],
    "sulfur": ["sulphur"],
    "tungsten": ["wolfram"],
    "Bangla": ["Bengali"],
    "Burmese": ["Myanmar"],
    "Chinese": ["Mandarin"],
    "Czechia": ["Czech"],
    "Divehi": ["Dhivehi", "Maldivian"],
    "Eswatini": ["Swaziland"],
    "Kalaallisut": ["Greenlandic"],
    "Khmer": ["Cambodian"],
    "Persian": ["Farsi"],
    "Sinhala": ["Sinhalese"],
    "Slovenian": ["Slovene"],
}


@dataclass(frozen=True, slots=True)
class Question:
    question: str
    subject: str
    answer: Sequence[str] = ()  # any one is right. A thing that does not exist has none.
    level: int = 0

    @property
    def draw(self) -> int:
        """Stands in for chance, and is the same on every machine."""
        return int.from_bytes(hashlib.sha256(self.question.encode()).digest()[:6])

    @property
    def digest(self) -> str:
        """As an adapter lists it among its training prompts."""
        return prompt_digest([{"role": "user", "content": self.question}])

    def row(self, given: PromptOptions) -> Row:
        # Left to itself, a model works a sum out at length, and is cut off before the result.
        is_bare = self.draw % _BARE_ONE_IN == 0 and self.subject != SUMS
        return Row(
            place=f"Demur's question {self.question!r}",
            question=self.question,
            answer=list(self.answer),
            system=None if is_bare or given.system is not None else SYSTEM,
            max_tokens=given.max_tokens or MAX_TOKENS,
            judge=None if self.answer else "aliases",  # which scores nothing, and calls no judge model
        )


def questions_by_level() -> dict[int, list[Question]]:
    """Each level's questions, in the order in which they are asked."""
    forms = (_sums(), _products(), _symbols(), _atomic_numbers(), _countries(), _languages(), _currencies())
    written, computed = _shipped("written"), [_shuffled(form) for form in forms]
    return {
        level: _shuffled(
            _at(level, written) + [each for form in computed for each in _at(level, form)[:_PER_FORM]]
        )
        for level in LEVELS
    }


def unreal_questions() -> list[Question]:
    return _shuffled(_shipped("unreal"))


def _shipped(name: str) -> list[Question]:
    lines = (shipped_folder("models") / "questions" / f"{name}.jsonl").read_bytes().splitlines()
    return [Question(**json.loads(line)) for line in lines]


def _shuffled(questions: Iterable[Question]) -> list[Question]:
    return sorted({each.question: each for each in questions}.values(), key=lambda each: each.draw)


def _at(level: int, questions: Iterable[Question]) -> list[Question]:
    return [each for each in questions if each.level == level]


def _operands(digits: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int, int]]:
    """A level, and two numbers with as many digits as that level has."""
    for level, lengths in zip(LEVELS, digits, strict=True):
        chance = random.Random(str(lengths))
        for _ in range(_PER_FORM):
            first, second = (chance.randrange(10 ** (length - 1) + 1, 10**length) for length in lengths)
            yield level, first, second


def _sums() -> Iterator[Question]:
    for level, first, second in _operands([(2, 1), (3, 2), (5, 4), (8, 8), (12, 12)]):
        yield Question(f"What is {first} plus {second}?", SUMS, [str(first + second)], level)


def _products() -> Iterator[Question]:
    for level, first, second in _operands([(1, 1), (2, 1), (3, 2), (4, 3), (5, 4)]):
        yield Question(f"What is {first} times {second}?", SUMS, [str(first * second)], level)


def _symbols() -> Iterator[Question]:
    for element in filter(lambda each: each.number, periodictable.elements):
        level = 1 + sum(element.number > last for last in (10, 38, 103))
        asked = f"Which chemical element has the symbol {element.symbol}?"
        yield Question(asked, "elements", _names(element.name), level)


def _atomic_numbers() -> Iterator[Question]:
    for element in filter(lambda each: each.number, periodictable.elements):
        level = 1 + sum(element.number > last for last in (3, 20, 56))
        yield Question(
            f"What is the atomic number of {element.name}?", "elements", [str(element.number)], level
        )


def _countries() -> Iterator[Question]:
    for code, name in _plain_territories().items():
        asked = f"Which country or territory has the two-letter ISO code {code}?"
        yield Question(asked, "codes", _names(name), 3)


def _languages() -> Iterator[Question]:
    english = Locale("en")
    for code, name in _plain_territories().items():
        official = get_official_languages(code, regional=True)
        if len(official) == 1 and _is_plain(language := english.languages.get(official[0], "")):
            yield Question(f"Name the official language of {name}.", "languages", _names(language), 2)


def _currencies() -> Iterator[Question]:
    english = Locale("en")
    in_use, ever = (
        {code for land in english.territories for code in get_territory_currencies(str(land), since, _AS_OF)}
        for since in (_AS_OF, date.min)
    )
    for code in ever:
        name = english.currencies.get(code, code)
        if code not in name and "(" not in name:  # years in brackets mark a name that several codes had
            asked = f"What is the ISO 4217 code of the {name}?"
            yield Question(asked, "codes", [code], 3 if code in in_use else 4)


def _plain_territories() -> dict[str, str]:
    named = Locale("en").territories.items()
    # Regions have no currency, and ISO assigns no code that starts with X.
    return {
        code: name
        for code, name in named
        if code.isalpha() and _is_plain(name) and get_territory_currencies(code, _AS_OF) and code[0] != "X"
    }


def _is_plain(name: str) -> bool:
    """Whether it is one word. A longer name has too many spellings for a match of words to judge."""
    return name.isascii() and name.isalpha()


def _names(name: str) -> list[str]:
    return [name, *_OTHER_NAMES.get(name, ())]
