"""The TAA paper's baselines, probability filtering and Self-Refine, and its own rules to the letter."""

import math
import re
from dataclasses import replace
from statistics import fmean

from demur.core.errors import ContextLengthError
from demur.engines.completion import complete
from demur.evaluation.answers import Answer, ready_made
from demur.evaluation.outcomes import Outcome, Shown, unchecked
from demur.evaluation.runner import Runner
from demur.guard.replay import fragments_of
from demur.guard.trace import Trace

REFINEMENTS = 3
_FINDS_NO_FAULT = re.compile(r"\W*correct\b", re.IGNORECASE)


def filtered(answer: Answer, threshold: float) -> Outcome:
    """Masks every token under the threshold, whatever it says."""
    fragments = []
    for at, claim in enumerate(answer.fragments):
        offset, length = claim.fragment.start, len(claim.fragment.text)
        placed = [
            (max(0, start - offset), min(length, end - offset), token)
            for start, end, token, _ in claim.tokens
        ]
        lowest = min((token.probability for _, _, token in placed), default=None)
        withheld = [(start, end) for start, end, token in placed if token.probability < threshold]
        fragments.append(Shown(answer.verdicts.get(at), lowest, withheld))
    return Outcome(answer, fragments)


async def self_refined(runner: Runner, answer: Answer) -> Outcome:
    """The model criticises its reply and rewrites it, until it finds no fault or changes nothing."""
    generation, text = answer.plan.generation, answer.text
    spent: list[int] = []

    async def continued(*turns: str) -> str:
        later = [{"role": ("assistant", "user")[at % 2], "content": turn} for at, turn in enumerate(turns)]
        messages = [*generation.messages, *later]
        completion = await complete(runner.engines.served.generate(replace(generation, messages=messages)))
        spent.append(completion.total_tokens)
        return completion.first.answer

    asks_feedback, asks_revision = map(runner.prompts.render, ("refine_feedback", "refine_revision"))
    for _ in range(REFINEMENTS):
        try:
            feedback = await continued(text, asks_feedback)
            if _FINDS_NO_FAULT.match(feedback):
                break
            revised = await continued(text, asks_feedback, feedback, asks_revision)
        except ContextLengthError:
            break
        if revised.strip() == text.strip():
            break
        text = revised
    if text != answer.text:
        events = ready_made(text)
        answer = await runner.judged(
            replace(answer, events=events, fragments=fragments_of(events, answer.plan), resumed=None)
        )
    return unchecked(answer, len(spent), sum(spent))


def equation_3(trace: Trace) -> float:
    """τ = 1 − U, which masks least where the model is most unsure."""
    stated = (rated.uncertainty for rated in trace.rated or () if rated.uncertainty is not None)
    return round(1 - next(stated, 1.0), 6)


def section_4_4(trace: Trace) -> float:
    """That τ, moved by the first five confidences, and masking those that equal it too."""
    first = [rating.confidence for rated in trace.rated or () for rating in rated.ratings][:5]
    moved = equation_3(trace) + (-0.1 if fmean(first or [1]) <= 0.6 else 0.05)
    return math.nextafter(round(moved, 6), math.inf)
