"""Generates, judges and checks the replies to many rows, through the guard that serves."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import (
    AbstractContextManager,
    AsyncExitStack,
    aclosing,
    asynccontextmanager,
    closing,
    suppress,
)
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from demur.config.settings import Settings
from demur.core.errors import ConfigError, ContextLengthError, DataError, RequestError
from demur.core.prompts import Prompts
from demur.datasets.answers import Answer, PromptOptions, request_for
from demur.datasets.judges.aliases import is_echo
from demur.datasets.judges.base import claims_among
from demur.datasets.judges.model import Ask, EntailmentJudge, open_judge_engine, opening_of_reply
from demur.datasets.judges.panel import JudgePanel
from demur.datasets.rows import JudgeName, Row
from demur.engines.base import CannotScoreError
from demur.engines.cache import CachedEntailment, ReplyStore, cached_engines
from demur.engines.opening import open_entailment
from demur.guard.guard import Guard
from demur.guard.models import Target
from demur.guard.plan import Plan
from demur.guard.startup import verified_models
from demur.guard.transcript import Transcript
from demur.policy.actions import enforced
from demur.policy.policy import Kind, MethodName, Policy, PolicyChanges

Item = TypeVar("Item")
Result = TypeVar("Result")
# From a label and a total to what is called as each item is done.
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]

_TEXT = TypeAdapter(str)
_PATIENCE = 3600.0  # in a run, a check waits behind many others


@dataclass(slots=True)
class Runner:
    guard: Guard
    panel: JudgePanel
    prompting: PromptOptions
    progress: Progress
    concurrency: int
    left_out: Counter[str] = field(default_factory=Counter)  # rows, by why
    scores_given: bool = False  # ready-made replies get logprobs even where they have passages

    @property
    def prompts(self) -> Prompts:
        return self.guard.prompts

    async def each(
        self, label: str, work: Callable[[Item], Awaitable[Result]], items: Sequence[Item]
    ) -> list[Result]:
        slots = asyncio.Semaphore(self.concurrency)

        async def run(item: Item, advance: Callable[[], None]) -> Result:
            async with slots:
                result = await work(item)
            advance()
            return result

        with self.progress(label, len(items)) as advance:
            try:
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(run(item, advance)) for item in items]
            except ExceptionGroup as failures:
                raise failures.exceptions[0] from None
        return [task.result() for task in tasks]

    async def answers(
        self, rows: Sequence[Row], *, keep_echoes: bool = True, may_all_be_unscored: bool = False
    ) -> list[Answer]:
        label = f"Answering ({self.prompting.use})" if self.prompting.use else "Answering"
        answers = [answer for answer in await self.each(label, self._answer, rows) if answer]
        whole = [answer for answer in answers if not answer.ends_in_reasoning]
        if answers and not whole:
            raise DataError(
                "Every reply ended inside its reasoning. Raise --max-tokens, or the engine's context."
            )
        kept = [a for a in whole if keep_echoes or not is_echo(a.text, a.row.question or a.question)]
        self.left_out += Counter({"too long": len(rows) - len(answers), "echo": len(whole) - len(kept)})
        self.left_out += Counter({"unfinished reasoning": len(answers) - len(whole)})
        judged = await self.each("Judging", self.judged, kept)
        verdicts = {verdict for answer in judged for verdict in (answer.resumed or answer).verdicts.values()}
        if verdicts <= {"unscored"} and not may_all_be_unscored:
            raise DataError(
                f"The judge could score no claim in {len(judged)} replies to {len(rows)} rows. See --judge."
            )
        return judged

    async def judged(self, answer: Answer) -> Answer:
        resumed = await self.judged(answer.resumed) if answer.resumed else None
        if resumed and self.panel.name_for(answer.row) in ("math", "code"):
            # These judges need a result, which the steps before an abstention lack.
            verdicts = {at: resumed.verdicts.get(at, "unscored") for at in claims_among(answer.fragments)}
            if self.panel.name_for(answer.row) == "code" and "right" not in resumed.verdicts.values():
                verdicts = dict.fromkeys(
                    verdicts, "unscored"
                )  # the fault may lie in lines that were not shown
        else:
            verdicts = await self.panel.grade(answer.row, answer.question, answer.fragments)
        return replace(answer, verdicts=verdicts, resumed=resumed)

    def training_prompts(self, model: str) -> set[str]:
        """The digests of the model's training prompts, if it is an adapter whose folder has them."""
        adapter = self.guard.catalog.adapter(model)
        return adapter.training_prompts() if adapter else set()

    async def target(self) -> Target:
        return await self.guard.catalog.target(self.prompting.use)

    async def policy_for(
        self, method: MethodName, kind: Kind = "memory", threshold: float | None = None
    ) -> Policy:
        """The policy that the gateway would serve with the method, under `mask` if that only reports."""
        changes = PolicyChanges(method=method, threshold=threshold)
        return enforced(self.guard.planner.policy(await self.target(), changes, kind))

    async def plan_for(self, answer: Answer, method: MethodName) -> Plan:
        """A plan under which the method rates the answer, and nothing is withheld."""
        changes = PolicyChanges(action="annotate", method=method)
        return await self.guard.planner.plan(replace(answer.plan.request, abstention=changes))

    async def _given(self, plan: Plan, reply: str) -> Transcript:
        """With its logprobs, where they are wanted and the engine can give them."""
        if self.scores_given or plan.kind == "memory":
            with suppress(CannotScoreError, ContextLengthError):
                return await self.guard.given(plan, reply, scores=True)
        return Transcript.of_text(plan, reply)

    async def _answer(self, row: Row) -> Answer | None:
        target = await self.target()
        request = request_for(row, self.prompting, target.with_defaults({}), self.prompts)
        if row.reply is None:
            request = replace(request, params=await self.guard.room.added_to(request.params, target.model))
        plan = await self.guard.planner.plan(request)
        if row.reply is not None:
            return Answer.read(row, await self._given(plan, row.reply))
        try:
            answer = Answer.read(row, await self.guard.generate(plan))
        except ContextLengthError:
            return None
        except RequestError as error:
            raise DataError(f"The engine refuses the row at {row.place}. {error.message}") from None
        if not any(claim.is_abstention for claim in answer.fragments):
            return answer
        resumed = await self.guard.generate(plan, overrides_all=True)
        return replace(answer, resumed=Answer.read(row, resumed) if resumed.budget.calls else None)


@asynccontextmanager
async def open_runner(
    settings: Settings,
    prompting: PromptOptions,
    progress: Progress,
    *,
    cache: Path,
    concurrency: int,
    judge_name: JudgeName | None,
    runs_code: bool,
) -> AsyncIterator[Runner]:
    if settings.judge_upstream and not settings.judge_model:
        raise ConfigError("judge_upstream needs `judge_model`, the name of the model to ask there.")
    changes = {"on_failure": "error", "check_timeout": max(settings.check_timeout, _PATIENCE)}
    settings = settings.for_operator().model_copy(update=changes)
    async with AsyncExitStack() as stack:
        store = stack.enter_context(closing(ReplyStore(cache)))
        engines = await stack.enter_async_context(cached_engines(settings, store))
        guard = Guard(engines, settings)
        await verified_models(guard)
        judge: Ask | EntailmentJudge | None = None
        if settings.judge_model and judge_name == "entailment":
            judge = open_entailment_judge(settings.judge_model, store)
        elif settings.judge_model:
            judge = await stack.enter_async_context(open_judge(settings, store))
        panel = JudgePanel(judge_name, judge, guard.prompts, runs_code=runs_code)
        yield Runner(guard, panel, prompting, progress, concurrency)


def open_entailment_judge(model: str, store: ReplyStore) -> EntailmentJudge:
    return EntailmentJudge(CachedEntailment(open_entailment(model), model, store))


@asynccontextmanager
async def open_judge(settings: Settings, store: ReplyStore) -> AsyncIterator[Ask]:
    model = settings.judge_model
    assert model
    url, engine = settings.judge_upstream or settings.upstream, open_judge_engine(settings)

    async def ask(prompt: str) -> str:
        return await store.kept(
            ["judge", str(url), model, prompt], _TEXT, lambda: opening_of_reply(engine, model, prompt)
        )

    async with aclosing(engine):
        yield ask
