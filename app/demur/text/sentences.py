"""Finds where a sentence ends, looking no further than the word after it."""

import re

import sentencex

from demur.text.formulas import has_open_formula
from demur.text.lexicon import ANSWER_PARTICLES

# A stop, the marks and citations that close with it, and the next word.
_CANDIDATE = re.compile(
    r"(?P<stop>[.!?।؟])(?:[\"'”’»)\]*_]|\[\^?\d{1,3}\])*+[ \t]++(?=(?P<next>[^\s。！？]++)[\s。！？])"
    r"|[。！？][」』”）*_]*+[ \t]*+(?=[^\s。！？])"
)
_PAIRS = (("(", ")"), ("[", "]"), ("“", "”"))
# The sentence after a bare yes or no says the same again, so they stand or fall together.
_BARE_ANSWER = re.compile(rf"\W*+(?:{'|'.join(ANSWER_PARTICLES)})\W*+", re.IGNORECASE)
_ITALIC_MARK = re.compile(r"(?<![*\s])\*(?!\*)|(?<!\*)\*(?![*\s])|\b_|_\b")

Stop = tuple[str, str | None]  # the text up to it, and the next word


def may_end_sentence(text: str) -> bool:
    """A quick test, which most of a sentence's tokens fail."""
    return bool(_CANDIDATE.search(text))


def sentence_end(text: str, ruled_out: set[Stop]) -> int | None:
    """Where the second sentence starts, if the text shows that. `ruled_out` saves judging a stop twice."""
    for candidate in _CANDIDATE.finditer(text):
        seen = text[: candidate.end()], candidate["next"]
        if seen not in ruled_out and _ends_sentence(text, candidate):
            return candidate.end()
        ruled_out.add(seen)
    return None


def _ends_sentence(text: str, candidate: re.Match[str]) -> bool:
    sentence = text[: candidate.end()]
    if (candidate["next"] or "").lstrip("[").startswith("Unsure"):
        return True  # a HALT adapter's, even after "vitamin D."
    if _is_open(sentence) or _BARE_ANSWER.fullmatch(sentence):
        return False
    if not candidate["stop"]:
        return True
    following = " " + candidate["next"].lstrip("*_")
    parts = sentencex.segment("en", text[: candidate.end("stop")] + following)
    return len(parts) > 1 and len(parts[-1]) < len(following)


def _is_open(text: str) -> bool:
    """Whether a cut here would fall inside emphasis, code, a formula, brackets or a quotation."""
    marks = (text.count("**"), text.count("`"), text.count('"'), len(_ITALIC_MARK.findall(text)))
    is_unpaired = any(count % 2 for count in marks) or any(text.count(a) > text.count(b) for a, b in _PAIRS)
    return is_unpaired or has_open_formula(text)
