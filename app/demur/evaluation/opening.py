"""Opens all that a run needs, and closes it again."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing
from pathlib import Path

from pydantic import TypeAdapter

from demur.config.settings import Settings
from demur.core.errors import ConfigError
from demur.engines.opening import open_engines, open_entailment
from demur.evaluation.answers import Asking
from demur.evaluation.cache import CachedEntailment, cached
from demur.evaluation.runner import Progress, Runner
from demur.evaluation.store import Store
from demur.grading.entailed import EntailmentJudge
from demur.grading.model import Ask, open_judge_engine, opening_of_reply
from demur.grading.panel import Panel
from demur.grading.rows import JudgeName
from demur.guard.guard import Guard
from demur.guard.startup import verified_routes

_TEXT = TypeAdapter(str)
_PATIENCE = 3600.0  # in a run, a check waits behind many others


@asynccontextmanager
async def open_runner(
    settings: Settings,
    asking: Asking,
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
        store = stack.enter_context(closing(Store(cache)))
        engines = await stack.enter_async_context(aclosing(cached(open_engines(settings), settings, store)))
        guard = Guard(engines, settings)
        await verified_routes(guard)
        await guard.probe()
        judge: Ask | EntailmentJudge | None = None
        if settings.judge_model and judge_name == "entailment":
            judge = open_entailment_judge(settings.judge_model, store)
        elif settings.judge_model:
            judge = await stack.enter_async_context(open_judge(settings, store))
        panel = Panel(judge_name, judge, guard.prompts, runs_code=runs_code)
        yield Runner(guard, engines, panel, asking, progress, concurrency)


def open_entailment_judge(model: str, store: Store) -> EntailmentJudge:
    return EntailmentJudge(CachedEntailment(open_entailment(model), model, store))


@asynccontextmanager
async def open_judge(settings: Settings, store: Store) -> AsyncIterator[Ask]:
    model = settings.judge_model
    assert model
    url, engine = settings.judge_upstream or settings.upstream, open_judge_engine(settings)

    async def ask(prompt: str) -> str:
        return await store.kept(
            ["judge", str(url), model, prompt], _TEXT, lambda: opening_of_reply(engine, model, prompt)
        )

    async with aclosing(engine):
        yield ask
