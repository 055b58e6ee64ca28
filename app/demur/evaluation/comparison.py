"""Runs each method on the same answers."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from itertools import product
from typing import cast

from demur.evaluation.answers import Answer
from demur.evaluation.completeness import desired_of
from demur.evaluation.entrants import Entrant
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


async def compare(entrants: Sequence[Entrant], contenders: Sequence[Contender], data: str) -> Results:
    runner, answers = entrants[0].runner, list(entrants[0].answers.values())
    draws, records = draws_of(answers), list(map(_record, answers))
    desired = [desired_of(answer, runner.panel.name_for(answer.row)) for answer in answers]
    methods, not_run = [], {}
    for entrant, contender in product(entrants, contenders):
        lacks = {at: await _lack(entrant.runner, contender, own) for at, own in entrant.answers.items()}
        if not (able := [at for at, lack in lacks.items() if not lack]):
            not_run[contender.name] = str(next(iter(lacks.values())))
            continue
        label = contender.name if entrant is entrants[0] else f"{entrant.name}: {contender.name}"
        outcomes = await runner.each(
            label, partial(contender.run, entrant.runner), [entrant.answers[at] for at in able]
        )
        for at, outcome in zip(able, outcomes, strict=True):
            records[at].methods[label] = _view(outcome, answers[at])
        is_ours = contender.family == "ours"
        policy = await policy_for(entrant.runner, cast(Method, contender.name)) if is_ours else None
        methods.append(
            MethodResult(
                name=contender.name,
                model=entrant.name,
                label=label,
                family=contender.family,
                threshold=policy.threshold if policy else None,
                answers=len(outcomes),
                failed=sum(outcome.failed for outcome in outcomes),
                draws_a_curve=contender.draws_a_curve,
                measures=measure(outcomes, [desired[at] for at in able], [draws[at] for at in able]),
            )
        )
    ran = {method.name for method in methods}
    return Results(
        demur=version("demur"),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        data=data,
        model=answers[0].plan.generation.model,
        models=[entrant.result(draws) for entrant in entrants],
        action=(await policy_for(runner, "logprob")).action,
        judges=sorted({runner.panel.name_for(answer.row) for answer in answers}),
        settings=runner.guard.settings.model_dump(include=_RECORDED) | asdict(runner.asking),
        rows=len(answers) + runner.left_out.total(),
        left_out=runner.left_out,
        claims=Counter(verdict for answer in answers for verdict in answer.verdicts.values()),
        not_run={name: why for name, why in not_run.items() if name not in ran},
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
