"""Decides whether a request is about passages that it brings, and finds where they stand.

Having text is not enough. Text that a frontend has retrieved, or that the prompt says to answer from, always
counts. Any other counts only where the question is about it: a persona, a chatty preface, source code and a
document that is only background to a request for advice do not.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice, takewhile

from demur.core.messages import Message, is_system, shortened, text_of
from demur.text.languages import RUNS_TOGETHER
from demur.text.markup import has_code_syntax, spelled_out
from demur.text.purpose import purpose_of
from demur.text.question import QUESTION_LENGTH
from demur.text.statements import Passage
from demur.text.topic import (
    ASKS_FOR_REWRITE,
    INSTRUCTION,
    MATERIAL,
    POINTS_AT_IT,
    QUOTES,
    SENTENCE,
    has_a_subject,
    is_about,
)

_HOLDERS = (
    r"sources?|context|documents?|docs?|passages?|excerpts?|search_results?|knowledge(?:_base)?|references?"
)
_CLOSING_TAG = re.compile(rf"</({_HOLDERS})>", re.IGNORECASE)
_OPENING_TAG = re.compile(rf"<({_HOLDERS})(?:\s[^<>]*+)?>", re.IGNORECASE)
_QUERY_TAG = re.compile(r"<(user_query|query|question)>((?:(?!<\1>).){0,4000}?)</\1>", re.I | re.DOTALL)
_QUERY_LABEL = re.compile(
    r"^[ \t*#]*+(?:user )?(?:question|query|frage|pregunta|q)\W{0,2}:\s*+(.++)", re.I | re.M
)
_TOLD_TO_USE = re.compile(
    rf"""\b(?: answer\w* | respond | reply | use | using | based | according | rely\w* | refer\w* | given
        | ground\w* )\b
        [^.!?\n]{{0,50}}? \b(?: the | these | this | following | provided | given | retrieved | only | our )
        \ (?:[\w-]++\ ){{0,3}}? {MATERIAL}
    | ^[ \t\#*]*+ (?: (?:retrieved|relevant|reference)\ )?
        (?: context | kontext | contexto | documents? | sources? | passages? | knowledge\ base
          | search\ results )
        (?: \ ?\d*+\W{{0,2}}: | \ information | \W*+$ )
    | \busing\ only\b""",
    re.IGNORECASE | re.VERBOSE | re.MULTILINE,
)
_REQUEST = re.compile(
    r"""[?？؟][^\w?？؟]*+$
    | ^\W*+(?:please\ |pls\ )?(?: who | what | when | where | which | why | how | summari[sz]e
        | list | tell | give | explain | write | draft | describe | compare | extract | find | show
        | calculate | help )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_WORD = re.compile(r"\w++")
_YES_OR_NO = re.compile(
    r"\W*+(?:so |and )?(?:is|are|was|were|do|does|did|can|could|will|would|has|have|isn)\b", re.I
)
_FENCED_CODE = re.compile(
    r"^```(?!(?:json|text|txt|md|markdown|csv)?\s)\S.*?(?:^```|\Z)", re.MULTILINE | re.DOTALL
)
_PROGRAMMERS_TOOL = re.compile(
    r"""\b(?: bash | (?:power)?shell | terminal | commands? | (?:rip)?grep | glob | git | diff | patch
        | edit(?:or)? | write | lint(?:er)? | pytest | ls | list\ ?dir(?:ectory)? )\b
    | \b(?:run|exec(?:ute)?)(?:$|\ (?:\w+\ )?(?:tests?|code|python|script|build|cmd)\b) | ^tests?$""",
    re.IGNORECASE | re.VERBOSE,
)
# A retriever's metadata, or a line of JSON.
_DATA_LINE = re.compile(r"""\s*+(?:"[^"]*+": |[][{},\s]++$)|[\w ]++: (?:[^\s=;(]++$|\{['"])""")
_SOURCE_FILE = re.compile(
    r"package\.json|Makefile|\.(?:py|[jt]sx?|rs|go|java|kt|c|cpp|h|cs|rb|php|swift|sh|sql|css|toml|ya?ml|lock)\b"
)
_ASKS_FOR_A_SUM = re.compile(
    r"(?i)how (?:many|much|old|far)(?! (?:is|are|does \w+ cost))|calculate|total|percent"
)
_READ = 20_000  # characters at each end of a long text, for the guess
_LEAST_WORDS = 8
_LEAST_UNBROKEN = 300  # characters before a question on the same line. Fewer are a riddle or a sum.


@dataclass(frozen=True, slots=True)
class Sources:
    """What a reply is held against."""

    passages: Sequence[Passage]
    question: str  # without them
    context: Sequence[Passage] = ()  # what else the request says, which can support a claim too
    values_only: bool = False  # the reply is to put them in other words
    stands_in: bool = False  # the request has no passages, and its whole text takes the place of logprobs


@dataclass(frozen=True, slots=True)
class Finding:
    sources: Sources | None  # all that could be passages, if the request has any such text
    is_about: bool = False


def find_sources(messages: Sequence[Message], documents: Sequence[str] | None = None) -> Finding:
    """`documents` come with the request and outside its messages. Given ones are its only passages."""
    users = [at for at, message in enumerate(messages) if message["role"] == "user"]
    last = users[-1] if users else len(messages)
    turns = {
        at: _divided(at, message) for at, message in enumerate(messages) if message["role"] != "assistant"
    }
    question = turns[last].question if users else ""
    if len(users) > 1 and not has_a_subject(question):
        question = f"{turns[users[-2]].question[-QUESTION_LENGTH:]} {question}"
    context = [passage for turn in turns.values() for passage in turn.said]
    if documents and any(map(str.strip, documents)):
        given = [Passage(text, document=at) for at, text in enumerate(documents) if text.strip()]
        context += [passage for turn in turns.values() for passage in turn.material]
        return Finding(Sources(given, question, context, _rewords(question)), is_about=True)
    bringing = {at: turn for at, turn in turns.items() if turn.material}
    if not bringing:
        return Finding(None)
    sources = Sources(
        [passage for turn in bringing.values() for passage in turn.material],
        question,
        context,
        # Only the user's own text is theirs to have reworded. "Say that again" must not free a wrong price.
        _rewords(question)
        and any(messages[at]["role"] == "user" and not turn.is_retrieved for at, turn in bringing.items()),
    )
    if any(turn.is_retrieved for turn in bringing.values()):
        return Finding(sources, is_about=True)
    if _is_programming(messages, bringing):
        return Finding(sources)
    is_told = any(turn.tells_to_use for turn in turns.values())
    is_wanted = any(
        is_about(
            question[-QUESTION_LENGTH:],
            shortened("\n".join(passage.text for passage in turn.material), _READ),
            "system" if is_system(messages[at]) else messages[at]["role"],
            _call_before(messages, at)[0],
            is_latest=at >= last,
            is_told=is_told,
        )
        for at, turn in [*bringing.items()][:1] + [*bringing.items()][1:][-20:]
    )
    return Finding(sources, is_wanted)


def _rewords(question: str) -> bool:
    return bool(ASKS_FOR_REWRITE.search(question)) or purpose_of(question) in ("invention", "play")


def is_yes_or_no(question: str) -> bool:
    return any(map(_YES_OR_NO.match, SENTENCE.findall(question)))


@dataclass(frozen=True, slots=True)
class _Turn:
    """One message, divided."""

    question: str = ""
    material: Sequence[Passage] = ()
    said: Sequence[Passage] = ()  # its other statements
    is_retrieved: bool = False
    tells_to_use: bool = False


def _divided(at: int, message: Message) -> _Turn:
    text, role = text_of(message), message["role"]

    def passages(stretches: Iterable[tuple[int, int]]) -> list[Passage]:
        return [Passage(text[start:end], at, start=start) for start, end in stretches]

    if role in ("tool", "function"):
        return _Turn(material=passages([(0, len(text))]) if text.strip() else ())
    tagged = list(_tagged(text))
    code = [found.span() for found in _FENCED_CODE.finditer(text)]
    rest = _outside([*tagged, *code], len(text))
    asked = _asked(text, rest) if role == "user" else []
    rest = _outside([*tagged, *asked, *code], len(text))
    others = [passage for passage in passages(rest) if passage.text.strip()]
    question = " ".join(text[start:end] for start, end in asked)
    frame = shortened(question + "\n" + "\n".join(passage.text for passage in others), 2 * QUESTION_LENGTH)
    is_told = bool(_TOLD_TO_USE.search(frame))
    if tagged:
        is_pasted = role == "user" and len(tagged) == 1 and text.startswith("<document>", tagged[0][0])
        return _Turn(
            question or frame.strip(),
            passages(tagged),
            others,
            is_retrieved=not is_pasted,
            tells_to_use=is_told,
        )
    body = shortened("\n".join(passage.text for passage in others), _READ)
    facts = " ".join(each for each in SENTENCE.findall(body) if role == "user" or not INSTRUCTION.match(each))
    is_quoted = bool(question and QUOTES.search(body))
    is_long = len(body) > (2 if _ASKS_FOR_A_SUM.search(question) else 1) * _LEAST_UNBROKEN
    stands_apart = "\n" in text.strip() or is_long or role != "user" or is_told or is_quoted
    words = len([*islice(_WORD.finditer(facts), _LEAST_WORDS)]) + len(RUNS_TOGETHER.findall(facts[:100])) / 2
    if stands_apart and words >= _LEAST_WORDS:
        return _Turn(question, others, tells_to_use=is_told)
    return _Turn(question or text, said=others, tells_to_use=is_told)


def _tagged(text: str) -> Iterator[tuple[int, int]]:
    """From the last opening tag, since a frontend's instructions mention the tag before they use it."""
    at = 0
    for closing in _CLOSING_TAG.finditer(text):
        openings = [tag for tag in _OPENING_TAG.finditer(text, at, closing.start()) if tag[1] == closing[1]]
        if openings:
            yield openings[-1].start(), closing.start()
        at = closing.end()


def _outside(stretches: Sequence[tuple[int, int]], length: int) -> list[tuple[int, int]]:
    gaps, at = [], 0
    for start, end in (*sorted(stretches), (length, length)):
        gaps += [(at, start)] if at < start else []
        at = max(at, end)
    return gaps


def _asked(text: str, stretches: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Where a user's message asks or orders: by a tag or a label, or else at its end or its start."""
    for pattern in (_QUERY_TAG, _QUERY_LABEL):
        if found := [each for start, end in stretches for each in pattern.finditer(text, start, end)]:
            return [found[-1].span(pattern.groups)]
    ends = {(max(start, end - QUESTION_LENGTH), end) for start, end in stretches[-2:]}
    ends |= {(start, min(end, start + QUESTION_LENGTH)) for start, end in stretches[:1]}
    sentences = sorted({each.span() for start, end in ends for each in SENTENCE.finditer(text, start, end)})

    def is_request(span: tuple[int, int]) -> bool:
        sentence = text[span[0] : span[1]]
        return any(pattern.search(sentence) for pattern in (_REQUEST, ASKS_FOR_REWRITE, POINTS_AT_IT))

    closing = list(takewhile(is_request, dropwhile(lambda span: not is_request(span), sentences[:-3:-1])))[
        ::-1
    ]
    if closing or not sentences:
        return closing
    opening = [span for span in sentences[:2] if is_request(span)]
    # After a frontend's order and its tagged sources come the user's words, which may be a few keywords.
    tags = list(_CLOSING_TAG.finditer(text, max(stretches[-1][0], len(text) - QUESTION_LENGTH)))
    after = text[tags[-1].end() :].lstrip() if tags else ""
    if after and all(_TOLD_TO_USE.search(text, *span) for span in opening):
        return [(len(text) - len(after), len(text))]
    # An order may run into its text, as in "Translate this: ...".
    return [(start, colon if (colon := text.find(":", start, end)) > 0 else end) for start, end in opening]


def _is_programming(messages: Sequence[Message], turns: Mapping[int, _Turn]) -> bool:
    for at, turn in turns.items():
        lines = [line for line in shortened(turn.material[0].text, _READ).splitlines() if line.strip()]
        code = [line for line in lines if has_code_syntax(line[:200]) and line.count(" ") < 16]
        is_json = bool(lines) and lines[0].lstrip().startswith(("{", "[")) and '"' in "".join(lines[:3])
        if not is_json and 3 * sum(not _DATA_LINE.match(line) for line in code) > len(lines):
            return True
        name, arguments = _call_before(messages, at)
        if _PROGRAMMERS_TOOL.search(spelled_out(name)) or _SOURCE_FILE.search(arguments[:_READ]):
            return True
    return False


def _call_before(messages: Sequence[Message], at: int) -> tuple[str, str]:
    """The name and the arguments of the call that a tool's message answers."""
    wanted = messages[at].get("tool_call_id")
    for message in reversed(messages[max(0, at - 20) : at] if wanted else ()):
        calls = message.get("tool_calls")
        for call in calls if isinstance(calls, list) else ():
            if (
                isinstance(call, dict)
                and call.get("id") == wanted
                and isinstance(function := call.get("function"), dict)
            ):
                return str(function.get("name")), str(function.get("arguments"))
    return "", ""
