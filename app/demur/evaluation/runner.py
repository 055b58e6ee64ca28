"""Generates, judges and checks the replies to many rows, through the guard that serves."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import TypeVar

from demur.core.errors import CheckError, ContextLengthError, DataError, RequestError
from demur.core.prompts import Prompts
from demur.engines.opening import Engines
from demur.evaluation.answers import Answer, Asking, ready_made, request_for
from demur.grading.aliases import is_echo
from demur.grading.panel import Panel
from demur.grading.rows import Row
from demur.grading.verdicts import claims_among
from demur.guard.dial import Dial
from demur.guard.guard import Guard
from demur.guard.replay import fragments_of
from demur.guard.signals import SignalMaker
from demur.guard.trace import Trace
from demur.policy.policy import Method, PolicyChanges
from demur.signals.asking import Spending
from demur.signals.logprob import TOP_LOGPROBS

Item = TypeVar("Item")
Result = TypeVar("Result")
# From a label and a total to what is called as each item is done.
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]


@dataclass(slots=True)
class Runner:
    guard: Guard
    engines: Engines
    panel: Panel
    asking: Asking
    progress: Progress
    concurrency: int
    left_out: Counter[str] = field(default_factory=Counter)  # rows, by why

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
        label = f"Answering ({self.asking.use})" if self.asking.use else "Answering"
        answers = [answer for answer in await self.each(label, self._answer, rows) if answer]
        kept = [a for a in answers if keep_echoes or not is_echo(a.text, a.row.question or a.question)]
        self.left_out += Counter({"too long": len(rows) - len(answers), "echo": len(answers) - len(kept)})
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
        """Their digests, if it is an adapter whose folder has them."""
        adapter = self.guard.catalog.adapter(model)
        return adapter.training_prompts() if adapter else set()

    async def trace(self, answer: Answer, method: Method, signal: SignalMaker | None = None) -> Trace:
        """It has no report where the check fails, so that the gateway would show nothing."""
        request = replace(answer.request, abstention=PolicyChanges(action="annotate", method=method))
        trace = Trace(Spending(self.guard.settings.max_check_calls), rated=[])
        try:
            await self.guard.replay(request, answer.events, trace, signal)
        except (CheckError, RequestError) as error:
            # For any other, such as an engine that is away, a later run can go on from here.
            if error.code != "not_checkable" and error.status != CheckError.status:
                raise
        return trace

    async def _answer(self, row: Row) -> Answer | None:
        route, _ = await self.guard.catalog.route(self.asking.use)
        request = request_for(row, self.asking, route.sampling, self.prompts)
        plan = await self.guard.plan(request)
        if row.reply is not None:
            return Answer(
                row, request, plan, ready_made(row.reply), fragments_of(ready_made(row.reply), plan)
            )
        generation = replace(plan.generation, top_logprobs=None if await self.guard.probe() else TOP_LOGPROBS)
        try:
            events = [event async for event in self.engines.served.generate(generation)]
        except ContextLengthError:
            return None
        except RequestError as error:
            raise DataError(f"The engine refuses the row at {row.place}. {error.message}") from None
        answer = Answer(row, request, plan, events, fragments_of(events, plan))
        if not any(claim.is_abstention for claim in answer.fragments):
            return answer
        spending = Spending(self.guard.settings.max_check_calls)
        dial = Dial(self.engines.served, generation, lambda *_: True, [spending])
        events = [event async for event in dial.events()]
        resumed = replace(answer, events=events, fragments=fragments_of(events, plan), resuming=spending)
        return replace(answer, resumed=resumed if spending.calls else None)
