"""What JSON ten times as long, or as deep, costs the guard. No engine or socket takes part."""

import json
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product

from demur.config.settings import Settings
from demur.core.messages import JsonObject
from demur.engines.base import Delta
from demur.engines.opening import Engines
from demur.guard.choice import check_again
from demur.guard.given import NoEngine
from demur.guard.guard import Guard
from demur.guard.request import GuardRequest
from demur.guard.transcript import Transcript
from demur.signals.field_request import fields_asked
from demur.text.json_leaves import MAX_DEPTH
from demur.text.tokens import Token

from .figures import heading, in_turns, ratio, row

CPU_SECONDS = 0.1  # at least, for each figure
_INVOICE = "Invoice 4471 is from Kohler Ltd."
_STRING = {"type": "string"}
_NESTED = {"type": "object", "properties": {"a": _STRING, "next": {"$ref": "#"}}}
Value = Callable[[int], str]


def _long(size: int, value: Value) -> tuple[object, JsonObject]:
    items = {"type": "array", "items": {"type": "object", "properties": {"a": _STRING}}}
    return {"rows": [{"a": value(at)} for at in range(size)]}, {"properties": {"rows": items}}


def _deep(size: int, value: Value) -> tuple[object, JsonObject]:
    nested: JsonObject = {"a": value(0)}
    for at in range(1, size):
        nested = {"a": value(at), "next": nested}
    return nested, _NESTED


def _one_string(size: int, value: Value) -> tuple[object, JsonObject]:
    return {"a": " ".join(f"It was sent to {value(at)} by post." for at in range(size))}, _NESTED


def _wide(size: int, value: Value) -> tuple[object, JsonObject]:
    keys = [f"a_{at:b}".replace("0", "x").replace("1", "y") for at in range(size)]
    return {key: value(at) for at, key in enumerate(keys)}, {"properties": dict.fromkeys(keys, _STRING)}


_SHAPES = {
    "A list": (_long, 100),
    "Nesting": (_deep, MAX_DEPTH // 10),
    "One string": (_one_string, 100),
    "A held call": (_wide, 100),
}
_VALUES: dict[str, Value] = {"none": lambda _: "4471", "all": lambda at: str(70_000 + 7 * at)}


async def _transcript(value: object, schema: JsonObject | None, *, is_call: bool) -> Transcript:
    tool = {"name": "pay"} | ({"parameters": schema} if schema else {})
    params = fields_asked(None, [tool]) if is_call else fields_asked(schema, None)
    messages = [{"role": "user", "content": f"Extract this as JSON. {_INVOICE}"}]
    guard = Guard(Engines(NoEngine()), Settings(hold_tools=["pay"]))
    plan = await guard.planner.plan_for_given(GuardRequest(None, messages, params, passages=[_INVOICE]))
    return Transcript(replace(plan, awaits_tokens=True), list(_deltas(json.dumps(value), is_call=is_call)))


def _deltas(text: str, *, is_call: bool) -> Iterator[Delta]:
    for piece in re.findall(r" ?\w{1,4}|.", text):
        calls = [{"index": 0, "function": {"name": "pay", "arguments": piece}}] if is_call else []
        yield Delta(0, "" if is_call else piece, tokens=[Token(piece, -0.01, ())], tool_calls=calls)
    yield Delta(0, finish_reason="tool_calls" if is_call else "stop")


async def _cpu_ms(doubts: bool, transcript: Transcript) -> float:
    began, replies = time.process_time(), 0
    while time.process_time() - began < CPU_SECONDS:
        report = (await check_again(transcript, transcript.plan)).report
        assert report
        assert {each.withheld for each in report.fields} == {doubts}
        replies += 1
    return 1000 * (time.process_time() - began) / replies


async def compare(rounds: int) -> None:
    heading("CPU time of JSON ten times as long or as deep, over the usual")
    for (name, (shape, usual)), has_schema, doubtful in product(_SHAPES.items(), (False, True), _VALUES):
        sides = {}
        for side, size in (("usual", usual), ("long", 10 * usual)):
            value, schema = shape(size, _VALUES[doubtful])
            sides[side] = await _transcript(value, schema if has_schema else None, is_call=shape is _wide)
        measure = partial(_cpu_ms, doubtful == "all")
        await measure(sides["usual"])  # to warm up
        figures = await in_turns(sides, measure, rounds)
        label = f"{name}, {'a' if has_schema else 'no'} schema, {doubtful} doubtful"
        row(label, ratio(figures["long"], figures["usual"], at_most=12))
