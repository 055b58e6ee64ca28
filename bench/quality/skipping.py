"""Measures which replies are left alone, on the model-labelled prompts beside this file."""

import asyncio
from pathlib import Path

from bench.common import share
from demur.config.settings import DEFAULT_MODEL, Settings
from demur.engines.base import Engine
from demur.engines.cache import cached_engines
from demur.engines.opening import Engines
from demur.guard.choice import check_again
from demur.guard.guard import Guard
from demur.guard.request import GuardRequest
from demur.policy.report import Report


async def reports(engine: Engine, settings: Settings, prompts: list[str]) -> list[Report]:
    guard = Guard(Engines(engine), settings)

    async def report(prompt: str) -> Report:
        messages = [{"role": "user", "content": prompt}]
        request = GuardRequest(DEFAULT_MODEL, messages, {"temperature": 0, "max_tokens": 128})
        plan = await guard.planner.plan(request)
        checked = await check_again(await guard.generate(plan), plan)
        assert checked.report
        return checked.report

    return await asyncio.gather(*map(report, prompts))


async def main() -> None:
    async with cached_engines(Settings()) as engines:
        for name in ("not_factual", "factual"):
            prompts = (Path(__file__).parent / f"prompts_{name}.txt").read_text(encoding="utf-8").splitlines()
            default = await reports(engines.served, Settings(), prompts)
            checked = await reports(engines.served, Settings(check_not_factual=True), prompts)
            print(name)
            print("  skipped                ", share([report.status == "skipped" for report in default]))
            print("  marked                 ", share([bool(report.spans) for report in default]))
            print("  with check_not_factual ", share([bool(report.spans) for report in checked]))


if __name__ == "__main__":
    asyncio.run(main())
