"""How the choices of one reply are treated."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from demur.config.routes import Route
from demur.config.settings import Settings
from demur.engines.protocol import Generation
from demur.guard.history import has_markers
from demur.guard.profiles import Match
from demur.guard.requests import GuardRequest, passages_of, prefill_of
from demur.policy.calibration import departures
from demur.policy.policy import Policy
from demur.policy.profile import Profile
from demur.policy.report import Note
from demur.policy.threshold import adapted_threshold
from demur.text.question import Question, read_question
from demur.text.reply import ReplyReader
from demur.text.transcript import breaks_off


@dataclass(frozen=True, slots=True)
class Plan:
    policy: Policy
    settings: Settings
    generation: Generation
    question: Question
    passages: Sequence[str]
    top_logprobs: int | None  # that the client asked for
    profile: Profile | None  # under the method `profile`
    notes: Sequence[Note]  # that are known before the reply is

    def reader(self) -> ReplyReader:
        style = self.policy.halt.style if self.policy.halt else None
        return ReplyReader(self.question, self.settings.marker, style)

    @property
    def turns_dial(self) -> bool:
        """Whether the method weighs an adapter's doubt itself, and so may overrule its abstention."""
        if not (self.policy.halt and self.policy.halt.style == "halt"):
            return False
        if self.profile:
            return "unsure" in self.profile.free.features and "other_model" not in self.notes
        return self.policy.method == "unsure"

    def resumes(self, confidence: float, opens_reply: bool) -> bool:
        """Whether it is worth going on. Once the fragment is rated, the abstention may stand after all."""
        policy = self.policy
        if self.question.purpose == "invention":  # nothing will rate it
            return confidence >= policy.dial
        if self.profile:
            return True
        least_uncertainty = 1 - confidence if opens_reply else 0
        return confidence >= adapted_threshold(
            policy.threshold, least_uncertainty, policy.k * policy.adaptive
        )


def make_plan(
    request: GuardRequest, generation: Generation, route: Route, match: Match | None, settings: Settings
) -> Plan:
    policy, profile, passages = route.policy, None, passages_of(request)
    notes: list[Note] = []
    if policy.method == "grounding" and not passages:
        policy = route.ungrounded
        notes.append("no_passages")
    if match and policy.method == "profile":
        profile = match.profile
        notes += (*match.notes, *departures(profile, policy, generation.messages, generation.params))
        if request.prompt is not None:
            notes.append("raw_prompt")
        if "grounding" in profile.signals and not passages:
            notes.append("no_passages")
    question = read_question(request.messages, prefill_of(request) or "")
    # "Say that as a poem" must not bring back what an earlier turn withheld, nor hide a source's facts.
    is_strict = settings.check_not_factual or settings.on_skip == "error"
    is_strict |= request.prompt is not None and breaks_off(request.prompt)
    if question.purpose != "facts" and (
        is_strict or passages or has_markers(request.messages, settings.marker)
    ):
        question = replace(question, purpose="facts")
    return Plan(policy, settings, generation, question, passages, request.top_logprobs, profile, notes)
