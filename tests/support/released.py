"""The files that a release wrote, the stand-in model that it wrote them with, and ways to compare."""

import json
import re
import shutil
from pathlib import Path
from typing import get_args, get_origin

from prometheus_client.parser import text_string_to_metric_families
from pydantic import TypeAdapter
from typer.main import get_command

from demur.cli.main import app, load_command
from support.halting import halting_tokens, prefill_in
from support.quiz import quiz_model, year
from support.script import MODEL
from support.servers import chunk, ending, stream_of, text_chunks

GOLDEN = Path(__file__).parents[1] / "released" / "golden"
DOUBTED, KNOWN = "Who wrote the novel Stoner?", "Who wrote the novel Emma?"
_REPLIES = {
    DOUBTED: "It is by {Jack Kerouac:0.02}.",
    KNOWN: "It is by {Jane Austen:0.99}.",
    "Write a poem about the sea.": "The waves roll in.",
}
_CALL = {"index": 0, "id": "call-1", "type": "function", "function": {"name": "search", "arguments": "{}"}}


def golden(name):
    return json.loads((GOLDEN / name).read_text(encoding="utf-8"))


def copied(name):
    """Commands write to what they open."""
    return Path(shutil.copytree(GOLDEN / name, name))


def lines_in(*paths):
    return [json.loads(line) for path in paths for line in path.read_text(encoding="utf-8").splitlines()]


def chat(question, **fields):
    return {"model": MODEL, "messages": [{"role": "user", "content": question}], "temperature": 0} | fields


def stand_in(body):
    """The quiz's model, which also names two authors, writes a poem and calls a tool. It has an adapter."""
    text = json.dumps(body["messages"])
    if body["model"] != MODEL:
        steps = [("It is by Jane Austen.", 0.6)] if KNOWN in text else [("It is by Jack Kerouac.", 0.9)]
        tokens = halting_tokens(steps, prefill_in(body["messages"]))
        return [*(chunk({"content": token.text}, [token]) for token in tokens), *ending()]
    if towers := re.findall(r"tower (\d+)", text):
        number, has_shots = int(towers[-1]), len(towers) > 1
        if has_shots and (count := body.get("n")):  # as `halt build` asks
            return _samples([f"In {year(number) if at < number % 6 else 1999}." for at in range(count)])
        return quiz_model(body)
    if body.get("tools"):
        return [chunk({"tool_calls": [_CALL]}), *ending("tool_calls")]
    if pattern := body.get("structured_outputs", {}).get("regex"):
        said = "Confidence: 20%" if "Confidence" in pattern else "Uncertainty: 70%"
        return stream_of(f"Reason: I am guessing here.\n{said}")
    if count := body.get("n"):
        return _samples([f"It is by {'Jane Austen' if KNOWN in text else 'John Williams'}."] * count)
    return stream_of(_REPLIES.get(body["messages"][-1]["content"], "Hello!"))


def _samples(texts):
    endings = [chunk({}, finish_reason="stop", index=at) for at in range(1, len(texts))]
    return [*(event for at, text in enumerate(texts) for event in text_chunks(text, at)), *endings, *ending()]


def without_additions(new, old):
    """`new` with only the keys that `old` has, at any depth, and with `old`'s floats where they are close."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: without_additions(new[key], old[key]) for key in new if key in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return list(map(without_additions, new, old))
    return old if isinstance(new, float) and isinstance(old, float) and abs(new - old) < 1e-9 else new


def keys_in(value):
    """The path of each key at any depth, in order. The items of a list count as one."""

    def paths(value, path):
        if isinstance(value, dict):
            for key, item in value.items():
                yield f"{path}.{key}"
                yield from paths(item, f"{path}.{key}")
        elif isinstance(value, list):
            for item in value:
                yield from paths(item, f"{path}[]")

    return list(dict.fromkeys(paths(value, "")))


def commands(command=None, name="demur"):
    """Each command's parameters: arguments by their position, and options by each of their names."""
    command = command or get_command(app)
    found = {}
    for word, inner in getattr(command, "commands", {}).items():
        path = f"{name} {word}"
        is_group = hasattr(inner, "commands")
        found |= commands(inner if is_group else load_command(path.removeprefix("demur ")), path)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    named = {f"argument {at}": _described(each) for at, each in enumerate(arguments, 1)}
    for option in (each for each in command.params if each not in arguments):
        named |= dict.fromkeys(option.opts, _described(option))
        named |= dict.fromkeys(option.secondary_opts, _described(option) | {"kind": "negation"})
    return found | {name: named}


def _described(parameter):
    annotation = parameter.type_descriptor.annotation
    schema = TypeAdapter(
        get_args(annotation)[0] if get_origin(annotation) is list else annotation
    ).json_schema()
    return {
        "kind": schema.get("format", schema["type"]),
        "required": parameter.required,
        "default": str(parameter.default) if isinstance(parameter.default, Path) else parameter.default,
        "repeats": parameter.multiple or parameter.nargs == -1,
        "choices": dict.fromkeys(schema.get("enum", ()), True),
        "min": parameter.min,
        "max": parameter.max,
        "variable": parameter.envvar,
    }


def metrics_in(text):
    """Demur's own, each with its type, and its samples' labels with every value that they have."""
    found = {}
    for family in text_string_to_metric_families(text):
        for sample in family.samples if family.name.startswith("demur_") else ():
            metric = found.setdefault(sample.name, {"type": family.type, "labels": {}})
            for label, value in sample.labels.items():
                metric["labels"].setdefault(label, {})[value] = True
    return found
