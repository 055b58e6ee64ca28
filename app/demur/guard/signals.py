"""Sets up the signal that follows one choice."""

from collections.abc import Callable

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
from demur.signals.grounding import AskedSupport, EntailedSupport, GroundingSignal
from demur.signals.logprob import LogprobSignal
from demur.signals.p_true import PTrueSignal
from demur.signals.profile import ProfileSignal
from demur.signals.protocol import Signal
from demur.signals.taa import TaaSignal
from demur.signals.unsure import UnsureSignal

SignalMaker = Callable[[Plan, Spending], Signal]


class Signals:
    def __init__(self, engines: Engines, settings: Settings, prompts: Prompts, catalog: Catalog) -> None:
        self._engines = engines
        self._settings = settings
        self._prompts = prompts
        self._catalog = catalog

    def open(self, plan: Plan, spending: Spending) -> Signal:
        method = plan.policy.method
        if method == "logprob":
            return LogprobSignal()
        if method == "unsure":
            return UnsureSignal()
        if method != "profile":
            return WithinBudget(self._costly(method, plan, spending, self._settings.samples), method)
        assert plan.profile
        stage = plan.profile.costly
        if not stage or ("grounding" in stage.signals and not plan.passages):
            return ProfileSignal(plan.profile, {})
        costly = {name: self._costly(name, plan, spending, stage.samples) for name in stage.signals}
        return ProfileSignal(plan.profile, costly)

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

    def _costly(self, name: Costly, plan: Plan, spending: Spending, samples: int) -> Signal:
        asker, messages = self.asker(plan, spending), plan.generation.messages
        if name == "taa":
            return TaaSignal(asker, messages)
        if name == "p_true":
            return PTrueSignal(asker, messages)
        if name == "consistency":
            return ConsistencySignal(asker, plan.generation, samples)
        entailment = self._engines.entailment
        support = EntailedSupport(entailment, spending) if entailment else AskedSupport(asker)
        return GroundingSignal(support, plan.passages, last_user_text(messages))
