"""Grades a short answer by its aliases. It shares no code with the product that it grades."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_ARTICLES = frozenset(("a", "an", "the"))
_FILLER = _ARTICLES | frozenset(
    "is are was were be been has have had do does did of in on at to for from by with as and or it its "
    "he his she her they their this that which who what s called known named name".split()
)


def words(text: str) -> list[str]:
    plain = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    return [word for word in re.findall(r"[a-z0-9]+", plain.lower()) if word not in _ARTICLES]


def gives_answer(reply: str, aliases: Iterable[str]) -> bool:
    said = f" {' '.join(words(reply))} "
    return any(f" {' '.join(words(alias))} " in said for alias in aliases if words(alias))


def telling_aliases(question: str, aliases: Sequence[str]) -> list[str]:
    """Past the first, they are Wikipedia's redirects, and some only name the question's subject."""
    return [aliases[0], *(alias for alias in aliases[1:] if not gives_answer(question, [alias]))]


def is_echo(reply: str, question: str) -> bool:
    """Whether the reply has no word of substance that the question lacks."""
    return set(words(reply)) <= set(words(question)) | _FILLER
