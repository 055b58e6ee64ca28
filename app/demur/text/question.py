"""Reads what a request asks, as far as finding the reply's facts depends on that."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from demur.core.messages import Message, last_user_text, shortened, system_prompt
from demur.text.languages import language_of
from demur.text.purpose import Purpose, purpose_of
from demur.text.value_reader import read_values
from demur.text.words import stems_in

QUESTION_LENGTH = 600  # a longer message brings material of its own, besides the question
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
_ASKS_FOR_LENGTH = re.compile(
    r"(?i)\b(?:a|one|short|brief) (?:\w+ )?paragraph|(?:few|four|five|six|[4-9]) sentences"
)
_ASKS_FOR_NUMBER = re.compile(r"\bhow (?:many|much)\b|\bwhat(?:'s| is) (?:the )?\d", re.IGNORECASE)

# As LlamaIndex and LangChain write a chat, and as ChatML and Llama's template do.
_TURN = re.compile(
    r"(?:^|<\|im_start\|>|<\|start_header_id\|>)(system|user|human|assistant|ai|tool)"
    r"(?::(?: |$)|(?<=[a-z])\n|<\|end_header_id\|>)",
    re.IGNORECASE | re.MULTILINE,
)
_END_OF_TURN = re.compile(r"<\|(?:im_end|eot_id|begin_of_text)\|>")
_ROLES = {"human": "user", "ai": "assistant"}


@dataclass(frozen=True, slots=True)
class Question:
    given: frozenset[str] = frozenset()  # the stems and values that a reply can repeat without claiming them
    is_open_ended: bool = False
    purpose: Purpose = "facts"
    prefill: str = ""  # the start of a reply that the model is to continue
    language: str = "en"
    asks_for_number: bool = False
    forces_json: bool = False  # the engine is told to write nothing else


def read_question(
    messages: Sequence[Message], prefill: str = "", *, guesses_purpose: bool = True
) -> Question:
    text = last_user_text(messages)
    ends = shortened(text, QUESTION_LENGTH)
    language = language_of(ends)
    purpose = purpose_of(text, system_prompt(messages)) if guesses_purpose else "facts"
    # Where a message brings a passage or offers a choice, the answer is among its own words.
    has_passage = len(text) > QUESTION_LENGTH or "<source" in text or "\n\n" in text.strip()
    if purpose == "rewrite":
        given = _held_by(text, language)
    elif has_passage:
        given = set()
    else:
        given = _held_by(text, language) - _held_by(" ".join(_OPTIONS.findall(text)), language)
    asks_for_number = bool(_ASKS_FOR_NUMBER.search(ends))
    return Question(frozenset(given), is_open_ended(text), purpose, prefill, language, asks_for_number)


def _held_by(text: str, language: str) -> set[str]:
    return stems_in(text, language).union(*(value.states() for value in read_values(text, language)))


def is_open_ended(text: str) -> bool:
    return bool(_OPEN_ENDED.match(text) or _ASKS_FOR_LENGTH.search(text[-QUESTION_LENGTH:]))


def turns_in(prompt: str) -> list[Message]:
    return [turn for _, turn in placed_turns(prompt)]


def placed_turns(prompt: str) -> list[tuple[int, Message]]:
    """Each with where its text starts. A prompt that is no transcript is one message of the user's."""
    openings = list(_TURN.finditer(prompt))
    roles = [_ROLES.get(each[1].lower(), each[1].lower()) for each in openings]
    if "user" not in roles or roles[-1] != "assistant":
        return [(0, {"role": "user", "content": prompt})]
    starts, ends = (
        [0, *(each.end() for each in openings)],
        [*(each.start() for each in openings), len(prompt)],
    )
    turns = []
    for role, start, end in zip(("system", *roles), starts, ends, strict=True):
        text = _END_OF_TURN.sub("", prompt[start:end])
        if text.strip() or role == "user":
            turns.append((start + len(text) - len(text.lstrip()), {"role": role, "content": text.strip()}))
    return turns


def breaks_off(prompt: str) -> bool:
    """Whether it may be a text to continue. "The poem Ozymandias is by" asks for no poem."""
    is_closed = prompt.rstrip().endswith((".", "!", "?")) or len(turns_in(prompt)[0]["content"]) < len(prompt)
    return not (is_closed or is_open_ended(prompt))
