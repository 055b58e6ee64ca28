"""The requests that are timed. Each function gives a body whose reply, or passage, grows with `tokens`."""

from itertools import count

from demur.core.messages import JsonObject

from .client import body_of
from .script import QUESTION, SCRIPTS, real_prose

_RECORD = {name: {"type": "string"} for name in ("place", "note")} | {"year": {"type": "integer"}}
_RECORDS = {"type": "array", "items": {"type": "object", "properties": _RECORD}}
_FORMAT = {"type": "json_schema", "json_schema": {"name": "places", "schema": _RECORDS}}
_numbers = count()


def chat(tokens: int, script: str = "river", pace: str = "") -> JsonObject:
    return body_of(pace + QUESTION, tokens) | {"seed": SCRIPTS.index(script)}


def on_passages(tokens: int, pace: str = "") -> JsonObject:
    """The passage has three words for each token of the reply, and no two requests have the same."""
    context = f"Answer from this document.\n\nEdition {next(_numbers)}\n\n{real_prose('en', 18 * tokens)}"
    asked = chat(tokens, "summary")
    question = {"role": "user", "content": f"{pace}What does the document say about each place?"}
    return asked | {"messages": [{"role": "system", "content": context}, question]}


def for_json(tokens: int, pace: str = "") -> JsonObject:
    question = f"{pace}Extract each place from this text as JSON.\n\n{real_prose('en', 6 * tokens)}"
    return body_of(question, tokens) | {"seed": SCRIPTS.index("json"), "response_format": _FORMAT}


def raw_prompt(tokens: int) -> JsonObject:
    asked = chat(tokens)
    return {"prompt": f"Q: {asked.pop('messages')[0]['content']}\nA:"} | asked


def response(tokens: int) -> JsonObject:
    return {"model": chat(tokens)["model"], "input": QUESTION, "max_output_tokens": tokens, "stream": True}


def given(tokens: int) -> JsonObject:
    """For the checks of a reply that exists."""
    return {"messages": on_passages(tokens)["messages"], "reply": real_prose("summary", 4 * tokens)}
