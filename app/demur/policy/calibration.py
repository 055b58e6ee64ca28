"""Whether a reply falls under its profile's promise, and if not, why."""

from collections.abc import Iterator, Sequence

from demur.core.json import JsonObject
from demur.core.messages import Message, system_digest, system_prompt
from demur.policy.policy import Policy
from demur.policy.profile import Profile
from demur.policy.report import Note

# With the value that changes nothing. A limit on length or a seed does not change how a claim is made.
_SAMPLING: JsonObject = {
    "presence_penalty": 0,
    "frequency_penalty": 0,
    "repetition_penalty": 1,
    "logit_bias": {},
    "bad_words": [],
    "allowed_token_ids": [],
    "reasoning_effort": None,
    "chat_template_kwargs": {},
    "continue_final_message": False,
}
_RANDOM_SAMPLING = {"top_p": 1, "top_k": -1, "min_p": 0}


def sampling_of(params: JsonObject) -> JsonObject:
    """A missing temperature stays missing: the engine's default for it depends on the model."""
    neutral = _SAMPLING if params.get("temperature") == 0 else _SAMPLING | _RANDOM_SAMPLING
    given = {name: params.get(name) for name in ("temperature", *neutral)}
    return {name: value for name, value in given.items() if value not in (None, neutral.get(name))}


def departures(
    profile: Profile, policy: Policy, messages: Sequence[Message], params: JsonObject
) -> Iterator[Note]:
    fitted, traffic = profile.policy, profile.traffic
    if not profile.certificate:
        yield "no_certificate"
    served = (policy.action, policy.threshold, policy.k if policy.adaptive else 0)
    if served != (fitted.action, fitted.threshold, fitted.k):
        yield "other_policy"
    if traffic.system not in (None, system_prompt(messages)) or (
        traffic.system_digest and traffic.system_digest != system_digest(messages)
    ):
        yield "other_system_prompt"
    if traffic.sampling not in (None, sampling_of(params)):
        yield "other_sampling"
