"""From the model and the `abstention` object of a request to an engine model and a policy."""

from dataclasses import dataclass

from demur.config.settings import NamedModel, Settings
from demur.core.errors import RequestError, UnknownModelError
from demur.core.json import JsonObject
from demur.policy.policy import Policy, PolicyChanges


@dataclass(frozen=True, slots=True)
class Route:
    engine_model: str
    policy: Policy
    sampling: JsonObject

    def with_defaults(self, params: JsonObject) -> JsonObject:
        limited = params.get("max_completion_tokens") is not None
        return params | {
            name: value
            for name, value in self.sampling.items()
            if params.get(name) is None and not (name == "max_tokens" and limited)
        }


def find_route(settings: Settings, name: str, fallback: str, changes: PolicyChanges | None = None) -> Route:
    """`fallback` is the engine model for a named model that gives none."""
    named = settings.models.get(name)
    if named is None:
        if settings.hide_engine_models:
            raise UnknownModelError(name, list(settings.models))
        named = NamedModel(model=name)
    configured = Policy().changed(settings).changed(named)
    policy = configured.changed(changes) if changes else configured
    if settings.lock and policy != configured:
        raise RequestError(
            "abstention: the operator has locked the policy, so a request cannot change it.",
            param="abstention",
            code="policy_locked",
        )
    return Route(named.model or fallback, policy, named.sampling.model_dump(exclude_none=True))
