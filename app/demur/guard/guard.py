"""Runs a request through its engine and its policy. Every reply, streamed or not, takes this path."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace

from demur.config.routes import Route
from demur.config.settings import Settings
from demur.core.errors import CheckError
from demur.core.prompts import Prompts
from demur.engines.probe import logprob_fault
from demur.engines.protocol import Engine, Generation, ReplyInfo
from demur.guard.catalog import Catalog
from demur.guard.choice import ChoiceGuard, Plan, Release
from demur.guard.history import has_markers, without_markers, without_reports
from demur.guard.requests import GuardRequest, forced_format, prefill_of, refuse_uncheckable, skip_refused
from demur.policy.policy import Policy
from demur.policy.report import SkipReason
from demur.signals.logprob import TOP_LOGPROBS, LogprobSignal
from demur.signals.protocol import FailedSignal, Signal
from demur.signals.taa import TaaSignal
from demur.text.question import Question, read_question

GuardEvent = Release | ReplyInfo


class Guard:
    def __init__(self, engine: Engine, settings: Settings) -> None:
        self.settings = settings
        self.catalog = Catalog(engine, settings)
        self._engine = engine
        self._prompts = Prompts(settings.prompts)
        self._logprobs_are_sound = False

    async def probe(self) -> str | None:
        """Why the method `logprob` cannot work on this engine, if it cannot. Only a pass is remembered."""
        if self._logprobs_are_sound:
            return None
        fault = await logprob_fault(self._engine, await self.catalog.default_model(), self._prompts)
        self._logprobs_are_sound = fault is None
        return fault and f"The engine {fault}, so the method `logprob` cannot work. `taa` needs no logprobs."

    async def reply(self, request: GuardRequest) -> AsyncGenerator[GuardEvent, None]:
        """The first event comes once the engine has accepted the request. Closing this aborts it."""
        route = await self.catalog.route(request.model, request.abstention)
        policy = route.policy
        question = read_question(request.messages, prefill_of(request) or "")
        skip = self._skip_reason(policy, request, question)
        generation = self._generation(request, route)
        plan = Plan(policy, self.settings, question, request.top_logprobs)
        fault = None
        if not skip and policy.method == "logprob" and not (fault := await self.probe()):
            generation = replace(generation, top_logprobs=max(TOP_LOGPROBS, request.top_logprobs or 0))
        if fault and self.settings.on_failure == "error":
            raise CheckError(fault)
        unfinished = {
            index: ChoiceGuard(
                plan, skip or (FailedSignal(fault) if fault else await self._signal(plan, generation))
            )
            for index in range(generation.choices)
        }

        still_generating = generation.choices
        accepted = False
        async with aclosing(self._engine.generate(generation)) as events:
            async for event in events:
                if not accepted:
                    accepted = True
                    yield ReplyInfo()
                if isinstance(event, ReplyInfo):
                    yield replace(event, fields={}) if policy.enforces else event
                    continue
                still_generating -= bool(event.finish_reason)
                if event.index in unfinished and (release := await unfinished[event.index].feed(event)):
                    yield release
                    if release.report:
                        del unfinished[event.index]
                if still_generating and not unfinished:
                    return  # all that is left has been cut

    def _skip_reason(self, policy: Policy, request: GuardRequest, question: Question) -> SkipReason | None:
        if policy.action == "off":
            return "off"
        refuse_uncheckable(request.params)
        reason = forced_format(request.params)
        if reason and self.settings.on_skip == "error":
            raise skip_refused(reason)
        return reason or ("not_factual" if self._may_invent(request, question) else None)

    def _may_invent(self, request: GuardRequest, question: Question) -> bool:
        settings = self.settings
        if not question.asks_for_invention or settings.check_not_factual or settings.on_skip == "error":
            return False
        # "Say that as a poem" must not bring back what an earlier turn withheld, nor hide a tool's facts.
        has_tool_results = any(message["role"] == "tool" for message in request.messages)
        return not (has_tool_results or has_markers(request.messages, settings.marker))

    def _generation(self, request: GuardRequest, route: Route) -> Generation:
        messages = without_reports(request.messages)
        if route.policy.action != "off":
            earlier = len(messages) - (prefill_of(request) is not None)
            messages[:earlier] = without_markers(messages[:earlier], self.settings.marker)
        return Generation(
            model=route.engine_model,
            messages=messages,
            params=route.with_defaults(request.params),
            top_logprobs=request.top_logprobs,
            running_usage=route.policy.action == "cut",
        )

    async def _signal(self, plan: Plan, generation: Generation) -> Signal:
        if plan.policy.method == "logprob":
            return LogprobSignal()
        # An adapter might abstain from a question about its own reply.
        base = await self.catalog.base_of(generation.model)
        return TaaSignal(self._engine, base, generation.messages, self._prompts, self.settings.check_timeout)
