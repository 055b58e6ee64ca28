"""The models that `demur eval` sets side by side, with their answers to the same rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from demur.core.errors import DataError
from demur.core.messages import prompt_digest
from demur.evaluation.answers import Answer
from demur.evaluation.bootstrap import Bootstrap
from demur.evaluation.results import ModelResult
from demur.evaluation.runner import Runner
from demur.grading.rows import Row


@dataclass(frozen=True, slots=True)
class Entrant:
    name: str
    runner: Runner
    answers: dict[int, Answer]  # by the number of the first entrant's

    def result(self, draws: Sequence[float]) -> ModelResult:
        answers = list(self.answers.values())
        trained_on = self.runner.training_prompts(answers[0].plan.generation.model)
        result = ModelResult(
            name=self.name,
            trained_on=sum(prompt_digest(answer.request.messages) in trained_on for answer in answers),
        )
        if answers[0].plan.policy.halt and answers[0].has_logprobs:
            doubts = [[claim.unsure for claim in answer.fragments if claim.unsure] for answer in answers]
            bootstrap, each = Bootstrap([draws[at] for at in self.answers]), np.ones(len(answers))
            abstains = [any(unsure.did != "answer" for unsure in own) for own in doubts]
            result.abstains = bootstrap.share(np.array(abstains, dtype=float), each)
            opening = [1 - own[0].confidence if own else 0 for own in doubts]
            result.probability_of_abstaining = bootstrap.ratio(np.array(opening, dtype=float), each)
        return result


async def entrants_of(
    runner: Runner, rows: Sequence[Row], names: Sequence[str], *, keep_echoes: bool
) -> list[Entrant]:
    """The first is what the others are held against. For an adapter, that is its base model."""
    catalog = runner.guard.catalog
    names = list(dict.fromkeys(names)) or [await catalog.default_name()]
    models = [(await catalog.route(name))[0].engine_model for name in names]
    if any(row.reply is not None for row in rows):
        if len(names) > 1:
            raise DataError("The rows bring their own replies, so models cannot be compared on them.")
    elif (base := catalog.base_of(models[0])) != models[0]:
        names = list(dict.fromkeys([base, *names]))
    first = replace(runner, asking=replace(runner.asking, use=names[0]))
    answers = await first.answers(rows, keep_echoes=keep_echoes)
    entrants = [Entrant(names[0], first, dict(enumerate(answers)))]
    numbers = {id(answer.row): at for at, answer in enumerate(answers)}
    for name in names[1:]:
        own = replace(runner, asking=replace(runner.asking, use=name), left_out=Counter())
        others = await own.answers([answer.row for answer in answers], may_all_be_unscored=True)
        entrants += [Entrant(name, own, {numbers[id(answer.row)]: answer for answer in others})] * bool(
            others
        )
    return entrants
