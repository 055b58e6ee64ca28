"""From the model and the `abstention` object of a request to an engine model and a policy."""

from dataclasses import dataclass, replace

from demur.config.settings import NamedModel, Settings
from demur.core.errors import RequestError
from demur.core.json import JsonObject
from demur.policy.policy import Fitted, Halt, Policy, PolicyChanges


@dataclass(frozen=True, slots=True)
class Route:
    engine_model: str
    policy: Policy
    ungrounded: Policy  # in place of `grounding`, for a request that brings no passage
    sampling: JsonObject

    def with_defaults(self, params: JsonObject) -> JsonObject:
        limited = params.get("max_completion_tokens") is not None
        return params | {
            name: value
            for name, value in self.sampling.items()
            if params.get(name) is None and not (name == "max_tokens" and limited)
        }


def find_route(
    settings: Settings,
    model: str,
    named: NamedModel,
    changes: PolicyChanges | None = None,
    fitted: Fitted | None = None,
    halt: Halt | None = None,
) -> Route:
    default = Policy.default(fitted, halt)
    # An adapter's base model is served beside it, and keeps its own method.
    suits = halt or settings.method != "unsure"
    unnamed = default.changed(
        settings if suits else PolicyChanges(action=settings.action, adaptive=settings.adaptive)
    )
    configured = unnamed.changed(named)
    policy = configured.changed(changes) if changes else configured
    if settings.lock and policy != configured:
        raise RequestError(
            "abstention: the operator has locked the policy, so a request cannot change it.",
            param="abstention",
            code="policy_locked",
        )
    if policy.method == "profile" and not fitted:
        raise RequestError(
            f"method: {model} has no profile. `demur calibrate` fits one, and --profile serves it.",
            param="abstention.method",
            code="no_profile",
        )
    if policy.method == "unsure" and not halt:
        raise RequestError(
            f"method: `unsure` needs a HALT adapter, and {model} is not declared as one. "
            "--adapter NAME=PATH reads an adapter's card, and a [halt.NAME] table stands in for one.",
            param="abstention.method",
            code="not_halt",
        )
    usual = unnamed if unnamed.method != "grounding" else default
    ungrounded = replace(policy, method=usual.method, threshold=usual.threshold)
    return Route(model, policy, ungrounded, named.sampling.model_dump(exclude_none=True))
