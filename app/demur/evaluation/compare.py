"""Runs each method on each model's answers to the same rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import partial
from importlib.metadata import version
from itertools import product

import numpy as np

from demur.core.errors import DataError
from demur.core.messages import prompt_digest
from demur.datasets.answers import Answer, draws_of
from demur.datasets.rows import Row
from demur.datasets.runner import Runner
from demur.evaluation.escalation import escalation_of
from demur.evaluation.measures import Bootstrap, Outcome, desired_of, measure
from demur.evaluation.methods import EvaluatedMethod
from demur.evaluation.results import AnswerResult, FragmentResult, MethodResult, ModelResult, Results, View
from demur.evaluation.thresholds import at_threshold, recommend, try_thresholds

_RECORDED = {
    "checker",
    "entailment_model",
    "samples",
    "max_check_calls",
    "judge_model",
    "fallback_model",
    "adaptive",
    "check_not_factual",
}


@dataclass(frozen=True, slots=True)
class EvaluatedModel:
    name: str
    runner: Runner
    answers: dict[int, Answer]  # by the number of the first entrant's

    def result(self, draws: Sequence[float]) -> ModelResult:
        answers = list(self.answers.values())
        trained_on = self.runner.training_prompts(answers[0].plan.generation.model)
        result = ModelResult(
            name=self.name,
            trained_on=sum(prompt_digest(answer.plan.request.messages) in trained_on for answer in answers),
        )
        if answers[0].plan.policy.halt and answers[0].has_logprobs:
            doubts = [[claim.unsure for claim in answer.fragments if claim.unsure] for answer in answers]
            bootstrap, each = Bootstrap([draws[at] for at in self.answers]), np.ones(len(answers))
            abstains = [any(unsure.did != "answer" for unsure in own) for own in doubts]
            result.abstains = bootstrap.share(np.array(abstains, dtype=float), each)
            opening = [1 - own[0].confidence if own else 0 for own in doubts]
            result.probability_of_abstaining = bootstrap.ratio(np.array(opening, dtype=float), each)
        return result


async def answer_with_each(
    runner: Runner, rows: Sequence[Row], names: Sequence[str], *, keep_echoes: bool
) -> list[EvaluatedModel]:
    """Has each model answer the rows. The first is the baseline: for an adapter, its base model."""
    catalog = runner.guard.catalog
    names = list(dict.fromkeys(names)) or [await catalog.default_name()]
    models = [(await catalog.target(name)).model for name in names]
    if any(row.reply is not None for row in rows):
        if len(names) > 1:
            raise DataError(
                "The file already has replies, so models cannot be compared on it. "
                "Add `--column reply=` to have each model generate its own."
            )
    elif (base := catalog.base_of(models[0])) != models[0]:
        names = list(dict.fromkeys([base, *names]))
    first = replace(runner, prompting=replace(runner.prompting, use=names[0]))
    answers = await first.answers(rows, keep_echoes=keep_echoes)
    evaluated = [EvaluatedModel(names[0], first, dict(enumerate(answers)))]
    others = [await _beside(answers, runner, name) for name in names[1:]]
    return evaluated + [other for other in others if other.answers]


async def _beside(answers: Sequence[Answer], runner: Runner, name: str) -> EvaluatedModel:
    """Another model, with its answers to the same rows."""
    numbers = {id(answer.row): at for at, answer in enumerate(answers)}
    own = replace(runner, prompting=replace(runner.prompting, use=name), left_out=Counter())
    others = await own.answers([answer.row for answer in answers], may_all_be_unscored=True)
    return EvaluatedModel(name, own, {numbers[id(answer.row)]: answer for answer in others})


async def compare(
    evaluated: Sequence[EvaluatedModel],
    chosen: Sequence[EvaluatedMethod],
    data: str,
    threshold: float | None = None,
) -> Results:
    """`threshold` takes the place of each served method's own."""
    runner, answers = evaluated[0].runner, list(evaluated[0].answers.values())
    draws, records = draws_of(answers), list(map(_record, answers))
    desired = [desired_of(answer, runner.panel.name_for(answer.row)) for answer in answers]
    methods, not_run, fallback = [], {}, None
    if (name := runner.guard.settings.fallback_model) and any(method.served for method in chosen):
        if any(answer.row.reply is not None for answer in answers):
            not_run["escalate"] = "the rows bring their own replies"
        else:
            fallback = await _beside(answers, replace(runner, guard=runner.guard.fallback), name)
    for model, method in product(evaluated, chosen):
        profile = (await model.runner.target()).profile
        lacks = {at: method.lack(own, profile) for at, own in model.answers.items()}
        if not (able := [at for at, lack in lacks.items() if not lack]):
            not_run[method.name] = str(next(iter(lacks.values())))
            continue
        label = method.name if model is evaluated[0] else f"{model.name}: {method.name}"
        outcomes = await runner.each(
            label, partial(method.run, model.runner), [model.answers[at] for at in able]
        )
        if method.served and threshold is not None:
            outcomes = await at_threshold(model.runner, method.served, outcomes, threshold)
        for at, outcome in zip(able, outcomes, strict=True):
            records[at].methods[label] = _view(outcome, answers[at])
        kind = model.answers[able[0]].plan.kind
        policy = await model.runner.policy_for(method.served, kind, threshold) if method.served else None
        own_desired, own_draws = [desired[at] for at in able], [draws[at] for at in able]
        result = MethodResult(
            name=method.name,
            model=model.name,
            label=label,
            family=method.family,
            threshold=policy.threshold if policy else None,
            answers=len(outcomes),
            failed=sum(outcome.failed for outcome in outcomes),
            draws_a_curve=method.draws_a_curve,
            measures=measure(outcomes, own_desired, own_draws),
        )
        if policy:
            result.thresholds = await try_thresholds(
                model.runner, policy.method, outcomes, policy.threshold, own_desired, own_draws
            )
            result.recommendation = await recommend(
                model.runner, policy.method, outcomes, result.thresholds, result.measures.auroc
            )
        if policy and fallback:
            others = [fallback.answers.get(at) for at in able]
            result.escalation = escalation_of(outcomes, fallback.name, others, own_draws)
        methods.append(result)
    ran = {method.name for method in methods}
    return Results(
        demur=version("demur"),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        data=data,
        model=answers[0].plan.generation.model,
        models=[model.result(draws) for model in evaluated],
        action=(await runner.policy_for("logprob")).action,
        judges=sorted({runner.panel.name_for(answer.row) for answer in answers}),
        settings=runner.guard.settings.model_dump(include=_RECORDED) | asdict(runner.prompting),
        rows=len(answers) + runner.left_out.total(),
        left_out=runner.left_out,
        claims=Counter(verdict for answer in answers for verdict in answer.verdicts.values()),
        not_run={name: why for name, why in not_run.items() if name not in ran},
        methods=methods,
        answers=records,
    )


def _fragments(answer: Answer) -> list[FragmentResult]:
    return [
        FragmentResult(text=claim.fragment.text, verdict=answer.verdicts.get(at))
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
