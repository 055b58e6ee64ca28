"""Reads what a request says of its JSON: the schemas, and whether the values are facts at all."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Literal

from pydantic_core import from_json, to_json

from demur.core.messages import JsonObject, Message, last_user_text, shortened, system_prompt, text_of
from demur.text.json_leaves import Leaf
from demur.text.languages import folded
from demur.text.lexicon import english_role, is_known_name
from demur.text.markup import spelled_out
from demur.text.passages import Sources
from demur.text.purpose import cues_in, features_of, guess_weights, shares_of
from demur.text.statements import Passage

# `given` values should come from the request, and `memory` ones from the model. `free` ones are no facts.
Origin = Literal["given", "memory", "free"]

_ASKS_FOR_JSON = re.compile(r"\bjson\b", re.IGNORECASE)
_JUDGES = re.compile(
    r"""\b(?: rate | scor(?:e|ing) | grad(?:e|ing) | classif\w+ | judge | evaluat\w+ | assess
        | categori[sz]e | label | tag | detect | identify | annotate | audit | sort | choose | stance
        | moderat\w+ | rout(?:e|er|ing) | triage | rank | how\ (?:relevant|likely|well) )\b""",
    re.IGNORECASE | re.VERBOSE,
)
_BRINGS_TEXT = re.compile(r'\n|[:?.] ?["“«].{12,}["”»]|: \S+(?: \S+){5}')
# The starts of words, and with a $ whole words.
_CUES = {
    "made up": """mock fake dummy synthe fiction fictit imagin invent sample example test seed demo
        placehold random plausib realistic fixture stub pretend dream brainstorm hypothet npc rpg fantasy
        game novel story campaign prototyp simulat persona toy$ generat creat design""",
    "setup": """config package tsconfig manifest dashboard polic setting template rule theme schedul flag
        lint cron chart layout pipeline docker""",
    "view": """rate$ rating scor grad classif judg evaluat assess categor label tag$ tags detect moderat
        rout triage rank sentiment intent relevan""",
    "wording": """title headline quer slogan suggest outline rewrit summar caption keyword follow draft writ
        idea plan$ repl""",
    "taken": "extra pars pull slot fill mention below following invoice receipt email order resume form$",
    "known": """capital populat year who$ which$ when$ born founded author director fact real$ actual histor
        element species largest first$ winner encyclop""",
}
_SHORT = 250  # characters of a message that only asks
_READ = 1_000  # characters at each end of a message, where its instructions stand


def schema_of(params: JsonObject) -> object:
    """That which the content must fit, or None."""
    match params:
        case {"response_format": {"json_schema": {"schema": schema}}} | {
            "structured_outputs": {"json": schema}
        }:
            with suppress(ValueError):
                return from_json(schema) if isinstance(schema, str) else schema
    return None


def tools_of(params: JsonObject) -> dict[str, JsonObject]:
    tools = params.get("tools")
    functions = (
        (each.get("function") for each in tools if isinstance(each, dict)) if isinstance(tools, list) else ()
    )
    return {str(each.get("name")): each for each in functions if isinstance(each, dict)}


def forced_tool(params: JsonObject) -> str | None:
    """That is how instructor and LangChain ask for JSON."""
    match params.get("tool_choice"), list(tools_of(params)):
        case ({"function": {"name": str(name)}}, _) | ("required", [name]):
            return name
    return None


def fields_asked(schema: JsonObject | None, tools: Sequence[JsonObject] | None) -> JsonObject:
    """The fields of a request whose reply must fit the schema, or be a call to one of the tools."""
    params: JsonObject = {}
    if schema:
        params["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": schema},
        }
    if tools:
        params["tools"] = [
            each if "function" in each else {"type": "function", "function": each} for each in tools
        ]
        names = list(tools_of(params))
        params["tool_choice"] = (
            {"type": "function", "function": {"name": names[0]}} if len(names) == 1 else "required"
        )
    return params


def asks_for_json(messages: Sequence[Message]) -> bool:
    return any(
        _ASKS_FOR_JSON.search(shortened(text, _READ))
        for text in (system_prompt(messages), last_user_text(messages))
    )


class FieldRequest:
    """Nothing is read until a reply has a field."""

    def __init__(self, messages: Sequence[Message], params: JsonObject, sources: Sources | None) -> None:
        self._messages = messages
        self._params = params
        self._sources = sources

    @cached_property
    def sources(self) -> Sources:
        """All that the request says, less the model's own turns."""
        return everything_in(self._messages, self._sources)

    @cached_property
    def as_written(self) -> str:
        return " ".join(passage.text for passage in self.sources.passages)

    @cached_property
    def text(self) -> str:
        """The same, as plain words with a space at each end."""
        return spaced(self.as_written)

    @cached_property
    def described(self) -> str:
        """The words of the schemas and of the tools' descriptions."""
        return spaced(to_json([schema_of(self._params), self._params.get("tools")]).decode())

    @cached_property
    def choices(self) -> set[str]:
        """The values of every enum."""
        return {str(value) for value in _enum_values([schema_of(self._params), self._params.get("tools")])}

    @cached_property
    def is_forced_call(self) -> bool:
        return bool(forced_tool(self._params))

    @cached_property
    def last_length(self) -> int:
        return len(last_user_text(self._messages))

    @cached_property
    def extracts(self) -> bool:
        return bool(re.search(r"(?i)\bextra[ch]|\bpars[ei]|\bslots?\b", self._orders))

    @cached_property
    def judges(self) -> bool:
        return bool(_JUDGES.search(self._orders))

    @cached_property
    def _orders(self) -> str:
        """Less the text to work on, which may well speak of a configuration or a game."""
        opening = last_user_text(self._messages)[:300].partition("\n\n")[0]
        return f"{system_prompt(self._messages)[:_READ]}\n{opening}"

    @cached_property
    def _has_passages(self) -> bool:
        return bool(self._sources and not self._sources.stands_in)

    @cached_property
    def has_material(self) -> bool:
        return self._has_passages or self.last_length > _SHORT

    @cached_property
    def origin(self) -> Origin:
        # A class's name stands for the shape of a reply, and any other for a thing to do.
        acts = not re.fullmatch(r"[A-Z][A-Za-z0-9]*+", forced_tool(self._params) or "None")
        asks_of_passages = self._has_passages and last_user_text(self._messages).rstrip().endswith(
            ("?", "？")
        )
        if self.extracts or acts or asks_of_passages:
            return "given"
        shares = shares_of(guess_weights("origin"), origin_features(self._messages))
        if shares["free"] > 0.55:
            return "free"
        return "given" if self.has_material or shares["given"] > shares["memory"] else "memory"


def origin_features(messages: Sequence[Message]) -> list[str]:
    user = shortened(last_user_text(messages), _READ)
    brings = ["<text>"] if _BRINGS_TEXT.search(user.strip()) else []
    return sorted(
        {
            *features_of(system_prompt(messages)[:_READ]),
            *features_of(user),
            *brings,
            *_shape_of(user),
            f"<system {bool(system_prompt(messages))}>",
            *cues_in(f"{system_prompt(messages)[:_READ]} {user}", _CUES),
        }
    )


def _shape_of(message: str) -> Iterator[str]:
    """A text to take values from is full of figures and new names. A question of fact is short."""
    names = re.findall(r"[A-Z][a-z]+", message)
    counts = {
        "length": min(len(message.split()) // 6, 5),
        "figures": min(len(re.findall(r"\d+", message)), 4),
        "capitals": min(len(re.findall(r"(?<=[a-z,] )[A-Z][a-z]", message)), 3),
        "known names": min(sum(map(is_known_name, names)), 3),
        "new names": min(sum(not (is_known_name(name) or english_role(name.lower())) for name in names), 2),
    }
    yield from (f"<{name} {count}>" for name, count in counts.items())
    yield from (f"<{mark}>" for mark in '@$€£"#/%,;=' if mark in message)


def everything_in(messages: Sequence[Message], sources: Sources | None = None) -> Sources:
    said = [Passage(text_of(turn), at) for at, turn in enumerate(messages) if turn["role"] != "assistant"]
    documents = [each for each in sources.passages if each.message is None] if sources else []
    return Sources([*said, *documents], "", stands_in=True)


def key_with(starts: str) -> Callable[[Leaf], bool]:
    """A test for a word of a leaf's key. It must start so, or "upgrade" would be a grade."""
    pattern = re.compile(rf"\b(?:sub)?(?:{starts})", re.IGNORECASE | re.VERBOSE)
    return lambda leaf: bool(pattern.search(spelled_out(leaf.key)))


def spaced(text: str) -> str:
    return " ".join(["", *re.findall(r"[^\W_]+", folded(text)), ""])


def nodes_of(schema: object) -> Iterator[JsonObject]:
    stack = [schema]
    while stack:
        node = stack.pop()
        yield from [node] if isinstance(node, dict) else ()
        stack += node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()


def _enum_values(schema: object) -> Iterator[object]:
    for node in nodes_of(schema):
        yield from node["enum"] if isinstance(node.get("enum"), list) else ()
        yield from [node["const"]] if "const" in node else ()
