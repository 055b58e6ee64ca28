"""Runs a request through its engine and its policy. Every reply, streamed or not, takes this path."""

import math
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import replace

from demur.config.routes import Route
from demur.config.settings import Settings
from demur.core.errors import CheckError
from demur.core.prompts import Prompts
from demur.engines.opening import Engines
from demur.engines.probe import logprob_fault
from demur.engines.protocol import EngineEvent, Generation, ReplyInfo
from demur.guard.catalog import Catalog
from demur.guard.choice import ChoiceGuard, Release
from demur.guard.dial import Dial
from demur.guard.history import without_dead_ends, without_markers, without_reports
from demur.guard.plan import Plan, make_plan
from demur.guard.requests import GuardRequest, forced_format, prefill_of, refuse_uncheckable, skip_refused
from demur.guard.signals import SignalMaker, Signals
from demur.guard.trace import ReplyTrace, Trace
from demur.policy.report import SkipReason
from demur.signals.asking import Spending
from demur.signals.logprob import TOP_LOGPROBS
from demur.signals.protocol import FailedSignal

GuardEvent = Release | ReplyInfo


class Guard:
    def __init__(self, engines: Engines, settings: Settings) -> None:
        self.settings = settings
        self.catalog = Catalog(engines, settings)
        self._engine = engines.served
        self.prompts = Prompts(settings.prompts)
        self.signals = Signals(engines, settings, self.prompts, self.catalog)
        self._probed: dict[str, tuple[str | None, float]] = {}  # each model's fault, and until when it holds

    async def probe(self, model: str | None = None) -> str | None:
        """Why the model's logprobs are of no use, if they are not."""
        model = model or await self.catalog.default_model()
        fault, until = self._probed.get(model, (None, -math.inf))
        if time.monotonic() >= until:
            fault = await logprob_fault(self._engine, model, self.prompts)
            self._probed[model] = (
                fault,
                time.monotonic() + (self.settings.probe_interval if fault else math.inf),
            )
        return fault and (
            f"For {model}, the engine {fault}, so a method that reads them cannot work. "
            "`consistency` and `taa` need no logprobs: try --method consistency."
        )

    async def plan(self, request: GuardRequest) -> Plan:
        route, match = await self.catalog.route(request.model, request.abstention)
        return make_plan(request, self._generation(request, route), route, match, self.settings)

    async def reply(
        self, request: GuardRequest, traced: ReplyTrace | None = None
    ) -> AsyncGenerator[GuardEvent, None]:
        """The first event comes once the engine has accepted the request. Closing this aborts it."""
        traced = traced or ReplyTrace()
        traced.model, _ = await self.catalog.target(request.model)
        plan = traced.plan = await self.plan(request)
        generation, fault = plan.generation, None
        skip = self._skip_reason(plan, request)
        # Costly methods want logprobs too, for when their budget is spent.
        is_read = not skip or (skip == "not_factual" and plan.turns_dial)
        if is_read and not (fault := await self.probe(generation.model)):
            generation = replace(generation, top_logprobs=max(TOP_LOGPROBS, request.top_logprobs or 0))
        if skip or not self.signals.need_logprobs(plan.policy.method, plan.profile):
            fault = None
        spendings = [Spending(self.settings.max_check_calls) for _ in range(generation.choices)]
        traced.choices = [Trace(spending, has_failed=bool(fault)) for spending in spendings]
        if fault and self.settings.on_failure == "error":
            raise CheckError(fault)
        unfinished = {}
        for index, trace in enumerate(traced.choices):
            signal = skip or (FailedSignal(fault) if fault else self.signals.open(plan, trace.spending))
            unfinished[index] = ChoiceGuard(plan, signal, trace)

        continues = self.catalog.continues_replies(generation.model)
        if is_read and plan.turns_dial and continues and (plan.policy.enforces or request.is_preview):
            stream = Dial(self._engine, generation, plan.resumes, spendings).events()
        else:
            stream = self._engine.generate(generation)
        still_generating = generation.choices
        accepted = False
        with self.catalog.profiles.watching_for_outage():
            async with aclosing(stream) as events:
                async for event in events:
                    if not accepted:
                        accepted = True
                        yield ReplyInfo()
                    if isinstance(event, ReplyInfo):
                        yield replace(event, fields={}) if plan.policy.enforces else event
                        continue
                    still_generating -= bool(event.finish_reason)
                    if event.index in unfinished and (release := await unfinished[event.index].feed(event)):
                        yield release
                        if release.report:
                            del unfinished[event.index]
                    if still_generating and not unfinished:
                        return  # all that is left has been cut

    async def replay(
        self,
        request: GuardRequest,
        events: Sequence[EngineEvent],
        trace: Trace,
        signal: SignalMaker | None = None,
    ) -> None:
        """Checks a reply of one choice that is already there. `signal` stands in for the method's own."""
        plan = await self.plan(request)
        skip = self._skip_reason(plan, request)
        choice = ChoiceGuard(plan, skip or (signal or self.signals.open)(plan, trace.spending), trace)
        for event in events:
            if not isinstance(event, ReplyInfo) and (release := await choice.feed(event)) and release.report:
                break

    def _skip_reason(self, plan: Plan, request: GuardRequest) -> SkipReason | None:
        if plan.policy.action == "off":
            return "off"
        refuse_uncheckable(request.params)
        reason = forced_format(request.params)
        if reason and self.settings.on_skip == "error":
            raise skip_refused(reason)
        return reason or ("not_factual" if plan.question.purpose == "invention" else None)

    def _generation(self, request: GuardRequest, route: Route) -> Generation:
        messages = without_reports(request.messages)
        if route.policy.action != "off":
            messages = without_dead_ends(messages) if route.policy.halt else messages
            earlier = len(messages) - (prefill_of(request) is not None)
            messages[:earlier] = without_markers(messages[:earlier], self.settings.marker)
        return Generation(
            model=route.engine_model,
            messages=messages,
            params=route.with_defaults(request.params),
            top_logprobs=request.top_logprobs,
            running_usage=route.policy.action == "cut" or bool(route.policy.halt and route.policy.enforces),
            prompt=request.prompt,
        )
