"""Finds where a claim says the opposite of a statement: by a denial, an opposite word, or a false key."""

import re
from collections.abc import Sequence, Set

from demur.text.index import StatementIndex
from demur.text.statements import Statement
from demur.text.terms import Term, opposites_of
from demur.text.words import Word

_DENIAL = re.compile(
    r"""\b(?: no(?![,.]) | (?<!or\ )not(?!\ only) | never | cannot | none | neither | nor | without | except
        | free\ of | avoid\w* | exclud\w+ | prohibit\w+ | forbid\w* | refus\w+ | lacks? | unable
        | nicht | kein\w* | pas | nunca | не | нет )\b | n['’]t\b | [不没无]""",
    re.IGNORECASE | re.VERBOSE,
)
_DENIAL_ENDS = re.compile(r"[;.]\s|\b(?:but|however|although|while)\b|$")
_CONDITION = re.compile(r"(?i)\b(?:if|unless|so|whether|when|ensure|sure)\b[^,;]*$")
_REACH = 16  # characters from a denial to the word that it denies
# Function words, which have no roots to compare.
_OPPOSED = [each.split("/") for each in "before/after above/below over/under more/less most/least".split()]

WordTerm = tuple[Term, Word]


def has_denial(text: str) -> bool:
    return bool(_DENIAL.search(text))


def clash(text: str, terms: Sequence[Term], statement: Statement, language: str) -> bool:
    """Whether one of the two denies a word that the other has, and the other denies nothing near it."""
    sides = (text, terms), (statement.text, statement.terms(language))
    for (ours, our_terms), (theirs, their_terms) in (sides, sides[::-1]):
        affirmed = {term.root for term in their_terms} - _under_denial(theirs, their_terms)
        for denial in (
            each for each in _DENIAL.finditer(ours) if not _CONDITION.search(ours[: each.start()])
        ):
            after = next((term for term in our_terms if 0 <= term.start - denial.end() <= _REACH), None)
            is_only = after and sum(term.root == after.root for term in our_terms) == 1
            if after and is_only and denial[0].lower() != "without" and after.root in affirmed:
                return True
    return False


def reversed_words(words: Sequence[Word], pairs: Sequence[WordTerm], statement: Statement) -> list[Word]:
    theirs = set(statement.roots)
    unmatched = theirs.difference(term.root for term, _ in pairs)
    found = [
        word
        for term, word in pairs
        if term.root not in theirs and unmatched.intersection(opposites_of(term.root))
    ]
    ours, spelled = {word.text.lower(): word for word in words}, set(statement.text.lower().split())
    for one, other in (order for pair in _OPPOSED for order in (pair, pair[::-1])):
        found += [ours[one]] if one in ours.keys() - spelled and other in spelled - ours.keys() else []
    return found


def unstated_keys(
    text: str, pairs: Sequence[WordTerm], index: StatementIndex
) -> tuple[list[Word], list[Word]]:
    """The words that name a JSON key and gainsay its true or false, and those whose key is null."""
    false_words, null_words = [], []
    denied = _under_denial(text, [term for term, _ in pairs]) if index.truths else set()
    for term, word in pairs:
        truths = index.truths.get(term.root)
        if truths == {None}:
            null_words.append(word)
        elif truths and (term.root not in denied) not in truths:
            false_words.append(word)
    return false_words, null_words


def _under_denial(text: str, terms: Sequence[Term]) -> Set[str]:
    """The roots from a denial to the end of its clause, and the two before it."""
    denied = set()
    for denial in _DENIAL.finditer(text):
        end = _DENIAL_ENDS.search(text, denial.end())
        before = [term.root for term in terms if term.end <= denial.start()][-2:]
        denied |= {
            *before,
            *(term.root for term in terms if end and denial.end() <= term.start < end.start()),
        }
    return denied
