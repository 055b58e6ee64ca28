"""What a reply is an answer to, as far as finding its facts depends on that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from demur.core.messages import Message, last_user_text
from demur.text.purpose import Purpose, purpose_of
from demur.text.words import stems_in

_PASSAGE_LENGTH = 600  # a longer message brings material of its own, besides the question
# The words on each side of an "or", the list before it, and lettered options.
_OPTIONS = re.compile(
    r"(?:\b[^\s,;]++(?: [^\s,;]++)?[,;] ){0,5}(?:\b\S++ ){1,2}(?:or|vs\.?|versus)(?: \S++){1,3}"
    r"|(?<!\S)\(?[A-Ea-e][.)] [^\n]++"
)
# Requests for a piece of writing. No one sentence of the reply is then the answer.
_OPEN_ENDED = re.compile(
    r"""\W*+(?:(?:please|can\ you|could\ you)\ )*
    (?: write | compose | draft | rewrite | rephrase | create | make | suggest | brainstorm | imagine
      | summari[sz]e | explain | describe | compare | list | show | tell\ me\ (?:a|about)
      | give\ me\ (?:an?|some) | how\ (?:do|can|should)\ (?:I|you|we) | how\ to )\b""",
    re.IGNORECASE | re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class Question:
    given: frozenset[str] = frozenset()  # stems of the words that a reply can repeat without claiming them
    is_open_ended: bool = False
    purpose: Purpose = "facts"
    prefill: str = ""  # the start of a reply that the model is to continue


def read_question(messages: Sequence[Message], prefill: str = "") -> Question:
    text = last_user_text(messages)
    # Where a message brings a passage or offers a choice, the answer is among its own words.
    has_passage = len(text) > _PASSAGE_LENGTH or "<source" in text or "\n\n" in text.strip()
    given = () if has_passage else stems_in(text) - stems_in(" ".join(_OPTIONS.findall(text)))
    purpose = purpose_of(text)
    if purpose == "chat" and has_passage:
        purpose = "facts"
    return Question(frozenset(given), is_open_ended(text), purpose, prefill)


def is_open_ended(text: str) -> bool:
    return bool(_OPEN_ENDED.match(text))
