"""Turns a transcript into a record, and a record back into a transcript."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from itertools import groupby, islice, zip_longest

from pydantic_core import to_json

from demur.audit.record import FORMAT, Record
from demur.core.messages import (
    JsonObject,
    Message,
    is_system,
    last_user_text,
    shortened,
    system_digest,
    text_of,
)
from demur.engines.base import Delta, Generation
from demur.guard.plan import CheckOptions, Plan
from demur.guard.request import GuardRequest
from demur.guard.transcript import Transcript
from demur.policy.profile import Profile, sampling_of
from demur.signals.costly import Evidence
from demur.text.index import excerpt
from demur.text.json_leaves import pointer
from demur.text.passages import Sources, find_sources
from demur.text.statements import Passage
from demur.text.tokens import Rival, Token
from demur.text.words import has_text

MAX_TURNS = 12
MAX_TURN = 4_000  # characters
MAX_HISTORY = 16_000
MAX_PASSAGES = 16_000
MAX_SCHEMAS = 64_000

# Beside the sampling settings. Other fields can name the user.
_KEPT_PARAMS = ("max_tokens", "max_completion_tokens", "seed", "n")
_SCHEMA_PARAMS = ("response_format", "structured_outputs", "tools", "tool_choice")


def capped_messages(messages: Sequence[Message]) -> list[Message]:
    """The system prompt, the user's last message, and as many of the latest turns as fit."""
    places = range(len(messages))
    asked = next((at for at in reversed(places) if messages[at]["role"] == "user"), places[-1])
    kept = {at: _turn(messages[at]) for at in ([0] if is_system(messages[0]) else []) + [asked]}
    for at in reversed(places[-MAX_TURNS:]):
        if sum(len(turn["content"]) for turn in kept.values()) > MAX_HISTORY - MAX_TURN:
            break
        kept[at] = kept.get(at) or _turn(messages[at])
    return [kept[at] for at in sorted(kept)]


def thread_of(messages: Sequence[Message], users: Sequence[str]) -> str | None:
    """A digest that is the same for each later turn of a chat, and None for its first."""
    replied = next((at for at, turn in enumerate(messages) if turn["role"] == "assistant"), None)
    if replied is None:
        return None
    return _digest([users, [text_of(turn) for turn in messages[: replied + 1] if not is_system(turn)]])


def _turn(message: Message) -> Message:
    content = message.get("content")
    parts = content if isinstance(content, list) else []
    lines = [text_of(message), *(_stand_in(part) for part in parts if part["type"] != "text")]
    if calls := message.get("tool_calls"):
        lines.append(to_json(calls).decode())
    return {"role": message["role"], "content": shortened("\n".join(filter(None, lines)), MAX_TURN)}


def _stand_in(part: JsonObject) -> str:
    return f"[{part['type']} sha256:{_digest(part)}]"


def has_stand_ins(messages: Sequence[Message]) -> bool:
    """Whether a recorded chat had an image or a file, of which only a digest is kept."""
    return any(re.search(r"(?m)^\[\w+ sha256:\w+\]$", text_of(turn)) for turn in messages)


def _digest(value: object) -> str:
    return hashlib.sha256(to_json(value)).hexdigest()[:32]


@dataclass(frozen=True, slots=True)
class Origin:
    """What the records of one request share. The user and the chat are already hashed."""

    id: str
    time: datetime
    users: Sequence[str]
    chat: str | None
    error: str | None
    rate: float
    setup: str | None  # the digests of the model's snapshot and of the profile
    profile: str | None


def records_of(transcripts: Sequence[Transcript], origin: Origin, first_choice: int) -> Iterator[Record]:
    """A record for each choice of one prompt."""
    transcripts = [copy(each) for each in transcripts]
    for transcript in transcripts:
        transcript.deltas = list(transcript.deltas)  # unpacked once, and only for now
    plan = transcripts[0].plan
    request, params = plan.request, plan.generation.params
    replies = ["".join(delta.text for delta in transcript.deltas) for transcript in transcripts]
    shared = asdict(origin) | {
        "format": FORMAT,
        "thread": thread_of(request.messages, origin.users),
        "is_raw": request.prompt is not None,
        "model": plan.generation.model,
        "asked_model": request.model,
        "policy": plan.policy,
        "shadow": plan.is_shadow,
        "skip": plan.skip,
        "notes": plan.notes,
        "messages": capped_messages(request.messages),
        **_sources(plan, "\n".join(replies)),
        "system": system_digest(plan.generation.messages),
        "params": sampling_of(params)
        | {name: params[name] for name in _KEPT_PARAMS if name in params}
        | _schemas(transcripts),
        "question": plan.question,
        "marker": plan.options.marker,
    }
    for index, (transcript, text) in enumerate(zip(transcripts, replies, strict=True), first_choice):
        if transcript.deltas:
            yield Record(**shared, **_reply(transcript, text), **_tokens(transcript.deltas), choice=index)


def _schemas(transcripts: Sequence[Transcript]) -> JsonObject:
    """A replay of fields needs them. Some frontends send dozens of tools with every chat, for prose."""
    plan = transcripts[0].plan
    has_fields = plan.wants_json or any(each.calls() for each in transcripts)
    kept = {name: value for name, value in plan.generation.params.items() if name in _SCHEMA_PARAMS}
    return kept if has_fields and len(to_json(kept)) <= MAX_SCHEMAS else {}


def _sources(plan: Plan, about: str) -> JsonObject:
    if not (sources := plan.sources):
        return {"kind": plan.kind, "passages": []}
    passages = [passage.text for passage in (*sources.passages, *sources.context)]
    return {
        "kind": plan.kind,
        "passages": excerpt(passages, about, MAX_PASSAGES),
        "asked": shortened(
            last_user_text(plan.request.messages) if sources.stands_in else sources.question, MAX_TURN
        ),
        "values_only": sources.values_only,
        "passages_stand_in": sources.stands_in,
    }


def _reply(transcript: Transcript, text: str) -> JsonObject:
    plan, deltas, released = transcript.plan, transcript.deltas, "".join(transcript.released)
    replies = transcript.evidence.replies
    return {
        "text": text,
        "released": text if plan.is_shadow else released,
        "would_release": released if plan.is_shadow else None,
        "reasoning": "".join(delta.reasoning for delta in deltas),
        "tool_calls": transcript.calls(),
        "finish_reason": deltas[-1].finish_reason,
        "report": transcript.report,
        "was_cut": transcript.was_cut and plan.action.ends_reply and not plan.is_shadow,
        "was_discarded": transcript.was_discarded,
        "checks": [{"signal": name, "reply": reply} for name in replies for reply in replies[name]],
        "stated_uncertainty": transcript.evidence.uncertainty,
        "fragments": [] if plan.skip == "off" else list(_fragments(transcript)),
    }


def _tokens(deltas: Sequence[Delta]) -> JsonObject:
    def kind(delta: Delta) -> tuple[bool, ...]:
        return bool(delta.text), bool(delta.reasoning), bool(delta.tokens), delta.calls_tool

    runs = [list(run) for _, run in groupby(deltas, kind)]
    tokens = [token for delta in deltas for token in delta.tokens]
    return {
        "steps": [
            {
                "text": sum(len(delta.text) for delta in run),
                "reasoning": sum(len(delta.reasoning) for delta in run),
                "tokens": sum(len(delta.tokens) for delta in run),
                "calls_tool": run[0].calls_tool,
            }
            for run in runs
        ],
        "tokens": [token.text for token in tokens],
        "logprobs": [token.logprob for token in tokens],
        "rivals": [[rival.text for rival in token.rivals] for token in tokens],
        "rival_logprobs": [[rival.logprob for rival in token.rivals] for token in tokens],
        "resumed": [
            (at, token.resumed_at) for at, token in enumerate(tokens) if token.resumed_at is not None
        ],
    }


def _fragments(transcript: Transcript) -> Iterator[JsonObject]:
    rated, evidence = transcript.fragments, transcript.evidence
    is_whole = rated and transcript.report and not transcript.was_cut
    claims = [each.claim for each in rated] if is_whole else transcript.claims()
    tools = [str(call["function"].get("name")) for call in transcript.calls()]
    for claim, each in zip_longest(claims, rated):
        start, leaf = claim.fragment.start, claim.fragment.leaf
        is_shown = not each.removed if each else bool(transcript.plan.skip) and not transcript.was_cut
        yield {
            "field": leaf
            and {
                "tool": None if leaf.call is None else tools[leaf.call],
                "path": pointer(leaf.path),
                "start": len(claim.fragment.text) - len(leaf.raw),
            },
            "start": start,
            "text": claim.fragment.text,
            # With or without spans: people decide what a claim is, and not the reader that they are checking.
            "may_claim": not claim.is_abstention and bool(claim.spans or has_text(claim.words)),
            "shown": is_shown and not transcript.was_discarded,
            "confidence": each.confidence if each else None,
            "uncertainty": each.uncertainty_so_far if each else None,
            "spans": [mark.reported(withheld=mark.withheld and bool(each.removed)) for mark in each.marks]
            if each
            else [],
            "evidence": next((mark.evidence.text for mark in each.marks if mark.evidence), None)
            if each
            else None,
            "signals": [
                {"signal": name, "start": span[0], "end": span[1], "confidence": confidence}
                for name in evidence.replies
                for span, confidence in evidence.ratings.get((name, start), {}).items()
            ],
        }


def transcript_of(record: Record, profile: Profile | None = None) -> Transcript:
    """A record as an unchecked transcript. Its evidence stands in for the costly signals' calls."""
    request = GuardRequest(record.asked_model, record.messages, record.params)
    generation = Generation(record.model, record.messages, record.params)
    options = CheckOptions(record.marker)
    passages = [Passage(text, document=at) for at, text in enumerate(record.passages)]
    sources = Sources(
        passages, question_in(record), values_only=record.values_only, stands_in=record.passages_stand_in
    )
    plan = Plan(
        request,
        generation,
        record.question,
        sources if record.passages or record.kind == "passages" else None,
        record.policy,
        options,
        profile,
        record.notes,
        record.skip,
        wants_json=record.kind == "fields",
    )
    evidence = Evidence(uncertainty=record.stated_uncertainty)
    for fragment in record.fragments:
        for rating in fragment.signals:
            noted = evidence.ratings.setdefault((rating.signal, fragment.start), {})
            noted[rating.start, rating.end] = rating.confidence
    return Transcript(plan, _deltas_of(record), evidence=evidence)


def question_in(record: Record) -> str:
    """The user's last message without its passages. A record of format 1 does not hold it apart."""
    if record.asked is not None:
        return record.asked
    sources = find_sources(record.messages).sources if record.passages else None
    return sources.question if sources else last_user_text(record.messages)


def decides_alike(record: Record, transcript: Transcript) -> bool:
    again = [
        [(m.start, m.end, m.confidence, m.doubtful) for m in each.marks] for each in transcript.fragments
    ]
    was = [[(s.start, s.end, s.confidence, s.doubtful) for s in each.spans] for each in record.fragments]
    return [spans for spans in again if spans] == [spans for spans in was if spans]


def _deltas_of(record: Record) -> list[Delta]:
    resumed = dict(record.resumed)
    columns = zip(record.tokens, record.logprobs, record.rivals, record.rival_logprobs, strict=True)
    tokens = (
        Token(text, logprob, tuple(map(Rival, rivals, rival_logprobs)), resumed.get(at))
        for at, (text, logprob, rivals, rival_logprobs) in enumerate(columns)
    )
    text, reasoning = iter(record.text), iter(record.reasoning)
    deltas = [
        Delta(
            0,
            text="".join(islice(text, step.text)),
            reasoning="".join(islice(reasoning, step.reasoning)),
            tokens=list(islice(tokens, step.tokens)),
            tool_calls=([{}] if step.calls_tool else []),
        )
        for step in record.steps
    ]
    calls = [call | {"index": at} for at, call in enumerate(record.tool_calls)]
    return [
        *deltas[:-1],
        replace(deltas[-1], finish_reason=record.finish_reason, tool_calls=calls or deltas[-1].tool_calls),
    ]
