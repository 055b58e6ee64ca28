"""A reply that is not streamed is its stream, collected."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from typing import Any

from demur.core.json import JsonObject, without
from demur.engines.protocol import Delta, ReplyInfo
from demur.guard.choice import Release
from demur.guard.guard import GuardEvent


async def collect(events: AsyncGenerator[GuardEvent, None]) -> tuple[list[Release], ReplyInfo]:
    async with aclosing(events):
        return collected([event async for event in events])


def collected(events: Iterable[GuardEvent]) -> tuple[list[Release], ReplyInfo]:
    """One release for each choice, in order."""
    releases: dict[int, list[Release]] = defaultdict(list)
    info = ReplyInfo()
    for event in events:
        if isinstance(event, Release):
            releases[event.delta.index].append(event)
        else:
            fields = _merged([info.fields, event.fields])
            info = ReplyInfo(event.usage or info.usage, event.fingerprint or info.fingerprint, fields)
    return [_joined(releases[index]) for index in sorted(releases)], info


def _joined(releases: list[Release]) -> Release:
    deltas = [release.delta for release in releases]
    delta = Delta(
        index=deltas[0].index,
        text="".join(delta.text for delta in deltas),
        tool_calls=whole_calls(call for delta in deltas for call in delta.tool_calls),
        finish_reason=deltas[-1].finish_reason,
        logprob_entries=[entry for delta in deltas for entry in delta.logprob_entries],
        reasoning_fields=_merged((delta.reasoning_fields for delta in deltas), grows=(str, list)),
        message_fields=_merged((delta.message_fields for delta in deltas), grows=(str, list)),
        choice_fields=_merged((delta.choice_fields for delta in deltas), grows=(list,)),
    )
    return Release(delta, releases[-1].report)


def whole_calls(pieces: Iterable[JsonObject]) -> list[JsonObject]:
    calls: dict[object, list[JsonObject]] = defaultdict(list)
    ids: dict[object, object] = {}
    for piece in pieces:
        index = piece.get("index")
        ids[index] = piece.get("id") or ids.get(index)  # some servers give every call the index 0
        calls[index, ids[index]].append(piece)
    whole = []
    for call in calls.values():
        merged = without(_merged(call), "index")
        arguments = "".join((piece.get("function") or {}).get("arguments") or "" for piece in call)
        whole.append(merged | {"function": (merged.get("function") or {}) | {"arguments": arguments}})
    return whole


def _merged(steps: Iterable[JsonObject], grows: tuple[type, ...] = ()) -> JsonObject:
    """Values of the types that grow are joined. Of any other, the last that says something stands."""
    merged: dict[str, Any] = {}
    for step in steps:
        for name, value in step.items():
            if isinstance(value, grows) and type(merged.get(name)) is type(value):
                merged[name] = merged[name] + value
            elif isinstance(value, dict) and isinstance(merged.get(name), dict):
                merged[name] = _merged([merged[name], value], grows)
            elif value not in (None, "") or name not in merged:
                merged[name] = value
    return merged
