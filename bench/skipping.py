"""Measures which replies are left alone, on the model-labelled prompts beside this file."""

import asyncio
from pathlib import Path

from common import cached_engines, share
from demur.config.settings import DEFAULT_MODEL, Settings
from demur.guard.collect import collect
from demur.guard.guard import Guard
from demur.guard.requests import GuardRequest
from demur.policy.report import Report
from demur.text.purpose import purpose_of


async def reports(guard: Guard, prompts: list[str]) -> list[Report]:
    async def report(prompt: str) -> Report:
        messages = [{"role": "user", "content": prompt}]
        # With logprobs always, so that both settings read the same cached reply.
        request = GuardRequest(DEFAULT_MODEL, messages, {"temperature": 0, "max_tokens": 128}, top_logprobs=5)
        (release,), _ = await collect(guard.reply(request))
        assert release.report
        return release.report

    await guard.probe()
    return await asyncio.gather(*map(report, prompts))


async def main() -> None:
    async with cached_engines(Settings()) as engines:
        for name in ("not_factual", "factual"):
            prompts = (Path(__file__).parent / f"prompts_{name}.txt").read_text(encoding="utf-8").splitlines()
            by_request = [purpose_of(prompt) == "invention" for prompt in prompts]
            default = await reports(Guard(engines, Settings()), prompts)
            checked = await reports(Guard(engines, Settings(check_not_factual=True)), prompts)
            print(name)
            print("  skipped                ", share([report.status == "skipped" for report in default]))
            print("  skipped by the request ", share(by_request))
            print("  marked                 ", share([bool(report.spans) for report in default]))
            print("  with check_not_factual ", share([bool(report.spans) for report in checked]))


if __name__ == "__main__":
    asyncio.run(main())
