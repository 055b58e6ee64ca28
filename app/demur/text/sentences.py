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


def sentence_end(text: str) -> int | None:
    """Where the second sentence starts, if the text shows that."""
    for candidate in _CANDIDATE.finditer(text):
        sentence = text[: candidate.end()]
        if (
            (candidate["next"] or "").lstrip("[").startswith("Unsure")
        ):  # a HALT adapter's, even after "vitamin D."
            return candidate.end()
        if _is_open(sentence) or _BARE_ANSWER.fullmatch(sentence):
            continue
        if not candidate["stop"]:
            return candidate.end()
        following = " " + candidate["next"].lstrip("*_")
        parts = sentencex.segment("en", text[: candidate.end("stop")] + following)
        if len(parts) > 1 and len(parts[-1]) < len(following):
            return candidate.end()
    return None


def _is_open(text: str) -> bool:
    """Whether a cut here would fall inside emphasis, code, a formula, brackets or a quotation."""
    marks = (text.count("**"), text.count("`"), text.count('"'), len(_ITALIC_MARK.findall(text)))
    is_unpaired = any(count % 2 for count in marks) or any(text.count(a) > text.count(b) for a, b in _PAIRS)
    return is_unpaired or has_open_formula(text)
