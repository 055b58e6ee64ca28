"""The table of methods: what each one needs, and how its signal is set up for one choice."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from demur.engines.base import Generation
from demur.engines.opening import Engines
from demur.policy.policy import DEFAULT_DIAL, EnforcedAction, Kind, MethodName
from demur.policy.profile import Profile
from demur.signals.base import ProseAndFields, Rescaled, Signal
from demur.signals.checker import CheckerClient
from demur.signals.consistency import ConsistencySignal
from demur.signals.costly import Evidence, RecordingSignal, ReplayedSignal, WithinBudget
from demur.signals.field_request import FieldRequest
from demur.signals.fields import FIELD_THRESHOLD, FieldSignal
from demur.signals.grounding import GroundingSignal
from demur.signals.logprob import LOGPROB_THRESHOLD, LogprobSignal
from demur.signals.long_answers import WithLongAnswers
from demur.signals.p_true import PTrueSignal
from demur.signals.profile import FeatureReader, FreeEvidence, NoEvidence, ProfileSignal, SignalEvidence
from demur.signals.support import SUPPORT_THRESHOLD, SupportSignal
from demur.signals.taa import TaaSignal
from demur.signals.unsure import UnsureSignal
from demur.text.passages import Sources

# The thresholds were chosen on train parts for this model. Where a method was a coin, it has the midpoint.
THRESHOLDS_FITTED_TO = "HuggingFaceTB/SmolLM2-360M-Instruct"


@dataclass(frozen=True, slots=True)
class SignalInputs:
    generation: Generation
    sources: Sources | None
    profile: Profile | None
    evidence: Evidence | None  # where the costly signals' ratings are kept, if they are
    checker: CheckerClient | None  # with none, those ratings are read back from `evidence`
    only_reports_fields: bool = False
    states_facts: bool = False  # as against chat, a draft or play
    adapter_threshold: float = DEFAULT_DIAL  # the default of `unsure`

    def field_signal(self) -> FieldSignal:
        request = FieldRequest(self.generation.messages, self.generation.params, self.sources)
        return FieldSignal(request, only_reports=self.only_reports_fields)

    def free_evidence(self, kind: Kind, *, has_features: bool) -> FreeEvidence:
        """What the free stage of a profile for that kind of request weighs."""
        if kind == "fields":
            return SignalEvidence(self.field_signal(), kind)
        if kind == "passages":
            return SignalEvidence(SupportSignal(_sources(self)), kind)
        return FeatureReader() if has_features else NoEvidence()


@dataclass(frozen=True, slots=True)
class Method:
    open: Callable[[SignalInputs], Signal]
    threshold: float | None = None  # its default, unless that is a profile's or an adapter's
    k: float = 1  # how far the reply's uncertainty moves that
    action: EnforcedAction | None = None  # its default, unless that is the usual one
    needs_logprobs: bool = False  # of the reply
    needs_passages: bool = False
    needs_profile: bool = False
    needs_halt: bool = False  # a HALT adapter, whose own doubt it weighs
    is_costly: bool = False  # it makes calls
    asks_yes_or_no: bool = False  # and so needs the logprobs of the model that it asks
    takes_entailment: bool = False  # an entailment model can answer in that model's place
    waits_for_reply: bool = False  # it rates the whole reply at once, and states its own U
    prompts: tuple[str, ...] = ()  # the templates on which a profile's weights for it depend

    def asks_a_chat_model(self, engines: Engines) -> bool:
        """Whether it reads the logprobs of a Yes or a No."""
        return self.asks_yes_or_no and not (self.takes_entailment and engines.entailment)


def _profile(inputs: SignalInputs) -> Signal:
    assert inputs.profile
    names = inputs.profile.signals
    is_askable = inputs.sources or not any(METHODS[name].needs_passages for name in names)
    costly = {name: _costly(name, inputs) for name in names if is_askable}
    free = inputs.free_evidence(inputs.profile.kind, has_features=bool(inputs.profile.free.features))
    return ProfileSignal(inputs.profile, free, costly)


def _consistency(inputs: SignalInputs) -> Signal:
    stage = inputs.profile.costly if inputs.profile else None
    return ConsistencySignal(_checker(inputs), inputs.generation, (stage or _checker(inputs)).samples)


METHODS: dict[MethodName, Method] = {
    "profile": Method(_profile, needs_profile=True),
    "unsure": Method(lambda _: UnsureSignal(), action="cut", needs_logprobs=True, needs_halt=True),
    "logprob": Method(lambda _: LogprobSignal(), LOGPROB_THRESHOLD, needs_logprobs=True),
    "support": Method(
        lambda inputs: SupportSignal(_sources(inputs)), SUPPORT_THRESHOLD, k=0, needs_passages=True
    ),
    "taa": Method(
        lambda inputs: TaaSignal(_checker(inputs), inputs.generation.messages),
        threshold=0.5,
        is_costly=True,
        waits_for_reply=True,
        prompts=("taa_confidence",),
    ),
    "p_true": Method(
        lambda inputs: PTrueSignal(_checker(inputs), inputs.generation.messages),
        threshold=0.5,
        is_costly=True,
        asks_yes_or_no=True,
        prompts=("p_true",),
    ),
    "consistency": Method(_consistency, threshold=0.15, is_costly=True),
    "grounding": Method(
        lambda inputs: GroundingSignal(_checker(inputs), _sources(inputs)),
        threshold=0.5,
        needs_passages=True,
        is_costly=True,
        asks_yes_or_no=True,
        takes_entailment=True,
        prompts=("grounding",),
    ),
}
COSTLY = [name for name, method in METHODS.items() if method.is_costly]


def open_signal(name: MethodName, inputs: SignalInputs) -> Signal:
    """The method's signal, with a default one for the fields or the prose that it does not rate."""
    own, profile = _of_method(name, inputs), inputs.profile if METHODS[name].needs_profile else None
    threshold = profile.policy.threshold if profile else METHODS[name].threshold or inputs.adapter_threshold
    if name == "logprob" or (profile and profile.kind == "memory" and profile.later_sentences == "shipped"):
        own = WithLongAnswers(own, 0.5 if profile else threshold) if inputs.states_facts else own
    if profile and profile.kind == "fields":
        prose = METHODS["support" if inputs.sources else "logprob"]
        assert prose.threshold
        return ProseAndFields(Rescaled(prose.open(inputs), prose.threshold, threshold), own)
    return ProseAndFields(own, Rescaled(inputs.field_signal(), FIELD_THRESHOLD, threshold))


def _of_method(name: MethodName, inputs: SignalInputs) -> Signal:
    method = METHODS[name]
    if not method.is_costly:
        return method.open(inputs)
    free = METHODS["support" if method.needs_passages else "logprob"]
    assert method.threshold
    assert free.threshold
    return WithinBudget(
        name, _costly(name, inputs), Rescaled(free.open(inputs), free.threshold, method.threshold)
    )


def methods_used(name: MethodName, profile: Profile | None) -> list[Method]:
    """The method itself, and under a profile the costly ones that it asks."""
    asked = profile.signals if profile and METHODS[name].needs_profile else ()
    return [METHODS[each] for each in (name, *asked)]


def needs_logprobs(name: MethodName, profile: Profile | None, engines: Engines | None) -> bool:
    """Whether the method needs logprobs from the engine that serves. Without `engines`, the reply's."""
    if profile and METHODS[name].needs_profile and profile.kind == "memory" and profile.free.features:
        return True
    return any(
        method.needs_logprobs or (engines and not engines.checker and method.asks_a_chat_model(engines))
        for method in methods_used(name, profile)
    )


def _costly(name: MethodName, inputs: SignalInputs) -> Signal:
    method, evidence = METHODS[name], inputs.evidence
    if evidence is None:
        return method.open(inputs)
    if inputs.checker is None:
        return ReplayedSignal(name, evidence)
    checker = replace(inputs.checker, replies=evidence.replies.setdefault(name, []))
    return RecordingSignal(name, method.open(replace(inputs, checker=checker)), evidence)


def _sources(inputs: SignalInputs) -> Sources:
    assert inputs.sources
    return inputs.sources


def _checker(inputs: SignalInputs) -> CheckerClient:
    assert inputs.checker
    return inputs.checker
