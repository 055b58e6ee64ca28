"""All that is decided about a reply before its first token. The planner makes it, and nothing changes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from demur.engines.base import Generation
from demur.guard.request import GuardRequest
from demur.policy.actions import ACTIONS, Action, Wording
from demur.policy.policy import DEFAULT_DIAL, MARKER, Kind, MethodName, Policy, adapted_threshold
from demur.policy.profile import Profile
from demur.policy.report import Note, SkipReason
from demur.text.passages import Sources
from demur.text.question import Question
from demur.text.reader import ReplyReader

DEFAULT_NOTICE = "I am not sure enough to answer that."  # of the actions that hold a reply


@dataclass(frozen=True, slots=True)
class CheckOptions:
    """The settings that a check depends on."""

    marker: str = MARKER
    max_calls: int = 0
    shows_reasoning: bool = False
    refuses_skips: bool = False
    passes_failures: bool = False
    is_locked: bool = False
    notice: str | None = None
    hold_tools: Sequence[str] = ()
    adapter_threshold: float = DEFAULT_DIAL

    @property
    def wording(self) -> Wording:
        return Wording(self.marker, self.notice)


@dataclass(frozen=True, slots=True)
class Plan:
    request: GuardRequest
    generation: Generation  # what the engine is asked
    question: Question
    sources: Sources | None  # if the request is about passages
    policy: Policy
    options: CheckOptions
    profile: Profile | None = None  # under the method `profile`
    notes: Sequence[Note] = ()  # for the report
    skip: SkipReason | None = None
    fault: str | None = None  # why the check is bound to fail
    is_shadow: bool = False  # the client gets the engine's reply, and the policy is only tried afterwards
    overrides_abstentions: bool = False  # a HALT adapter is made to go on where it is confident enough
    awaits_tokens: bool = True  # the engine sends logprobs, so text is not read until they have come
    wants_json: bool = False

    @property
    def kind(self) -> Kind:
        return "fields" if self.wants_json else "passages" if self.sources else "memory"

    @property
    def passages(self) -> list[str]:
        return [passage.text for passage in self.sources.passages] if self.sources else []

    @property
    def action(self) -> Action:
        return ACTIONS[self.policy.action]

    @property
    def withholds(self) -> bool:
        return self.action.enforces and not self.is_shadow

    def may_hold(self, tool: str) -> bool:
        return self.action.enforces and not {tool, "*"}.isdisjoint(self.options.hold_tools)

    def reader(self) -> ReplyReader:
        return ReplyReader(
            self.question,
            self.options.marker,
            self.policy.halt,
            awaits_tokens=self.awaits_tokens,
            has_tools=bool(self.generation.params.get("tools")),
        )

    def only_rating(self, method: MethodName, profile: Profile | None = None) -> "Plan":
        """Another plan, under which a check rates every fragment and withholds none."""
        policy = replace(self.policy, action="annotate", method=method)
        skip = None if self.skip == "off" else self.skip
        return replace(
            self, policy=policy, profile=profile, notes=(), skip=skip, fault=None, awaits_tokens=True
        )

    def passing_through(self) -> "Plan":
        """Another plan, for what the client gets in a shadow trial."""
        return replace(self, policy=replace(self.policy, action="off"), skip="shadow")

    def resumes(self, confidence: float, opens_reply: bool) -> bool:
        """Whether to override an abstention. Once the fragment is rated, it may stand after all."""
        # As a rule nothing rates the first two, and `support` has a threshold of another scale.
        if self.question.purpose in ("invention", "play") or self.policy.method == "support":
            return confidence >= self.policy.dial
        least_uncertainty = 1 - confidence if opens_reply else 0
        threshold = adapted_threshold(self.policy.threshold, least_uncertainty, self.policy.k)
        return bool(self.profile) or confidence >= threshold
