"""What a request's own fields mean for checking its reply."""

from dataclasses import dataclass

from demur.core.errors import RequestError
from demur.core.json import JsonObject
from demur.core.messages import Message, text_of
from demur.policy.policy import PolicyChanges
from demur.policy.report import SkipReason

_GRAMMAR_KINDS = ("json", "json_object", "regex", "choice", "grammar", "structural_tag")
# With these, the tokens no longer spell the reply.
_UNCHECKABLE_FIELDS = ("echo", "return_tokens_as_token_ids")


@dataclass(frozen=True, slots=True)
class GuardRequest:
    model: str | None
    messages: list[Message]
    params: JsonObject  # for the engine
    abstention: PolicyChanges | None = None
    top_logprobs: int | None = None  # None if the client wants no logprobs


def forced_format(params: JsonObject) -> SkipReason | None:
    """Whether a grammar will force the reply, which makes its tokens look certain."""
    format_type = (params.get("response_format") or {}).get("type")
    if format_type in ("json_object", "json_schema"):
        return "json"
    structured = params.get("structured_outputs")
    if isinstance(structured, dict) and any(structured.get(kind) for kind in _GRAMMAR_KINDS):
        return "json" if structured.get("json") or structured.get("json_object") else "grammar"
    return "grammar" if format_type == "structural_tag" else None


def prefill_of(request: GuardRequest) -> str | None:
    """The start of a reply that the model is asked to continue."""
    last = request.messages[-1]
    return (
        text_of(last)
        if request.params.get("continue_final_message") and last["role"] == "assistant"
        else None
    )


def refuse_uncheckable(params: JsonObject) -> None:
    for name in _UNCHECKABLE_FIELDS:
        if params.get(name):
            raise RequestError(f"{name}: a reply with it cannot be checked. Leave it out.", param=name)


def skip_refused(reason: SkipReason) -> RequestError:
    return RequestError(
        f"The reply cannot be checked ({reason}), and this gateway passes no unchecked reply.",
        code="not_checkable",
    )
