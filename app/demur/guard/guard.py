"""Runs a request through its engine and its policy. Every reply, streamed or not, takes this path."""

from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace

from demur.config.routes import Route
from demur.config.settings import Settings
from demur.core.errors import CheckError, EngineError
from demur.core.prompts import Prompts
from demur.engines.opening import Engines
from demur.engines.probe import LogprobProbes
from demur.engines.protocol import EngineEvent, Generation, ReplyInfo
from demur.guard.catalog import Catalog
from demur.guard.choice import ChoiceGuard, Release
from demur.guard.dial import Dial
from demur.guard.history import without_dead_ends, without_markers, without_reports, without_special_tokens
from demur.guard.plan import Plan, is_shadowed, make_plan, skip_reason
from demur.guard.replay import replay
from demur.guard.requests import GuardRequest, prefill_of
from demur.guard.signals import SignalMaker, Signals
from demur.guard.trace import ReplyTrace, Trace
from demur.policy.report import SkipReason
from demur.signals.asking import Spending
from demur.signals.logprob import TOP_LOGPROBS
from demur.signals.protocol import FailedSignal, Signal

GuardEvent = Release | ReplyInfo


class Guard:
    def __init__(self, engines: Engines, settings: Settings) -> None:
        self.settings = settings
        self.catalog = Catalog(engines, settings)
        self._engine = engines.served
        self.prompts = Prompts(settings.prompts)
        self.signals = Signals(engines, settings, self.prompts, self.catalog)
        self._probes = LogprobProbes(engines.served, self.prompts, settings.probe_interval)

    async def probe(self, model: str | None = None) -> str | None:
        """Why the model's logprobs are of no use, if they are not."""
        return await self._probes.fault_of(model or await self.catalog.default_model())

    async def plan(self, request: GuardRequest) -> Plan:
        route, match = await self.catalog.route(request.model, request.abstention)
        return make_plan(request, self._generation(request, route), route, match, self.settings)

    async def reply(
        self, request: GuardRequest, traced: ReplyTrace | None = None
    ) -> AsyncGenerator[GuardEvent, None]:
        """The first event comes once the engine has accepted the request. Closing this aborts it."""
        traced = traced or ReplyTrace()
        with self.catalog.watching_for_outage():
            plan, stream = await self._begin(request, traced)
            unfinished = {at: self._choice_guard(traced, trace) for at, trace in enumerate(traced.choices)}
            still_generating, accepted = len(unfinished), False
            async with aclosing(stream) as events, _without_quotes():
                async for event in events:
                    if not accepted:
                        accepted = True
                        yield ReplyInfo()
                    if isinstance(event, ReplyInfo):
                        yield replace(event, fields={}) if plan.withholds else event
                        continue
                    still_generating -= bool(event.finish_reason)
                    if event.index in unfinished:
                        if (kept := traced.choices[event.index].deltas) is not None:
                            kept.append(replace(event, logprob_entries=()))
                        if release := await unfinished[event.index].feed(event):
                            yield release
                            if release.report:
                                del unfinished[event.index]
                    if still_generating and not unfinished:
                        return  # all that is left has been cut

    async def check_in_shadow(self, traced: ReplyTrace) -> None:
        """Tries the policy on a reply that its client has had."""
        for trace in traced.choices:
            assert traced.plan
            await replay(traced.plan, self._signal(traced, trace), trace, trace.deltas or ())

    async def replay(
        self,
        request: GuardRequest,
        events: Sequence[EngineEvent],
        trace: Trace,
        signal: SignalMaker | None = None,
    ) -> None:
        """Checks a reply of one choice that is already there. `signal` stands in for the method's own."""
        plan = await self.plan(request)
        skip = skip_reason(plan, request)
        await replay(plan, skip or (signal or self.signals.open)(plan, trace.spending), trace, events)

    async def _begin(
        self, request: GuardRequest, traced: ReplyTrace
    ) -> tuple[Plan, AsyncGenerator[EngineEvent, None]]:
        traced.request = request
        traced.model, _ = await self.catalog.target(request.model)
        plan = traced.plan = await self.plan(request)
        skip = traced.skip = skip_reason(plan, request)
        generation = plan.generation
        start = Trace.with_text if traced.keeps_text or plan.is_shadow else Trace
        spendings = [Spending(self.settings.max_check_calls) for _ in range(generation.choices)]
        traced.choices = list(map(start, spendings))
        if skip and not (skip == "not_factual" and plan.turns_dial):
            return plan, self._engine.generate(generation)

        try:
            fault = await self.probe(generation.model)
        except EngineError as error:
            if not plan.is_shadow:
                raise
            fault = error.own_words
        if not fault:  # costly methods want logprobs too, for when their budget is spent
            generation = replace(generation, top_logprobs=max(TOP_LOGPROBS, request.top_logprobs or 0))
        elif not skip and self.signals.need_logprobs(plan.policy.method, plan.profile):
            traced.fault = fault
            if plan.settings.on_failure == "error":
                traced.choices[0].has_failed = True
                raise CheckError(fault)
        withholds = request.is_preview or plan.withholds
        if withholds and plan.turns_dial and self.catalog.continues_replies(generation.model):
            return plan, Dial(self._engine, generation, plan.resumes, spendings).events()
        return plan, self._engine.generate(generation)

    def _choice_guard(self, traced: ReplyTrace, trace: Trace) -> ChoiceGuard:
        plan = traced.plan
        assert plan
        if not plan.is_shadow:
            return ChoiceGuard(plan, self._signal(traced, trace), trace)
        untouched = replace(plan, policy=replace(plan.policy, action="off"))
        return ChoiceGuard(untouched, "shadow", Trace(trace.spending))

    def _signal(self, traced: ReplyTrace, trace: Trace) -> Signal | SkipReason:
        assert traced.plan
        if traced.fault:
            return FailedSignal(traced.fault)
        return traced.skip or self.signals.open(traced.plan, trace.spending, trace.evidence)

    def _generation(self, request: GuardRequest, route: Route) -> Generation:
        messages, policy = without_reports(request.messages), route.policy
        is_untouched = policy.action == "off" or is_shadowed(request, route, self.settings)
        if not is_untouched:
            messages = without_dead_ends(messages) if policy.halt else messages
            earlier = len(messages) - (prefill_of(request) is not None)
            messages[:earlier] = without_markers(messages[:earlier], self.settings.marker)
        may_stop_early = policy.action == "cut" or bool(policy.halt and policy.enforces)
        generation = Generation(
            model=route.engine_model,
            messages=messages,
            params=route.with_defaults(request.params),
            top_logprobs=request.top_logprobs,
            running_usage=may_stop_early and not is_untouched,
            prompt=request.prompt,
        )
        return without_special_tokens(generation) if policy.enforces and not is_untouched else generation


@asynccontextmanager
async def _without_quotes() -> AsyncIterator[None]:
    """llama.cpp and Ollama quote the whole reply in their error for a tool call that does not parse."""
    try:
        yield
    except EngineError as error:
        if error.status != EngineError.status or error.message == error.own_words:
            raise
        raise EngineError(f"{error.own_words} Its own log has the cause.") from None
