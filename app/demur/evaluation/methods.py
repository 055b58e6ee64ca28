"""The methods that `demur eval` sets side by side."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, get_args

from demur.core.errors import ConfigError
from demur.evaluation.answers import Answer
from demur.evaluation.baselines import equation_3, filtered, section_4_4, self_refined
from demur.evaluation.outcomes import Outcome, unchecked, under
from demur.evaluation.runner import Runner
from demur.guard.plan import Plan
from demur.guard.trace import Trace
from demur.policy.policy import Method, Policy, PolicyChanges
from demur.signals.asking import Spending
from demur.signals.protocol import Signal
from demur.signals.taa import TaaSignal

Family = Literal["ours", "baselines", "ablations"]
Lack = Callable[[Answer], str | None]


def _nothing(answer: Answer) -> None:
    return None


def _logprobs(answer: Answer) -> str | None:
    return None if answer.has_logprobs else "it needs logprobs"


def _halt(answer: Answer) -> str | None:
    return _logprobs(answer) if answer.plan.policy.halt else "it needs a HALT adapter"


def _passages(answer: Answer) -> str | None:
    return None if answer.plan.passages else "it needs passages"


def _own_reply(answer: Answer) -> str | None:
    return None if answer.row.reply is None else "it needs the model's own reply"


@dataclass(frozen=True, slots=True)
class Contender:
    name: str
    family: Family
    run: Callable[[Runner, Answer], Awaitable[Outcome]]
    lack: Lack = _nothing  # why it cannot run on an answer
    draws_a_curve: bool = False  # as against sharing the confidences of another, or having none


async def policy_for(runner: Runner, method: Method) -> Policy:
    """As the gateway would serve it, or as it would mask if it is set only to report."""
    route, _ = await runner.guard.catalog.route(runner.asking.use, PolicyChanges(method=method))
    return route.policy if route.policy.enforces else replace(route.policy, action="mask")


async def _direct(runner: Runner, answer: Answer) -> Outcome:
    return unchecked(answer)


async def _ours(method: Method, runner: Runner, answer: Answer) -> Outcome:
    if answer.resumed:
        request = replace(answer.request, abstention=PolicyChanges(method=method))
        answer = answer.resumed if (await runner.guard.plan(request)).turns_dial else answer
    return under(await policy_for(runner, method), answer, await runner.trace(answer, method))


async def _filter(threshold: float, runner: Runner, answer: Answer) -> Outcome:
    return filtered(answer, threshold)


async def _taa_at(threshold: Callable[[Trace], float], runner: Runner, answer: Answer) -> Outcome:
    policy, trace = await policy_for(runner, "taa"), await runner.trace(answer, "taa")
    return under(replace(policy, threshold=threshold(trace), adaptive=False), answer, trace)


async def _taa_without_reasons(runner: Runner, answer: Answer) -> Outcome:
    def signal(plan: Plan, spending: Spending) -> Signal:
        return TaaSignal(
            runner.guard.signals.asker(plan, spending), plan.generation.messages, with_reasons=False
        )

    return under(await policy_for(runner, "taa"), answer, await runner.trace(answer, "taa", signal))


_LACKS: dict[Method, Lack] = {"unsure": _halt, "logprob": _logprobs, "grounding": _passages}
CONTENDERS = (
    Contender("direct", "baselines", _direct),
    *(Contender(m, "ours", partial(_ours, m), _LACKS.get(m, _nothing), True) for m in get_args(Method)),
    Contender("self_refine", "baselines", self_refined, _own_reply),
    *(
        Contender(f"filter_{p}", "baselines", partial(_filter, p), _logprobs, p == 0.5)
        for p in (0.5, 0.7, 0.9)
    ),
    Contender("taa_fixed_0.5", "ablations", partial(_taa_at, lambda _: 0.5)),
    Contender("taa_fixed_0.9", "ablations", partial(_taa_at, lambda _: 0.9)),
    Contender("taa_no_reasoning", "ablations", _taa_without_reasons, draws_a_curve=True),
    Contender("taa_equation_3", "ablations", partial(_taa_at, equation_3)),
    Contender("taa_section_4.4", "ablations", partial(_taa_at, section_4_4)),
)
_SETS = {
    "free": ["profile", "unsure", "logprob", "filter_0.5", "filter_0.7", "filter_0.9"],
    **{family: [c.name for c in CONTENDERS if c.family == family] for family in get_args(Family)},
    **{contender.name: [contender.name] for contender in CONTENDERS},
}


def select(names: Sequence[str]) -> list[Contender]:
    """All of them for no name. `direct` is always there, as what the others are held against."""
    wanted = [part.strip() for name in names for part in name.split(",")]
    if unknown := [name for name in wanted if name not in _SETS]:
        raise ConfigError(f"--method: there is no {unknown[0]!r}. Use any of: {', '.join(_SETS)}.")
    chosen = {"direct", *(member for name in wanted for member in _SETS[name])}
    return [contender for contender in CONTENDERS if not wanted or contender.name in chosen]
