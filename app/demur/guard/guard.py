"""Runs a request through its engine and its policy. Every reply, streamed or not, takes this path."""

from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from functools import cached_property

from demur.config.settings import Settings
from demur.core.errors import CheckError, EngineError
from demur.core.messages import JsonObject, merged_fields
from demur.core.prompts import Prompts
from demur.engines.base import Delta, EngineEvent, ReplyInfo
from demur.engines.opening import Engines
from demur.engines.reasoning import ReasoningRoom
from demur.guard.choice import ChoiceGuard, Release, joined_releases, signal_for
from demur.guard.escalation import Discarded, fallback_replies
from demur.guard.given_calls import given_calls
from demur.guard.models import Catalog
from demur.guard.override import AbstentionOverride
from demur.guard.plan import CheckOptions, Plan
from demur.guard.planner import Planner
from demur.guard.request import GuardRequest
from demur.guard.transcript import Transcript
from demur.policy.policy import PolicyChanges
from demur.signals.base import Signal
from demur.signals.checker import CheckerClient
from demur.signals.logprob import TOP_LOGPROBS

GuardEvent = Release | ReplyInfo
_STEP = 2_000  # characters of a given reply, after which other replies get their turn


class Guard:
    def __init__(self, engines: Engines, settings: Settings) -> None:
        self.settings = settings
        self.engines = engines
        self.prompts = Prompts(settings.prompts)
        self.catalog = Catalog(engines, settings, self.prompts)
        self.planner = Planner(engines, settings, self.catalog)
        self.room = ReasoningRoom(engines.served)
        self._checker_room = ReasoningRoom(engines.checker) if engines.checker else self.room

    async def reply(
        self,
        request: GuardRequest,
        transcripts: list[Transcript] | None = None,
        *,
        keeps_text: bool = False,
        is_recorded: bool = False,
        options: CheckOptions | None = None,
        plan: Plan | None = None,
    ) -> AsyncGenerator[GuardEvent, None]:
        """Streams a checked reply, from when the engine has accepted the request. Closing this aborts it.

        `transcripts` gets one for each choice. With `keeps_text`, they can be replayed under other policies.
        """
        transcripts = [] if transcripts is None else transcripts
        discarded: list[Discarded] = []
        usage = None
        with self.catalog.watching_for_outage():
            plan = plan or await self.planner.plan(request, options)
            is_brief = (is_recorded or plan.is_shadow) and not keeps_text
            transcripts += (
                Transcript.for_record(plan) if is_brief else Transcript(plan, keeps_text=keeps_text)
                for _ in range(plan.generation.choices)
            )
            if plan.fault and not plan.options.passes_failures:
                transcripts[0].has_failed = True
                raise CheckError(plan.fault)
            unfinished = dict(enumerate(map(self._choice_guard, transcripts)))
            still_generating, accepted = len(unfinished), False
            async with aclosing(self._events(plan, transcripts)) as events, _without_quotes():
                async for event in events:
                    if not accepted:
                        accepted = True
                        yield ReplyInfo()
                    if isinstance(event, ReplyInfo):
                        usage = event.usage or usage
                        yield replace(event, fields={}) if plan.withholds else event
                        continue
                    still_generating -= bool(event.finish_reason)
                    if event.index in unfinished and (release := await unfinished[event.index].feed(event)):
                        if plan.action.escalates and transcripts[event.index].was_discarded:
                            discarded.append((transcripts[event.index], release))
                        else:
                            yield release
                        if release.report:
                            del unfinished[event.index]
                    if still_generating and not unfinished:
                        break  # all that is left has been cut
        if discarded:
            async with aclosing(fallback_replies(self.fallback, discarded, usage)) as answers:
                async for answer in answers:
                    yield answer

    @cached_property
    def fallback(self) -> "Guard":
        """It has the fallback's own defaults, since a method or a threshold is fitted to one model."""
        engines, settings = self.engines, self.settings.for_operator()
        changes: JsonObject = dict.fromkeys(PolicyChanges.model_fields)
        if engines.fallback:
            engines = replace(engines, served=engines.fallback, checker=None, restart_detectors=())
            changes |= {
                "model": settings.fallback_model,
                "models": {},
                "adapters": {},
                "halt": {},
                "profile": None,
                "checker": None,
            }
        return Guard(engines, settings.model_copy(update=changes))

    async def generate(self, plan: Plan, *, overrides_all: bool = False) -> Transcript:
        """A reply of one choice, not yet checked, with its logprobs if the engine has them."""
        rivals = None if await self.catalog.logprob_fault(plan.generation.model) else TOP_LOGPROBS
        generation, transcript = (
            replace(plan.generation, top_logprobs=rivals),
            Transcript(replace(plan, awaits_tokens=True)),
        )
        if overrides_all:
            events = AbstentionOverride(
                self.engines.served, generation, lambda *_: True, [transcript.budget]
            ).events()
        else:
            events = self.engines.served.generate(generation)
        async for event in events:
            if isinstance(event, Delta):
                transcript.deltas.append(event)
            elif event.usage:
                transcript.tokens = event.usage.get("total_tokens", 0)
        return transcript

    async def given(self, plan: Plan, reply: str, *, scores: bool) -> Transcript:
        """A reply that already exists, not yet checked. With `scores`, the engine gives its logprobs."""
        if given_calls(reply, plan.generation.params):  # whose tokens are in a syntax of the model's own
            return Transcript.of_text(replace(plan, awaits_tokens=False), reply)
        generation = replace(plan.generation, top_logprobs=TOP_LOGPROBS)
        tokens = await self.engines.served.score(generation, reply) if scores and reply.strip() else []
        deltas = [
            Delta(0, reply[at : at + _STEP], tokens=() if at else tokens)
            for at in range(0, len(reply), _STEP)
        ]
        return Transcript(replace(plan, awaits_tokens=scores), [*deltas, Delta(0, finish_reason="stop")])

    def signal_for(self, transcript: Transcript) -> Signal:
        """The signal of the plan's method, with a checker for its calls."""
        return signal_for(transcript, self.checker_for(transcript))

    def checker_for(self, transcript: Transcript) -> CheckerClient:
        settings, engines = self.settings, self.engines
        return CheckerClient(
            engines.asked,
            self.checker_of(transcript.plan.generation.model),
            engines.entailment,
            self.prompts,
            settings.check_timeout,
            settings.samples,
            transcript.budget,
            self._checker_room,
        )

    def checker_of(self, model: str) -> str:
        """The model to ask about this one's replies. An adapter might abstain from such a question."""
        return self.settings.checker or self.catalog.base_of(model)

    def _events(self, plan: Plan, transcripts: Sequence[Transcript]) -> AsyncGenerator[EngineEvent, None]:
        if not plan.overrides_abstentions:
            return self.engines.served.generate(plan.generation)
        budgets = [transcript.budget for transcript in transcripts]
        return AbstentionOverride(self.engines.served, plan.generation, plan.resumes, budgets).events()

    def _choice_guard(self, transcript: Transcript) -> ChoiceGuard:
        if not transcript.plan.is_shadow:
            return ChoiceGuard(transcript, self.signal_for)
        # Of what passes through, only the deltas are kept, to be checked once the client has them.
        return ChoiceGuard(Transcript(transcript.plan.passing_through(), transcript.deltas))


@asynccontextmanager
async def _without_quotes() -> AsyncIterator[None]:
    """Drops an engine's own message: llama.cpp and Ollama quote the reply if a tool call does not parse."""
    try:
        yield
    except EngineError as error:
        if error.status != EngineError.status or error.message == error.own_words:
            raise
        raise EngineError(f"{error.own_words} Its own log has the cause.") from None


async def collect(events: AsyncGenerator[GuardEvent, None]) -> tuple[list[Release], ReplyInfo]:
    async with aclosing(events):
        return collected([event async for event in events])


def collected(events: Iterable[GuardEvent]) -> tuple[list[Release], ReplyInfo]:
    """Joins a reply's events into one release for each choice, in order."""
    releases: dict[int, list[Release]] = defaultdict(list)
    info = ReplyInfo()
    for event in events:
        if isinstance(event, Release):
            releases[event.delta.index].append(event)
        else:
            fields = merged_fields([info.fields, event.fields])
            info = ReplyInfo(event.usage or info.usage, event.fingerprint or info.fingerprint, fields)
    return [joined_releases(releases[index]) for index in sorted(releases)], info
