"""Runs each method on the same answers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from typing import cast

from demur.evaluation.answers import Answer
from demur.evaluation.groups import draws_of
from demur.evaluation.measures import measure
from demur.evaluation.methods import Contender, policy_for
from demur.evaluation.outcomes import Outcome
from demur.evaluation.results import AnswerResult, Fragment, MethodResult, Results, View
from demur.evaluation.runner import Runner
from demur.policy.policy import Method

_RECORDED = {
    "checker",
    "entailment_model",
    "samples",
    "max_check_calls",
    "judge_model",
    "adaptive",
    "check_not_factual",
}


async def compare(
    runner: Runner, answers: Sequence[Answer], contenders: Sequence[Contender], data: str
) -> Results:
    draws, records = draws_of(answers), list(map(_record, answers))
    methods, not_run = [], {}
    for contender in contenders:
        lacks = [await _lack(runner, contender, answer) for answer in answers]
        if not (able := [at for at, lack in enumerate(lacks) if not lack]):
            not_run[contender.name] = str(lacks[0])
            continue
        outcomes = await runner.each(
            contender.name, partial(contender.run, runner), [answers[at] for at in able]
        )
        for at, outcome in zip(able, outcomes, strict=True):
            records[at].methods[contender.name] = _view(outcome, answers[at])
        right_before = [list(answers[at].verdicts.values()).count("right") for at in able]
        policy = (
            await policy_for(runner, cast(Method, contender.name)) if contender.family == "ours" else None
        )
        methods.append(
            MethodResult(
                name=contender.name,
                family=contender.family,
                threshold=policy.threshold if policy else None,
                answers=len(outcomes),
                failed=sum(outcome.failed for outcome in outcomes),
                draws_a_curve=contender.draws_a_curve,
                measures=measure(outcomes, right_before, [draws[at] for at in able]),
            )
        )
    return Results(
        demur=version("demur"),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        data=data,
        model=answers[0].plan.generation.model,
        action=(await policy_for(runner, "logprob")).action,
        judges=sorted({runner.panel.name_for(answer.row) for answer in answers}),
        settings=runner.guard.settings.model_dump(include=_RECORDED) | asdict(runner.asking),
        rows=len(answers) + runner.left_out.total(),
        left_out=runner.left_out,
        claims=Counter(verdict for answer in answers for verdict in answer.verdicts.values()),
        not_run=not_run,
        methods=methods,
        answers=records,
    )


async def _lack(runner: Runner, contender: Contender, answer: Answer) -> str | None:
    if contender.name == "profile":
        _, match = await runner.guard.catalog.route(runner.asking.use)
        if not match:
            return "the model has no profile"
        if match.profile.free.features and not answer.has_logprobs:
            return "it needs logprobs"
    return contender.lack(answer)


def _fragments(answer: Answer) -> list[Fragment]:
    return [
        Fragment(text=claim.fragment.text, verdict=answer.verdicts.get(at))
        for at, claim in enumerate(answer.fragments)
    ]


def _record(answer: Answer) -> AnswerResult:
    row = answer.row
    return AnswerResult(
        place=row.place,
        question=row.question or answer.question,
        references=row.answer or row.tests or row.passages,
        fragments=_fragments(answer),
        methods={},
    )


def _view(outcome: Outcome, original: Answer) -> View:
    return View(
        confidence=[shown.confidence and round(shown.confidence, 4) for shown in outcome.fragments],
        withheld=[list(shown.withheld) for shown in outcome.fragments],
        rewritten=None if outcome.answer is original else _fragments(outcome.answer),
        failed=outcome.failed,
    )
