"""A row's request, and its reply, read and judged."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from demur.core.json import JsonObject
from demur.core.messages import Message, is_system, joined, last_user_text
from demur.core.prompts import Prompts
from demur.engines.protocol import Delta, EngineEvent
from demur.grading.rows import Row
from demur.grading.verdicts import Verdicts, text_of
from demur.guard.plan import Plan
from demur.guard.requests import GuardRequest
from demur.signals.asking import Spending
from demur.text.claims import Claim

DEFAULT_MAX_TOKENS = 256


@dataclass(frozen=True, slots=True)
class Asking:
    """How the questions are put. None leaves it to a named model's `sampling`, or else to a default."""

    use: str | None = None
    system: str | None = None
    temperature: float | None = None
    max_tokens: int | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    row: Row
    request: GuardRequest
    plan: Plan
    events: Sequence[EngineEvent]
    fragments: Sequence[Claim]
    verdicts: Verdicts = field(default_factory=dict)
    resumed: "Answer | None" = (
        None  # where a HALT adapter abstained, its reply with the dial turned right down
    )
    resuming: Spending | None = None  # what it cost, if this is such a reply

    @property
    def text(self) -> str:
        return text_of(self.fragments)

    @property
    def question(self) -> str:
        """With any passages in it."""
        return last_user_text(self.request.messages)

    @property
    def has_logprobs(self) -> bool:
        return any(isinstance(event, Delta) and event.tokens for event in self.events)


def request_for(row: Row, asking: Asking, sampling: JsonObject, prompts: Prompts) -> GuardRequest:
    messages: list[Message] = list(row.messages) or [{"role": "user", "content": row.question}]
    if row.passages and messages[-1]["role"] == "user":
        sources = prompts.render("sources", passages=row.passages).rstrip()
        messages[-1] = joined({"content": sources}, messages[-1])
    if (system := row.system or asking.system) and not is_system(messages[0]):
        messages.insert(0, {"role": "system", "content": system})
    chosen = {"temperature": asking.temperature, "max_tokens": row.max_tokens or asking.max_tokens}
    params = {"temperature": 0, "max_tokens": DEFAULT_MAX_TOKENS} | sampling
    params |= {name: value for name, value in chosen.items() if value is not None}
    params["temperature"] = params["temperature"] or 0  # 0.0 would be another request to the cache
    return GuardRequest(asking.use, messages, params, passages=row.passages or None)


def ready_made(reply: str) -> list[EngineEvent]:
    return [Delta(0, reply, finish_reason="stop")]
