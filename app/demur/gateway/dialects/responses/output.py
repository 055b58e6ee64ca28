"""A response's output items, and the events that tell of them. Only what the guard released comes here."""

from collections.abc import Callable, Sequence
from dataclasses import asdict

from pydantic_core import from_json

from demur.core.json import JsonObject
from demur.engines.protocol import Delta
from demur.policy.report import Report

_TEXT_FIELD = {"output_text": "text", "reasoning_text": "text", "refusal": "refusal"}


class Output:
    """All the text is one part of one message, so that the report's offsets hold.

    Calls come last and whole: their pieces may interleave, and a client runs a call once its item is done.
    """

    def __init__(self, reply_id: str, emit: Callable[[str, JsonObject], None]) -> None:
        """`emit` must be done with an event when it returns, since the items go on changing."""
        self.items: list[JsonObject] = []
        self._reply_id = reply_id
        self._emit = emit
        self._open: dict[str, int] = {}  # where the reasoning and the message are, until they are done
        self._entries: list[JsonObject] = []  # logprobs that wait for their text

    def add(self, delta: Delta) -> None:
        reasoning = next(filter(None, delta.reasoning_fields.values()), None)
        if reasoning:
            self._write("reasoning", "reasoning_text", reasoning)
        if (reasoning or delta.tool_calls) and not (delta.text or delta.finish_reason):
            self._entries = []  # they spell no part of the message
            return
        self._entries += map(_logprob, delta.logprob_entries)
        if delta.text or (self._entries and delta.finish_reason and "message" in self._open):
            self._close("reasoning", "completed")
            self._write("message", "output_text", delta.text, self._entries)
            self._entries = []

    def end(self, whole: Delta, report: Report, status: str) -> None:
        calls = whole.tool_calls
        if report.action == "cut" and report.spans:  # which may have come between a call's pieces
            calls = [call for call in calls if _is_json(call["function"]["arguments"])]
        self._close("reasoning", status)
        if refusal := whole.message_fields.get("refusal"):
            self._write("message", "refusal", refusal)
        if not calls and "message" not in self._open:
            self._write("message", "output_text", "")
        self._close("message", status, abstention=asdict(report))
        for number, call in enumerate(calls, 1):
            self._call(call, status if number == len(calls) else "completed")

    def abandon(self) -> None:
        for at in self._open.values():
            self.items[at]["status"] = "incomplete"

    def _write(self, kind: str, part_kind: str, text: str, logprobs: Sequence[JsonObject] = ()) -> None:
        if kind not in self._open:
            own: JsonObject = {"role": "assistant"} if kind == "message" else {"summary": []}
            self._open[kind] = self._begin("msg" if kind == "message" else "rs", kind, content=[], **own)
        at, field, is_text = self._open[kind], _TEXT_FIELD[part_kind], part_kind == "output_text"
        parts = self.items[at]["content"]
        is_new = not parts or parts[-1]["type"] != part_kind
        place = self._place(at) | {"content_index": len(parts) - (not is_new)}
        if is_new:
            lists: JsonObject = {"annotations": [], "logprobs": []} if is_text else {}
            parts.append({"type": part_kind, field: ""} | lists)
            self._emit("response.content_part.added", place | {"part": parts[-1]})
        parts[-1][field] += text
        if is_text:
            parts[-1]["logprobs"] += logprobs
            place["logprobs"] = logprobs
        self._emit(f"response.{part_kind}.delta", place | {"delta": text})

    def _close(self, kind: str, status: str, **fields: object) -> None:
        if (at := self._open.pop(kind, None)) is None:
            return
        for number, part in enumerate(self.items[at]["content"]):
            place = self._place(at) | {"content_index": number}
            said = {name: part[name] for name in ("text", "refusal", "logprobs") if name in part}
            self._emit(f"response.{part['type']}.done", place | said)
            self._emit("response.content_part.done", place | {"part": part})
        self._finish(at, status=status, **fields)

    def _call(self, call: JsonObject, status: str) -> None:
        name, arguments = call["function"].get("name") or "", call["function"]["arguments"]
        if status == "completed":
            arguments = arguments or "{}"
        call_id = call.get("id") or self._next_id("call")
        at = self._begin("fc", "function_call", call_id=call_id, name=name, arguments="")
        place = self._place(at)
        self._emit("response.function_call_arguments.delta", place | {"delta": arguments})
        self._emit("response.function_call_arguments.done", place | {"name": name, "arguments": arguments})
        self._finish(at, status=status, arguments=arguments)

    def _begin(self, prefix: str, kind: str, **fields: object) -> int:
        at = len(self.items)
        self.items.append({"id": self._next_id(prefix), "type": kind, "status": "in_progress"} | fields)
        self._emit("response.output_item.added", {"output_index": at, "item": self.items[at]})
        return at

    def _finish(self, at: int, **fields: object) -> None:
        self.items[at] |= fields
        self._emit("response.output_item.done", {"output_index": at, "item": self.items[at]})

    def _next_id(self, prefix: str) -> str:
        return f"{prefix}_{self._reply_id}{len(self.items)}"

    def _place(self, at: int) -> JsonObject:
        return {"item_id": self.items[at]["id"], "output_index": at}


def _logprob(entry: JsonObject) -> JsonObject:
    return _token(entry) | {"top_logprobs": [_token(rival) for rival in entry.get("top_logprobs") or ()]}


def _token(entry: JsonObject) -> JsonObject:
    spelled = entry.get("bytes") or list(entry["token"].encode())  # null is allowed only in a chat
    return {"token": entry["token"], "logprob": entry["logprob"], "bytes": spelled}


def _is_json(text: str) -> bool:
    try:
        from_json(text)
    except ValueError:
        return False
    return True
