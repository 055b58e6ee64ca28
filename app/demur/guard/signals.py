"""Sets up the signal that follows one choice."""

from collections.abc import Callable
from dataclasses import replace

from demur.config.settings import Settings
from demur.core.messages import last_user_text
from demur.core.prompts import Prompts
from demur.engines.opening import Engines
from demur.guard.catalog import Catalog
from demur.guard.plan import Plan
from demur.policy.policy import Method
from demur.policy.profile import Costly, Profile
from demur.signals.asking import Asker, Spending
from demur.signals.budget import WithinBudget
from demur.signals.consistency import ConsistencySignal
from demur.signals.evidence import Evidence, Noted
from demur.signals.grounding import AskedSupport, EntailedSupport, GroundingSignal
from demur.signals.logprob import LogprobSignal
from demur.signals.p_true import PTrueSignal
from demur.signals.profile import ProfileSignal
from demur.signals.protocol import Signal
from demur.signals.taa import TaaSignal
from demur.signals.unsure import UnsureSignal

SignalMaker = Callable[[Plan, Spending], Signal]


def composed(plan: Plan, costly: Callable[[Costly], Signal]) -> Signal:
    """The signal of the plan's method, over whatever gives the costly ones."""
    method = plan.policy.method
    if method == "logprob":
        return LogprobSignal()
    if method == "unsure":
        return UnsureSignal()
    if method != "profile":
        return WithinBudget(costly(method), method)
    assert plan.profile
    names = plan.profile.signals
    is_askable = "grounding" not in names or plan.passages
    return ProfileSignal(plan.profile, {name: costly(name) for name in names if is_askable})


class Signals:
    def __init__(self, engines: Engines, settings: Settings, prompts: Prompts, catalog: Catalog) -> None:
        self._engines = engines
        self._settings = settings
        self._prompts = prompts
        self._catalog = catalog

    def open(self, plan: Plan, spending: Spending, evidence: Evidence | None = None) -> Signal:
        def costly(name: Costly) -> Signal:
            if evidence is None:
                return self._costly(name, plan, self.asker(plan, spending))
            asker = replace(self.asker(plan, spending), replies=evidence.replies.setdefault(name, []))
            return Noted(name, self._costly(name, plan, asker), evidence)

        return composed(plan, costly)

    def asker(self, plan: Plan, spending: Spending) -> Asker:
        # An adapter might abstain from a question about its own reply.
        model = self._settings.checker or self._catalog.base_of(plan.generation.model)
        return Asker(self._engines.asked, model, self._prompts, self._settings.check_timeout, spending)

    def need_logprobs(self, method: Method, profile: Profile | None) -> bool:
        """Of the engine that serves."""
        if method == "profile" and profile:
            return bool(profile.free.features) or any(
                self.need_logprobs(name, None) for name in profile.signals
            )
        asks_yes_or_no = method == "p_true" or (method == "grounding" and not self._engines.entailment)
        return method in ("logprob", "unsure") or (asks_yes_or_no and not self._engines.checker)

    def _costly(self, name: Costly, plan: Plan, asker: Asker) -> Signal:
        messages = plan.generation.messages
        if name == "taa":
            return TaaSignal(asker, messages)
        if name == "p_true":
            return PTrueSignal(asker, messages)
        if name == "consistency":
            stage = plan.profile.costly if plan.profile else None
            return ConsistencySignal(asker, plan.generation, (stage or self._settings).samples)
        entailment = self._engines.entailment
        support = EntailedSupport(entailment, asker.spending) if entailment else AskedSupport(asker)
        return GroundingSignal(support, plan.passages, last_user_text(messages))
